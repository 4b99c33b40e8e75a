//! Memory by named stage.

use std::collections::HashMap;
use std::time::Duration;

use crate::record::Memory;
use crate::text::{Size, printable};

/// Names beyond this many share one row, so that a name for each step cannot fill the memory.
const MOST_NAMES: usize = 1000;
const OVERFLOW: &str = "(further stages)";
const NAME_WIDTH: usize = 36;

/// All the times that a job was in a stage of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Its name.
    pub name: String,
    /// How often it was recorded or entered.
    pub count: u64,
    /// How long it lasted in all, if a tracker timed it.
    pub duration: Option<Duration>,
    /// The highest host reading.
    pub host_peak: Option<u64>,
    /// The highest GPU reading.
    pub gpu_peak: Option<u64>,
}

impl Stage {
    /// The highest reading of a memory.
    pub fn peak(&self, memory: Memory) -> Option<u64> {
        if memory == Memory::Host { self.host_peak } else { self.gpu_peak }
    }
}

/// A table of stages, in order of first appearance. It needs no thread:
///
/// ```
/// use memfit_track::{Memory, Stages, ThisProcess};
///
/// let mut stages = Stages::new();
/// stages.record("load", ThisProcess::resident_bytes(), None);
/// stages.record("train", ThisProcess::resident_bytes(), Some(3 << 30));
/// assert_eq!(stages.peak(Memory::Gpu), Some((3 << 30, "train")));
/// println!("{stages}");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stages {
    rows: Vec<Stage>,
    places: HashMap<String, usize>,
    /// For each memory, its peak and the row that first reached it.
    peaks: [Option<(u64, usize)>; 2],
}

impl Stages {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records a stage with its readings. One of a name that is already there keeps the higher ones.
    pub fn record(&mut self, name: &str, host: Option<u64>, gpu: Option<u64>) {
        let row = self.enter(name);
        self.raise(row, Memory::Host, host);
        self.raise(row, Memory::Gpu, gpu);
    }

    /// The rows.
    pub fn all(&self) -> &[Stage] {
        &self.rows
    }

    /// The highest reading of a memory, and the stage that first reached it.
    pub fn peak(&self, memory: Memory) -> Option<(u64, &str)> {
        self.peaks[memory as usize].map(|(bytes, row)| (bytes, self.rows[row].name.as_str()))
    }

    pub(crate) fn enter(&mut self, name: &str) -> usize {
        let name =
            if self.rows.len() < MOST_NAMES || self.places.contains_key(name) { name } else { OVERFLOW };
        let row = *self.places.entry(name.to_owned()).or_insert(self.rows.len());
        if row == self.rows.len() {
            self.rows.push(Stage {
                name: name.to_owned(),
                count: 0,
                duration: None,
                host_peak: None,
                gpu_peak: None,
            });
        }
        self.rows[row].count += 1;
        row
    }

    pub(crate) fn raise(&mut self, row: usize, memory: Memory, reading: Option<u64>) {
        let stage = &mut self.rows[row];
        let own = if memory == Memory::Host { &mut stage.host_peak } else { &mut stage.gpu_peak };
        *own = reading.max(*own);
        let peak = &mut self.peaks[memory as usize];
        if reading > peak.map(|(bytes, _)| bytes) {
            *peak = reading.map(|bytes| (bytes, row));
        }
    }

    /// Drops all GPU readings, for when a better source takes over.
    pub(crate) fn forget_gpu(&mut self) {
        self.rows.iter_mut().for_each(|stage| stage.gpu_peak = None);
        self.peaks[Memory::Gpu as usize] = None;
    }

    pub(crate) fn lengthen(&mut self, row: usize, by: Duration) {
        let duration = self.rows[row].duration.get_or_insert_default();
        *duration = duration.saturating_add(by);
    }
}

/// Prints nothing if there are no stages. A precision, as in `{:.20}`, limits the rows: those that hold
/// a peak stay.
impl std::fmt::Display for Stages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let most = f.precision().unwrap_or(usize::MAX);
        let is_peak =
            |row: usize, memory: Memory| self.peaks[memory as usize].is_some_and(|(_, at)| at == row);
        let is_shown = |&row: &usize| {
            row < most / 2
                || self.rows.len() - row <= most.div_ceil(2)
                || Memory::BOTH.iter().any(|&memory| is_peak(row, memory))
        };
        let label = |row: usize| match &self.rows[row] {
            Stage { name, count: 1, .. } => printable(name, NAME_WIDTH),
            Stage { name, count, .. } => format!("{} ×{count}", printable(name, NAME_WIDTH - 6)),
        };
        let shown: Vec<usize> = (0..self.rows.len()).filter(is_shown).collect();
        let Some(width) = shown.iter().map(|&row| label(row).chars().count().max(5)).max() else {
            return Ok(());
        };

        write!(f, "{:width$}  {:>9}  {:>12}    {:>12}", "stage", "seconds", "host peak", "GPU peak")?;
        for &row in &shown {
            let stage = &self.rows[row];
            let seconds =
                stage.duration.map(|duration| format!("{:.1}", duration.as_secs_f64())).unwrap_or_default();
            let [host, gpu] = Memory::BOTH.map(|memory| {
                format!("{:>12} {}", Size(stage.peak(memory)), if is_peak(row, memory) { '◀' } else { ' ' })
            });
            write!(f, "\n{}", format!("{:width$}  {seconds:>9}  {host}  {gpu}", label(row)).trim_end())?;
        }
        match self.rows.len() - shown.len() {
            0 => Ok(()),
            left_out => write!(f, "\n({left_out} stages between these are left out)"),
        }
    }
}
