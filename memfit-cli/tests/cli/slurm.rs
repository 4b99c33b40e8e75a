//! `--sbatch` and job ids. sacct's rows are as Slurm 22.05 printed them, but for the last job's, which needs cgroups.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::Sandbox;

const SINFO: &str = "3 gpu:a100:2(S:0,1),gpu:nvidia_h100_80gb_hbm3:4\n1 gpu:a100_1g.10gb:7,shard:8\n9 (null)";
const SACCT: &str = "\
1|1|FAILED|0:9||200M|1000|1002|.
1.batch|1.batch|CANCELLED by 0|0:9|292608K||1000|1002|
2|2|FAILED|1:0||1024M|1000|1002|.
2.batch|2.batch|FAILED|1:0|||1000|1002|
3|3|COMPLETED|0:0||200M|1000|1002|.
3.batch|3.batch|COMPLETED|0:0|10628K||1000|1002|
3.0|3.0|CANCELLED by 0|0:9|310764K||1000|1002|
4_1|7|COMPLETED|0:0||500M|1000|1002|.
4_1.batch|7.batch|COMPLETED|0:0|||1000|1002|
4_2|4|FAILED|1:0||500M|1000|1002|.
4_2.batch|4.batch|FAILED|1:0|||1000|1002|
5|5|TIMEOUT|0:0||500M|1000|1002|.
5.batch|5.batch|CANCELLED|0:15|3220K||1000|1002|
6|6|RUNNING|0:0||500M|1000|Unknown|.
8|8|OUT_OF_MEMORY|0:125||4Gn|1000|1002|.
8.batch|8.batch|OUT_OF_MEMORY|0:125|1024K|4Gn|1000|1002|";
const GPU_OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n";

fn cluster(sinfo: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_program("bin/sinfo", &format!("echo '{sinfo}'"));
    let sacct =
        format!("case $* in *StdOut*) exit 1;; esac\necho '{SACCT}' | /bin/grep \"^$2[|._]\"\nexit 0");
    sandbox.write_program("bin/sacct", &sacct);
    let path = sandbox.folder.path().join("bin");
    sandbox.with("PATH", path.to_str().unwrap())
}

