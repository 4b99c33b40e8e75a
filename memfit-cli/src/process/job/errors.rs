//! The reasons why a job was not started that a caller may act on.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use memfit_track::supervise::StartError;

use super::plan::Variables;

/// A signal asked for the end.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted(pub(crate) i32);

/// The job's command cannot be run.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}; {}", fix_for(program))]
pub(crate) struct CannotRun {
    program: OsString,
    cause: memfit_track::Error,
}

impl CannotRun {
    pub(crate) fn new(program: &OsStr, cause: impl Into<memfit_track::Error>) -> Self {
        Self { program: program.to_owned(), cause: cause.into() }
    }

    /// The status that a shell would give.
    pub(crate) fn status(&self) -> u8 {
        match &self.cause {
            memfit_track::Error::Io(error) if error.kind() == ErrorKind::NotFound => 127,
            _ => 126,
        }
    }
}

fn fix_for(program: &OsStr) -> String {
    let path = Path::new(program);
    if path.is_file() && path.extension().is_some_and(|extension| extension == "py") {
        format!("use: python {}", path.display())
    } else if path.is_file() && path.parent() == Some(Path::new("")) {
        format!("for the file in this folder, use: ./{}", path.display())
    } else {
        "check its path and permissions, and use sh -c '…' for a shell line".to_owned()
    }
}

/// There is no room for the threads that follow a real job. The job could still run by itself.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct CannotTrack {
    cause: anyhow::Error,
    command: Vec<OsString>,
    variables: Variables,
}

impl CannotTrack {
    /// Adds the job to an error that is a lack of room. Any other is returned as it is.
    pub(crate) fn if_no_room(
        cause: anyhow::Error,
        command: &[OsString],
        variables: Variables,
    ) -> anyhow::Error {
        match cause.downcast_ref() {
            Some(StartError::NoRoom(_)) => Self { cause, command: command.to_vec(), variables }.into(),
            _ => cause,
        }
    }

    /// Replaces this process with the job, which takes no more threads or processes than the job would by itself.
    pub(crate) fn exec(self) -> CannotRun {
        let program = &self.command[0];
        CannotRun::new(program, Command::new(program).args(&self.command[1..]).envs(self.variables).exec())
    }
}
