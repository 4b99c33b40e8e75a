//! Samples sources on a thread, and keeps what they say.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::alarm::{Alarm, Listener};
use crate::error::Error;
use crate::log::LogWriter;
use crate::pool::Pool;
use crate::record::{Alert, Event, Memory, Record, Run, Sample};
use crate::results::Results;
use crate::source::{Source, ThisProcess};
use crate::ticker::{Ticker, lock, shielded};

/// How long an alert counts as recent.
const RECENT: Duration = Duration::from_secs(10);
/// A job that names a stage for each step must not be sampled at each.
const LEAST_GAP_FOR_STAGES: Duration = Duration::from_millis(10);

/// The settings of a [`Tracker`].
pub struct TrackerBuilder {
    interval: Duration,
    sources: Sources,
    run: Run,
    log: Option<LogWriter>,
    to_facade: bool,
    marks_within: Duration,
}

impl TrackerBuilder {
    /// The time between samples. Default: 1 s.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// The source for a memory. Default: [`ThisProcess`] for the host, and none for the GPU.
    #[must_use]
    pub fn source(mut self, memory: Memory, source: impl Source + 'static) -> Self {
        self.sources[memory as usize] = Some(Box::new(source));
        self
    }

    /// Says what is tracked. A log's own description takes its place.
    #[must_use]
    pub fn run(mut self, run: Run) -> Self {
        self.run = run;
        self
    }

    /// Appends every record to a log. If that fails, tracking goes on and the results get a note.
    #[must_use]
    pub fn log(mut self, log: LogWriter) -> Self {
        self.log = Some(log);
        self
    }

    /// Also sends events to the `log` crate's facade: alerts as warnings, the rest as information.
    #[must_use]
    pub fn log_facade(mut self, on: bool) -> Self {
        self.to_facade = on;
        self
    }

    /// How long the job's framework may take to report [marks](Event::Marks). Until it has reported a pool, a GPU
    /// alert waits that long, in case the level is only a pool that was taken ahead of need. Default: 0.
    #[must_use]
    pub fn marks_within(mut self, time: Duration) -> Self {
        self.marks_within = time;
        self
    }

    /// A tracker that is not yet sampling.
    pub fn build(self) -> Tracker {
        let book = Book {
            results: Results::new(self.log.as_ref().map_or(self.run, |log| log.run().clone())),
            start: None,
            log: self.log,
            log_has_failed: false,
            to_facade: self.to_facade,
            alarms: Default::default(),
            pool: Pool::new(self.marks_within),
            listeners: Vec::new(),
        };
        let shared = Arc::new(Shared { sources: Mutex::new(self.sources), book: Mutex::new(book) });
        Tracker { interval: self.interval, shared, ticker: Mutex::new(None) }
    }
}

/// Samples the host's memory and a GPU's. Every method may be called from any thread, at any time.
pub struct Tracker {
    interval: Duration,
    shared: Arc<Shared>,
    ticker: Mutex<Option<Ticker>>,
}

impl Tracker {
    /// Starts from the defaults: this process, once a second.
    pub fn builder() -> TrackerBuilder {
        let sources: Sources = [Some(Box::new(ThisProcess)), None];
        TrackerBuilder {
            interval: Duration::from_secs(1),
            sources,
            run: Run::default(),
            log: None,
            to_facade: false,
            marks_within: Duration::ZERO,
        }
    }

    /// Takes a sample, and goes on sampling. After a stop, it adds to the same results.
    ///
    /// # Errors
    /// If the system has no thread to spare.
    pub fn start(&self) -> Result<(), Error> {
        let mut ticker = lock(&self.ticker);
        if ticker.is_none() {
            let shared = self.shared.clone();
            shared.sample();
            *ticker = Some(Ticker::start("memfit-sample", self.interval, move || shared.sample())?);
        }
        Ok(())
    }

    /// Takes a last sample if it was running, and stops.
    pub fn stop(&self) -> Results {
        if lock(&self.ticker).take().map(drop).is_some() {
            self.shared.sample();
            lock(&self.shared.book).check_gpu(true);
        }
        self.results()
    }

    /// The results so far.
    pub fn results(&self) -> Results {
        lock(&self.shared.book).results.clone()
    }

    /// Reads the sources now. It need not be running; if it is, this counts as a sample.
    pub fn current(&self) -> Sample {
        let is_running = lock(&self.ticker).is_some();
        self.shared.read(is_running)
    }

    /// The latest level of a memory, without reading anything. For a GPU whose source has no figure,
    /// it is what the job's framework last reported. The unused part of a pool that was taken ahead of
    /// need, as JAX's is, is left out. Thresholds are held against this.
    pub fn level(&self, memory: Memory) -> Option<u64> {
        lock(&self.shared.book).level(memory)
    }

    /// Ends the current stage with a sample, and begins one of this name.
    pub fn stage(&self, name: &str) {
        self.record(Event::Stage(name.to_owned()));
    }

