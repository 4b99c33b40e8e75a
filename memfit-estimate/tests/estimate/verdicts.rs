//! The grounds that each verdict needs.

use memfit_estimate::{
    Budget, Effect, Estimate, Gpu, Job, Mode, Model, Parallel, Precision, Verdict, estimate, required_bytes,
};
use serde_json::json;

use crate::{MIB, config, model_from};

const GIB: u64 = 1 << 30;

fn on(gib: u64, model: &Model, job: &Job) -> Estimate {
    estimate(model, job, &Budget::new(Gpu::with_capacity(gib * GIB))).unwrap()
}

fn llama(changes: &serde_json::Value) -> Model {
    model_from(&config("llama-3.1-8b", changes)).unwrap()
}

#[test]
fn without_a_card_the_verdict_is_null_and_reads_back() {
    let got = estimate(&llama(&json!({})), &Job::train(), &Budget::new(Gpu::unlimited())).unwrap();
    let stored = serde_json::to_value(&got).unwrap();
    assert_eq!((got.verdict, &stored["verdict"]), (Verdict::NoCard, &json!(null)));
    assert_eq!(serde_json::from_value::<Estimate>(stored).unwrap(), got);
}

#[test]
fn a_lower_bound_gives_grounds_for_a_no_and_never_for_a_yes() {
    let (model, job) =
        (llama(&json!({"model_type": "starcoder2"})), Job::new(Mode::Infer).precision(Precision::Bf16));
    assert_eq!([8, 800].map(|gib| on(gib, &model, &job).verdict), [Verdict::DoesNotFit, Verdict::Unknown]);
    assert!(on(800, &model, &job).lower_bound);
}

#[test]
fn an_upper_bound_gives_grounds_for_a_yes_and_only_its_floor_for_a_no() {
    let model =
        llama(&json!({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true}}));
    // Sharded quantized weights are counted unquantized.
    let job = Job::train().precision(Precision::Bf16).lora_rank(16).gpus(2).parallel(Parallel::Fsdp);
    let [tiny, small, large] = [4, 16, 80].map(|gib| on(gib, &model, &job));
    assert_eq!(
        [tiny.verdict, small.verdict, large.verdict],
        [Verdict::DoesNotFit, Verdict::Unknown, Verdict::Fits]
    );
    assert_eq!(small.not_modelled[0].effect, Effect::Less);
    assert!(large.upper_bound && large.not_modelled.is_empty());
}

#[test]
fn an_unknown_quantization_is_unknown_unless_one_bit_a_weight_is_too_much() {
    let model = llama(&json!({"quantization_config": {"quant_method": "novel"}}));
    let verdicts = [1, 8, 80].map(|gib| on(gib, &model, &Job::new(Mode::Serve)).verdict);
    assert_eq!(verdicts, [Verdict::DoesNotFit, Verdict::Unknown, Verdict::Unknown]);
}

#[test]
fn the_allocators_settings_are_followed_or_named() {
    let (model, job) = (Model::builtin("gpt2").unwrap(), Job::train().batch(4));
    let with = |text: &str, gib| on(gib, &model, &job.clone().alloc_conf(text));
    let expandable = on(16, &model, &job.clone().expandable_segments(true));
    assert_eq!(with(" expandable_segments : True", 16).peak_reserved_bytes, expandable.peak_reserved_bytes);
    for (text, gib, verdict) in [
        ("expandable_segments:False,pinned_num_register_threads:8", 16, Verdict::Fits),
        ("per_process_memory_fraction:0.25", 16, Verdict::DoesNotFit),
        ("max_split_size_mb:128", 16, Verdict::Fits),
        ("max_split_size_mb:128", 4, Verdict::DoesNotFit),
        ("roundup_power2_divisions:[256:1,>:4]", 16, Verdict::Unknown),
    ] {
        assert_eq!(with(text, gib).verdict, verdict, "{text}");
    }
    let wrong = job.clone().alloc_conf("per_process_memory_fraction:half");
    let error = estimate(&model, &wrong, &Budget::new(Gpu::unlimited())).unwrap_err();
    assert!(error.to_string().contains("give a number from 0 to 1"), "{error}");
}

/// Rehearsed, the loop with `outputs = model(**batch)` needs 24.92 GiB at this batch and overhead.
#[test]
fn a_loop_keeps_its_outputs_unless_it_is_said_not_to() {
    let model = Model::builtin("gpt2").unwrap();
    let card = Budget::new(Gpu::named("rtx-4090").unwrap()).overhead_bytes(750 * MIB);
    let job = Job::train().seq(512).batch(23);
    let [unsaid, dropped] =
        [job.clone(), job.clone().keep_outputs(false)].map(|job| estimate(&model, &job, &card).unwrap());
    assert_eq!([unsaid.verdict, dropped.verdict], [Verdict::DoesNotFit, Verdict::Fits]);
    assert_eq!(unsaid.job.keep_outputs, Some(true));
    let required = required_bytes(&model, &job, &card).unwrap();
    assert!((required as f64 / GIB as f64 - 24.92).abs() < 0.03, "{required}");
}

/// On these cards the job runs, and also with the whole headroom taken. On some it fails with only a part taken.
#[test]
fn a_job_fits_exactly_if_its_need_leaves_the_headroom() {
    let model = Model::builtin("llama-3.1-8b").unwrap();
    let job = Job::train().seq(2048).precision(Precision::Bf16).lora_rank(16).checkpointing(true);
    for (name, verdict) in [("a10", Verdict::Tight), ("l4", Verdict::Tight), ("rtx-4090", Verdict::Fits)] {
        let card = Budget::new(Gpu::named(name).unwrap()).overhead_bytes(750 * MIB);
        let spare = card.gpu.capacity_bytes.unwrap() - required_bytes(&model, &job, &card).unwrap();
        assert_eq!(estimate(&model, &job, &card).unwrap().verdict, verdict, "{name}");
        assert_eq!(Some(spare) >= card.headroom(), verdict == Verdict::Fits, "{name}");
    }
}

#[test]
fn offloading_to_the_host_saves_nothing_on_a_card_that_shares_its_ram() {
    let model = llama(&json!({}));
    let job = Job::train().precision(Precision::Bf16).parallel(Parallel::Zero2).offload_optimizer(true);
    let mut shared = Gpu::with_capacity(80 * GIB);
    shared.unified_memory = true;
    let got = estimate(&model, &job, &Budget::new(shared)).unwrap();
    assert_eq!([on(80, &model, &job).verdict, got.verdict], [Verdict::Fits, Verdict::DoesNotFit]);
    assert_eq!(Some(got.withheld_bytes), got.host_bytes);
}
