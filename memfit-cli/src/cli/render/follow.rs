//! The view of logs that are still being written.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;

use super::run;
use crate::process::comparison::Named;
use crate::process::run_log::RunLog;

const REDRAW: Duration = Duration::from_millis(500);

/// Redraws until every log has ended. Without a terminal, it prints a line for each new reading.
pub(crate) fn follow(logs: &mut [RunLog]) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_BELOW: &str = "\x1b[J";
    const CLEAR_RIGHT: &str = "\x1b[K";

    let is_terminal = std::io::stdout().is_terminal();
    let mut shown = String::new();
    loop {
        logs.iter_mut().try_for_each(|log| log.read(false, |_, _| Ok(())))?;
        let runs: Vec<Named> = logs.iter().map(|log| log.run.clone()).collect();
        let is_over = logs.iter().all(|log| log.run.results.ending().is_some() || log.is_abandoned());
        let text = match (is_terminal, is_over) {
            (true, true) if !shown.is_empty() => format!("{HOME}{CLEAR_BELOW}"),
            (_, true) => String::new(),
            (true, false) => {
                let is_plain =
                    anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never;
                let view = run::runs(&runs);
                let view = if is_plain { anstream::adapter::strip_str(&view).to_string() } else { view };
                format!("{HOME}{}{CLEAR_BELOW}", view.replace('\n', &format!("{CLEAR_RIGHT}\n")))
            }
            (false, false) => runs.iter().map(run::reading_line).collect(),
        };
        let mut stdout = std::io::stdout();
        if text != shown && stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err()
            || is_over
        {
            return Ok(());
        }
        shown = text;
        std::thread::sleep(REDRAW);
    }
}
