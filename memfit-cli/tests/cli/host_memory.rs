//! Host memory is what the kernel would kill for, and `--limit` holds a job to it.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use crate::hog::{HOG, eventually, is_about};
use crate::track::{is_running, kill, until_first_line};
use crate::{Outcome, Sandbox};

const MIB: u64 = 1 << 20;

impl Sandbox {
    /// Tracks a shell line, which has the hog as `$HOG`, and returns the status that a shell would see.
    fn track_line(&self, flags: &str, line: &str) -> i32 {
        let status = self.track(flags, &["sh", "-c", line]).env("HOG", &*HOG).output().unwrap().status;
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    fn host_peak(&self) -> Option<u64> {
        self.summary()["host_peak_bytes"].as_u64()
    }

    #[track_caller]
    fn assert_ended_by_limit(&self, status: i32) {
        let summary = self.summary();
        let recorded =
            summary["exit_code"].as_i64().or(summary["signal"].as_i64().map(|signal| 128 + signal));
        assert!(status != 0 && recorded == Some(status.into()), "{status}: {summary}");
        assert_eq!((&summary["ended_by_limit"], &summary["cause"]), (&json!(true), &json!("host_oom")));
    }

    /// Files in the folder `proc` stand in for the system's.
    fn with_other_proc(self) -> Self {
        let source = self.write("other_proc.c", include_str!("other_proc.c"));
        let library = source.with_extension("so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-w", "-o"]).arg(&library).arg(source).arg("-ldl");
        assert!(cc.status().unwrap().success());
        let folder = self.folder.path().join("proc");
        self.with("LD_PRELOAD", library.to_str().unwrap()).with("OTHER_PROC", folder.to_str().unwrap())
    }
}

/// The temporary folder may be in RAM, and the build's is on a disk.
fn data_file(mib: usize) -> NamedTempFile {
    let mut file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    (0..mib).for_each(|_| file.write_all(&vec![1; 1 << 20]).unwrap());
    file
}

/// A sandbox in which `$SHM` is a new folder in `/dev/shm`.
fn with_shared_memory() -> (Sandbox, TempDir) {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    (Sandbox::new().with("SHM", folder.path().to_str().unwrap()), folder)
}

#[test]
fn a_mapped_file_counts_against_nothing_and_is_shown_apart() {
    let (sandbox, file) = (Sandbox::new(), data_file(200));
    let script = format!("+20 m{} s500", file.path().display());
    let flags = "--limit 100MiB --alert host=80MiB --interval 50ms --log log";
    let outcome = Outcome::from(sandbox.track_hog(flags, &script).output().unwrap());
    let summary = sandbox.summary();
    assert!(outcome.status == 0 && outcome.stderr.contains("not counting 20"), "{outcome:?}");
    assert!(is_about(summary["host_mapped_file_peak_bytes"].as_u64(), 200), "{summary}");
    assert!(sandbox.host_peak() < Some(40 * MIB) && summary["alert_count"] == 0, "{summary}");
    assert_eq!(sandbox.run("report log --json").json(), summary);

    let line = "search --json --no-cache --protect none --limit 100MiB --start 2 --max 2";
    let found = sandbox.shell(line, &format!("exec {} {script}", HOG.display())).output().unwrap();
    assert_eq!(Outcome::from(found).json()["trials"][0]["outcome"], "fits");
}

#[test]
fn a_job_that_passes_the_limit_fails_however_it_ends() {
    let sandbox = Sandbox::new();
    for line in ["$HOG t +102", "exec $HOG q +104 S", "$HOG +300; true", "$HOG a300 S", "$HOG s300 +300 S &"]
    {
        sandbox.assert_ended_by_limit(sandbox.track_line("--limit 100MiB --interval 1h", line));
    }
    let retried =
        sandbox.shell("run --start 1 --limit 100MiB", &format!("exec {} q +104 S", HOG.display())).output();
    assert_eq!(retried.unwrap().status.code(), Some(137));
}

#[test]
fn a_job_that_grows_on_has_no_grace() {
    let sandbox = Sandbox::new();
    let status = sandbox.track_line("--limit 500MiB --interval 1h --grace 1h", "exec $HOG t +3000 S");
    sandbox.assert_ended_by_limit(status);
    assert!(status == 137 && sandbox.host_peak() < Some(1500 * MIB), "{}", sandbox.summary());
}

#[test]
fn the_wait_for_the_background_ends_with_it_or_on_a_signal() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.track_line("--limit 100MiB", "(sleep 0.3; $HOG +50 s50) >/dev/null 2>&1 &"), 0);
    assert!(is_about(sandbox.host_peak(), 50));

    let line = "sleep 60 >/dev/null 2>&1 & echo $! $$";
    let (mut memfit, pids) = until_first_line(sandbox.track("--limit 100MiB", &["sh", "-c", line]));
    let (left, shell) = pids.split_once(' ').unwrap();
    eventually(|| !is_running(shell));
    kill("TERM", memfit.id());
    assert!(memfit.wait().unwrap().success() && is_running(left));
    kill("KILL", left);
}

#[test]
fn files_that_the_job_leaves_in_shared_memory_count() {
    let one = "head -c 300M /dev/zero > $SHM/data; sleep 60";
    let many = "for n in $(seq 300); do head -c 1M /dev/zero > $SHM/$n; done; sleep 60";
    let nameless = "exec > $SHM/data; rm $SHM/data; head -c 300M /dev/zero; sleep 60";
    for line in [one, many, nameless] {
        let (sandbox, _folder) = with_shared_memory();
        sandbox.assert_ended_by_limit(sandbox.track_line("--limit 100MiB", line));
    }
    let (sandbox, _folder) = with_shared_memory();
    assert_eq!(sandbox.track_line("", "sleep 0.2; head -c 60M /dev/zero > $SHM/data; sleep 2.5"), 0);
    assert!(is_about(sandbox.host_peak(), 60), "{}", sandbox.summary());
}

