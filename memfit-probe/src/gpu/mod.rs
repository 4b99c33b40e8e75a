//! One list of GPUs out of what the drivers say.

mod monitor;
mod presence;
mod visibility;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use monitor::GpuMonitor;

use crate::device::{Driver, Gpu, Kind, UNNAMED, Vendor};
use crate::drivers::Answer;
use crate::host::Host;
use crate::reading::{Error, Reading};

/// The GPUs of this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpus {
    /// Those that a job would see, by [`Gpu::index`], and then the others.
    pub all: Vec<Gpu>,
    /// What each driver found.
    pub drivers: Vec<DriverReport>,
    /// Warnings about how the GPUs are numbered.
    pub notes: Vec<String>,
    unreadable: Option<String>,
}

/// What one driver found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DriverReport {
    /// The driver.
    pub driver: Driver,
    /// How many devices it listed, or why it listed none.
    pub devices: Result<usize, Error>,
}

/// The sums over the GPUs that a job would see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuTotals {
    /// How many there are: at least one.
    pub count: usize,
    /// `None` if any GPU's is unknown.
    pub used_bytes: Option<u64>,
    /// `None` if any GPU's is unknown. The host's RAM counts once, however many GPUs share it.
    pub free_bytes: Option<u64>,
    /// Whether some of this memory is the host's, so that it must not be added to the available RAM.
    pub shares_host_memory: bool,
}

impl Gpus {
    /// The GPUs that a job would see, in its order.
    pub fn visible(&self) -> &[Gpu] {
        &self.all[..self.all.partition_point(|gpu| gpu.index.is_some())]
    }

    /// Why the GPU that a job would use cannot be read, if one is there: its driver fails, hangs or is missing,
    /// this user may not open it, or it reports no memory. The reason is a clause for people.
    ///
    /// `None` means that the first of [`visible`](Self::visible) has a size, or that there is no GPU for a job.
    /// That includes a server's display chip, an empty `CUDA_VISIBLE_DEVICES`, a container or a Slurm job that
    /// was given no card, and a login node that has only the driver's library.
    pub fn unreadable(&self) -> Option<&str> {
        self.unreadable.as_deref()
    }

    /// The sums over the visible GPUs. `None` without any.
    pub fn totals(&self) -> Option<GpuTotals> {
        let visible = self.visible();
        let sum = |figure: fn(&Gpu) -> &Reading| {
            let mut own = 0u64;
            let mut shared = 0;
            for gpu in visible {
                match (gpu.kind, figure(gpu).bytes()?) {
                    (Kind::Unified, bytes) => shared = bytes.max(shared),
                    (_, bytes) => own = own.saturating_add(bytes),
                }
            }
            Some(own.saturating_add(shared))
        };
        (!visible.is_empty()).then(|| GpuTotals {
            count: visible.len(),
            used_bytes: sum(|gpu| &gpu.used),
            free_bytes: sum(|gpu| &gpu.free),
            shares_host_memory: visible.iter().any(|gpu| gpu.kind == Kind::Unified),
        })
    }

    /// `answers` come with the most exact driver first.
    pub(crate) fn from_answers(
        answers: Vec<(Driver, Answer)>,
        host: &Host,
        root: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Self {
        let mut all = Vec::new();
        let mut drivers = Vec::new();
        for (driver, answer) in answers {
            let devices = answer.as_ref().map(Vec::len).map_err(Error::clone);
            drivers.push(DriverReport { driver, devices });
            answer.into_iter().flatten().for_each(|gpu| merge(&mut all, gpu));
        }
        for gpu in all.iter_mut().filter(|gpu| gpu.kind == Kind::Unified) {
            gpu.total.fill_from(host.total.clone());
            gpu.total = gpu.total.clone().min(host.total.clone());
            gpu.free.fill_from(gpu.total.clone());
            gpu.free = gpu.free.clone().min(host.available.clone());
        }
        let notes = visibility::number(&mut all, variables);
        all.sort_by_key(|gpu| (gpu.index.is_none(), gpu.index, gpu.kind == Kind::Software));
        let gpus = Self { all, drivers, notes, unreadable: None };
        Self { unreadable: presence::unreadable(&gpus, root, variables), ..gpus }
    }
}

/// Adds `new` to the list, or what it knows to the entry for the same device.
fn merge(all: &mut Vec<Gpu>, new: Gpu) {
    let equal = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
    let is_same = |old: &&mut Gpu| {
        let whole_cards = old.kind != Kind::MigSlice && new.kind != Kind::MigSlice;
        // Without any id to go by, a card is taken for one of its vendor's that this driver has not met.
        let unmatchable =
            new.pci_id.is_none() && (new.uuid.is_none() || old.uuid.is_none() || new.vendor == Vendor::Amd);
        let likely = unmatchable && old.vendor == new.vendor && !old.drivers.contains(&new.drivers[0]);
        equal(&old.uuid, &new.uuid) || (whole_cards && (equal(&old.pci_id, &new.pci_id) || likely))
    };
    let Some(old) = all.iter_mut().find(is_same) else { return all.push(new) };
    // An old NVML cannot tell that a chip shares the host's memory, except by having no figure for it.
    if old.total.bytes().is_none() && new.kind == Kind::Unified {
        old.kind = Kind::Unified;
    }
    if old.name.starts_with(UNNAMED) {
        old.name = new.name;
    }
    old.uuid = old.uuid.take().or(new.uuid);
    old.pci_id = old.pci_id.take().or(new.pci_id);
    old.total.fill_from(new.total);
    old.free.fill_from(new.free);
    old.drivers.extend(new.drivers);
    old.drivers.dedup();
}

/// Lavapipe has no PCI id, so this is the one rule that no test of the public interface can reach.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twin_cards_are_matched_by_pci_id_whatever_the_order() {
        let card = |driver, name: &str, bus: u8, total| Gpu {
            pci_id: Some(format!("0000:0{bus}:00.0")),
            total: Reading::measured(total, driver),
            ..Gpu::unmeasured(driver, 0, name.to_owned(), Vendor::Amd, &Error::Unavailable(String::new()))
        };
        let mut all = vec![card(Driver::Amdgpu, "Unnamed", 1, 10), card(Driver::Amdgpu, "Unnamed", 2, 20)];
        for (name, bus) in [("second", 2), ("first", 1), ("first, by another Vulkan driver", 1)] {
            merge(&mut all, card(Driver::Wgpu, name, bus, 5));
        }
        let merged: Vec<_> =
            all.iter().map(|gpu| (gpu.name.as_str(), gpu.total.bytes(), gpu.drivers.len())).collect();
        assert_eq!(merged, [("first", Some(10), 2), ("second", Some(20), 2)]);
    }
}
