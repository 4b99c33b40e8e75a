//! `memfit search`, `cache` and `diagnose`, on real processes.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::hog::{HOG, eventually};
use crate::track::{is_running, kill};
use crate::{Outcome, Sandbox};

pub(crate) const CARD: &str = "--gpu 1000B --overhead 0";
pub(crate) const OOM: &str = "echo 'RuntimeError: CUDA out of memory.' >&2; exit 1";

/// A job whose peak on a card of 1000 B is this formula of the batch `b`.
pub(crate) fn curve(formula: &str) -> String {
    format!(
        r#"p=$(({formula})); [ $p -le 1000 ] || {{ {OOM}; }}; echo "{{\"gpu_peak_bytes\": $p}}" >> $MEMFIT_EVENTS"#
    )
}

impl Sandbox {
    /// The script gets the batch as `$b`, and each one is noted in the file `tried`, so trials get no protection.
    pub(crate) fn batch_command(&self, line: &str, script: &str) -> Command {
        let line = line.replacen("search", "search --protect none", 1);
        self.shell(&line, &format!("b={{batch}}; echo $b >> tried; {script}"))
    }

    pub(crate) fn with_batches(&self, line: &str, script: &str) -> Outcome {
        self.write("tried", "");
        self.batch_command(line, script).output().unwrap().into()
    }

    pub(crate) fn tried(&self) -> Vec<u64> {
        self.read("tried").lines().map(|line| line.parse().unwrap()).collect()
    }
}

pub(crate) fn search(flags: &str, script: &str) -> Outcome {
    Sandbox::new().with_batches(&format!("search {CARD} {flags}"), script)
}

fn outcomes(found: &Value) -> Vec<&str> {
    found["trials"].as_array().unwrap().iter().map(|trial| trial["outcome"].as_str().unwrap()).collect()
}

#[test]
fn only_the_batch_goes_to_standard_output_and_it_keeps_headroom() {
    let found = search("", &format!("echo noise; {}", curve("100 + 10 * b")));
    assert_eq!((found.status, found.stdout.as_str()), (0, "85\n"));
    assert!(found.stderr.contains("over the budget") && !found.stderr.contains("noise"), "{found:?}");
    let global = search("--global-batch 256 --json", &curve("100 + 10 * b")).json();
    assert_eq!((&global["batch"], &global["accumulate"]), (&json!(64), &json!(4)));
}

#[test]
fn both_of_otxs_goals_work() {
    for (flags, formula, answer) in [
        ("--goal decrease --start 16", "b", "16\n"),
        ("--goal decrease --start 64 --max 20", "5", "20\n"),
        ("--goal decrease --start 64", "900 * b", "1\n"),
        ("--goal big-enough --start 500 --max 300", "5", "300\n"),
        ("--goal big-enough --max 300", "5", "300\n"),
        ("--goal big-enough --max 100", "11 * b", "75\n"),
        ("--goal big-enough --max 100 --drop-last", "11 * b", "50\n"),
        ("--goal big-enough --max 100", "900 * b", ""),
    ] {
        let found = search(flags, &curve(formula));
        assert_eq!((found.stdout.as_str(), found.status), (answer, i32::from(answer.is_empty())), "{flags}");
    }
}

#[test]
fn an_unrelated_failure_shows_its_error_and_the_best_so_far() {
    let script = "[ $b -le 8 ] || { echo 'KeyError: label' >&2; exit 3; }";
    search("", script).assert_error("KeyError: label");
    search("", script).assert_error("The best so far is 8");
    search("", "echo 'Unexpected bus error encountered in worker' >&2; exit 1").assert_error("--shm-size");
    assert_eq!(search("--pattern gpu_oom=label", script).stdout, "8\n");
}

#[test]
fn a_kill_and_a_hang_above_a_batch_that_ran_are_doubtful() {
    for ending in ["kill -9 $$", "sleep 60"] {
        let found =
            search("--start 1 --max 2 --timeout 2s --json", &format!("[ $b = 1 ] || {ending}")).json();
        assert_eq!((&found["batch"], outcomes(&found)), (&json!(1), vec!["fits", "doubtful"]));
    }
    search("--timeout 100ms", "sleep 60").assert_error("--trial-time");
}

#[test]
fn a_trial_can_end_by_time_or_by_saying_so_and_leaves_no_process() {
    let sandbox = Sandbox::new();
    let daemon = "(trap '' TERM; setsid sleep 60 & echo $! > pid); echo $MEMFIT_TRIAL $MEMFIT_BATCH > seen";
    for (flags, ending) in [
        ("", "true"),
        ("--trial-time 1s", "sleep 60"),
        ("", r#"echo '{"done": true}' >> $MEMFIT_EVENTS; sleep 60"#),
    ] {
        let found = sandbox.with_batches(&format!("search --max 1 {flags}"), &format!("{daemon}; {ending}"));
        assert_eq!((found.stdout.as_str(), sandbox.read("seen").as_str()), ("1\n", "1 1\n"));
        assert!(!is_running(sandbox.read("pid").trim()));
    }
}

#[test]
fn an_interrupt_ends_the_trial_and_the_search() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.batch_command("search", "trap '' INT TERM; sleep 60 & echo $! > pid; wait");
    let mut memfit = command.stderr(Stdio::null()).spawn().unwrap();
    eventually(|| sandbox.read("pid").ends_with('\n'));
    kill("TERM", memfit.id());
    assert_eq!((memfit.wait().unwrap().signal(), sandbox.tried()), (Some(15), vec![8]));
    assert!(!is_running(sandbox.read("pid").trim()));
}

