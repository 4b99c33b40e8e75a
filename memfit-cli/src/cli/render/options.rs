//! What else could be run: advice, and a sweep over sizes.

use memfit_estimate::{Advice, Change, Estimate, Sweep, SweepOver, SweepPoint, Verdict};

use super::chart::Bars;
use super::context::Context;
use super::peak::{verdict_style, verdict_word};
use super::{BOLD, DIM, GOOD, WIDTH, paint, size, trainer};
use crate::answer::JobFindings;
use crate::cli::naming;

const SAVING_WIDTH: usize = 19;
const BAR_WIDTH: usize = 38;

pub(super) fn advice(suggestions: &[Advice], findings: &JobFindings, context: &Context) -> Vec<String> {
    let JobFindings { estimate, required_bytes, .. } = findings;
    let is_short = match estimate.verdict {
        _ if !estimate.holds_batch() || estimate.may_not_start() => true,
        Verdict::Unknown => estimate.gpu.capacity_bytes.is_some_and(|capacity| *required_bytes > capacity),
        Verdict::Tight | Verdict::DoesNotFit => true,
        Verdict::Fits | Verdict::NoCard => false,
    };
    let is_sure = suggestions.iter().all(|suggestion| suggestion.verdict == Verdict::Fits);
    let title = match (is_short, suggestions.is_empty()) {
        (false, true) => "No single change saves much memory.",
        (false, false) => "To save memory, add one of these",
        (true, true) if estimate.verdict == Verdict::Fits => {
            "No change that was tried holds them all at once."
        }
        (true, true) => "No change that was tried makes it fit.",
        (true, false) if is_sure && estimate.verdict == Verdict::Tight => {
            "To leave the headroom free, add one of these (each was simulated)"
        }
        (true, false) if is_sure && estimate.verdict == Verdict::Fits => {
            "To hold them all at once, add one of these (each was simulated)"
        }
        (true, false) if is_sure => "To make it fit, add one of these (each was simulated)",
        (true, false) => "It may fit with one of these (only what is modelled was simulated)",
    };
    if let Some(of_trainer) = &context.trainer {
        let lines =
            suggestions.iter().flat_map(|suggestion| trainer::advice(suggestion, &estimate.job, of_trainer));
        return [paint(BOLD, title.replace("add one of these", "set one of these in the config"))]
            .into_iter()
            .chain(lines)
            .collect();
    }
    let is_vllm = estimate.serving.as_ref().is_some_and(|serving| serving.vllm.is_some());
    let mut lines = vec![paint(BOLD, title)];
    for suggestion in suggestions {
        let has_card = suggestion.changes.iter().any(|change| matches!(change, Change::Card(_)));
        let mut saving = match suggestion.saving_bytes {
            _ if has_card => String::new(),
            // Such a change only moves a limit of vLLM's.
            0 if is_vllm => String::new(),
            // The allocated peak stays, and less of the card is lost around it.
            0 => "smaller gaps".to_owned(),
            bytes => format!("saves {}", size(bytes)),
        };
        let settings = suggestion.settings(&estimate.job);
        let overrides = findings.sleap.iter().flat_map(|sleap| sleap.training.overrides(&settings));
        let flags = naming::flags(&settings);
        let flags = wrapped(flags.iter().map(String::as_str), " ").into_iter().map(|line| paint(GOOD, line));
        let costs = wrapped(suggestion.changes.iter().map(Change::cost), "; ")
            .into_iter()
            .map(|line| paint(DIM, line));
        lines.extend(
            flags
                .chain(overrides.map(|line| paint(GOOD, line)))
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
        SweepOver::Batch => "batch",
        SweepOver::Seq => "seq",
        SweepOver::Image if sweep.is_of_crops => "crop",
        SweepOver::Image => "image",
    };
    let row = |point: &SweepPoint| {
        let value = match sweep.over {
            SweepOver::Batch => Some(point.batch.to_string()),
            SweepOver::Seq => point.seq.map(|seq| seq.to_string()),
            SweepOver::Image if sweep.is_of_crops => point.image.map(|[side, _]| side.to_string()),
            SweepOver::Image => point.image.map(|[height, width]| format!("{height}x{width}")),
        };
        let value = value.unwrap_or_default();
        let verdict = verdict_word(point.verdict);
        let style = verdict_style(point.verdict);
        let mark = if point.is_own { '>' } else { ' ' };
        let needs = size(point.required_bytes);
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
