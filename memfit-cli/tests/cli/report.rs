//! `memfit report`, on logs that the tests write.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::Sandbox;

const HOSTILE: &str = "=cmd|<script>alert(\"x\")</script>\x1b[2J,\n";

fn log(rank: u64, gib: u64, stage: &str) -> String {
    let lines = [
        json!({"memfit_log": 1, "command": ["python", stage], "hostname": format!("node-{}", rank / 4), "rank": rank}),
        json!({"ms": 0, "event": {"limit": ["host", 16u64 << 30]}}),
        json!({"ms": 0, "host_bytes": 1024}),
        json!({"ms": 10, "event": {"stage": stage}}),
        json!({"ms": 1500, "host_bytes": gib << 30}),
        json!({"ms": 2000, "host_bytes": 2048}),
    ];
    lines.iter().map(|line| format!("{line}\n")).collect()
}

const END: &str = "{\"ms\":3000,\"event\":{\"end\":{\"exit_code\":0}}}\n";

#[test]
fn ranks_are_compared_and_the_outlier_named() {
    let sandbox = Sandbox::new();
    (0..8).for_each(|rank| {
        drop(sandbox.write(format!("r{rank}"), &(log(rank, if rank == 5 { 9 } else { 4 }, "fit") + END)))
    });
    let text = sandbox.run("report r7 r6 r5 r4 r3 r2 r1 r0").stdout;
    assert!(text.contains("node-1 rank 5 peaked at 9.00 GiB of host memory, against 4.00 GiB"), "{text}");
    assert!(text.lines().nth(1).unwrap().starts_with("node-0 rank 0"));

    let got = sandbox.run("report r4 r5 r6 --json").json();
    assert_eq!((&got["outliers"][0]["rank"], &got["runs"][2]["log"]), (&json!(5), &json!("r6")));
    assert_eq!(sandbox.run("report r0 r1 --json").json()["outliers"], Value::Array(vec![]));
}

#[test]
fn the_median_of_two_others_lies_between_them() {
    let sandbox = Sandbox::new();
    for (rank, gib) in [(0, 2), (1, 4), (2, 12)] {
        sandbox.write(format!("r{rank}"), &(log(rank, gib, "fit") + END));
    }
    let text = sandbox.run("report r0 r1 r2").stdout;
    assert!(text.contains("rank 2 peaked at 12.00 GiB of host memory, against 3.00 GiB"), "{text}");
    sandbox.run("report r0 --csv -").assert_error("/dev/stdout");
}

#[test]
fn the_sample_at_a_jobs_start_is_not_shown_as_its_mean() {
    let sandbox = Sandbox::new();
    let start = "{\"memfit_log\":1}\n{\"ms\":0,\"host_bytes\":1024}\n";
    let failed = END.replace("code\":0", "code\":1");
    sandbox.write("short", &format!("{start}{failed}"));
    sandbox.write("long", &format!("{start}{{\"ms\":1000,\"host_bytes\":3072}}\n{failed}"));
    let [short, long] = ["report short", "report long"].map(|line| sandbox.run(line).stdout);
    assert!(!short.contains("mean") && short.contains("host not measured"), "{short}");
    assert!(long.contains("mean 2 KiB") && long.contains("host 3 KiB"), "{long}");
}

#[test]
fn a_jobs_text_stays_text_everywhere() {
    let sandbox = Sandbox::new();
    sandbox.write("log", &log(0, 8, HOSTILE));
    let sandbox = sandbox.with("CLICOLOR_FORCE", "1");
    assert!(!sandbox.run("report log --csv out.csv --html out.html").stdout.contains("\x1b[2J"));
    assert_eq!(sandbox.run("report log --json").json()["stages"][1]["name"], HOSTILE);

    let page = std::fs::read_to_string(sandbox.folder.path().join("out.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http"));
    assert!(page.contains("<polyline") && page.contains("class=\"limit\""));
    let rows: Vec<csv::StringRecord> = csv::Reader::from_path(sandbox.folder.path().join("out.csv"))
        .unwrap()
        .records()
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows.len(), 3);
    let cell = format!("'{HOSTILE}").replace('\x1b', "\u{fffd}");
    assert_eq!(rows[1], vec!["log", "node-0", "0", "1.5", &cell, "8589934592", "", "", "", ""]);
}

#[test]
fn a_damaged_log_is_read_and_another_file_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("damaged", &(log(0, 4, "fit") + "\0\0\0\n" + END + "{\"ms\":4"));
    let outcome = sandbox.run("report damaged --json");
    assert_eq!(
        (&outcome.json()["samples"], outcome.stderr.as_str()),
        (&json!(3), "damaged: skipped 1 damaged line(s)\n")
    );

    sandbox.write("bare", "{\"memfit_log\":1}\n");
    assert!(sandbox.run("report bare --html bare.html").stdout.contains("Host     not measured"));
    sandbox.write("other", "epoch 1\n");
    sandbox.run("report other").assert_error("other: not a memfit log");
    sandbox.run("report missing").assert_error("cannot open missing");
}

#[test]
fn follow_shows_readings_until_the_job_ends() {
    let sandbox = Sandbox::new();
    let path = sandbox.write("log", &log(0, 4, "fit"));
    let mut memfit =
        sandbox.command().args(["report", "--follow", "log"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut text) = (BufReader::new(memfit.stdout.take().unwrap()), String::new());
    output.read_line(&mut text).unwrap();
    assert_eq!(text, "node-0 rank 0: 2.0 s, stage fit, host 2 KiB, GPU not measured\n");

    std::fs::File::options().append(true).open(path).unwrap().write_all(END.as_bytes()).unwrap();
    output.read_to_string(&mut text).unwrap();
    assert!(memfit.wait().unwrap().success() && text.contains("succeeded after 3.0 s"), "{text}");
}

#[cfg(target_os = "linux")]
#[test]
fn there_may_be_more_logs_than_open_files() {
    let sandbox = Sandbox::new();
    let log =
        |rank: u32| format!("{{\"memfit_log\":1,\"rank\":{rank}}}\n{{\"ms\":0,\"host_bytes\":{rank}}}\n");
    let logs = (0..1100).map(|rank| sandbox.write(format!("{rank}.jsonl"), &log(rank)));
    let output = sandbox.under(&["prlimit", "--nofile=64"]).args(["report", "--json"]).args(logs).output();
    assert_eq!(crate::Outcome::from(output.unwrap()).json()["runs"][1099]["host_peak_bytes"], 1099);
}
