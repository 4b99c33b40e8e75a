//! Joins the probe to the tracker: what a tree's processes hold on its busiest card.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use memfit_probe::{Gpu, GpuMonitor};
use memfit_track::{Level, Memory, ProcessTree, Source};

use super::alerts::Alerts;
use super::threads;
use crate::machine;
use crate::process::warnings::Warnings;

/// Listing a card's processes takes milliseconds.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// A driver that is this much overdue has hung, and its last figure no longer stands.
const PATIENCE: Duration = Duration::from_secs(10);

/// The one GPU that `--device` names.
pub(super) fn only(index: usize) -> Result<Vec<Gpu>> {
    Ok(vec![machine::device(&machine::probe().hardware_gpus(), index)?.clone()])
}

/// The driver's latest figure, and until when it stands. The driver is asked on a thread of its own, so
/// that neither its slow start nor a hang holds up the host's samples.
#[derive(Clone, Default)]
pub(super) struct Reading(Arc<Mutex<Option<(u64, Instant)>>>);

impl Source for Reading {
    fn read(&mut self) -> Option<Level> {
        let (bytes, until) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        (Instant::now() < until).then(|| Level::new(Some(bytes), None))
    }
}

impl Reading {
    /// Watches the `chosen` GPUs, or else all that a job would see, until the tree is gone.
    pub(super) fn watch(
        self,
        chosen: Option<Vec<Gpu>>,
        tree: ProcessTree,
        interval: Duration,
        alerts: Alerts,
        warnings: &Warnings,
    ) {
        let interval = interval.max(SHORTEST_INTERVAL);
        if chosen.as_ref().is_some_and(Vec::is_empty) {
            return alerts.set_capacity(Memory::Gpu, None);
        }
        let failures = warnings.clone();
        threads::spawn_or_warn(warnings, move || {
            let probe = machine::probe();
            let gpus = chosen.unwrap_or_else(|| probe.hardware_gpus().visible().to_vec());
            alerts.set_capacity(Memory::Gpu, gpus.iter().filter_map(|gpu| gpu.total.bytes()).min());
            drop(alerts);

            let open = |gpu: &Gpu| {
                probe
                    .gpu_monitor(gpu)
                    .map_err(|error| failures.warn(format!("{} is not watched: {error}", gpu.name)))
                    .ok()
            };
            let mut monitors: Vec<GpuMonitor> =
                gpus.iter().filter(|gpu| gpu.processes.is_ok()).filter_map(open).collect();
            let mut has_shown = false;
            while let pids @ [_, ..] = &tree.pids()[..]
                && !monitors.is_empty()
            {
                let bytes = monitors.iter_mut().filter_map(|monitor| held_by(pids, monitor)).max();
                // In a container the driver knows processes by other ids, so until one of ours has shown,
                // finding none does not mean that they hold nothing.
                has_shown |= bytes > Some(0);
                let valid_until = Instant::now().checked_add(interval + PATIENCE);
                let reading = if has_shown { bytes.zip(valid_until) } else { None };
                *self.0.lock().unwrap_or_else(PoisonError::into_inner) = reading;
                std::thread::sleep(interval);
            }
        });
    }
}

fn held_by(pids: &[u32], monitor: &mut GpuMonitor) -> Option<u64> {
    let processes = monitor.processes().ok()?;
    processes.iter().filter(|process| pids.contains(&process.pid)).map(|process| process.used.bytes()).sum()
}
