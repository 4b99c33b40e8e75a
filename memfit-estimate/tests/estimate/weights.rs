//! The headers of safetensors and GGUF files.

use std::io::Cursor;

use memfit_estimate::{CacheDtype, Effect, Engine, Error, Job, Mode, Model, Precision, Weights};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::writers::{Header, LLAMA_KEYS, gguf, safetensors};
use crate::{MIB, assert_says, unlimited};

const EMBEDDINGS: (&str, [u64; 2]) = ("token_embd.weight", [512, 100]);

impl Header {
    /// The whole file, with weights of 0.
    fn whole(mut self) -> Vec<u8> {
        self.bytes.resize(self.length as usize, 0);
        self.bytes
    }
}

fn read(bytes: &[u8]) -> Result<Weights, Error> {
    Weights::read(Cursor::new(bytes))
}

fn model(bytes: &[u8]) -> Result<Model, Error> {
    read(bytes).and_then(Model::from_weights)
}

fn serve() -> Job {
    Job::new(Mode::Serve)
}

/// The `gguf` Python package wrote this, with a tensor of 256 values for each of its 34 types.
#[test]
fn every_ggml_type_has_the_size_that_the_gguf_package_gives_it() {
    let weights = read(include_bytes!("data/types.gguf")).unwrap();
    assert_eq!((weights.bytes(), Model::from_weights(weights).unwrap().params()), (11_468, 34 * 256));
}

/// The sizes are those that llama.cpp b9222 logs for files with this metadata.
#[test]
fn a_ggufs_cache_is_that_of_llama_cpp() {
    let wide = [("attention.key_length", 256), ("attention.value_length", 256)];
    let gemma = [
        &wide[..],
        &[("block_count", 12), ("attention.head_count_kv", 1), ("attention.sliding_window", 512)],
    ]
    .concat();
    let state = |inner, size, groups| {
        [
            ("ssm.conv_kernel", 4),
            ("ssm.inner_size", inner),
            ("ssm.state_size", size),
            ("ssm.group_count", groups),
        ]
    };
    let hybrid =
        [&wide[..], &state(1024, 128, 4), &[("block_count", 8), ("full_attention_interval", 4)]].concat();
    let mamba = [&state(1024, 16, 0)[..], &[("block_count", 4), ("attention.head_count_kv", 0)]].concat();
    let latent = vec![("block_count", 3), ("attention.key_length", 576), ("attention.key_length_mla", 192)];
    let cases = [
        ("llama", vec![], serve().seq(5000), 15.0),
        (
            "llama",
            vec![("attention.sliding_window", 512)],
            serve().seq(30_000).batch(2).cache_dtype(CacheDtype::Q8_0),
            94.03,
        ),
        ("gemma3", gemma, serve().seq(5000).batch(3), 60.0),
        ("qwen35", hybrid, serve().batch(2), 38.28),
        ("mamba", mamba, serve().batch(2), 0.59),
        ("deepseek2", latent, serve(), 13.5),
    ];
    for (architecture, keys, job, logged) in cases {
        let file = gguf(architecture, 3, &[&LLAMA_KEYS[..], &keys].concat(), &[EMBEDDINGS]).whole();
        let got = unlimited(&model(&file).unwrap(), &job).unwrap().cache_bytes.unwrap() as f64 / MIB as f64;
        assert!((got - logged).abs() < 0.006, "{architecture}: {got}");
    }
}

#[test]
fn windows_follow_each_architectures_own_pattern() {
    // Of six layers, those that see all tokens. The others see the window that is given beside them.
    let cases = [
        ("afmoe", None, 1, 2048),
        ("laguna", None, 2, 2048),
        ("laguna", Some(2), 3, 2048),
        ("smallthinker", None, 2, 4096),
        ("lfm2", None, 0, 2048),
        ("exaone4", None, 6, 0),
        ("phi3", None, 6, 0),
    ];
    for (architecture, period, full, window) in cases {
        let mut keys = [&LLAMA_KEYS[..], &[("attention.sliding_window", 2048)]].concat();
        keys.extend(period.map(|period| ("attention.sliding_window_pattern", period)));
        let file = gguf(architecture, 3, &keys, &[EMBEDDINGS]).whole();
        let got = unlimited(&model(&file).unwrap(), &serve().seq(32_768)).unwrap();
        assert_eq!(
            got.cache_bytes,
            Some(512 * (full * 32_768 + (6 - full) * (window + 512))),
            "{architecture}"
        );
    }
}

#[test]
fn a_gguf_whose_cache_may_be_another_has_a_gap() {
    let effects = |architecture: &str, keys: &[(&str, u32)], job: Job| {
        let file = gguf(architecture, 3, &[&LLAMA_KEYS[..], keys].concat(), &[EMBEDDINGS]).whole();
        let gaps = unlimited(&model(&file).unwrap(), &job).unwrap().not_modelled;
        gaps.iter().map(|gap| gap.effect).collect::<Vec<_>>()
    };
    let (window, long) = ([("attention.sliding_window", 2048)], || serve().seq(32_768));
    assert_eq!(effects("step35", &window, long()), [Effect::Less]);
    assert_eq!(effects("step35", &window, serve().seq(2048)), []);
    assert_eq!(effects("afmoe", &window, long()), []);
    assert_eq!(effects("gemma3", &window, long()), []);
    assert_eq!(effects("llama", &window, long()), []);
    assert_eq!(effects("of-next-year", &[], serve()), [Effect::Either]);
    // No layer attends, and the metadata shows no state.
    assert_eq!(effects("llama", &[("attention.head_count_kv", 0)], serve()), [Effect::More]);
    assert!(effects("llama", &[], serve().engine(Engine::Transformers)).contains(&Effect::More));
}

