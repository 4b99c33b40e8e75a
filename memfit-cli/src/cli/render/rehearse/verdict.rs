//! A rehearsal's first lines: whether the job fits, and when it fails.

use memfit_estimate::{Phase, Verdict};
use memfit_track::{Size, printable};

use crate::cli::render::peak::{self, verdict_style};
use crate::cli::render::{BOLD, WIDTH, count, paint, size, unknown, words, wrap};
use crate::process::rehearse::{Doubt, Findings, Measured, Moment, Sample};

pub(super) fn lines(findings: &Findings) -> Vec<String> {
    let measured = &findings.measured;
    let not_reached = measured.not_reached.iter().map(|what| format!("Not reached: {what}."));
    let alike = (measured.verdict.runs() && !measured.taken_as_alike.is_empty()).then(|| {
        let loops = listed(&measured.taken_as_alike);
        format!("The skipped rounds at {loops} are taken to have no larger inputs than those that were seen.")
    });
    let sentences = what_happens(findings).into_iter().chain(not_reached).chain(alike).chain(ranks(findings));
    let wrapped = sentences.flat_map(|sentence| wrap(words::harmless(&sentence).split(' '), " ", WIDTH));
    headline(findings).into_iter().chain(wrapped).chain(other_cards(findings)).collect()
}

fn headline(findings: &Findings) -> Vec<String> {
    let measured = &findings.measured;
    let needed = size(findings.required_bytes);
    if let Some(why) = &findings.unreadable_gpu {
        let open = [unknown::cannot_read(why), unknown::to_settle("the same command with --gpu NAME")];
        return unknown::headline(&format!("needs {needed}"), &open);
    }
    let Some(mut capacity) = findings.gpu.capacity_bytes else {
        return vec![paint(BOLD, format!("NEEDS {needed} of GPU memory"))];
    };
    let mut room = format!("{} has {}", findings.gpu.name.as_deref().unwrap_or("the card"), size(capacity));
    if let Some(cap) = measured.own_cap_bytes {
        capacity = cap + findings.overhead_bytes;
        room = format!("the script's own cap allows {}", size(capacity));
    }
    if let Some(open) = &measured.doubt {
        let needed = match open {
            Doubt::Selection { least_required_bytes: Some(least), .. } => {
                format!("{} to {needed}", size(*least))
            }
            Doubt::Selection { .. } => format!("at most {needed}"),
            _ => format!("at least {needed}"),
        };
        let (cause, remedy) = doubt(open);
        return unknown::headline(&format!("needs {needed}, {room}"), &[cause, remedy.to_owned()]);
    }
    let headline = peak::headline(measured.verdict, findings.required_bytes, capacity);
    vec![format!("{}: needs {needed}, {room}", paint(verdict_style(measured.verdict).bold(), headline))]
}

fn what_happens(findings: &Findings) -> Option<String> {
    let measured = &findings.measured;
    match (measured.verdict, &measured.failed_request) {
        (Verdict::Tight, _) => Some(format!(
            "It runs, but leaves less than the headroom of {} free.",
            Size(findings.headroom_bytes)
        )),
        (Verdict::DoesNotFit, Some(request)) => {
            let line = printable(request.moment.origin.own_line(), 70);
            Some(match request.filling_step {
                Some(step) => {
                    format!("It fails near step {}, as each step keeps more than the last.", count(step))
                }
                None => format!(
                    "It fails {}, on a request for {} at {line}.",
                    when(&request.moment, measured),
                    size(request.size_bytes)
                ),
            })
        }
        (Verdict::DoesNotFit, None) => {
            Some("Each of its processes fits, but they share the card.".to_owned())
        }
        _ => None,
    }
}

pub(super) fn when(moment: &Moment, measured: &Measured) -> String {
    let pass = match moment.phase {
        Phase::Optimizer => "the optimizer's step".to_owned(),
        phase => format!("the {phase} pass"),
    };
    match (moment.part.as_str(), moment.phase) {
        ("loading", _) => "while loading".to_owned(),
        ("saving", _) => "while saving".to_owned(),
        ("validation", _) => "in validation".to_owned(),
        ("later epochs", _) if moment.longest => format!("in {pass} of its longest batch, in a later epoch"),
        _ if moment.longest => format!("in {pass} of its longest batch"),
        ("later epochs", _) if measured.skipped_ahead => format!("in {pass}, in a later epoch"),
        ("later steps", _) => format!("in {pass}, later in the run"),
        (_, phase) if measured.steps == 0 => format!("in a {phase} pass"),
        (_, Phase::Optimizer) => format!("in optimizer step {}", count(moment.step)),
        _ => format!("in {pass} of step {}", count(moment.step)),
    }
}

