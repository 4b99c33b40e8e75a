//! What the benchmarks share: starting a command in a scratch folder, timing it, and showing the time.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// What is measured, the result, the result at ten times the size, and another tool's.
pub(super) type Row = [String; 4];

pub(super) struct Bench {
    pub(super) memfit: PathBuf,
    /// The folder of the other tools' programs. `None` in a quick run.
    pub(super) peers: Option<PathBuf>,
    pub(super) scratch: TempDir,
}

impl Bench {
    pub(super) fn memfit(&self, line: &str) -> Command {
        self.command(self.memfit.clone(), line)
    }

    pub(super) fn peer(&self, name: &str, line: &str) -> Option<Command> {
        Some(self.command(self.peers.as_ref()?.join(name), line))
    }

    pub(super) fn command(&self, program: PathBuf, line: &str) -> Command {
        let mut command = Command::new(program);
        // As on a machine with no Vulkan driver: even a software one takes longer to start than all the rest.
        command.args(line.split(' ')).current_dir(&self.scratch).env("VK_ICD_FILENAMES", "none");
        command.env("HF_HOME", self.scratch.path().join("hub")).stdout(Stdio::null());
        command
    }
}

/// The median time of a command.
pub(super) fn time(runs: usize, mut command: Command) -> Result<Duration> {
    let once = |_| {
        let start = Instant::now();
        answer(&mut command)?;
        Ok(start.elapsed())
    };
    Ok(median((0..runs).map(once).collect::<Result<_>>()?))
}

/// Runs a command whose status may also be 1, which is "does not fit".
pub(super) fn answer(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let does_not_fit = output.status.code() == Some(1) && errors.is_empty();
    ensure!(output.status.success() || does_not_fit, "{command:?} failed: {errors}");
    Ok(())
}

pub(super) fn median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values[values.len() / 2]
}

pub(super) fn shown(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds @ 0.01.. => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

/// Another tool's time, beside ours.
pub(super) fn beside(name: &str, theirs: Duration, ours: Duration) -> String {
    format!("{name}: {}, {:.0} times as long", shown(theirs), theirs.div_duration_f64(ours))
}
