//! Memory over time: a run with its stages, alerts and limit, or one step.

use std::time::Duration;

use memfit_track::{Memory, Results, Size, printable};

use super::markup::escaped;
use crate::cli::render::peak::Step;
use crate::cli::render::words;
use crate::process::comparison::Named;

const LEFT: f64 = 76.0;
const RIGHT: f64 = 950.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = 250.0;
/// About the width of a letter.
const LETTER: f64 = 7.5;
const COLOURS: [&str; 10] = [
    "#2f7ed8", "#e8830c", "#2ca05a", "#a25fd0", "#17a9b8", "#b5651d", "#e05fa5", "#8a9a1b", "#6c7a89",
    "#5b5bd6",
];

pub(super) fn colour(place: usize) -> &'static str {
    COLOURS[place % COLOURS.len()]
}

/// From times and bytes to the picture.
struct Axes {
    end: Duration,
    top: u64,
    /// The bytes between two lines of the grid.
    step: u64,
}

impl Axes {
    fn new(end: Duration, highest: u64) -> Self {
        let step = (highest / 6).max(1).next_power_of_two();
        Self { end: end.max(Duration::from_millis(1)), top: (highest / step + 1) * step, step }
    }

    fn x(&self, time: Duration) -> f64 {
        LEFT + (RIGHT - LEFT) * time.div_duration_f64(self.end)
    }

    fn y(&self, bytes: u64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * bytes as f64 / self.top as f64
    }
}

/// A heading and a chart, unless no run measured this memory. The stages are the longest run's.
pub(super) fn chart(runs: &[Named], memory: Memory) -> Option<String> {
    let is_sampled = runs.iter().any(|run| run.results.statistics(memory).is_some());
    let curves: Vec<_> = runs
        .iter()
        .map(|run| if is_sampled { sampled(&run.results, memory) } else { marked(&run.results, memory) })
        .collect();
    let peak = curves.iter().flatten().map(|&(_, bytes)| bytes).max()?;
    let longest = runs.iter().map(|run| &run.results).max_by_key(|results| results.duration())?;
    let limit = runs.iter().filter_map(|run| run.results.limit(memory)).min();
    // A limit far above the curves would flatten them.
    let drawn_limit = limit.filter(|&limit| limit / 3 <= peak);
    let highest = peak.max(drawn_limit.unwrap_or(0)).min(1 << 60);
    let axes = Axes::new(longest.duration(), highest);

    let mut parts = vec![bands(longest, &axes), levels(&axes), times(&axes)];
    for (place, (run, curve)) in runs.iter().zip(curves).enumerate() {
        let points: Vec<String> =
            curve.iter().map(|&(time, bytes)| format!("{:.1},{:.1}", axes.x(time), axes.y(bytes))).collect();
        let label = escaped(&run.label());
        parts.push(format!(
            "<polyline stroke=\"{}\" points=\"{}\"><title>{label}</title></polyline>",
            colour(place),
            points.join(" ")
        ));
        parts.extend(run.results.alerts().filter(|(_, alert)| alert.memory == memory).map(|(time, alert)| {
            let x = axes.x(*time);
            let y = axes.y(alert.bytes).max(TOP);
            format!("<circle class=\"alert\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\"><title>{label}: {alert}</title></circle>")
        }));
    }
    parts.extend(
        drawn_limit
            .map(|limit| format!("<path class=\"limit\" d=\"M{LEFT},{:.1}H{RIGHT}\"/>", axes.y(limit))),
    );

    let what = match (memory, is_sampled) {
        (Memory::Host, _) => "Host memory",
        (Memory::Gpu, true) => "GPU memory, by the driver's count",
        (Memory::Gpu, false) => "GPU memory: the framework's allocated peak so far",
    };
    let has_alerts =
        runs.iter().flat_map(|run| run.results.alerts()).any(|(_, alert)| alert.memory == memory);
    let legend = [
        limit.map(|_| {
            format!(
                "The limit is {} ({}).",
                Size(limit),
                if drawn_limit.is_some() { "dashed" } else { "above the chart" }
            )
        }),
        has_alerts.then(|| "Red dots are alerts.".to_owned()),
    ];
    let legend = legend.into_iter().flatten().collect::<Vec<_>>().join(" ");
    Some(format!(
        "<h2>{what}</h2>{legend}\n<svg viewBox=\"0 0 980 275\" role=\"img\" aria-label=\"{what}\">{}</svg>\n",
        parts.join("\n")
    ))
}

