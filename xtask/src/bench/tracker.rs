//! What tracking costs, how well it finds a peak, and how fast a long log is read.

use std::fs;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::harness::{Bench, Row, beside, median, shown, time};

const MIB: f64 = (1 << 20) as f64;
const WINDOW: Duration = Duration::from_secs(10);
/// Processes that share 256 MiB, and between them take and free some 35 MiB a hundred times a second.
const BUSY: &str = "import os, sys, time
count, shared, end = int(sys.argv[1]), b'x' * (256 << 20), time.time() + 13
for _ in range(count - 1):
    if not os.fork(): break
step = 0
while time.time() < end:
    step += 1; own = b'x' * ((33 + step % 8) << 20); time.sleep(count / 100)";
/// Four processes share so many MiB, and then one of them takes as much again for a moment.
const SPIKE: &str = "import os, sys, time
size = int(sys.argv[1]) << 20
shared = b'x' * size
for _ in range(3):
    if not os.fork(): time.sleep(4); os._exit(0)
time.sleep(2.3); own = b'x' * size; del own
for _ in range(3): os.wait()";

pub(super) fn rows(bench: &Bench) -> Result<Vec<Row>> {
    fs::write(bench.scratch.path().join("busy.py"), BUSY)?;
    fs::write(bench.scratch.path().join("spike.py"), SPIKE)?;
    let track = |count: u32| {
        cost(|| {
            bench.memfit(&format!(
                "track --quiet --interval 100ms --overwrite --log run.jsonl -- python3 busy.py {count}"
            ))
        })
    };
    let psrecord = |job: &str, interval: &str| {
        let mut command =
            bench.peer("psrecord", &format!("--include-children --log run.txt --interval {interval}"))?;
        command.arg(format!("exec python3 {job}"));
        Some(command)
    };
    let (usual, large) = (track(5)?, track(50)?);
    let theirs = bench
        .peers
        .as_ref()
        .map(|_| cost(|| psrecord("busy.py 5", "0.1").expect("there are peers")))
        .transpose()?;
    let their_peak =
        psrecord("spike.py 256", "1").map(|command| psrecord_peak(bench, command)).transpose()?;
    let size = |(_, bytes): (Duration, f64)| format!("{:.1} MiB", bytes / MIB);
    let named = |text: Option<String>| text.map(|text| format!("psrecord: {text}")).unwrap_or_default();
    Ok(vec![
        [
            "CPU time of `track` in 10 s, for 5 processes at 10 Hz".to_owned(),
            shown(usual.0),
            shown(large.0),
            theirs.map(|it| beside("psrecord", it.0, usual.0)).unwrap_or_default(),
        ],
        ["Its resident memory".to_owned(), size(usual), size(large), named(theirs.map(size))],
        [
            "The peak of 4 processes that share 256 MiB, with a spike of as much: 512 MiB and Python's own"
                .to_owned(),
            peak(bench, 256)?,
            peak(bench, 2560)?,
            named(their_peak),
        ],
        [
            "`report` on a million samples".to_owned(),
            report(bench, 1_000_000)?,
            report(bench, 10_000_000)?,
            String::new(),
        ],
    ])
}

/// The time on a CPU of all of a process's threads.
fn cpu_time(pid: u32) -> Result<Duration> {
    let times = fs::read_dir(format!("/proc/{pid}/task"))?
        .flatten()
        .filter_map(|task| fs::read_to_string(task.path().join("schedstat")).ok());
    Ok(times.filter_map(|text| text.split(' ').next()?.parse().ok()).map(Duration::from_nanos).sum())
}

/// A tracker's CPU time over the window, once it has started, and its peak resident bytes.
fn cost(tracker: impl Fn() -> Command) -> Result<(Duration, f64)> {
    let once = |_| {
        let mut tracker = tracker().spawn()?;
        std::thread::sleep(Duration::from_secs(2));
        let before = cpu_time(tracker.id())?;
        std::thread::sleep(WINDOW);
        let (cpu, status) = (
            cpu_time(tracker.id())?.saturating_sub(before),
            fs::read_to_string(format!("/proc/{}/status", tracker.id()))?,
        );
        tracker.wait()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok());
        Ok((cpu, 1024.0 * peak.context("the tracker ended early")?))
    };
    Ok(median((0..3).map(once).collect::<Result<_>>()?))
}

fn peak(bench: &Bench, mib: u32) -> Result<String> {
    time(1, bench.memfit(&format!("track --quiet --summary run.json -- python3 spike.py {mib}")))?;
    let summary: serde_json::Value =
        serde_json::from_slice(&fs::read(bench.scratch.path().join("run.json"))?)?;
    Ok(format!("{:.0} MiB", summary["host_peak_bytes"].as_f64().context("the summary has no peak")? / MIB))
}

/// The third column of its log is the resident size.
fn psrecord_peak(bench: &Bench, command: Command) -> Result<String> {
    time(1, command)?;
    let log = fs::read_to_string(bench.scratch.path().join("run.txt"))?;
    let peak = log.lines().filter_map(|line| line.split_whitespace().nth(2)?.parse().ok()).reduce(f64::max);
    Ok(format!("{:.0} MiB", peak.context("psrecord logged nothing")?))
}

fn report(bench: &Bench, samples: u64) -> Result<String> {
    let mut log = BufWriter::new(fs::File::create(bench.scratch.path().join("long.jsonl"))?);
    writeln!(log, r#"{{"memfit_log":1}}"#)?;
    for n in 0..samples {
        writeln!(
            log,
            r#"{{"ms":{},"host_bytes":{},"gpu_bytes":{}}}"#,
            n * 100,
            (8 << 30) + n % 977 * 4096,
            (20 << 30) + n
        )?;
    }
    log.flush()?;
    Ok(shown(time(3, bench.memfit("report long.jsonl"))?))
}
