//! Serving from weights files, in folders and on a hub of the test's own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::hub::online;
use crate::server::Server;
use crate::writers::{Header, LLAMA_KEYS, gguf, safetensors};
use crate::{Sandbox, TINY_CONFIG, TINY_PARAMS};

const SERVE: &str = "estimate org/tiny --mode serve --gpu t4 --json";
const INDEX: &str = r#"{"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}"#;
const GIB: u64 = 1 << 30;

type Files = Vec<(&'static str, Header)>;

fn text(text: &str) -> Header {
    Header { bytes: text.into(), length: text.len() as u64 }
}

fn shard(bytes: u64) -> Header {
    safetensors(&[("w", "BF16", 16, &[bytes / 2])])
}

/// Its vocabulary takes more than one request.
fn quantization(rows: u64) -> Header {
    gguf("llama", 20_000, &LLAMA_KEYS, &[("token_embd.weight", [512, 100]), ("blk.0.w", [1 << 15, rows])])
}

fn sharded() -> Files {
    let shards =
        ["one.safetensors", "two.safetensors", "consolidated.safetensors"].map(|name| (name, shard(GIB)));
    [("config.json", text(TINY_CONFIG)), ("model.safetensors.index.json", text(INDEX))]
        .into_iter()
        .chain(shards)
        .collect()
}

fn write(sandbox: &Sandbox, folder: &str, files: Files) {
    for (name, header) in files {
        let path = sandbox.write(format!("{folder}/{name}"), "");
        std::fs::write(&path, header.bytes).unwrap();
        std::fs::File::options().write(true).open(path).unwrap().set_len(header.length).unwrap();
    }
}

fn response(status: u16, header: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

/// What the hub would answer.
fn answer(files: &Files, head: &str) -> Vec<u8> {
    let path = head.split(' ').nth(1).unwrap();
    if path.starts_with("/api/models/") {
        let siblings: Vec<_> = files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
        return response(200, "", json!({"siblings": siblings}).to_string().as_bytes());
    }
    let Some((_, file)) =
        files.iter().find(|(name, _)| path.ends_with(&format!("/main/{}", name.to_lowercase())))
    else {
        return response(404, "X-Error-Code: EntryNotFound\r\n", b"");
    };
    let Some(range) = head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'))
    else {
        return response(200, "", &file.bytes);
    };
    let (start, last) =
        (range.0.parse::<u64>().unwrap(), range.1.parse::<u64>().unwrap().min(file.length - 1));
    assert!(last < 1 << 20, "weights are never downloaded");
    let body: Vec<u8> =
        (start..=last).map(|place| file.bytes.get(place as usize).copied().unwrap_or(0)).collect();
    response(206, &format!("Content-Range: bytes {start}-{last}/{}\r\n", file.length), &body)
}

fn hub(files: Files) -> Server {
    Server::answering(move |head| answer(&files, head))
}

#[test]
fn the_index_says_which_files_count() {
    let sandbox = Sandbox::new();
    write(&sandbox, "m", sharded());
    let got = sandbox.run("estimate m --mode serve --gpu t4 --json").json();
    assert_eq!((&got["serving"]["weights_bytes"], &got["params"]), (&json!(2 * GIB), &json!(TINY_PARAMS)));
    assert_eq!((&got["cache_bytes"], &got["max_seq"]), (&json!(2 * 32 * 2 * 64 * 2), &json!(32)));
    std::fs::remove_file(sandbox.folder.path().join("m/two.safetensors")).unwrap();
    sandbox.run("estimate m --mode serve").assert_error("two.safetensors: this shard is missing");
}

#[test]
fn an_unknown_family_still_gets_its_weights() {
    let sandbox = Sandbox::new();
    write(
        &sandbox,
        "m",
        vec![
            ("config.json", text(r#"{"model_type": "novel"}"#)),
            ("model.safetensors", shard(100_000_000_000)),
        ],
    );
    let got = sandbox.run("estimate m/model.safetensors --gpu h200");
    assert!(
        got.stdout.starts_with("UNKNOWN: needs at least 93.75 GiB") && got.stdout.contains("(novel, local)"),
        "{got:?}"
    );
    sandbox.run("estimate m").assert_error("pip install torch transformers");
}

#[test]
fn the_longest_context_and_the_most_sequences_fit_and_one_more_does_not() {
    let ask =
        |flags: &str| Sandbox::new().run(&format!("estimate llama-3.1-8b --gpu l4 --json {flags}")).json();
    let got = ask("--engine llama.cpp");
    for (flag, field) in [("seq", "max_seq"), ("batch", "max_batch")] {
        let most = got[field].as_u64().unwrap();
        let verdicts = [most, most + 1]
            .map(|size| ask(&format!("--engine llama.cpp --{flag} {size}"))["verdict"].clone());
        assert_eq!(verdicts, ["tight", "does_not_fit"]);
    }

    // Between a sure start of vLLM and a sure refusal, there is a narrow band.
    let got = ask("--engine vllm");
    let most = got["max_seq"].as_u64().unwrap();
    let verdicts = [most, most + 1, most + 4096]
        .map(|seq| ask(&format!("--engine vllm --seq {seq}"))["verdict"].clone());
    assert_eq!(verdicts, ["fits", "unknown", "does_not_fit"]);
    assert_eq!(
        got["max_batch"],
        got["serving"]["pool_bytes"].as_u64().unwrap() / got["cache_bytes"].as_u64().unwrap()
    );
}

#[test]
fn an_engines_own_flags_select_it_and_mean_what_they_do_there() {
    let job = |flags: &str| {
        let job =
            Sandbox::new().run(&format!("estimate qwen3-8b --gpu h100 --json {flags}")).json()["job"].take();
        json!([job["engine"], job["seq"], job["batch"], job["gpus"]])
    };
    assert_eq!(job("--max-model-len 8k --tp 2"), json!(["vllm", 8192, 1, 2]));
    assert_eq!(job("--ctx-size 32k --slots 4"), json!(["llama.cpp", 8192, 4, 1]));
    assert_eq!(job("--engine vllm --ctx-size 32k --slots 4"), json!(["vllm", 32768, 4, 1]));
}

#[test]
fn an_engines_flag_that_is_not_taken_gets_what_to_write() {
    for (flags, words) in [
        ("-ngl 99", "write --n-gpu-layers"),
        ("--parallel 4", "write --slots 4"),
        ("--quantization awq_marlin", "give the quantized checkpoint"),
        ("--kv-cache-dtype auto", "leave the flag out"),
        ("--enforce-eager", "is not modelled"),
    ] {
        let done = Sandbox::new().run(&format!("estimate qwen3-8b {flags}"));
        assert!(
            done.status == 2 && done.stderr.contains(words) && !done.stderr.contains("similar"),
            "{done:?}"
        );
    }
}

#[test]
fn a_mac_is_not_advised_to_add_a_card() {
    let advice = |gpu: &str| {
        Sandbox::new().run(&format!("estimate llama-3.1-70b --quantize q4_k_m --gpu {gpu}")).stdout
    };
    assert!(advice("rtx-5090").contains("--gpus 2") && !advice("apple-48gb").contains("--gpus"));
}

#[test]
fn too_few_sequences_are_not_blamed_on_the_cache() {
    let text = Sandbox::new().run("estimate qwen3-8b --gpu l40s --batch 8 --max-num-seqs 4").stdout;
    assert!(text.contains("--max-num-seqs lets only 4") && text.contains("--max-num-seqs 32"), "{text}");
}

#[test]
fn only_a_command_that_starts_is_printed() {
    let run = |flags: &str| Sandbox::new().run(&format!("estimate {flags}")).stdout;
    let fits = run("qwen3-8b --engine vllm --seq 8k --headroom 10% --gpu l40s");
    assert!(
        fits.contains("vllm serve Qwen/Qwen3-8B --max-model-len 8192") && fits.contains("utilization 0.9\n"),
        "{fits}"
    );
    assert!(!run("qwen3-32b --engine vllm --gpu l4").contains("vllm serve"));
    assert!(
        run("qwen3-8b --engine vllm --gpu l40s --trust-remote-code").contains("4096 --trust-remote-code")
    );
    // The built-in is the base model, which is not what was asked for.
    assert!(run("llama-3.1-8b-instruct --engine vllm --gpu l40s").contains("vllm serve MODEL"));

    let split = run("qwen3-30b-a3b --quantize q4_k_m --gpu rtx-3060");
    assert!(
        split.starts_with("DOES NOT FIT") && split.contains("--n-gpu-layers all --n-cpu-moe 21"),
        "{split}"
    );
    let on_load = run("qwen3-8b --mode serve --quantize nf4 --gpu l4");
    assert!(on_load.contains("quantization_config=BitsAndBytesConfig(load_in_4bit=True,"), "{on_load}");
}

#[test]
fn the_best_file_is_named_with_its_projector() {
    let projector = |rows| gguf("clip", 0, &[("vision.embedding_length", 64)], &[("v.w", [1 << 15, rows])]);
    let files = || {
        vec![
            ("m-Q4_K_M.gguf", quantization(1 << 16)),
            ("m-Q8_0.gguf", quantization(3 << 17)),
            ("mmproj-F16.gguf", projector(1 << 15)),
            ("mmproj-F32.gguf", projector(1 << 16)),
            ("mtp-m-Q8_0.gguf", quantization(1)),
        ]
    };
    let server = hub(files());
    let sandbox = online(&server.url);
    write(&sandbox, "local", files());
    let best = |arguments: &str| {
        let got = sandbox.run(&format!("estimate {arguments} --engine llama.cpp --gpu t4 --json")).json();
        let words: Vec<&str> =
            got["command"].as_array().unwrap().iter().filter_map(|word| word.as_str()).collect();
        words.join(" ")
    };
    assert!(
        best("local")
            .starts_with("llama-server --model local/m-Q4_K_M.gguf --mmproj local/mmproj-F16.gguf --ctx")
    );
    assert!(best("org/tiny").starts_with("llama-server --hf-repo org/tiny --hf-file m-Q4_K_M.gguf --ctx"));
    assert!(best("local --text-only").starts_with("llama-server --model local/m-Q8_0.gguf --ctx"));
}

#[test]
fn a_listing_goes_on_in_pages_and_stays_on_its_endpoint() {
    let files = vec![("m-Q4_0.gguf", quantization(1)), ("m-Q8_0.gguf", quantization(2))];
    let server = Server::answering(move |head| {
        let page =
            |link, name| response(200, link, json!([{"type": "file", "path": name}]).to_string().as_bytes());
        match head.split(' ').nth(1).unwrap() {
            path if path.ends_with("cursor=2") => page("", "m-Q8_0.gguf"),
            path if path.contains("/tree/") => page(
                "Link: <https://hub.invalid/api/models/org/tiny/tree/main?cursor=2>; rel=\"next\"\r\n",
                "m-Q4_0.gguf",
            ),
            _ => answer(&files, head),
        }
    });
    assert_eq!(online(&server.url).run(SERVE).json()["best"], "m-Q8_0.gguf");
}

#[test]
fn a_file_that_cannot_be_fetched_fails_the_answer_and_a_broken_one_does_not() {
    let with_second = |second: fn(&str) -> bool, header| {
        let files = vec![("m-Q4_0.gguf", quantization(1)), ("m-Q8_0.gguf", header)];
        let fails = move |head: &str| head.contains("q8_0") && second(head);
        let server =
            Server::answering(
                move |head| if fails(head) { response(503, "", b"") } else { answer(&files, head) },
            );
        online(&server.url).run("estimate org/tiny --mode serve --gpu t4")
    };
    with_second(|_| true, quantization(2)).assert_error("check the network");
    with_second(|head| !head.contains("bytes=0-"), quantization(2)).assert_error("check the network");
    let broken = with_second(|_| false, text("not the header of any weights"));
    assert!(broken.stdout.contains("1 more left out") && broken.stdout.contains("m-Q8_0.gguf"), "{broken:?}");
}

#[test]
fn several_ggufs_make_a_table_and_a_tag_picks_one() {
    let files = || {
        let rest = gguf("llama", 0, &[(".split.count", 2)], &[("blk.1.w", [1 << 15, 1 << 18])]);
        vec![
            ("m-Q4_K_M.gguf", quantization(1 << 16)),
            ("big/m-F16-00001-of-00002.gguf", quantization(1 << 18)),
            ("big/m-F16-00002-of-00002.gguf", rest),
        ]
    };
    let server = hub(files());
    let sandbox = online(&server.url);
    write(&sandbox, "local", files());
    for place in ["local", "org/tiny"] {
        let got = sandbox.run(&format!("estimate {place} --mode serve --gpu t4 --json")).json();
        let rows: Vec<_> = got["files"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["verdict"].clone(), row["max_seq"].clone()))
            .collect();
        assert_eq!(rows, [(json!("fits"), json!(32_768)), (json!("does_not_fit"), json!(0))]);
        let one =
            sandbox.run(&format!("estimate {place}:q4_k_m --gpu t4 --batch 2 --cache-dtype q8_0")).stdout;
        assert!(one.contains("--ctx-size 8192") && one.contains("--cache-type-k q8_0"), "{one}");
    }
    assert!(sandbox.run("estimate local --gpu t4").stdout.starts_with("1 of 2 files fit"));
    sandbox.run("estimate local:Q4_K").assert_error("no GGUF file has Q4_K");
}

#[test]
fn shards_are_fetched_at_once_and_the_token_stays_on_its_host() {
    // Neither shard is answered until both have been asked for.
    let (files, both) = (sharded(), Barrier::new(2));
    let storage = Server::answering(move |head| {
        both.wait();
        answer(&files, head)
    });
    let (files, elsewhere) = (sharded(), storage.url.replace("127.0.0.1", "localhost"));
    let server = Server::answering(move |head| match head.split(' ').nth(1).unwrap() {
        path if path.contains("/one.") || path.contains("/two.") => {
            response(302, &format!("Location: {elsewhere}{path}\r\n"), b"")
        }
        _ => answer(&files, head),
    });
    assert_eq!(
        online(&server.url).with("HF_TOKEN", "secret").run(SERVE).json()["serving"]["file_bytes"],
        2 * GIB
    );
    assert!(server.requests().iter().all(|head| head.contains("secret")));
    assert_eq!(storage.requests().iter().filter(|head| !head.contains("secret")).count(), 2);
}

#[test]
fn a_shard_that_cannot_be_had_is_an_error() {
    let cases = [
        (200, "ignores the Range header"),
        (401, "gated, private"),
        (403, "HF_TOKEN"),
        (404, "shard is missing"),
        (429, "HTTP 429"),
    ];
    for (status, words) in cases {
        let files = sharded();
        let server = Server::answering(move |head| {
            if head.contains("/two.") {
                response(status, "Retry-After: 0\r\n", b"x")
            } else {
                answer(&files, head)
            }
        });
        online(&server.url).run(SERVE).assert_error(words);
    }
}

#[test]
fn a_dropped_connection_is_tried_again() {
    let (files, has_dropped) = (sharded(), Arc::new(AtomicBool::new(false)));
    let server = Server::answering(move |head| {
        let whole = answer(&files, head);
        let drops = head.contains("/two.") && !has_dropped.swap(true, Ordering::Relaxed);
        whole[..whole.len() - if drops { 9 } else { 0 }].to_vec()
    });
    let got = online(&server.url).run(SERVE);
    assert!(got.stderr.contains("trying again") && got.json()["serving"]["file_bytes"] == 2 * GIB);
}

#[test]
fn the_cache_is_enough_if_it_has_the_weights_or_the_hub_is_off() {
    let server = hub(sharded());
    let cached = |sandbox: Sandbox, files: Files| {
        sandbox.write(".cache/huggingface/hub/models--org--tiny/refs/main", "abc");
        write(&sandbox, ".cache/huggingface/hub/models--org--tiny/snapshots/abc", files);
        let got = sandbox.run(SERVE).json();
        (got["model"]["source"].clone(), got["serving"]["file_bytes"].as_u64())
    };
    let config = || vec![("config.json", text(TINY_CONFIG))];
    assert_eq!(cached(online(&server.url), sharded()), (json!("hub_cache"), Some(2 * GIB)));
    assert_eq!(cached(online(&server.url).with("HF_HUB_OFFLINE", "1"), config()), (json!("hub_cache"), None));
    assert!(server.requests().is_empty());
    assert_eq!(cached(online(&server.url), config()), (json!("hub"), Some(2 * GIB)));
}
