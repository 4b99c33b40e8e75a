//! A trainer's config as MODEL, and advice in its keys.

use serde_json::Value;

use crate::Sandbox;

const AXOLOTL: &str =
    "base_model: Qwen/Qwen3-1.7B\nsequence_len: 4096\nmicro_batch_size: 8\ngradient_accumulation_steps: 2\n";
const LLAMA_FACTORY: &str = "model_name_or_path: qwen3-1.7b\nstage: sft\nfinetuning_type: full\nbf16: true\n";
const TRL: &str = "model_name_or_path: qwen3-1.7b\nmax_length: 4096\npacking: true\n";

const OLDER_TRL: &str = "model_name_or_path: qwen3-32b\nmax_seq_length: 2048\ntorch_dtype: bfloat16\nuse_peft: true\n\
    load_in_4bit: true\noptim: paged_adamw_8bit\ngradient_checkpointing: true\n";

/// The config with each of these lines in place of the one that has its key.
fn pasted(config: &str, lines: &Value) -> String {
    let lines: Vec<&str> = lines.as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    let key = |line: &str| line.split(':').next().map(str::to_owned);
    let kept = config.lines().filter(|old| lines.iter().all(|new| key(new) != key(old)));
    kept.chain(lines.iter().copied()).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_piece_of_advice_gives_what_it_promises_once_it_is_pasted() {
    let sandbox = Sandbox::new();
    for config in [AXOLOTL, LLAMA_FACTORY, TRL, OLDER_TRL] {
        sandbox.write("job.yml", config);
        let before = sandbox.run("estimate job.yml --gpu rtx-4090 --json").json();
        assert_eq!(before["verdict"], "does_not_fit", "{config}");
        let all = before["advice"].as_array().unwrap();
        assert!(all.iter().any(|advice| advice["config_lines"][0].is_string()), "{config}");
        for advice in all {
            let changed = pasted(config, &advice["config_lines"]);
            sandbox.write("job.yml", &changed);
            let flags: Vec<&str> =
                advice["flags"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
            let value_of = |flag| flags.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1]);
            let (card, cards) = (value_of("--gpu").unwrap_or("rtx-4090"), value_of("--gpus").unwrap_or("1"));
            let after = sandbox.run(&format!("estimate job.yml --gpu {card} --gpus {cards} --json")).json();
            assert_eq!(after["verdict"], "fits", "{changed}");
            assert_eq!(after["peak_allocated_bytes"], advice["peak_allocated_bytes"], "{changed}");
        }
    }
}

#[test]
fn a_smaller_batch_is_advised_in_the_trainers_keys_and_keeps_the_effective_batch() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yml", &format!("{AXOLOTL}gradient_checkpointing: true"));
    let outcome = sandbox.run("estimate job.yml --gpu a100-40gb");
    let value = |key: &str| -> u64 {
        outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .expect(&outcome.stdout)
            .parse()
            .unwrap()
    };
    assert!(value("micro_batch_size: ") < 8);
    assert_eq!(value("micro_batch_size: ") * value("gradient_accumulation_steps: "), 16);
}

#[test]
fn a_config_and_its_flags_get_one_answer() {
    let sandbox = Sandbox::new();
    sandbox.write("dpo.yaml", "model_name_or_path: gone/model\nbeta: 0.1\nuse_peft: true\nlora_r: 4");
    let by_config = sandbox.run("estimate dpo.yaml --model qwen3-0.6b --gpu h100 --json").json();
    let by_flags =
        sandbox.run("estimate qwen3-0.6b --trainer trl --method dpo --lora-rank 4 --gpu h100 --json").json();
    assert_eq!(by_config["trainer"], "trl");
    assert_eq!(by_config["job"], by_flags["job"]);
    assert_eq!(by_config["peak_allocated_bytes"].as_u64().unwrap(), by_flags["peak_allocated_bytes"]);
    sandbox.run("estimate dpo.yaml --gpu h100").assert_error("--model gives another");
}

#[test]
fn files_are_found_from_the_folder_where_the_trainer_would_start() {
    let sandbox = Sandbox::new();
    sandbox.write("project/configs/job.yml", &format!("{LLAMA_FACTORY}deepspeed: ds/zero2.json"));
    sandbox.run("estimate project/configs/job.yml --gpu h100").assert_error("deepspeed names ds/zero2.json");
    sandbox.write("project/ds/zero2.json", r#"{"zero_optimization": {"stage": 2}}"#);
    let got = sandbox.run("estimate project/configs/job.yml --gpu h100 --json").json();
    assert_eq!(got["job"]["parallel"], "zero2");
}

#[test]
fn accelerates_file_gives_the_cards_and_the_sharding() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yml", TRL);
    sandbox.write("fsdp.yaml", "distributed_type: FSDP\nnum_processes: 4\nfsdp_config: {fsdp_version: 2}");
    let got = sandbox.run("estimate job.yml --accelerate-config fsdp.yaml --gpu h100 --json").json();
    assert_eq!((&got["job"]["parallel"], &got["job"]["gpus"]), (&"fsdp".into(), &4.into()));
}

#[test]
fn a_tag_in_a_config_runs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yml", &format!("{AXOLOTL}lora_r: !!python/object/apply:os.system ['touch ran']"));
    sandbox.run("estimate job.yml --gpu h100").assert_error("job.yml");
    assert!(!sandbox.folder.path().join("ran").exists());
}

#[test]
fn a_job_by_flags_alone_is_told_that_trainers_differ() {
    let sandbox = Sandbox::new();
    let says_so = |flags: &str| {
        sandbox.run(&format!("estimate gpt2 --gpu t4{flags}")).stdout.contains("trainers have other defaults")
    };
    assert!(says_so("") && !says_so(" --trainer trl") && !says_so(" --mode infer"));
}

#[test]
fn advice_says_what_the_config_alone_cannot() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yml", OLDER_TRL);
    let text = sandbox.run("estimate job.yml --gpu rtx-4090 --batch 16").stdout.replace("\n# ", " ");
    for words in ["Leave out --batch", "accelerate launch", "bnb_4bit_quant_storage: bfloat16"] {
        assert!(text.contains(words), "{words:?} is not in: {text}");
    }
}

#[test]
fn a_fit_that_only_a_recent_trl_has_is_said_to_be_one() {
    let sandbox = Sandbox::new();
    let says_so = |card: &str| {
        let outcome = sandbox.run(&format!("estimate qwen3-0.6b --trainer trl --gpu {card}"));
        assert!(outcome.stdout.starts_with("FITS"), "{outcome:?}");
        outcome.stdout.contains("Older releases of TRL")
    };
    assert!(says_so("16GiB") && !says_so("h100"));
}

#[test]
fn a_key_of_the_users_own_script_can_be_ignored() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yml", "base_model: Qwen/Qwen2.5-0.5B-Instruct\nmy_switch: true");
    let open = sandbox.run("estimate job.yml --gpu rtx-4090 --sweep batch");
    assert!(
        open.status == 3 && open.stdout.contains("--ignore my_switch") && !open.stdout.contains("TiB"),
        "{open:?}"
    );
    assert_eq!(sandbox.run("estimate job.yml --gpu rtx-4090 --ignore my_switch").status, 0);
    sandbox.run("estimate job.yml --ignore other").assert_error("--ignore names other");
}
