//! Answers as pieces of HTML, for a notebook's cells. Each has its style with it, and needs no script.

use anstream::adapter::strip_str;
use memfit_estimate::Verdict;

use super::markup::{STYLE, escaped};
use super::{html, svg};
use crate::cli::render::peak::{Figures, Peak};
use crate::cli::render::{self, summary, words};
use crate::process::comparison::Named;

pub(crate) fn plain(text: &str) -> String {
    framed(&format!("<pre>{}</pre>", escaped(text)))
}

/// An estimate or a rehearsal, with all of its `text` folded away under it.
pub(crate) fn figures(figures: &Figures, text: &str) -> String {
    let Figures { lead, peak, step } = figures;
    let whole = format!(
        "<details><summary>The full report, with what was assumed</summary><pre>{}</pre></details>",
        escaped(text)
    );
    framed(&[headed(lead, class_of(peak.verdict)), parts(peak), svg::step(step), whole].concat())
}

pub(crate) fn run(run: &Named) -> String {
    let results = &run.results;
    let class = if results.ending().is_some_and(|ending| ending.is_failure()) { "bad" } else { "good" };
    let outcome = format!("{} after {}", summary::outcome(results), words::time(results.duration()));
    framed(&(headed(&outcome, class) + &html::one_run(run)))
}

/// The trials in the order of their batches, each with a bar for the peak that was judged.
#[cfg(target_os = "linux")]
pub(crate) fn search(found: &crate::process::search::Found) -> String {
    let has_gpu = found.trials.iter().any(|tried| tried.gpu_peak_bytes.is_some());
    let [gpu_budget, host_budget] = found.budgets();
    let (memory, budget) = if has_gpu { ("GPU", gpu_budget) } else { ("host", host_budget) };
    let mut trials: Vec<_> = found
        .trials
        .iter()
        .map(|it| (it, if has_gpu { it.gpu_peak_bytes } else { it.host_peak_bytes }))
        .collect();
    trials.sort_by_key(|(tried, _)| tried.batch);
    let full = trials.iter().filter_map(|&(_, peak)| peak).max().max(budget).unwrap_or(0);
    let rows = trials.iter().map(|&(tried, peak)| {
        let class = if tried.outcome == memfit_search::Verdict::Fits { "good" } else { "bad" };
        format!(
            "<tr><td>{}</td><td class=\"{class}\">{}</td><td>{}</td><td>{}</td></tr>",
            tried.batch,
            render::trial_outcome(tried, found),
            memfit_track::Size(peak),
            bar(peak.unwrap_or(0), full, budget, class)
        )
    });
    let legend =
        budget.map(|bytes| format!("the line is the budget, {}", render::size(bytes))).unwrap_or_default();
    let head = format!("<tr><th>batch</th><th>outcome</th><th>{memory} peak</th><th>{legend}</th></tr>");
    let lead = headed(&render::conclusion(found), if found.batch.is_some() { "good" } else { "bad" });
    framed(&format!("{lead}<table class=\"bars\">{head}{}</table>", rows.collect::<String>()))
}

fn framed(body: &str) -> String {
    // MathJax would take the text between two dollar signs for a formula.
    format!("<style>{STYLE}</style><div class=\"memfit tex2jax_ignore mathjax_ignore\">{body}</div>")
}

/// Text for a terminal, with its first line in a colour.
fn headed(text: &str, class: &str) -> String {
    let text = escaped(strip_str(text).to_string().trim());
    let (headline, rest) = text.split_once('\n').unwrap_or((&text, ""));
    format!("<pre><span class=\"{class}\">{headline}</span>\n{rest}</pre>")
}

fn class_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fits => "good",
        Verdict::Tight | Verdict::Unknown => "warn",
        Verdict::DoesNotFit => "bad",
        Verdict::NoCard => "data",
    }
}

fn parts(peak: &Peak) -> String {
    let Peak { title, parts, verdict, required, capacity } = peak;
    let full = capacity.unwrap_or(0).max(*required);
    let rows =
        parts.iter().map(|part| (part.name, part.bytes, if part.is_tensors { "data" } else { "soft" }));
    let rows = rows.chain([("needed", *required, class_of(*verdict))]).map(|(name, bytes, class)| {
        format!(
            "<tr><td>{name}</td><td>{}</td><td>{}</td></tr>",
            render::size(bytes),
            bar(bytes, full, *capacity, class)
        )
    });
    let legend =
        capacity.map(|_| " <span class=\"soft\">(the line is what the card has)</span>").unwrap_or_default();
    format!("<h2>{}{legend}</h2><table class=\"bars\">{}</table>", escaped(title), rows.collect::<String>())
}

fn bar(bytes: u64, full: u64, mark: Option<u64>, class: &str) -> String {
    let percent = |bytes: u64| format!("{:.2}%", 100.0 * bytes as f64 / full.max(1) as f64);
    let mark = mark
        .map(percent)
        .map(|x| format!("<line class=\"mark\" x1=\"{x}\" x2=\"{x}\" y1=\"-50%\" y2=\"150%\"/>"));
    format!(
        "<svg class=\"bar\"><rect class=\"{class}\" fill=\"currentColor\" width=\"{}\" height=\"100%\"/>{}</svg>",
        percent(bytes),
        mark.unwrap_or_default()
    )
}
