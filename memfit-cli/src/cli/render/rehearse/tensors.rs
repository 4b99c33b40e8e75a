//! What fills the card at a rehearsal's peak: by kind, by module and by line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use memfit_track::printable;

use super::verdict::when;
use crate::cli::render::peak::{Part, Peak};
use crate::cli::render::{BOLD, paint, size};
use crate::process::rehearse::{Findings, Live, Measured};

const KINDS: [&str; 6] =
    ["weights", "gradients", "optimizer state", "activations", "kept tensors", "temporaries"];
const MOST_ROWS: usize = 6;

pub(super) fn by_kind(findings: &Findings) -> Peak {
    let Findings { measured, required_bytes, overhead_bytes, .. } = findings;
    let of_kind =
        |kind| measured.live.iter().filter(|it| it.kind == kind).map(|it| it.size_bytes).sum::<u64>();
    let mut parts: Vec<Part> = KINDS.map(|kind| Part::tensors((kind, of_kind(kind)))).into();
    parts.retain(|part| part.bytes > 0);
    let gaps = measured.allocator_bytes.saturating_sub(parts.iter().map(|part| part.bytes).sum());
    parts.extend([("allocator gaps", gaps), ("CUDA overhead", *overhead_bytes)].map(Part::around));
    parts.extend(measured.other_processes_bytes.map(|bytes| Part::tensors(("other processes", bytes))));
    let title = format!("At the peak, {}", when(&measured.peak, measured));
    Peak {
        title,
        parts,
        verdict: measured.verdict,
        required: *required_bytes,
        capacity: findings.gpu.capacity_bytes,
    }
}

pub(super) fn by_module(measured: &Measured) -> Vec<String> {
    if measured.live.iter().all(|live| live.origin.module.is_none()) {
        return Vec::new();
    }
    table("Tensors at the peak, by module", measured, |live| {
        live.origin.module.as_deref().unwrap_or("(in no module)")
    })
}

/// Under a trainer, the user's line is one and the same call, and the libraries' lines say more.
pub(super) fn by_line(measured: &Measured) -> Vec<String> {
    let in_passes = measured.live.iter().filter(|live| live.kind != "weights");
    if in_passes.map(|live| live.origin.own_line()).collect::<BTreeSet<_>>().len() > 1 {
        table("Tensors at the peak, by your line", measured, |live| live.origin.own_line())
    } else {
        table("Tensors at the peak, by the line that made them", measured, |live| &live.origin.place)
    }
}

fn table(title: &str, measured: &Measured, group: impl Fn(&Live) -> &str) -> Vec<String> {
    let mut groups: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for live in &measured.live {
        *groups.entry((&live.kind, group(live))).or_default() += live.size_bytes;
    }
    let mut rows: Vec<_> = groups.into_iter().collect();
    rows.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let total: u64 = rows.iter().map(|(_, bytes)| bytes).sum();
    let shown = rows.iter().take(MOST_ROWS).take_while(|&&(_, bytes)| bytes >= total / 100).count();
    let rest: u64 = rows.drain(shown..).map(|(_, bytes)| bytes).sum();
    rows.extend((rest > 0).then_some((("the rest", "--json lists all"), rest)));
    let row = |((kind, name), bytes)| format!("  {kind:<15} {:>11} {}", size(bytes), printable(name, 49));
    [paint(BOLD, title)].into_iter().chain(rows.into_iter().map(row)).collect()
}
