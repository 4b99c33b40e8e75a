//! The built-in cards: their names and their sizes.

use memfit_estimate::{Budget, Error, Gpu, Job};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::{MIB, assert_says};

fn name_of(given: &str) -> String {
    Gpu::named(given).unwrap_or_else(|error| panic!("{error}")).name.unwrap()
}

fn mib(given: &str) -> u64 {
    Gpu::named(given).unwrap().capacity_bytes.unwrap() / MIB
}

/// The cards under these headings of the data file, or under all.
fn rows(titles: &[&str]) -> Vec<Value> {
    let kinds: Vec<Value> = serde_json::from_str(include_str!("../../data/gpus.json")).unwrap();
    let is_wanted = |kind: &&Value| titles.is_empty() || titles.contains(&kind["title"].as_str().unwrap());
    kinds.iter().filter(is_wanted).flat_map(|kind| kind["cards"].as_array().unwrap().clone()).collect()
}

#[test]
fn each_spelling_is_its_card() {
    for line in include_str!("data/gpu_names.txt").lines().filter(|line| !line.starts_with('#')) {
        let (name, spellings) = line.split_once(" = ").unwrap();
        for spelling in spellings.split(" | ") {
            assert_eq!(name_of(spelling), name, "{spelling}");
        }
    }
}

#[test]
fn a_name_of_several_cards_is_refused_with_the_choices() {
    let cases = [
        ("A100", "a100-40gb or a100-80gb"),
        ("gpu:a100-sxm4:1", "a100-40gb or a100-80gb"),
        ("tesla_v100", "v100-16gb or v100-32gb"),
        ("4060ti", "rtx-4060-ti-8gb or rtx-4060-ti-16gb"),
        ("NVIDIA GeForce RTX 5060 Ti", "rtx-5060-ti-8gb or rtx-5060-ti-16gb"),
        ("NVIDIA GeForce RTX 3080 Laptop GPU", "rtx-3080-laptop-8gb or rtx-3080-laptop-16gb"),
        ("rtx6000", "quadro-rtx-6000 or rtx-6000-ada or rtx-pro-6000"),
        ("titan", "titan-xp or titan-v or titan-rtx"),
        ("Apple M2 Max", "apple-8gb or apple-16gb"),
    ];
    for (given, choices) in cases {
        assert_says(&Gpu::named(given).unwrap_err(), &format!("choose {choices}"));
    }
}

#[test]
fn a_count_is_never_dropped() {
    let cases = [
        ("a100:2", 2),
        ("v100:16", 16),
        ("gpu:a100_80gb:2", 2),
        ("gpu:h100:4(S:0-1)", 4),
        ("gres/gpu:l40s=8", 8),
        ("gpu:a100_1g.10gb:3", 3),
        ("gpu:2", 2),
        ("t4:0", 0),
        ("2xa100", 2),
        ("8 x H100", 8),
        ("2×RTX 3090", 2),
        ("rtx3090x2", 2),
        ("mi300x*8", 8),
    ];
    for (given, wanted) in cases {
        assert!(
            matches!(Gpu::named(given), Err(Error::GpuCount { count, .. }) if count == wanted),
            "{given}"
        );
    }
}

#[test]
fn a_card_that_is_not_built_in_is_never_taken_for_its_neighbour() {
    let others = [
        "NVIDIA RTX A5000 Laptop GPU",
        "NVIDIA RTX 5000 Ada Generation Laptop GPU",
        "NVIDIA RTX PRO 5000 Blackwell Generation Laptop GPU",
        "NVIDIA A100-SXM4-80GB, 40960 MiB",
        "NVIDIA GeForce RTX 4090, 49140 MiB",
        "nvidia.com/gpu",
        "NVIDIA TITAN X (Pascal)",
        "Tesla M40 24GB",
        "GRID A100-20C",
        "a100-20gb",
        "4090 12gb",
        "4090m",
        "a16",
        "a1000",
        "t4-1g.5gb",
        "a100-40gb-3g.40gb",
        "1g.11gb",
        "1c.3g.40gb",
        "h100 mig",
        "2 h100",
        "h100,h100",
        "h100+h100",
        "",
    ];
    for given in others {
        let got = Gpu::named(given);
        assert!(matches!(&got, Err(Error::Unknown(name)) if name.nearest.is_empty()), "{given}: {got:?}");
    }
}

