//! What holds for any model, job and card.

use memfit_estimate::{
    Attention, Budget, Error, Gpu, Job, Loss, Mode, Model, Optimizer, Parallel, Phase, Precision,
    Quantization, Verdict, estimate, required_bytes,
};
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::{config, model_from, unlimited};

/// A built-in model that reads text, cut to a few layers.
pub(crate) fn shallow_config() -> impl Strategy<Value = Map<String, Value>> {
    let names = Model::builtins()
        .map(|(name, _)| name)
        .filter(|name| config(name, &Value::Null).contains_key("vocab_size"));
    (select(names.collect::<Vec<_>>()), 1..4).prop_map(|(name, layers)| {
        let changes = json!({"num_hidden_layers": layers, "num_layers": layers, "num_decoder_layers": layers,
            "n_layers": layers, "max_position_embeddings": 2048, "layer_types": null, "quantization_config": null});
        config(name, &changes)
    })
}

/// The shallow config of one of the newer families, whose sizes may be in sections.
fn newer_config() -> impl Strategy<Value = Value> {
    let rows =
        include_str!("data/families.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    select(rows.map(|mut row| row["config"].take()).collect::<Vec<_>>())
}

/// The path of each field, in any section.
fn pointers(config: &Value) -> Vec<String> {
    let with_inner = |(name, value): (&String, &Value)| {
        let inner = pointers(value).into_iter().chain([String::new()]);
        inner.map(|rest| format!("/{name}{rest}")).collect::<Vec<_>>()
    };
    config.as_object().into_iter().flatten().flat_map(with_inner).collect()
}

prop_compose! {
    /// A job with a batch and a sequence of up to these sizes. Most of its settings go together.
    pub(crate) fn job(batch: u64, seq: u64)(
        (mode, precision, optimizer) in (select(&[Mode::Train, Mode::Train, Mode::Infer, Mode::Generate, Mode::Serve][..]), select(Precision::ALL), select(Optimizer::ALL)),
        (batch, seq, new_tokens) in (prop_oneof![1..3u64, 1..=batch], prop_oneof![1..3u64, 1..=seq], 1..100u64),
        (accumulate, rank) in (1..4u64, maybe(1..64u64)),
        [checkpointing, padded, quantized, expandable] in any::<[bool; 4]>(),
        (attention, loss) in (maybe(select(Attention::ALL)), prop::option::weighted(0.2, select(Loss::ALL))),
        (gpus, parallel) in (2..9u64, prop::option::weighted(0.4, select(Parallel::ALL))),
    ) -> Job {
        let mut job = Job::new(mode).batch(batch).seq(seq).precision(precision).padded(padded).expandable_segments(expandable);
        job.attention = attention;
        job.lora_rank = rank;
        job.quantize = (quantized && (rank.is_some() || mode != Mode::Train)).then_some(Quantization::Nf4);
        match mode {
            Mode::Train => {
                (job.loss, job.parallel, job.gpus) = (loss, parallel, parallel.map_or(1, |_| gpus));
                job.optimizer(optimizer).checkpointing(checkpointing).accumulate(accumulate)
            }
            Mode::Generate => job.new_tokens(new_tokens),
            _ => job,
        }
    }
}

pub(crate) fn odd_value() -> impl Strategy<Value = Value> {
    let sizes =
        select(vec![0, 1, 2, 3, 7, 64, 1 << 12, 1 << 24, (1 << 24) + 1, u64::MAX]).prop_map(Value::from);
    prop_oneof![4 => sizes, 1 => select(vec![json!(null), json!(0.5), json!(-1), json!("x"), json!([]), json!(true)])]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_parts_of_an_estimate_agree(
        config in shallow_config(),
        job in job(16, 900),
        mut gpu in select(Gpu::builtins()),
        percent_of_peak in 90..130u64,
    ) {
        // Size the card near the job, where the verdict is in doubt.
        let model = model_from(&config).unwrap();
        gpu.capacity_bytes = None;
        let free = estimate(&model, &job, &Budget::new(gpu.clone()));
        prop_assume!(!matches!(free, Err(Error::Setting { .. })));
        let capacity = free.map(|free| free.peak_allocated_bytes * percent_of_peak / 100 + free.overhead_bytes).unwrap();
        gpu.capacity_bytes = Some(capacity);
        let budget = Budget::new(gpu);
        let got = estimate(&model, &job, &budget).unwrap();

        prop_assert_eq!(got.breakdown.parts().iter().map(|part| part.1).sum::<u64>(), got.peak_allocated_bytes);
        prop_assert!(got.peak_allocated_bytes <= got.peak_reserved_bytes);
        prop_assert!(got.curve.iter().all(|point| point.allocated_bytes <= point.reserved_bytes));
        if got.peak_phase != Phase::Load {
            prop_assert_eq!(got.curve.iter().map(|point| point.allocated_bytes).max(), Some(got.peak_allocated_bytes));
        }
        let runs = got.verdict != Verdict::DoesNotFit;
        prop_assert!(!runs || got.peak_reserved_bytes + got.overhead_bytes <= capacity);
        let needed = required_bytes(&model, &job, &budget).unwrap();
        prop_assert_eq!(needed <= capacity, runs);
        prop_assert!(got.verdict == Verdict::Fits || got.lower_bound || needed + got.headroom_bytes.unwrap() > capacity);
        prop_assert_eq!(&estimate(&model, &got.job, &budget).unwrap(), &got);
    }

    #[test]
    fn fuzz_odd_fields_and_huge_jobs_get_an_answer_or_an_error(
        mut config in shallow_config(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), odd_value()), 0..4),
        job in job(1 << 24, 1 << 24),
    ) {
        for (index, value) in changes {
            let field = index.index(config.len());
            *config.values_mut().nth(field).unwrap() = value;
        }
        match model_from(&config).and_then(|model| unlimited(&model, &job)) {
            Ok(got) => prop_assert!(got.peak_allocated_bytes >= got.params / 2 / job.gpus),
            Err(Error::Config { .. } | Error::Unknown { .. } | Error::UnknownFamily { .. } | Error::Setting { .. } | Error::TooLarge) => {}
            Err(other) => prop_assert!(false, "{other}"),
        }
    }

    #[test]
    fn fuzz_odd_fields_in_any_section_and_any_images_get_an_answer_or_an_error(
        mut config in newer_config(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), odd_value()), 0..3),
        mut job in prop_oneof![job(4, 3000), job(1 << 24, 1 << 24)],
        (images, image) in (prop_oneof![0..3u64, 0..1u64 << 24], prop_oneof![[1..900u64, 1..900], [1..1u64 << 16, 1..1 << 16]]),
    ) {
        for (index, value) in changes {
            let pointer = index.get(&pointers(&config)).clone();
            *config.pointer_mut(&pointer).unwrap() = value;
        }
        let got = model_from(config.as_object().unwrap()).and_then(|model| {
            if model.has_tower() && job.mode != Mode::Serve {
                (job.images, job.image, job.seq) = (Some(images), Some(image), None);
            }
            unlimited(&model, &job)
        });
        match got {
            Ok(got) => prop_assert!(got.peak_allocated_bytes >= got.params / 2 / job.gpus),
            Err(error) => prop_assert!(!matches!(error, Error::Read(_) | Error::NotRecorded(_)), "{error}"),
        }
    }

    #[test]
    fn a_bad_size_is_refused_by_its_name_unless_it_is_never_read(
        name in select(Model::builtins().map(|(name, _)| name).collect::<Vec<_>>()),
        index in any::<prop::sample::Index>(),
        value in select(vec![json!(0.5), json!(-1), json!("x"), json!([]), json!(true), json!(u64::MAX)]),
    ) {
        let mut config = config(name, &Value::Null);
        let infer = |model: Model| unlimited(&model, &Job::new(Mode::Infer)).unwrap();
        let sizes: Vec<&String> = config.keys().filter(|&field| config[field].is_u64()).collect();
        prop_assume!(!sizes.is_empty());
        let field = (*index.get(&sizes)).clone();
        config[&field] = value;
        match model_from(&config) {
            Ok(model) => prop_assert_eq!(infer(model), infer(Model::builtin(name).unwrap()), "{} is read", field),
            Err(error) => prop_assert!(error.to_string().contains(&format!("\"{field}\"")), "{field}: {error}"),
        }
    }

    #[test]
    fn fuzz_a_damaged_file_is_read_or_refused(
        config in shallow_config(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = serde_json::to_vec(&config).unwrap();
        damage.into_iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = byte);
        match Model::from_config(bytes.as_slice()) {
            Ok(model) => prop_assert!(model.params() > 0),
            Err(error) => prop_assert!(matches!(error, Error::NotAConfig(_) | Error::Config { .. } | Error::Unknown { .. } | Error::UnknownFamily { .. }), "{error}"),
        }
    }
}
