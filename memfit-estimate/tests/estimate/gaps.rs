//! Config fields and formats that change memory: each is modelled, or named as a gap.

use memfit_estimate::Effect::{Either, Less, More};
use memfit_estimate::{
    Attention, Budget, Engine, Gap, Gpu, Head, Job, Mode, Model, Precision, Quantization, Verdict, estimate,
};
use serde_json::{Map, Value, json};

use crate::{config, model_from, unlimited};

/// A built-in model with two layers, or the small model of an outlined family, with some fields changed.
fn changed(name: &str, changes: &Value) -> Model {
    let outlined = crate::serving::rows().into_iter().find(|row| row["config"]["model_type"] == name);
    let mut fields: Map<String, Value> = match outlined {
        Some(row) => row["config"].as_object().unwrap().clone(),
        None => config(name, &json!({"num_hidden_layers": 2})),
    };
    fields.extend(changes.as_object().unwrap().clone());
    model_from(&fields).unwrap()
}

fn gaps(name: &str, changes: &Value, job: &Job) -> Vec<Gap> {
    unlimited(&changed(name, changes), job).unwrap().not_modelled
}

fn short(mode: Mode) -> Job {
    let job = Job::new(mode).seq(32);
    if mode == Mode::Generate { job.new_tokens(2) } else { job }
}

#[test]
fn t5s_gate_may_be_stated_by_itself() {
    let xxl = json!({
        "model_type": "t5", "d_model": 4096, "d_ff": 10_240, "num_heads": 64, "num_layers": 24,
        "is_gated_act": true, "dense_act_fn": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    });
    assert_eq!(model_from(xxl.as_object().unwrap()).unwrap().params(), 11_003_736_064);
}

/// The counts are those of transformers 5.27 on the meta device.
#[test]
fn second_names_and_rare_sizes_count() {
    let cases = [
        (
            "t5-small",
            json!({"hidden_size": 256, "num_attention_heads": 4, "head_dim": 32, "num_hidden_layers": 2, "num_decoder_layers": null}),
            18_454_784,
        ),
        ("distilbert-base-uncased", json!({"hidden_size": 384, "num_hidden_layers": 2}), 18_008_250),
        ("deepseek_v2", json!({"mlp_bias": true, "num_experts": 12}), 627_600),
        ("deepseek_v3", json!({"mlp_bias": true, "num_local_experts": 12}), 1_918_160),
        ("falcon", json!({"n_embed": 512}), 8_517_632),
        ("gpt_oss", json!({"num_experts": 6}), 1_038_332),
        ("mamba", json!({"intermediate_size": 96}), 153_720),
        ("nemotron_h", json!({"mamba_n_groups": 1, "mamba_d_conv": 3, "mamba_conv_bias": false}), 184_616),
    ];
    for (name, changes, params) in cases {
        assert_eq!(changed(name, &changes).params(), params, "{name}");
    }
}

