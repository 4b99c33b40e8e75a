//! Settings, cards, verdicts and the parts of the result.

use memfit_estimate::AttentionKernel::{Flash, MemoryEfficient, Quadratic};
use memfit_estimate::{
    Attention, Budget, Estimate, Gpu, Job, Mode, Model, Optimizer, Phase, Precision, Quantization, Verdict,
    estimate, required_bytes,
};

use crate::{MIB, assert_says, unlimited};

fn builtin(name: &str) -> Model {
    Model::builtin(name).unwrap()
}

#[test]
fn a_bad_job_is_refused_with_its_mend() {
    let (train, infer, generate) = (Job::train, || Job::new(Mode::Infer), || Job::new(Mode::Generate));
    let cases = [
        ("gpt2", train().batch(0), "`batch` is 0"),
        ("gpt2", train().accumulate(0), "`accumulate` is 0"),
        ("gpt2", generate().new_tokens(0), "`new_tokens` is 0"),
        ("gpt2", train().batch(u64::MAX), "from 1 to 16777216"),
        ("gpt2", train().seq(1025), "beyond the model's 1024 learned positions"),
        ("opt-125m", generate().seq(2000).new_tokens(50), "beyond the model's 2048 learned positions"),
        ("gpt2", infer().optimizer(Optimizer::Sgd), "`optimizer` does not go with `mode` infer"),
        ("gpt2", generate().checkpointing(true), "`checkpointing` does not go with `mode` generate"),
        ("gpt2", train().new_tokens(4), "use `mode` generate"),
        ("gpt2", train().lora_targets(["c_attn"]), "needs a rank"),
        ("qwen3-8b", train().quantize(Quantization::Nf4), "nothing to train"),
        ("qwen3-8b", train().lora_rank(8).lora_targets(["q_proj", "v_prj"]), "the nearest is v_proj"),
        ("qwen3-8b", train().lora_rank(8).lora_targets(["proj"]), "unknown LoRA target"),
        ("phi-4", train().lora_rank(8).lora_targets(["q_proj"]), "qkv_proj"),
        ("gemma-2-2b", train().attention(Attention::Sdpa), "use eager"),
        ("qwen3-8b", train().batch(1 << 24).seq(1 << 24).attention(Attention::Eager), "exbibyte"),
    ];
    for (name, job, words) in cases {
        assert_says(&unlimited(&builtin(name), &job).unwrap_err(), words);
    }
    let no_share = Budget::new(Gpu::unlimited()).headroom_percent(f64::NAN);
    assert_says(&estimate(&builtin("gpt2"), &train(), &no_share).unwrap_err(), "`headroom`");
}

#[test]
fn the_default_sequence_leaves_room_for_the_new_tokens() {
    let job = unlimited(&builtin("gpt2"), &Job::new(Mode::Generate).new_tokens(25)).unwrap().job;
    assert_eq!(job.seq, Some(1000));
    // Rotary positions have no end to stay clear of.
    let job = unlimited(&builtin("pythia-160m"), &Job::new(Mode::Generate).new_tokens(4000)).unwrap().job;
    assert_eq!(job.seq, Some(1024));
}

#[test]
fn names_are_taken_as_people_write_them() {
    assert_eq!(builtin("Llama-3.1-8B-Instruct").params(), 8_030_261_248);
    assert_says(&Model::builtin("llama-3-8b").unwrap_err(), "the nearest is llama-3.1-8b");
    assert_eq!(builtin("Mistral-7B-Instruct-v0.3").params(), 7_248_023_552);
    assert_eq!("bfloat16".parse::<Precision>().unwrap(), Precision::Bf16);
}

/// As `torch._fused_sdp_choice` answers for each compute capability.
#[test]
fn the_attention_kernel_follows_the_card_the_type_and_the_mask() {
    let job = |precision| Job::train().seq(600).precision(precision);
    let cases = [
        ("llama-3.2-1b", "a100-40gb", job(Precision::Bf16), vec![Flash]),
        ("llama-3.2-1b", "a100-40gb", job(Precision::AmpFp16), vec![Flash]),
        ("llama-3.2-1b", "a100-40gb", job(Precision::Bf16).padded(true), vec![MemoryEfficient]),
        ("llama-3.2-1b", "a100-40gb", job(Precision::Fp32), vec![MemoryEfficient]),
        ("llama-3.2-1b", "t4", job(Precision::Fp16), vec![MemoryEfficient]),
        ("llama-3.2-1b", "v100-16gb", job(Precision::Bf16), vec![Quadratic]),
        ("gemma-3-1b", "rtx-4090", job(Precision::Bf16), vec![MemoryEfficient, Flash]),
        ("gemma-2-2b", "rtx-4090", job(Precision::Bf16), vec![]),
    ];
    for (name, gpu, job, kernels) in cases {
        let got = estimate(&builtin(name), &job, &Budget::new(Gpu::named(gpu).unwrap())).unwrap();
        assert_eq!(got.attention_kernels, kernels, "{name} on {gpu}: {job:?}");
    }
}

