//! NVIDIA cards, from a stand-in library that goes through the real loader.

use std::time::Duration;

use memfit_probe::{Driver, Error, Gpu, Kind};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::stand_in::{self, RTX_3060, RTX_4090};
use crate::{MIB, Tree, Variables, outcome, visible_uuids};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const BY_BUS: (&str, &str) = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
const MIG_CARD: &str = r#".name = "NVIDIA A100", .uuid = "GPU-cc33", .bus = 3, .major = 8, .memory_error = NO_PERMISSION,
    .slices = (Card[]){{.name = "MIG 1g.5gb", .uuid = "MIG-d1", .total = MIB(4864), .used = MIB(10), .processes = 1, .bytes_each = 7},
                       {.name = "MIG 3g.20gb", .uuid = "MIG-d2", .total = MIB(19968)}}"#;

fn machine(cards: &[&str], defines: &[&str]) -> Tree {
    let tree = Tree::new();
    stand_in::build(tree.0.path(), cards, defines);
    tree
}

fn mib(gpu: &Gpu) -> [Option<u64>; 4] {
    [&gpu.total, &gpu.reserved, &gpu.used, &gpu.free].map(|reading| reading.bytes().map(|bytes| bytes / MIB))
}

fn shares(gpu: &Gpu) -> Vec<(u32, Option<u64>)> {
    gpu.processes.as_ref().unwrap().iter().map(|process| (process.pid, process.used.bytes())).collect()
}

#[test]
fn a_card_has_every_figure() {
    let gpus = machine(&[RTX_4090], &[]).probe(&[]).gpus();
    let [gpu] = gpus.visible() else { panic!("{gpus:?}") };
    assert_eq!((gpu.name.as_str(), gpu.compute_capability), ("NVIDIA GeForce RTX 4090", Some((8, 9))));
    assert_eq!((gpu.pci_id.as_deref(), gpu.free.origin()), (Some("0000:02:00.0"), "NVML"));
    assert_eq!(mib(gpu), [Some(24_564), Some(490), Some(2000), Some(22_074)]);
    assert_eq!(shares(gpu), [(100, Some(1000 * MIB)), (101, Some(1000 * MIB))]);
}

#[test]
fn two_cards_are_numbered_as_cuda_would() {
    let (slow, fast) = ("GPU-aa11", "GPU-ab22");
    let tree = machine(&[RTX_3060, RTX_4090], &[]);
    let cases: [(Variables, &[&str]); 12] = [
        (&[], &[fast, slow]),
        (&[BY_BUS], &[slow, fast]),
        (&[(VISIBLE, "1,0")], &[slow, fast]),
        (&[(VISIBLE, "1, 0"), BY_BUS], &[fast, slow]),
        (&[(VISIBLE, "GPU-aa")], &[slow]),
        (&[(VISIBLE, "GPU-a")], &[]),
        (&[(VISIBLE, "1,7,0")], &[slow]),
        (&[(VISIBLE, "0,-1,1")], &[fast]),
        (&[(VISIBLE, "1gpu")], &[slow]),
        (&[(VISIBLE, "0,0")], &[]),
        (&[(VISIBLE, "")], &[]),
        (&[("HIP_VISIBLE_DEVICES", "")], &[fast, slow]),
    ];
    for (variables, uuids) in cases {
        assert_eq!(visible_uuids(&tree.probe(variables).gpus()), uuids, "{variables:?}");
    }
    let gpus = tree.probe(&[(VISIBLE, "1,7")]).gpus();
    assert_eq!(gpus.all[1].hidden_because.as_deref(), Some("CUDA_VISIBLE_DEVICES leaves it out"));
    assert!(
        gpus.notes[0].contains("order is a guess")
            && gpus.notes[1].starts_with("\"7\" in CUDA_VISIBLE_DEVICES names no")
    );
    assert_eq!(tree.probe(&[(VISIBLE, "")]).gpus().totals(), None);
    let totals = tree.probe(&[]).gpus().totals().unwrap();
    assert_eq!(
        (totals.count, totals.used_bytes, totals.free_bytes),
        (2, Some(2032 * MIB), Some(34_074 * MIB))
    );
}

