//! Follows a log line by line: which lack came first, and which ones the job outlived.

use super::fate::Fate;
use super::findings::{Finding, Findings};
use super::rules::{Hint, Line, Meaning};
use super::{Cause, sizes};

/// Lines this close, in bytes, tell of the same failure.
const NEARBY: u64 = 4 << 10;
/// A lack's effects show within so many bytes, which hold a few tracebacks.
const AFTERMATH: u64 = 16 << 10;
/// A trainer may print a report on every card between a lack and its word that it goes on.
const REPORTS: u64 = 128 << 10;
/// Room for a blank line.
const AT_ONCE: u64 = 4;
/// A job that wrote more than this after a lack did carry on.
const LAST_WORDS: u64 = 1 << 10;

/// A log so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    found: Findings,
    fate: Fate,
    /// Where the latest line about a lack, or about going on from one, ended.
    last_lack: u64,
    /// Whether the latest traceback came right after a lack that the job meant to survive.
    is_fallout: bool,
    is_chained: bool,
    is_poisoned: bool,
    pub(super) cpu_fallback: Option<String>,
    pub(super) survived_lack: Option<String>,
}

impl Evidence {
    pub(super) fn add(&mut self, line: &Line) {
        let meaning = line.meaning();
        let (mut is_recovery, mut is_effect) = (false, false);
        for hint in line.hints() {
            match hint {
                Hint::OnCpu => drop(self.cpu_fallback.get_or_insert_with(|| line.text.trim().to_owned())),
                Hint::OnGpu => self.cpu_fallback = None,
                Hint::Recovery => is_recovery = true,
                Hint::Effect => is_effect = true,
                Hint::TopLevel => self.fate.note_frame(line),
                _ => self.note(hint, line),
            }
        }
        match meaning {
            Some(Meaning::Lack(cause)) => self.add_lack(cause, line),
            _ if is_recovery => self.recover(line),
            _ if is_effect && self.is_after_failure(line) => self.blame_caught(),
            Some(Meaning::OtherError) if self.is_fallout => self.blame_caught(),
            None | Some(Meaning::Harmless) => {}
            Some(meaning) => self.add_other(meaning, line),
        }
        if meaning.is_some_and(|meaning| meaning != Meaning::Harmless) {
            self.is_chained = meaning == Some(Meaning::Chained);
        }
    }

    /// Takes what a stretch of the log has of a lack's continuation. `text` starts at `offset`.
    pub(super) fn continue_message(&mut self, text: &[u8], offset: u64) {
        for finding in [&mut self.found.lack, &mut self.found.caught].into_iter().flatten() {
            finding.continue_message(text, offset);
        }
    }

    /// What counts if the log ends at `end`. It is the job's `log`th.
    pub(super) fn findings(&self, end: u64, log: usize) -> Findings {
        let mut found = Findings { scene: self.found.scene.at(end), ..self.found.clone() };
        found.caught.take_if(|_| end > self.last_lack + LAST_WORDS);
        found.slots().into_iter().flatten().for_each(|finding| finding.log = log);
        found
    }

    fn note(&mut self, hint: Hint, line: &Line) {
        self.found.scene.note(hint, line);
        if hint == Hint::Traceback {
            self.fate.start_traceback(line);
            self.is_fallout = self.found.caught.is_some() && line.start <= self.last_lack + AT_ONCE;
        }
        // An engine says what it was doing only after its allocator has spoken.
        if hint == Hint::LoadFailed {
            let failures = [&mut self.found.lack, &mut self.found.maybe].into_iter().flatten();
            failures.filter(|it| line.start <= it.end + NEARBY).for_each(|it| it.scene.note(hint, line));
        }
    }

    fn finding(&self, meaning: Meaning, line: &Line) -> Finding {
        Finding::new(meaning, line, self.found.scene.at(line.start))
    }

    fn add_lack(&mut self, cause: Cause, line: &Line) {
        if self.is_poisoned && line.lower.contains("_status_") {
            return;
        }
        if line.has(Hint::WorksAround) {
            self.recover(line);
            self.found.caught = None;
            return self.survive(line.has(Hint::NamesMemory), line);
        }
        if line.has(Hint::CarriesOn) {
            self.recover(line);
            self.survive(line.has(Hint::NamesMemory), line);
        } else if !line.has(Hint::AllocatorWarning) {
            return self.add_fatal(cause, line);
        }
        // "CUDA out of memory" says more than the "OOM, skipping the batch" that follows it.
        let says_less = cause == Cause::MaybeOom && line.start <= self.last_lack + NEARBY;
        if self.found.caught.is_none() || !says_less {
            self.found.caught = Some(self.finding(Meaning::Lack(cause), line));
        }
        self.last_lack = line.end;
    }

