//! What people type for a card.

use crate::{Outcome, Sandbox};

fn on(gpu: &str) -> Outcome {
    Sandbox::new().run_words(["estimate", "gpt2", "--mode", "infer", "--json", "--gpu", gpu])
}

#[test]
fn a_name_that_ends_like_a_unit_is_a_card() {
    let cases = [
        ("3090ti", "rtx-3090-ti"),
        ("1080ti", "gtx-1080-ti"),
        ("2080 Ti", "rtx-2080-ti"),
        ("4070ti", "rtx-4070-ti"),
        ("4060 ti 16gb", "rtx-4060-ti-16gb"),
        ("1g.10gb", "a100-80gb-1g.10gb"),
    ];
    for (given, name) in cases {
        assert_eq!(on(given).json()["gpu"]["name"], name);
    }
    let outcome = Sandbox::new().run("estimate llama-3.1-8b --gpu 3090ti");
    assert!(outcome.status == 1 && outcome.stdout.starts_with("DOES NOT FIT"), "{outcome:?}");
}

#[test]
fn what_could_be_a_card_is_never_a_size() {
    for given in [
        "980ti", "6090 Ti", "3090t", "780M", "4090m", "1g", "16g", "8700G", "4090gb", "3090 TiB", "80",
        "910B",
    ] {
        on(given).assert_error("give a size with a unit in full, such as 24GiB");
    }
    on("4060ti").assert_error("choose rtx-4060-ti-8gb or rtx-4060-ti-16gb");
    for (given, flag) in [("1", "--device 1"), ("cuda:0", "--device 0"), ("cuda:1", "--device 1")] {
        on(given).assert_error(&format!("use {flag}"));
    }
}

#[test]
fn a_size_has_a_plain_unit() {
    for (given, bytes) in
        [("1000B", 1000), ("512B", 512), ("16G", 16 << 30), ("16Gi", 16 << 30), ("1024GiB", 1u64 << 40)]
    {
        assert_eq!(on(given).json()["gpu"]["capacity_bytes"], bytes, "{given}");
    }
}

#[test]
fn a_count_belongs_in_its_own_flag() {
    for given in ["a100:2", "2xa100", "gpu:a100_80gb:2", "2x24GiB"] {
        on(given).assert_error("give the count as --gpus 2");
    }
}

#[test]
fn of_two_cards_the_last_counts_and_is_named() {
    let sandbox = Sandbox::new();
    let twice = sandbox.run("estimate gpt2 --json --gpu t4 --gpu l4");
    assert_eq!(twice.json()["gpu"]["name"], "l4");
    assert_eq!(
        twice.stderr,
        "Only the last --gpu counts: l4. For several cards of one kind, use --gpus N.\n"
    );
    assert!(sandbox.run("estimate gpt2 -q --gpu t4 --gpu t4").stderr.contains("--gpus N"));

    let after_a_device = sandbox.run("estimate gpt2 --json --device 3 --gpu l4");
    assert!(after_a_device.json()["gpu"]["name"] == "l4" && after_a_device.stderr.is_empty());
    sandbox.run("estimate gpt2 --gpu t4 --gpu l4 --device 3").assert_error("--device 3");
}

#[test]
fn the_list_is_in_groups() {
    let list = Sandbox::new().run("list gpus").stdout;
    let group = |title: &str| list.split("\n\n").find(|group| group.starts_with(title)).unwrap();
    assert!(group("Laptop").contains("\nrtx-4090-laptop ") && !group("Desktop").contains("laptop"));
    assert!(group("MIG slice").contains("\nh100-80gb-1g.10gb "));
    assert!(list.lines().all(|line| line.chars().count() <= 80));
}
