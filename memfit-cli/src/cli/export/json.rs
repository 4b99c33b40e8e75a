//! The summary that `track --summary` and `report --json` share.

use memfit_search::Diagnoser;
use memfit_track::{Ending, Event, Memory, Results};
use serde_json::{Value, json};

use crate::process::comparison::{Named, outliers};

const SCHEMA: u32 = 1;

pub(crate) fn summary(results: &Results) -> Value {
    let run = results.run();
    let marks = results.marks();
    let ending = results.ending();
    let host = results.statistics(Memory::Host);
    let peak_stage = |memory| results.stages().peak(memory).map(|(_, name)| name);
    let stages = results.stages().all().iter().map(|stage| {
        json!({
            "name": stage.name,
            "count": stage.count,
            "seconds": stage.duration.map(|duration| duration.as_secs_f64()),
            "host_peak_bytes": stage.host_peak,
            "gpu_peak_bytes": stage.gpu_peak,
        })
    });
    let alerts = results.alerts().map(|(time, alert)| {
        json!({"seconds": time.as_secs_f64(), "memory": alert.memory, "level_bytes": alert.bytes, "threshold_bytes": alert.threshold_bytes})
    });
    let growth = Memory::BOTH.into_iter().filter_map(|memory| {
        let growth = results.steady_growth(memory)?;
        let left = growth.time_left.map(|time| time.as_secs());
        Some(json!({"memory": memory, "bytes_per_second": growth.bytes_per_second, "seconds_left": left}))
    });
    let notes = results.events().filter_map(|(time, event)| match event {
        Event::Note(text) => Some(json!({"seconds": time.as_secs_f64(), "text": text})),
        _ => None,
    });
    let passed_limit = ending.is_some_and(|ending| ending.passed_limit_bytes.is_some());
    let found = crate::process::cause::of(results, &Diagnoser::new());
    json!({
        "schema": SCHEMA,
        "command": run.command,
        "hostname": run.hostname,
        "rank": run.rank,
        "started_unix_ms": run.started_unix_ms,
        "seconds": results.duration().as_secs_f64(),
        "samples": results.sample_count(),
        "finished": ending.is_some(),
        "exit_code": ending.and_then(Ending::status),
        "signal": ending.and_then(|ending| ending.signal),
        "ended_by_limit": passed_limit,
        "cause": found.as_ref().map(|found| found.cause),
        "diagnosis": found,
        "exception": results.exception(),
        "stderr_tail": ending.and_then(|ending| ending.stderr_tail.as_ref()),
        "host_peak_bytes": host.map(|host| host.peak),
        "host_mean_bytes": host.map(|host| host.mean()),
        "host_min_bytes": host.map(|host| host.minimum),
        "host_last_bytes": host.map(|host| host.last),
        "host_mapped_file_peak_bytes": results.mapped_files_peak(),
        "host_limit_bytes": results.limit(Memory::Host),
        "host_peak_stage": peak_stage(Memory::Host),
        "gpus": marks.gpus,
        "gpu_peak_bytes": marks.gpu_peak_bytes,
        "gpu_reserved_peak_bytes": marks.gpu_reserved_peak_bytes,
        "gpu_driver_peak_bytes": results.peak(Memory::Gpu),
        "gpu_limit_bytes": results.limit(Memory::Gpu),
        "gpu_peak_stage": peak_stage(Memory::Gpu),
        "last_stage": results.last_stage(),
        "stages": stages.collect::<Value>(),
        "alert_count": results.alert_count(),
        "alerts": alerts.collect::<Value>(),
        "growth": growth.collect::<Value>(),
        "notes": notes.collect::<Value>(),
    })
}

/// One run's summary, or those of several with their outliers.
pub(crate) fn summaries(runs: &[Named]) -> Value {
    if let [only] = runs {
        return summary(&only.results);
    }
    let with_log = |run: &Named| {
        let mut summary = summary(&run.results);
        summary["log"] = run.name.as_str().into();
        summary
    };
    let outliers = outliers(runs).into_iter().map(|outlier| {
        let run = outlier.run.results.run();
        json!({
            "log": outlier.run.name,
            "hostname": run.hostname,
            "rank": run.rank,
            "memory": outlier.memory,
            "peak_bytes": outlier.bytes,
            "usual_bytes": outlier.usual_bytes,
        })
    });
    json!({"schema": SCHEMA, "runs": runs.iter().map(with_log).collect::<Value>(), "outliers": outliers.collect::<Value>()})
}
