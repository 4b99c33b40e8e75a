//! A search as it goes, on standard error.

use std::collections::BTreeSet;
use std::time::Duration;

use memfit_search::Cause;
use memfit_track::{Memory, Results, printable};

use super::live::LiveLine;
use super::run::paragraphs;
use super::{BAD, BOLD, GOOD, WARNING, paint, progress, size, words};
use crate::batch::{Budgets, Tried, Verdict};
use crate::card::Card;
use crate::commands::search::Found;
use crate::protection::Protection;

pub(crate) struct Progress {
    line: LiveLine,
    is_verbose: bool,
    gpu_budget: Option<u64>,
    host_budget: Option<u64>,
}

impl Progress {
    pub(crate) fn start(budgets: &Budgets, card: &Card, protection: Protection, is_verbose: bool) -> Self {
        let gpu = budgets.gpu.map_or("no GPU to judge by".to_owned(), |bytes| {
            format!("{} on {}", size(bytes), card.gpu.name.as_deref().unwrap_or("the GPU"))
        });
        let host = budgets
            .host
            .map_or("host memory not judged".to_owned(), |bytes| format!("{} on the host", size(bytes)));
        let files = match protection {
            Protection::None => "not protected: each trial really changes them".to_owned(),
            _ => format!("protected ({protection}): of what a trial writes, only downloads stay"),
        };
        let mut lines = paragraphs(vec![("Budget", format!("{gpu}, {host}")), ("Files", files)]);
        lines.push(paint(
            BOLD,
            format!("{:>7}{:>12}{:>12}{:>13}  outcome", "batch", "GPU peak", "host peak", "time"),
        ));
        progress(&lines.join("\n"));
        Self {
            line: LiveLine::new(is_verbose),
            is_verbose,
            gpu_budget: budgets.gpu,
            host_budget: budgets.host,
        }
    }

    pub(crate) fn begin(&self, batch: u64) {
        if self.is_verbose {
            progress(&format!("memfit: trying batch {batch}"));
        }
    }

    pub(crate) fn update(&self, batch: u64, results: &Results) {
        let peaks = [results.marks().gpu_peak_bytes, results.peak(Memory::Host)];
        self.line.redraw(&row(batch, peaks, results.duration(), "running"));
    }

    pub(crate) fn erase(&self) {
        self.line.redraw("");
    }

    pub(crate) fn end(&self, tried: &Tried) {
        let cause = tried.diagnosis.as_ref().map(|found| found.cause);
        let (style, outcome) = match (tried.outcome, cause) {
            (Verdict::Fits, _) => (GOOD, "fits"),
            // Only a rehearsal judges by more than the peaks.
            (Verdict::OverBudget, _)
                if self.host_budget.is_none() && tried.gpu_peak_bytes <= self.gpu_budget =>
            {
                (WARNING, "over, with allocator gaps")
            }
            (Verdict::OverBudget, _) => (WARNING, "ran, but over the budget"),
            (Verdict::Oom, Some(Cause::GpuOom) | None) => (BAD, "out of GPU memory"),
            (Verdict::Oom, _) => (BAD, "out of host memory"),
            (Verdict::Doubtful, Some(Cause::NotOom)) => (WARNING, "doubtful: timed out"),
            (Verdict::Doubtful, _) => (WARNING, "doubtful: maybe out of memory"),
            (Verdict::Failed, Some(Cause::ShmExhausted)) => (BAD, "out of shared memory"),
            (Verdict::Failed, _) => (BAD, if tried.timed_out { "timed out" } else { "failed" }),
        };
        let peaks = [tried.gpu_peak_bytes, tried.host_peak_bytes];
        progress(&row(tried.batch, peaks, tried.results.duration(), &paint(style, outcome)));
    }

    pub(crate) fn interrupted(&self, trials: &[Tried]) {
        let best =
            trials.iter().filter(|tried| tried.outcome == Verdict::Fits).map(|tried| tried.batch).max();
        progress(&format!("\nInterrupted. {}", so_far(best)));
    }