#[test]
fn cards_have_the_size_that_pytorch_reports() {
    let sizes = [
        ("rtx-4090", 24_074),
        ("3090ti", 24_110),
        ("1080ti", 11_172),
        ("2080 Ti", 10_825),
        ("rtx-4060", 7807),
        ("rtx-5070", 11_776),
        ("h100-pcie", 81_008),
        ("1g.10gb", 9728),
        ("h200-1g.18gb", 16_384),
    ];
    for (given, size) in sizes {
        assert_eq!(mib(given), size, "{given}");
    }
    assert!(
        ["gb10", "jetson-agx-orin-64gb", "apple-16gb"]
            .iter()
            .all(|name| Gpu::named(name).unwrap().unified_memory)
    );
}

#[test]
fn a_card_that_pytorch_has_not_reported_loses_the_typical_gap() {
    assert_eq!(mib("rtx-4080"), 16_376 - 486);
    assert_eq!(mib("rtx-4090-laptop"), 16 * 1024 - 486);
}

/// The rule is tried on the consumer cards whose size is known, from 4 GB up.
#[test]
fn the_gap_never_leaves_a_card_much_too_large() {
    let gap = 16 * 1024 - mib("rtx-4090-laptop");
    for row in rows(&["Desktop", "Laptop"]) {
        let Some(real) = row["torch_mib"].as_u64() else { continue };
        let derived = row["nominal_gb"].as_u64().unwrap() * 1024 - gap;
        assert!((real * 95 / 100..=real * 101 / 100).contains(&derived), "{row}");
    }
}

#[test]
fn every_size_has_a_source_and_is_below_the_nominal_one() {
    for row in rows(&[]) {
        assert!(
            row["source"].is_string() && row["slices"].is_null() == row["slices_source"].is_null(),
            "{row}"
        );
        assert!(mib(row["name"].as_str().unwrap()) < row["nominal_gb"].as_u64().unwrap() * 1024, "{row}");
    }
}

#[test]
fn a_slice_without_its_card_is_the_smallest_of_that_name() {
    for row in rows(&[]) {
        let card = row["name"].as_str().unwrap();
        for slice in row["slices"].as_array().into_iter().flatten() {
            let profile = slice["profile"].as_str().unwrap();
            assert!(
                [mib(profile), mib(&format!("{card}-{profile}")), mib(card)].is_sorted(),
                "{card} {profile}"
            );
        }
    }
}

#[test]
fn only_usual_whole_cards_are_recommended() {
    let recommended = Gpu::recommended();
    assert!(recommended.is_sorted_by_key(|gpu| gpu.capacity_bytes));
    // So a job that fits none of them fits no built-in card.
    assert_eq!(recommended.last(), Gpu::builtins().last());
    let names: Vec<String> = recommended.into_iter().map(|gpu| gpu.name.unwrap()).collect();
    assert!(["t4", "rtx-4090", "a100-80gb"].iter().all(|usual| names.iter().any(|name| name == usual)));
    for word in ["laptop", "g.", "jetson", "apple", "gtx", "a800"] {
        assert!(!names.iter().any(|name| name.contains(word)), "{word}");
    }
}

#[test]
fn every_built_in_name_finds_its_own_card_with_any_separator() {
    for gpu in Gpu::builtins() {
        let name = gpu.name.clone().unwrap();
        for spelling in
            [name.clone(), name.replace('-', " ").to_uppercase(), format!("gpu:{}:1", name.replace('-', "_"))]
        {
            assert_eq!(Gpu::named(&spelling).ok().as_ref(), Some(&gpu), "{spelling}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_card_with_a_count_is_refused(gpu in select(Gpu::builtins()), count in 2..65u64) {
        let name = gpu.name.unwrap();
        for given in [format!("{name}:{count}"), format!("{count}x{name}"), format!("{name} x{count}")] {
            prop_assert!(Gpu::named(&given).is_err(), "{}", given);
        }
    }

    #[test]
    fn any_text_is_a_built_in_card_or_an_error(text in "(rtx|gb|g|ti|m|a100|[0-9]|[-:. x×é]){0,9}") {
        prop_assert!(Gpu::named(&text).map_or(true, |gpu| Gpu::builtins().contains(&gpu)));
    }
}

#[test]
fn the_overhead_follows_the_cards_generation() {
    let overhead = |gpu: Gpu, job: &Job| Budget::new(gpu).for_job(job).overhead() / MIB;
    let of = |name: &str| overhead(Gpu::named(name).unwrap(), &Job::train());
    assert_eq!(["t4", "rtx-3090", "rtx-4090", "a100-80gb", "h100"].map(of), [142, 310, 476, 496, 636]);

    let most = overhead(Gpu::with_capacity(24 << 30), &Job::train());
    assert!(Gpu::builtins().into_iter().all(|gpu| overhead(gpu.clone(), &Job::train()) <= most));
    assert!(overhead(Gpu::named("h100").unwrap(), &Job::train().gpus(2)) > of("h100") + 900);
}
