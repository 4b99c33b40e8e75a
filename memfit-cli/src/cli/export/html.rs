//! One page that needs no script and no network.

use memfit_track::{Memory, Results, Size, printable};

use super::markup::{STYLE, escaped};
use super::svg;
use crate::cli::render::{summary, words};
use crate::process::comparison::{self, Named, Outlier};

pub(crate) fn html(runs: &[Named]) -> String {
    let (title, body) = match runs {
        [only] => {
            let results = &only.results;
            let title = format!(
                "{}: {} after {}",
                only.label(),
                summary::outcome(results),
                words::time(results.duration())
            );
            (title, one_run(only))
        }
        _ => (format!("{} runs side by side", runs.len()), overview(runs) + &charts(runs) + &details(runs)),
    };
    let title = escaped(&title);
    let style = include_str!("page.css");
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>memfit: {title}</title><style>\n{style}{STYLE}</style></head>\n<body class=\"memfit\"><h1>{title}</h1>\n{body}</body></html>"
    )
}

pub(super) fn one_run(run: &Named) -> String {
    facts(&run.results) + &charts(std::slice::from_ref(run)) + &stages(&run.results)
}

fn charts(runs: &[Named]) -> String {
    Memory::BOTH.iter().filter_map(|&memory| svg::chart(runs, memory)).collect()
}

fn facts(results: &Results) -> String {
    let items = summary::peaks(results).into_iter().chain(summary::remarks(results));
    let items: String =
        items.map(|(label, text)| format!("<dt>{label}</dt><dd>{}</dd>", escaped(&text))).collect();
    format!("<code>{}</code><dl>{items}</dl>\n", escaped(&summary::command(results, 2000)))
}

fn cell(text: impl std::fmt::Display, stands_out: bool) -> String {
    format!("<td{}>{text}</td>", if stands_out { " class=\"bad\"" } else { "" })
}

fn table(columns: &[&str], rows: impl Iterator<Item = String>) -> String {
    let head: String = columns.iter().map(|column| format!("<th>{column}</th>")).collect();
    format!(
        "<table><tr>{head}</tr>\n{}</table>\n",
        rows.map(|row| format!("<tr>{row}</tr>\n")).collect::<String>()
    )
}

fn stages(results: &Results) -> String {
    let stages = results.stages();
    if stages.all().is_empty() {
        return String::new();
    }
    let rows = stages.all().iter().map(|stage| {
        let peak = |memory| {
            cell(Size(stage.peak(memory)), stages.peak(memory).is_some_and(|(_, name)| name == stage.name))
        };
        let name = escaped(&printable(&stage.name, 200));
        let time = words::time(stage.duration.unwrap_or_default());
        [
            cell(name, false),
            cell(stage.count, false),
            cell(time, false),
            peak(Memory::Host),
            peak(Memory::Gpu),
        ]
        .concat()
    });
    "<h2>Stages</h2>".to_owned() + &table(&["stage", "times", "time", "host peak", "GPU peak"], rows)
}

fn overview(runs: &[Named]) -> String {
    let outliers = comparison::outliers(runs);
    let rows = runs.iter().enumerate().map(|(place, run)| {
        let results = &run.results;
        let is_outlier = |memory| outliers.iter().any(|outlier: &Outlier| outlier.is(run, memory));
        let peak = |memory| cell(Size(comparison::peak(results, memory)), is_outlier(memory));
        let name = format!(
            "<span class=\"key\" style=\"background:{}\"></span>{}",
            svg::colour(place),
            escaped(&run.label())
        );
        let outcome =
            cell(summary::outcome(results), results.ending().is_some_and(|ending| ending.is_failure()));
        [
            cell(name, false),
            peak(Memory::Host),
            peak(Memory::Gpu),
            cell(results.alert_count(), false),
            cell(words::time(results.duration()), false),
            outcome,
        ]
        .concat()
    });
    let named: String = outliers
        .iter()
        .map(|outlier| format!("<p class=\"bad\">{}</p>", escaped(&outlier.to_string())))
        .collect();
    named + &table(&["run", "host peak", "GPU peak", "alerts", "time", "outcome"], rows)
}

fn details(runs: &[Named]) -> String {
    let one = |run: &Named| {
        let open = if run.results.ending().is_some_and(|ending| ending.is_failure()) { " open" } else { "" };
        format!(
            "<details{open}><summary>{}</summary>{}{}</details>\n",
            escaped(&run.label()),
            facts(&run.results),
            stages(&run.results)
        )
    };
    "<h2>Each run</h2>".to_owned() + &runs.iter().map(one).collect::<String>()
}
