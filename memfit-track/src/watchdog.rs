//! Calls for a cleanup when memory runs high.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::source::Source;
use crate::ticker::{Ticker, lock, shielded};

/// Why a cleanup is called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleanup {
    /// The level that called for it. `None` for one on demand.
    pub bytes: Option<u64>,
    /// Whether it is above the maximum or on demand, so that all that can go should.
    pub forced: bool,
}

type Callback = Box<dyn FnMut(Cleanup) + Send>;

/// The settings of a [`Watchdog`].
pub struct WatchdogBuilder {
    source: Box<dyn Source>,
    threshold: u64,
    maximum: Option<u64>,
    interval: Duration,
    cooldown: Duration,
    callbacks: Vec<Callback>,
}

impl WatchdogBuilder {
    /// Above this level, every check forces a cleanup, whatever the cooldown. Default: none.
    #[must_use]
    pub fn maximum(mut self, bytes: u64) -> Self {
        self.maximum = Some(bytes);
        self
    }

    /// The time between checks. Default: 5 s.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// How long after a cleanup the threshold calls for no other. Default: 30 s.
    #[must_use]
    pub fn cooldown(mut self, cooldown: Duration) -> Self {
        self.cooldown = cooldown;
        self
    }

    /// Adds a callback. They run in order, and one that panics does not stop the rest. A callback must
    /// not call [`Watchdog::force_cleanup`].
    #[must_use]
    pub fn on_cleanup(mut self, callback: impl FnMut(Cleanup) + Send + 'static) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Starts checking.
    ///
    /// # Errors
    /// If the system has no thread to spare.
    pub fn start(self) -> Result<Watchdog, Error> {
        let Self { mut source, threshold, maximum, interval, cooldown, callbacks } = self;
        let cleaner = Arc::new(Cleaner {
            callbacks: Mutex::new(callbacks),
            latest: Mutex::new(None),
            count: AtomicU64::new(0),
        });
        let own = cleaner.clone();
        let ticker = Ticker::start("memfit-watchdog", interval, move || {
            let Some(bytes) = shielded(|| source.read()?.bytes).flatten() else { return };
            let forced = maximum.is_some_and(|maximum| bytes > maximum);
            let has_cooled = lock(&own.latest).is_none_or(|latest| latest.elapsed() >= cooldown);
            if forced || bytes > threshold && has_cooled {
                own.clean(Cleanup { bytes: Some(bytes), forced });
            }
        })?;
        Ok(Watchdog { cleaner, _ticker: ticker })
    }
}

/// Checks a source on a thread, and runs callbacks when it is high. It stops when dropped.
pub struct Watchdog {
    cleaner: Arc<Cleaner>,
    _ticker: Ticker,
}

impl Watchdog {
    /// A watchdog that calls for a cleanup when `source` is above `threshold` bytes.
    pub fn builder(source: impl Source + 'static, threshold: u64) -> WatchdogBuilder {
        let interval = Duration::from_secs(5);
        let cooldown = Duration::from_secs(30);
        WatchdogBuilder {
            source: Box::new(source),
            threshold,
            maximum: None,
            interval,
            cooldown,
            callbacks: Vec::new(),
        }
    }

    /// Runs the callbacks now, on this thread, whatever the level and the cooldown.
    pub fn force_cleanup(&self) {
        self.cleaner.clean(Cleanup { bytes: None, forced: true });
    }

    /// How many cleanups there have been.
    pub fn cleanups(&self) -> u64 {
        self.cleaner.count.load(Ordering::SeqCst)
    }
}

struct Cleaner {
    callbacks: Mutex<Vec<Callback>>,
    latest: Mutex<Option<Instant>>,
    count: AtomicU64,
}

impl Cleaner {
    fn clean(&self, cleanup: Cleanup) {
        for callback in lock(&self.callbacks).iter_mut() {
            shielded(|| callback(cleanup));
        }
        *lock(&self.latest) = Some(Instant::now());
        self.count.fetch_add(1, Ordering::SeqCst);
    }
}