#[test]
fn host_memory_is_searched_under_a_limit() {
    let script = format!("exec {} +$((b * 10))", HOG.display());
    let found = Sandbox::new().with_batches("search --limit 100MiB --start 2", &script);
    assert_eq!(found.stdout, "9\n", "{found:?}");
}

#[test]
fn a_remembered_answer_is_tried_once_and_dropped_if_the_job_has_changed() {
    let sandbox = Sandbox::new();
    let answer = |each: &str| {
        sandbox.write("each", each);
        sandbox.with_batches(&format!("search {CARD} --limit 1GiB"), &curve("b * $(cat each)")).stdout
    };
    assert_eq!(answer("10"), "95\n");
    assert_eq!((answer("10"), sandbox.tried()), ("95\n".to_owned(), vec![95]));
    assert_eq!([answer("20"), answer("5")], ["47\n", "190\n"]);
    assert_eq!(sandbox.run("cache list --json").json()["entries"][0]["entry"]["batch"], 190);

    sandbox.write(".cache/memfit/batches.json", "{");
    assert!(sandbox.run("cache list").stderr.contains("set aside"));
    answer("5");
    assert_eq!(sandbox.run("cache clear").stdout, "Forgot 1 batch.\n");
    assert_eq!(sandbox.run("cache list --json").json()["entries"], json!([]));
}

#[test]
fn another_search_begins_with_the_remembered_batch_unless_a_start_is_given() {
    let sandbox = Sandbox::new();
    let first_trial = |flags: &str| {
        sandbox.with_batches(&format!("search {CARD} --limit 1GiB {flags}"), &curve("10 * b"));
        sandbox.tried()[0]
    };
    assert_eq!(first_trial(""), 8);
    assert_eq!(first_trial("--max 200"), 95);
    assert_eq!(first_trial("--max 300 --start 4"), 4);
}

#[test]
fn the_caches_table_lines_up_around_wide_characters() {
    let sandbox = Sandbox::new();
    let entries = ["/模型", "/abcd"].map(|folder| json!({"name": "train", "folder": folder, "batch": 1}));
    sandbox.write(".cache/memfit/batches.json", &json!({"memfit_cache": 1, "entries": entries}).to_string());
    let table = sandbox.run("cache list").stdout;
    assert!(table.contains("/模型   train") && table.contains("/abcd   train"), "{table}");
}

#[test]
fn a_trial_gets_the_python_sources_and_no_bytecode() {
    let sandbox = Sandbox::new();
    sandbox.with_batches("search --max 1", "find $PYTHONPATH/.. -type f > files");
    let files = sandbox.read("files");
    assert!(files.contains("hook/sitecustomize.py") && files.contains("_rehearsal/__init__.py"), "{files}");
    assert!(files.lines().all(|file| file.ends_with(".py")), "{files}");
}

#[test]
fn a_command_that_cannot_work_is_refused_before_any_trial() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    sandbox.run("search -- true").assert_error("has no {batch}");
    sandbox.run("run -- true").assert_error("has no {batch}");
    sandbox.run("search --protect none -- ./missing {batch}").assert_error("cannot run \"./missing\"");
    sandbox.run("search python job.py {batch}").assert_error("put -- before the job's command");
    sandbox.write("job.py", "");
    sandbox.run("search --protect none -- job.py {batch}").assert_error("use: python job.py");
    sandbox.run("search --min 9 --max 8 -- true {batch}").assert_error("--min 9 is above --max 8");
    sandbox.write("job.sh", "[ $MEMFIT_BATCH -le 5 ] || { echo MemoryError; exit 1; }");
    assert_eq!(sandbox.run("search --protect none -- sh job.sh").stdout, "5\n");
}

#[test]
fn track_report_and_diagnose_give_the_same_cause() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    let script = "echo 'CUDA out of memory. Tried to allocate 2.00 GiB' >&2; seq 5000 >&2; exit 1";
    let tracked = sandbox.run_words(["track", "--capture", "--log", "log", "--", "sh", "-c", script]);
    sandbox.write("stderr", &tracked.stderr);
    assert!(tracked.stderr.contains("The GPU ran out of memory. The request was for 2.00 GiB."));
    // An editor may drop the last newline, and the last line is the one that tells how the job ended.
    sandbox.write("saved", std::fs::read_to_string(sandbox.folder.path().join("log")).unwrap().trim_end());
    for line in
        ["report log --json", "diagnose log --json", "diagnose saved --json", "diagnose stderr --json"]
    {
        assert_eq!(sandbox.run(line).json()["cause"], "gpu_oom", "{line}");
    }
    assert_eq!(sandbox.run("diagnose stderr --json --exit-code 0").json()["cause"], "not_oom");
    sandbox.run("diagnose missing").assert_error("cannot read missing");
}
