//! Which scheme each matrix of a model gets.

use std::collections::BTreeMap;

use super::paths;
use super::patterns::Patterns;
use super::scheme::Scheme;
use crate::gap::printable;
use crate::step::{HEAD, Matrix, TOWER};
use crate::{Error, Gap, Model, Part};

/// The scheme of each packed matrix, by its layer and name.
pub(super) type Schemes = BTreeMap<(Option<usize>, &'static str), Scheme>;

/// What a `quantization_config` says, before it has met a model.
pub(super) struct Plan {
    /// For a matrix that no pattern names.
    pub(super) usual: Option<Scheme>,
    /// The same for a head that has weights of its own.
    pub(super) head: Option<Scheme>,
    /// The matrices that the method goes through at all.
    pub(super) reaches: fn(&Matrix) -> bool,
    pub(super) skipped: Patterns,
    /// If there are any, no other layer is packed.
    pub(super) only: Option<Patterns>,
    /// Layers with a scheme of their own, or with none.
    pub(super) special: Vec<(Patterns, Option<Scheme>)>,
    /// Whether each of those is taken to be about a matrix, so that one which matches none is a gap.
    pub(super) special_must_match: bool,
}

impl Plan {
    /// One scheme for all but the head.
    pub(super) fn new(usual: Option<Scheme>) -> Self {
        Self {
            usual,
            head: None,
            reaches: |matrix| matrix.name != HEAD,
            skipped: Patterns::default(),
            only: None,
            special: Vec::new(),
            special_must_match: false,
        }
    }

    /// Also returns what could not be followed.
    pub(super) fn apply(&self, model: &Model) -> Result<(Schemes, Vec<Gap>), Error> {
        let (mut schemes, mut gaps, mut is_ambiguous) = (Schemes::new(), Vec::new(), false);
        let mut matrices = model.inventory()?.matrices;
        // The towers' matrices all have one name.
        matrices.dedup_by_key(|matrix| (matrix.layer, matrix.name));
        for matrix in &matrices {
            let paths = paths::of(model.family(), matrix);
            // Every list is asked, so that each of its patterns is marked as used.
            let is_skipped = self.skipped.cover(&paths);
            let is_listed = self.only.as_ref().is_none_or(|only| only.cover(&paths) || matrix.name == HEAD);
            let own: Vec<Option<Scheme>> = self
                .special
                .iter()
                .filter(|(patterns, _)| patterns.cover(&paths))
                .map(|&(_, scheme)| scheme)
                .collect();
            if is_skipped || !is_listed || !(self.reaches)(matrix) {
                continue;
            }
            is_ambiguous |= own.windows(2).any(|pair| pair[0] != pair[1]);
            let usual = if matrix.name == HEAD { self.head } else { self.usual };
            let scheme = own.first().copied().unwrap_or(usual);
            schemes.extend(scheme.map(|scheme| ((matrix.layer, matrix.name), scheme)));
        }
        if is_ambiguous {
            gaps.push(Gap::either("the quantization's schemes that name the same layer", Part::Weights));
        }
        // GPT-2's layers, for one, are not among the matrices.
        if self.usual.is_some() && matrices.iter().all(|matrix| [HEAD, TOWER].contains(&matrix.name)) {
            gaps.push(Gap::less(format!("the quantization of {} models", model.family()), Part::Weights));
        }
        gaps.extend(self.unfollowed_pattern(model));
        Ok((schemes, gaps))
    }

    fn unfollowed_pattern(&self, model: &Model) -> Option<Gap> {
        let special = || self.special.iter().map(|(patterns, _)| patterns);
        let unfollowed = special().chain(&self.only).chain([&self.skipped]).find_map(Patterns::unfollowed);

        let are_exact = paths::are_exact(model.family());
        let wanted =
            special().filter(|_| self.special_must_match).chain(self.only.iter().filter(|_| !are_exact));
        // A layer that is wrongly taken as packed only lowers what, for an outline, is a lower bound anyway.
        let skipped = (!are_exact && !model.description().is_outline).then_some(&self.skipped);
        let unmatched = wanted.chain(skipped).flat_map(Patterns::unmatched).find(|text| !text.contains(HEAD));

        let what = format!("the quantization's pattern \"{}\"", printable(unfollowed.or(unmatched)?));
        Some(Gap::either(what, Part::Weights))
    }
}
