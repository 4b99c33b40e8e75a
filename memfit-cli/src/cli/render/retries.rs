//! What `memfit run` says between attempts.

use super::warn;
use crate::process::run::{Progress, TooLarge};

pub(crate) fn retries(progress: Progress) {
    warn(&match progress {
        Progress::Starting { batch, is_remembered: true } => {
            format!("running with batch {batch}, which worked here before")
        }
        Progress::Starting { batch, is_remembered: false } => format!("running with batch {batch}"),
        Progress::Retrying { failed, batch } => {
            format!("{}; starting again with batch {batch}", failure(failed))
        }
        Progress::GivingUp(failed) => format!("even {}", failure(failed)),
    });
}

fn failure(TooLarge { batch, is_kernel_limit }: TooLarge) -> String {
    let what = if is_kernel_limit { "passed a kernel's size limit" } else { "ran out of memory" };
    format!("batch {batch} {what}")
}