#[test]
fn mig_slices_stand_in_for_their_card() {
    let tree = machine(&[RTX_3060, MIG_CARD], &[]);
    let gpus = tree.probe(&[]).gpus();
    assert_eq!(visible_uuids(&gpus), ["MIG-d1", "MIG-d2"]);
    let slice = &gpus.all[0];
    assert_eq!((slice.kind, slice.compute_capability), (Kind::MigSlice, Some((8, 0))));
    assert_eq!((slice.free.bytes(), shares(slice)), (Some(4854 * MIB), vec![(100, Some(7))]));
    let parent = gpus.all.iter().find(|gpu| gpu.kind == Kind::MigParent).unwrap();
    assert!(parent.index.is_none() && parent.total.origin().contains("denies"));

    let second = tree.probe(&[(VISIBLE, "MIG-d2")]).gpus();
    assert_eq!(visible_uuids(&second), ["MIG-d2"]);
    assert_eq!(
        tree.probe(&[]).gpu_monitor(&second.all[0]).unwrap().poll().unwrap().free_bytes,
        Some(19_968 * MIB)
    );
    assert_eq!(visible_uuids(&tree.probe(&[(VISIBLE, "GPU-aa11")]).gpus()), ["GPU-aa11"]);
}

#[test]
fn unsupported_memory_is_the_hosts_only_on_a_unified_chip() {
    let gb10 =
        r#".name = "NVIDIA GB10", .uuid = "GPU-ee", .major = 12, .minor = 1, .memory_error = NOT_SUPPORTED"#;
    let tree = machine(&[gb10], &[]);
    tree.write("proc/self/cgroup", "0::/");
    tree.write("proc/self/mountinfo", "30 22 0:26 / /cg rw - cgroup2 cgroup2 rw");
    tree.write("cg/memory.max", 100 * MIB);
    tree.write("cg/memory.current", 40 * MIB);
    let gpus = tree.probe(&[]).gpus();
    assert_eq!((gpus.all[0].kind, mib(&gpus.all[0])), (Kind::Unified, [Some(100), None, None, Some(60)]));
    assert!(gpus.totals().unwrap().shares_host_memory);
    let usage = tree.probe(&[]).gpu_monitor(&gpus.all[0]).unwrap().poll().unwrap();
    assert_eq!((usage.used_bytes, usage.free_bytes), (None, Some(60 * MIB)));

    let gpus = machine(&[&format!("{RTX_3060}, .memory_error = NOT_SUPPORTED")], &[]).probe(&[]).gpus();
    assert_eq!((gpus.all[0].kind, mib(&gpus.all[0])), (Kind::Discrete, [None; 4]));
}

#[test]
fn a_failed_chip_or_an_impossible_figure_gives_no_memory() {
    for fault in [".major = 12, .minor = 1, .memory_error = LOST", ".total = 0", ".total = 100, .used = 200"]
    {
        let gpus = machine(&[&format!("{RTX_3060}, {fault}")], &[]).probe(&[]).gpus();
        assert_eq!(mib(&gpus.all[0]), [None; 4], "{fault}");
    }
}

#[test]
fn a_denied_nvidia_card_does_not_hide_a_working_amd_one() {
    let tree = machine(&[".handle_error = NO_PERMISSION"], &[]);
    crate::amd::add_discrete(&tree, 0);
    assert_eq!(visible_uuids(&tree.probe(&[]).gpus()), ["GPU-c00"]);
}

#[test]
fn bytes_that_the_driver_cannot_give_are_absent_however_many_processes_there_are() {
    let gpus =
        machine(&[&format!("{RTX_4090}, .processes = 200, .bytes_each = NO_BYTES")], &[]).probe(&[]).gpus();
    assert_eq!(shares(&gpus.all[0]), (100..300).map(|pid| (pid, None)).collect::<Vec<_>>());
}

