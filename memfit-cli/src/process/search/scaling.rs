//! Saves rehearsals: a recorded trace, scaled to other batches, answers for them. The answer itself is still rehearsed.

use memfit_estimate::Budget;
use memfit_search::{Answer, Inquiry, Memory, Next, Observation, Peaks};

use super::tried::Tried;
use crate::process::rehearse::Trace;

/// A job that takes more rehearsals does not scale as its traces say, and gets an ordinary search.
const MOST_REHEARSALS: usize = 5;
/// The share by which a replayed trace may miss its own rehearsal. It knows one stream, and few allocator settings.
const MOST_ERROR: f64 = 0.005;

pub(super) enum Forecast {
    /// This batch should be the answer.
    Try(u64),
    /// The answer has been rehearsed. This inquiry also has the scaled trials that bound it.
    Settled(Box<Inquiry>),
}

/// `None` if the traces cannot be relied on.
pub(super) fn forecast(inquiry: &Inquiry, tried: &[Tried], budget: &Budget) -> Option<Forecast> {
    let (latest, earlier) = tried.split_last()?;
    let Some(Observation::Ran { peaks, steps }) = latest.observation else { return None };
    if tried.len() > MOST_REHEARSALS || steps == Some(0) || latest.doubt.is_some() {
        return None;
    }
    // A batch of 1 takes other paths through PyTorch, so the largest of the others is the best match.
    let other: Option<(&Trace, u64)> =
        earlier.iter().filter_map(|it| Some((it.trace.as_ref()?, it.batch))).max_by_key(|&(_, batch)| batch);
    let trace = latest.trace.as_ref()?.scalable(latest.batch, other);
    let (rehearsed, replayed) = (peaks.of(Memory::Gpu)?, trace.allocator_bytes(latest.batch, budget)?);
    if rehearsed.abs_diff(replayed) as f64 > MOST_ERROR * rehearsed as f64 {
        return None;
    }

    let mut scaled = inquiry.clone();
    let mut smallest = u64::MAX;
    let answer = loop {
        match scaled.next().ok()? {
            Next::Done(answer) => break answer,
            Next::Try(batch) => {
                smallest = smallest.min(batch);
                let ran = |need| Observation::Ran { peaks: Peaks::new(Some(need), None), steps };
                scaled.record(batch, trace.allocator_bytes(batch, budget).map_or(Observation::TooLarge, ran));
            }
        }
    };
    match answer {
        Answer::NothingFits => Some(Forecast::Try(smallest)),
        Answer::Found(batch) | Answer::AtMaximum { batch, is_flat: false } => {
            if tried.iter().all(|tried| tried.batch != batch) {
                Some(Forecast::Try(batch))
            } else {
                // One trace alone can only guess which tensors follow the batch.
                other.map(|_| Forecast::Settled(Box::new(scaled)))
            }
        }
        _ => None,
    }
}
