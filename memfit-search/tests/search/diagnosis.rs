//! Causes, from messages and from the way a job ended.

use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Remedy};
use proptest::prelude::*;

const OOM: &str = "RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB";

fn failed(log: &str) -> Diagnosis {
    Diagnoser::new().text(log, Exit::new(Some(1), None))
}

#[test]
fn each_family_of_messages_is_known() {
    let mut wrong = Vec::new();
    for row in include_str!("messages.txt").lines().skip(1) {
        let [cause, bytes, log] = row.splitn(3, " | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let found = failed(&log.replace("\\n", "\n"));
        if serde_json::json!(found.cause) != cause || found.requested_bytes != bytes.parse().ok() {
            wrong.push(format!("{row}\n    gave {:?} and {:?}", found.cause, found.requested_bytes));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn success_is_never_an_oom() {
    assert_eq!(Diagnoser::new().text(OOM, Exit::new(Some(0), None)).cause, Cause::NotOom);
}

#[test]
fn the_kernels_count_tells_its_kill_from_a_persons() {
    let killed = |count| Diagnoser::new().text("", Exit::new(None, Some(9)).oom_kills(count));
    let found = [None, Some(0), Some(1)].map(killed).map(|found| (found.cause, found.is_worth_retrying));
    assert_eq!(found, [(Cause::MaybeOom, false), (Cause::NotOom, false), (Cause::HostOom, true)]);
    let neighbours = Diagnoser::new().text("", Exit::new(Some(1), None).oom_kills(Some(1)));
    assert_eq!(neighbours.cause, Cause::NotOom);
}

#[test]
fn status_137_may_be_a_kill_in_another_cgroup() {
    let found = Diagnoser::new().text("", Exit::new(Some(137), None).oom_kills(Some(0)));
    assert_eq!((found.cause, found.remedies[0]), (Cause::MaybeOom, Remedy::AskTheKernel));
}

#[test]
fn a_lack_that_the_job_long_outlived_is_no_cause() {
    let report = "| reserved | 9 MiB |\n".repeat(1000);
    let log = format!("{OOM}\n{report}attempting to recover from OOM\n");
    assert_eq!(failed(&log).cause, Cause::GpuOom);
    assert_eq!(Diagnoser::new().text(&log, Exit::new(None, Some(15))).cause, Cause::NotOom);
    assert_eq!(failed(&(log + &"step done\n".repeat(500))).cause, Cause::NotOom);
}

#[test]
fn healthy_lines_are_no_lack_and_no_size_limit() {
    for line in [
        "Generated: the old wizard had run out of memory and of time",
        "{'auto_find_batch_size': False, 'oom_retries': 3, 'skip_out_of_memory': True}",
        "Namespace(device='cuda', skip_out_of_memory=True)",
        "  skip_out_of_memory: true",
        "SKIP_OUT_OF_MEMORY=1",
        "running train.py --device cuda --skip-out-of-memory",
        "test_handles_cuda_out_of_memory PASSED",
        "tests/gpu.py::TestCudaOutOfMemory::test_alloc_failure FAILED",
        "Completed without running out of memory",
        "+ grep -c 'CUDA out of memory' train.log",
        r#"{"id": 7, "title": "CUDA out of memory when fine-tuning", "label": "bug"}"#,
        "Note: input too large, truncated to 512 tokens",
        "prediction: integer out of range",
        "warning: 3 samples dropped: input is too large",
        "12:00:01 WARNING 3 samples failed: input is too large",
        "W: cudnn_status_not_supported, picked another algorithm",
        "UserWarning: this setting risks CPU OOM",
    ] {
        let found = failed(line);
        assert_eq!((found.cause, found.line), (Cause::NotOom, None), "{line}");
    }
}

#[test]
fn a_process_that_died_of_a_lack_is_told_from_one_that_lived_on() {
    let traceback = |file: &str, line: u32, function: &str, error: &str| {
        format!(
            "Traceback (most recent call last):\n  File \"{file}\", line {line}, in {function}\n{error}\n"
        )
    };
    let missing = |file, line| traceback(file, line, "<module>", "FileNotFoundError: out/best.pt");
    let uncaught = traceback("train.py", 9, "<module>", OOM);
    let caught = traceback("train.py", 4, "step", OOM);
    let wrapped = format!(
        "{caught}\nThe above exception was the direct cause of the following exception:\n\n{}",
        traceback("train.py", 9, "<module>", "RuntimeError: the step failed")
    );
    let long_run = "step done\n".repeat(5000);
    for (log, cause) in [
        (format!("{uncaught}{}", missing("eval.py", 3)), Cause::GpuOom),
        (format!("{uncaught}{long_run}{}", missing("eval.py", 3)), Cause::GpuOom),
        (format!("{uncaught}{}", missing("train.py", 9)), Cause::GpuOom),
        (format!("{wrapped}{}", missing("eval.py", 3)), Cause::GpuOom),
        (format!("srun: error: a: task 0: Out Of Memory\n{}", missing("eval.py", 3)), Cause::HostOom),
        (format!("job.sh: line 4: 812 Killed  python train.py\n{}", missing("eval.py", 3)), Cause::MaybeOom),
        (format!("{caught}{}", missing("train.py", 9)), Cause::NotOom),
        (format!("{uncaught}step done\n{}", missing("train.py", 20)), Cause::NotOom),
        (format!("{uncaught}{long_run}{}", missing("train.py", 9)), Cause::NotOom),
        (format!("{uncaught}Retrying with batch 8\nstep done\n{}", missing("eval.py", 3)), Cause::NotOom),
    ] {
        assert_eq!(failed(&log).cause, cause, "{}", log.replace(&long_run, "..."));
    }
}

#[test]
fn remedies_follow_the_message() {
    let first = |unused| {
        failed(&format!("{OOM}. Of that, {unused} is reserved by PyTorch but unallocated.")).remedies[0]
    };
    assert_eq!([first("3.10 GiB"), first("4.00 MiB")], [Remedy::Defragment, Remedy::SmallerBatch]);
    assert!(failed("CUDNN_STATUS_NOT_SUPPORTED").is_worth_retrying);
    assert!(!failed("Unexpected bus error encountered in worker").smaller_batch_may_help);
}

#[test]
fn a_users_patterns_come_first() {
    let own = Diagnoser::new()
        .pattern(Cause::HostOom, r"^arena \d+ is full$")
        .unwrap()
        .pattern(Cause::NotOom, "probing")
        .unwrap();
    let cause = |log: &str| own.text(log, Exit::default()).cause;
    assert_eq!(
        [cause("a\r\nArena 7 is full\r\nb"), cause(&format!("probing: {OOM}")), cause(OOM)],
        [Cause::HostOom, Cause::NotOom, Cause::GpuOom]
    );
    assert!(Diagnoser::new().pattern(Cause::GpuOom, "(").is_err());
}

#[test]
fn an_error_is_read_with_its_sources() {
    #[derive(Debug, thiserror::Error)]
    #[error("step 3 failed")]
    struct Outer(#[source] std::io::Error);
    let cause = |inner| Diagnoser::new().error(&Outer(inner)).cause;
    assert_eq!(cause(std::io::Error::other(OOM)), Cause::GpuOom);
    assert_eq!(cause(std::io::ErrorKind::OutOfMemory.into()), Cause::HostOom);
    assert_eq!(cause(std::io::ErrorKind::NotFound.into()), Cause::NotOom);
}

#[test]
fn colour_bars_utf_16_and_endless_lines_do_not_hide_the_message() {
    let logs: [Vec<u8>; 4] = [
        [b"\xff\xfe 50%\r", OOM.replace("CUDA", "\x1b[1;31mCUDA\x1b[0m").as_bytes(), b"\r\n"].concat(),
        format!("\u{feff}one\r\n{OOM}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{0} {OOM} {0}", "=".repeat((128 << 10) - 20)).into(),
        OOM.replace(' ', "\u{a0}").into(),
    ];
    for (place, log) in logs.iter().enumerate() {
        let mut scan = Diagnoser::new().scan();
        scan.feed(log);
        let found = scan.finish(Exit::default());
        assert_eq!((found.cause, found.requested_bytes), (Cause::GpuOom, Some(20 << 20)));
        assert!(place == 2 || found.line.as_deref() == Some(OOM), "{found:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn fuzz_a_log_reads_the_same_however_it_is_cut(noise in any::<Vec<u8>>(), picks in any::<[prop::sample::Index; 3]>(), size in 1..200usize) {
        let rows: Vec<&str> = include_str!("messages.txt").lines().collect();
        let log = [noise, picks.map(|pick| pick.get(&rows).replace("\\n", "\n")).join("\n").into()].concat();
        let read = |size| {
            let mut scan = Diagnoser::new().scan();
            log.chunks(size).for_each(|piece| scan.feed(piece));
            (scan.signs(), scan.finish(Exit::default()))
        };
        prop_assert_eq!(read(size), read(log.len()));
    }
}