#[test]
fn llama_cpp_leaves_embeddings_on_the_host_and_copies_tied_ones() {
    let served = |tensors: &[_]| {
        unlimited(&model(&gguf("llama", 0, &LLAMA_KEYS, tensors).whole()).unwrap(), &serve()).unwrap()
    };
    let (tied, untied) = (served(&[EMBEDDINGS]), served(&[EMBEDDINGS, ("output.weight", [512, 100])]));
    assert_eq!((tied.host_bytes, untied.host_bytes), (Some(54_400), Some(54_400)));
    assert_eq!([tied, untied].map(|got| got.serving.unwrap().weights_bytes), [54_400; 2]);
}

#[test]
fn an_unknown_architecture_has_weights_and_no_cache() {
    let file = safetensors(&[("a", "F32", 32, &[100, 10]), ("b", "I64", 64, &[4])]).whole();
    let model = model(&file).unwrap();
    let [stored, narrowed] =
        [Precision::Fp32, Precision::Bf16].map(|it| unlimited(&model, &serve().precision(it)).unwrap());
    assert!(
        stored.lower_bound
            && stored.cache_bytes.is_none()
            && stored.not_modelled[0].what.to_string().contains("the cache")
    );
    assert_eq!([stored, narrowed].map(|got| got.serving.unwrap().weights_bytes), [4032, 2032]);
    assert_says(&unlimited(&model, &Job::train()).unwrap_err(), "use `mode` serve");
}

#[test]
fn packed_integers_count_as_the_parameters_in_them() {
    let file = safetensors(&[
        ("q.qweight", "I32", 32, &[256, 8]),
        ("q.qzeros", "I32", 32, &[2, 8]),
        ("q.scales", "F16", 16, &[2, 64]),
    ]);
    assert_eq!(model(&file.whole()).unwrap().params(), 256 * 64);
}

#[test]
fn bad_files_are_refused_with_their_cause() {
    let (tensors, model_file) = (
        safetensors(&[("a", "F16", 16, &[64])]).whole(),
        gguf("llama", 3, &LLAMA_KEYS, &[EMBEDDINGS]).whole(),
    );
    let with = |file: &[u8], place: usize| [&file[..place], &[0xff; 7], &file[place + 7..]].concat();
    let cases = [
        (tensors[..tensors.len() - 1].to_vec(), "cut short"),
        (model_file[..model_file.len() - 1].to_vec(), "cut short"),
        (model_file[..90].to_vec(), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        (b"<!DOCTYPE html><html>Sign in</html>".to_vec(), "web page"),
        (Vec::new(), "only 0 bytes"),
        (with(&tensors, 0), "claims a header"),
        (with(&model_file, 8), "tensors"),
        (with(&model_file, 106), "more than 100 MB"),
        (safetensors(&[("a", "F16", 8, &[64])]).whole(), "tensor a has a shape of 128 bytes"),
        (gguf("llama", 0, &[(".split.count", 3)], &[]).whole(), "one of 3 parts"),
    ];
    cases.iter().for_each(|(bytes, words)| assert_says(&model(bytes).unwrap_err(), words));
}

#[test]
fn shards_come_from_an_index_or_from_a_name() {
    let index = |file: &str| {
        Weights::shards_in_index(
            format!(r#"{{"weight_map": {{"a": "z", "b": "{file}", "c": "z"}}}}"#).as_bytes(),
        )
    };
    assert_eq!(index("y").unwrap(), ["y", "z"]);
    assert_says(&index("../y").unwrap_err(), "outside its folder");
    assert_eq!(
        Weights::shards_beside("q-00002-of-00002.gguf"),
        ["q-00001-of-00002.gguf", "q-00002-of-00002.gguf"]
    );
    assert_eq!(Weights::shards_beside("best-of-3.gguf"), ["best-of-3.gguf"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fuzz_a_damaged_header_is_read_or_refused(
        is_gguf in any::<bool>(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..14u8, b'0'..=b'9']), 1..6),
    ) {
        let keys = [&LLAMA_KEYS[..], &[("ssm.conv_kernel", 4), ("ssm.inner_size", 8), ("ssm.state_size", 4), ("full_attention_interval", 2), ("attention.sliding_window", 9)]].concat();
        let header = match is_gguf {
            true => gguf("gemma3", 2, &keys, &[("token_embd.weight", [32, 2])]),
            false => safetensors(&[("a.qweight", "I32", 32, &[16, 8]), ("b", "BF16", 16, &[10])]),
        };
        let (size, mut bytes) = (header.bytes.len(), header.whole());
        damage.into_iter().for_each(|(index, byte)| bytes[index.index(size)] = byte);
        match model(&bytes).and_then(|model| unlimited(&model, &serve())) {
            Ok(got) => prop_assert!(got.serving.unwrap().file_bytes.unwrap() <= bytes.len() as u64),
            Err(error) => prop_assert!(matches!(error, Error::NotWeights(_) | Error::TooLarge), "{error}"),
        }
    }
}
