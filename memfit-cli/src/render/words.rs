//! What a run's results come to in plain words, for the terminal and the page alike.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis};
use memfit_track::{Event, Memory, Results, Size, printable};

const LONGEST_TEXT: usize = 600;
const MOST_LISTED: usize = 5;
const LEAST_MAPPED_FILES: u64 = 32 << 20;

/// A time to two units, such as 3.2 s or 2 h 05 min.
pub(crate) fn time(time: Duration) -> String {
    match time.as_secs() {
        ..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ ..3600 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// The run's command, cut to a width.
pub(crate) fn command(results: &Results, width: usize) -> String {
    printable(&quoted(&results.run().command), width)
}

/// Words as a shell would need them quoted.
pub(crate) fn quoted(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%{}".contains(c))
    };
    let quote = |word: &str| {
        if is_plain(word) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// A job's own text, safe for a terminal and of a length to read.
pub(crate) fn cut(text: &str) -> String {
    printable(text, LONGEST_TEXT)
}

/// Text of any length and any number of lines, with nothing that a terminal would act on.
pub(crate) fn harmless(text: &str) -> String {
    text.split('\n').map(|line| printable(line, line.len())).collect::<Vec<_>>().join("\n")
}

/// As [`cut`], for several lines.
pub(crate) fn lines(text: &str) -> String {
    text.lines().map(|line| printable(line, 200)).collect::<Vec<_>>().join("\n")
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

/// By Linux's numbers, since only Linux writes these logs.
pub(crate) fn signal_name(number: i32) -> String {
    let names = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
        "ALRM", "TERM",
    ];
    (1..)
        .zip(names)
        .find(|&(own, _)| own == number)
        .map_or(format!("signal {number}"), |(_, name)| format!("SIG{name}"))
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
    remarks_with(results, crate::cause::of(results, &Diagnoser::new()))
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
        let over = crate::cause::passed_limit(results).then_some(
            "The peak passed the limit between two samples. A container of that size could have killed the job.",
        );
        let warnings = over.into_iter().chain(crate::cause::hidden_by_success(results, &Diagnoser::new()));
        remarks.extend(warnings.map(|text| ("Alert", text.to_owned())));
        remarks.extend(found.iter().flat_map(super::diagnosis::cause));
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
        remarks.extend(super::diagnosis::cause(&found));
    }
    remarks
}

/// The latest stage and readings.
pub(crate) fn last(results: &Results) -> String {
    let [host, gpu] = Memory::BOTH.map(|memory| results.statistics(memory).map(|statistics| statistics.last));
    let host = host.filter(|_| !is_sampled_once(results));
    let stage =
        results.last_stage().map(|name| format!("stage {}, ", printable(name, 60))).unwrap_or_default();
    format!("{stage}host {}, GPU {}", Size(host), Size(gpu.or(results.marks().gpu_reserved_bytes)))
}
