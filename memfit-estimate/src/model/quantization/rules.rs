//! Which scheme each matrix of a model gets.

use super::paths;
use super::patterns::{self, Patterns};
use crate::gap::{Gap, Part, printable};
use crate::model::description::Description;
use crate::model::inventory::Inventory;
use crate::nn::{Matrix, MatrixKind, Scheme, Schemes};

/// What a `quantization_config` says, before it has met a model.
pub(super) struct Rules {
    /// For a matrix that no pattern names.
    pub(super) usual: Option<Scheme>,
    /// The same for a head that has weights of its own.
    pub(super) lm_head: Option<Scheme>,
    /// The matrices that the method goes through at all.
    pub(super) reaches: fn(&Matrix) -> bool,
    pub(super) skipped: Patterns,
    /// If there are any, no other layer is quantized.
    pub(super) only: Option<Patterns>,
    /// Layers with a scheme of their own, or with none.
    pub(super) special: Vec<(Patterns, Option<Scheme>)>,
    /// Whether each of those is taken to be about a matrix, so that one which matches none is a gap.
    pub(super) special_must_match: bool,
}

impl Rules {
    /// One scheme for all but the head.
    pub(super) fn new(usual: Option<Scheme>) -> Self {
        Self {
            usual,
            lm_head: None,
            reaches: |matrix| matrix.kind != MatrixKind::LmHead,
            skipped: Patterns::default(),
            only: None,
            special: Vec::new(),
            special_must_match: false,
        }
    }

    /// Gives the layers at `path` a scheme of their own. One expert stands for all of its layer: if their schemes
    /// differ, two then name the same matrix, which is a gap.
    pub(super) fn name_layer(&mut self, path: &str, scheme: Option<Scheme>) {
        let place = self.special.iter().position(|&(_, own)| own == scheme).unwrap_or_else(|| {
            self.special.push((Patterns::default(), scheme));
            self.special.len() - 1
        });
        self.special[place].0.add(&patterns::without_expert_number(path));
    }

    /// Also returns what could not be followed.
    pub(super) fn apply(&self, description: &Description, inventory: &Inventory) -> (Schemes, Vec<Gap>) {
        let mut schemes = Schemes::new();
        let mut is_ambiguous = false;
        // An outlined tower's matrices all have one path.
        for same_path in inventory.matrices.chunk_by(|a, b| a.path == b.path) {
            let matrix = &same_path[0];
            let is_head = matrix.kind == MatrixKind::LmHead;
            let paths = paths::spellings(description, &matrix.path);
            let covers = |patterns: &Patterns| patterns.cover(&paths, matrix.kind == MatrixKind::Tower);

            // Every list is asked, so that each of its patterns is marked as used.
            let is_skipped = covers(&self.skipped);
            let is_listed = self.only.as_ref().is_none_or(covers) || is_head;
            let special: Vec<Option<Scheme>> = self
                .special
                .iter()
                .filter(|(patterns, _)| covers(patterns))
                .map(|&(_, scheme)| scheme)
                .collect();
            // transformers quantizes no module that it keeps in fp32.
            let is_kept = description.kept_in_fp32.is_some()
                && matrix.path.rsplit('.').next() == description.kept_in_fp32;
            if is_skipped || is_kept || !is_listed || !(self.reaches)(matrix) {
                continue;
            }
            is_ambiguous |= special.windows(2).any(|pair| pair[0] != pair[1]);
            let usual = if is_head { self.lm_head } else { self.usual };
            if let Some(scheme) = special.first().copied().unwrap_or(usual) {
                schemes.insert(matrix.path.clone(), scheme);
            }
        }

        let mut gaps = Vec::new();
        if is_ambiguous {
            gaps.push(Gap::either("the quantization's schemes that name the same layer", Part::Weights));
        }
        if self.usual.is_some() && inventory.has_conv1d {
            gaps.push(Gap::less("the quantization of Conv1D layers", Part::Weights));
        }
        gaps.extend(self.unfollowed_pattern(description.is_outline));
        (schemes, gaps)
    }

    /// A described model has every matrix under its real path, so a pattern that matches none of them changes
    /// nothing. In an outline, a layer that is wrongly taken as quantized only lowers what is a lower bound anyway.
    fn unfollowed_pattern(&self, is_outline: bool) -> Option<Gap> {
        let special = || self.special.iter().map(|(patterns, _)| patterns);
        let unfollowed = special().chain(&self.only).chain([&self.skipped]).find_map(Patterns::unfollowed);

        let mut must_match: Vec<&Patterns> = Vec::new();
        if self.special_must_match {
            must_match.extend(special());
        }
        if is_outline {
            must_match.extend(&self.only);
        }
        // A tied head is not among the matrices.
        let unmatched =
            must_match.into_iter().flat_map(Patterns::unmatched).find(|text| !text.contains("lm_head"));

        let what = format!("the quantization's pattern \"{}\"", printable(unfollowed.or(unmatched)?));
        Some(Gap::either(what, Part::Weights))
    }
}
