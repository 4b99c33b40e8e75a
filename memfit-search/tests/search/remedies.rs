//! Remedies that fit the cause.

use memfit_search::Remedy::*;
use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Remedy, Scan};

const OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB";
const HALF_LOADED: &str =
    "Loading checkpoint shards:   0%|  | 0/4\rLoading checkpoint shards:  50%|# | 2/4 [00:20<00:20, 9.9s/it]";

fn scan(log: &str) -> Scan {
    let mut scan = Diagnoser::new().scan();
    scan.feed(log.as_bytes());
    scan
}

/// Also checks that the log's excerpt comes to the same.
#[track_caller]
fn ended(log: &str, exit: Exit) -> Diagnosis {
    let found = scan(log).finish(exit);
    let again = scan(&scan(log).excerpt(exit).unwrap_or_default()).finish(exit);
    assert_eq!((again.cause, &again.remedies), (found.cause, &found.remedies), "the excerpt of {log}");
    found
}

#[track_caller]
fn failed(log: &str) -> Diagnosis {
    ended(log, Exit::new(Some(1), None))
}

/// Each frame is a file and a function.
fn traceback(frames: &[(&str, &str)], error: &str) -> String {
    let frames =
        frames.iter().map(|(file, name)| format!("  File \"/env/{file}\", line 9, in {name}\n    call()\n"));
    format!("Traceback (most recent call last):\n{}{error}\n", frames.collect::<String>())
}

/// PyTorch's message for a card of 40 GiB.
fn on_card(free: &str, processes: &str, allocated: &str, unused: &str) -> Diagnosis {
    failed(&format!(
        "{OOM}. GPU 0 has a total capacity of 40.00 GiB of which {free} is free. {processes} Of the allocated \
         memory {allocated} is allocated by PyTorch, and {unused} is reserved by PyTorch but unallocated."
    ))
}

fn own(size: &str) -> String {
    format!("Including non-PyTorch memory, this process has {size} memory in use.")
}

#[test]
fn another_process_on_the_card_is_blamed_with_its_size() {
    let other = "Process 7 has 37.00 GiB memory in use.";
    let in_a_container = format!("{other} Process 8 has 2.99 GiB memory in use.");
    for processes in [format!("{other} {}", own("2.99 GiB")), in_a_container] {
        let found = on_card("8.00 MiB", &processes, "2.00 GiB", "500.00 MiB");
        assert_eq!((found.held_by_others_bytes, found.remedies), (Some(37 << 30), vec![FreeTheCard]));
    }
    let old = failed(&format!(
        "{OOM} (GPU 0; 16.00 GiB total capacity; 3.50 GiB already allocated; 0 bytes free; 4.00 GiB reserved in total by PyTorch)"
    ));
    assert_eq!((old.held_by_others_bytes, old.remedies[0]), (Some(12 << 30), FreeTheCard));
}

#[test]
fn a_job_that_fills_the_card_itself_blames_nobody() {
    for processes in [own("39.99 GiB"), "Process 7 has 39.99 GiB memory in use.".to_owned(), String::new()] {
        let found = on_card("8.00 MiB", &processes, "39.00 GiB", "300.00 MiB");
        assert_eq!((found.held_by_others_bytes, found.remedies), (None, vec![SmallerBatch]), "{processes}");
    }
    // With room on the card, it has met a cap of its own.
    let capped = on_card("9.00 GiB", &own("10.50 GiB"), "10.00 GiB", "1.00 MiB");
    assert_eq!((capped.held_by_others_bytes, capped.remedies[0]), (None, SmallerBatch));
    assert_eq!(on_card("8.00 MiB", &own("39.99 GiB"), "30.00 GiB", "9.50 GiB").remedies[0], Defragment);
    assert_eq!(on_card("8.00 MiB", &own("39.99 GiB"), "4.00 GiB", "1.00 MiB").remedies[0], NoPreallocation);
}

