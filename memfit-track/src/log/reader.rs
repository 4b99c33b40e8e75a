//! Reads a log, finished or not.

use std::io::Read;
use std::time::Duration;

use super::format::{Header, Line, VERSION};
use super::lines::Lines;
use crate::error::Error;
use crate::record::{Record, Run, Sample};
use crate::results::Results;

/// Longer than any command line that the system allows, even with every byte escaped.
const LONGEST_LINE: usize = 16 << 20;

/// Gives a log's records back, up to its last whole line. After the end it can be asked again, to
/// follow a log that is still being written.
#[derive(Debug)]
pub struct LogReader<R> {
    lines: Lines<R>,
    run: Run,
    skipped: u64,
}

impl<R: Read> LogReader<R> {
    /// Reads the first line.
    ///
    /// # Errors
    /// If that fails, or the log is not one or is of a later format.
    pub fn new(reader: R) -> Result<Self, Error> {
        let mut lines = Lines::new(reader, LONGEST_LINE);
        let header = lines
            .next(|line| serde_json::from_slice::<serde_json::Value>(line).ok())?
            .flatten()
            .ok_or(Error::NotALog)?;
        if let Some(version) = header["memfit_log"].as_u64().filter(|&version| version > VERSION) {
            return Err(Error::NewerLog(version));
        }
        let Header { run, .. } = serde_json::from_value(header).map_err(|_| Error::NotALog)?;
        Ok(Self { lines, run, skipped: 0 })
    }

    /// What was tracked.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The next record, or `None` if there is no whole line for now. Damaged lines are skipped.
    ///
    /// # Errors
    /// If reading fails.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while let Some(record) = self.lines.next(parse)? {
            if record.is_some() {
                return Ok(record);
            }
            self.skipped += 1;
        }
        Ok(None)
    }

    /// The last record of a finished log, if only its newline is missing, as after an editor saved it.
    pub fn unterminated_record(&mut self) -> Option<Record> {
        self.lines.rest(parse).flatten()
    }

    /// The results of all remaining records.
    ///
    /// # Errors
    /// If reading fails.
    pub fn results(&mut self) -> Result<Results, Error> {
        let mut results = Results::new(self.run.clone());
        while let Some(record) = self.next_record()?.or_else(|| self.unterminated_record()) {
            results.add(record);
        }
        Ok(results)
    }

    /// How many damaged lines were skipped so far.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}

fn parse(text: &[u8]) -> Option<Record> {
    let line: Line = serde_json::from_slice(text).ok()?;
    let time = Duration::from_millis(line.ms);
    Some(match line.event {
        Some(event) => Record::Event(time, event),
        None => Record::Sample(Sample {
            time,
            host: line.host_bytes,
            host_spike: line.host_spike_bytes,
            host_mapped_files: line.host_mapped_file_bytes,
            gpu: line.gpu_bytes,
        }),
    })
}
