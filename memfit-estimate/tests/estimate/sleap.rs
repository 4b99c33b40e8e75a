//! SLEAP's configs, labels files and formula.

use memfit_estimate::sleap::{Status, Training};
use memfit_estimate::{Effect, Error, Estimate, Head, Setting, Settings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::assert_says;

const CONFIG: &str = "
data_config:
  preprocessing: {max_height: 500, max_width: 700, scale: 0.5}
model_config:
  backbone_config:
    unet: {filters: 16, max_stride: 16}
    convnext: null
  head_configs:
    centroid:
      confmaps: &maps {output_stride: 2}
    bottomup: null
trainer_config:
  train_data_loader: {batch_size: 6}
";

fn read(text: &str) -> Result<Training, Error> {
    Training::from_config(text.as_bytes())
}

fn estimated(training: &Training) -> Result<Estimate, Error> {
    crate::unlimited(&training.model()?, &training.job())
}

/// A config of this backbone and this head, for frames of 512 by 512 and crops of 128.
fn network(backbone: &str, head: &str) -> String {
    format!(
        "data_config: {{preprocessing: {{max_height: 512, max_width: 512, crop_size: 128}}}}
model_config: {{backbone_config: {{{backbone}}}, head_configs: {{{head}}}}}"
    )
}

fn tiled(backbone: &str, fields: &str) -> String {
    network(backbone, "single_instance: {}")
        .replace("crop_size: 128", &format!("tiling: {{enabled: true, {fields}}}"))
}

#[test]
fn a_config_gives_the_input_after_scaling_and_padding() {
    let training = read(CONFIG).unwrap();
    let job = crate::unlimited(&training.model().unwrap(), &training.job()).unwrap().job;
    assert_eq!((job.head, job.batch, job.image), (Some(Head::Centroid), 6, Some([256, 352])));
    assert_eq!(read(&format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"))).unwrap(), training);
}

#[test]
fn a_config_that_sleap_would_refuse_is_refused_with_its_cause() {
    let cases = [
        ("unet: {filters: 16, max_stride: 16}", "unet: null", "backbone_config"),
        ("bottomup: null", "bottomup: {confmaps: *maps}", "head_configs"),
        ("max_stride: 16", "max_stride: 24", "power of two"),
    ];
    for (from, to, words) in cases {
        assert_says(
            &read(&CONFIG.replace(from, to)).and_then(|training| training.model()).unwrap_err(),
            words,
        );
    }
}

#[test]
fn a_network_that_sleap_cannot_train_is_refused_with_its_cause() {
    let pose = "single_instance: {}";
    let dino = |fields: &str| format!("pretrained: {{model_name: facebook/dinov2-base, {fields}}}");
    let cases = [
        (
            network("unet: {}", "bottomup: {confmaps: {output_stride: 2}, pafs: {output_stride: 16}}"),
            "make both 16",
        ),
        (
            network("convnext: {}", "centroid: {confmaps: {output_stride: 64}}"),
            "at most the deepest stride, 32",
        ),
        (network("unet: {max_stride: 1}", pose), "no level"),
        (network("unet: {}", "bbox_centernet: {center: {output_stride: 2}}"), "all three the same"),
        (network("swint: {}", "bbox_ssd: {ssd: {num_levels: 4}}"), "num_levels"),
        (network("unet: {stem_stride: 2}", "embedding: {}"), "stem_stride"),
        (
            network("pretrained: {}", "centroid: {confmaps: {output_stride: 32}}"),
            "below the encoder's stride",
        ),
        (network("pretrained: {mode: encoder}", pose), "set it to auto"),
        (network("pretrained: {out_indices: [0, 1]}", pose), "out_indices"),
        (network("pretrained: {out_indices: [1, 9]}", pose), "out_indices"),
        (network("pretrained: {model_name: a/b}", pose), "not built in"),
        (network(&dino("layers: [3, 13, 5, 6]"), pose), "from 1 to 12"),
        (network(&dino("max_stride: 16"), pose), "at least 32"),
        (network(&dino("neck_channels: [8]"), pose), "neck_channels"),
        (tiled("pretrained: {}", "tile_size: 128"), "pretrained backbone"),
        (tiled("unet: {}", "tile_size: 128").replace("single_instance", "centroid"), "the head centroid"),
    ];
    for (text, words) in cases {
        assert_says(&read(&text).and_then(|training| estimated(&training)).unwrap_err(), words);
    }
}

#[test]
fn the_input_is_padded_to_the_stride_that_sleap_settles_on() {
    let input = |backbone, head| {
        let text = network(backbone, head).replace("512", "100");
        estimated(&read(&text).unwrap()).unwrap().job.image.unwrap()[0]
    };
    assert_eq!(input("unet: {max_stride: 4}", "centroid: {confmaps: {output_stride: 4}}"), 100);
    assert_eq!(input("unet: {max_stride: 4}", "centroid: {confmaps: {output_stride: 8}}"), 104);
    assert_eq!(input("unet: {max_stride: 4}", "bbox_ssd: {}"), 128);
    assert_eq!(input("convnext: {max_stride: 16}", "centroid: {}"), 128);
}

#[test]
fn a_tiled_run_needs_what_frames_of_a_tiles_size_do() {
    let of_tiles =
        tiled("unet: {}", "tile_size: 250").replace("512", "4000").replace("tiling", "scale: 0.5, tiling");
    let of_frames = network("unet: {}", "single_instance: {}").replace("512", "256");
    let [tiles, frames] = [of_tiles, of_frames].map(|text| estimated(&read(&text).unwrap()).unwrap());
    assert_eq!((tiles.job.image, tiles.lower_bound), (Some([256, 256]), false));
    assert_eq!(tiles.peak_allocated_bytes, frames.peak_allocated_bytes);
}

/// The sides are those that sleap-nn's `compute_suggested_tile_size` gives for an animal of no size.
#[test]
fn tiles_of_no_stated_size_give_a_lower_bound() {
    let wide = "unet: {max_stride: 32, convs_per_block: 3, kernel_size: 5}";
    for (backbone, side) in [("unet: {}", 80), (wide, 416), ("convnext: {}", 256)] {
        let training = read(&tiled(backbone, "tile_size: null")).unwrap();
        let least = estimated(&training).unwrap();
        assert_eq!((least.job.image, least.lower_bound), (Some([side; 2]), true));
        let stated = estimated(&training.with(&Settings::from_iter([Setting::Crop(640)]))).unwrap();
        assert_eq!((stated.job.image, stated.lower_bound), (Some([640; 2]), false));
    }
}

#[test]
fn an_embeddings_batch_is_its_samplers() {
    let batch = |head| {
        let text = network("unet: {}", head) + "\ntrainer_config: {train_data_loader: {batch_size: 2}}";
        read(&text).unwrap().job().batch
    };
    assert_eq!(batch("embedding: {}"), 128);
    assert_eq!(batch("embedding: {embedding: {objective: {sampler: {groups_per_batch: 3}}}}"), 48);
}

#[test]
fn an_encoder_that_is_not_built_in_is_read_from_its_own_config() {
    let with_encoder =
        |name| read(&network(&format!("pretrained: {{model_name: {name}}}"), "centroid: {}")).unwrap();
    let [builtin, other] = ["microsoft/resnet-50", "lab/resnet"].map(with_encoder);
    assert_eq!([builtin.missing_encoder(), other.missing_encoder()], [None, Some("lab/resnet")]);

    let given = |config: &str| estimated(&other.clone().with_encoder_config(config.as_bytes())?);
    let resnet =
        r#"{"model_type": "resnet", "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048]}"#;
    assert_eq!(given(resnet).unwrap(), estimated(&builtin).unwrap());
    assert_says(&given(r#"{"model_type": "dinov3_vit"}"#).unwrap_err(), "a dinov3_vit encoder");
    assert_says(&given(r#"{"model_type": "resnet"}"#).unwrap_err(), "hidden_sizes");
}

const LEGACY: &str = r#"{
    "data": {
        "preprocessing": {"input_scaling": 0.5, "target_height": 600, "target_width": 800, "ensure_rgb": true},
        "instance_cropping": {"crop_size": 160}
    },
    "model": {
        "backbone": {"leap": null, "unet": {"stem_stride": null, "max_stride": 32, "filters": 16}},
        "heads": {"centroid": null, HEAD}
    },
    "optimization": {"batch_size": 6}
}"#;

#[test]
fn a_legacy_config_is_the_training_config_that_sleap_makes_of_it() {
    let modern = |head: &str| {
        let data = "max_height: 600, max_width: 800, scale: 0.5, ensure_rgb: true, crop_size: 160";
        network("unet: {max_stride: 32, filters: 16}", head)
            .replace("max_height: 512, max_width: 512, crop_size: 128", data)
            + "\ntrainer_config: {train_data_loader: {batch_size: 6}, val_data_loader: {batch_size: 6}}"
    };
    let cases = [
        (
            r#""single_instance": {"part_names": ["a", "b"], "output_stride": 4}"#,
            "single_instance: {confmaps: {part_names: [a, b], output_stride: 4}}",
        ),
        (
            r#""multi_instance": {"confmaps": {"output_stride": 2}, "pafs": {"edges": [["a", "b"]], "output_stride": 8}}"#,
            "bottomup: {confmaps: {output_stride: 2}, pafs: {edges: [[a, b]], output_stride: 8}}",
        ),
        (
            r#""multi_class_topdown": {}"#,
            "multi_class_topdown: {class_vectors: {num_fc_layers: 2, num_fc_units: 1024}}",
        ),
    ];
    for (legacy, head) in cases {
        assert_eq!(read(&LEGACY.replace("HEAD", legacy)).unwrap(), read(&modern(head)).unwrap());
    }
}

#[test]
fn a_mistake_in_a_legacy_config_is_named_by_its_own_key() {
    let config = LEGACY.replace("HEAD", r#""single_instance": {}"#);
    let cases = [
        ("600", "-1", "target_height"),
        ("0.5", "[]", "input_scaling"),
        (r#""centroid": null"#, r#""centroid": {}"#, "\"heads\" has more than one"),
        (r#""unet""#, r#""hourglass""#, "TensorFlow"),
    ];
    for (from, to, words) in cases {
        assert_says(&read(&config.replace(from, to)).unwrap_err(), words);
    }
}

#[test]
fn a_config_is_told_from_other_files_even_if_it_is_wrong() {
    let legacy = LEGACY.replace("HEAD", r#""no_such_head": {}"#);
    for text in [CONFIG, "model_config: {head_configs: {}}", &legacy] {
        assert!(Training::is_config(text.as_bytes()), "{text}");
    }
    let others = [
        "base_model: a/b",
        "model: a/b\nmodel_config: {rope_theta: 1}",
        r#"{"model_type": "bert"}"#,
        "{",
        "",
    ];
    for text in others {
        assert!(!Training::is_config(text.as_bytes()), "{text}");
    }
}

#[test]
fn the_formula_knows_whether_the_cache_fits_only_if_ram_is_known() {
    let mut training = Training::named("convnext_small").unwrap();
    (training.image, training.frames, training.batch) = (Some([1000, 1000]), Some(100), Some(1));
    let [unknown, small, large] =
        [None, Some(1 << 20), Some(1 << 40)].map(|ram| training.formula(ram).unwrap());
    assert_eq!([&unknown, &small, &large].map(|it| it.cpu_fits_in_memory), [None, Some(false), Some(true)]);
    assert_eq!(
        (unknown.model_weights_mb, unknown.cache_memory_mb, unknown.gpu_status),
        (200.0, Some(120.0), Status::Green)
    );
    training.batch = Some(64);
    assert_eq!(training.formula(None).unwrap().gpu_status, Status::Red);
}

#[test]
fn settings_that_are_not_modelled_are_gaps() {
    let (preprocessing, loader) = ("scale: 0.5", "train_data_loader: {batch_size: 6}");
    let in_trainer = |line: &str| (loader, format!("{loader}\n  {line}"));
    let tiling = |fields: &str| (preprocessing, format!("{preprocessing}, tiling: {{{fields}}}"));
    let cases = [
        (tiling("enabled: false, tile_size: 128"), None),
        (in_trainer("val_data_loader: {batch_size: 32}"), Some(Effect::More)),
        (in_trainer("val_data_loader: {batch_size: 6}"), None),
        (in_trainer("optimizer: {amsgrad: true}"), Some(Effect::More)),
        (in_trainer("online_hard_keypoint_mining: {online_mining: true}"), Some(Effect::More)),
        (in_trainer("trainer_devices: 2"), Some(Effect::More)),
        (in_trainer("trainer_devices: auto"), None),
        (("output_stride: 2", "output_stride: 2, focal_loss_alpha: 2.0".to_owned()), Some(Effect::More)),
        (("filters: 16", "filters: 16, middle_block: false".to_owned()), Some(Effect::Either)),
    ];
    for ((from, to), want) in cases {
        let training = read(&CONFIG.replace(from, &to)).unwrap();
        let gaps = crate::unlimited(&training.model().unwrap(), &training.job()).unwrap().not_modelled;
        assert_eq!(gaps.iter().map(|gap| gap.effect).collect::<Vec<_>>(), Vec::from_iter(want), "{to}");
    }
}

#[test]
fn the_cache_grows_with_the_loader_that_has_more_workers() {
    let cache = |workers: &str| {
        let loaders = format!("batch_size: 6, num_workers: 1}}\n  val_data_loader: {{num_workers: {workers}");
        let mut training = read(&CONFIG.replace("batch_size: 6", &loaders)).unwrap();
        training.frames = Some(100);
        training.formula(None).unwrap().cache_memory_mb.unwrap().round()
    };
    // 100 frames of 500 by 700 are 42 MB with the margin.
    let want = if cfg!(target_os = "linux") { [84.0, 53.0] } else { [210.0, 84.0] };
    assert_eq!(["4", "auto"].map(cache), want);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fuzz_any_backbone_and_head_are_estimated_or_refused(
        backbone in prop::sample::select(&[
            "unet: {max_stride: A, stem_stride: B, filters: C}",
            "unet: {max_stride: A, filters: C}",
            "convnext: {stem_patch_stride: B}",
            "pretrained: {max_stride: A, convs_per_block: C, out_indices: [B, 4]}",
            "pretrained: {model_name: microsoft/swinv2-tiny-patch4-window8-256, gradient_checkpointing: true}",
            "pretrained: {model_name: facebook/dinov2-small, token_stride: A, detail_stem: true}",
            "pretrained: {model_name: facebook/dinov2-small, vit_neck: sfp, layers: [C]}",
        ][..]),
        head in prop::sample::select(&[
            "bottomup_segmentation: {segmentation: {output_stride: B}, center: {output_stride: D}}",
            "centered_instance_segmentation: {segmentation: {output_stride: D}}",
            "multi_class_topdown: {confmaps: {output_stride: D}, class_vectors: {output_stride: B}}",
            "bbox_centernet: {}",
            "bbox_ssd: {ssd: {output_stride: D, num_levels: B, head_channels: C}}",
            "embedding: {embedding: {output_stride: D, embedding_dim: C}}",
        ][..]),
        powers in [0..8u32, 0..3u32, 0..25u32, 0..7u32],
        side in prop_oneof![1..300u64, Just(65536)],
    ) {
        let mut text = network(backbone, head).replace("512", "SIZE").replace("128", "SIZE");
        for (name, power) in ["A", "B", "C", "D"].into_iter().zip(powers) {
            text = text.replace(name, &(1u64 << power).to_string());
        }
        match read(&text.replace("SIZE", &side.to_string())).and_then(|training| estimated(&training)) {
            Ok(got) => prop_assert!(got.peak_allocated_bytes >= 4 * got.params),
            Err(error) => prop_assert!(!matches!(error, Error::Read(_) | Error::NotAConfig(_)), "{error}"),
        }
    }

    #[test]
    fn fuzz_a_changed_config_is_estimated_or_refused(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9]{1,6}|[-&*:#{}\\[\\], \n.a-z]{0,3}"), 1..4),
    ) {
        let mut text = CONFIG.to_owned();
        for (index, new) in edits {
            let place = index.index(text.len());
            text.replace_range(place..=place, &new);
        }
        match read(&text).and_then(|training| crate::unlimited(&training.model()?, &training.job())) {
            Ok(got) => prop_assert!(got.peak_allocated_bytes >= 4 * got.params),
            Err(error) => prop_assert!(!matches!(error, Error::Read(_)), "{error}"),
        }
    }
}

/// sleap-io wrote these files: a skeleton of five nodes, three edges and a symmetry; three tracks; and a grey video
/// of 48x96 with a coloured one of 80x64.
#[cfg(feature = "slp")]
mod labels {
    use std::io::Cursor;

    use memfit_estimate::sleap::Labels;

    use super::*;

    const VIDEOS: &[u8] = include_bytes!("data/videos.slp");

    fn labels(bytes: &[u8]) -> Result<Labels, Error> {
        Labels::read(Cursor::new(bytes.to_vec()))
    }

    #[test]
    fn the_largest_frame_of_any_video_counts() {
        for file in [VIDEOS, include_bytes!("data/embedded.pkg.slp")] {
            let Labels { frames, image, channels, keypoints, edges, tracks, .. } = labels(file).unwrap();
            assert_eq!(
                (frames, image, channels, keypoints, edges, tracks),
                (4, Some([80, 96]), Some(3), 5, 3, 3)
            );
        }
    }

    /// Each of 100 frames has a prediction. A user has put poses on 5, a centroid on another, masks on 4 and boxes
    /// on 6, and has marked 2 more frames as empty.
    const PREDICTIONS: &[u8] = include_bytes!("data/predictions.slp");

    #[test]
    fn only_the_frames_that_a_head_trains_on_count() {
        let labels = labels(PREDICTIONS).unwrap();
        let cases = [
            (Head::SingleInstance, 5),
            (Head::Centroid, 6),
            (Head::SemanticSegmentation, 4),
            (Head::BboxSsd, 6),
            (Head::Embedding, 100),
        ];
        for (head, frames) in cases {
            let given = Settings::from_iter([Setting::Head(head)]);
            let unet = || Training::named("unet").unwrap();
            assert_eq!(unet().with(&given).with_labels(&labels).frames, Some(frames), "{head}");
            assert_eq!(unet().with_labels(&labels).with(&given).frames, Some(frames), "{head}");
        }
    }

    #[test]
    fn a_config_can_add_predicted_and_empty_frames() {
        let cases = [
            ("user_instances_only: false", 5),
            ("user_instances_only: false, val_labels_path: [val.slp]", 100),
            ("use_negative_frames: true", 7),
        ];
        for (fields, frames) in cases {
            let text = network("unet: {}", "bottomup: {}")
                .replace("preprocessing", &format!("{fields}, preprocessing"));
            assert_eq!(
                read(&text).unwrap().with_labels(&labels(PREDICTIONS).unwrap()).frames,
                Some(frames),
                "{fields}"
            );
        }
    }

    #[test]
    fn tables_that_a_browser_wrote_as_matrices_are_read() {
        assert_eq!(labels(include_bytes!("data/matrices.slp")).unwrap().frames, 5);
    }

    #[test]
    fn a_file_of_masks_needs_no_skeleton() {
        let training = read(&network("unet: {}", "semantic_segmentation: {}")).unwrap();
        assert_eq!(training.with_labels(&labels(include_bytes!("data/masks.slp")).unwrap()).frames, Some(3));
    }

    #[test]
    fn with_no_frame_shape_the_image_is_asked_for() {
        let labels = labels(include_bytes!("data/no_shape.slp")).unwrap();
        assert_says(
            &Training::named("unet").unwrap().with_labels(&labels).model().unwrap_err(),
            "`image` is needed",
        );
    }

    #[test]
    fn other_files_are_refused() {
        assert_says(&labels(&VIDEOS[..VIDEOS.len() / 2]).unwrap_err(), "cut short");
        assert_says(&labels(b"{}").unwrap_err(), "not HDF5");
    }

    #[test]
    fn a_damaged_file_is_read_or_refused() {
        for file in [VIDEOS, PREDICTIONS, include_bytes!("data/matrices.slp")] {
            for place in (0..file.len()).step_by(23) {
                let mut bytes = file.to_vec();
                bytes[place] ^= 0xff;
                assert!(matches!(labels(&bytes), Ok(_) | Err(Error::NotLabels(_))), "{place}");
            }
        }
    }
}
