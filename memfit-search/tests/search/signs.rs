//! What a job's output shows while it runs, and whatever its exit status.

use memfit_search::{Cause, Diagnoser, Exit, Remedy, Scan};

const OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB";
const FRAMES: &str =
    "Traceback (most recent call last):\n  File \"job.py\", line 3, in <module>\n    main()\n";

fn scan(log: &str) -> Scan {
    let mut scan = Diagnoser::new().scan();
    scan.feed(log.as_bytes());
    scan
}

#[test]
fn a_kernels_size_limit_asks_for_a_smaller_batch() {
    for message in [
        "Expected canUse32BitIndexMath(input) && canUse32BitIndexMath(output) to be true, but got false.",
        "input tensor must fit into 32-bit index math",
        "CUDA error: invalid configuration argument",
        "integer out of range",
        "upsample_nearest_nhwc only supports output tensors with less than INT_MAX elements, but got [9, 9]",
        "Expected output.numel() <= std::numeric_limits<int32_t>::max() to be true, but got false.",
        "Triton Error [CUDA]: invalid argument",
        "Input tensor is too large.",
        "Efficient attention cannot produce valid seed and offset outputs when the batch size exceeds (65535).",
    ] {
        let found = scan(&format!("RuntimeError: {message}")).finish(Exit::new(Some(1), None));
        assert_eq!(
            (found.cause, &found.remedies[..]),
            (Cause::NotOom, &[Remedy::SmallerBatch][..]),
            "{message}"
        );
        assert!(
            found.smaller_batch_may_help && found.is_worth_retrying && found.reason.contains("size limit")
        );
    }
}

#[test]
fn a_batch_that_is_too_small_asks_for_a_larger_one() {
    for message in [
        "ValueError: Expected more than 1 value per channel when training, got input size torch.Size([1, 8])",
        "AssertionError: batch size must be at least 2 for the contrastive loss",
    ] {
        let found = scan(message).finish(Exit::new(Some(1), None));
        assert_eq!(
            (found.cause, &found.remedies[..]),
            (Cause::NotOom, &[Remedy::LargerBatch][..]),
            "{message}"
        );
        assert!(!found.smaller_batch_may_help && !found.is_worth_retrying);
    }
}

#[test]
fn only_whole_lines_count_so_far() {
    let mut scan = scan(OOM);
    assert_eq!(scan.so_far().cause, Cause::NotOom);
    scan.feed(b"\n");
    assert_eq!((scan.so_far().cause, scan.so_far().requested_bytes), (Cause::GpuOom, Some(20 << 20)));
}

#[test]
fn a_survived_lack_is_a_sign_and_no_cause() {
    for last in [
        "CUDA out of memory at batch 64; starting over at 32",
        "WARNING: ran out of memory, skipping batch",
        "OOM detected, reducing batch size to 4",
        "Retrying with batch size 8",
        "WARNING: CUDA OutOfMemoryError in the matcher, using CPU",
        "attempting to recover from OOM in forward/backward pass",
    ] {
        let scan = scan(&format!("{OOM}\n{last}\n"));
        assert_eq!(scan.so_far().cause, Cause::NotOom, "{last}");
        assert_eq!(scan.signs().survived_lack.as_deref(), Some(last));
    }
}

#[test]
fn advice_and_other_retries_are_no_recovery() {
    for last in ["Try reducing the batch size.", "upload failed, retrying with backoff"] {
        let scan = scan(&format!("{OOM}\n{last}\n"));
        assert_eq!((scan.so_far().cause, scan.signs().survived_lack), (Cause::GpuOom, None), "{last}");
    }
    assert_eq!(scan("loss is NaN, skipping batch\n").signs().survived_lack, None);
}

#[test]
fn an_allocators_warning_is_neither() {
    for line in [
        "W tsl/framework/bfc_allocator.cc:485] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB",
        "E stream_executor/cuda/cuda_driver.cc:9] failed to allocate 2.00G from device: CUDA_ERROR_OUT_OF_MEMORY",
        "conv.py:9: UserWarning: Plan failed with a cudnnException: CUDNN_STATUS_NOT_SUPPORTED",
        "WARNING: GPU memory usage exceeded 90%",
        "INFO: not enough GPU memory for the feature cache, so it stays off",
    ] {
        let scan = scan(&format!("{line}\n"));
        assert_eq!((scan.so_far().cause, scan.signs().survived_lack), (Cause::NotOom, None), "{line}");
    }
}

#[test]
fn a_crash_of_any_kind_is_seen_near_the_end() {
    for last in ["ModuleNotFoundError: No module named 'x'", "data.Corrupt: shard 3", "StopIteration"] {
        let log = format!("{FRAMES}{last}");
        assert_eq!(scan(&log).signs().crash.as_deref(), Some(last));
        let ranked: String = log.lines().map(|line| format!("[rank1]: {line}\n")).collect();
        let goodbye = "wandb: syncing\n".repeat(50);
        assert_eq!(scan(&(ranked + &goodbye)).signs().crash, Some(format!("[rank1]: {last}")));
    }
    for line in [
        "thread 'main' panicked at src/main.rs:2:5:",
        "Segmentation fault (core dumped)",
        "bash: line 1: pyhton: command not found",
        "sh: 1: pyhton: not found",
        "python3: can't open file '/src/trian.py': [Errno 2] No such file or directory",
        "/usr/bin/python3: No module named trian",
        "train.py: error: unrecognized arguments: --batch 4",
        "Killed",
    ] {
        assert_eq!(scan(&format!("starting\n{line}\n")).signs().crash.as_deref(), Some(line));
    }
}

#[test]
fn an_error_that_the_job_outlived_is_no_crash() {
    for log in [
        format!("done\nException ignored in: <function Pool.__del__>\n{FRAMES}OSError: handle is closed\n"),
        format!("{FRAMES}OSError: no network\n{}", "step done\n".repeat(100)),
        "sh: 1: cannot create notes.txt: Permission denied\n".to_owned(),
        "val error: 0.25\nTop-1 Error: 23.1\nerror: 0.5\nMeanSquaredError: 0.1\n".to_owned(),
    ] {
        assert_eq!(scan(&log).signs().crash, None, "{log}");
    }
    let log = format!("{FRAMES}KeyError: 1\nException ignored in: <function f>\n{FRAMES}OSError: closed\n");
    assert_eq!(scan(&log).signs().crash.as_deref(), Some("KeyError: 1"));
}

#[test]
fn a_job_on_the_cpu_is_seen() {
    for line in [
        "CUDA not available, falling back to CPU",
        "WARNING: No GPU found. Training will be slow.",
        "Using device: cpu",
        "Device set to use cpu",
        "GPU available: False, used: False",
        "An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.",
        "UserWarning: 'pin_memory' argument is set as true but no accelerator is found",
        "torch.cuda.is_available(): False",
        "Running on the CPU",
    ] {
        assert_eq!(scan(line).signs().cpu_fallback.as_deref(), Some(line));
    }
    for log in [
        "UserWarning: The operator 'aten::nonzero' is not supported on the MPS backend and will fall back to run on the CPU.",
        "I cudart_stub.cc:28] Could not find cuda drivers on your machine, GPU will not be used.",
        "W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'",
        "GPU available: True (cuda), used: True\nTPU available: False, using: 0 TPU cores",
        "Offloading the optimizer to CPU",
        "loss: tensor(0.5, device='cpu')",
        "Skipping registering GPU devices...\nUsing device: cuda",
    ] {
        assert_eq!(scan(log).signs().cpu_fallback, None, "{log}");
    }
}
