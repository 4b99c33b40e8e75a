//! The memory that Slurm has granted. By default no cgroup enforces it, but the rest of the node is other jobs'.

use std::collections::BTreeMap;

use crate::reading::Reading;

/// Each way to ask for memory, with the variables that count what it is for. The first that is set holds.
const REQUESTS: [(&str, &[&str]); 3] = [
    ("SLURM_MEM_PER_NODE", &[]),
    ("SLURM_MEM_PER_CPU", &["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"]),
    ("SLURM_MEM_PER_GPU", &["SLURM_GPUS_ON_NODE"]),
];

/// This node's share. `None` outside Slurm, and for `--mem 0`, which means all. A job that another one has
/// submitted may have inherited a second request, and gets the lower.
pub(crate) fn granted(variables: &BTreeMap<String, String>) -> Option<Reading> {
    let grant = |(name, counters): (&str, &[&str])| {
        let count = match counters {
            [] => 1,
            _ => counters.iter().find_map(|counter| Some(leading_number(variables.get(*counter)?)?.0))?,
        };
        let bytes = size(variables.get(name)?)?.checked_mul(count).filter(|&bytes| bytes > 0)?;
        Some(Reading::measured(bytes, name))
    };
    REQUESTS.into_iter().filter_map(grant).reduce(Reading::min)
}

/// Slurm writes MiB. A person who sets the variable may add a unit.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = leading_number(text)?;
    let shift = match unit.to_ascii_uppercase().trim_end_matches('B') {
        "K" => 10,
        "" | "M" => 20,
        "G" => 30,
        "T" => 40,
        _ => return None,
    };
    number.checked_mul(1 << shift)
}

/// With what follows it, as in `16(x2),8`.
fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}
