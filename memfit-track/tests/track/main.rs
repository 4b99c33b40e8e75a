//! The crate's tests, through its public interface.

#[cfg_attr(not(all(feature = "supervise", target_os = "linux")), expect(dead_code))]
mod hog;
mod log;
#[cfg(all(feature = "supervise", target_os = "linux"))]
mod processes;
mod results;
#[cfg(all(feature = "supervise", target_os = "linux"))]
mod supervisor;
mod tracker;

use std::time::Duration;

use memfit_track::{Record, Sample};

const MIB: u64 = 1 << 20;

fn sample(seconds: u64, host: Option<u64>, gpu: Option<u64>) -> Record {
    Record::Sample(Sample::new(Duration::from_secs(seconds), host, gpu))
}
