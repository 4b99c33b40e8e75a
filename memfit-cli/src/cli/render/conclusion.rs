//! A search's last words: its answer, the grounds for it, and the likely cause of each doubt.

use std::collections::BTreeSet;

use memfit_search::{Answer, Cause, Doubt, Remedy, Verdict};
use memfit_track::printable;

use super::paragraphs::paragraphs;
use super::{BAD, GOOD, diagnosis, paint, rehearse, summary, words};
use crate::process::search::{Found, Tried};

const MOST_NOTES: usize = 5;

type Remarks = Vec<(&'static str, String)>;

pub(crate) fn conclusion(found: &Found) -> String {
    if found.interrupted_by.is_some() {
        return format!("\nInterrupted. {}", so_far(found.batch));
    }
    let (headline, mut remarks) = answer(found);
    // Where a batch of the wrong size failed is nothing to act on.
    let telling =
        found.trials.iter().filter(|it| !matches!(it.outcome, Verdict::TooLarge | Verdict::TooSmall));
    let notes: BTreeSet<&String> = telling.flat_map(|tried| &tried.notes).collect();
    remarks.extend(notes.into_iter().take(MOST_NOTES).map(|note| ("Note", printable(note, 200))));
    remarks.extend(found.file_notes.iter().map(|note| ("Files", note.clone())));
    [vec![String::new(), headline], paragraphs(remarks)].concat().join("\n")
}

/// The headline, and the labelled paragraphs under it.
fn answer(found: &Found) -> (String, Remarks) {
    let count = found.trials.len();
    let after = format!("after {count} trial{}", if count == 1 { "" } else { "s" });
    let bad = |word| paint(BAD.bold(), word);
    let (Some(last), Some(smallest)) = (found.trials.last(), found.trials.iter().min_by_key(|it| it.batch))
    else {
        return (bad("STOPPED"), Vec::new());
    };
    match (found.answer, found.batch) {
        (None, best) if let Some(doubt) = &last.unsettled => {
            let (cause, remedy) = rehearse::doubt(doubt);
            let headline =
                format!("{}: batch {} has no verdict. {}", bad("STOPPED"), last.batch, so_far(best));
            (headline, vec![("Cause", cause), ("Try", remedy.to_owned())])
        }
        (None, best) => {
            let how = match last.doubt {
                _ if last.timed_out => "hit --timeout".to_owned(),
                Some(Doubt::OnCpu) => "ran on the CPU, and not on the card".to_owned(),
                Some(_) => "crashed, though the command exited with 0".to_owned(),
                None => summary::outcome(&last.results),
            };
            (format!("{}: batch {} {how}. {}", bad("STOPPED"), last.batch, so_far(best)), failure(last))
        }
        (Some(answer), Some(batch)) => {
            let how = if found.cached { "remembered, and tried again" } else { &after };
            let merely = if let Answer::AtMaximum { .. } = answer {
                ", which is only the most allowed (--max)"
            } else {
                ""
            };
            let headline = format!("{}{merely}, {how}", paint(GOOD.bold(), format!("BATCH {batch}")));
            (headline, grounds(found, answer, batch))
        }
        (Some(Answer::NoGrounds { is_idle }), None) => {
            let largest = found.trials.iter().map(|tried| tried.batch).max().unwrap_or(smallest.batch);
            let what = match is_idle {
                true => "the job made an optimizer, but no trial made a step".to_owned(),
                false => format!("the peak did not grow from batch {} to {largest}", smallest.batch),
            };
            (format!("{}: {what}", bad("NO ANSWER")), no_grounds(last, is_idle))
        }
        (Some(Answer::AlwaysTooSmall), None) => {
            let advice = "Raise --max or --min. If that is no help, check that {batch} reaches the data loader, and give that drop_last=True.";
            let remarks = error_line(last).into_iter().chain([("Try", advice.to_owned())]).collect();
            (format!("{}: the job calls each batch too small to train on", bad("NO ANSWER")), remarks)
        }
        (Some(_), None) => {
            let usable = found.trials.iter().filter(|tried| tried.outcome != Verdict::TooSmall);
            let smallest = usable.min_by_key(|tried| tried.batch).unwrap_or(smallest);
            let headline = format!("{}: not even batch {}, {after}", bad("NOTHING FITS"), smallest.batch);
            (headline, nothing_fits(smallest))
        }
    }
}

fn so_far(best: Option<u64>) -> String {
    best.map_or("No batch has fitted.".to_owned(), |batch| format!("The best so far is {batch}."))
}

/// What may make the answer too low or too high.
fn grounds(found: &Found, answer: Answer, batch: u64) -> Remarks {
    let mut remarks = Vec::from_iter(found.accumulate.map(|steps| {
        ("Use", format!("gradient accumulation {steps}, for a global batch of {}", steps * batch))
    }));
    let above = found.trials.iter().filter(|tried| tried.batch > batch).min_by_key(|tried| tried.batch);
    let note = match (answer, above) {
        (Answer::AtMaximum { is_flat: true, .. }, _) => Some(
            "No larger batch was tried. The peak did not grow with the batch, so check that the job uses it."
                .to_owned(),
        ),
        (Answer::AtMaximum { .. }, _) => Some("No larger batch was tried, and one may well fit.".to_owned()),
        (_, Some(tried)) => why_not(tried),
        (_, None) if found.is_rehearsed && !found.cached => Some(
            "Larger batches were not rehearsed. By this one's trace, scaled, they are over the budget."
                .to_owned(),
        ),
        (_, None) => (!found.cached).then(|| "No larger batch was tried.".to_owned()),
    };
    remarks.extend(note.map(|note| ("Note", note)));
    if found.gpu_budget_bytes.is_some() && found.trials.iter().all(|tried| tried.gpu_peak_bytes.is_none()) {
        remarks.push((
            "Note",
            "No trial had a GPU peak to read, so no headroom was kept on the card.".to_owned(),
        ));
    }
    remarks
}

/// Why a batch counts as too large, unless it plainly ran out of memory.
fn why_not(tried: &Tried) -> Option<String> {
    if let Some(doubt) = &tried.unsettled {
        return Some(format!("Batch {} may not fit. {}", tried.batch, rehearse::doubt(doubt).0));
    }
    let what = match (tried.doubt, tried.outcome) {
        (Some(Doubt::NoStep), _) => {
            "made no optimizer step, where others did. Likely it is larger than the data set, and the loader drops it; \
             or the job caught an error."
        }
        (Some(Doubt::PeakFell), _) => {
            "used far less memory than a smaller one, so it skipped the work. Likely it is larger than the data \
             set, or the job caught an error."
        }
        (Some(Doubt::FlatPeak), _) => {
            "and larger ones use no more memory, so they are not really larger. Likely this is the whole data set, \
             or the job caps its batch."
        }
        (Some(Doubt::CaughtOom), _) => "ran out of memory. The job caught that, and went on with less.",
        (Some(Doubt::HiddenOom | Doubt::HiddenCrash), _) => {
            "exited with 0, but its output says that memory ran out. Either it caught the error, or it is a pipeline \
             that needs set -o pipefail."
        }
        (Some(Doubt::OnCpu), _) => {
            "ran on the CPU, where others used the GPU. Likely the job falls back to it after an OOM."
        }
        (None, Verdict::TooLarge) => "passes the size limit of a kernel, so more memory would not help.",
        (None, Verdict::TooSmall) => {
            "left a last batch that is too small to train on. Give the loader drop_last=True."
        }
        (None, Verdict::Doubtful) => "may have failed for another reason than memory.",
        (None, _) => return None,
    };
    let said = own_words(tried).map(|line| format!(" It said: {}", words::cut(line)));
    Some(format!("Batch {} {what}{}", tried.batch, said.unwrap_or_default()))
}

fn own_words(tried: &Tried) -> Option<&String> {
    tried.diagnosis.as_ref().and_then(|found| found.line.as_ref()).or(tried.doubtful_line.as_ref())
}

fn error_line(tried: &Tried) -> Option<(&'static str, String)> {
    own_words(tried).map(|line| ("Error", words::cut(line)))
}

fn output(tried: &Tried) -> Option<(&'static str, String)> {
    tried.tail.as_deref().map(|text| ("Output", words::lines(text)))
}

fn no_grounds(last: &Tried, is_idle: bool) -> Remarks {
    let cause = match &last.doubtful_line {
        Some(line) => format!("The job found no GPU. It said: {}", words::cut(line)),
        None if is_idle => {
            "Likely it caught an error, found no data, or resumed a run that has finished.".to_owned()
        }
        None => {
            "Likely the job ends before its work (it caught an error, or found its results), does not use \
                 {batch}, or has a tiny data set."
                .to_owned()
        }
    };
    let advice = match is_idle {
        true => "--verbose shows all output.",
        false => {
            "--verbose shows all output. If the job is right as it is, give the largest batch that you would use as --max."
        }
    };
    [Some(("Cause", cause)), output(last), Some(("Try", advice.to_owned()))].into_iter().flatten().collect()
}

fn nothing_fits(smallest: &Tried) -> Remarks {
    let cause = why_not(smallest).map(|why| ("Cause", why)).or_else(|| error_line(smallest));
    let remedies = smallest.diagnosis.iter().flat_map(|found| &found.remedies);
    let own = remedies.filter(|&remedy| *remedy != Remedy::SmallerBatch).map(ToString::to_string);
    let general = "Checkpointing, mixed precision, a smaller input or model, or more memory.".to_owned();
    cause.into_iter().chain([("Try", own.chain([general]).collect::<Vec<_>>().join("\n"))]).collect()
}

/// The original error of a trial that stopped the search.
fn failure(tried: &Tried) -> Remarks {
    let mut remarks = Remarks::new();
    if tried.doubt.is_some() {
        let is_in_tail = |line: &str| tried.tail.as_ref().is_some_and(|tail| tail.contains(line));
        let hidden = tried.doubtful_line.as_ref().filter(|line| !is_in_tail(line));
        remarks.extend(hidden.map(|line| ("Error", words::cut(line))));
        remarks.extend(output(tried));
    } else {
        let exception = tried.results.exception().map(|text| ("Output", words::lines(text)));
        remarks.extend(output(tried).or(exception));
    }
    let passed_limit = tried.results.ending().and_then(|ending| ending.passed_limit_bytes);
    let advice = match &tried.diagnosis {
        // Only a rehearsal stops a search that way.
        _ if passed_limit.is_some() => &rehearse::limit_advice(passed_limit),
        _ if let Some(advice) = rehearse::refusal_advice(tried.tail.as_deref()) => advice,
        Some(found) if found.cause == Cause::ShmExhausted => {
            return [remarks, diagnosis::cause(found)].concat();
        }
        _ if tried.timed_out => {
            "If the command is not meant to end by itself, give --trial-time. If it is slow, raise --timeout."
        }
        _ if tried.doubt == Some(Doubt::OnCpu) => {
            "Check that the job has a CUDA build of PyTorch, and sees the card. For a card that is not here, add \
             --rehearse. To search host memory, give --limit."
        }
        _ if tried.doubt.is_some() => "Fix that error. A pipeline passes it on only under set -o pipefail.",
        _ => "--verbose shows all output. If this is a lack of memory, say so with --pattern.",
    };
    remarks.push(("Try", advice.to_owned()));
    remarks
}
