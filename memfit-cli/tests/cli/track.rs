//! `memfit track`, on real processes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::hog::{HOG, eventually, is_about};
use crate::signals::start_ignoring;
use crate::{Outcome, Sandbox};

impl Sandbox {
    pub(crate) fn track(&self, flags: &str, job: &[&str]) -> Command {
        let mut command = self.command();
        command
            .env("PATH", "/usr/bin:/bin")
            .args(["track", "--summary", "summary.json"])
            .args(flags.split_whitespace())
            .arg("--")
            .args(job);
        command
    }

    pub(crate) fn track_hog(&self, flags: &str, script: &str) -> Command {
        let mut command = self.track(flags, &[HOG.to_str().unwrap()]);
        command.args(script.split(' '));
        command
    }

    pub(crate) fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    pub(crate) fn summary(&self) -> Value {
        serde_json::from_str(&self.read("summary.json")).unwrap()
    }
}

/// Starts a command, and returns with the first line that it prints.
pub(crate) fn until_first_line(mut command: Command) -> (Child, String) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, line)
}

pub(crate) fn kill(signal: &str, pid: impl ToString) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", pid.to_string())])
            .status()
            .unwrap()
            .success()
    );
}

pub(crate) fn is_running(pid: impl ToString) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.to_string()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn streams_and_the_status_pass_through() {
    let sandbox = Sandbox::new();
    for flags in ["--quiet", "--quiet --capture"] {
        let mut command = sandbox.track(flags, &["sh", "-c", r"cat; printf 'e\377\r' >&2; exit 7"]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"in\xff\x1b[1m").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..], &output.stderr[..]),
            (Some(7), &b"in\xff\x1b[1m"[..], &b"e\xff\r"[..])
        );
        assert_eq!(
            (&sandbox.summary()["exit_code"], &sandbox.summary()["cause"]),
            (&json!(7), &json!("not_oom"))
        );
    }
}

#[test]
fn a_job_that_a_signal_ends_is_seen_to_end_that_way() {
    let sandbox = Sandbox::new();
    let status = |signal: &str| {
        sandbox.track("", &["sh", "-c", &format!("ulimit -c 0; kill -{signal} $$")]).output().unwrap().status
    };
    assert_eq!(
        [status("KILL").signal(), status("INT").signal(), status("SEGV").code()],
        [Some(9), Some(2), Some(139)]
    );
    assert_eq!((&sandbox.summary()["signal"], &sandbox.summary()["exit_code"]), (&json!(11), &json!(null)));
}

#[test]
fn a_signal_to_memfit_goes_to_the_job() {
    let sandbox = Sandbox::new();
    for signal in ["TERM", "INT", "USR1"] {
        let script =
            format!("trap 'exit 42' {signal}; echo ready; for _ in $(seq 1500); do sleep 0.02; done");
        let (mut memfit, _) =
            until_first_line(sandbox.track("--log log --overwrite", &["sh", "-c", &script]));
        eventually(|| sandbox.read("log").contains("host_bytes"));
        kill(signal, memfit.id());
        assert_eq!(memfit.wait().unwrap().code(), Some(42), "{signal}");
    }
}

#[test]
fn a_signal_that_memfit_is_told_to_ignore_is_ignored_by_the_job() {
    let sandbox = Sandbox::new();
    let hang_up = |ignored| {
        let mut command = sandbox.track("", &["sh", "-c", "kill -HUP $$; exit 7"]);
        start_ignoring(&mut command, ignored);
        command.output().unwrap().status
    };
    assert_eq!((hang_up(&[libc::SIGHUP]).code(), hang_up(&[]).signal()), (Some(7), Some(libc::SIGHUP)));
}

