//! A rehearsal's report: the verdict, the parts of the run, what fills the card, what to change, and what was left out.

mod advice;
mod failure;
mod tensors;
mod verdict;

use std::time::Duration;

use memfit_track::{Results, Size};

use super::live::LiveLine;
use super::peak::{Figures, Step};
use super::{BOLD, DIM, WARNING, count, labelled, paint, size, words};
use crate::process::protection::Protection;
use crate::process::rehearse::{Doubt, EndedBy, Findings, Measured};
pub(crate) use failure::failure;
pub(super) use failure::{limit_advice, refusal_advice};
pub(super) use verdict::doubt;

pub(crate) fn report(findings: &Findings, assumed: &[String]) -> String {
    let measured = &findings.measured;
    let sections = [
        verdict::lines(findings),
        advice::lines(measured),
        parts(measured),
        tensors::by_kind(findings).lines(),
        tensors::by_module(measured),
        tensors::by_line(measured),
        step(measured).lines(),
        facts(findings, assumed),
    ];
    let sections = sections.iter().filter(|lines| !lines.is_empty());
    sections.map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn figures(findings: &Findings) -> Figures {
    let sections = [verdict::lines(findings), advice::lines(&findings.measured)];
    let lead = sections.map(|lines| lines.join("\n")).join("\n\n");
    Figures { lead, peak: tensors::by_kind(findings), step: step(&findings.measured) }
}

fn parts(measured: &Measured) -> Vec<String> {
    let rows =
        measured.phases.iter().map(|it| format!("  {:<15} {:>11}", it.name, size(it.peak_allocated_bytes)));
    [paint(BOLD, "Parts of the run that were seen, with their allocated peaks")]
        .into_iter()
        .chain(rows)
        .collect()
}

fn step(measured: &Measured) -> Step {
    let phases = measured.curve.iter().map(|it| (it.phase, it.allocated_bytes.clone())).collect();
    Step { is_training: measured.steps > 0, phases }
}

fn facts(findings: &Findings, assumed: &[String]) -> Vec<String> {
    let measured = &findings.measured;
    let [allocated, reserved] = [measured.peak_allocated_bytes, measured.peak_reserved_bytes].map(size);
    let torch = format!("{allocated} allocated, {reserved} reserved (spare cache included)");
    let skipping = if measured.skipped_ahead { " (it skipped ahead)" } else { "" };
    let steps = match measured.steps {
        0 => "no training".to_owned(),
        1 => "1 step".to_owned(),
        steps => format!("{} steps", count(steps)),
    };
    let ran = [
        format!("{steps}{skipping}"),
        format!("PyTorch {}", measured.torch),
        words::time(Duration::from_secs_f64(findings.seconds)),
        format!("{} of this machine's RAM", Size(findings.host_peak_bytes)),
    ];
    let files = match findings.protection {
        Protection::None => "Not protected: what the script wrote is still there.",
        _ => "What the script wrote was discarded, except new downloads.",
    };
    let mut assumed = assumed.to_vec();
    let is_described = findings.gpu.multiprocessors.is_some() && findings.gpu.compute_capability.is_some();
    assumed.extend((!is_described).then(|| "a card like an A100".to_owned()));
    let is_stopped = measured.ended_by == EndedBy::Steps;
    assumed.extend(is_stopped.then(|| "that no later step or evaluation needs more".to_owned()));

    let mut lines = labelled("PyTorch", DIM, torch.split(' '), " ");
    lines.extend(host(measured).iter().flat_map(|host| labelled("Host", DIM, host.split(' '), " ")));
    lines.extend(labelled("Ran", DIM, ran.iter().map(String::as_str), ", "));
    lines.extend(labelled("Files", DIM, files.split(' '), " "));
    lines.extend(labelled("Assumed", DIM, assumed.iter().map(String::as_str), ", "));
    for note in carried(measured).iter().chain(&measured.notes) {
        lines.extend(labelled("Note", WARNING, words::cut(note).split(' '), " "));
    }
    lines
}

fn host(measured: &Measured) -> Option<String> {
    let parts = measured.host_parts.iter().map(|part| format!("{} {}", part.kind, size(part.size_bytes)));
    let parts = parts.collect::<Vec<_>>().join(", ");
    Some(format!("The real job takes about {} of RAM: {parts}.", size(measured.host_bytes?)))
}

/// What was worked out for the data and the rounds that were not run.
fn carried(measured: &Measured) -> Vec<String> {
    let growth = measured.growth.iter().filter_map(|growth| {
        let (kept, line) = (size(growth.round_bytes), growth.origin.own_line());
        let rounds = growth.skipped_rounds?;
        Some(match growth.steps_per_round {
            0 => format!(
                "Each batch keeps {kept} more, at {line}. That is counted for {} more.",
                count(rounds)
            ),
            steps => format!(
                "Each step keeps {} more, at {line}. That is counted for {} more steps.",
                size(growth.round_bytes / steps),
                count(rounds.saturating_mul(steps))
            ),
        })
    });
    let is_in_verdict = matches!(measured.doubt, Some(Doubt::ThinMargin(_)));
    growth.chain(measured.samples.iter().filter(|_| !is_in_verdict).map(verdict::margin)).collect()
}

/// A line on a terminal while the script runs. It is erased when this is dropped.
pub(crate) struct Waiting {
    line: LiveLine,
}

impl Waiting {
    pub(crate) fn new(is_verbose: bool) -> Self {
        Self { line: LiveLine::new(is_verbose) }
    }

    pub(crate) fn update(&self, results: &Results) {
        let peak = results.marks().gpu_peak_bytes.map(|bytes| format!(", {} on the GPU so far", size(bytes)));
        self.line.redraw(&format!(
            "Rehearsing for {}{}",
            words::time(results.duration()),
            peak.unwrap_or_default()
        ));
    }
}
