//! Real process trees, whose memory is known.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::time::Duration;

use memfit_track::supervise::{Child, Inbox};
use memfit_track::{Error, Event, ProcessTree, Source};

use crate::hog::{HOG, eventually, is_about};

/// A job that is ended with the test.
struct Job(Child);

impl Job {
    /// Starts a hog, and returns once it has said "ready" this many times.
    fn start(script: &str, readies: usize) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = Command::new(&*HOG);
        command.args(script.split(' ')).stdout(writer);
        let job = Self(Child::spawn(command).unwrap());
        assert_eq!(BufReader::new(reader).lines().take(readies).count(), readies);
        job
    }

    fn level(&self) -> Option<u64> {
        self.0.tree().read()?.bytes
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        assert!(self.0.tree().end(Duration::ZERO));
    }
}

#[test]
fn pages_that_forks_share_count_once() {
    let job = Job::start("+128 f4 r ; r S", 5);
    assert!(is_about(job.level(), 128), "{:?}", job.level());
}

#[test]
fn pages_of_their_own_add_up() {
    let job = Job::start("f3 ; +40 r S", 3);
    assert!(is_about(job.level(), 120), "{:?}", job.level());
}

#[test]
fn copy_on_write_growth_is_seen_though_no_resident_size_moves() {
    let job = Job::start("+64 f1 ; r s500 w S", 1);
    eventually(|| is_about(job.level(), 128));
    assert!(is_about(job.0.tree().peak(), 128));
}

#[test]
fn an_orphan_counts_even_if_no_reading_saw_its_parent() {
    let job = Job::start("F F +64 r S", 1);
    assert_eq!(job.0.wait().exit_code, Some(0));
    assert!(is_about(job.level(), 64));
}

#[test]
fn a_spike_between_readings_is_caught_once() {
    let job = Job::start("+32 +100 - r S", 1);
    let [first, second] = [(); 2].map(|()| job.0.tree().read().unwrap());
    assert!(is_about(first.bytes, 32) && is_about(first.spike, 132), "{first:?}");
    assert_eq!(second.spike, None);
}

#[test]
fn shared_memory_counts_once_and_mapped_files_apart() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.as_file().write_all(&vec![1; 100 << 20]).unwrap();
    let job = Job::start(&format!("a48 f2 w r ; w m{} +16 r S", file.path().display()), 3);
    let level = job.0.tree().read().unwrap();
    assert!(is_about(level.bytes, 48 + 2 * 16) && is_about(level.mapped_files, 100), "{level:?}");
}

#[test]
fn a_file_that_is_locked_in_ram_counts() {
    // As much as any user may lock.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.as_file().write_all(&vec![1; 4 << 20]).unwrap();
    let level = |last| Job::start(&format!("m{} {last} r S", file.path().display()), 1).level();
    assert!(level("s0") < Some(2 << 20) && level("L") > Some(4 << 20));
}

#[test]
fn each_job_has_its_own_peak_and_status_even_if_it_was_never_read() {
    for (script, mib, code) in [("+400 x7", 400, 7), ("+300 x0", 300, 0)] {
        let job = Job::start(script, 0);
        assert_eq!(job.0.wait().exit_code, Some(code));
        assert!(is_about(job.0.tree().peak(), mib), "{:?}", job.0.tree().peak());
    }
}

#[test]
fn a_signal_reaches_the_first_process_and_ending_reaches_all() {
    let job = Job::start("f2 r ; t r S", 3);
    job.0.signal(10);
    assert_eq!(job.0.wait().signal, Some(10));
    assert_eq!(job.0.tree().pids().len(), 2);
    assert!(job.0.tree().end(Duration::from_millis(100)) && job.0.tree().pids().is_empty());
}

#[test]
fn ending_asks_before_it_kills() {
    for (script, grace, signal) in [("r S", 30_000, 15), ("t r S", 50, 9)] {
        let job = Job::start(script, 1);
        assert!(job.0.tree().end(Duration::from_millis(grace)));
        assert_eq!(job.0.wait().signal, Some(signal));
    }
}

#[test]
fn watching_a_running_process_leaves_out_its_past() {
    let job = Job::start("+200 - +32 f1 r ; r S", 2);
    let mut tree = ProcessTree::of(job.0.pid()).unwrap();
    assert!(is_about(tree.read().unwrap().bytes, 32) && is_about(tree.peak(), 32));
    drop(job);
    assert_eq!(tree.read(), None);
}

#[test]
fn what_is_not_there_is_an_error() {
    assert!(matches!(ProcessTree::of(u32::MAX), Err(Error::NoSuchProcess(_))));
    let error = Child::spawn(Command::new("/no/such/program")).unwrap_err();
    assert!(matches!(error, Error::Io(error) if error.kind() == std::io::ErrorKind::NotFound));
}

#[test]
fn an_inbox_takes_whole_lines_and_skips_bad_ones() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events");
    let mut inbox = Inbox::create(&path).unwrap();
    let mut file = std::fs::File::options().append(true).open(&path).unwrap();
    let mut after = |text: &str, is_last| {
        file.write_all(text.as_bytes()).unwrap();
        let mut events = Vec::new();
        inbox.drain(is_last, |event| events.push(event));
        (events, inbox.skipped())
    };
    let stage = |name: &str| Event::Stage(name.to_owned());

    assert_eq!(after("\u{feff}{\"stage\": \"a\", \"epoch\": 3}\r\n\n{\"sta", false), (vec![stage("a")], 0));
    let huge = format!("{{\"stage\": \"{}\"}}", "x".repeat(200_000));
    let bad = ["oops", "[1]", r#"{"stage": 5}"#, r#"{"gpu_peak_bytes": -1}"#, r#"{"stag": "typo"}"#, &huge]
        .join("\n");
    assert_eq!(after(&format!("ge\": \"b\"}}\n{bad}\n"), false), (vec![stage("b")], 6));
    let (events, _) = after(r#"{"stage": "c", "gpu_peak_bytes": 1.5e3}"#, true);
    assert!(
        matches!(&events[..], [Event::Marks(marks), last] if marks.gpu_peak_bytes == Some(1500) && *last == stage("c"))
    );
}
