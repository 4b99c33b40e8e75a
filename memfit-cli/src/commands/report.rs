//! `memfit report`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memfit_track::{LogReader, Record, Results};

use super::Answer;
use crate::comparison::Named;
use crate::files::{self, Output};
use crate::secrets::Secrets;
use crate::{export, render};

const REDRAW: Duration = Duration::from_millis(500);
/// A log that nobody holds is given up when it is this much overdue.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit report run.jsonl
  memfit report run-*.jsonl --html ranks.html
  memfit report run.jsonl --follow")]
pub(crate) struct Args {
    /// Logs that "memfit track --log" wrote. Several are compared side by side
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Write every sample as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Write one self-contained page with the curves, stages, alerts and limit
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Keep the view up to date while the job runs
    #[arg(long, short, conflicts_with_all = ["json", "csv"])]
    follow: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    files::ensure_distinct([&args.csv, &args.html])?;
    let csv = args.csv.clone().map(|path| Output::new("--csv", path)).transpose()?;
    let html = args.html.clone().map(|path| Output::new("--html", path)).transpose()?;
    let mut logs = args.logs.iter().map(|path| Log::open(path)).collect::<Result<Vec<_>>>()?;
    logs.sort_by_key(|log| log.reader.run().rank);

    if args.follow {
        follow(&mut logs)?;
        for log in logs.iter().filter(|log| log.is_abandoned()) {
            render::progress(&format!(
                "{}: its memfit is gone, so the log ends here; the job may go on",
                log.run.name
            ));
        }
    }
    match csv {
        None => logs.iter_mut().try_for_each(|log| log.read(true, |_, _| Ok(())))?,
        Some(csv) => csv.write(|file| {
            let mut rows = export::Csv::new(file)?;
            logs.iter_mut().try_for_each(|log| log.read(true, |run, record| rows.add(run, record)))?;
            rows.finish()
        })?,
    }
    for log in logs.iter().filter(|log| log.reader.skipped() > 0) {
        render::progress(&format!("{}: skipped {} damaged line(s)", log.run.name, log.reader.skipped()));
    }

    let runs: Vec<Named> = logs.into_iter().map(|log| log.run).collect();
    if let Some(html) = html {
        html.write_text(&export::html(&runs))?;
    }
    let text = if args.json { format!("{:#}", export::summaries(&runs)) } else { render::runs(&runs) };
    Ok(Answer { text, status: 0 })
}

struct Log {
    reader: LogReader<Box<dyn Read>>,
    run: Named,
    path: PathBuf,
    /// An earlier release's log may have some.
    secrets: Secrets,
    last_read: Instant,
}

impl Log {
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

    /// Whether its writer has died. A writer holds a lock, but not every machine can see that, so it must
    /// also have fallen silent.
    fn is_abandoned(&self) -> bool {
        let samples = self.run.results.samples();
        let interval = samples.windows(2).map(|pair| pair[1].time.saturating_sub(pair[0].time)).max();
        self.run.results.ending().is_none()
            && self.last_read.elapsed() > PATIENCE + interval.unwrap_or_default()
            && File::open(&self.path).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    /// Takes in all new records, and shows each to `see` first. `is_last` if no more will be written.
    fn read(&mut self, is_last: bool, mut see: impl FnMut(&Named, &Record) -> Result<()>) -> Result<()> {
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

/// Redraws until every log has ended. Without a terminal, it prints a line for each new reading.
fn follow(logs: &mut [Log]) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_BELOW: &str = "\x1b[J";
    const CLEAR_RIGHT: &str = "\x1b[K";

    let (is_terminal, mut shown) = (std::io::stdout().is_terminal(), String::new());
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
                let view = render::runs(&runs);
                let view = if is_plain { anstream::adapter::strip_str(&view).to_string() } else { view };
                format!("{HOME}{}{CLEAR_BELOW}", view.replace('\n', &format!("{CLEAR_RIGHT}\n")))
            }
            (false, false) => runs.iter().map(render::reading_line).collect(),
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
