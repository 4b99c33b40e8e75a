//! What is done when memory runs high: alerts, their command, and cleanups.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use memfit_track::{Alert, Event, Memory, Size, Tracker, Watchdog};

use super::channel::Channel;
use super::threads;
use super::watch::{Threshold, Watch};
use crate::process::warnings::Warnings;

/// How long the job's last alerts get to be announced, once it has ended.
const ANNOUNCE_TIME: Duration = Duration::from_secs(2);

/// Clones are handles to the same alerts.
#[derive(Clone)]
pub(super) struct Alerts {
    tracker: Arc<Tracker>,
    watch: Watch,
    warnings: Warnings,
    request_cleanup: Option<Arc<dyn Fn() + Send + Sync>>,
    /// `None` once the job is over.
    watchdogs: Arc<Mutex<Option<Vec<Watchdog>>>>,
    announced: Arc<AtomicU64>,
}

impl Alerts {
    /// Sets the thresholds that are in bytes. Those hold from now on for the GPU too, since a framework may report
    /// before the card is known.
    pub(super) fn new(
        tracker: &Arc<Tracker>,
        watch: &Watch,
        channel: Option<&Channel>,
        warnings: &Warnings,
    ) -> Self {
        let alerts = Self {
            tracker: tracker.clone(),
            watch: watch.clone(),
            warnings: warnings.clone(),
            request_cleanup: channel.map(|channel| Arc::new(channel.requester()) as _),
            watchdogs: Arc::new(Mutex::new(Some(Vec::new()))),
            announced: Arc::default(),
        };
        if !watch.alerts.is_empty() {
            warnings.or_warn(tracker.on_alert(alerts.announcer()));
        }
        alerts.arm(Threshold::bytes);
        alerts
    }

    fn announcer(&self) -> impl Fn(&Alert) + use<> {
        let warnings = self.warnings.clone();
        let command = self.watch.on_alert.clone();
        let announced = self.announced.clone();
        move |alert| {
            warnings.warn(alert);
            if let Some(line) = &command {
                run(line, alert, &warnings);
            }
            announced.fetch_add(1, Ordering::SeqCst);
        }
    }

    /// Records how much of a memory there is, and sets the thresholds that are percentages of it.
    pub(super) fn set_capacity(&self, memory: Memory, capacity: Option<u64>) {
        let mut thresholds = self.watch.alerts.iter().chain(&self.watch.cleanups);
        if let Some(capacity) = capacity {
            self.tracker.record(Event::Limit(memory, capacity));
            self.arm(|threshold| Some((capacity as f64 * threshold.percent_of(memory)? / 100.0) as u64));
        } else if thresholds.any(|threshold| threshold.percent_of(memory).is_some()) {
            self.warnings.warn(format!(
                "the size of the {memory} memory is unknown, so a percentage of it does nothing; give a size"
            ));
        }
    }

    /// Sets each threshold for which `bytes_of` has a level.
    fn arm(&self, bytes_of: impl Fn(&Threshold) -> Option<u64>) {
        let level = |threshold: &Threshold| Some((threshold.memory, bytes_of(threshold)?));
        for (memory, bytes) in self.watch.alerts.iter().filter_map(level) {
            self.tracker.set_threshold(memory, Some(bytes));
        }
        if let Some(watchdogs) = &mut *self.watchdogs.lock().unwrap_or_else(PoisonError::into_inner) {
            let levels = self.watch.cleanups.iter().filter_map(level);
            watchdogs.extend(levels.filter_map(|(memory, bytes)| self.start_watchdog(memory, bytes)));
        }
    }

    fn start_watchdog(&self, memory: Memory, bytes: u64) -> Option<Watchdog> {
        let request_cleanup = self.request_cleanup.clone()?;
        let source = self.tracker.clone();
        let tracker = self.tracker.clone();
        let watchdog = Watchdog::builder(move || source.level(memory), bytes).interval(self.watch.interval);
        let watchdog = watchdog.on_cleanup(move |cleanup| {
            request_cleanup();
            let level = Size(cleanup.bytes);
            tracker
                .record(Event::Note(format!("asked the job to clean up, with {memory} memory at {level}")));
        });
        self.warnings.or_warn(watchdog.start())
    }

    /// Stops the watchdogs, and waits until the job's `count` alerts have been announced.
    pub(super) fn finish(&self, count: u64) {
        self.watchdogs.lock().unwrap_or_else(PoisonError::into_inner).take();
        let start = Instant::now();
        while self.announced.load(Ordering::SeqCst) < count && start.elapsed() < ANNOUNCE_TIME {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Nothing waits for the command, and it stays off the job's input and output.
fn run(line: &str, alert: &Alert, warnings: &Warnings) {
    let mut command = Command::new("sh");
    command.args(["-c", line]).stdin(Stdio::null()).stdout(std::io::stderr());
    command.envs([
        ("MEMFIT_ALERT", alert.to_string()),
        ("MEMFIT_ALERT_MEMORY", alert.memory.to_string().to_lowercase()),
        ("MEMFIT_ALERT_BYTES", alert.bytes.to_string()),
    ]);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return warnings.warn(format!("cannot run the --on-alert command: {error}")),
    };
    let failures = warnings.clone();
    threads::spawn_or_warn(warnings, move || {
        if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
            failures.warn(format!("the --on-alert command failed ({status})"));
        }
    });
}
