//! The host under cgroup limits. The limits are small, so that the machine's own figures never bind.

use memfit_probe::Host;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{MIB, Tree};

const V1_UNLIMITED: u64 = 9_223_372_036_854_771_712;

fn v2(own: &str) -> Tree {
    let tree = Tree::new();
    tree.write("proc/self/cgroup", format!("0::{own}"));
    tree.write(
        "proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw",
    );
    tree
}

/// A v2 group. A quarter of its `cache` is active, and it also holds shared memory, which stays.
fn v2_group(tree: &Tree, group: &str, max: Option<u64>, used: u64, cache: u64) {
    let write = |file: &str, text: String| tree.write(&format!("sys/fs/cgroup/{group}/{file}"), text);
    write("memory.max", max.map_or("max".into(), |mib| (mib * MIB).to_string()));
    write("memory.high", "max".into());
    write("memory.current", (used * MIB).to_string());
    let (active, inactive) = (cache * MIB / 4, cache * MIB / 4 * 3);
    write(
        "memory.stat",
        format!(
            "anon 1\nfile {}\nshmem {MIB}\ninactive_file {inactive}\nactive_file {active}",
            (cache + 1) * MIB
        ),
    );
}

/// Both versions mounted, with the memory controller in v1 from the group `top` down.
fn v1(own: &str, top: &str) -> Tree {
    let tree = Tree::new();
    tree.write("proc/self/cgroup", format!("5:cpu,cpuacct:/other\n4:memory:{own}\n0::/"));
    let mounts = [
        "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct".to_owned(),
        format!("40 36 0:36 {top} /cgroup\\040v1 rw - cgroup cgroup rw,memory"),
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw".to_owned(),
    ];
    tree.write("proc/self/mountinfo", mounts.join("\n"));
    tree
}

fn v1_group(tree: &Tree, group: &str, [limit, inherited]: [u64; 2], used: u64, cache: u64) {
    tree.write(&format!("cgroup v1/{group}/memory.limit_in_bytes"), limit);
    tree.write(&format!("cgroup v1/{group}/memory.usage_in_bytes"), used * MIB);
    let stat = format!(
        "inactive_file 1\nhierarchical_memory_limit {inherited}\ntotal_inactive_file {}\ntotal_active_file 0",
        cache * MIB
    );
    tree.write(&format!("cgroup v1/{group}/memory.stat"), stat);
}

/// The limit, the total and what is available, in MiB.
fn figures(host: &Host) -> [Option<u64>; 3] {
    [&host.limit, &host.total, &host.available].map(|reading| reading.bytes().map(|bytes| bytes / MIB))
}

#[test]
fn v2_counts_page_cache_as_available() {
    let tree = v2("/job");
    v2_group(&tree, "job", Some(100), 90, 60);
    let host = tree.probe(&[]).host();
    assert_eq!(figures(&host), [Some(100), Some(100), Some(70)]);
    assert!(host.total.origin().ends_with("sys/fs/cgroup/job/memory.max"));
    assert!(host.machine_total.bytes() > host.total.bytes());
}

#[test]
fn memory_high_is_a_limit_too() {
    let tree = v2("/job");
    v2_group(&tree, "job", Some(100), 20, 0);
    tree.write("sys/fs/cgroup/job/memory.high", 80 * MIB);
    assert_eq!(figures(&tree.probe(&[]).host()), [Some(80), Some(80), Some(60)]);
}

#[test]
fn an_ancestor_sets_the_limit_and_a_crowded_one_the_room() {
    let tree = v2("/slurm/job_7/step_0/task_0");
    v2_group(&tree, "slurm/job_7/step_0/task_0", None, 5, 0);
    v2_group(&tree, "slurm/job_7", Some(100), 10, 0);
    v2_group(&tree, "slurm", Some(400), 380, 8);
    assert_eq!(figures(&tree.probe(&[]).host()), [Some(100), Some(100), Some(28)]);
}

#[test]
fn v1_reads_its_own_files_on_a_hybrid_system() {
    let tree = v1("/slurm/job/task", "/");
    v1_group(&tree, "slurm/job/task", [V1_UNLIMITED, 100 * MIB], 10, 0);
    v1_group(&tree, "slurm/job", [100 * MIB; 2], 90, 60);
    v1_group(&tree, "", [V1_UNLIMITED; 2], 5000, 0);
    assert_eq!(figures(&tree.probe(&[]).host()), [Some(100), Some(100), Some(70)]);
}

#[test]
fn v1_in_a_container_sees_a_limit_above_its_mount() {
    let tree = v1("/docker/abc", "/docker/abc");
    v1_group(&tree, "", [V1_UNLIMITED, 64 * MIB], 20, 4);
    assert_eq!(figures(&tree.probe(&[]).host()), [Some(64), Some(64), Some(48)]);
}

#[test]
fn without_a_limit_the_machines_figures_stand() {
    let (unlimited_v2, unlimited_v1, no_cgroups) = (v2("/job"), v1("/", "/"), Tree::new());
    v2_group(&unlimited_v2, "job", None, 90, 60);
    v1_group(&unlimited_v1, "", [V1_UNLIMITED; 2], 90, 60);
    for (tree, reason) in [
        (unlimited_v2, "no cgroup limits"),
        (unlimited_v1, "no cgroup limits"),
        (no_cgroups, "/proc/self/cgroup"),
    ] {
        let host = tree.probe(&[]).host();
        assert!(host.limit.bytes().is_none() && host.limit.origin().contains(reason), "{host:?}");
        assert!(host.total.bytes() > Some(0));
        assert_eq!((&host.total, &host.available), (&host.machine_total, &host.machine_available));
    }
}