#[test]
fn no_batch_helps_a_job_that_dies_while_loading() {
    let kernels_kill = Exit::new(None, Some(9)).oom_kills(Some(1));
    let loads = [("job.py", "<module>"), ("transformers/modeling_utils.py", "from_pretrained")];
    let moves = [("torch/nn/modules/module.py", "to"), ("torch/nn/modules/module.py", "_apply")];
    let cases: [(Diagnosis, Cause, &[Remedy]); 7] = [
        (
            failed(&format!("{HALF_LOADED}Killed\n")),
            Cause::MaybeOom,
            &[AskTheKernel, LoadInPieces, MoreHostMemory],
        ),
        (ended(HALF_LOADED, kernels_kill), Cause::HostOom, &[LoadInPieces, MoreHostMemory]),
        (failed(&traceback(&loads, "MemoryError")), Cause::HostOom, &[LoadInPieces, MoreHostMemory]),
        (failed(&traceback(&loads, OOM)), Cause::GpuOom, &[SmallerModel, FreeTheCard]),
        (failed(&traceback(&moves, OOM)), Cause::GpuOom, &[SmallerModel, FreeTheCard]),
        (failed(&format!("    pipe.to(device)\n{OOM}")), Cause::GpuOom, &[SmallerModel, FreeTheCard]),
        (
            failed("Error: model requires more system memory (9.0 GiB) than is available (4.0 GiB)"),
            Cause::HostOom,
            &[SmallerModel, SmallerContext, MoreHostMemory],
        ),
    ];
    for (found, cause, remedies) in cases {
        assert_eq!((found.cause, &found.remedies[..]), (cause, remedies), "{found:?}");
        assert!(
            found.reason.contains("loading") && !found.smaller_batch_may_help && !found.is_worth_retrying
        );
    }
}

#[test]
fn loading_that_is_over_does_not_hide_the_batch() {
    let loaded = format!("{HALF_LOADED}\rLoading checkpoint shards: 100%|##| 4/4\n");
    let earlier = traceback(&[("a.py", "from_pretrained")], "OSError: no such revision");
    for log in [
        format!("{loaded}{OOM}"),
        format!("{loaded}slurmstepd: error: Detected 1 oom_kill event in StepId=1.0"),
        format!("{earlier}{OOM}"),
        format!("    model_inputs = model_inputs.to(device)\n{OOM}"),
        traceback(&[("model.py", "forward"), ("hooks.py", "pre_forward"), ("module.py", "_apply")], OOM),
    ] {
        assert!(failed(&log).is_worth_retrying, "{log}");
    }
}

#[test]
fn a_serving_engine_gets_its_own_flags() {
    for (log, remedy) in [
        ("ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`".into(), VllmCacheFlags),
        ("ValueError: Free memory on device (9/80 GiB) on startup is less than desired GPU memory utilization".into(), FreeTheCard),
        (traceback(&[("vllm/worker.py", "profile_run"), ("vllm/llama.py", "forward")], OOM), VllmFlags),
        ("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.".into(), SglangCacheFlags),
        (traceback(&[("sglang/srt/runner.py", "forward"), ("vllm/ops.py", "gemm")], OOM), SglangFlags),
        ("RuntimeError: Not enough memory to handle 4096 prefill tokens. You need to decrease `--max-batch-prefill-tokens`".into(), TgiFlags),
        ("ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory".into(), LlamaCppFlags),
        ("Error: llama runner process has terminated: CUDA error: out of memory".into(), OllamaOptions),
    ] {
        let found = failed(&log);
        assert_eq!((found.cause, found.remedies[0]), (Cause::GpuOom, remedy), "{log}");
        assert!(!found.remedies.contains(&SmallerBatch), "{log}");
    }
    let weights = failed(
        "ggml_alloc: failed to allocate CUDA0 buffer of size 9\nllama_model_load: error loading model",
    );
    assert!(!weights.smaller_batch_may_help);
}