    /// A lack that counts whatever else its line says.
    pub(super) fn add_fatal(&mut self, cause: Cause, line: &Line) {
        let meaning = Meaning::Lack(cause);
        self.fate.note_failure(line);
        if cause != Cause::MaybeOom && line.has(Hint::Ended) {
            self.fate.note_end();
        }
        let is_first = if cause == Cause::MaybeOom { &self.found.maybe } else { &self.found.lack }.is_none();
        if is_first {
            let mut finding = self.finding(meaning, line);
            // TensorFlow gives the size in its allocator's warning, and the shape in its exception.
            let warning = self.found.caught.as_ref().filter(|caught| caught.meaning == meaning);
            finding.requested = finding.requested.or(warning.and_then(|caught| caught.requested));
            let slot = if cause == Cause::MaybeOom { &mut self.found.maybe } else { &mut self.found.lack };
            *slot = Some(finding);
        } else if let Some(first) = self.found.lack.as_mut().filter(|first| first.meaning == meaning)
            && first.requested.is_none()
            && line.start <= first.end + NEARBY
        {
            first.requested = sizes::requested(&line.lower);
        }
        self.last_lack = line.end;
    }

    fn add_other(&mut self, meaning: Meaning, line: &Line) {
        let finding = self.finding(meaning, line);
        let follows_death = self.fate.has_died_before(line) || self.is_after_kill(line);
        let found = &mut self.found;
        let has_failed = found.lack.is_some() || found.maybe.is_some() || found.wrong_batch.is_some();
        match meaning {
            Meaning::TooLarge | Meaning::TooSmall => {
                found.wrong_batch.get_or_insert(finding);
                self.fate.note_failure(line);
            }
            Meaning::Killed => drop(found.killed.get_or_insert(finding)),
            Meaning::BusError => drop(found.bus_error.get_or_insert(finding)),
            Meaning::Stopped => drop(found.stopped.get_or_insert(finding)),
            Meaning::Poisoned => (self.is_poisoned, found.unrelated) = (true, Some(finding)),
            Meaning::Unrelated | Meaning::OtherError if self.is_chained && has_failed => {
                self.fate.note_failure(line);
            }
            // A script's next command misses what the dead one should have left.
            Meaning::Unrelated if follows_death => {}
            // The job lived on, to die of something else.
            Meaning::Unrelated => {
                (found.lack, found.maybe, found.wrong_batch) = (None, None, None);
                found.unrelated = Some(finding);
                self.fate.forget();
            }
            _ => {}
        }
        if matches!(meaning, Meaning::Unrelated | Meaning::OtherError) {
            found.caught = None;
            found.scene.end_traceback();
            self.fate.end_traceback();
        }
    }

    /// The job says that it goes on, so it has survived the failure just before.
    fn recover(&mut self, line: &Line) {
        let reach = if line.has(Hint::NamesMemory) { REPORTS } else { NEARBY };
        if line.start > self.last_lack + reach {
            return;
        }
        if let Some(lack) = self.found.lack.take().or(self.found.maybe.take()) {
            let names_memory = lack.meaning != Meaning::Lack(Cause::MaybeOom)
                || Line::new(&lack.line, 0, 0).has(Hint::NamesMemory);
            self.survive(names_memory, line);
            self.fate.forget();
            (self.found.caught, self.last_lack) = (Some(lack), line.end);
        }
    }

    fn survive(&mut self, names_memory: bool, line: &Line) {
        if names_memory {
            self.survived_lack.get_or_insert_with(|| line.text.trim().to_owned());
        }
    }

    /// Whether a lack or a kill came shortly before.
    fn is_after_failure(&self, line: &Line) -> bool {
        let found = &self.found;
        let has_lacked = found.lack.is_some() || found.maybe.is_some() || found.caught.is_some();
        has_lacked && line.start <= self.last_lack + AFTERMATH || self.is_after_kill(line)
    }

    fn is_after_kill(&self, line: &Line) -> bool {
        self.found.killed.as_ref().is_some_and(|killed| line.start <= killed.end + AFTERMATH)
    }

    /// The job dies of what a lack left behind, so it did not survive that after all.
    fn blame_caught(&mut self) {
        self.is_fallout = false;
        let Some(caught) = self.found.caught.take() else { return };
        let is_sure = caught.meaning != Meaning::Lack(Cause::MaybeOom);
        if is_sure { &mut self.found.lack } else { &mut self.found.maybe }.get_or_insert(caught);
    }
}
