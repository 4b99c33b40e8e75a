//! `memfit diagnose`, on logs and on what schedulers say.

use serde_json::json;

use crate::Sandbox;

const SACCT: &str = "\
JobID           JobName  Partition      State ExitCode
------------ ---------- ---------- ---------- --------
4242              train        gpu OUT_OF_ME+    0:125
";

#[test]
fn several_files_are_one_job_and_the_deciding_one_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("job.out", "");
    sandbox.write("job.err", "Loading checkpoint shards:  25%|#   | 1/4 [00:09<00:27]");
    sandbox.write("sacct.txt", SACCT);
    let found = sandbox.run("diagnose job.out job.err sacct.txt --json").json();
    assert_eq!([&found["cause"], &found["file"]], ["host_oom", "sacct.txt"]);
    assert_eq!(found["remedies"], json!(["load_in_pieces", "more_host_memory"]));
    assert_eq!(found["smaller_batch_may_help"], false);

    let shown = sandbox.run("diagnose job.out job.err sacct.txt");
    assert!(shown.stdout.contains("File     sacct.txt") && shown.stderr.is_empty(), "{shown:?}");
    assert!(!sandbox.run("diagnose sacct.txt").stdout.contains("File"));
    sandbox.run("diagnose job.out rank1.err").assert_error("cannot read rank1.err");
}

#[test]
fn sacct_s_exit_codes_are_understood() {
    let sandbox = Sandbox::new();
    sandbox.write("job.out", "epoch 1\n");
    for (code, cause) in [
        ("0:125", "host_oom"),
        ("0:9", "maybe_oom"),
        ("137:0", "maybe_oom"),
        ("0:7", "maybe_oom"),
        ("-9", "maybe_oom"),
        ("0:15", "not_oom"),
        ("1:0", "not_oom"),
        ("125", "not_oom"),
    ] {
        let found = sandbox.run(&format!("diagnose job.out --json --exit-code {code}")).json();
        assert_eq!([&found["cause"], &found["file"]], [&json!(cause), &json!(null)], "{code}");
    }
    assert!(sandbox.run("diagnose job.out --exit-code 0").stdout.contains("The job succeeded."));
    for code in ["0:", "0:99", "1:2:3", "OOM"] {
        sandbox.run(&format!("diagnose job.out --exit-code {code}")).assert_error("such as 0:9 or 0:125");
    }
}

#[test]
fn a_status_of_0_does_not_hide_the_log() {
    let sandbox = Sandbox::new();
    sandbox.write("timeout.txt", &SACCT.replace("OUT_OF_ME+    0:125", "   TIMEOUT      0:0"));
    sandbox.write("oom.err", "RuntimeError: CUDA out of memory.\n");
    sandbox.write("skipped.err", "CUDA out of memory, skipping batch\n");
    for (arguments, cause, reason) in [
        ("timeout.txt --exit-code 0:0", "not_oom", "a reason other than memory"),
        ("oom.err --exit-code 0:0", "gpu_oom", "The GPU ran out"),
        ("skipped.err --exit-code 0:0", "not_oom", "Nothing points"),
        ("oom.err --exit-code 0", "not_oom", "the log shows that memory ran out"),
        ("skipped.err --exit-code 0", "not_oom", "The job succeeded."),
    ] {
        let found = sandbox.run(&format!("diagnose --json {arguments}")).json();
        assert_eq!(found["cause"], cause, "{arguments}");
        assert!(found["reason"].as_str().unwrap().contains(reason), "{arguments}: {found}");
    }
}

#[test]
fn what_another_process_holds_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.err",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 64.00 MiB. GPU 0 has a total capacity of \
         39.49 GiB of which 20.00 MiB is free. Process 7 has 36.90 GiB memory in use. Including non-PyTorch \
         memory, this process has 2.56 GiB memory in use. Of the allocated memory 1.90 GiB is allocated by \
         PyTorch, and 170.00 MiB is reserved by PyTorch but unallocated.",
    );
    let shown = sandbox.run("diagnose job.err").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("other processes hold much of it. They hold 36.90 GiB."), "{shown}");
    assert!(!shown.contains("fragments") && !shown.contains("smaller batch"), "{shown}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_tracked_status_137_stays_open_until_the_scheduler_speaks() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    sandbox.run_words(["track", "--log", "log", "--", "sh", "-c", "exit 137"]);
    sandbox.write("sacct.txt", SACCT);
    // Another job's kill in this cgroup would make the first one host_oom.
    assert_ne!(sandbox.run("diagnose log --json").json()["cause"], "not_oom");
    let found = sandbox.run("diagnose log sacct.txt --json").json();
    assert_eq!([&found["cause"], &found["file"]], ["host_oom", "sacct.txt"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_tracked_run_keeps_what_the_job_was_doing() {
    let sandbox = Sandbox::new().with("PATH", "/usr/bin:/bin");
    let frame = r#"  File "modeling_utils.py", line 9, in from_pretrained"#;
    let script = format!("printf '%s\\n' '{frame}' 'RuntimeError: CUDA out of memory.' >&2; exit 1");
    sandbox.run_words(["track", "--capture", "--log", "log", "--", "sh", "-c", &script]);
    let found = sandbox.run("diagnose log --json").json();
    assert_eq!([&found["cause"], &found["remedies"][0]], ["gpu_oom", "smaller_model"]);
}