#[test]
fn old_drivers_answer_through_their_own_symbols() {
    for version in ["OLD=1", "OLD=2"] {
        let gpus = machine(&[RTX_4090], &[version]).probe(&[]).gpus();
        assert_eq!(mib(&gpus.all[0]), [Some(24_564), None, Some(2490), Some(22_074)]);
        assert!(gpus.all[0].reserved.origin().contains("too old"));
        assert_eq!(shares(&gpus.all[0]), [(100, Some(1000 * MIB)), (101, Some(1000 * MIB))]);
    }
}

#[test]
fn process_entries_are_read_at_the_drivers_own_width() {
    for driver in ["WIDE=1", "WIDE=0"] {
        let gpus = machine(&[&format!("{RTX_4090}, .processes = 64")], &[driver]).probe(&[]).gpus();
        assert_eq!(shares(&gpus.all[0]), (100..164).map(|pid| (pid, Some(1000 * MIB))).collect::<Vec<_>>());
    }
}

#[test]
fn a_unified_chip_has_the_hosts_room_whatever_nvml_says_and_without_it() {
    let orin =
        ".name = \"Orin\", .uuid = \"GPU-ee\", .major = 8, .minor = 7, .total = MIB(900), .used = MIB(890)";
    let bare = Tree::new();
    bare.write("dev/nvhost-gpu", "");
    bare.write("proc/device-tree/compatible", "nvidia,p3737\0nvidia,tegra234\0");
    for tree in [machine(&[orin], &[]), bare] {
        let gpus = tree.probe(&[("SLURM_MEM_PER_NODE", "100")]).gpus();
        let [gpu] = gpus.visible() else { panic!("{gpus:?}") };
        assert_eq!(
            (gpu.kind, gpu.compute_capability, gpus.unreadable()),
            (Kind::Unified, Some((8, 7)), None)
        );
        assert_eq!([gpu.total.bytes(), gpu.free.bytes()], [Some(100 * MIB); 2]);
    }
}

/// An NVIDIA card on the bus, with this kernel driver.
fn plug_in(tree: Tree, driver: Option<&str>) -> Tree {
    tree.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de");
    tree.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030200");
    if let Some(driver) = driver {
        let link = tree.path("sys/bus/pci/devices/0000:01:00.0/driver");
        std::os::unix::fs::symlink(format!("../../drivers/{driver}"), link).unwrap();
    }
    tree
}

fn with_file(tree: Tree, file: &str, text: &str) -> Tree {
    tree.write(file, text);
    tree
}

#[test]
fn a_gpu_that_cannot_be_read_has_a_reason_unless_none_is_wanted() {
    let beside_an_apu = machine(&[RTX_3060], &["INIT=return 18"]);
    crate::amd::add_apu(&beside_an_apu);
    let cases = [
        (machine(&[RTX_3060], &["INIT=return 18"]), "differ in version"),
        (beside_an_apu, "differ in version"),
        (machine(&[RTX_3060], &["INIT=return NO_PERMISSION"]), "denies"),
        (machine(&[".handle_error = NO_PERMISSION"], &[]), "denies"),
        (machine(&[RTX_3060], &["INIT=for (;;) sleep(9)"]), "no answer"),
        (machine(&[&format!("{RTX_3060}, .memory_error = LOST")], &[]), "fallen off the bus"),
        (with_file(Tree::new(), "dev/nvidia0", ""), "/dev/nvidia0"),
        (plug_in(Tree::new(), None), "0000:01:00.0"),
        (plug_in(machine(&[RTX_3060], &["INIT=return 9"]), Some("nouveau")), "not loaded"),
    ];
    for (tree, words) in cases {
        let gpus = |variables| tree.probe(variables).timeout(Duration::from_secs(2)).gpus();
        assert!(gpus(&[]).unreadable().is_some_and(|reason| reason.contains(words)), "{words}");
        assert_eq!(gpus(&[(VISIBLE, "")]).unreadable(), None, "{words}");
    }
}

