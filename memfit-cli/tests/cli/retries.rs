//! `memfit run`: an OOM gets a retry wherever it shows, and never a status of 0.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::json;

use crate::batch::OOM;
use crate::hog::HOG;
use crate::{Outcome, Sandbox};

const MESSAGE: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB";

impl Sandbox {
    fn remembered(&self) -> Option<u64> {
        self.run("cache list --json").json()["entries"][0]["entry"]["batch"].as_u64()
    }
}

/// What Python's hook reports of a process that dies of an OOM, wherever its output goes.
fn uncaught() -> String {
    format!("echo '{}' >> $MEMFIT_EVENTS", json!({"exception": MESSAGE}))
}

#[test]
fn run_halves_until_the_job_runs_and_starts_there_next_time() {
    let sandbox = Sandbox::new();
    let run = |flags: &str| {
        let done = sandbox.with_batches(
            &format!("run --limit 1GiB {flags}"),
            &format!("[ $b -le 20 ] || {{ {OOM}; }}; echo $b"),
        );
        (done.status, done.stdout, sandbox.tried())
    };
    assert_eq!(run("--start 64"), (0, "16\n".into(), vec![64, 32, 16]));
    assert_eq!(run("").2, [16]);
    assert_eq!(run("--start 64 --no-cache --retry-window 0s"), (1, String::new(), vec![64]));
    assert_eq!(run("--start 64 --no-cache --min 30").2, [64, 32, 30]);
}

#[test]
fn run_passes_other_failures_through() {
    let sandbox = Sandbox::new();
    assert_eq!((sandbox.with_batches("run", "exit 7").status, sandbox.tried()), (7, vec![32]));
    let killed = sandbox.batch_command("run --start 4", "kill -9 $$").output().unwrap();
    assert_eq!((killed.status.signal(), sandbox.tried()), (Some(9), vec![32, 4]));
    let cudnn = "[ $b = 1 ] || { echo CUDNN_STATUS_NOT_SUPPORTED >&2; exit 1; }";
    assert_eq!((sandbox.with_batches("run --start 2", cudnn).status, sandbox.tried()), (0, vec![2, 1]));
}

#[test]
fn a_batch_that_is_named_wins_over_one_that_is_remembered() {
    let sandbox = Sandbox::new();
    let run = |most: &str, flags: &str| {
        sandbox.write("most", most);
        sandbox.with_batches(
            &format!("run --limit 1GiB {flags}"),
            &format!("[ $b -le $(cat most) ] || {{ {OOM}; }}"),
        );
        sandbox.tried()
    };
    assert_eq!(run("2", "--start 8"), [8, 4, 2]);
    assert_eq!([run("1000", "--start 8"), run("1000", "")], [[8], [8]]);
}

#[test]
fn an_oom_is_retried_wherever_it_shows_and_never_ends_with_0() {
    for failure in [
        format!("echo '{MESSAGE}'; exit 1"),
        format!("echo 'a warning' >&2; echo '{MESSAGE}'; exit 1"),
        format!("({OOM}) 2>&1 | tee log"),
        format!("({OOM}) | cat; echo finished"),
        format!("echo 'Loading checkpoint shards: 100%| 4/4' >&2; echo '{MESSAGE}'; seq 50; exit 1"),
        format!("{}; seq 100", uncaught()),
    ] {
        let (sandbox, script) = (Sandbox::new(), format!("[ $b -le 8 ] || {{ {failure}; }}"));
        let never = sandbox.with_batches("run --limit 1GiB --min 16", &script);
        assert_eq!(
            (never.status, sandbox.tried(), sandbox.remembered()),
            (1, vec![32, 16], None),
            "{never:?}"
        );
        let late = sandbox.with_batches("run --limit 1GiB --retry-window 0s", &script);
        assert_eq!((late.status, sandbox.tried()), (1, vec![32]), "{late:?}");
        let done = sandbox.with_batches("run --limit 1GiB", &script);
        assert_eq!(
            (done.status, sandbox.tried(), sandbox.remembered()),
            (0, vec![32, 16, 8], Some(8)),
            "{done:?}"
        );
    }
}

#[test]
fn a_job_that_lives_through_an_oom_is_left_alone_and_not_remembered() {
    for script in [
        format!("echo '{MESSAGE}'; seq 100"),
        "echo 'CUDA out of memory; retrying with a smaller batch'".to_owned(),
    ] {
        let sandbox = Sandbox::new();
        let done = sandbox.with_batches("run", &script);
        assert_eq!((done.status, sandbox.tried(), sandbox.remembered()), (0, vec![32], None), "{done:?}");
    }
}

