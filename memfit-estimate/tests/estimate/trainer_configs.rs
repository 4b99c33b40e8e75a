//! Reading trainers' configs: whose they are, what their keys mean, and what becomes of the other keys.

use std::io;

use memfit_estimate::{
    Budget, Effect, Error, Estimate, Gpu, Job, Loss, Method, Model, Note, Optimizer, Parallel, Phase,
    Precision, Quantization, Setting, Settings, Trainer, TrainerConfig, TrainerFile, Transformers, Verdict,
    estimate,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::properties::odd_value;
use crate::{assert_says, config, model_from};

const AXOLOTL: &str = "base_model: m\nsequence_len: 512\n";
const LLAMA_FACTORY: &str = "model_name_or_path: m\nstage: sft\ncutoff_len: 512\n";
const TRL: &str = "model_name_or_path: m\nuse_peft: true\nmax_length: 512\n";
const ZERO_3: &str = r#"{"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}}"#;

/// The only file that a config can name is `zero3.json`.
fn read(yaml: &str, given: &Settings) -> Result<TrainerConfig, Error> {
    let open =
        |path: &str| (path == "zero3.json").then_some(ZERO_3.as_bytes()).ok_or(io::Error::other("no file"));
    TrainerConfig::new(TrainerFile::read(yaml.as_bytes())?, given, open)
}

fn shallow() -> Model {
    model_from(&config("qwen3-0.6b", &json!({"num_hidden_layers": 2}))).unwrap()
}

fn try_on(yaml: &str, given: &Settings, gpu: Gpu) -> Result<Estimate, Error> {
    let (model, settings) = read(yaml, given)?.apply(shallow());
    estimate(&model, &settings.job_for(&model), &Budget::new(gpu))
}

fn on(yaml: &str, card: &str) -> Estimate {
    try_on(yaml, &Settings::default(), Gpu::named(card).unwrap()).unwrap()
}

fn job(yaml: &str) -> Job {
    on(yaml, "h100").job
}

#[test]
fn the_keys_say_whose_config_it_is() {
    let whose = |yaml: &str| TrainerFile::read(yaml.as_bytes()).unwrap().trainer();
    assert_eq!(whose(AXOLOTL).unwrap(), Some(Trainer::Axolotl));
    assert_eq!(whose(LLAMA_FACTORY).unwrap(), Some(Trainer::LlamaFactory));
    assert_eq!(whose(TRL).unwrap(), Some(Trainer::Trl));
    assert_eq!(whose(r#"{"output_dir": "out", "bf16": true}"#).unwrap(), Some(Trainer::Transformers));
    assert_eq!(whose(r#"{"model_type": "gpt2", "max_length": 50}"#).unwrap(), None);
    assert_says(&whose(ZERO_3).unwrap_err(), "this is DeepSpeed's config");
    assert_says(&whose("model: m\ntrain_dataset: d\nmicro_batch_size: 1").unwrap_err(), "v1 engine");
    assert_says(&whose("distributed_type: FSDP").unwrap_err(), "--accelerate-config");
}

#[test]
fn each_trainer_brings_its_defaults() {
    let trl = job(TRL);
    assert_eq!((trl.batch, trl.precision, trl.checkpointing), (8, Precision::Fp32, true));
    assert_eq!(
        (trl.lora_rank, trl.loss, trl.optimizer),
        (Some(16), Some(Loss::Tiled), Some(Optimizer::AdamWFused))
    );

    let axolotl = job(AXOLOTL);
    assert_eq!((axolotl.batch, axolotl.precision, axolotl.checkpointing), (1, Precision::Bf16, false));
    assert!(axolotl.expandable_segments && axolotl.lora_rank.is_none());

    let llama_factory = job(LLAMA_FACTORY);
    assert_eq!(
        (llama_factory.batch, llama_factory.lora_rank, llama_factory.checkpointing),
        (8, Some(8), true)
    );
}

#[test]
fn values_are_read_as_the_trainers_read_them() {
    let plain = job(&format!("{AXOLOTL}adapter: qlora\nload_in_4bit: true\nlora_dropout: 0.05\nlora_r: 32"));
    assert_eq!((plain.quantize, plain.lora_rank), (Some(Quantization::Nf4), Some(32)));
    for odd in [
        "load_in_4bit: yes\nlora_dropout: 5e-2\nlora_r: '32'",
        "load_in_4bit: On\nlora_dropout: .05\nlora_r: 32.0",
    ] {
        assert_eq!(job(&format!("{AXOLOTL}adapter: qlora\nlearning_rate: 1e-4\n{odd}")), plain, "{odd}");
    }
    assert_eq!(job(&format!("{TRL}eval_strategy: no\ngradient_checkpointing: no")), {
        job(&format!("{TRL}gradient_checkpointing: false"))
    });
}

#[test]
fn a_value_that_cannot_be_is_an_error_that_names_its_key() {
    for (line, words) in [
        ("micro_batch_size: two", "micro_batch_size is two; give a whole number"),
        ("micro_batch_size: 0", "micro_batch_size is 0"),
        ("gradient_checkpointing: maybe", "gradient_checkpointing is maybe; give true or false"),
        ("adapter: qlora", "load_in_4bit: true"),
        ("deepspeed: lost.json", "deepspeed names lost.json, which cannot be opened"),
    ] {
        assert_says(&read(&format!("{AXOLOTL}{line}"), &Settings::default()).unwrap_err(), words);
    }
}

#[test]
fn what_is_given_overrules_the_config() {
    let mut given = Settings::default();
    (given.seq, given.method, given.checkpointing) = (Some(256), Some(Method::Dpo), Some(false));
    let got = try_on(TRL, &given, Gpu::unlimited()).unwrap().job;
    assert_eq!((got.seq, got.method, got.checkpointing), (Some(256), Some(Method::Dpo), false));
}

#[test]
fn the_file_that_a_config_names_is_read() {
    let got = on(&format!("{LLAMA_FACTORY}deepspeed: zero3.json"), "h100");
    assert_eq!((got.job.parallel, got.job.offload_params), (Some(Parallel::Zero3), true));
    assert!(got.notes.contains(&Note::CardsNotCounted));
}

#[test]
fn a_deepspeed_file_that_the_trainer_ships_need_not_be_at_hand() {
    let got = on(&format!("{AXOLOTL}deepspeed: /app/deepspeed_configs/zero2.json"), "h100");
    assert_eq!((got.job.parallel, got.job.offload_optimizer), (Some(Parallel::Zero2), true));
    assert!(got.notes.iter().any(|note| matches!(note, Note::ShippedDeepSpeed(_))));
}

#[test]
fn a_retired_key_means_an_older_trl_with_all_logits() {
    let got = on("model_name_or_path: m\nuse_peft: true\nmax_seq_length: 512", "h100");
    assert_eq!((got.job.loss, got.job.checkpointing), (Some(Loss::Full), false));
    assert_eq!(got.job.transformers, Some(Transformers::V4_51));
    assert!(got.notes.contains(&Note::OlderTrl("max_seq_length")));
}

#[test]
fn advice_keeps_the_configs_own_word_for_a_length() {
    for key in ["block_size", "max_source_length", "max_seq_length"] {
        let yaml = format!("model_name_or_path: m\ntrain_file: data.txt\n{key}: 512");
        let lines =
            read(&yaml, &Settings::default()).unwrap().lines_to_set(&[Setting::Seq(256)], &job(&yaml));
        assert_eq!(lines, [format!("{key}: 256")]);
    }
}

#[test]
fn a_lora_target_that_the_model_lacks_is_named() {
    let got = on(&format!("{LLAMA_FACTORY}lora_target: q_prj,v_proj"), "h100");
    assert!(got.notes.contains(&Note::TargetsNotFound(vec!["q_prj".to_owned()])));
}

#[test]
fn deepspeed_offloads_its_own_adam_in_place_of_an_8_bit_one() {
    let zero = "deepspeed: {zero_optimization: {stage: 2, offload_optimizer: {device: cpu}}}";
    assert_eq!(job(&format!("{AXOLOTL}{zero}\noptimizer: adamw_bnb_8bit")), job(&format!("{AXOLOTL}{zero}")));
}

#[test]
fn a_slip_in_a_key_that_matters_leaves_the_verdict_unknown() {
    let got = on(&format!("{AXOLOTL}micro_bacth_size: 64"), "h100");
    assert_eq!(got.verdict, Verdict::Unknown);
    assert_eq!(got.not_modelled[0].key.as_deref(), Some("micro_bacth_size"));
    assert!(got.not_modelled[0].what.to_string().contains("micro_batch_size"));
    assert_eq!(on(&format!("{AXOLOTL}next_years_trick: true"), "h100").verdict, Verdict::Unknown);
}

#[test]
fn a_slip_in_a_harmless_key_is_only_named() {
    let got = on(&format!("{AXOLOTL}learning_rte: 1e-4\nwandb_project: mine"), "h100");
    assert_eq!((got.verdict, got.not_modelled.len()), (Verdict::Fits, 0));
    assert!(got.notes.iter().any(|note| matches!(note, Note::MisspeltKey { meant: "learning_rate", .. })));
}

#[test]
fn a_key_that_can_only_save_is_listed_and_overturns_only_a_no() {
    let yaml = format!("{AXOLOTL}micro_batch_size: 8\ntiled_mlp: true");
    let roomy = on(&yaml, "h100");
    assert_eq!((roomy.verdict, roomy.not_modelled[0].effect), (Verdict::Fits, Effect::Less));
    let card = Gpu::with_capacity(roomy.peak_allocated_bytes);
    assert_eq!(try_on(&yaml, &Settings::default(), card).unwrap().verdict, Verdict::Unknown);
}

#[test]
fn examples_that_trl_does_not_prepare_have_no_known_length() {
    let with = |kwargs| on(&format!("{TRL}dataset_kwargs: {kwargs}"), "h100").verdict;
    assert_eq!(with("{skip_prepare_dataset: true}"), Verdict::Unknown);
    assert_eq!(with("{skip_prepare_dataset: false}"), Verdict::Fits);
}

#[test]
fn generating_in_evaluation_needs_room_for_each_beam_and_token() {
    let yaml = format!("{LLAMA_FACTORY}eval_strategy: epoch\npredict_with_generate: true\n");
    for (line, verdict) in [
        ("", Verdict::Fits),
        ("num_beams: 2", Verdict::Fits),
        ("generation_num_beams: 64", Verdict::Unknown),
        ("max_new_tokens: 9000000", Verdict::Unknown),
        ("generation_config: my.json", Verdict::Unknown),
    ] {
        assert_eq!(on(&format!("{yaml}{line}"), "h100").verdict, verdict, "{line}");
    }
}

#[test]
fn a_target_of_another_length_than_its_source_makes_the_figure_a_bound() {
    for (target, effect) in [(128, Some(Effect::Less)), (512, None), (600, Some(Effect::More))] {
        let yaml = format!(
            "model_name_or_path: m\ntrain_file: a\nmax_source_length: 512\nmax_target_length: {target}"
        );
        assert_eq!(on(&yaml, "h100").not_modelled.first().map(|gap| gap.effect), effect);
    }
}

#[test]
fn grpo_has_only_a_lower_bound() {
    let got = on(&format!("{TRL}num_generations: 8"), "h100");
    assert_eq!((got.job.method, got.verdict, got.lower_bound), (Some(Method::Grpo), Verdict::Unknown, true));
}

#[test]
fn a_larger_batch_in_evaluation_sets_the_peak() {
    let yaml = format!("{TRL}per_device_train_batch_size: 1\n");
    let [trains, evaluates] = ["", "eval_strategy: epoch"].map(|line| on(&format!("{yaml}{line}"), "h100"));
    assert_eq!((evaluates.peak_phase, evaluates.job.eval_batch), (Phase::Evaluation, Some(8)));
    assert!(evaluates.peak_allocated_bytes > trains.peak_allocated_bytes);
}

/// Keys that a reader takes, from all four trainers.
const KEYS: &str = "micro_batch_size per_device_train_batch_size gradient_accumulation_steps sequence_len max_length \
    cutoff_len lora_r lora_rank lora_dropout adapter bf16 fp16 fsdp fsdp_config deepspeed quantization_bit \
    freeze_trainable_layers finetuning_type lora_target_modules unfrozen_parameters val_set_size eval_batch_size \
    context_parallel_size dp_shard_size tensor_parallel_size plugins optim optimizer rl stage model_init_kwargs";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fuzz_odd_values_get_an_answer_or_an_error(
        trainer in select(Trainer::ALL),
        changes in prop::collection::vec((select(KEYS.split(' ').collect::<Vec<_>>()), odd_value()), 0..5),
    ) {
        let mut given = Settings::default();
        given.trainer = Some(trainer);
        let keys: Map<String, Value> = changes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        match try_on(&Value::Object(keys).to_string(), &given, Gpu::unlimited()) {
            Ok(got) => prop_assert!(got.peak_allocated_bytes > 0),
            Err(Error::Key { .. } | Error::Setting { .. } | Error::Unknown { .. } | Error::TooLarge) => {}
            Err(other) => prop_assert!(false, "{other}"),
        }
    }
}