#[test]
fn what_cannot_be_read_is_absent_with_its_file() {
    let tree = v2("/job");
    v2_group(&tree, "job", Some(100), 90, 60);
    tree.write("sys/fs/cgroup/job/memory.current", "");
    let host = tree.probe(&[]).host();
    assert_eq!(figures(&host), [Some(100), Some(100), None]);
    assert!(host.available.origin().contains("memory.current"));
    assert!(host.shm_total.bytes().is_none() && host.shm_total.origin().contains("/dev/shm"));
    assert!(tree.probe(&[]).host_monitor().poll().is_err());
}

#[test]
fn an_unreadable_limit_stays_unknown_whatever_the_ancestors_say() {
    let tree = v2("/slurm/job");
    v2_group(&tree, "slurm", Some(400), 0, 0);
    tree.write("sys/fs/cgroup/slurm/job/memory.max", "plenty");
    assert_eq!(figures(&tree.probe(&[]).host()), [None; 3]);
}

#[test]
fn a_monitor_follows_the_files() {
    let tree = v2("/job");
    v2_group(&tree, "job", Some(100), 20, 0);
    let mut monitor = tree.probe(&[]).host_monitor();
    assert_eq!(monitor.poll(), Ok(80 * MIB));
    v2_group(&tree, "job", Some(50), 45, 4);
    assert_eq!(monitor.poll(), Ok(9 * MIB));
}

#[test]
fn this_machine_has_ram_and_shared_memory() {
    let host = memfit_probe::Probe::new().host();
    assert!((Some(1)..=host.total.bytes()).contains(&memfit_probe::available_ram()));
    assert!((Some(0)..=host.shm_total.bytes()).contains(&host.shm_free.bytes()));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_tightest_group_wins(groups in prop::collection::vec((prop::option::of(0..200u64), 0..250u64, 0..250u64), 1..5)) {
        let tree = v2(&"/g".repeat(groups.len()));
        for (depth, &(max, used, cache)) in groups.iter().enumerate() {
            v2_group(&tree, &"g/".repeat(depth + 1), max, used, cache);
        }
        let limit = groups.iter().filter_map(|group| group.0).min();
        let room = groups.iter().filter_map(|&(max, used, cache)| Some(max?.saturating_sub(used.saturating_sub(cache)))).min();
        prop_assume!(limit.is_some());
        prop_assert_eq!(figures(&tree.probe(&[]).host()), [limit, limit, room]);
        prop_assert_eq!(tree.probe(&[]).host_monitor().poll().ok(), room.map(|mib| mib * MIB));
    }
}

#[test]
fn oom_kills_are_those_of_the_nearest_group_that_counts_them() {
    let tree = v2("/job/step");
    let kills = |tree: &Tree| tree.probe(&[]).oom_kills();
    assert_eq!(kills(&tree), None);
    tree.write("proc/vmstat", "pgfault 5\noom_kill 9");
    assert_eq!(kills(&tree), Some(9));
    tree.write("sys/fs/cgroup/job/memory.events", "oom 4\noom_kill 2\noom_group_kill 1");
    assert_eq!(kills(&tree), Some(2));

    let tree = v1("/job", "/");
    tree.write("cgroup v1/job/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3");
    assert_eq!(kills(&tree), Some(3));
}

#[test]
fn slurms_grant_holds_unless_a_cgroup_is_tighter() {
    let tree = v2("/job");
    v2_group(&tree, "job", Some(2000), 0, 0);
    let cases: [(crate::Variables, u64); 9] = [
        (&[("SLURM_MEM_PER_NODE", "200")], 200),
        (&[("SLURM_MEM_PER_NODE", "1G")], 1024),
        (&[("SLURM_MEM_PER_CPU", "50"), ("SLURM_CPUS_ON_NODE", "4"), ("SLURM_JOB_CPUS_PER_NODE", "8")], 200),
        (&[("SLURM_MEM_PER_CPU", "50"), ("SLURM_JOB_CPUS_PER_NODE", "8(x2),4")], 400),
        (&[("SLURM_MEM_PER_GPU", "150"), ("SLURM_GPUS_ON_NODE", "2")], 300),
        (&[("SLURM_MEM_PER_NODE", "0")], 2000),
        (&[("SLURM_MEM_PER_NODE", "4000")], 2000),
        (&[("SLURM_MEM_PER_NODE", "lots")], 2000),
        (&[("SLURM_MEM_PER_GPU", "150")], 2000),
    ];
    for (variables, mib) in cases {
        let probe = tree.probe(variables);
        assert_eq!(figures(&probe.host()), [Some(mib); 3], "{variables:?}");
        assert_eq!(probe.host_monitor().poll(), Ok(mib * MIB));
    }
    let without_cgroup = Tree::new().probe(&[("SLURM_MEM_PER_NODE", "200")]).host();
    assert_eq!(
        (figures(&without_cgroup), without_cgroup.total.origin()),
        ([Some(200); 3], "SLURM_MEM_PER_NODE")
    );
}