#[test]
fn other_parts_of_a_job_get_their_own_remedies() {
    let step = [("torch/optim/adam.py", "step"), ("torch/optim/adam.py", "_init_group")];
    for (log, remedies) in [
        (traceback(&step, OOM), &[SmallerOptimizer][..]),
        (
            traceback(&[("trainer.py", "evaluation_loop"), ("utils.py", "nested_concat")], OOM),
            &[OffloadPredictions],
        ),
        ("XGBoostError: std::bad_alloc: cudaErrorMemoryAllocation".into(), &[DataInPieces, FreeTheCard]),
        (traceback(&[("pandas/io/parsers.py", "read")], "MemoryError"), &[DataInPieces, MoreHostMemory]),
        ("OSError: [WinError 1455] The paging file is too small".into(), &[LargerPageFile, FewerWorkers]),
        (
            "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory".into(),
            &[SmallerBatch, LargerJaxShare, FreeTheCard],
        ),
        (
            "E tensorflow/cuda_dnn.cc:9] Could not create cudnn handle: CUDNN_STATUS_ALLOC_FAILED".into(),
            &[NoPreallocation, FreeTheCard, SmallerBatch],
        ),
        (
            "tensorflow.errors.ResourceExhaustedError: OOM when allocating tensor".into(),
            &[SmallerBatch, FreeTheCard],
        ),
        ("Signal 7 (SIGBUS) received by PID 9".into(), &[MoreSharedMemory, FewerWorkers]),
    ] {
        assert_eq!(failed(&log).remedies, remedies, "{log}");
    }
}

#[test]
fn a_full_card_before_any_batch_is_not_worth_retrying() {
    let error = "RuntimeError: CUDA error: out of memory";
    let load = [("torch/serialization.py", "load"), ("torch/serialization.py", "_cuda_deserialize")];
    for (frames, remedies) in [
        (&load[..], &[LoadOnCpu, FreeTheCard][..]),
        (&[("torch/cuda/__init__.py", "set_device")], &[FreeTheCard]),
        (&[("torch/cuda/memory.py", "mem_get_info")], &[FreeTheCard]),
    ] {
        let found = failed(&traceback(frames, error));
        assert_eq!((&found.remedies[..], found.is_worth_retrying), (remedies, false), "{frames:?}");
    }
    assert!(failed(&traceback(&[("data.py", "__getitem__"), load[0]], error)).is_worth_retrying);
    assert!(failed(&traceback(&[("job.py", "set_device")], OOM)).is_worth_retrying);
}

#[test]
fn a_request_beyond_any_machine_points_to_a_shape() {
    let first = |size| failed(&OOM.replace("20.00 MiB", size)).remedies;
    assert_eq!(first("131071.75 GiB"), [CheckShapes]);
    assert_eq!(first("512.00 GiB")[0], SmallerBatch);
    assert_eq!(failed("MemoryError: Unable to allocate 72.8 TiB for an array").remedies, [CheckShapes]);
}

#[test]
fn a_container_within_its_limit_needs_no_higher_one() {
    let found = failed("\"OOMKilled\": false,\n\"ExitCode\": 137,\n");
    assert_eq!((found.cause, found.is_worth_retrying), (Cause::MaybeOom, false));
    assert_eq!(found.remedies, [AskTheHost, FewerWorkers, SmallerBatch]);
}

#[test]
fn several_logs_come_to_the_same_in_any_order() {
    let slurm = "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0\n";
    let cases = [
        ([HALF_LOADED, slurm], (Cause::HostOom, LoadInPieces)),
        (["KeyError: 'loss'\n", OOM], (Cause::GpuOom, SmallerBatch)),
        ([slurm, OOM], (Cause::GpuOom, SmallerBatch)),
    ];
    for ([other, deciding], expected) in cases {
        for (logs, place) in [([other, deciding], 1), ([deciding, other], 0)] {
            let found = Scan::finish_all(logs.map(scan), Exit::new(Some(1), None));
            assert_eq!(((found.cause, found.remedies[0]), found.log), (expected, Some(place)), "{logs:?}");
        }
    }
}
