//! SLEAP's configs, labels files and formula.

use memfit_estimate::sleap::{Status, Training};
use memfit_estimate::{Effect, Error, Head};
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
        (tiling("enabled: true, tile_size: 128"), Some(Effect::Less)),
        (tiling("enabled: true"), Some(Effect::Less)),
        (tiling("enabled: true, tile_size: 1024"), Some(Effect::More)),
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
        for place in (0..VIDEOS.len()).step_by(23) {
            let mut bytes = VIDEOS.to_vec();
            bytes[place] ^= 0xff;
            assert!(matches!(labels(&bytes), Ok(_) | Err(Error::NotLabels(_))), "{place}");
        }
    }
}
