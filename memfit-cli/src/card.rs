//! Joins the probe to the estimator: a GPU of this machine as a card to judge against.

use anyhow::Result;
use memfit_estimate::{Gpu, Verdict};
use memfit_probe::Kind;
use serde::Serialize;

use crate::{machine, render};

/// A card, and how it was found.
pub(crate) struct Card {
    pub(crate) gpu: Gpu,
    /// Only for a GPU of this machine.
    pub(crate) device: Option<Device>,
    pub(crate) notes: Vec<String>,
    /// Why this machine's GPU cannot be read, if it has one that cannot. `gpu` is then unlimited.
    pub(crate) unreadable: Option<String>,
    /// The GPUs on which to watch a job: the one that was asked for, or else all.
    pub(crate) watched: Vec<memfit_probe::Gpu>,
}

#[derive(Serialize)]
pub(crate) struct Device {
    pub(crate) index: usize,
    uuid: Option<String>,
    total_bytes: Option<u64>,
    pub(crate) free_bytes: Option<u64>,
}

impl Card {
    /// A card that the user described. No driver is loaded.
    pub(crate) fn described(gpu: Gpu) -> Self {
        Self { gpu, device: None, notes: Vec::new(), unreadable: None, watched: Vec::new() }
    }

    /// A GPU that is there but cannot be read is not the same as none: the job may well not fit it.
    pub(crate) fn qualify(&self, verdict: Verdict) -> Verdict {
        if self.unreadable.is_some() { Verdict::Unknown } else { verdict }
    }

    /// What is free on the GPU with this index, or on the first. With neither, an unlimited card.
    pub(crate) fn of_this_machine(index: Option<usize>) -> Result<Self> {
        let gpus = machine::probe().hardware_gpus();
        let mut notes = machine::warnings(&gpus);
        notes.extend(machine::unused(&gpus));
        let unreadable =
            |notes, why| Ok(Self { notes, unreadable: Some(why), ..Self::described(Gpu::unlimited()) });
        let found = match (index, gpus.visible().first()) {
            (_, None) if let Some(why) = gpus.unreadable() => return unreadable(Vec::new(), why.to_owned()),
            (Some(index), _) => machine::device(&gpus, index)?,
            (None, Some(first)) => first,
            (None, None) => {
                notes.push(format!(
                    "{}, so there is no verdict. Name a card with --gpu.",
                    machine::no_gpu(&gpus)
                ));
                return Ok(Self { notes, ..Self::described(Gpu::unlimited()) });
            }
        };
        let (total_bytes, free_bytes) = (found.total.bytes(), found.free.bytes());
        let Some(capacity) = free_bytes.or(total_bytes) else {
            return unreadable(notes, format!("{}: {}", found.name, found.free.origin()));
        };
        if free_bytes.is_none() {
            notes.push(format!("All of the card is taken to be free, because {}.", found.free.origin()));
        }

        let roomiest =
            gpus.visible().iter().rev().max_by_key(|gpu| gpu.free.bytes()).filter(|_| index.is_none());
        // A difference of less than a CUDA context is noise.
        if let Some((Some(other), Some(free))) = roomiest.map(|gpu| (gpu.index, gpu.free.bytes()))
            && free > capacity + (1 << 30)
        {
            notes.push(format!(
                "GPU {other} has {} free; to judge against it, use --device {other}.",
                render::size(free)
            ));
        }

        // Only the built-in cards know their multiprocessors.
        let mut gpu = Gpu::named(&found.name).unwrap_or_else(|_| Gpu::unlimited());
        gpu.name = Some(found.name.clone());
        gpu.capacity_bytes = Some(capacity);
        gpu.compute_capability =
            found.compute_capability.or(gpu.compute_capability.filter(|_| gpu.multiprocessors.is_some()));
        gpu.unified_memory = found.kind == Kind::Unified;
        let device = Device { index: index.unwrap_or(0), uuid: found.uuid.clone(), total_bytes, free_bytes };
        let watched = if index.is_some() { vec![found.clone()] } else { gpus.visible().to_vec() };
        Ok(Self { gpu, device: Some(device), notes, unreadable: None, watched })
    }
}
