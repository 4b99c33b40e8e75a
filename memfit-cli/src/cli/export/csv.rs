//! Every sample as a row.

use std::io::Write;

use anyhow::Result;
use memfit_track::Record;

use crate::cli::render::words;
use crate::process::comparison::Named;

const COLUMNS: [&str; 10] = [
    "log",
    "hostname",
    "rank",
    "seconds",
    "stage",
    "host_bytes",
    "host_spike_bytes",
    "gpu_driver_bytes",
    "gpu_peak_bytes",
    "host_mapped_file_bytes",
];

pub(crate) struct Csv<W: Write>(csv::Writer<W>);

impl<W: Write> Csv<W> {
    pub(crate) fn new(file: W) -> Result<Self> {
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(file);
        writer.write_record(COLUMNS)?;
        Ok(Self(writer))
    }

    /// `run` has all records before this one. What was not measured is an empty cell.
    pub(crate) fn add(&mut self, run: &Named, record: &Record) -> Result<()> {
        let (Record::Sample(sample), results) = (record, &run.results) else { return Ok(()) };
        let origin = (text(&run.name), results.run().hostname.as_deref().map(text), results.run().rank);
        let levels = (sample.host, sample.host_spike, sample.gpu, results.marks().gpu_peak_bytes);
        let seconds = sample.time.as_millis() as f64 / 1000.0;
        Ok(self.0.serialize((
            origin,
            seconds,
            results.last_stage().map(text),
            levels,
            sample.host_mapped_files,
        ))?)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. A terminal acts on
/// control characters, when the file is printed.
fn text(cell: &str) -> String {
    let is_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, words::harmless(cell))
}
