//! A search as it goes, on standard error.

use std::time::Duration;

use anstyle::Style;
use memfit_search::{Cause, Doubt, Verdict};
use memfit_track::{Memory, Results};

use super::live::LiveLine;
use super::paragraphs::paragraphs;
use super::{BAD, BOLD, GOOD, WARNING, paint, progress, size, unknown, warn, words};
use crate::card::Card;
use crate::process::protection::Protection;
use crate::process::search::{Budgets, Found, Progress, Tried};

/// The budgets, and then a row for each trial.
pub(crate) struct TrialTable<'a> {
    card: &'a Card,
    line: LiveLine,
    is_verbose: bool,
    gpu_budget: Option<u64>,
    host_budget: Option<u64>,
}

impl<'a> TrialTable<'a> {
    pub(crate) fn new(card: &'a Card, is_verbose: bool) -> Self {
        Self { card, line: LiveLine::new(is_verbose), is_verbose, gpu_budget: None, host_budget: None }
    }
}

impl Progress for TrialTable<'_> {
    fn start(&mut self, budgets: &Budgets, protection: Protection) {
        self.gpu_budget = budgets.gpu;
        self.host_budget = budgets.host;
        let card = self.card;
        let gpu = budgets.gpu.map_or("no GPU to judge by".to_owned(), |bytes| {
            format!("{} on {}", size(bytes), card.gpu.name.as_deref().unwrap_or("the GPU"))
        });
        let host = budgets
            .host
            .map_or("host memory not judged".to_owned(), |bytes| format!("{} on the host", size(bytes)));
        let pool = if budgets.is_one_pool {
            ". The card shares the host's RAM, so both peaks count against it"
        } else {
            ""
        };
        let unread = card.unreadable.as_deref().map(|why| ("Note", unknown::cannot_read(why)));
        let files = match protection {
            Protection::None => "not protected: each trial really changes them".to_owned(),
            _ => format!("protected ({protection}): what a trial writes is discarded, except downloads"),
        };
        let mut lines = paragraphs(
            [("Budget", format!("{gpu}, {host}{pool}")), ("Files", files)]
                .into_iter()
                .chain(unread)
                .chain(card.calibration_note.clone().map(|note| ("Note", note)))
                .collect(),
        );
        lines.push(header());
        progress(&lines.join("\n"));
    }

    fn begin_trial(&mut self, batch: u64) {
        if self.is_verbose {
            warn(&format!("trying batch {batch}"));
        }
    }

    fn update_trial(&mut self, batch: u64, results: &Results) {
        let peaks = [results.marks().gpu_peak_bytes, results.peak(Memory::Host)];
        self.line.redraw(&row(batch, peaks, results.duration(), "running"));
    }

    fn end_trial(&mut self, tried: &Tried) {
        self.line.redraw("");
        progress(&trial_row(tried, [self.gpu_budget, self.host_budget]));
    }
}

/// The rows of a search that is over.
pub(crate) fn trial_table(found: &Found) -> String {
    let rows = found.trials.iter().map(|tried| trial_row(tried, found.budgets()));
    [header()].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub(crate) fn trial_outcome(tried: &Tried, found: &Found) -> &'static str {
    outcome(tried, found.budgets()).1
}

fn header() -> String {
    paint(BOLD, format!("{:>7}{:>12}{:>12}{:>13}  outcome", "batch", "GPU peak", "host peak", "time"))
}

fn trial_row(tried: &Tried, budgets: [Option<u64>; 2]) -> String {
    let (style, outcome) = outcome(tried, budgets);
    let peaks = [tried.gpu_peak_bytes, tried.host_peak_bytes];
    row(tried.batch, peaks, tried.results.duration(), &paint(style, outcome))
}

fn outcome(tried: &Tried, [gpu_budget, host_budget]: [Option<u64>; 2]) -> (Style, &'static str) {
    let cause = tried.diagnosis.as_ref().map(|found| found.cause);
    match (tried.outcome, cause) {
        (Verdict::Fits, _) if tried.steps == Some(0) => (WARNING, "ran, but made no step"),
        (Verdict::Fits, _) => (GOOD, "fits"),
        (Verdict::TooLarge, _) => (BAD, "too large for a kernel"),
        (Verdict::TooSmall, _) => (WARNING, "too small to train on"),
        (Verdict::Doubtful, _) if let Some(doubt) = tried.doubt => (WARNING, in_a_row(doubt)),
        (Verdict::Failed, _) if tried.doubt == Some(Doubt::OnCpu) => (BAD, "ran on the CPU"),
        // Only a rehearsal judges by more than the peaks.
        (Verdict::OverBudget, _) if host_budget.is_none() && tried.gpu_peak_bytes <= gpu_budget => {
            (WARNING, "over the budget with fragmentation")
        }
        (Verdict::OverBudget, _) => (WARNING, "ran, but over the budget"),
        (Verdict::Oom, Some(Cause::GpuOom) | None) => (BAD, "out of GPU memory"),
        (Verdict::Oom, _) => (BAD, "out of host memory"),
        (Verdict::Doubtful, Some(Cause::NotOom)) if tried.timed_out => (WARNING, "doubtful: timed out"),
        (Verdict::Doubtful, _) => (WARNING, "doubtful: maybe out of memory"),
        (Verdict::Failed, Some(Cause::ShmExhausted)) => (BAD, "out of shared memory"),
        (Verdict::Failed, _) => (BAD, if tried.timed_out { "timed out" } else { "failed" }),
    }
}

fn in_a_row(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NoStep => "doubtful: made no step",
        Doubt::PeakFell => "doubtful: the peak fell",
        Doubt::FlatPeak => "doubtful: the same peak",
        Doubt::CaughtOom => "doubtful: caught an OOM",
        Doubt::HiddenOom | Doubt::HiddenCrash => "doubtful: maybe out of memory",
        Doubt::OnCpu => "doubtful: ran on the CPU",
    }
}

fn row(batch: u64, peaks: [Option<u64>; 2], time: Duration, outcome: &str) -> String {
    let [gpu, host] = peaks.map(|bytes| bytes.map_or("-".to_owned(), size));
    format!("{batch:>7}{gpu:>12}{host:>12}{:>13}  {outcome}", words::time(time))
}
