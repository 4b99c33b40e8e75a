//! AMD cards and APUs, from fixture trees.

use memfit_probe::{Gpu, Kind, Vendor};

use crate::{MIB, Tree, Variables, visible_uuids};

/// `cardN` at PCI bus N + 3, with its totals and uses in MiB, and a table of metrics in this format.
fn add_card(tree: &Tree, number: u32, vram: [u64; 2], gtt: [u64; 2], metrics_format: Option<char>) {
    let write =
        |file: &str, text: String| tree.write(&format!("sys/class/drm/card{number}/device/{file}"), text);
    write("uevent", format!("DRIVER=amdgpu\nPCI_SLOT_NAME=0000:0{}:00.0", number + 3));
    write("device", "0x744c".into());
    write("unique_id", format!("c0{number}"));
    write(&format!("drm/renderD{}/dev", 128 + number), "226:128".into());
    tree.write(&format!("dev/dri/renderD{}", 128 + number), "");
    for (pool, [total, used]) in [("vram", vram), ("gtt", gtt)] {
        write(&format!("mem_info_{pool}_total"), (total * MIB).to_string());
        write(&format!("mem_info_{pool}_used"), (used * MIB).to_string());
    }
    if let Some(format) = metrics_format {
        write("gpu_metrics", format!("x\0{format}\x03"));
    }
}

pub(crate) fn add_discrete(tree: &Tree, number: u32) {
    add_card(tree, number, [24_560, 1000], [32_000, 50], Some('\x01'));
}

#[cfg(feature = "cuda")]
pub(crate) fn add_apu(tree: &Tree) {
    add_card(tree, 0, [512, 0], [8000, 0], Some('\x02'));
}

/// Gives the host 100 MiB, of which 60 are available.
fn limit_host(tree: &Tree) {
    tree.write("proc/self/cgroup", "0::/");
    tree.write("proc/self/mountinfo", "30 22 0:26 / /cg rw - cgroup2 cgroup2 rw");
    tree.write("cg/memory.max", 100 * MIB);
    tree.write("cg/memory.current", 40 * MIB);
}

fn open_client(tree: &Tree, pid: u32, descriptor: u32, info: &str) {
    std::os::unix::fs::symlink("/dev/dri/renderD128", tree.path(&format!("proc/{pid}/fd/{descriptor}")))
        .unwrap();
    tree.write(&format!("proc/{pid}/fdinfo/{descriptor}"), format!("pos:\t0\ndrm-driver:\tamdgpu\n{info}"));
}

fn mib(gpu: &Gpu) -> [Option<u64>; 3] {
    [&gpu.total, &gpu.used, &gpu.free].map(|reading| reading.bytes().map(|bytes| bytes / MIB))
}

#[test]
fn a_discrete_card_has_its_vram_and_no_more() {
    let tree = Tree::new();
    add_discrete(&tree, 0);
    tree.write("sys/class/drm/card0/device/product_name", "Radeon RX 7900 XTX");
    tree.write("sys/class/drm/card0-DP-1/device/uevent", "DRIVER=amdgpu");
    tree.write("sys/class/drm/card1/device/uevent", "DRIVER=i915");
    let gpus = tree.probe(&[]).gpus();
    let [gpu] = gpus.visible() else { panic!("{gpus:?}") };
    assert_eq!(
        (gpu.name.as_str(), gpu.vendor, gpu.kind),
        ("Radeon RX 7900 XTX", Vendor::Amd, Kind::Discrete)
    );
    assert_eq!(mib(gpu), [Some(24_560), Some(1000), Some(23_560)]);
    assert_eq!(gpu.reserved.bytes(), None);

    let mut monitor = tree.probe(&[]).gpu_monitor(gpu).unwrap();
    tree.write("sys/class/drm/card0/device/mem_info_vram_used", 24_000 * MIB);
    assert_eq!(monitor.poll().unwrap().free_bytes, Some(560 * MIB));
}

#[test]
fn an_apu_has_the_larger_of_its_two_pools() {
    for metrics_format in [Some('\x02'), None] {
        let tree = Tree::new();
        limit_host(&tree);
        add_card(&tree, 0, [16, 10], [80, 10], metrics_format);
        let gpus = tree.probe(&[]).gpus();
        let gpu = &gpus.visible()[0];
        assert_eq!((gpu.kind, mib(gpu)), (Kind::Unified, [Some(80), Some(10), Some(60)]));
        assert!(gpus.totals().unwrap().shares_host_memory);
        assert_eq!(tree.probe(&[]).gpu_monitor(gpu).unwrap().poll().unwrap().free_bytes, Some(60 * MIB));

        // What the firmware has set aside is no part of the host's RAM.
        add_card(&tree, 0, [96_000, 1000], [80, 10], metrics_format);
        let gpu = &tree.probe(&[]).gpus().all[0];
        assert_eq!((gpu.kind, mib(gpu)), (Kind::Discrete, [Some(96_000), Some(1000), Some(95_000)]));
    }
}

