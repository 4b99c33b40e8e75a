//! A line on standard error that is redrawn while a job runs.

use std::io::Write;

/// Shows only on a terminal, and not between the job's own lines. It is erased when this is dropped.
pub(super) struct LiveLine {
    is_shown: bool,
}

impl LiveLine {
    pub(super) fn new(job_prints: bool) -> Self {
        Self { is_shown: super::can_redraw() && !job_prints }
    }

    pub(super) fn redraw(&self, line: &str) {
        if self.is_shown {
            let _ = write!(std::io::stderr(), "\r\x1b[K{line}");
        }
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        self.redraw("");
    }
}
