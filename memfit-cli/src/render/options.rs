//! What else could be run: advice, and a sweep over sizes.

use memfit_estimate::{Estimate, Verdict};

use super::chart::Bars;
use super::peak::{verdict_style, verdict_word};
use super::{BOLD, DIM, GOOD, WIDTH, paint, size};
use crate::commands::estimate::{Findings, Over, Point, Suggestion, Sweep};

const SAVING_WIDTH: usize = 19;
const BAR_WIDTH: usize = 38;

pub(super) fn advice(suggestions: &[Suggestion], findings: &Findings) -> Vec<String> {
    let Findings { estimate, required_bytes, .. } = findings;
    let is_short = match estimate.verdict {
        Verdict::Unknown => estimate.gpu.capacity_bytes.is_some_and(|capacity| *required_bytes > capacity),
        verdict => matches!(verdict, Verdict::Tight | Verdict::DoesNotFit),
    };
    let is_sure = suggestions.iter().all(|suggestion| suggestion.verdict == Verdict::Fits);
    let title = match (is_short, suggestions.is_empty()) {
        (false, true) => "No single change saves much memory.",
        (false, false) => "To save memory, add one of these",
        (true, true) => "No change that was tried makes it fit.",
        (true, false) if is_sure => "To make it fit, add one of these (each was simulated)",
        (true, false) => "It may fit with one of these (only what is modelled was simulated)",
    };
    let mut lines = vec![paint(BOLD, title)];
    for suggestion in suggestions {
        let has_card = suggestion.flags.iter().any(|flag| flag == "--gpu");
        let mut saving = match suggestion.saving_bytes {
            _ if has_card => String::new(),
            // The allocated peak stays, and less of the card is lost around it.
            0 => "smaller gaps".to_owned(),
            bytes => format!("saves {}", size(bytes)),
        };
        let flags = suggestion.flags.join(" ").replace(" --", "\n--");
        let flags = wrapped(flags.lines(), " ").into_iter().map(|line| paint(GOOD, line));
        let costs = wrapped(suggestion.costs.iter().copied(), "; ").into_iter().map(|line| paint(DIM, line));
        lines.extend(
            flags
                .chain(costs)
                .map(|line| format!("  {:<1$}{line}", std::mem::take(&mut saving), SAVING_WIDTH - 2)),
        );
    }
    lines
}

fn wrapped<'a>(items: impl Iterator<Item = &'a str>, separator: &str) -> Vec<String> {
    super::wrap(items, separator, WIDTH - SAVING_WIDTH)
}

pub(super) fn sweep(sweep: &Sweep, own: &Estimate) -> Vec<String> {
    let capacity = own.gpu.capacity_bytes;
    let most = sweep.points.iter().map(|point| point.required_bytes).max().max(capacity).unwrap_or(0);
    let bars = Bars { width: BAR_WIDTH, full: most, mark: capacity };
    let name = match sweep.over {
        Over::Batch => "batch",
        Over::Seq => "seq",
        Over::Image if sweep.is_of_crops => "crop",
        Over::Image => "image",
    };
    let row = |point: &Point| {
        let value = match (sweep.over, point.seq, point.image) {
            (Over::Seq, Some(seq), _) => seq.to_string(),
            (Over::Image, _, Some([side, _])) if sweep.is_of_crops => side.to_string(),
            (Over::Image, _, Some([height, width])) => format!("{height}x{width}"),
            _ => point.batch.to_string(),
        };
        let verdict = verdict_word(point.verdict);
        let style = verdict_style(point.verdict);
        let (mark, needs) = (if point.is_own { '>' } else { ' ' }, size(point.required_bytes));
        format!("{mark}{value:>11} {needs:>12}  {verdict:<12} {}", bars.bar(point.required_bytes, style))
    };
    let legend = if capacity.is_some() {
        paint(DIM, format!("{:15}│ is what the card has", ""))
    } else {
        String::new()
    };
    std::iter::once(paint(BOLD, format!("{name:>12} {:>12}", "needs")) + &legend)
        .chain(sweep.points.iter().map(row))
        .collect()
}