#[test]
fn a_field_is_a_gap_only_in_the_jobs_that_it_changes() {
    let [train, infer, generate] = [Mode::Train, Mode::Infer, Mode::Generate].map(short);
    let (vllm, eager) = (short(Mode::Serve).engine(Engine::Vllm), infer.clone().attention(Attention::Eager));
    let mut checkpointed = train.clone();
    checkpointed.checkpointing = true;
    let (llama, mixtral, bert) = ("smollm2-135m", "mixtral-8x7b", "bert-base-uncased");
    // The field and its value, a job that it changes, and one that it leaves alone.
    let cases = [
        ("gpt2", "add_cross_attention", json!(true), More, &infer, None),
        (bert, "is_decoder", json!(true), More, &train, None),
        (bert, "chunk_size_feed_forward", json!(8), Less, &infer, None),
        (bert, "chunk_size_feed_forward", json!(8), Either, &train, None),
        (llama, "output_hidden_states", json!(true), More, &generate, Some(&infer)),
        (llama, "output_attentions", json!(true), More, &eager, Some(&infer)),
        (llama, "attn_implementation", json!("flex_attention"), Either, &train, Some(&vllm)),
        (llama, "gradient_checkpointing", json!(true), Less, &train, Some(&checkpointed)),
        (llama, "num_beams", json!(4), More, &generate, Some(&vllm)),
        (llama, "cache_implementation", json!("static"), Either, &generate, Some(&train)),
        (llama, "sliding_window", json!(16), Less, &vllm, Some(&train)),
        (
            llama,
            "layer_types",
            json!(["sliding_attention", "full_attention"]),
            Either,
            &generate,
            Some(&train),
        ),
        (llama, "per_layer_config", json!({"1": {"intermediate_size": 64}}), Either, &vllm, None),
        (llama, "hidden_act", json!("xielu"), More, &train, Some(&vllm)),
        (
            llama,
            "auto_map",
            json!({"AutoModelForCausalLM": "modeling.LlamaMoeForCausalLM"}),
            Either,
            &train,
            None,
        ),
        (bert, "auto_map", json!({"AutoModel": "own_layers.BertModel"}), Either, &train, None),
        (mixtral, "output_router_logits", json!(true), More, &train, Some(&vllm)),
        (mixtral, "router_jitter_noise", json!(0.01), More, &train, Some(&infer)),
        (mixtral, "experts_implementation", json!("batched_mm"), Either, &infer, Some(&vllm)),
    ];
    for (name, field, value, effect, changed_job, other_job) in cases {
        let changes = json!({field: value});
        let got = gaps(name, &changes, changed_job);
        assert!(
            matches!(&got[..], [gap] if gap.effect == effect && gap.what.to_string().contains(field)),
            "{field}: {got:?}"
        );
        assert_eq!(other_job.map_or(vec![], |job| gaps(name, &changes, job)), [], "{field}");
    }
}

