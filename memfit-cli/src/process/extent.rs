//! How much of a script's run a trial or a rehearsal sees.

use super::job::Variables;
use super::protection::{self, Protection};

/// By then the optimizer has its state, and a step has started with it.
pub(super) const FIRST_STEPS: u64 = 3;

/// The steps after which a script is ended, or `None` to skip ahead through its whole run.
///
/// With no protection, a script that reached its end would save an untrained model over the real one.
pub(super) fn steps(given: Option<u64>, protection: &protection::Options) -> Option<u64> {
    given.or((protection.protection == Some(Protection::None)).then_some(FIRST_STEPS))
}

/// What is left unskipped, after a script has failed on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Caution {
    /// Only loops that train are shortened.
    pub(super) whole_passes: bool,
    /// Every epoch runs, and no threshold of a counter is brought forward.
    pub(super) whole_epochs: bool,
}

/// What tells the Python hook.
pub(super) fn variables(steps: Option<u64>, caution: Caution) -> Variables {
    let words =
        [(true, "skip"), (caution.whole_passes, "whole-passes"), (caution.whole_epochs, "whole-epochs")];
    let words: Vec<_> =
        words.iter().filter(|(holds, _)| *holds && steps.is_none()).map(|&(_, word)| word).collect();
    let steps = steps.map(|steps| steps.to_string()).unwrap_or_default();
    vec![("MEMFIT_STEPS", steps.into()), ("MEMFIT_WHOLE_RUN", words.join(",").into())]
}
