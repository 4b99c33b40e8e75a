//! GPU memory by process, from the kernel's notes on each open DRM file.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::device::Process;
use crate::kernel_file::{bytes_field, entries, field};
use crate::reading::Reading;

/// The processes that we may inspect and that have this card open, with what they hold in `region`.
pub(super) fn processes(root: &Path, pci_id: &str, region: &str) -> Vec<Process> {
    let mut folders: Vec<_> = entries(&root.join("proc"))
        .filter_map(|(name, path)| Some((name.parse::<u32>().ok()?, path)))
        .collect();
    folders.sort_unstable();
    // One client shows in each duplicate of its file, and in each fork of its process.
    let mut clients = BTreeSet::new();
    let mut processes = Vec::new();
    for (pid, folder) in folders {
        let shares: Vec<Option<u64>> = entries(&folder.join("fd"))
            .filter(|(_, link)| fs::read_link(link).is_ok_and(|target| target.starts_with("/dev/dri")))
            .filter_map(|(descriptor, _)| fs::read_to_string(folder.join("fdinfo").join(descriptor)).ok())
            .filter(|info| field(info, "drm-pdev") == Some(pci_id))
            .filter(|info| {
                field(info, "drm-client-id").is_some_and(|client| clients.insert(client.to_owned()))
            })
            .map(|info| resident(&info, region))
            .collect();
        if !shares.is_empty() {
            let sum = shares.into_iter().try_fold(0u64, |sum, share| sum.checked_add(share?));
            processes.push(Process {
                pid,
                used: Reading::from_result(sum.ok_or("the kernel does not report it"), "DRM fdinfo"),
            });
        }
    }
    processes
}

/// Newer kernels give the same figure under two keys.
fn resident(info: &str, region: &str) -> Option<u64> {
    ["resident", "memory"].iter().find_map(|key| bytes_field(info, &format!("drm-{key}-{region}")))
}
