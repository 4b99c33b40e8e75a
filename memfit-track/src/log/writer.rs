//! Appends to a log, one whole line at a time.

use std::io::{self, Write};

use serde::Serialize;

use super::format::{Header, Line, VERSION};
use crate::error::Error;
use crate::record::{Record, Run};

/// Writes each record at once, so that `kill -9` loses none.
pub struct LogWriter {
    output: Box<dyn Write + Send>,
    run: Run,
    /// A failed write may have left part of a line, which the next must not join.
    is_torn: bool,
}

impl std::fmt::Debug for LogWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LogWriter").field("run", &self.run).finish_non_exhaustive()
    }
}

impl LogWriter {
    /// Starts a log of `run`.
    ///
    /// # Errors
    /// If its first line cannot be written.
    pub fn new(output: impl Write + Send + 'static, run: Run) -> Result<Self, Error> {
        let mut writer = Self { output: Box::new(output), run: run.clone(), is_torn: false };
        writer.write_line(&Header { memfit_log: VERSION, run })?;
        Ok(writer)
    }

    /// Appends a record. Times are kept to the millisecond.
    ///
    /// # Errors
    /// If the write fails, as on a full disk. A later one may work again.
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        let line = match record {
            Record::Sample(sample) => Line {
                ms: sample.time.as_millis() as u64,
                host_bytes: sample.host,
                host_spike_bytes: sample.host_spike,
                host_mapped_file_bytes: sample.host_mapped_files,
                gpu_bytes: sample.gpu,
                event: None,
            },
            Record::Event(time, event) => {
                Line { ms: time.as_millis() as u64, event: Some(event.clone()), ..Line::default() }
            }
        };
        Ok(self.write_line(&line)?)
    }

    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    fn write_line(&mut self, line: &impl Serialize) -> io::Result<()> {
        let mut bytes = if self.is_torn { vec![b'\n'] } else { Vec::new() };
        serde_json::to_writer(&mut bytes, line)?;
        bytes.push(b'\n');
        let written = self.output.write_all(&bytes).and_then(|()| self.output.flush());
        self.is_torn = written.is_err();
        written
    }
}
