//! What a run's results come to in plain words, for the terminal and the page alike.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis};
use memfit_track::{Event, Memory, Results, Size, printable};

use super::diagnosis;
use super::words::{cut, lines, signal_name, time};
use crate::process::cause;
use crate::shell::quoted;

const MOST_LISTED: usize = 5;
const LEAST_MAPPED_FILES: u64 = 32 << 20;

/// The run's command, cut to a width.
pub(crate) fn command(results: &Results, width: usize) -> String {
    printable(&quoted(&results.run().command), width)
}

/// How it ended, in a few words.
pub(crate) fn outcome(results: &Results) -> String {
    let Some(ending) = results.ending() else { return "no end yet".to_owned() };
    match (ending.passed_limit_bytes, ending.signal, ending.exit_code) {
        (Some(_), ..) => "ended by --limit".to_owned(),
        (_, Some(signal), _) => format!("killed by {}", signal_name(signal)),
        (.., Some(0)) => "succeeded".to_owned(),
        (.., Some(code)) => format!("failed with status {code}"),
        _ => "status unknown".to_owned(),
    }
}

/// Steady growth, with the time left.
pub(crate) fn growth(results: &Results, memory: Memory) -> Option<String> {
    let growth = results.steady_growth(memory)?;
    let rate = format!(
        "{memory} memory has lately grown steadily, by {} a minute",
        Size(Some((growth.bytes_per_second * 60.0) as u64))
    );
    Some(match growth.time_left.filter(|left| left.as_secs() > 0) {
        Some(left) => {
            format!("{rate}, and would reach its limit of {} in {}", Size(results.limit(memory)), time(left))
        }
        None => rate,
    })
}

/// Whether the job ended with no sample but the one at its start, whose level says nothing about it.
fn is_sampled_once(results: &Results) -> bool {
    let levels = results.samples().iter().filter_map(|sample| sample.level(Memory::Host));
    results.ending().is_some() && levels.count() < 2
}

/// The peaks, each with its label.
pub(crate) fn peaks(results: &Results) -> Vec<(&'static str, String)> {
    let of =
        |memory| results.limit(memory).map(|limit| format!(" of {}", Size(Some(limit)))).unwrap_or_default();
    let stage = |memory| {
        results
            .stages()
            .peak(memory)
            .map(|(_, name)| format!(", in {}", printable(name, 40)))
            .unwrap_or_default()
    };
    let host = match results.statistics(Memory::Host) {
        Some(host) => {
            let peak = format!("peak {}{}{}", Size(Some(host.peak)), of(Memory::Host), stage(Memory::Host));
            let is_guarded = results.ending().is_some_and(|ending| ending.passed_limit_bytes.is_some());
            if is_sampled_once(results) && is_guarded {
                peak
            } else if is_sampled_once(results) {
                format!("{peak}; sampled only once, so it may be low")
            } else {
                format!("{peak}; mean {}", Size(Some(host.mean())))
            }
        }
        None => Size(None).to_string(),
    };
    // A program's own libraries are not worth a word.
    let files = results.mapped_files_peak().filter(|&bytes| bytes >= LEAST_MAPPED_FILES);
    let host = files
        .map_or(host.clone(), |bytes| format!("{host}; not counting {} of mapped files", Size(Some(bytes))));
    let marks = results.marks();
    let figures = [
        (marks.gpu_peak_bytes, "allocated"),
        (marks.gpu_reserved_peak_bytes, "reserved"),
        (results.peak(Memory::Gpu), "by the driver's count"),
    ];
    let mut known = figures
        .iter()
        .filter(|(bytes, _)| bytes.is_some())
        .map(|(bytes, what)| format!("{} {what}", Size(*bytes)));
    let gpu = known.next().map_or(Size(None).to_string(), |first| {
        known.fold(format!("peak {first}{}{}", of(Memory::Gpu), stage(Memory::Gpu)), |text, next| {
            format!("{text}; {next}")
        })
    });
    vec![("Host", host), ("GPU", gpu)]
}

/// All else that is worth saying, each with its label. A text may have several lines.
pub(crate) fn remarks(results: &Results) -> Vec<(&'static str, String)> {
    remarks_with(results, cause::of(results, &Diagnoser::new()))
}

/// `found` is why the run failed, if it did.
pub(crate) fn remarks_with(results: &Results, found: Option<Diagnosis>) -> Vec<(&'static str, String)> {
    let mut remarks: Vec<_> =
        Memory::BOTH.into_iter().filter_map(|memory| Some(("Growth", growth(results, memory)?))).collect();
    let at = |when: &Duration, text: &str| format!("at {}: {}", time(*when), cut(text));
    if let Some(more @ 1..) = results.alert_count().checked_sub(MOST_LISTED as u64) {
        remarks.push(("Alert", format!("{more} earlier alerts are left out")));
    }
    let alerts = results.alerts().map(|(when, alert)| ("Alert", at(when, &alert.to_string())));
    let notes = results.events().filter_map(|(when, event)| {
        if let Event::Note(text) = event { Some(("Note", at(when, text))) } else { None }
    });
    for mut all in [alerts.collect::<Vec<_>>(), notes.collect()] {
        remarks.extend(all.drain(all.len().saturating_sub(MOST_LISTED)..));
    }

    let ending = results.ending();
    if ending.is_some_and(|ending| !ending.is_failure()) {
        if cause::passed_limit(results) {
            let text = "The peak passed the limit between two samples. A container of that size could have killed the job.";
            remarks.push(("Alert", text.to_owned()));
        }
        if cause::is_oom_hidden_by_success(results, &Diagnoser::new()) {
            let text = "The job exited with 0, but its output says that memory ran out. Either it caught the error, or it \
                        is a pipeline that needs set -o pipefail.";
            remarks.push(("Alert", text.to_owned()));
        }
        remarks.extend(found.iter().flat_map(diagnosis::cause));
        return remarks;
    }
    remarks.extend(results.exception().map(|text| ("Error", cut(text))));
    remarks.extend(ending.and_then(|ending| Some(("Stderr", lines(ending.stderr_tail.as_ref()?)))));
    remarks.push(("Last", last(results)));
    if let Some(mut found) = found {
        let has_said_nothing = results.exception().is_none()
            && ending.is_some_and(|ending| ending.stderr_tail.is_none() && ending.signal.is_none());
        if found.cause == Cause::NotOom && has_said_nothing {
            found.reason =
                "Its status does not point to a lack of memory. \"memfit diagnose\" can read its output.";
        }
        remarks.extend(diagnosis::cause_in(&found, results.last_stage()));
    }
    remarks
}

/// The latest stage and readings.
pub(crate) fn last(results: &Results) -> String {
    let [host, gpu] = Memory::BOTH.map(|memory| results.statistics(memory).map(|statistics| statistics.last));
    let host = if is_sampled_once(results) { None } else { host };
    let stage =
        results.last_stage().map(|name| format!("stage {}, ", printable(name, 60))).unwrap_or_default();
    format!("{stage}host {}, GPU {}", Size(host), Size(gpu.or(results.marks().gpu_reserved_bytes)))
}