#[test]
fn a_machine_with_no_gpu_for_a_job_is_not_unreadable() {
    let display_chip = with_file(Tree::new(), "sys/bus/pci/devices/0000:03:00.0/vendor", "0x1a03");
    let cases = [
        ("a server", with_file(display_chip, "sys/bus/pci/devices/0000:03:00.0/class", "0x030000")),
        ("a login node", machine(&[RTX_3060], &["INIT=return 9"])),
        ("an empty library", with_file(Tree::new(), "libnvidia-ml.so.1", "")),
        ("a container", with_file(plug_in(Tree::new(), Some("nvidia")), "dev/nvidiactl", "")),
        ("one whose host has no driver", with_file(plug_in(Tree::new(), None), ".dockerenv", "")),
        ("a card for a virtual machine", plug_in(Tree::new(), Some("vfio-pci"))),
    ];
    for (name, tree) in cases {
        let gpus = tree.probe(&[]).gpus();
        assert_eq!((gpus.visible(), gpus.unreadable()), (&[][..], None), "{name}");
    }
}

#[test]
fn a_call_that_fails_midway_costs_only_its_own_figures() {
    let broken = format!("{RTX_3060}, .memory_error = LOST");
    let gpus = machine(&[&broken, ".handle_error = NO_PERMISSION", RTX_4090], &[]).probe(&[BY_BUS]).gpus();
    assert_eq!(visible_uuids(&gpus), ["GPU-aa11", "GPU-ab22"]);
    assert!(gpus.all[0].free.bytes().is_none() && gpus.all[0].free.origin().contains("fallen off the bus"));
    assert_eq!(gpus.all[1].free.bytes(), Some(22_074 * MIB));
    assert!(gpus.all[2].hidden_because.as_ref().unwrap().contains("denies"));
    assert_eq!(gpus.totals().unwrap().free_bytes, None);
}

#[test]
fn a_monitor_reports_a_card_that_is_lost_while_it_watches() {
    let tree = machine(&[&format!("{RTX_4090}, .calls_left = 5")], &[]);
    let mut monitor = tree.probe(&[]).gpu_monitor(&tree.probe(&[]).gpus().all[0]).unwrap();
    assert_eq!(monitor.poll().unwrap().used_bytes, Some(2000 * MIB));
    assert_eq!(monitor.processes().unwrap().len(), 2);
    assert!((0..5).find_map(|_| monitor.poll().err()).unwrap().to_string().contains("fallen off the bus"));
}

#[test]
fn a_broken_or_hanging_driver_costs_that_one_source() {
    let not_a_library = Tree::new();
    not_a_library.write("libnvidia-ml.so.1", "text");
    let cases = [
        (not_a_library, "cannot load it"),
        (machine(&[RTX_3060], &["INIT=return 18"]), "differ in version"),
        (machine(&[RTX_3060], &["INIT=for (;;) sleep(9)"]), "no answer in 1s"),
    ];
    for (tree, words) in cases {
        crate::amd::add_discrete(&tree, 0);
        let gpus = tree.probe(&[]).timeout(Duration::from_secs(1)).gpus();
        assert!(
            matches!(outcome(&gpus, Driver::Nvml), Err(Error::Failed(reason)) if reason.contains(words)),
            "{gpus:?}"
        );
        assert_eq!(visible_uuids(&gpus), ["GPU-c00"]);
    }
}

#[test]
fn any_list_of_devices_numbers_each_at_most_once() {
    let tree = machine(&[RTX_3060, RTX_4090, MIG_CARD], &[]);
    let entry = prop_oneof![4 => "[0-3]|GPU-(a|aa|ab|c)|MIG-d[12]?", 1 => ".{0,4}"];
    let config = ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let check = |entries: Vec<String>| {
        let gpus = tree.probe(&[(VISIBLE, &entries.join(","))]).gpus();
        for (place, gpu) in gpus.all.iter().enumerate() {
            prop_assert!(gpu.index.is_none_or(|index| index == place && gpu.kind != Kind::MigParent));
            prop_assert_eq!(gpu.index.is_none(), gpu.hidden_because.is_some());
        }
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(entry, 0..5), check).unwrap();
}
