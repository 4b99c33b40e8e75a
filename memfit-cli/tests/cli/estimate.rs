//! `memfit estimate` and `memfit list`.

use serde_json::json;

use crate::{Sandbox, TINY_CONFIG, TINY_PARAMS};

const README: &str = include_str!("../../../README.md");
const LORA: &str =
    "estimate llama-3.1-8b --batch 1 --seq 2048 --precision bf16 --lora-rank 16 --checkpointing";

#[test]
fn the_readme_shows_what_its_command_prints() {
    let blocks = |language: &'static str| {
        README.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    };
    let config = include_str!("../../../examples/qlora.yml");
    assert_eq!(blocks("yaml").next(), Some(config));
    let sandbox = Sandbox::new();
    sandbox.write("examples/qlora.yml", config);
    let outcome = sandbox.run(blocks("sh").find_map(|block| block.trim().strip_prefix("memfit ")).unwrap());
    let [start, end] = blocks("text").collect::<Vec<_>>().try_into().unwrap();
    assert!(outcome.stdout.starts_with(start) && outcome.stdout.ends_with(end), "{}", outcome.stdout);
}

#[test]
fn the_json_has_the_fields_that_scripts_rely_on() {
    let got = Sandbox::new().run(&format!("{LORA} --no-keep-outputs --gpu a100-40gb --json")).json();
    let want = json!({
        "schema": 1,
        "verdict": "fits",
        "params": 8_072_204_288u64,
        "trainable_params": 41_943_040,
        "peak_reserved_bytes": 21_799_895_040u64,
        "overhead_bytes": 496 << 20,
        "peak_phase": "backward",
        "attention_kernels": ["flash"],
        "smallest_gpus": null,
        "model": {"name": "llama-3.1-8b", "family": "llama", "source": "builtin"},
    });
    for (field, value) in want.as_object().unwrap() {
        assert_eq!(got.get(field), Some(value), "{field}");
    }
    assert!(got["peak_allocated_bytes"].as_u64().unwrap().abs_diff(20_287_391_744) < 1 << 20);
    let parts = got["breakdown"].as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap());
    assert_eq!(got["peak_allocated_bytes"], parts.sum::<u64>());
    assert_eq!(
        (&got["job"]["optimizer"], &got["gpu"]["capacity_bytes"]),
        (&json!("adamw"), &json!(40_442u64 << 20))
    );
}

#[test]
fn every_flag_reaches_the_job() {
    let flags = "--head causal-lm --batch 2 --seq 1k --precision amp-bf16 --optimizer adamw-8bit --attention eager \
                 --checkpointing --accumulate 3 --padded --lora-rank 4 --lora-targets q_proj,v_proj --quantize nf4 \
                 --expandable-segments --loss chunked --gpus 2 --parallel ddp --no-keep-outputs";
    let want = json!({
        "mode": "train", "head": "causal-lm", "batch": 2, "seq": 1024, "new_tokens": null, "precision": "amp-bf16",
        "optimizer": "adamw-8bit", "attention": "eager", "checkpointing": true, "accumulate": 3, "padded": true,
        "lora_rank": 4, "lora_targets": ["q_proj", "v_proj"], "quantize": "nf4", "expandable_segments": true, "loss": "chunked", "gpus": 2, "parallel": "ddp",
        "keep_outputs": false,
    });
    let got = Sandbox::new().run(&format!("estimate smollm2-135m --json {flags}")).json();
    want.as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&got["job"][field], value, "{field}"));
    assert_eq!(
        got["assumed"],
        json!([
            "--mode train",
            "--overhead 1.73GiB",
            "--headroom 5%",
            "a card like an A100",
            "plain PyTorch 2.16"
        ])
    );
}

#[test]
fn the_first_line_and_the_status_give_the_verdict() {
    let cases = [
        ("--gpu rtx-4090", 0, "FITS with"),
        ("--gpu rtx-4090 --headroom 20%", 0, "TIGHT"),
        ("--gpu rtx-4090 --overhead 5GiB", 1, "DOES NOT FIT by"),
        ("--gpu rtx-4080", 1, "DOES NOT FIT by"),
        ("--gpu 1MiB", 1, "DOES NOT FIT by"),
        ("--gpu unlimited", 0, "NEEDS"),
    ];
    for (card, status, start) in cases {
        let outcome = Sandbox::new().run(&format!("{LORA} {card}"));
        assert!(outcome.status == status && outcome.stdout.starts_with(start), "{card}: {outcome:?}");
        assert!(outcome.stdout.lines().all(|line| line.chars().count() <= 80), "{}", outcome.stdout);
    }
}

