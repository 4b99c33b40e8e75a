//! Reads the log of a tracked run, which may still be growing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memfit_track::{LogReader, Record, Results};

use super::comparison::Named;
use super::secrets::Secrets;

/// A log that nobody holds is given up when it is this much overdue.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct RunLog {
    reader: LogReader<Box<dyn Read>>,
    pub(crate) run: Named,
    path: PathBuf,
    /// They are masked again on reading, since a stored log may have some.
    secrets: Secrets,
    last_read: Instant,
}

impl RunLog {
    /// Opens them all, in the order of their ranks.
    pub(crate) fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut logs = paths.iter().map(|path| Self::open(path)).collect::<Result<Vec<_>>>()?;
        logs.sort_by_key(|log| log.reader.run().rank);
        Ok(logs)
    }

    fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path)
            .with_context(|| format!("cannot open {name}; give a log that \"memfit track --log\" wrote"))?;
        let file: Box<dyn Read> = match file.metadata() {
            Ok(metadata) if metadata.is_file() => Box::new(Reopened { path: path.to_owned(), position: 0 }),
            _ => Box::new(file),
        };
        let reader = LogReader::new(file).with_context(|| name.clone())?;
        let secrets = Secrets::of(&reader.run().command);
        let run = Named { name, results: Results::new(secrets.run(reader.run().clone())) };
        Ok(Self { reader, run, path: path.to_owned(), secrets, last_read: Instant::now() })
    }

    /// How many lines were damaged.
    pub(crate) fn skipped(&self) -> u64 {
        self.reader.skipped()
    }

    /// Whether its writer has died. A writer holds a lock, but not every machine can see that, so it must
    /// also have fallen silent.
    pub(crate) fn is_abandoned(&self) -> bool {
        let samples = self.run.results.samples();
        let interval = samples.windows(2).map(|pair| pair[1].time.saturating_sub(pair[0].time)).max();
        self.run.results.ending().is_none()
            && self.last_read.elapsed() > PATIENCE + interval.unwrap_or_default()
            && File::open(&self.path).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    /// Takes in all new records, and shows each to `see` first. `is_last` if no more will be written.
    pub(crate) fn read(
        &mut self,
        is_last: bool,
        mut see: impl FnMut(&Named, &Record) -> Result<()>,
    ) -> Result<()> {
        loop {
            let whole =
                self.reader.next_record().with_context(|| format!("cannot read {}", self.run.name))?;
            let Some(record) = whole.or_else(|| is_last.then(|| self.reader.unterminated_record())?) else {
                return Ok(());
            };
            let record = self.secrets.record(record);
            self.last_read = Instant::now();
            see(&self.run, &record)?;
            self.run.results.add(record);
        }
    }
}

/// A file that is open only while it is read, since a large job has more logs than a process may have open.
struct Reopened {
    path: PathBuf,
    position: u64,
}

impl Read for Reopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.position))?;
        let length = file.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}
