//! `cargo xtask fuzz`: the property tests of our own parsers, for minutes instead of 256 cases.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::process::output;
use crate::workspace::Workspace;

/// Runs each test that has `fuzz_` and `filter` in its name. A failure prints its smallest input.
pub(crate) fn run(workspace: &Workspace, minutes: u64, filter: &str) -> Result<()> {
    let built = output(workspace.cargo().args(["test", "--no-run", "--message-format", "json"]))?;
    let messages = built.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    for message in messages.filter(|message| message["target"]["kind"][0] == "test") {
        let program = message["executable"].as_str().context("cargo named no test program")?;
        let names = output(Command::new(program).args(["--list", "fuzz_"]))?;
        for name in
            names.lines().filter_map(|line| line.strip_suffix(": test")).filter(|name| name.contains(filter))
        {
            let mut command = Command::new(program);
            command.args(["--exact", name, "--nocapture"]).env("PROPTEST_CASES", u32::MAX.to_string());
            let (mut test, start) = (command.stdout(Stdio::null()).spawn()?, Instant::now());
            while start.elapsed() < Duration::from_mins(minutes) {
                if test.try_wait()?.is_some() {
                    bail!("{name} failed after {:.0?}; keep the input above as a test", start.elapsed());
                }
                std::thread::sleep(Duration::from_secs(1));
            }
            test.kill().and_then(|()| test.wait())?;
            println!("{name}: nothing found in {minutes} min");
        }
    }
    Ok(())
}
