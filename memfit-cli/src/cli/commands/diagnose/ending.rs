//! The flags that say how a job ended.

use memfit_search::Exit;

use crate::cli::render::words::signal_name;
use crate::slurm;

#[derive(clap::Args)]
pub(super) struct EndingFlags {
    /// The status that the job exited with, or sacct's STATUS:SIGNAL, such as 0:125
    #[arg(long, value_name = "N[:M]", allow_negative_numbers = true, value_parser = exit_code)]
    exit_code: Option<Exit>,

    /// The signal that killed it, such as 9 or KILL
    #[arg(long, value_name = "N", value_parser = signal)]
    signal: Option<i32>,
}

impl EndingFlags {
    /// `None` if the user has not said. It is empty for sacct's `0:0`, which tells nothing.
    pub(super) fn exit(&self) -> Option<Exit> {
        let mut exit = self.exit_code.unwrap_or_default();
        exit.signal = self.signal.or(exit.signal);
        (self.exit_code.is_some() || self.signal.is_some()).then_some(exit)
    }
}

fn exit_code(text: &str) -> Result<Exit, &'static str> {
    slurm::exit_of(text).ok_or("give a status such as 137, or sacct's status and signal such as 0:9 or 0:125")
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let is_named = |&number: &i32| {
        let name = signal_name(number);
        [&name[..], &name[3..], &number.to_string()].iter().any(|form| form.eq_ignore_ascii_case(text))
    };
    (1..=64).find(is_named).ok_or("give a number from 1 to 64, or a name such as KILL")
}