    pub(crate) fn finish(&self, found: &Found, kept: Vec<String>) {
        let (count, last) = (found.trials.len(), found.trials.last());
        let trials = format!("{count} trial{}", if count == 1 { "" } else { "s" });
        let mut remarks = Vec::new();
        let headline = match (found.batch, last) {
            (best, Some(last)) if !found.complete => {
                remarks.extend(failure(last));
                let how =
                    if last.timed_out { "hit --timeout".to_owned() } else { words::outcome(&last.results) };
                format!("{}: batch {} {how}. {}", paint(BAD.bold(), "STOPPED"), last.batch, so_far(best))
            }
            (Some(batch), _) => {
                let how = if found.cached {
                    "remembered, and tried again".to_owned()
                } else {
                    format!("after {trials}")
                };
                remarks.extend(found.accumulate.map(|steps| {
                    ("Use", format!("gradient accumulation {steps}, for a global batch of {}", steps * batch))
                }));
                remarks.extend(self.doubts(found, batch));
                format!("{}, {how}", paint(GOOD.bold(), format!("BATCH {batch}")))
            }
            (None, _) => {
                let smallest = found.trials.iter().min_by_key(|tried| tried.batch);
                remarks.extend(
                    smallest
                        .and_then(|tried| tried.diagnosis.as_ref()?.line.as_ref())
                        .map(|line| ("Error", words::cut(line))),
                );
                remarks.push((
                    "Try",
                    "Checkpointing, mixed precision, a smaller input or model, or more memory.".to_owned(),
                ));
                let batch = smallest.map_or(1, |tried| tried.batch);
                format!("{}: not even batch {batch}, after {trials}", paint(BAD.bold(), "NOTHING FITS"))
            }
        };
        let notes: BTreeSet<&String> = found.trials.iter().flat_map(|tried| &tried.notes).collect();
        remarks.extend(notes.into_iter().take(5).map(|note| ("Note", printable(note, 200))));
        remarks.extend(kept.into_iter().map(|note| ("Files", note)));
        progress(&[vec![String::new(), headline], paragraphs(remarks)].concat().join("\n"));
    }

    /// What may make the answer too low or too high.
    fn doubts(&self, found: &Found, batch: u64) -> Vec<(&'static str, String)> {
        let above = found.trials.iter().filter(|tried| tried.batch > batch).min_by_key(|tried| tried.batch);
        let mut notes = Vec::new();
        match above {
            // One with no diagnosis exited with 0, and has a note of its own.
            Some(tried) if tried.outcome == Verdict::Doubtful && tried.diagnosis.is_some() => {
                let line = tried.diagnosis.as_ref().and_then(|it| it.line.as_ref());
                let line = line.map(|line| format!(": {}", words::cut(line))).unwrap_or(".".to_owned());
                notes.push(format!(
                    "Batch {} may have failed for another reason than memory{line}",
                    tried.batch
                ));
            }
            None if !found.cached => notes.push("No larger batch was tried.".to_owned()),
            _ => {}
        }
        if self.gpu_budget.is_some() && found.trials.iter().all(|tried| tried.gpu_peak_bytes.is_none()) {
            notes.push("No trial had a GPU peak to read, so no headroom was kept on the card.".to_owned());
        }
        notes.into_iter().map(|note| ("Note", note)).collect()
    }
}

fn row(batch: u64, peaks: [Option<u64>; 2], time: Duration, outcome: &str) -> String {
    let [gpu, host] = peaks.map(|bytes| bytes.map_or("-".to_owned(), size));
    format!("{batch:>7}{gpu:>12}{host:>12}{:>13}  {outcome}", words::time(time))
}

fn so_far(best: Option<u64>) -> String {
    best.map_or("No batch has fitted.".to_owned(), |batch| format!("The best so far is {batch}."))
}

/// The original error of a trial that stopped the search.
fn failure(tried: &Tried) -> Vec<(&'static str, String)> {
    let mut remarks = Vec::new();
    let tail = tried.results.ending().and_then(|ending| ending.stderr_tail.as_deref());
    remarks.extend(tail.or(tried.results.exception()).map(|text| ("Output", words::lines(text))));
    let passed_limit = tried.results.ending().and_then(|ending| ending.passed_limit_bytes);
    match &tried.diagnosis {
        // Only a rehearsal stops a search that way.
        _ if passed_limit.is_some() => remarks.push(("Try", super::rehearse::limit_advice(passed_limit))),
        _ if let Some(advice) = super::rehearse::refusal_advice(tail) => {
            remarks.push(("Try", advice.to_owned()))
        }
        Some(found) if found.cause == Cause::ShmExhausted => remarks.extend(super::diagnosis::cause(found)),
        _ if tried.timed_out => {
            let advice = "If the command is not meant to end by itself, give --trial-time. If it is slow, raise --timeout.";
            remarks.push(("Try", advice.to_owned()));
        }
        _ => remarks.push((
            "Try",
            "--verbose shows all output. If this is a lack of memory, say so with --pattern.".to_owned(),
        )),
    }
    remarks
}
