//! The most that a trial may use and still fit.

use anyhow::{Result, ensure};
use memfit_estimate::Budget;
use memfit_search::{Memory, Peaks, Search};

use super::options::Options;
use crate::machine;
use crate::process::rehearse;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budgets {
    pub(crate) gpu: Option<u64>,
    pub(crate) host: Option<u64>,
    /// Whether the card shares the host's RAM.
    pub(crate) is_one_pool: bool,
    /// What the driver counts beyond the framework's memory.
    pub(super) overhead: u64,
    /// The host memory at which a trial is ended.
    pub(super) host_limit: Option<u64>,
    gpu_capacity: Option<u64>,
}

impl Budgets {
    /// `card` is that of the options, with the overhead of all the job's GPUs.
    pub(super) fn new(options: &Options, card: &Budget) -> Result<Self> {
        ensure!(
            card.usable_bytes() != Some(0),
            "--overhead and --headroom leave nothing of the card; lower them, or choose a card with more free"
        );
        let mut budgets = Self {
            gpu: card.usable_bytes(),
            host: None,
            is_one_pool: false,
            overhead: card.overhead(),
            host_limit: None,
            gpu_capacity: card.gpu.capacity_bytes,
        };
        if options.rehearsed_gpus.is_some() {
            // The job will run on another host, so this one's memory is limited but not judged.
            budgets.host_limit = rehearse::host_limit(options.limit);
        } else {
            let less_headroom = |bytes: u64| bytes - (bytes as f64 * card.headroom_percent / 100.0) as u64;
            budgets.host_limit = options.limit.or_else(|| machine::probe().host().available.bytes());
            budgets.host = budgets.host_limit.map(less_headroom);
            budgets.is_one_pool = card.gpu.unified_memory;
        }
        Ok(budgets)
    }

    pub(super) fn applied_to(&self, mut search: Search) -> Search {
        if let Some((budget, capacity)) = self.gpu.zip(self.gpu_capacity) {
            search = search.budget(Memory::Gpu, budget).capacity(Memory::Gpu, capacity);
        }
        if let Some((budget, capacity)) = self.host.zip(self.host_limit) {
            search = search.budget(Memory::Host, budget).capacity(Memory::Host, capacity);
        }
        search
    }

    /// What counts against each budget. A card that shares the host's RAM must hold both peaks.
    pub(super) fn charged(&self, gpu_peak: Option<u64>, host_peak: Option<u64>) -> Peaks {
        match host_peak {
            Some(host) if self.is_one_pool => Peaks::new(Some(gpu_peak.unwrap_or(0) + host), host_peak),
            _ => Peaks::new(gpu_peak, host_peak),
        }
    }
}
