//! The tracker and the watchdog, on a source that the test sets.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memfit_track::{Event, Marks, Memory, Tracker, Watchdog};

use crate::hog::eventually;

const FAST: Duration = Duration::from_millis(1);
const NEVER: Duration = Duration::from_secs(3600);

/// A level at which 0 is a failed reading and 1 a panic.
#[derive(Clone, Default)]
struct Dial(Arc<AtomicU64>);

impl Dial {
    fn set(&self, bytes: u64) {
        self.0.store(bytes, Ordering::SeqCst);
    }

    fn source(&self) -> impl FnMut() -> Option<u64> + Send + use<> {
        let dial = self.0.clone();
        move || {
            Some(dial.load(Ordering::SeqCst))
                .filter(|&bytes| bytes > 0)
                .inspect(|&bytes| assert_ne!(bytes, 1))
        }
    }
}

fn tracker(interval: Duration) -> (Tracker, Dial) {
    let dial = Dial::default();
    (Tracker::builder().interval(interval).source(Memory::Host, dial.source()).build(), dial)
}

/// Sets each level, and takes a sample of it.
fn turn(tracker: &Tracker, dial: &Dial, levels: &[u64]) {
    for &level in levels {
        dial.set(level);
        tracker.current();
    }
}

#[test]
fn it_reads_without_starting_and_reports_without_stopping() {
    let (tracker, dial) = tracker(FAST);
    dial.set(50);
    assert_eq!((tracker.current().host, tracker.results().sample_count()), (Some(50), 0));
    tracker.start().unwrap();
    eventually(|| tracker.results().sample_count() > 5);
    dial.set(70);
    let results = tracker.stop();
    assert_eq!((results.peak(Memory::Host), results.peak(Memory::Gpu)), (Some(70), None));
    assert_eq!(tracker.stop(), results);
}

#[test]
fn a_failed_or_panicking_reading_is_a_gap_and_not_a_zero() {
    let (tracker, dial) = tracker(NEVER);
    tracker.start().unwrap();
    turn(&tracker, &dial, &[40, 0, 1, 60, 0]);
    let results = tracker.stop();
    let host = results.statistics(Memory::Host).unwrap();
    assert_eq!(
        (host.minimum, host.mean(), host.peak, host.last, results.sample_count()),
        (40, 50, 60, 60, 7)
    );
}

#[test]
fn there_is_one_alert_for_each_crossing_of_a_threshold_that_can_change() {
    let (tracker, dial) = tracker(NEVER);
    tracker.set_threshold(Memory::Host, Some(100));
    tracker.start().unwrap();
    turn(&tracker, &dial, &[50, 100]);
    assert!(!tracker.alerted_recently());
    turn(&tracker, &dial, &[150, 160, 0, 170, 90, 120]);
    tracker.set_threshold(Memory::Host, Some(200));
    turn(&tracker, &dial, &[180, 210]);
    tracker.set_threshold(Memory::Host, None);
    turn(&tracker, &dial, &[10, 900]);

    let alerts: Vec<_> =
        tracker.results().alerts().map(|(_, alert)| (alert.bytes, alert.threshold_bytes)).collect();
    assert_eq!(alerts, [(150, 100), (120, 100), (210, 200)]);
    assert!(tracker.alerted_recently());
    eventually(|| !tracker.alerted_within(FAST));
}

#[test]
fn a_frameworks_figure_raises_the_gpu_alert_where_no_driver_has_one() {
    let (tracker, _) = tracker(NEVER);
    tracker.set_threshold(Memory::Gpu, Some(100));
    for reserved in [50, 150, 160, 20, 130] {
        let mut marks = Marks::default();
        marks.gpu_reserved_bytes = Some(reserved);
        tracker.record(Event::Marks(marks));
    }
    assert_eq!(tracker.results().alerts().map(|(_, alert)| alert.bytes).collect::<Vec<_>>(), [150, 130]);
}