fn write_at(sandbox: &Sandbox, path: &str, text: &str, seconds: u64) {
    let file = std::fs::File::options().write(true).open(sandbox.write(path, text)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

/// The flags of the `#SBATCH` lines, and the comments as one line.
fn asked(sandbox: &Sandbox, line: &str) -> (String, String) {
    let done = sandbox.run(&format!("{line} --sbatch"));
    assert!(done.status == 0 && done.stdout.lines().all(|line| line.starts_with('#')), "{done:?}");
    let with =
        |start| done.stdout.lines().filter_map(|line| line.strip_prefix(start)).collect::<Vec<_>>().join(" ");
    (with("#SBATCH "), with("# "))
}

#[test]
fn an_estimate_asks_for_the_clusters_smallest_card_that_fits() {
    let sandbox = cluster(SINFO);
    let (flags, comments) = asked(&sandbox, "estimate gpt2");
    assert_eq!(flags, "--nodes=1 --gres=gpu:a100_1g.10gb:1");
    assert!(comments.contains("host RAM is not known"), "{comments}");
    assert_eq!(asked(&sandbox, "estimate gpt2 --gpus 6").0, "--nodes=3 --gres=gpu:a100:2");
    assert_eq!(asked(&sandbox, "estimate gpt2 --gpus 4").0, "--nodes=1 --gres=gpu:nvidia_h100_80gb_hbm3:4");
    // An a100 may have only 40 GB.
    assert_eq!(asked(&sandbox, "estimate gpt2 --batch 24").0, "--nodes=1 --gres=gpu:nvidia_h100_80gb_hbm3:1");
}

#[test]
fn a_named_card_that_the_cluster_may_lack_is_pointed_out() {
    for (sinfo, gpu, gres, words) in [
        (SINFO, "a100-80gb", "gpu:a100:1", "does not say its size"),
        (SINFO, "h100 --gpus 16", "gpu:nvidia_h100_80gb_hbm3:4", "has only 12"),
        (SINFO, "t4", "gpu:t4:1", "seems to have no t4"),
        ("1 gpu:4", "l40s", "gpu:1", "have no type"),
        ("", "a100-80gb", "gpu:a100:1", "may be of another size"),
        ("", "rtx-4060-ti-16gb", "gpu:rtx_4060_ti:1", "sinfo -o %G"),
    ] {
        let (flags, comments) = asked(&cluster(sinfo), &format!("estimate gpt2 --gpu {gpu}"));
        assert!(flags.ends_with(gres) && comments.contains(words), "{flags} {comments}");
    }
}

#[test]
fn a_job_that_is_not_known_to_fit_gets_no_lines() {
    for (job, status) in
        [("llama-3.1-70b", 1), ("gpt2 --batch 64 --gpu t4", 1), ("gpt2 --trainer trl --method grpo", 3)]
    {
        let done = cluster(SINFO).run(&format!("estimate {job} --sbatch"));
        assert!(
            done.status == status && done.stdout.is_empty() && done.stderr.contains("no #SBATCH"),
            "{done:?}"
        );
    }
}

#[test]
fn tracked_ranks_give_the_nodes_the_cards_and_the_ram() {
    let sandbox = cluster(SINFO);
    let log = |name: &str, host: &str, gibibytes: u64, end: serde_json::Value| {
        let lines = [
            json!({"memfit_log": 1, "command": ["python"], "hostname": host}),
            json!({"ms": 0, "host_bytes": 7u64 << 30, "host_mapped_file_bytes": 1u64 << 30}),
            json!({"ms": 0, "event": {"limit": ["gpu", 81_559u64 << 20]}}),
            json!({"ms": 1, "event": {"marks": {"gpu_reserved_peak_bytes": gibibytes << 30}}}),
            json!({"ms": 2, "event": {"end": end}}),
        ];
        sandbox.write(name, &lines.map(|line| format!("{line}\n")).concat());
    };
    for (name, host) in [("a", "one"), ("b", "one"), ("c", "two"), ("d", "two")] {
        log(name, host, 20, json!({"exit_code": 0}));
    }
    assert_eq!(asked(&sandbox, "report a b c d").0, "--nodes=2 --gres=gpu:a100:2 --mem=20G");

    log("full", "one", 78, json!({"signal": 15}));
    let (flags, comments) = asked(&sandbox, "report full");
    assert_eq!(flags, "--nodes=1 --gres=gpu:nvidia_h100_80gb_hbm3:1 --mem=10G");
    assert!(comments.contains("may need more"), "{comments}");

    log("oom", "one", 20, json!({"signal": 9, "oom_kills": 1}));
    let done = sandbox.run("report oom --sbatch");
    assert!(done.status == 3 && done.stdout.is_empty(), "{done:?}");
}

#[test]
fn a_job_id_is_diagnosed_by_its_record() {
    let sandbox = cluster(SINFO);
    for (id, cause) in
        [("1", "host_oom"), ("3", "host_oom"), ("8", "host_oom"), ("5", "not_oom"), ("4_1", "not_oom")]
    {
        let done = sandbox.run(&format!("diagnose {id} --json"));
        assert!(done.json()["cause"] == cause, "{done:?}");
    }
    let record = &sandbox.run("diagnose 1 --json").json()["slurm"];
    assert_eq!(
        (&record["host_peak_bytes"], &record["host_limit_bytes"]),
        (&json!(292_608 << 10), &json!(200 << 20))
    );
    assert!(sandbox.run("diagnose 2").stdout.contains("It cannot be told"));
    sandbox.run("diagnose 6").assert_error("has not ended");
    sandbox.run("diagnose 99").assert_error("no such job");
    sandbox.run("diagnose 1 2").assert_error("one job at a time");
    let without_slurm = Sandbox::new().with("PATH", "/nowhere");
    without_slurm.run("diagnose 4242").assert_error("slurm-4242.out");
    without_slurm.write("job.out", "MemoryError\n");
    let done = without_slurm.run("diagnose 4242 job.out --json");
    assert!(done.json()["cause"] == "host_oom" && done.stderr.contains("only its output"), "{done:?}");
}

#[test]
fn a_jobs_own_output_is_found_and_no_other() {
    let sandbox = cluster(SINFO);
    for (path, seconds) in
        [("slurm-12.out", 1001), ("slurm-4_1.out", 1001), ("slurm-9_2.out", 1001), ("run-2.log", 9000)]
    {
        write_at(&sandbox, path, GPU_OOM, seconds);
    }
    assert_eq!(sandbox.run("diagnose 2 --json").json()["slurm"]["files"], json!([]));
    let array = sandbox.run("diagnose 4 --json").json();
    assert_eq!((&array["slurm"]["id"], &array["cause"]), (&json!("4_2"), &json!("not_oom")));

    write_at(&sandbox, "logs/gpt2_2.err", GPU_OOM, 1002);
    assert_eq!(sandbox.run("diagnose 2 --json").json()["file"], "./logs/gpt2_2.err");
    write_at(&sandbox, "output", GPU_OOM, 1002);
    sandbox.write_program("bin/scontrol", "echo '   StdErr=output'");
    assert_eq!(sandbox.run("diagnose 2 --json").json()["file"], "./output");

    sandbox.write("2", "a file of that name wins");
    assert!(sandbox.run("diagnose 2 --json").json()["slurm"].is_null());
}
