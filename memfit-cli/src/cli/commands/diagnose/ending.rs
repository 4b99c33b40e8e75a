//! The flags that say how a job ended.

use memfit_search::Exit;

use crate::cli::render::words::signal_name;

const SIGKILL: i32 = 9;
/// What Slurm reports in a signal's place for a job that ran out of memory. Older versions give the second.
const SLURM_OOM: [i32; 2] = [125, 253];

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
    const FORM: &str = "give a status such as 137, or sacct's status and signal such as 0:9 or 0:125";
    let (code, signal) = text.split_once(':').unwrap_or((text, "0"));
    let [code, signal] = [code, signal].map(|number| number.trim().parse::<i32>().map_err(|_| FORM));
    match (code?, signal?) {
        // sacct shows this for a job that timed out or was cancelled, and for a script whose last command went well.
        (0, 0) if text.contains(':') => Ok(Exit::default()),
        (code, 0) => Ok(Exit::new(Some(code), None)),
        (_, signal @ 1..=64) => Ok(Exit::new(None, Some(signal))),
        (_, signal) if SLURM_OOM.contains(&signal) => Ok(Exit::new(None, Some(SIGKILL)).oom_kills(Some(1))),
        _ => Err(FORM),
    }
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let is_named = |&number: &i32| {
        let name = signal_name(number);
        [&name[..], &name[3..], &number.to_string()].iter().any(|form| form.eq_ignore_ascii_case(text))
    };
    (1..=64).find(is_named).ok_or("give a number from 1 to 64, or a name such as KILL")
}