#[test]
fn a_stuck_or_panicking_callback_stops_neither_sampling_nor_the_others() {
    let (tracker, dial) = tracker(NEVER);
    let ((_never, stuck), (sender, heard)) = (channel::<()>(), channel());
    tracker.on_alert(move |_| stuck.recv().unwrap_or(())).unwrap();
    tracker.on_alert(move |alert| sender.send(alert.bytes).map(|()| panic!("on purpose")).unwrap()).unwrap();
    tracker.set_threshold(Memory::Host, Some(100));
    tracker.start().unwrap();
    turn(&tracker, &dial, &[150, 50, 160]);
    assert_eq!(heard.iter().take(2).collect::<Vec<_>>(), [150, 160]);
    turn(&tracker, &dial, &[50, 170].repeat(500));
    assert_eq!(tracker.stop().alert_count(), 502);
}

#[test]
fn events_reach_the_log_facade_only_if_asked() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Collector;
    impl log::Log for Collector {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            LINES.lock().unwrap().push(format!("{} {}", record.level(), record.args()));
        }
        fn flush(&self) {}
    }
    log::set_logger(&Collector).map(|()| log::set_max_level(log::LevelFilter::Info)).unwrap();
    [false, true].into_iter().for_each(|on| Tracker::builder().log_facade(on).build().stage(&on.to_string()));
    assert_eq!(*LINES.lock().unwrap(), ["INFO stage true"]);
}

#[test]
fn a_watchdog_cools_down_except_above_its_maximum_or_on_demand() {
    let (dial, reads, (sender, heard)) = (Dial::default(), Arc::new(AtomicU64::new(0)), channel());
    let (mut source, counter) = (dial.source(), reads.clone());
    let counted = move || source().inspect(|_| _ = counter.fetch_add(1, Ordering::SeqCst));
    let builder = Watchdog::builder(counted, 100).maximum(200).interval(FAST).cooldown(NEVER);
    let builder = builder
        .on_cleanup(|_| panic!("on purpose"))
        .on_cleanup(move |cleanup| _ = sender.send((cleanup.bytes, cleanup.forced)));
    let watchdog = builder.start().unwrap();
    let after_checks_at = |level| {
        dial.set(level);
        let before = reads.load(Ordering::SeqCst);
        eventually(|| reads.load(Ordering::SeqCst) > before + 5);
        heard.try_iter().collect::<Vec<_>>()
    };

    assert_eq!(after_checks_at(100), []);
    assert_eq!(after_checks_at(150), [(Some(150), false)]);
    watchdog.force_cleanup();
    assert_eq!((after_checks_at(160), watchdog.cleanups()), (vec![(None, true)], 2));
    assert_eq!(after_checks_at(250)[..2], [(Some(250), true); 2]);
}

#[test]
fn a_gpu_alert_waits_to_hear_whether_the_level_is_only_a_pool() {
    let alerts = |reports: &[(u64, Option<u64>)]| {
        let (hour, driver) = (Duration::from_secs(3600), || Some(800));
        let tracker =
            Tracker::builder().interval(hour).marks_within(hour).source(Memory::Gpu, driver).build();
        tracker.set_threshold(Memory::Gpu, Some(500));
        tracker.start().unwrap();
        for &(peak, pool) in reports {
            let mut marks = memfit_track::Marks::default();
            (marks.gpu_peak_bytes, marks.gpu_reserved_bytes) = (Some(peak), pool);
            tracker.record(memfit_track::Event::Marks(marks));
        }
        tracker.stop().alerts().map(|(_, alert)| alert.bytes).collect::<Vec<_>>()
    };
    assert_eq!(alerts(&[(10, Some(750))]), [0; 0]);
    assert_eq!(alerts(&[(10, Some(750)), (600, Some(750))]), [650]);
    assert_eq!([alerts(&[]), alerts(&[(10, None)]), alerts(&[(700, Some(750))])], [[800]; 3]);
}