    /// Adds an event to the results and the log.
    pub fn record(&self, event: Event) {
        let is_stale = || {
            let mut book = lock(&self.shared.book);
            book.results
                .latest()
                .is_some_and(|latest| book.now().saturating_sub(latest.time) >= LEAST_GAP_FOR_STAGES)
        };
        if matches!(event, Event::Stage(_)) && is_stale() {
            self.shared.sample();
        }
        let mut book = lock(&self.shared.book);
        book.add_event(event);
        book.check_gpu(false);
    }

    /// Sets, changes or removes the level above which a memory raises an alert. There is one alert for
    /// each crossing.
    pub fn set_threshold(&self, memory: Memory, bytes: Option<u64>) {
        lock(&self.shared.book).alarms[memory as usize].set(bytes);
    }

    /// Calls `callback` for each alert, on a thread of its own. It may be slow, and may panic.
    ///
    /// # Errors
    /// If the system has no thread to spare.
    pub fn on_alert(&self, callback: impl FnMut(&Alert) + Send + 'static) -> Result<(), Error> {
        lock(&self.shared.book).listeners.push(Listener::start(callback)?);
        Ok(())
    }

    /// Whether there was an alert in the last 10 s.
    pub fn alerted_recently(&self) -> bool {
        self.alerted_within(RECENT)
    }

    /// Whether there was an alert within this time.
    pub fn alerted_within(&self, time: Duration) -> bool {
        let book = lock(&self.shared.book);
        let latest = book.results.alerts().next_back().zip(book.start);
        latest.is_some_and(|((at, _), start)| start.elapsed().saturating_sub(*at) <= time)
    }
}

type Sources = [Option<Box<dyn Source>>; 2];

/// Two locks, so that a slow source holds up neither results nor events. `sources` is taken first.
struct Shared {
    sources: Mutex<Sources>,
    book: Mutex<Book>,
}

impl Shared {
    fn sample(&self) {
        self.read(true);
    }

    fn read(&self, keep: bool) -> Sample {
        let mut sources = lock(&self.sources);
        let [host, gpu] = sources.each_mut().map(|source| shielded(|| source.as_mut()?.read()).flatten());
        let mut sample = Sample {
            time: Duration::ZERO,
            host: host.and_then(|level| level.bytes),
            host_spike: host.and_then(|level| level.spike),
            host_mapped_files: host.and_then(|level| level.mapped_files),
            gpu: gpu.and_then(|level| level.bytes.max(level.spike)),
        };
        if keep {
            let mut book = lock(&self.book);
            sample.time = book.now();
            book.add(Record::Sample(sample));
            book.check(Memory::Host, sample.host, sample.highest(Memory::Host));
            book.check_gpu(false);
        }
        sample
    }
}

/// Where records go.
struct Book {
    results: Results,
    start: Option<Instant>,
    log: Option<LogWriter>,
    log_has_failed: bool,
    to_facade: bool,
    alarms: [Alarm; 2],
    pool: Pool,
    listeners: Vec<Listener>,
}

impl Book {
    /// The time since the first record, in the whole milliseconds that a log keeps.
    fn now(&mut self) -> Duration {
        Duration::from_millis(self.start.get_or_insert_with(Instant::now).elapsed().as_millis() as u64)
    }

    fn level(&self, memory: Memory) -> Option<u64> {
        let sampled = self.results.latest().and_then(|sample| sample.level(memory));
        let marks = self.results.marks();
        match memory {
            Memory::Host => sampled,
            Memory::Gpu => {
                let level = sampled.or(marks.gpu_reserved_bytes).or(marks.gpu_peak_bytes)?;
                Some(self.pool.in_use(level, marks))
            }
        }
    }

    fn check_gpu(&mut self, is_last: bool) {
        let marks = self.results.marks();
        let now = self.now();
        self.pool.update(marks);
        let sampled = self.results.latest().and_then(|sample| sample.gpu);
        let by_framework =
            if sampled.is_none() { marks.gpu_reserved_bytes.or(marks.gpu_peak_bytes) } else { None };
        let level = self.pool.settled(sampled, now, is_last).or(by_framework);
        let in_use = level.map(|level| self.pool.in_use(level, marks));
        self.check(Memory::Gpu, in_use, in_use);
    }

    fn check(&mut self, memory: Memory, level: Option<u64>, highest: Option<u64>) {
        if let Some(alert) = self.alarms[memory as usize].check(memory, level, highest) {
            self.add_event(Event::Alert(alert));
            self.listeners.iter().for_each(|listener| listener.tell(alert));
        }
    }

    fn add_event(&mut self, event: Event) {
        match &event {
            _ if !self.to_facade => {}
            Event::Alert(alert) => log::warn!("{alert}"),
            Event::Stage(name) => log::info!("stage {name}"),
            Event::Note(text) | Event::Exception(text) => log::info!("{text}"),
            other => log::debug!("{other:?}"),
        }
        let time = self.now();
        self.add(Record::Event(time, event));
    }

    fn add(&mut self, record: Record) {
        let failure = self.log.as_mut().and_then(|log| log.write(&record).err());
        self.results.add(record);
        if let Some(error) = failure
            && !self.log_has_failed
        {
            self.log_has_failed = true;
            self.add_event(Event::Note(format!(
                "the log is incomplete, because writing to it failed: {error}"
            )));
        }
    }
}
