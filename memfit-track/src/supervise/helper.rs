//! How to start the helper processes, which must be able to outlive this one.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::signal_mask::with_signals_blocked;

pub(super) const JOB_HEIR: &str = "job-heir";
pub(super) const TRIAL_HEIR: &str = "trial-heir";
pub(super) const FEEDER: &str = "feeder";

/// A command that passes its last argument to [`run_helper`](super::run_helper). It is usually this program, with a
/// hidden subcommand.
#[derive(Clone, Debug)]
pub struct Helper {
    program: OsString,
    args: Vec<OsString>,
}

impl Helper {
    /// The helper's role will be added after `args`.
    pub fn new(program: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { program: program.into(), args: args.into_iter().map(Into::into).collect() }
    }

    /// No signal that is meant to end this process may end a helper too, so it blocks all and leaves our group.
    pub(super) fn spawn(&self, role: &str, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        let mut command = Command::new(&self.program);
        command.args(&self.args).arg(role).stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
        with_signals_blocked(|| command.spawn())
    }
}