#[test]
fn the_cards_that_it_suggests_fit_and_a_smaller_one_does_not() {
    let sandbox = Sandbox::new();
    let ask = |gpu: &str| sandbox.run(&format!("{LORA} --overhead 750MiB --gpu {gpu} --json")).json();
    let verdict = |gpu: &str| ask(gpu)["verdict"].clone();
    let got = ask("unlimited");
    let names: Vec<&str> =
        got["smallest_gpus"].as_array().unwrap().iter().map(|gpu| gpu["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["a10g", "rtx-4090", "rtx-a5000"]);
    assert!(names.iter().all(|name| verdict(name) == "fits"));
    assert_eq!(verdict("l4"), "tight");
    assert_eq!(verdict("rtx-4000-ada"), "does_not_fit");
}

#[test]
fn sizes_are_taken_as_people_type_them() {
    let sizes = [
        ("24GiB", 24u64 << 30),
        ("24 gib", 24 << 30),
        ("24G", 24 << 30),
        ("24GB", 24_000_000_000),
        ("1.5TiB", 3 << 39),
        ("512MiB", 512 << 20),
        ("25769803777B", 25_769_803_777),
        ("RTX 3090", 24_252 << 20),
    ];
    for (text, bytes) in sizes {
        let got = Sandbox::new().run_words(["estimate", "gpt2", "--json", "--gpu", text]).json();
        assert_eq!(got["gpu"]["capacity_bytes"], bytes, "{text}");
    }
}

#[test]
fn a_model_is_a_file_of_any_name_or_its_folder() {
    let sandbox = Sandbox::new();
    for path in ["mon modèle/config.json", "settings.txt", "gpt2/config.json", "qwen3-8b/notes.txt"] {
        sandbox.write(path, TINY_CONFIG);
    }
    for model in ["mon modèle", "mon modèle/config.json", "settings.txt", "gpt2"] {
        assert_eq!(sandbox.run_words(["estimate", model, "--json"]).json()["params"], TINY_PARAMS, "{model}");
    }
    assert_eq!(sandbox.run("estimate qwen3-8b --json").json()["model"]["source"], "builtin");
}

#[test]
fn bad_input_gets_status_2_with_the_cause_and_the_fix() {
    let sandbox = Sandbox::new();
    sandbox.write("empty/notes.txt", "");
    sandbox.write("bloom.json", r#"{"model_type": "bloom"}"#);
    sandbox.write("typo.json", &TINY_CONFIG.replace("64", "\"wide\""));
    let cases = [
        ("lama-3.1-8b", "the nearest is llama-3.1-8b"),
        ("models/missing.json", "models/missing.json: no such file"),
        ("empty", "the folder empty has no config.json"),
        ("bloom.json", "bloom.json: unknown model family \"bloom\""),
        ("typo.json", "typo.json: the config's \"n_embd\" is \"wide\""),
        ("gpt2 --gpu rtx-4091", "the nearest is rtx-4090"),
        ("gpt2 --gpu v100", "choose v100-16gb or v100-32gb"),
        ("gpt2 --gpu 0", "use --device 0"),
        ("gpt2 --gpu 24", "give a size with a unit"),
        ("gpt2 --gpu 99999999TiB", "check the unit"),
        ("gpt2 --overhead -1GiB", "give a size with a unit"),
        ("gpt2 --headroom 100", "--headroom is 100%"),
        ("gpt2 --headroom 0.1", "write 0.1% or 10%"),
        ("gpt2 --batch 0", "--batch is 0"),
        ("gpt2 --batch -1", "positive whole number"),
        ("gpt2 --batch 99999999999999999999", "too large"),
        ("gpt2 --seq 2048", "--seq 2048 is beyond the model's 1024 learned positions"),
        ("gpt2 --precision bf17", "the nearest is bf16"),
        ("gpt2 --mode infer --checkpointing", "--checkpointing does not go with --mode infer"),
        ("gpt2 --lora-rank 8 --lora-targets c_atn", "the nearest is c_attn"),
        ("qwen3-8b --quantize nf4", "add --lora-rank 16"),
        ("qwen3-8b --batch 16000000 --seq 16000000", "check --batch, --seq"),
    ];
    for (arguments, words) in cases {
        sandbox.run(&format!("estimate {arguments}")).assert_error(words);
    }
}

#[test]
fn text_from_a_file_is_never_turned_into_a_flag() {
    let sandbox = Sandbox::new();
    sandbox.write("model/config.json", TINY_CONFIG);
    sandbox.write("model/model.safetensors.index.json", "{}");
    sandbox.run("estimate model --mode serve").assert_error("missing field `weight_map`");
    sandbox.write("odd.json", r#"{"model_type": "`batch`"}"#);
    sandbox.run("estimate odd.json").assert_error("unknown model family \"`batch`\"");
    let unknown = sandbox.run("estimate odd.json --mode serve");
    unknown.assert_error("unknown model family \"`batch`\"");
    unknown.assert_error("and --mode serve");
}

#[test]
fn a_repeated_list_grows_and_the_last_of_any_other_flag_counts() {
    let flags = "--lora-rank 4 --lora-targets q_proj --lora-targets v_proj --batch 3 --batch 2 --context 64 \
                 --no-keep-outputs --keep-outputs";
    let job = Sandbox::new().run(&format!("estimate smollm2-135m --json {flags}")).json()["job"].take();
    assert_eq!(
        [&job["lora_targets"], &job["batch"], &job["seq"], &job["keep_outputs"]],
        [&json!(["q_proj", "v_proj"]), &json!(2), &json!(64), &json!(true)]
    );
}

#[test]
fn all_that_is_listed_can_be_used() {
    let sandbox = Sandbox::new();
    for (what, least, line) in [
        ("models", 25, "estimate {} --mode infer --gpu 1TiB"),
        ("gpus", 37, "estimate gpt2 --mode infer --gpu {}"),
    ] {
        let (table, listed) =
            (sandbox.run(&format!("list {what}")).stdout, sandbox.run(&format!("list {what} --json")).json());
        let entries = listed[what].as_array().unwrap();
        assert!(entries.len() >= least);
        for name in entries.iter().map(|entry| entry["name"].as_str().unwrap()) {
            assert!(table.contains(&format!("\n{name} ")), "{name}");
            assert_eq!(sandbox.run(&line.replace("{}", name)).status, 0, "{name}");
        }
    }
}

#[test]
fn the_examples_in_the_help_fit() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("--help").stdout + &sandbox.run("estimate --help").stdout;
    let examples = help.lines().filter_map(|line| line.trim().strip_prefix("memfit "));
    let offline: Vec<&str> = examples
        .filter(|example| {
            !example.contains(['/', '.']) && !example.contains("sdxl") || example.contains("llama")
        })
        .collect();
    assert!(offline.len() >= 5);
    for example in offline {
        assert_eq!(sandbox.run(example).status, 0, "{example}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly_with_the_verdict() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let output =
        sandbox.command().args(["estimate", "gpt2", "--gpu", "1GiB"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(1), vec![]));
}

#[test]
fn the_largest_batch_is_the_last_that_fits() {
    let sandbox = Sandbox::new();
    let on_card =
        |flags: &str| sandbox.run(&format!("estimate gpt2 --seq 64 --no-keep-outputs --gpu 16GiB {flags}"));
    let found = on_card("--json").json();
    let [recommended, max] = ["recommended_batch", "max_batch"].map(|field| found[field].as_u64().unwrap());
    let verdict = |batch| on_card(&format!("--json --batch {batch}")).json()["verdict"].clone();
    assert_eq!(
        [recommended, recommended + 1, max, max + 1].map(verdict),
        ["fits", "tight", "tight", "does_not_fit"]
    );
    assert_eq!(on_card("--quiet").stdout, format!("{recommended}\n"));

    let none = sandbox.run("estimate gpt2 --gpu 1GiB --quiet");
    assert_eq!((none.status, none.stdout.as_str()), (1, ""));
    assert!(sandbox.run("estimate gpt2 --gpu unlimited --json").json()["max_batch"].is_null());
}

/// On the measured card, 34 is the last batch before a failure. By the allocator's luck, 38 and 39 run again.
#[test]
fn the_largest_batch_is_below_the_first_failure() {
    let job = "estimate gpt2 --seq 256 --precision amp-bf16 --optimizer adamw-fused --no-keep-outputs --gpu 15GiB --overhead 0 --json";
    for batch in [1, 39] {
        let found = Sandbox::new().run(&format!("{job} --batch {batch}"));
        assert_eq!((found.status, &found.json()["max_batch"]), (0, &json!(34)));
    }
}

#[test]
fn each_piece_of_advice_fits_when_its_flags_are_added() {
    let sandbox = Sandbox::new();
    for job in ["qwen2.5-0.5b --batch 16 --gpu 8GiB", "sleap:unet --image 1024 --batch 8 --gpu 6GiB"] {
        let answer = sandbox.run(&format!("estimate {job} --json")).json();
        let advice = answer["advice"].as_array().unwrap();
        assert!(advice.len() >= 3, "{advice:?}");
        for piece in advice {
            let flags: Vec<&str> =
                piece["flags"].as_array().unwrap().iter().filter_map(|flag| flag.as_str()).collect();
            let after = sandbox.run(&format!("estimate {job} --json {}", flags.join(" "))).json();
            assert_eq!(
                (&after["verdict"], &after["peak_allocated_bytes"]),
                (&"fits".into(), &piece["peak_allocated_bytes"])
            );
        }
    }
}

#[test]
fn the_trainers_loop_gets_a_line_and_advice_where_it_matters() {
    let sandbox = Sandbox::new();
    let job = "estimate qwen2.5-0.5b --batch 4 --precision bf16 --lora-rank 16 --checkpointing --headroom 0";
    let ask = |flags: &str| sandbox.run(&format!("{job} --json {flags}")).json();
    let [kept, dropped] = ["", " --no-keep-outputs"].map(|flag| ask(&format!("--gpu unlimited{flag}")));
    assert!(kept["assumed"].as_array().unwrap().contains(&json!("--keep-outputs")));
    assert_eq!(kept["without_kept_outputs"]["required_bytes"], dropped["required_bytes"]);
    assert!(dropped["without_kept_outputs"].is_null());
    assert!(ask("--gpu unlimited --keep-outputs")["without_kept_outputs"].is_null());

    let small_card = format!("--gpu {}B", dropped["required_bytes"]);
    let found = ask(&small_card);
    assert_eq!([&found["verdict"], &found["without_kept_outputs"]["verdict"]], ["does_not_fit", "fits"]);
    let advice = found["advice"].as_array().unwrap();
    assert!(advice.iter().any(|piece| piece["flags"] == json!(["--no-keep-outputs"])), "{advice:?}");
    let text = sandbox.run(&format!("{job} {small_card}")).stdout;
    assert!(
        text.contains("Trainer's loop (--no-keep-outputs): needs") && text.contains("del outputs"),
        "{text}"
    );

    // A classifier's outputs are a few numbers.
    assert!(sandbox.run("estimate torchvision:resnet18 --json").json()["without_kept_outputs"].is_null());
}

#[test]
fn a_sweep_goes_on_to_the_first_size_that_does_not_fit() {
    let line = "estimate gpt2 --batch 2 --seq 512 --gpu 8GiB --sweep batch";
    let answer = Sandbox::new().run(&format!("{line} --json")).json();
    let points = answer["sweep"]["points"].as_array().unwrap();
    let seen: Vec<_> = points
        .iter()
        .map(|point| (point["batch"].as_u64().unwrap(), point["verdict"] == "does_not_fit"))
        .collect();
    assert_eq!(seen, [(1, false), (2, false), (4, false), (8, true)]);
    assert!(Sandbox::new().run(line).stdout.contains("does not fit"));
    Sandbox::new().run("estimate gpt2 --sweep image").assert_error("use seq");
}

#[test]
fn completions_and_man_pages_know_the_flags() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run("completions bash").stdout.contains("--lora-rank"));
    assert_eq!(sandbox.run("man .").status, 0);
    assert!(
        std::fs::read_to_string(sandbox.folder.path().join("memfit-estimate.1"))
            .unwrap()
            .contains("checkpointing")
    );
}

#[test]
fn a_configs_escape_sequences_do_not_reach_the_terminal() {
    let sandbox = Sandbox::new().with("CLICOLOR_FORCE", "1");
    let escape = r"\u001b]0;title\u0007\u001b[2J\u009b2J";
    let fields = [
        format!(r#""architectures": ["{escape}"]"#),
        format!(r#""quantization_config": {{"quant_method": "{escape}"}}"#),
        format!(r#""activation_function": "{escape}""#),
    ];
    let mut shown = String::new();
    for field in fields {
        sandbox.write("config.json", &TINY_CONFIG.replace('}', &format!(", {field}}}")));
        for mode in ["train", "serve"] {
            let outcome = sandbox.run(&format!("estimate config.json --seq 8 --mode {mode}"));
            shown += &(outcome.stdout + &outcome.stderr);
        }
    }
    assert!(shown.contains("title"), "{shown}");
    assert!(
        ["\x1b]", "\x07", "\x1b[2J", "\x1b[2j", "\u{9b}"].iter().all(|raw| !shown.contains(raw)),
        "{shown:?}"
    );
}
