//! Images among the tokens: what a processor makes of them, and what trainers' configs say of them.

use memfit_estimate::{
    Budget, Estimate, Gpu, Job, Model, Note, Settings, TrainerConfig, TrainerFile, estimate,
};
use serde_json::Value;

use crate::assert_says;

fn model(family: &str) -> Model {
    let mut rows =
        include_str!("data/images.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    Model::from_config(rows.find(|row| row["model"] == family).unwrap()["config"].to_string().as_bytes())
        .unwrap()
}

fn unlimited(model: &Model, job: &Job) -> Estimate {
    estimate(model, job, &Budget::new(Gpu::unlimited())).unwrap()
}

#[test]
fn an_image_takes_as_many_tokens_as_the_processor_gives_it() {
    let cases = [
        ("qwen2_5_vl", "{}", 36 * 50),
        ("qwen2_5_vl", r#"{"max_pixels": 200704}"#, 13 * 18),
        ("qwen3_vl", r#"{"image_processor": {"size": {"longest_edge": 262144}}}"#, 13 * 18),
        ("gemma3", "{}", 256),
        ("mistral3", "{}", 36 * 50),
    ];
    for (family, processor, tokens) in cases {
        let model = model(family).with_processor_file(processor.as_bytes()).unwrap();
        let got = unlimited(&model, &Job::train().image([1000, 1400]));
        assert!(got.notes.contains(&Note::ImageTokens(tokens)), "{family} {processor}: {:?}", got.notes);
        assert_eq!((got.job.images, got.job.seq), (Some(1), Some(1024 + tokens + 1)));
    }
}

#[test]
fn images_must_fit_their_sequence_and_their_model() {
    let budget = Budget::new(Gpu::unlimited());
    let too_short = estimate(&model("gemma3"), &Job::train().images(2).seq(512), &budget).unwrap_err();
    assert_says(&too_short, "use 514 or more");
    let no_tower = estimate(&Model::builtin("gpt2").unwrap(), &Job::train().images(1), &budget).unwrap_err();
    assert_says(&no_tower, "with a tower");
}

#[test]
fn trainers_configs_say_how_images_are_read() {
    let trained = |yaml: &str| {
        let file = TrainerFile::read(yaml.as_bytes()).unwrap();
        let config =
            TrainerConfig::new(file, &Settings::default(), |path| std::fs::File::open(path)).unwrap();
        let (model, settings) = config.apply(model("qwen3_vl"));
        unlimited(&model, &settings.job_for(&model))
    };
    let factory = "stage: sft\ndo_train: true\ncutoff_len: 512\nimage_max_pixels: 262144\nfinetuning_type: ";
    let lora = trained(&format!("{factory}lora"));
    assert_eq!((lora.job.images, lora.job.image, lora.job.freeze_tower), (Some(1), Some([512, 512]), true));
    assert!(lora.notes.contains(&Note::OneImage) && lora.not_modelled.is_empty());

    // An image that the sequence has no room for cannot be among the examples, and the largest that can is sized.
    let capped = trained("stage: sft\ndo_train: true\ncutoff_len: 512\nimage_max_pixels: 2097152");
    assert!(capped.notes.contains(&Note::ImageTokens(22 * 22)), "{:?}", capped.notes);

    let frozen_weights = |more: &str| {
        let got = trained(&format!("{factory}full\n{more}"));
        got.params - got.trainable_params
    };
    let all = ["freeze_vision_tower: false", "", "freeze_multi_modal_projector: true"].map(frozen_weights);
    assert!(all[0] == 0 && all[0] < all[1] && all[1] < all[2], "{all:?}");

    let axolotl = "base_model: x\nmicro_batch_size: 1\nsequence_len: 2048\n";
    assert_eq!(trained(axolotl).job.images, None);
    let job = trained(&format!("{axolotl}processor_type: AutoProcessor\nimage_size: [640, 480]")).job;
    assert_eq!((job.images, job.image, job.freeze_tower), (Some(1), Some([480, 640]), false));
}
