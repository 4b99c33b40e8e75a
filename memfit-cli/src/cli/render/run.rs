//! What a run used, or several side by side.

use memfit_search::{Diagnoser, Diagnosis};
use memfit_track::{Memory, Results, Sample, Size, printable};

use super::chart::plot;
use super::paragraphs::paragraphs;
use super::{Align, BAD, BOLD, DATA, DIM, GOOD, LABEL_WIDTH, WARNING, WIDTH, paint, summary, table, words};
use crate::process::cause;
use crate::process::comparison::{self, Named};

const PLOT_WIDTH: usize = 60;
const PLOT_ROWS: usize = 3;
const MOST_STAGES: usize = 12;

pub(crate) fn runs(runs: &[Named]) -> String {
    if let [only] = runs { run(&only.results) } else { side_by_side(runs) }
}

pub(crate) fn run(results: &Results) -> String {
    run_with(results, cause::of(results, &Diagnoser::new()))
}

/// With the caller's own finding of why it failed.
pub(crate) fn run_with(results: &Results, found: Option<Diagnosis>) -> String {
    let failed = results.ending().map(|ending| ending.is_failure());
    let style = failed.map_or(WARNING, |failed| if failed { BAD } else { GOOD }).bold();
    let outcome = format!("{} after {}", summary::outcome(results), words::time(results.duration()));
    let command = summary::command(results, WIDTH.saturating_sub(LABEL_WIDTH + outcome.len() + 2));
    let mut head = vec![format!(
        "{}{}: {command}",
        paint(BOLD, format!("{:LABEL_WIDTH$}", "memfit")),
        paint(style, outcome)
    )];
    head.extend(paragraphs(summary::peaks(results)));

    let stages = format!("{:.MOST_STAGES$}", results.stages());
    let plots = Memory::BOTH.iter().flat_map(|&memory| curve(results, memory)).collect::<Vec<_>>();
    let sections = [
        head.join("\n"),
        plots.join("\n"),
        stages,
        paragraphs(summary::remarks_with(results, found)).join("\n"),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// One line for a reader that is no terminal.
pub(super) fn reading_line(run: &Named) -> String {
    format!("{}: {}, {}\n", run.label(), words::time(run.results.duration()), summary::last(&run.results))
}

/// From 0 to the peak, over the whole run. Without the driver's figure, the GPU's is the framework's mark.
fn curve(results: &Results, memory: Memory) -> Vec<String> {
    let is_sampled = results.statistics(memory).is_some();
    let samples = if is_sampled { results.samples() } else { results.mark_samples() };
    let measured: Vec<&Sample> = samples.iter().filter(|sample| sample.highest(memory).is_some()).collect();
    if measured.len() < 3 {
        return Vec::new();
    }
    let column_of = |sample: &Sample| {
        (sample.time.div_duration_f64(results.duration()) * (PLOT_WIDTH - 1) as f64) as usize
    };
    let mut rest = measured.into_iter().peekable();
    let mut level = 0;
    let mut columns = Vec::new();
    for column in 0..PLOT_WIDTH {
        let mut highest = None;
        while let Some(sample) = rest.next_if(|sample| column_of(sample) <= column) {
            highest = highest.max(sample.highest(memory));
            level = sample.level(memory).unwrap_or(level);
        }
        columns.push(highest.unwrap_or(level));
    }
    let top = columns.iter().copied().max().unwrap_or(0);
    let name = if is_sampled { memory.to_string() } else { "GPU peak".to_owned() };
    let margins = [format!("{name:<8}{:>10}", Size(Some(top))), String::new(), "0".to_owned()];
    margins
        .iter()
        .zip(plot(&columns, [0, top], PLOT_ROWS))
        .map(|(margin, row)| {
            format!("{} {}", paint(DIM, format!("{margin:>18}")), paint(DATA, row.trim_end()))
        })
        .collect()
}

fn side_by_side(runs: &[Named]) -> String {
    let outliers = comparison::outliers(runs);
    let row = |run: &Named| {
        let [host, gpu] = Memory::BOTH.map(|memory| {
            let stands_out = outliers.iter().any(|outlier| outlier.is(run, memory));
            format!("{} {}", Size(comparison::peak(&run.results, memory)), if stands_out { '◀' } else { ' ' })
        });
        [
            shortened(&run.label()),
            host,
            gpu,
            words::time(run.results.duration()),
            summary::outcome(&run.results),
        ]
    };
    let columns = [
        ("run", Align::Left),
        ("host peak  ", Align::Right),
        ("GPU peak  ", Align::Right),
        ("time", Align::Right),
        ("outcome", Align::Left),
    ];
    let mut remarks: Vec<_> = outliers.iter().map(|outlier| ("Outlier", outlier.to_string())).collect();
    if remarks.is_empty() {
        remarks.push(("Outlier", "none: the peaks are within 10% of their median".to_owned()));
    }
    for run in runs {
        let serious = summary::remarks(&run.results)
            .into_iter()
            .filter(|(label, _)| ["Growth", "Cause", "Error"].contains(label));
        remarks.extend(serious.map(|(label, text)| (label, format!("{}: {text}", run.label()))));
    }
    remarks.sort_by_key(|&(label, _)| label == "Growth");
    format!(
        "{}\n\n{}",
        table(columns, &runs.iter().map(row).collect::<Vec<_>>()),
        paragraphs(remarks).join("\n")
    )
}

/// Names tend to differ at their end.
fn shortened(label: &str) -> String {
    printable(&label.chars().rev().collect::<String>(), 24).chars().rev().collect()
}
