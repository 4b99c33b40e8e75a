//! The advice to set `--limit` where the kernel would kill memfit with its job.

use std::sync::Once;

use memfit_probe::Probe;
use memfit_track::Size;

use crate::process::warnings::Warnings;

/// Says, once, if running out of host memory would leave nobody to report it or to try again.
pub(super) fn warn_once(probe: &Probe, limit: Option<u64>, capacity: Option<u64>, warnings: &Warnings) {
    static SAID: Once = Once::new();
    if limit.is_some() && limit < capacity || !probe.oom_kills_whole_group() {
        return;
    }
    // The guard lets a job pass its limit by up to a tenth.
    let advised = capacity.map_or("SIZE".to_owned(), |bytes| format!("{}MiB", (bytes / 10 * 9) >> 20));
    SAID.call_once(|| {
        warnings.warn(format!(
            "if the job runs out of host memory ({}), the kernel will kill memfit with it, because \
             memory.oom.group is 1. Give --limit {advised} to have memfit end it first, and keep any --log on a \
             volume that outlives the container",
            Size(capacity)
        ));
    });
}
