//! Joins the probe to the estimator: a GPU of this machine as a card to judge against.

use anyhow::Result;
use memfit_estimate::{Gpu, Verdict};
use memfit_probe::Kind;
use memfit_track::Size;
use serde::Serialize;

use crate::machine;

/// A card, and how it was found.
pub(crate) struct Card {
    pub(crate) gpu: Gpu,
    /// Only for a GPU of this machine.
    pub(crate) device: Option<Device>,
    pub(crate) notes: Vec<String>,
    /// Says that its overhead is from `memfit calibrate`, or why that no longer holds.
    pub(crate) calibration_note: Option<String>,
    /// Why this machine's GPU cannot be read, if it has one that cannot. `gpu` is then unlimited.
    pub(crate) unreadable: Option<String>,
    /// The GPUs on which to watch a job: the one that was asked for, or else all.
    pub(crate) watched: Vec<memfit_probe::Gpu>,
}

#[derive(Serialize)]
pub(crate) struct Device {
    pub(crate) index: usize,
    pub(crate) uuid: Option<String>,
    pub(crate) driver_version: Option<String>,
    total_bytes: Option<u64>,
    pub(crate) free_bytes: Option<u64>,
}

impl Card {
    /// A card that the user described. No driver is loaded.
    pub(crate) fn described(gpu: Gpu) -> Self {
        Self {
            gpu,
            device: None,
            notes: Vec::new(),
            calibration_note: None,
            unreadable: None,
            watched: Vec::new(),
        }
    }

    /// An unlimited card in place of one that is missing, or that is `unreadable` for this reason.
    fn unknown(notes: Vec<String>, unreadable: Option<String>) -> Self {
        Self { notes, unreadable, ..Self::described(Gpu::unlimited()) }
    }

    /// A GPU that is there but cannot be read is not the same as none: the job may well not fit it.
    pub(crate) fn qualify(&self, verdict: Verdict) -> Verdict {
        if self.unreadable.is_some() { Verdict::Unknown } else { verdict }
    }

    /// Counts as free what the job itself holds of this machine's card already.
    pub(crate) fn add_own(&mut self, bytes: u64) {
        let bytes = bytes.min(self.gpu.taken_bytes);
        if bytes > 0 {
            self.gpu.taken_bytes -= bytes;
            self.gpu.capacity_bytes = self.gpu.capacity_bytes.map(|free| free + bytes);
            self.notes.push(format!(
                "The model is on the card already, so its {} count as free.",
                Size(Some(bytes))
            ));
        }
    }

    /// What is free on the GPU with this index, or on the first. With neither, an unlimited card.
    pub(crate) fn of_this_machine(index: Option<usize>) -> Result<Self> {
        let gpus = machine::probe().hardware_gpus();
        let mut notes = machine::warnings(&gpus);
        notes.extend(machine::unused(&gpus));
        if gpus.visible().is_empty()
            && let Some(why) = gpus.unreadable()
        {
            return Ok(Self::unknown(Vec::new(), Some(why.to_owned())));
        }
        let found = match (index, gpus.visible().first()) {
            (Some(index), _) => machine::device(&gpus, index)?,
            (None, Some(first)) => first,
            (None, None) => {
                notes.push(format!(
                    "{}, so there is no verdict. Name a card with --gpu.",
                    machine::no_gpu(&gpus)
                ));
                return Ok(Self::unknown(notes, None));
            }
        };
        let total_bytes = found.total.bytes();
        let free_bytes = found.free.bytes();
        let Some(capacity) = free_bytes.or(total_bytes) else {
            return Ok(Self::unknown(notes, Some(format!("{}: {}", found.name, found.free.origin()))));
        };
        if free_bytes.is_none() {
            notes.push(format!("The whole card is assumed to be free, because {}.", found.free.origin()));
        }
        if index.is_none() {
            notes.extend(roomier_card(gpus.visible(), capacity));
        }

        // Only the built-in cards know their multiprocessors.
        let mut gpu = Gpu::named(&found.name).unwrap_or_else(|_| Gpu::unlimited());
        gpu.name = Some(found.name.clone());
        // The driver's total includes what it keeps for itself, which CUDA does not report.
        gpu.taken_bytes = gpu.capacity_bytes.or(total_bytes).unwrap_or(capacity).saturating_sub(capacity);
        gpu.capacity_bytes = Some(capacity);
        let is_builtin = gpu.multiprocessors.is_some();
        if found.compute_capability.is_some() || !is_builtin {
            gpu.compute_capability = found.compute_capability;
        }
        gpu.unified_memory = found.kind == Kind::Unified;
        let device = Device {
            index: index.unwrap_or(0),
            uuid: found.uuid.clone(),
            driver_version: found.driver_version.clone(),
            total_bytes,
            free_bytes,
        };
        let watched = if index.is_some() { vec![found.clone()] } else { gpus.visible().to_vec() };
        Ok(Self { gpu, device: Some(device), notes, calibration_note: None, unreadable: None, watched })
    }
}

/// Points to the GPU with the most free memory, if it has clearly more than `own_bytes`.
fn roomier_card(gpus: &[memfit_probe::Gpu], own_bytes: u64) -> Option<String> {
    // A difference of less than a CUDA context is noise.
    const NOISE_BYTES: u64 = 1 << 30;
    let roomiest = gpus.iter().rev().max_by_key(|gpu| gpu.free.bytes())?;
    let index = roomiest.index?;
    let free = roomiest.free.bytes().filter(|&free| free > own_bytes + NOISE_BYTES)?;
    Some(format!("GPU {index} has {} free; to judge against it, use --device {index}.", Size(Some(free))))
}