#[test]
fn an_older_card_without_metrics_is_no_apu() {
    let tree = Tree::new();
    add_card(&tree, 0, [8192, 0], [16_000, 0], None);
    tree.write("sys/class/drm/card0/device/mem_busy_percent", 0);
    assert_eq!(tree.probe(&[]).gpus().visible()[0].kind, Kind::Discrete);
}

#[test]
fn each_client_counts_once() {
    let tree = Tree::new();
    add_discrete(&tree, 0);
    let client = |bus: u32, id: u32, memory: &str| {
        format!("drm-pdev:\t0000:0{bus}:00.0\ndrm-client-id:\t{id}\n{memory}")
    };
    let old_kernel = client(3, 7, "drm-memory-vram:\t102400 KiB\ndrm-memory-gtt: \t4096 KiB");
    open_client(&tree, 10, 3, &old_kernel);
    open_client(&tree, 10, 4, &old_kernel);
    open_client(&tree, 11, 3, &old_kernel);
    open_client(&tree, 10, 5, &client(3, 8, "drm-resident-vram:\t20 MiB\ndrm-memory-vram:\t20480 KiB"));
    open_client(&tree, 12, 3, &client(4, 9, "drm-memory-vram:\t1 KiB"));
    open_client(&tree, 13, 3, &client(3, 10, ""));
    let processes = tree.probe(&[]).gpus().all[0].processes.clone().unwrap();
    let shares: Vec<_> = processes.iter().map(|process| (process.pid, process.used.bytes())).collect();
    assert_eq!(shares, [(10, Some(120 * MIB)), (13, None)]);
}

#[test]
fn hip_chooses_among_what_rocr_chose() {
    let tree = Tree::new();
    (0..3).for_each(|number| add_discrete(&tree, number));
    let cases: [(Variables, &[&str]); 9] = [
        (&[], &["GPU-c00", "GPU-c01", "GPU-c02"]),
        (&[("HIP_VISIBLE_DEVICES", "2,0")], &["GPU-c02", "GPU-c00"]),
        (&[("CUDA_VISIBLE_DEVICES", "1")], &["GPU-c01"]),
        (&[("CUDA_VISIBLE_DEVICES", "1"), ("HIP_VISIBLE_DEVICES", "2")], &["GPU-c02"]),
        (&[("ROCR_VISIBLE_DEVICES", "GPU-c02,1"), ("HIP_VISIBLE_DEVICES", "1")], &["GPU-c01"]),
        (&[("HIP_VISIBLE_DEVICES", "")], &[]),
        (&[("HIP_VISIBLE_DEVICES", "1,1,0")], &["GPU-c01", "GPU-c00"]),
        (&[("CUDA_VISIBLE_DEVICES", "1,1,0")], &["GPU-c01", "GPU-c00"]),
        (&[("ROCR_VISIBLE_DEVICES", "1,1,0")], &["GPU-c01"]),
    ];
    for (variables, uuids) in cases {
        assert_eq!(visible_uuids(&tree.probe(variables).gpus()), uuids, "{variables:?}");
    }
}

#[test]
fn cards_come_in_rocms_order_and_only_if_they_can_be_opened() {
    let tree = Tree::new();
    (0..3).for_each(|number| add_discrete(&tree, number));
    for (node, bus) in [(2, 5), (3, 4), (10, 3)] {
        tree.write(
            &format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"),
            format!("simd_count 192\nlocation_id {}\ndomain 0", bus << 8),
        );
    }
    std::fs::remove_file(tree.path("dev/dri/renderD129")).unwrap();
    let gpus = tree.probe(&[]).gpus();
    assert_eq!(visible_uuids(&gpus), ["GPU-c02", "GPU-c00"]);
    assert!(gpus.all[2].hidden_because.as_ref().unwrap().contains("/dev/dri/renderD129"));
    assert_eq!(
        gpus.totals().map(|totals| (totals.count, totals.free_bytes)),
        Some((2, Some(2 * 23_560 * MIB)))
    );
}

#[test]
fn a_damaged_file_costs_that_cards_figures() {
    let tree = Tree::new();
    (0..2).for_each(|number| add_discrete(&tree, number));
    tree.write("sys/class/drm/card0/device/mem_info_vram_used", "N/A");
    let gpus = tree.probe(&[]).gpus();
    assert!(gpus.all[0].free.bytes().is_none() && gpus.all[0].free.origin().contains("mem_info_vram_used"));
    assert_eq!(gpus.all[1].free.bytes(), Some(23_560 * MIB));
    assert_eq!(gpus.totals().unwrap().free_bytes, None);
}
