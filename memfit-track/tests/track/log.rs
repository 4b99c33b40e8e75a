//! The log's format, and what is left of one after a crash.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use memfit_track::{Error, Event, LogReader, LogWriter, Memory, Results, Run, Tracker};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A log of format 1 with every kind of line. It must open whole in every later release.
const FORMAT_1: &str = include_str!("log-1.jsonl");

/// A file on a disk with so many bytes of room.
#[derive(Clone)]
struct Disk(Arc<Mutex<(Vec<u8>, usize)>>);

impl Disk {
    fn with_room(room: usize) -> Self {
        Self(Arc::new(Mutex::new((Vec::new(), room))))
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().0.clone()
    }
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (file, room) = &mut *self.0.lock().unwrap();
        let length = bytes.len().min(*room - file.len());
        file.extend(&bytes[..length]);
        if length == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(length) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read(bytes: &[u8]) -> Result<(Results, u64), Error> {
    let mut reader = LogReader::new(bytes)?;
    Ok((reader.results()?, reader.skipped()))
}

#[test]
fn format_1_opens_whole() {
    let (results, skipped) = read(FORMAT_1.as_bytes()).unwrap();
    assert_eq!(
        (skipped, results.sample_count(), results.alert_count(), results.events().count()),
        (0, 3, 1, 2)
    );
    assert_eq!((results.run().rank, results.run().hostname.as_deref()), (Some(3), Some("node-a")));
    assert_eq!(
        [results.peak(Memory::Host), results.peak(Memory::Gpu), results.limit(Memory::Host)],
        [3 << 30, 8 << 30, 4 << 30].map(Some)
    );
    assert_eq!(
        (results.stages().peak(Memory::Gpu), results.exception()),
        (Some((6 << 30, "train")), Some("MemoryError"))
    );
    assert_eq!(results.ending().unwrap().exit_code, Some(1));
}

#[test]
fn the_writer_writes_format_1() {
    let (disk, mut reader) = (Disk::with_room(usize::MAX), LogReader::new(FORMAT_1.as_bytes()).unwrap());
    let mut writer = LogWriter::new(disk.clone(), reader.run().clone()).unwrap();
    while let Some(record) = reader.next_record().unwrap() {
        writer.write(&record).unwrap();
    }
    assert_eq!(String::from_utf8(disk.bytes()).unwrap(), FORMAT_1);
}

#[test]
fn a_log_that_an_editor_saved_is_the_same_log() {
    let want = read(FORMAT_1.as_bytes()).unwrap();
    for text in
        [format!("\u{feff}{FORMAT_1}"), FORMAT_1.replace('\n', "\r\n\r\n"), FORMAT_1.trim_end().to_owned()]
    {
        assert_eq!(read(text.as_bytes()).unwrap(), want);
    }
}

#[test]
fn other_files_and_later_formats_are_refused() {
    for text in ["", "hello\n", "{\"ms\":0}\n", "[]\n"] {
        assert!(matches!(read(text.as_bytes()), Err(Error::NotALog)), "{text}");
    }
    assert!(matches!(read(b"{\"memfit_log\":2,\"command\":7}\n"), Err(Error::NewerLog(2))));
}

#[test]
fn a_log_gives_back_the_trackers_own_results() {
    let disk = Disk::with_room(usize::MAX);
    let tracker = Tracker::builder().log(LogWriter::new(disk.clone(), Run::default()).unwrap()).build();
    tracker.set_threshold(Memory::Host, Some(1));
    tracker.start().unwrap();
    tracker.stage("a \"name\"\non two lines");
    let results = tracker.stop();
    assert_eq!(read(&disk.bytes()).unwrap(), (results, 0));
}

#[test]
fn a_full_disk_costs_only_the_lines_that_did_not_fit() {
    let disk = Disk::with_room(200);
    let tracker = Tracker::builder().log(LogWriter::new(disk.clone(), Run::default()).unwrap()).build();
    (0..10).for_each(|step| tracker.stage(&step.to_string()));
    disk.0.lock().unwrap().1 = usize::MAX;
    tracker.stage("later");

    let results = tracker.results();
    assert_eq!(results.stages().all().len(), 11);
    assert!(
        matches!(&results.events().collect::<Vec<_>>()[..], [(_, Event::Note(text))] if text.contains("incomplete"))
    );
    let (logged, skipped) = read(&disk.bytes()).unwrap();
    assert_eq!(
        (logged.stage_starts().map(|(_, name)| name).collect::<Vec<_>>(), skipped),
        (vec!["0", "1", "2", "later"], 1)
    );
}

#[test]
fn a_log_cut_anywhere_is_read_to_its_last_whole_line() {
    for cut in FORMAT_1.find('\n').unwrap() + 1..FORMAT_1.len() {
        let whole_lines = &FORMAT_1[..=FORMAT_1[..=cut].rfind('\n').unwrap()];
        assert_eq!(
            read(&FORMAT_1.as_bytes()[..cut]).unwrap(),
            read(whole_lines.as_bytes()).unwrap(),
            "cut at {cut}"
        );
    }
}

fn odd_text() -> impl Strategy<Value = String> {
    let known = ["0", "-1", "1e308", "0.5", "null", "true", "[]", "18446744073709551615", r#""\u001b[2J""#];
    prop_oneof![
        prop::sample::select(known.to_vec()).prop_map(str::to_owned),
        any::<u64>().prop_map(|it| it.to_string()),
        ".*"
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fuzz_any_numbers_in_a_log_give_results(edits in prop::collection::vec((any::<prop::sample::Index>(), odd_text()), 1..6)) {
        let mut pieces: Vec<String> = FORMAT_1.split_inclusive([':', ',', '}']).map(str::to_owned).collect();
        for (index, text) in edits {
            let piece = index.get_mut(&mut pieces);
            *piece = text + &piece.chars().last().map(String::from).unwrap_or_default();
        }
        if let Ok((results, _)) = read(pieces.concat().as_bytes()) {
            let statistics = Memory::BOTH.into_iter().filter_map(|memory| results.statistics(memory));
            prop_assert!(statistics.into_iter().all(|it| it.mean() <= it.peak && it.last <= it.peak));
            prop_assert!(results.steady_growth(Memory::Host).is_none_or(|growth| growth.bytes_per_second > 0.0));
            prop_assert!(!results.stages().to_string().contains('\x1b'));
        }
    }

    #[cfg(all(feature = "supervise", target_os = "linux"))]
    #[test]
    fn fuzz_no_line_from_a_job_hides_the_next(
        field in prop::sample::select(&["stage", "gpu_peak_bytes", "gpu_reserved_bytes", "done", "note", "exception"][..]),
        value in odd_text(),
        noise: Vec<u8>,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut last) = (folder.path().join("events"), None);
        let mut inbox = memfit_track::supervise::Inbox::create(&path).unwrap();
        let lines = format!("\n{{\"{field}\": {value}}}\n{{\"stage\": \"last\"}}");
        std::fs::write(path, [&noise, lines.as_bytes()].concat()).unwrap();
        inbox.drain(true, |event| last = Some(event));
        prop_assert_eq!(last, Some(memfit_track::Event::Stage("last".into())));
    }

    #[test]
    fn a_damaged_byte_costs_at_most_two_lines(place in FORMAT_1.find('\n').unwrap() + 1..FORMAT_1.len(), byte: u8) {
        let mut bytes = FORMAT_1.as_bytes().to_vec();
        bytes[place] = byte;
        let mut reader = LogReader::new(bytes.as_slice()).unwrap();
        prop_assert!(std::iter::from_fn(|| reader.next_record().unwrap()).count() >= FORMAT_1.lines().count() - 3);
    }
}