#[test]
fn killing_memfit_leaves_the_job_and_a_readable_log() {
    let sandbox = Sandbox::new().with("TMPDIR", ".");
    let (mut memfit, job) =
        until_first_line(sandbox.track("--interval 10ms --log log", &["sh", "-c", "echo $$; exec sleep 60"]));
    eventually(|| sandbox.read("log").matches("host_bytes").count() > 10);
    memfit.kill().and_then(|()| memfit.wait()).unwrap();
    let report = sandbox.run("report log --json").json();
    assert!(report["samples"].as_u64() >= Some(10) && report["finished"] == false && is_running(&job));
    kill("KILL", job);
}

#[test]
fn stages_get_their_own_peaks_however_rare_the_samples() {
    let sandbox = Sandbox::new();
    let script = r#"@{"stage":"load"} s100 +40 @{"stage":"fit"} s100 +100 - @{"gpu_peak_bytes":123} @oops @oops @{"stage":"save"} s100 x3"#;
    let outcome = Outcome::from(sandbox.track_hog("--interval 1h --log log", script).output().unwrap());
    let summary = sandbox.summary();
    let stages: Vec<(&str, Option<u64>)> = summary["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stage| (stage["name"].as_str().unwrap(), stage["host_peak_bytes"].as_u64()))
        .collect();
    let [.., ("load", load), ("fit", fit), ("save", save)] = stages[..] else { panic!("{stages:?}") };
    assert!(is_about(load, 40) && is_about(fit, 140) && is_about(save, 40), "{stages:?}");
    assert_eq!((&summary["host_peak_stage"], &summary["gpu_peak_bytes"]), (&json!("fit"), &json!(123)));
    assert_eq!(outcome.stderr.matches("skipping lines").count(), 1);
    assert!(
        outcome.stderr.contains("failed with status 3")
            && outcome.stderr.contains("Last     stage save, host 4"),
        "{}",
        outcome.stderr
    );

    assert_eq!(sandbox.run("report log --json").json(), summary);
    assert!(outcome.stderr.ends_with(&sandbox.run("report log").stdout));
}

#[test]
fn the_limit_ends_the_whole_tree_and_says_why() {
    let sandbox = Sandbox::new();
    // The output is whole only once every process has let go of the pipes.
    let output =
        sandbox.track_hog("--interval 10ms --limit 100MiB --grace 100ms", "t f3 ; +40 S").output().unwrap();
    assert_eq!(output.status.signal(), Some(9));
    assert!(
        String::from_utf8(output.stderr).unwrap().contains("Host memory passed --limit, so memfit ended")
    );
    assert_eq!(
        (&sandbox.summary()["cause"], &sandbox.summary()["host_limit_bytes"]),
        (&json!("host_oom"), &json!(100 << 20))
    );

    assert!(
        sandbox
            .track_hog("--interval 10ms --limit 100MiB", "+64 f3 s300 x0 ; s200")
            .output()
            .unwrap()
            .status
            .success()
    );
}

#[test]
fn alerts_run_their_command_off_the_jobs_output() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command();
    command.args([
        "track",
        "--interval",
        "10ms",
        "--limit",
        "200MiB",
        "--alert",
        "host=25%,gpu=1KiB",
        "--on-alert",
        "echo \"$MEMFIT_ALERT_MEMORY!\"",
        "--",
    ]);
    let outcome = Outcome::from(
        command.arg(&*HOG).args(["+64", "s300", r#"@{"gpu_peak_bytes":2048}"#]).output().unwrap(),
    );
    assert_eq!((outcome.status, outcome.stdout.as_str()), (0, ""));
    assert_eq!(
        ["host!\n", "gpu!\n"].map(|line| outcome.stderr.matches(line).count()),
        [1, 1],
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("above the threshold of 50 MiB"));
}

#[test]
fn capture_shows_the_end_of_a_failure() {
    let sandbox = Sandbox::new();
    let script = r"seq 50000 >&2; printf '10%%\r\033[31m99%%\033[0m\nboom\n' >&2; exit 1";
    let outcome = Outcome::from(sandbox.track("--capture", &["sh", "-c", script]).output().unwrap());
    assert!(outcome.stderr.starts_with(&(1..=50_000).map(|line| format!("{line}\n")).collect::<String>()));
    assert!(sandbox.summary()["stderr_tail"].as_str().unwrap().ends_with("\n50000\n99%\nboom"));
}

#[test]
fn a_running_process_can_be_watched_and_is_left_alone() {
    let sandbox = Sandbox::new();
    let mut hog = Command::new(&*HOG);
    hog.args(["+64", "r", "S"]);
    let (mut hog, _) = until_first_line(hog);
    for log in ["interrupted", "outlived"] {
        let line =
            format!("track --interval 10ms --quiet --summary summary.json --log {log} --pid {}", hog.id());
        let mut memfit = sandbox.command().args(line.split(' ')).spawn().unwrap();
        eventually(|| sandbox.read(log).contains("host_bytes"));
        assert!(is_running(hog.id()));
        kill("TERM", if log == "interrupted" { memfit.id() } else { hog.id() });
        assert!(
            memfit.wait().unwrap().success() && is_about(sandbox.summary()["host_peak_bytes"].as_u64(), 64)
        );
    }
    hog.wait().unwrap();
}

#[test]
fn files_are_named_by_host_and_rank_and_no_log_is_lost() {
    let sandbox = Sandbox::new().with("SLURM_PROCID", "5").with("PATH", "/usr/bin:/bin");
    let line = "track --log run-{host}-{rank}.jsonl -- true";
    assert_eq!(sandbox.run(line).status, 0);
    let name =
        format!("run-{}-5.jsonl", std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
    let log = sandbox.read(&name);
    sandbox.run(line).assert_error("that file exists");
    sandbox.run(&format!("track --summary {name} -- true")).assert_error("is a run's log");
    sandbox.run(&format!("report {name} --csv {name}")).assert_error("is a run's log");
    assert_eq!(sandbox.run(&format!("track --overwrite --log {name} -- no-such-program")).status, 127);
    assert!(log.contains("\"rank\":5") && sandbox.read(&name) == log);
}

#[test]
fn a_mistake_is_caught_before_the_job_runs() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    let cases = [
        ("--log missing/log", "--log missing/log: cannot write"),
        ("--summary missing/file", "--summary missing/file: cannot write"),
        ("--prometheus .", "that is a folder"),
        ("--log a --summary ./a", "named for two outputs"),
        ("--interval 5", "give a time with a unit"),
        ("--interval 0s", "from 1ms to 24h"),
        ("--alert 80%", "give host= or gpu="),
        ("--alert host=120%", "0% to 100%"),
        ("--alert host=1GiB,host=2GiB", "more than one level"),
        ("--on-alert true", "--alert"),
        ("--limit 0", "would end any job"),
        ("--device 3", "there is no --device 3"),
        ("--pid 1", "cannot be used with"),
    ];
    for (flags, words) in cases {
        sandbox.run(&format!("track {flags} -- touch ran")).assert_error(words);
    }
    sandbox.run("track --pid 4294967295").assert_error("no process has the id");
    let missing = sandbox.run("track --log log -- no-such-program");
    assert!(missing.status == 127 && missing.stderr.contains("cannot run \"no-such-program\""));
    assert_eq!(std::fs::read_dir(&sandbox.folder).unwrap().count(), 0);
}

#[test]
fn a_fault_in_tracking_never_fails_the_job() {
    let sandbox = Sandbox::new().with("TMPDIR", "/no/such/folder");
    let mut limited = Command::new("sh");
    let memfit = sandbox.track("", &[]);
    limited
        .envs(memfit.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(&sandbox.folder);
    limited
        .args(["-c", "ulimit -f 1; exec \"$0\" track --interval 1ms --log log -- sleep 0.5"])
        .arg(memfit.get_program());
    let outcome = Outcome::from(limited.output().unwrap());
    assert!(
        outcome.status == 0
            && outcome.stderr.contains("check TMPDIR")
            && outcome.stderr.contains("the log is incomplete"),
        "{outcome:?}"
    );
    assert!(sandbox.run("report log --json").json()["samples"].as_u64() > Some(3));
}

#[test]
fn the_prometheus_file_is_kept_up_to_date() {
    let sandbox = Sandbox::new();
    let (mut memfit, _) =
        until_first_line(sandbox.track_hog("--prometheus job.prom", r#"@{"stage":"a\"b\\c\nd"} r S"#));
    eventually(|| sandbox.read("job.prom").contains(r#",stage="a\"b\\c d"} 1"#));
    let value = |name: &str| {
        sandbox
            .read("job.prom")
            .lines()
            .find_map(|line| line.strip_prefix(name)?.rsplit(' ').next()?.parse::<u64>().ok())
    };
    assert!(
        value("memfit_running{") == Some(1)
            && value("memfit_host_bytes{") > Some(0)
            && value("memfit_gpu_peak_bytes{").is_none()
    );
    kill("TERM", memfit.id());
    memfit.wait().unwrap();
    assert_eq!((value("memfit_running{"), value("memfit_host_bytes{")), (Some(0), None));
}

#[cfg(feature = "cuda")]
#[test]
fn the_drivers_figure_is_for_the_jobs_own_processes_on_the_busiest_card() {
    use crate::stand_in::{self, RTX_3060, RTX_4090};

    let cards = [
        format!("{RTX_4090}, .bytes_each = MIB(3000)"),
        format!("{RTX_3060}, .processes = 2, .bytes_each = MIB(9000)"),
    ];
    let script = "until grep -q 'gpu_byte[s]' log; do echo $$ > first-pid; sleep 0.05; done";
    for (flags, mib, total) in [("", 9000, 12_288), ("--device 0", 3000, 24_564)] {
        let sandbox = Sandbox::new();
        let folder = sandbox.folder.path().to_str().unwrap().to_owned();
        stand_in::build(folder.as_ref(), &[&cards[0], &cards[1]], &["FIRST_PID_FILE=\"first-pid\""]);
        let sandbox = sandbox.with("LD_LIBRARY_PATH", &folder).with("CUDA_VISIBLE_DEVICES", "0,1");
        assert!(
            sandbox
                .track(&format!("--interval 10ms --log log {flags}"), &["timeout", "60", "sh", "-c", script])
                .output()
                .unwrap()
                .status
                .success()
        );
        let summary = sandbox.summary();
        assert_eq!(
            [&summary["gpu_driver_peak_bytes"], &summary["gpu_limit_bytes"]],
            [&json!(mib * (1u64 << 20)), &json!(total * (1u64 << 20))]
        );
    }
}

#[test]
fn a_launchers_rank_wins_over_that_of_the_batch_script() {
    for variable in ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK"] {
        let sandbox = Sandbox::new().with("SLURM_PROCID", "0").with(variable, "3");
        assert!(sandbox.track("--log run-{rank}", &["true"]).output().unwrap().status.success());
        assert!(sandbox.read("run-3").contains("\"rank\":3"), "{variable}");
    }
}

#[test]
fn a_pool_that_is_taken_ahead_raises_no_alert_until_it_is_used() {
    let sandbox = Sandbox::new();
    let alerts = |marks: &[(u64, u64)]| {
        let events = marks
            .iter()
            .map(|(peak, pool)| format!(r#"@{{"gpu_peak_bytes":{peak},"gpu_reserved_bytes":{pool}}}"#));
        sandbox.track_hog("--alert gpu=500B", &events.collect::<Vec<_>>().join(" ")).output().unwrap();
        let alerts = sandbox.summary()["alerts"].as_array().unwrap().clone();
        alerts.iter().map(|alert| alert["level_bytes"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(alerts(&[(0, 0), (10, 750), (400, 750), (600, 750)]), [600]);
    assert_eq!(alerts(&[(10, 30), (200, 750)]), [750], "a pool that grows on demand counts whole");
}
