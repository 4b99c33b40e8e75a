//! The text format of Prometheus.

use memfit_track::{Memory, Results, printable};

pub(crate) fn prometheus(results: &Results) -> String {
    let run = results.run();
    let marks = results.marks();
    let latest = results.latest().unwrap_or_default();
    let running = results.ending().is_none();
    let now = |bytes: Option<u64>| if running { bytes } else { None };
    let count = |on: bool| Some(u64::from(on));
    let seconds_left = |memory| Some(results.steady_growth(memory)?.time_left?.as_secs());
    let gauges = [
        ("running", "1 while the job runs", count(running)),
        (
            "updated_timestamp_seconds",
            "When this was written",
            run.started_unix_ms.map(|ms| (ms + results.duration().as_millis() as u64) / 1000),
        ),
        ("host_bytes", "Host memory of the job's processes", now(latest.host)),
        ("host_peak_bytes", "Its peak", results.peak(Memory::Host)),
        (
            "host_mapped_file_bytes",
            "Pages of mapped files, which those leave out",
            now(latest.host_mapped_files),
        ),
        ("host_limit_bytes", "The most host memory that the job can have", results.limit(Memory::Host)),
        ("host_left_seconds", "Time to that limit, if growth is steady", now(seconds_left(Memory::Host))),
        ("gpu_driver_bytes", "GPU memory by the driver's count, on the busiest card", now(latest.gpu)),
        ("gpu_driver_peak_bytes", "Its peak", results.peak(Memory::Gpu)),
        ("gpu_peak_bytes", "The framework's allocated peak", marks.gpu_peak_bytes),
        ("gpu_reserved_peak_bytes", "The framework's reserved peak", marks.gpu_reserved_peak_bytes),
        ("alerts", "Alerts so far", Some(results.alert_count())),
    ];

    // The collector refuses a series that two files share, so each job is told apart.
    let rank = run.rank.map(|rank| rank.to_string()).unwrap_or_default();
    let started = run.started_unix_ms.unwrap_or_default().to_string();
    let labels =
        [label("command", &run.command.join(" ")), label("rank", &rank), label("started_ms", &started)]
            .join(",");
    let gauge = |name: &str, help: &str, labels: &str, value: u64| {
        format!("# HELP memfit_{name} {help}\n# TYPE memfit_{name} gauge\nmemfit_{name}{{{labels}}} {value}")
    };
    let mut lines: Vec<String> = gauges
        .into_iter()
        .filter_map(|(name, help, value)| Some(gauge(name, help, &labels, value?)))
        .collect();
    lines.extend(
        results.last_stage().map(|stage| {
            gauge("stage", "The current stage", &format!("{labels},{}", label("stage", stage)), 1)
        }),
    );
    lines.join("\n")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", printable(value, 200).replace('\\', r"\\").replace('"', "\\\""))
}
