//! Finds what went wrong in a trial, by how it ended, what it said and what it did.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis, Doubt, Exit};
use memfit_track::supervise::Stop;

use crate::process::cause;
use crate::process::job::Tracked;

/// A job that runs on for longer than this after an error message has lived through it.
const CRASH_TIME: Duration = Duration::from_secs(3);

pub(super) struct Reader<'a> {
    pub(super) tracked: &'a Tracked,
    pub(super) diagnoser: &'a Diagnoser,
    pub(super) is_meant_to_time_out: bool,
    pub(super) has_used_gpu: bool,
    pub(super) expects_gpu: bool,
}

/// It is empty for a trial that went well.
#[derive(Default)]
pub(super) struct Trouble {
    pub(super) failure: Option<Diagnosis>,
    pub(super) doubt: Option<Doubt>,
    /// The line of output that raised the doubt.
    pub(super) line: Option<String>,
}

impl Reader<'_> {
    pub(super) fn trouble(&self) -> Trouble {
        match self.failure() {
            Some(failure) => Trouble { failure: Some(failure), ..Trouble::default() },
            None => self
                .hidden_failure()
                .or_else(|| self.caught_oom())
                .or_else(|| self.on_cpu())
                .unwrap_or_default(),
        }
    }

    /// `None` for a trial that seems to have ended well.
    fn failure(&self) -> Option<Diagnosis> {
        let Tracked { results, stop, .. } = self.tracked;
        let ending = results.ending().cloned().unwrap_or_default();
        let uncaught = || cause::uncaught_oom(results, self.diagnoser).map(|(_, found)| found);
        let by_output =
            |exit| uncaught().unwrap_or_else(|| cause::from_output(results, self.diagnoser, exit));
        match stop {
            _ if ending.passed_limit_bytes.is_some() => cause::of(results, self.diagnoser),
            Some(Stop::Done) => None,
            None if ending.exit_code == Some(0) => None,
            None => {
                // A user's own OOM killer leaves the kernel's count as it was, so an unchanged one proves nothing.
                let oom_kills = ending.oom_kills.filter(|&count| count > 0);
                Some(by_output(Exit::new(ending.exit_code, ending.signal).oom_kills(oom_kills)))
            }
            // The kill was our own. A job that hangs may have said why.
            Some(Stop::TimeUp) if self.is_meant_to_time_out => cause::said_oom(results, self.diagnoser),
            Some(_) => Some(by_output(Exit::default())),
        }
    }

    /// A failure behind a status of 0, as in a pipeline.
    fn hidden_failure(&self) -> Option<Trouble> {
        let Tracked { results, stop, output, work, .. } = self.tracked;
        if stop.is_some() {
            return None;
        }
        let said = cause::said_oom(results, self.diagnoser);
        let is_fatal = output.signs.reported_lack.is_some()
            || output.ends_with_error()
            || cause::uncaught_oom(results, self.diagnoser).is_some();
        if is_fatal && let Some(found) = said {
            let doubt =
                if found.cause == Cause::ShmExhausted { Doubt::HiddenCrash } else { Doubt::HiddenOom };
            return Some(Trouble { line: found.line.clone(), doubt: Some(doubt), failure: Some(found) });
        }

        // A job that says anything more, or runs on, has lived through its error.
        let ends_on_error = output.signs.lines_after_error == Some(0) && output.last_silence < CRASH_TIME;
        let printed = if ends_on_error { output.signs.crash.as_ref() } else { None };
        let crash = work.last_exception.as_ref().or(printed)?;
        let failure = said.unwrap_or_else(|| cause::from_output(results, self.diagnoser, Exit::default()));
        Some(Trouble { failure: Some(failure), doubt: Some(Doubt::HiddenCrash), line: Some(crash.clone()) })
    }

    fn caught_oom(&self) -> Option<Trouble> {
        let signs = &self.tracked.output.signs;
        let line = signs.survived_lack.clone().or(signs.reported_lack.clone());
        let has_met_oom = self.tracked.work.has_met_oom || line.is_some();
        has_met_oom.then_some(Trouble { failure: None, doubt: Some(Doubt::CaughtOom), line })
    }

    fn on_cpu(&self) -> Option<Trouble> {
        let Tracked { output, work, .. } = self.tracked;
        let is_on_cpu =
            !self.has_used_gpu && (work.has_stepped_on_cpu || output.signs.cpu_fallback.is_some());
        (is_on_cpu && self.expects_gpu).then(|| Trouble { doubt: Some(Doubt::OnCpu), ..Trouble::default() })
    }
}
