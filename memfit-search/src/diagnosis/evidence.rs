//! Follows a log line by line: which OOM came first, and which ones the job outlived.

use super::findings::{Finding, Findings};
use super::rules::{Hint, Line, Meaning};
use super::sizes;
use super::tracebacks::Tracebacks;
use super::verdict::Cause;

/// Lines this close, in bytes, tell of the same failure.
const NEARBY: u64 = 4 << 10;
/// An OOM's effects show within so many bytes, which hold a few tracebacks.
const AFTERMATH: u64 = 16 << 10;
/// A trainer may print a report on every card between an OOM and the line that says it goes on.
const MEMORY_REPORTS: u64 = 128 << 10;
/// Room for a blank line.
const BLANK_LINE: u64 = 4;
/// A job that wrote more than this after an OOM did carry on.
const LAST_WORDS: u64 = 1 << 10;

/// A log so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    found: Findings,
    tracebacks: Tracebacks,
    /// Where the latest line about an OOM, or about going on from one, ended.
    last_oom: u64,
    /// Whether the latest traceback came right after an OOM that the job meant to survive.
    traceback_follows_oom: bool,
    /// Whether the next exception was raised while the one before was being handled.
    is_chained: bool,
    /// Whether a device-side assert has broken the CUDA context, so that later calls fail too.
    is_poisoned: bool,
    pub(super) cpu_fallback: Option<String>,
    pub(super) survived_lack: Option<String>,
}

impl Evidence {
    pub(super) fn add(&mut self, line: &Line) {
        let meaning = line.meaning();
        let mut is_recovery = false;
        let mut is_effect = false;
        for hint in line.hints() {
            match hint {
                Hint::OnCpu => {
                    self.cpu_fallback.get_or_insert_with(|| line.text.trim().to_owned());
                }
                Hint::OnGpu => self.cpu_fallback = None,
                Hint::Recovery => is_recovery = true,
                Hint::Effect => is_effect = true,
                Hint::TopLevel => self.tracebacks.note_frame(line),
                _ => self.note(hint, line),
            }
        }
        match meaning {
            Some(Meaning::Oom(cause)) => self.add_oom(cause, line),
            _ if is_recovery => self.recover(line),
            _ if is_effect && self.is_after_failure(line) => self.make_caught_fatal(),
            Some(Meaning::OtherError) if self.traceback_follows_oom => self.make_caught_fatal(),
            None | Some(Meaning::Harmless) => {}
            Some(meaning) => self.add_other(meaning, line),
        }
        if meaning.is_some_and(|meaning| meaning != Meaning::Harmless) {
            self.is_chained = meaning == Some(Meaning::Chained);
        }
    }

    /// Takes what a stretch of the log has of an OOM's continuation. `text` starts at `offset`.
    pub(super) fn continue_message(&mut self, text: &[u8], offset: u64) {
        for finding in [&mut self.found.oom, &mut self.found.caught].into_iter().flatten() {
            finding.continue_message(text, offset);
        }
    }

    /// What counts if the log ends at `end`. It is the job's `log`th.
    pub(super) fn findings(&self, end: u64, log: usize) -> Findings {
        let mut found = Findings { context: self.found.context.at(end), ..self.found.clone() };
        if end > self.last_oom + LAST_WORDS {
            found.caught = None;
        }
        found.slots().into_iter().flatten().for_each(|finding| finding.log = log);
        found
    }

    fn note(&mut self, hint: Hint, line: &Line) {
        self.found.context.note(hint, line);
        if hint == Hint::Traceback {
            self.tracebacks.start_traceback(line);
            self.traceback_follows_oom =
                self.found.caught.is_some() && line.start <= self.last_oom + BLANK_LINE;
        }
        // An engine says what it was doing only after its allocator has spoken.
        if hint == Hint::LoadFailed {
            let failures = [&mut self.found.oom, &mut self.found.maybe_oom].into_iter().flatten();
            for failure in failures.filter(|failure| line.start <= failure.end + NEARBY) {
                failure.context.note(hint, line);
            }
        }
    }

    fn finding(&self, meaning: Meaning, line: &Line) -> Finding {
        Finding::new(meaning, line, self.found.context.at(line.start))
    }

    fn add_oom(&mut self, cause: Cause, line: &Line) {
        if self.is_poisoned && line.lower.contains("_status_") {
            return;
        }
        if line.has(Hint::WorksAround) {
            self.recover(line);
            self.found.caught = None;
            return self.note_survival(line.has(Hint::NamesMemory), line);
        }
        if line.has(Hint::CarriesOn) {
            self.recover(line);
            self.note_survival(line.has(Hint::NamesMemory), line);
        } else if !line.has(Hint::AllocatorWarning) {
            return self.add_fatal(cause, line);
        }
        // "CUDA out of memory" says more than the "OOM, skipping the batch" that follows it.
        let says_less = cause == Cause::MaybeOom && line.start <= self.last_oom + NEARBY;
        if self.found.caught.is_none() || !says_less {
            self.found.caught = Some(self.finding(Meaning::Oom(cause), line));
        }
        self.last_oom = line.end;
    }