#[test]
fn a_file_in_shared_memory_counts_once_when_it_is_mapped_too() {
    let (sandbox, _folder) = with_shared_memory();
    let line =
        "head -c 70M /dev/zero > $SHM/data; sleep 0.3; $HOG M$SHM/data f2 w s300 x0 ';' w s200; sleep 0.2";
    assert_eq!(sandbox.track_line("--limit 100MiB", line), 0);
    assert!(is_about(sandbox.host_peak(), 70), "{}", sandbox.summary());
}

#[test]
fn other_peoples_files_in_shared_memory_do_not_count() {
    let (sandbox, folder) = with_shared_memory();
    let fill = |name: &str| std::fs::write(folder.path().join(name), vec![1; 120 << 20]).unwrap();
    fill("earlier");
    let line = "exec 3< $SHM/earlier; echo ready; until [ -e go ]; do sleep 0.02; done; sleep 0.3";
    let (mut memfit, _) = until_first_line(sandbox.track("--limit 100MiB", &["sh", "-c", line]));
    fill("meanwhile");
    sandbox.write("go", "");
    assert!(
        memfit.wait().unwrap().success() && sandbox.host_peak() < Some(10 * MIB),
        "{}",
        sandbox.summary()
    );
}

#[test]
fn under_gvisor_later_children_are_seen_and_files_are_still_told_apart() {
    let (sandbox, file) = (Sandbox::new().with_other_proc().with("GVISOR", "1"), data_file(200));
    sandbox.write("proc/loadavg", "0.00 0.00 0.00 0/0 0\n");
    let status = sandbox.track_line("--limit 100MiB --interval 10ms", "sleep 0.3; $HOG f3 ';' +40 S");
    sandbox.assert_ended_by_limit(status);

    let line = format!("sleep 0.3; $HOG +20 m{} s500", file.path().display());
    assert_eq!(sandbox.track_line("--limit 100MiB --interval 10ms", &line), 0);
    assert!(sandbox.host_peak() < Some(40 * MIB), "{}", sandbox.summary());
}

#[test]
fn a_cgroup_that_kills_as_a_group_is_named_at_the_start_of_a_real_job() {
    let sandbox = Sandbox::new().with_other_proc();
    let mount = sandbox.folder.path().join("cgroup");
    sandbox.write("proc/self/cgroup", "0::/pod\n");
    sandbox
        .write("proc/self/mountinfo", &format!("30 22 0:26 / {} rw - cgroup2 cgroup2 rw\n", mount.display()));
    sandbox.write("cgroup/pod/memory.max", &(1000 * MIB).to_string());
    sandbox.write("cgroup/pod/memory.current", "0");
    let advises = |line: &str| {
        Outcome::from(sandbox.shell(line, "true").output().unwrap()).stderr.matches("--limit 900MiB").count()
    };
    sandbox.write("cgroup/pod/memory.oom.group", "0\n");
    assert_eq!(advises("track"), 0);
    sandbox.write("cgroup/pod/memory.oom.group", "1\n");
    let lines =
        ["track", "run", "track --limit 2GiB", "track --limit 900MiB", "search --protect none --max 1"];
    assert_eq!(lines.map(advises), [1, 1, 1, 0, 0]);
}

#[test]
fn slurms_memory_is_the_limit_where_no_cgroup_is() {
    let sandbox = Sandbox::new().with("SLURM_MEM_PER_NODE", "200");
    let host = &sandbox.run("probe --json").json()["host"];
    assert_eq!([&host["total_bytes"], &host["available_bytes"]], [&json!(200 * MIB); 2]);
    assert_eq!(sandbox.track_line("--alert host=25%", "$HOG +60 s50"), 0);
    assert_eq!(sandbox.summary()["alerts"][0]["threshold_bytes"], 50 * MIB);

    let line = "search --json --no-cache --protect none --start 300";
    let found = sandbox.shell(line, &format!("exec {} +$0 s50", HOG.display())).output().unwrap();
    let batch = Outcome::from(found).json()["batch"].as_u64();
    assert!((Some(150)..Some(200)).contains(&batch), "{batch:?}");
}

#[test]
fn many_small_files_count_in_a_folder_from_before_the_job() {
    let (sandbox, folder) = with_shared_memory();
    std::fs::create_dir_all(folder.path().join("user/job")).unwrap();
    // The job is seen with one file open, and the rest come and go between two looks.
    let script = "exec 3> $SHM/user/job/index; for i in $(seq 150); do head -c 1M /dev/zero > $SHM/user/job/$i; done; sleep 5";
    assert_ne!(sandbox.shell("track --limit 100MiB", script).output().unwrap().status.code(), Some(0));
}

#[test]
fn files_that_another_process_has_put_in_shared_memory_end_no_job() {
    let (sandbox, folder) = with_shared_memory();
    let script = "touch started; until [ -e done ]; do head -c 50M /dev/zero > /dev/null; sleep 0.01; done";
    let job = sandbox.shell("track -q --limit 50MiB", script).spawn().unwrap();
    crate::hog::eventually(|| sandbox.folder.path().join("started").exists());
    (0..80).for_each(|name| std::fs::write(folder.path().join(name.to_string()), vec![1; 1 << 20]).unwrap());
    sandbox.write("done", "");
    assert_eq!(job.wait_with_output().unwrap().status.code(), Some(0));
}
