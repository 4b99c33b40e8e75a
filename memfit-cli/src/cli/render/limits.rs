//! How large a batch or a context can be, in words.

use memfit_estimate::Estimate;

use super::size;
use crate::answer::{Largest, Limits};

pub(super) fn sentences(largest: &Largest, estimate: &Estimate) -> Vec<String> {
    let job = &estimate.job;
    let headroom = size(estimate.headroom_bytes.unwrap_or(0));
    let Some(serving) = &estimate.serving else {
        return Vec::from_iter(match largest.batch {
            Limits { max: Some(0), .. } if job.batch == 1 => None,
            // The verdict has said that this batch is tight.
            Limits { max: Some(1), recommended: Some(0), .. } if job.batch == 1 => None,
            Limits { max: Some(0), .. } => Some("Not even batch 1 fits.".to_owned()),
            batch => {
                let title =
                    if batch.recommended < batch.max { "Largest safe batch" } else { "Largest batch" };
                amount(batch, None, &headroom).map(|text| format!("{title}: {text}"))
            }
        });
    };

    // The verdict has said that not even the shortest context fits.
    if largest.seq.max == Some(0) && largest.batch.max == Some(0) {
        return Vec::new();
    }
    let mut sentences = Vec::new();
    if let Some(text) = amount(largest.seq, serving.context_limit.zip(Some("the model's")), &headroom) {
        let plural = if job.batch == 1 { "" } else { "s" };
        sentences.push(format!("Longest context for {} sequence{plural}: {text}", job.batch));
    }
    if let Some(text) = amount(largest.batch, serving.batch_limit.zip(Some("the engine's")), &headroom) {
        sentences.push(match job.seq {
            Some(context) => format!("Most sequences of {context} tokens: {text}"),
            None => format!("Largest batch: {text}"),
        });
    }
    sentences
}

/// `cap` is the most that its owner, such as "the model's", allows.
fn amount(limits: Limits, cap: Option<(u64, &str)>, headroom: &str) -> Option<String> {
    let (Some(safe), Some(max)) = (limits.recommended, limits.max) else {
        return limits.at_most.map(|most| format!("unknown, and no more than {most}"));
    };
    if let Some((cap, whose)) = cap
        && safe == cap
    {
        return Some(format!("{safe}, {whose} limit"));
    }
    let safe_text = if safe == 0 { "none".to_owned() } else { safe.to_string() };
    Some(if safe < max {
        format!("{safe_text} ({max} runs, but leaves under {headroom} free)")
    } else {
        safe_text
    })
}