#[test]
fn the_breakdown_puts_each_tensor_where_it_belongs() {
    const PARAMS: u64 = 8_030_261_248;
    let near = |got: u64, want: u64| assert!(got.abs_diff(want) < want / 1000, "{got} for {want}");
    let (model, bf16) = (builtin("llama-3.1-8b"), |mode| Job::new(mode).precision(Precision::Bf16));

    // With a small batch, AdamW's step is the peak: five copies of the weights.
    let step = unlimited(&model, &bf16(Mode::Train).seq(16)).unwrap();
    assert_eq!(step.peak_phase, Phase::Optimizer);
    near(step.breakdown.weights_bytes, 2 * PARAMS);
    near(step.breakdown.gradients_bytes, 2 * PARAMS);
    near(step.breakdown.optimizer_state_bytes, 4 * PARAMS);
    near(step.breakdown.temporaries_bytes, 2 * PARAMS);

    // With checkpointing it is the loss's backward pass: three fp32 tensors of logits, and the 16-bit ones that
    // the loop keeps.
    let loss = unlimited(&model, &bf16(Mode::Train).seq(2048).lora_rank(16).checkpointing(true)).unwrap();
    assert_eq!((loss.peak_phase, loss.breakdown.gradients_bytes), (Phase::Backward, 0));
    near(loss.breakdown.logits_bytes, 2048 * 128_256 * (3 * 4 + 2));

    // A long answer to a short prompt peaks at its end, with every token but the last in the cache.
    let answer = unlimited(&model, &bf16(Mode::Generate).batch(4).seq(49).new_tokens(2000)).unwrap();
    assert_eq!(answer.peak_phase, Phase::Decode);
    let cache = 4 * 2048 * 32 * 2 * 8 * 128 * 2;
    assert!((cache..cache + cache / 20).contains(&answer.breakdown.kv_cache_bytes));
}

#[test]
fn the_verdict_turns_where_the_allocator_runs_out() {
    let (model, job) = (builtin("gpt2"), Job::train().keep_outputs(false).batch(8).seq(512));
    let roomy = unlimited(&model, &job).unwrap();
    let needed = required_bytes(&model, &job, &Budget::new(Gpu::unlimited())).unwrap();
    assert!((roomy.peak_allocated_bytes..roomy.peak_reserved_bytes).contains(&(needed - 750 * MIB)));

    let on = |bytes| estimate(&model, &job, &Budget::new(Gpu::with_capacity(bytes))).unwrap();
    let [short, exact, ample] = [needed - needed / 100, needed, needed + needed / 10].map(on);
    assert_eq!(
        [short.verdict, exact.verdict, ample.verdict],
        [Verdict::DoesNotFit, Verdict::Tight, Verdict::Fits]
    );
    assert!(exact.peak_reserved_bytes <= needed - 750 * MIB);
    assert_eq!(short.peak_reserved_bytes, roomy.peak_reserved_bytes);
}

/// In PyTorch too, this job runs with 18,820 MiB but not with 19,150: each limit leads to other segments.
#[test]
fn the_need_lies_above_every_size_that_fails() {
    let (model, job) =
        (builtin("qwen3-4b"), Job::train().precision(Precision::Bf16).lora_rank(16).keep_outputs(false));
    let runs = |mib: u64| {
        estimate(&model, &job, &Budget::new(Gpu::with_capacity(mib * MIB))).unwrap().verdict
            != Verdict::DoesNotFit
    };
    assert!(runs(18_820) && !runs(19_150));

    let needed = required_bytes(&model, &job, &Budget::new(Gpu::unlimited())).unwrap().div_ceil(MIB);
    assert!((needed..needed + 2000).step_by(100).all(runs) && !runs(needed - 30));
}

#[test]
fn expandable_segments_reserve_less() {
    let (model, job) = (builtin("llama-3.2-1b"), Job::train().batch(3).seq(2048).checkpointing(true));
    let [fixed, expandable] =
        [false, true].map(|on| unlimited(&model, &job.clone().expandable_segments(on)).unwrap());
    assert!(expandable.peak_reserved_bytes < fixed.peak_reserved_bytes);
}

#[test]
fn an_estimate_survives_a_round_trip_through_json() {
    let got = unlimited(&builtin("gpt2"), &Job::train().lora_rank(4).accumulate(2)).unwrap();
    assert_eq!(serde_json::from_str::<Estimate>(&serde_json::to_string(&got).unwrap()).unwrap(), got);
}

#[test]
fn a_job_that_uses_up_the_address_space_is_refused() {
    let config = r#"{"model_type": "olmo2", "vocab_size": 100352, "num_hidden_layers": 1, "use_cache": false,
        "hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32}"#;
    let model = crate::model_from(&serde_json::from_str(config).unwrap()).unwrap();
    let job = Job::new(Mode::Generate).batch(5_913_437).seq(554_714).new_tokens(50);
    let job = job.precision(Precision::AmpBf16).lora_rank(48);
    assert!(matches!(crate::unlimited(&model, &job), Err(memfit_estimate::Error::TooLarge)));
}

#[test]
fn lora_targets_are_the_ends_of_real_module_paths() {
    let trained = |model: &Model, target: &str| {
        unlimited(model, &Job::new(Mode::Infer).seq(8).lora_rank(1).lora_targets([target]))
            .map(|it| it.trainable_params)
    };
    let llama = builtin("llama-3.1-8b");
    assert_eq!(trained(&llama, "model.layers.3.self_attn.q_proj").unwrap(), 2 * 4096);
    assert_eq!(trained(&llama, "self_attn.q_proj").unwrap(), 32 * 2 * 4096);
    assert!(trained(&llama, "attn.q_proj").is_err());
    assert_says(&trained(&llama, "embed_tokens").unwrap_err(), "only adapters on linear layers");

    let falcon = r#"{"model_type": "falcon", "hidden_size": 4544, "num_hidden_layers": 1}"#;
    let falcon = Model::from_config(falcon.as_bytes()).unwrap();
    assert_eq!(trained(&falcon, "query_key_value").unwrap(), 4544 + 4672);
    assert!(trained(&falcon, "q_proj").is_err());
}
