//! The changes that a rehearsal's trace speaks for.

use memfit_track::printable;

use crate::cli::render::{BOLD, paint, size};
use crate::process::rehearse::{Advice, Change, Measured, Smaller};

pub(super) fn lines(measured: &Measured) -> Vec<String> {
    if measured.advice.is_empty() {
        return Vec::new();
    }
    [paint(BOLD, "What would lower the peak")].into_iter().chain(measured.advice.iter().map(row)).collect()
}

fn row(advice: &Advice) -> String {
    let (bound, change) = match &advice.change {
        Change::Batch(batch) => ("by about", smaller("batch", batch)),
        Change::ValidationBatch(batch) => ("by about", smaller("validation batch", batch)),
        Change::Free(origin) => {
            ("by up to", format!("free what is kept from {}", printable(origin.own_line(), 26)))
        }
        Change::NoGrad => ("by up to", "validate under torch.no_grad()".to_owned()),
        Change::FusedOptimizer => ("by up to", "an optimizer with fused=True".to_owned()),
        Change::Checkpointing => ("by up to", "gradient checkpointing".to_owned()),
    };
    format!("  {bound:<15} {:>11} {change}", size(advice.saves_bytes))
}

fn smaller(what: &str, smaller: &Smaller) -> String {
    let change = match smaller.batch {
        Some(batch) => format!("a {what} of {batch}"),
        None => format!("{}% of the {what} or input", ((100.0 * smaller.share) as u64).max(1)),
    };
    change + if smaller.is_enough { ", which should fit" } else { "" }
}
