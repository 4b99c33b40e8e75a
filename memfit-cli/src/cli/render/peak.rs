//! What an estimate and a rehearsal both show: the verdict, the bars at the peak and the step.

use anstyle::Style;
use memfit_estimate::{Phase, Verdict};

use super::chart::{Bars, plot, resample};
use super::{BAD, BOLD, DATA, DIM, GOOD, WARNING, paint, size};

/// The column at which bars and the plot start, and how wide they are.
const CHART_START: usize = 30;
const CHART_WIDTH: usize = 48;

pub(super) fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Fits => GOOD,
        Verdict::Tight | Verdict::Unknown => WARNING,
        Verdict::DoesNotFit => BAD,
        Verdict::NoCard => DATA,
    }
}

/// For a row of a table.
pub(super) fn verdict_word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fits => "fits",
        Verdict::Tight => "tight",
        Verdict::DoesNotFit => "does not fit",
        Verdict::Unknown => "unknown",
        Verdict::NoCard => "",
    }
}

/// For a job that is known to fit, or known not to.
pub(super) fn headline(verdict: Verdict, required: u64, capacity: u64) -> String {
    let margin = size(capacity.abs_diff(required));
    match verdict {
        Verdict::Fits => format!("FITS with {margin} to spare"),
        Verdict::Tight => format!("TIGHT, only {margin} to spare"),
        Verdict::DoesNotFit => format!("DOES NOT FIT by {margin}"),
        Verdict::Unknown | Verdict::NoCard => "UNKNOWN".to_owned(),
    }
}

/// What a notebook draws of an answer.
pub(crate) struct Figures {
    /// The verdict and the advice, as text.
    pub(crate) lead: String,
    pub(crate) peak: Peak,
    pub(crate) step: Step,
}

/// What fills the card.
pub(crate) struct Peak {
    pub(crate) title: String,
    pub(crate) parts: Vec<Part>,
    pub(crate) verdict: Verdict,
    pub(crate) required: u64,
    pub(crate) capacity: Option<u64>,
}

pub(crate) struct Part {
    pub(crate) name: &'static str,
    pub(crate) bytes: u64,
    /// False for what is lost around the tensors.
    pub(crate) is_tensors: bool,
}

impl Part {
    pub(super) fn tensors((name, bytes): (&'static str, u64)) -> Self {
        Self { name, bytes, is_tensors: true }
    }

    pub(super) fn around((name, bytes): (&'static str, u64)) -> Self {
        Self { name, bytes, is_tensors: false }
    }
}

impl Peak {
    /// A bar for each part, and a last one for what is needed in all.
    pub(super) fn lines(&self) -> Vec<String> {
        let Self { title, parts, verdict, required, capacity } = self;
        let bars = Bars { width: CHART_WIDTH, full: capacity.unwrap_or(0).max(*required), mark: *capacity };
        let legend = capacity.map(|_| paint(DIM, " (│ is what the card has)")).unwrap_or_default();
        let rows = parts.iter().map(|part| (part.name, part.bytes, if part.is_tensors { DATA } else { DIM }));
        let rows = rows.chain([("needed", *required, verdict_style(*verdict))]);
        let row =
            |(name, bytes, style)| format!("  {name:<15} {:>11} {}", size(bytes), bars.bar(bytes, style));
        [paint(BOLD, title) + &legend].into_iter().chain(rows.map(row)).collect()
    }
}

/// Allocated memory over a step. Each phase gets the same width, however long it takes.
pub(crate) struct Step {
    pub(super) is_training: bool,
    pub(crate) phases: Vec<(Phase, Vec<u64>)>,
}

impl Step {
    pub(crate) fn title(&self) -> &'static str {
        if self.is_training { "Allocated, a step" } else { "Allocated, the run" }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let phases = &self.phases;
        let width = CHART_WIDTH / phases.len().max(1);
        let columns: Vec<u64> = phases.iter().flat_map(|(_, bytes)| resample(bytes, width)).collect();
        let (Some(&low), Some(&high)) = (columns.iter().min(), columns.iter().max()) else {
            return Vec::new();
        };
        let labels = [(self.title(), size(high)), ("", String::new()), ("", size(low))];
        let rows =
            plot(&columns, [low, high], labels.len()).into_iter().zip(labels).map(|(row, (title, level))| {
                format!("{}{level:>11} {}", paint(BOLD, format!("{title:<18}")), paint(DATA, row.trim_end()))
            });
        let names: String =
            phases.iter().map(|(phase, _)| format!("{:<width$}", format!("╵{phase}"))).collect();
        rows.chain([format!("{:CHART_START$}{}", "", paint(DIM, names.trim_end()))]).collect()
    }
}
