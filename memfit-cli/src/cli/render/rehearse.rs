//! A rehearsal on one screen: the verdict, what fills the card and from which lines, and what was left out.

use std::time::Duration;

use memfit_estimate::{Phase, Verdict};
use memfit_track::supervise::Stop;
use memfit_track::{Results, Size, printable};

use super::live::LiveLine;
use super::paragraphs::paragraphs;
use super::peak::{self, verdict_style};
use super::{BAD, BOLD, DATA, DIM, WARNING, labelled, paint, size, summary, unknown, words};
use crate::process::job::Tracked;
use crate::process::protection::Protection;
use crate::process::rehearse::{Findings, Measured, Origin};

const KINDS: [&str; 5] = ["weights", "gradients", "optimizer state", "activations", "temporaries"];
const MOST_LINES: usize = 8;

pub(crate) fn report(findings: &Findings, assumed: &[String]) -> String {
    let measured = &findings.measured;
    let each = (findings.gpus > 1).then(|| format!("All figures are for rank 0 of {} cards.", findings.gpus));
    let headline = verdict(findings).into_iter().chain(each).chain(other_cards(findings)).collect();
    let sections = [headline, by_kind(findings), by_line(measured), step(measured), facts(findings, assumed)];
    sections
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join("\n"))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn when(origin: &Origin, measured: &Measured) -> String {
    match origin.phase {
        Phase::Load => "while loading".to_owned(),
        Phase::Optimizer => format!("in optimizer step {}", origin.step),
        phase if measured.steps == 0 => format!("in a {phase} pass"),
        phase => format!("in the {phase} pass of step {}", origin.step),
    }
}

fn verdict(findings: &Findings) -> Vec<String> {
    let measured = &findings.measured;
    let needed = size(findings.required_bytes);
    if let Some(why) = &findings.unreadable_gpu {
        let open = [unknown::cannot_read(why), unknown::to_settle("the same command with --gpu NAME")];
        return unknown::headline(&format!("needs {needed}"), &open);
    }
    let Some(capacity) = findings.gpu.capacity_bytes else {
        return vec![paint(BOLD, format!("NEEDS {needed} of GPU memory"))];
    };
    let card = findings.gpu.name.as_deref().unwrap_or("the card");
    if measured.verdict == Verdict::Unknown {
        let open = [
            "The script made an optimizer, but ended before its first step.".to_owned(),
            unknown::to_settle("the same command with --verbose, to see why"),
        ];
        return unknown::headline(&format!("needs at least {needed}, {card} has {}", size(capacity)), &open);
    }
    let headline = peak::headline(measured.verdict, findings.required_bytes, capacity);
    let headline = paint(verdict_style(measured.verdict).bold(), headline);
    let mut lines = vec![format!("{headline}: needs {needed}, {card} has {}", size(capacity))];
    if measured.verdict == Verdict::Tight {
        lines.push(format!(
            "It runs, but leaves less than the headroom of {} free.",
            Size(findings.headroom_bytes)
        ));
    }
    if let Some(request) = &measured.failed_request {
        lines.push(format!(
            "A request for {} fails {},",
            size(request.size_bytes),
            when(&request.origin, measured)
        ));
        lines.push(format!("at {}.", printable(&request.origin.place, 70)));
    }
    lines
}

fn other_cards(findings: &Findings) -> Option<String> {
    let names: Vec<_> =
        findings.smallest_gpus.as_ref()?.iter().filter_map(|gpu| gpu.name.as_deref()).collect();
    Some(if names.is_empty() {
        "No card in \"memfit list gpus\" has room for that.".to_owned()
    } else {
        format!("Smallest cards with room for that: {}", names.join(", "))
    })
}

fn by_kind(findings: &Findings) -> Vec<String> {
    let Findings { measured, required_bytes, overhead_bytes, .. } = findings;
    let of_kind =
        |kind| measured.live.iter().filter(|it| it.kind == kind).map(|it| it.size_bytes).sum::<u64>();
    let mut rows: Vec<_> = KINDS.map(|kind| (kind, of_kind(kind), DATA)).into();
    rows.retain(|&(_, bytes, _)| bytes > 0);
    let gaps = measured.allocator_bytes.saturating_sub(rows.iter().map(|(_, bytes, _)| bytes).sum());
    rows.extend([("allocator gaps", gaps, DIM), ("CUDA overhead", *overhead_bytes, DIM)]);
    let title = format!("At the peak, {}", when(&measured.peak, measured));
    peak::bars(&title, rows, measured.verdict, *required_bytes, findings.gpu.capacity_bytes)
}