#[test]
fn fields_that_change_nothing_are_no_gaps() {
    let everywhere = json!({
        "pretraining_tp": 2, "_attn_implementation": "flex_attention", "a_field_of_its_own": 7, "num_beams": 1,
        "output_hidden_states": false, "output_router_logits": false, "gradient_checkpointing": false,
        "cache_implementation": "hybrid", "per_layer_config": {}, "position_embedding_type": "absolute",
    });
    let cases = [
        ("smollm2-135m", everywhere),
        (
            "smollm2-135m",
            json!({"is_decoder": true, "add_cross_attention": true, "chunk_size_feed_forward": 8}),
        ),
        ("smollm2-135m", json!({"sliding_window": 4096, "output_router_logits": true})),
        ("smollm2-135m", json!({"layer_types": ["full_attention", "full_attention"]})),
        ("qwen2.5-0.5b", json!({"sliding_window": 16})),
        ("phi-3-mini", json!({"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}})),
        ("gemma-3-1b", json!({"use_bidirectional_attention": true})),
    ];
    for (name, changes) in cases {
        for mode in [Mode::Train, Mode::Infer, Mode::Generate, Mode::Serve] {
            assert_eq!(gaps(name, &changes, &short(mode)), [], "{name} with {changes}");
        }
    }
}

#[test]
fn a_class_that_the_family_does_not_have_is_a_gap() {
    let (infer, classify) = (short(Mode::Infer), short(Mode::Infer).head(Head::TextClassification));
    let classes =
        ["OwnQwenForCausalLM", "Qwen2ForRewardModel", "Qwen2ForConditionalGeneration", "Qwen2MoeForCausalLM"];
    for class in classes {
        let changes = json!({"architectures": [class], "vision_token_id": 7});
        let got = gaps("qwen2.5-0.5b", &changes, &infer);
        assert!(
            matches!(&got[..], [gap] if gap.effect == More && gap.what.to_string().contains(class)),
            "{got:?}"
        );
        assert_eq!(gaps("qwen2.5-0.5b", &changes, &classify), [], "{class}");

        let with_a_tower = json!({"architectures": [class], "mm_vision_tower": "a-tower"});
        assert_eq!(gaps("qwen2.5-0.5b", &with_a_tower, &classify), got);
    }
}

#[test]
fn other_spellings_of_the_familys_classes_are_no_gaps() {
    let cases = [
        ("smollm2-135m", "LLaMAForCausalLM", None),
        ("smollm2-135m", "MistralForCausalLM", None),
        ("gpt2", "GPT2LMHeadModel", None),
        ("gemma-3-1b", "Gemma3TextModel", None),
        ("t5-small", "T5WithLMHeadModel", None),
        ("bert-base-uncased", "BertForPreTraining", Some(Head::MaskedLm)),
        ("xlm-roberta-base", "RobertaForMaskedLM", None),
        ("roberta-base", "CamembertModel", None),
    ];
    for (name, class, head) in cases {
        let mut job = short(Mode::Infer);
        job.head = head;
        assert_eq!(gaps(name, &json!({"architectures": [class]}), &job), [], "{class}");
    }
}

fn on_a_card_of(gib: u64, name: &str, job: &Job) -> (Verdict, String) {
    let budget = Budget::new(Gpu::with_capacity(gib << 30));
    let got = estimate(&Model::builtin(name).unwrap(), job, &budget).unwrap();
    (got.verdict, got.not_modelled.into_iter().map(|gap| gap.what.to_string()).collect())
}

#[test]
fn a_cache_that_the_config_turns_off_is_a_gap_if_it_would_not_fit() {
    // The weights take 13.6 GiB, and the cache would take 8.
    let job = Job::new(Mode::Generate).precision(Precision::Bf16).batch(8).seq(2048).new_tokens(2);
    let (verdict, what) = on_a_card_of(20, "olmo-2-7b", &job);
    assert!(verdict == Verdict::Unknown && what.contains("use_cache"), "{verdict:?}: {what}");
    assert_eq!(on_a_card_of(32, "olmo-2-7b", &job), (Verdict::Fits, String::new()));
}

#[test]
fn t5s_layers_in_fp32_are_a_gap_if_they_may_not_fit() {
    let job = |precision| Job::train().keep_outputs(false).precision(precision).batch(16).seq(512);
    let mut packed = job(Precision::Bf16).lora_rank(8);
    packed.quantize = Some(Quantization::Nf4);
    let verdicts: Vec<_> = (1..=16).map(|gib| on_a_card_of(gib, "t5-small", &packed).0).collect();
    assert!(verdicts.contains(&Verdict::Unknown) && verdicts[15] == Verdict::Fits, "{verdicts:?}");
    assert!((1..=16).all(|gib| on_a_card_of(gib, "t5-small", &job(Precision::Fp16)).1.is_empty()));
}

#[test]
fn no_built_in_model_has_a_gap_in_training() {
    for (name, _) in Model::builtins() {
        let got = unlimited(&Model::builtin(name).unwrap(), &Job::train()).unwrap();
        assert_eq!(got.not_modelled, [], "{name}");
    }
}

#[test]
fn the_configs_attention_is_the_default() {
    let model = changed("smollm2-135m", &json!({"attn_implementation": "eager"}));
    let attention = |job: Job| unlimited(&model, &job).unwrap().job.attention;
    assert_eq!(attention(Job::train()), Some(Attention::Eager));
    assert_eq!(attention(Job::train().attention(Attention::Sdpa)), Some(Attention::Sdpa));
}

#[test]
fn a_gap_has_nothing_that_a_terminal_would_act_on() {
    let text = format!("\u{1b}[2J\u{9b}\u{202e}\n{}", "x".repeat(1000));
    let cases = [
        json!({"auto_map": {"AutoModel": text}}),
        json!({"quantization_config": {"quant_method": text}}),
        json!({"quantization_config": {"quant_method": "awq", &text: 1}}),
        json!({"quantization_config": {"quant_method": "awq", "ignore": [text]}}),
    ];
    for changes in cases {
        let what = gaps("smollm2-135m", &changes, &short(Mode::Serve)).remove(0).what.to_string();
        assert!(what.len() < 200 && what.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{what:?}");
    }
}

#[test]
fn a_very_deep_model_still_generates_to_the_last_token() {
    let changes =
        json!({"num_hidden_layers": 1024, "hidden_size": 72, "intermediate_size": 64, "head_dim": 8});
    let got = unlimited(&changed("smollm2-135m", &changes), &short(Mode::Generate).new_tokens(2017)).unwrap();
    // Keys and values of 2,048 tokens, for three heads in fp32. One of them is being copied.
    let one = 2048 * 3 * 8 * 4;
    assert!((2 * 1024 * one..=(2 * 1024 + 1) * one).contains(&got.breakdown.kv_cache_bytes));
}
