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

/// What tells the Python hook. With `keeps_passes_whole`, only loops that train are shortened.
pub(super) fn variables(steps: Option<u64>, keeps_passes_whole: bool) -> Variables {
    let whole_run = match steps {
        Some(_) => "",
        None if keeps_passes_whole => "whole-passes",
        None => "1",
    };
    let steps = steps.map(|steps| steps.to_string()).unwrap_or_default();
    vec![("MEMFIT_STEPS", steps.into()), ("MEMFIT_WHOLE_RUN", whole_run.into())]
}
