//! Finds the one built-in card that a name means, or says why there is none.

use std::sync::LazyLock;

use super::Gpu;
use super::spelling::{Spelling, split_count, split_total};
use super::table::{self, Row, Slice};
use crate::error::Error;
use crate::suggest;
use crate::suggest::UnknownName;

pub(super) fn find(given: &str) -> Result<Gpu, Error> {
    let (name, count) = split_count(given);
    if count != 1 {
        return Err(Error::GpuCount { given: given.to_owned(), count });
    }
    if let Some((name, total_mib)) = split_total(name) {
        return with_total(&Spelling::of(name), total_mib).ok_or_else(|| unknown(given, Vec::new()));
    }
    let wanted = Spelling::of(name);
    if let Some(profile) = &wanted.profile {
        return smallest_slice(&wanted, profile).ok_or_else(|| unknown(given, Vec::new()));
    }
    // A name in the table wins, so rtx-3060 is the card that has it as an alias, and not both sizes.
    let mut rows = rows_where(&wanted, Name::is_exactly);
    if rows.is_empty() {
        rows = rows_where(&wanted, Name::covers);
    }
    match rows[..] {
        [] => Err(unknown(given, likely_meant(name, &wanted))),
        [row] => Ok(row.gpu()),
        _ => Err(Error::AmbiguousGpu { given: given.to_owned(), choices: names(&rows) }),
    }
}

/// A name or an alias in the table.
struct Name {
    row: &'static Row,
    whole: Spelling,
    /// Its model without a size: `a100` for `a100-40gb`.
    stem: String,
}

static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let name = |row: &'static Row, text: &str| {
        let stem = text.strip_suffix(&format!("-{}gb", row.nominal_gb)).unwrap_or(text);
        Name { row, whole: Spelling::of(text), stem: Spelling::of(stem).model }
    };
    let of_row = |row: &'static Row| row.aliases.iter().chain([&row.name]).map(move |text| name(row, text));
    table::rows().flat_map(of_row).collect()
});

impl Name {
    fn is_exactly(&self, model: &str) -> bool {
        self.whole.model == model
    }

    /// Whether `model` is this one, with no size or with the right one.
    fn covers(&self, model: &str) -> bool {
        let is_its_size = |size: &str| {
            let unit = size.strip_prefix(&self.row.nominal_gb.to_string());
            matches!(unit, Some("" | "g" | "gb" | "gib"))
        };
        model.strip_prefix(&self.stem).is_some_and(|size| size.is_empty() || is_its_size(size))
    }
}

/// The cards with a name that passes the test. A laptop's chip and a desktop's never stand in for each other.
fn rows_where(wanted: &Spelling, test: impl Fn(&Name, &str) -> bool) -> Vec<&'static Row> {
    // Most cards are the same on any board, and then "PCIe" says nothing.
    let has_pcie_card = NAMES.iter().any(|name| name.whole.pcie && name.covers(&wanted.model));
    let form = (wanted.laptop, wanted.pcie && has_pcie_card);
    let mut rows: Vec<&Row> = NAMES
        .iter()
        .filter(|name| (name.whole.laptop, name.whole.pcie) == form && test(name, &wanted.model))
        .map(|name| name.row)
        .collect();
    rows.dedup_by_key(|row| row.name);
    rows
}

/// The card of this name for which `nvidia-smi` could print this total. PyTorch sees a little less, and never more.
fn with_total(wanted: &Spelling, total_mib: u64) -> Option<Gpu> {
    if wanted.profile.is_some() {
        return None;
    }
    let total = total_mib << 20;
    let could_be =
        |gpu: &Gpu| gpu.capacity_bytes.is_some_and(|bytes| (total / 5 * 4..=total).contains(&bytes));
    let cards = rows_where(wanted, Name::covers).into_iter().map(Row::gpu);
    cards.filter(could_be).max_by_key(|gpu| gpu.capacity_bytes)
}

/// A profile has nearly the same size on every card that offers it, so the smallest is a safe answer.
fn smallest_slice(wanted: &Spelling, profile: &str) -> Option<Gpu> {
    let parents =
        if wanted.model.is_empty() { table::rows().collect() } else { rows_where(wanted, Name::covers) };
    let is_wanted = |slice: &&Slice| slice.profile == profile || slice.alias == Some(profile);
    let slice_of = |row: &Row| Some(row.slice(row.slices.iter().find(is_wanted)?));
    parents.into_iter().filter_map(slice_of).min_by_key(|gpu| gpu.capacity_bytes)
}

/// Near names, by the whole name or else by the model alone.
fn likely_meant(name: &str, wanted: &Spelling) -> Vec<String> {
    let nearest = suggest::nearest(name, &names(&table::rows().collect::<Vec<_>>()));
    if !nearest.is_empty() {
        return nearest;
    }
    let is_mistyped = |name: &Name, model: &str| {
        suggest::is_typo(model, &name.whole.model) || suggest::is_typo(model, &name.stem)
    };
    let rows = rows_where(wanted, is_mistyped);
    if rows.len() <= suggest::MOST { names(&rows) } else { Vec::new() }
}

fn unknown(given: &str, nearest: Vec<String>) -> Error {
    let known = Gpu::builtins().into_iter().filter_map(|gpu| gpu.name).collect();
    Error::Unknown(UnknownName { what: "GPU", given: given.to_owned(), nearest, known })
}

fn names(rows: &[&Row]) -> Vec<String> {
    rows.iter().map(|row| row.name.to_owned()).collect()
}