    /// An OOM that counts whatever else its line says.
    pub(super) fn add_fatal(&mut self, cause: Cause, line: &Line) {
        let meaning = Meaning::Oom(cause);
        self.tracebacks.note_failure(line);
        if cause != Cause::MaybeOom && line.has(Hint::Ended) {
            self.tracebacks.note_end();
        }
        if self.found.slot_for(meaning).is_none() {
            let mut finding = self.finding(meaning, line);
            // TensorFlow gives the size in its allocator's warning, and the shape in its exception.
            let warning = self.found.caught.as_ref().filter(|caught| caught.meaning == meaning);
            finding.requested = finding.requested.or(warning.and_then(|caught| caught.requested));
            *self.found.slot_for(meaning) = Some(finding);
        } else if let Some(first) = self.found.oom.as_mut().filter(|first| first.meaning == meaning)
            && first.requested.is_none()
            && line.start <= first.end + NEARBY
        {
            first.requested = sizes::requested(&line.lower);
        }
        self.last_oom = line.end;
    }

    fn add_other(&mut self, meaning: Meaning, line: &Line) {
        let finding = self.finding(meaning, line);
        let follows_death = self.tracebacks.has_died_before(line) || self.is_after_kill(line);
        let found = &mut self.found;
        let has_failed = found.oom.is_some() || found.maybe_oom.is_some() || found.wrong_batch.is_some();
        match meaning {
            Meaning::TooLarge | Meaning::TooSmall => {
                found.wrong_batch.get_or_insert(finding);
                self.tracebacks.note_failure(line);
            }
            Meaning::Killed => {
                found.killed.get_or_insert(finding);
            }
            Meaning::BusError => {
                found.bus_error.get_or_insert(finding);
            }
            Meaning::Stopped => {
                found.stopped.get_or_insert(finding);
            }
            Meaning::Poisoned => {
                self.is_poisoned = true;
                found.unrelated = Some(finding);
            }
            Meaning::Unrelated | Meaning::OtherError if self.is_chained && has_failed => {
                self.tracebacks.note_failure(line);
            }
            // A script's next command misses what the dead one should have left.
            Meaning::Unrelated if follows_death => {}
            // The job lived on, to die of something else.
            Meaning::Unrelated => {
                found.oom = None;
                found.maybe_oom = None;
                found.wrong_batch = None;
                found.unrelated = Some(finding);
                self.tracebacks.forget();
            }
            _ => {}
        }
        if matches!(meaning, Meaning::Unrelated | Meaning::OtherError) {
            found.caught = None;
            found.context.end_traceback();
            self.tracebacks.end_traceback();
        }
    }

    /// The job says that it goes on, so it has survived the failure just before.
    fn recover(&mut self, line: &Line) {
        let reach = if line.has(Hint::NamesMemory) { MEMORY_REPORTS } else { NEARBY };
        if line.start > self.last_oom + reach {
            return;
        }
        if let Some(oom) = self.found.oom.take().or(self.found.maybe_oom.take()) {
            let names_memory = oom.meaning != Meaning::Oom(Cause::MaybeOom)
                || Line::new(&oom.line, 0, 0).has(Hint::NamesMemory);
            self.note_survival(names_memory, line);
            self.tracebacks.forget();
            self.found.caught = Some(oom);
            self.last_oom = line.end;
        }
    }

    fn note_survival(&mut self, names_memory: bool, line: &Line) {
        if names_memory {
            self.survived_lack.get_or_insert_with(|| line.text.trim().to_owned());
        }
    }

    /// Whether an OOM or a kill came shortly before.
    fn is_after_failure(&self, line: &Line) -> bool {
        let found = &self.found;
        let has_oom = found.oom.is_some() || found.maybe_oom.is_some() || found.caught.is_some();
        (has_oom && line.start <= self.last_oom + AFTERMATH) || self.is_after_kill(line)
    }

    fn is_after_kill(&self, line: &Line) -> bool {
        self.found.killed.as_ref().is_some_and(|killed| line.start <= killed.end + AFTERMATH)
    }

    /// The job dies of what an OOM left behind, so it did not survive that after all.
    fn make_caught_fatal(&mut self) {
        self.traceback_follows_oom = false;
        let Some(caught) = self.found.caught.take() else { return };
        self.found.slot_for(caught.meaning).get_or_insert(caught);
    }
}