fn by_line(measured: &Measured) -> Vec<String> {
    let (shown, rest) = measured.live.split_at(measured.live.len().min(MOST_LINES));
    let tensors = |count| paint(DIM, format!("{count} tensor{}", if count == 1 { "" } else { "s" }));
    let mut lines = vec![paint(BOLD, "Tensors at the peak, by the line that made them")];
    for live in shown {
        let kind = &live.kind;
        let place = printable(&live.place, 34);
        lines.push(format!(
            "  {kind:<15} {:>11} {place:<35}{}",
            size(live.size_bytes),
            tensors(live.tensors)
        ));
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(|live| live.size_bytes).sum();
        let count = rest.iter().map(|live| live.tensors).sum();
        lines.push(format!(
            "  {:<15} {:>11} {:<35}{}",
            "the rest",
            size(bytes),
            "--json lists all",
            tensors(count)
        ));
    }
    lines
}

fn step(measured: &Measured) -> Vec<String> {
    let phases: Vec<_> = measured.curve.iter().map(|it| (&it.phase, &it.allocated_bytes)).collect();
    peak::step(measured.steps > 0, &phases)
}

fn facts(findings: &Findings, assumed: &[String]) -> Vec<String> {
    let measured = &findings.measured;
    let [allocated, reserved] = [measured.peak_allocated_bytes, measured.peak_reserved_bytes].map(size);
    let torch = format!("{allocated} allocated, {reserved} reserved (spare cache included)");
    let ran = [
        format!("{} optimizer step{}", measured.steps, if measured.steps == 1 { "" } else { "s" }),
        format!("PyTorch {}", measured.torch),
        words::time(Duration::from_secs_f64(findings.seconds)),
        format!("{} of host memory", Size(findings.host_peak_bytes)),
    ];
    let files = match findings.protection {
        Protection::None => "Not protected: what the script wrote is still there.",
        _ => "What the script wrote was discarded, except new downloads.",
    };
    let mut assumed = assumed.to_vec();
    let is_described = findings.gpu.multiprocessors.is_some() && findings.gpu.compute_capability.is_some();
    assumed.extend((!is_described).then(|| "a card like an A100".to_owned()));
    assumed.extend(measured.was_stopped().then(|| "that no later step or evaluation needs more".to_owned()));

    let mut lines = labelled("PyTorch", DIM, torch.split(' '), " ");
    lines.extend(labelled("Ran", DIM, ran.iter().map(String::as_str), ", "));
    lines.extend(labelled("Files", DIM, files.split(' '), " "));
    lines.extend(labelled("Assumed", DIM, assumed.iter().map(String::as_str), ", "));
    lines.extend(
        measured.notes.iter().flat_map(|note| labelled("Note", WARNING, words::cut(note).split(' '), " ")),
    );
    lines
}

/// Why there is no verdict.
pub(crate) fn failure(tracked: &Tracked, notes: &[String]) -> String {
    let ending = tracked.results.ending().cloned().unwrap_or_default();
    let output = ending.stderr_tail.as_deref().or(tracked.results.exception());
    let says = |word| output.is_some_and(|text| text.to_lowercase().contains(word));
    let how = match tracked.stop {
        Some(Stop::TimeUp) => "hit --timeout".to_owned(),
        _ if ending.passed_limit_bytes.is_some() => "reached the limit on host memory".to_owned(),
        _ => summary::outcome(&tracked.results),
    };
    let advice = if tracked.stop == Some(Stop::TimeUp) {
        "If it is slow to start, raise --timeout. --verbose shows how far it gets.".to_owned()
    } else if ending.passed_limit_bytes.is_some() {
        limit_advice(ending.passed_limit_bytes)
    } else if let Some(advice) = refusal_advice(output) {
        advice.to_owned()
    } else if says("cusolver") || says("cusparse") {
        "cuSOLVER and cuSPARSE need a real GPU. Use \"memfit track\" on one.".to_owned()
    } else {
        "--verbose shows all output. If the script works on a real GPU, it may rely on computed values, which are 0 \
         here, or on a library that needs a driver."
            .to_owned()
    };
    let mut remarks: Vec<_> = output.map(|text| ("Output", words::lines(text))).into_iter().collect();
    remarks.extend(notes.iter().map(|note| ("Note", words::cut(note))));
    remarks.push(("Try", advice));
    let headline = format!("{} no verdict, because the script {how}", paint(BAD.bold(), "error:"));
    [vec![headline], paragraphs(remarks)].concat().join("\n")
}

pub(super) fn limit_advice(limit: Option<u64>) -> String {
    format!(
        "The rehearsal was ended at {} of this machine's RAM, which says nothing about the card. Give the script \
         less data, or raise --limit.",
        Size(limit)
    )
}

/// For a trial whose last words may be about a write that the protection refused.
pub(super) fn refusal_advice(output: Option<&str>) -> Option<&'static str> {
    let output = output?.to_lowercase();
    ["read-only file system", "permission denied"].iter().any(|words| output.contains(words)).then_some(
        "If the script can write there without memfit, the protection of your files has refused it. If it sets \
         LD_PRELOAD, have it add to what is there. Otherwise work in a copy of your project with --protect none.",
    )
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
