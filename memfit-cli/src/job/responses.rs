//! What is done when memory runs high: alerts, their command, and cleanups.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use memfit_track::{Alert, Event, Memory, Size, Tracker, Watchdog};

use super::channel::Channel;
use super::{threads, warn};
use crate::flags::{Threshold, WatchFlags};

/// How long the job's last alerts get to be announced, once it has ended.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Responses(Arc<State>);

struct State {
    tracker: Arc<Tracker>,
    flags: WatchFlags,
    request_cleanup: Option<Arc<dyn Fn() + Send + Sync>>,
    /// `None` once the job is over.
    watchdogs: Mutex<Option<Vec<Watchdog>>>,
    announced: Arc<AtomicU64>,
}

impl Responses {
    /// `host_capacity` is what a percentage of host memory is a share of. A threshold in bytes holds from
    /// now on for the GPU too, since a framework may report before the card is known.
    pub(super) fn new(
        tracker: &Arc<Tracker>,
        flags: &WatchFlags,
        channel: Option<&Channel>,
        host_capacity: Option<u64>,
    ) -> Self {
        let announced = Arc::new(AtomicU64::new(0));
        if !flags.alert.is_empty() {
            let (count, command) = (announced.clone(), flags.on_alert.clone());
            let announce = move |alert: &Alert| {
                warn(alert);
                command.iter().for_each(|line| run(line, alert));
                count.fetch_add(1, Ordering::SeqCst);
            };
            tracker.on_alert(announce).unwrap_or_else(warn);
        }
        let request_cleanup = channel.map(|channel| Arc::new(channel.requester()) as _);
        let watchdogs = Mutex::new(Some(Vec::new()));
        let this = Self(Arc::new(State {
            tracker: tracker.clone(),
            flags: flags.clone(),
            request_cleanup,
            watchdogs,
            announced,
        }));
        this.arm(|threshold| threshold.bytes());
        this.learn_capacity(Memory::Host, host_capacity);
        this
    }

    /// Records how much of a memory there is, and sets the thresholds that are shares of it.
    pub(super) fn learn_capacity(&self, memory: Memory, capacity: Option<u64>) {
        let share = |threshold: &Threshold| threshold.percent().filter(|_| threshold.memory == memory);
        let flags = &self.0.flags;
        match capacity {
            Some(capacity) => {
                self.0.tracker.record(Event::Limit(memory, capacity));
                self.arm(|threshold| Some((capacity as f64 * share(threshold)? / 100.0) as u64));
            }
            None if flags
                .alert
                .iter()
                .chain(&flags.cleanup_at)
                .any(|threshold| share(threshold).is_some()) =>
            {
                warn(format!(
                    "the size of the {memory} memory is unknown, so a percentage of it does nothing; give a size"
                ));
            }
            None => {}
        }
    }

    fn arm(&self, bytes_of: impl Fn(&Threshold) -> Option<u64>) {
        let State { tracker, flags, request_cleanup, watchdogs, .. } = &*self.0;
        let resolved = |thresholds: &[Threshold]| -> Vec<(Memory, u64)> {
            thresholds.iter().filter_map(|threshold| Some((threshold.memory, bytes_of(threshold)?))).collect()
        };
        resolved(&flags.alert)
            .into_iter()
            .for_each(|(memory, bytes)| tracker.set_threshold(memory, Some(bytes)));

        let mut watchdogs = watchdogs.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(watchdogs), Some(request)) = (watchdogs.as_mut(), request_cleanup) else { return };
        for (memory, bytes) in resolved(&flags.cleanup_at) {
            let (source, tracker, request) = (tracker.clone(), tracker.clone(), request.clone());
            let watchdog = Watchdog::builder(move || source.level(memory), bytes)
                .interval(flags.interval)
                .on_cleanup(move |cleanup| {
                    request();
                    tracker.record(Event::Note(format!(
                        "asked the job to clean up, with {memory} memory at {}",
                        Size(cleanup.bytes)
                    )));
                });
            watchdogs.extend(watchdog.start().map_err(warn));
        }
    }

    /// Stops the watchdogs, and lets the last of the job's `alerts` be announced.
    pub(super) fn finish(&self, alerts: u64) {
        self.0.watchdogs.lock().unwrap_or_else(PoisonError::into_inner).take();
        let start = Instant::now();
        while self.0.announced.load(Ordering::SeqCst) < alerts && start.elapsed() < LAST_WORDS {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Nothing waits for the command, and it stays off the job's input and output.
fn run(line: &str, alert: &Alert) {
    let mut command = Command::new("sh");
    command.args(["-c", line]).stdin(Stdio::null()).stdout(std::io::stderr());
    command.envs([
        ("MEMFIT_ALERT", alert.to_string()),
        ("MEMFIT_ALERT_MEMORY", alert.memory.to_string().to_lowercase()),
        ("MEMFIT_ALERT_BYTES", alert.bytes.to_string()),
    ]);
    match command.spawn() {
        Ok(mut child) => drop(threads::optional(move || {
            if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
                warn(format!("the --on-alert command failed ({status})"));
            }
        })),
        Err(error) => warn(format!("cannot run the --on-alert command: {error}")),
    }
}
