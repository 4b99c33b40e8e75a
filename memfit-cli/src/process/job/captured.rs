//! What is kept of a job's output once the job has ended.

use std::io;
use std::time::Duration;

use memfit_search::{Exit, Scan, Signs};
use memfit_track::supervise::{Recording, Scanner};

use crate::process::cause;
use crate::process::secrets::Secrets;

const KEPT_LINES: usize = 8;
/// A process that is dying may take this long to let go of its memory and its GPU.
const LONGEST_EXIT: Duration = Duration::from_secs(15);

/// Reads a stream for signs of a lack of memory.
pub(super) struct OomScanner(pub(super) Scan);

impl Scanner for OomScanner {
    fn feed(&mut self, bytes: &[u8]) {
        self.0.feed(bytes);
    }

    fn ends_with_fatal_error(&self) -> bool {
        if !cause::is_oom(&self.0.so_far()) {
            return false;
        }
        let signs = self.0.signs();
        signs.crash.is_some() && is_last_word(&signs)
    }
}

#[derive(Default)]
pub(crate) struct Captured {
    /// The last lines. A progress bar counts as its last state.
    pub(crate) tail: Option<String>,
    /// The line that would explain a failure, after any that show what the job was doing.
    pub(crate) clue: Option<String>,
    /// Whether any line would explain one, and whether that is an OOM.
    is_explained: bool,
    tells_of_oom: bool,
    pub(crate) signs: Signs,
    /// How long the job ran on after its last output.
    pub(crate) last_silence: Duration,
    /// Why some of the job's results could not be passed on to a reader that still wanted them.
    pub(crate) write_error: Option<io::Error>,
}

impl Captured {
    pub(super) fn new(stream: Recording<OomScanner>, exit: Exit) -> Self {
        let Recording { scanner: OomScanner(scan), tail, last_silence, write_error, .. } = stream;
        let text = String::from_utf8_lossy(&tail);
        let states = text.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty()));
        let lines: Vec<String> = states.map(|line| console::strip_ansi_codes(line).into_owned()).collect();
        let tail = lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n");
        let signs = scan.signs();
        let clue = scan.excerpt(exit);
        let found = scan.finish(exit);
        Self {
            is_explained: found.line.is_some(),
            tells_of_oom: cause::is_oom(&found),
            tail: Some(tail).filter(|tail| !tail.is_empty()),
            clue,
            signs,
            last_silence,
            write_error,
        }
    }

    /// Whether an error was the job's last word, and it did not work on in silence.
    pub(crate) fn ends_with_error(&self) -> bool {
        is_last_word(&self.signs) && self.last_silence < LONGEST_EXIT
    }

    /// Joins standard error with standard `output`. That may be about anything, so it explains the job's end only
    /// by an OOM, and only if that is its last word or standard error has no explanation.
    pub(super) fn join(self, output: Self) -> Self {
        let tells_more =
            output.tells_of_oom && !self.tells_of_oom && (output.ends_with_error() || !self.is_explained);
        let (mut chosen, other) = if tells_more { (output, self) } else { (self, output) };
        chosen.signs.survived_lack = chosen.signs.survived_lack.or(other.signs.survived_lack);
        chosen.signs.crash = chosen.signs.crash.or(other.signs.crash);
        Self { write_error: chosen.write_error.or(other.write_error), ..chosen }
    }

    pub(super) fn without(mut self, secrets: &Secrets) -> Self {
        let Signs { crash, cpu_fallback, survived_lack, reported_lack, .. } = &mut self.signs;
        for text in [&mut self.tail, &mut self.clue, crash, cpu_fallback, survived_lack, reported_lack]
            .into_iter()
            .flatten()
        {
            *text = secrets.text(text);
        }
        self
    }
}

/// A wrapping script may still add its "finished".
fn is_last_word(signs: &Signs) -> bool {
    signs.lines_after_error.is_some_and(|lines| lines <= 1)
}