/// What is open, and how to settle it.
pub(in crate::cli::render) fn doubt(doubt: &Doubt) -> (String, &'static str) {
    const VERBOSE: &str = "To see why, add --verbose.";
    const ON_A_CARD: &str = "To settle it, run the job on a card under \"memfit track\".";
    let (cause, remedy) = match doubt {
        Doubt::NoStep => {
            ("The script made an optimizer, but ended before its first step.".to_owned(), VERBOSE)
        }
        Doubt::IdleOptimizer => (
            "One of the script's optimizers never stepped.".to_owned(),
            "To settle it, give --steps a number that reaches its first steps.",
        ),
        Doubt::Failed { error } => {
            let error = error.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
            (
                format!("The script failed after its first steps{error}."),
                "--verbose shows where. --steps N skips nothing, and judges N steps.",
            )
        }
        Doubt::TimedOut => {
            ("Time ran out before the script was through.".to_owned(), "To settle it, raise --timeout.")
        }
        Doubt::Stopped => (
            "The script was ended with more to come.".to_owned(),
            "To settle it, rehearse a shorter run with --steps 1000000, which skips nothing.",
        ),
        Doubt::Selection { places, .. } => (
            format!("It depends on how much is selected at {}, which only a GPU computes.", listed(places)),
            ON_A_CARD,
        ),
        Doubt::Size { places } => {
            (format!("A size at {} comes from a value that only a GPU computes.", listed(places)), ON_A_CARD)
        }
        Doubt::ThinMargin(sample) => {
            (margin(sample), "To settle it, truncate the inputs to a length that fits, or lower the batch.")
        }
        Doubt::EndlessGrowth { line, round_bytes, rounds_until_full } => (
            format!(
                "Each round of a loop with no known end keeps {} more, at {line}. The card is full after {} more.",
                size(*round_bytes),
                count(*rounds_until_full)
            ),
            "Free what that line holds, or give the loop an end.",
        ),
    };
    (words::harmless(&cause), remedy)
}

fn listed(places: &[String]) -> String {
    let more = if places.len() > 2 { " and more" } else { "" };
    places[..places.len().min(2)].join(", ") + more
}

pub(super) fn margin(sample: &Sample) -> String {
    let total = sample.total.map(|total| format!(" of {}", count(total))).unwrap_or_default();
    let seen =
        format!("Inputs vary in size, and only {}{total} {} were seen.", count(sample.seen), sample.unit);
    match (sample.longest, sample.margin.filter(|&margin| margin >= 1.0)) {
        (Some(longest), Some(margin)) => format!(
            "{seen} The longest has a length of {}, and one of about {} would still fit.",
            count(longest),
            count((longest as f64 * margin) as u64)
        ),
        (None, Some(margin)) => {
            format!("{seen} One {margin:.1} times as long as the longest would still fit.")
        }
        (_, None) => seen,
    }
}

fn ranks(findings: &Findings) -> Option<String> {
    let Measured { rank, rehearsed_ranks, .. } = &findings.measured;
    let rehearsed = rehearsed_ranks.iter().map(u16::to_string).collect::<Vec<_>>();
    let among = match rehearsed.len() {
        1 => String::new(),
        all if all == usize::from(findings.gpus) => ", the busiest".to_owned(),
        _ => format!(", the busiest of ranks {}", rehearsed.join(", ")),
    };
    (findings.gpus > 1).then(|| format!("All figures are for rank {rank} of {} cards{among}.", findings.gpus))
}

fn other_cards(findings: &Findings) -> Option<String> {
    let names: Vec<_> =
        findings.smallest_gpus.as_ref()?.iter().filter_map(|gpu| gpu.name.as_deref()).collect();
    Some(if names.is_empty() {
        "No card in \"memfit list gpus\" has room for that.".to_owned()
    } else {
        format!("Smallest cards with room for that: {}", names.join(", "))
    })
}