/// A heading and a chart of a step's phases. It is empty if there are none.
pub(super) fn step(step: &Step) -> String {
    let Some(&highest) = step.phases.iter().flat_map(|(_, levels)| levels).max() else {
        return String::new();
    };
    // Each phase is drawn as if it took a second.
    let axes = Axes::new(Duration::from_secs(step.phases.len() as u64), highest.min(1 << 60));
    let mut parts = Vec::new();
    let mut points = Vec::new();
    for (place, (phase, levels)) in step.phases.iter().enumerate() {
        let x = |share: f64| axes.x(Duration::from_secs_f64(place as f64 + share));
        parts.push(band(place, x(0.0), x(1.0), &phase.to_string()));
        let point = |(index, &bytes)| {
            format!("{:.1},{:.1}", x((index as f64 + 0.5) / levels.len() as f64), axes.y(bytes))
        };
        points.extend(levels.iter().enumerate().map(point));
    }
    parts.push(levels(&axes));
    parts.push(format!("<polyline stroke=\"{}\" points=\"{}\"/>", colour(0), points.join(" ")));
    let title = step.title();
    format!(
        "<h2>{title}</h2><svg viewBox=\"0 0 980 258\" role=\"img\" aria-label=\"{title}\">{}</svg>\n",
        parts.concat()
    )
}

/// A spike is a stroke up from its sample and back.
fn sampled(results: &Results, memory: Memory) -> Vec<(Duration, u64)> {
    let mut points: Vec<_> = results
        .samples()
        .iter()
        .flat_map(|sample| {
            [sample.level(memory), sample.highest(memory), sample.level(memory)]
                .into_iter()
                .flatten()
                .map(|bytes| (sample.time, bytes))
        })
        .collect();
    points.dedup();
    points
}

/// A mark holds until the next.
fn marked(results: &Results, memory: Memory) -> Vec<(Duration, u64)> {
    let marks = results.mark_samples();
    let ends = marks.iter().skip(1).map(|next| next.time).chain([results.duration()]);
    marks
        .iter()
        .zip(ends)
        .filter_map(|(mark, end)| mark.level(memory).map(|bytes| [(mark.time, bytes), (end, bytes)]))
        .flatten()
        .collect()
}

fn bands(results: &Results, axes: &Axes) -> String {
    let ends = results.stage_starts().skip(1).map(|(time, _)| time).chain([results.duration()]);
    let stages = results.stage_starts().zip(ends).enumerate();
    stages.map(|(place, ((start, name), end))| band(place, axes.x(start), axes.x(end), name)).collect()
}

/// A name is cut to its band, and is whole when pointed at.
fn band(place: usize, left: f64, right: f64, name: &str) -> String {
    let width = (right - left).max(0.0);
    let letters = ((width - 6.0) / LETTER) as usize;
    let label = if letters >= name.chars().count().min(4) {
        escaped(&printable(name, letters))
    } else {
        String::new()
    };
    format!(
        "<rect class=\"band{}\" x=\"{left:.1}\" y=\"0\" width=\"{width:.1}\" height=\"{BOTTOM}\"><title>{}</title></rect>\
         <text x=\"{:.1}\" y=\"14\">{label}</text>",
        1 - place % 2,
        escaped(&printable(name, 200)),
        left + 3.0
    )
}

fn levels(axes: &Axes) -> String {
    let step = axes.step;
    let levels = (0..=axes.top / step).map(|line| {
        let y = axes.y(line * step);
        let label = Size(Some(line * step));
        format!("<path class=\"grid\" d=\"M{LEFT},{y:.1}H{RIGHT}\"/><text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", LEFT - 6.0, y + 4.0)
    });
    levels.collect()
}

fn times(axes: &Axes) -> String {
    let times =
        ["start", "middle", "middle", "middle", "end"].into_iter().zip(0..).map(|(anchor, quarter)| {
            let time = axes.end / 4 * quarter;
            format!(
                "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"{anchor}\">{}</text>",
                axes.x(time),
                BOTTOM + 17.0,
                words::time(time)
            )
        });
    times.collect()
}