#[test]
fn a_job_that_only_speaks_of_memory_has_succeeded() {
    for words in [
        "Generated: the old wizard had run out of memory",
        r#"{"id": 7, "title": "CUDA out of memory when fine-tuning", "label": "bug"}"#,
        "W: cudnn_status_not_supported",
        &format!("Trial 1 failed: {MESSAGE}\nTrial 2 finished\nBest: 0.95"),
    ] {
        let sandbox = Sandbox::new();
        let done = sandbox.with_batches("run", &format!("echo '{words}'"));
        assert_eq!((done.status, sandbox.tried()), (0, vec![32]), "{done:?}");
    }
}

#[test]
fn an_oom_while_loading_is_not_retried_and_is_still_no_success() {
    let sandbox = Sandbox::new();
    let loading = "echo 'Loading checkpoint shards:  25%| 1/4 [00:03<00:09]'; echo '  File \"m.py\", line 1, in from_pretrained'";
    let done = sandbox.with_batches("run", &format!("({loading}; echo '{MESSAGE}'; {}) | cat", uncaught()));
    assert_eq!((done.status, sandbox.tried()), (1, vec![32]), "{done:?}");
    assert!(done.stderr.contains("while the model was loading"), "{done:?}");
}

#[test]
fn a_rank_that_waits_for_a_dead_one_is_ended() {
    let sandbox = Sandbox::new();
    let script = format!("trap 'exit 0' TERM; [ $b -le 8 ] || {{ {}; sleep 600 & wait; }}", uncaught());
    let done = sandbox.with_batches("run --start 16", &script);
    assert_eq!((done.status, sandbox.tried()), (0, vec![16, 8]), "{done:?}");
}

#[test]
fn a_kernels_size_limit_is_a_batch_that_is_too_large() {
    let script =
        "[ $b -le 8 ] || { echo 'RuntimeError: input tensor must fit into 32-bit index math' >&2; exit 1; }";
    let sandbox = Sandbox::new();
    assert_eq!((sandbox.with_batches("run", script).status, sandbox.tried()), (0, vec![32, 16, 8]));
    let found = sandbox.with_batches("search --start 9", script);
    assert!(found.stdout == "8\n" && found.stderr.contains("too large for a kernel"), "{found:?}");
}

#[test]
fn a_job_that_passes_the_limit_is_retried_even_if_it_then_exits_with_0() {
    let sandbox = Sandbox::new();
    // The job stays within a tenth of the limit. Beyond that it has no grace, and so no chance to exit with 0.
    let script = format!("exec {} q +$b s300", HOG.display());
    let never = sandbox.with_batches("run --limit 100MiB --start 104 --min 104", &script);
    assert!(never.status != 0 && sandbox.remembered().is_none(), "{never:?}");
    let done = sandbox.with_batches("run --limit 100MiB --start 104", &script);
    assert_eq!((done.status, sandbox.remembered()), (0, Some(52)), "{done:?}");
}

#[test]
fn the_jobs_two_streams_stay_whole_and_apart_or_in_their_order() {
    let (sandbox, script) = (Sandbox::new(), "for i in $(seq 200); do echo out $i; echo err $i >&2; done");
    let lines = |names: &[&str]| -> String {
        (1..=200).flat_map(|number| names.iter().map(move |name| format!("{name} {number}\n"))).collect()
    };
    let apart: Outcome = sandbox.shell("run -q", script).output().unwrap().into();
    assert!(apart.stdout == lines(&["out"]) && apart.stderr.ends_with(&lines(&["err"])), "{apart:?}");
    let file = std::fs::File::create(sandbox.folder.path().join("both")).unwrap();
    sandbox.shell("run -q", script).stdout(file.try_clone().unwrap()).stderr(file).status().unwrap();
    assert!(sandbox.read("both").ends_with(&lines(&["out", "err"])));
}

#[test]
fn a_job_learns_that_its_reader_has_gone_or_its_disk_is_full() {
    let sandbox = Sandbox::new();
    let mut endless = sandbox.shell("run -q", "exec yes");
    let mut memfit = endless.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(memfit.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(memfit.wait().unwrap().signal(), Some(13));

    let full = || std::fs::File::options().write(true).open("/dev/full").unwrap();
    let done: Outcome = sandbox.shell("run -q", "echo result").stdout(full()).output().unwrap().into();
    assert!(done.status == 1 && done.stderr.contains("could not be written"), "{done:?}");
    let both = sandbox.shell("run -q", "echo result").stdout(full()).stderr(full()).status().unwrap();
    assert_eq!(both.code(), Some(1));
}
