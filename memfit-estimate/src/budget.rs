//! How much of a card a job may use.

use crate::choice::Engine;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, Job, Setting};
use crate::overhead;

/// A card, less what is not the allocator's to use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Budget {
    /// The card.
    pub gpu: Gpu,
    /// The CUDA context and libraries, which live outside the allocator. Default: the figure for the
    /// card's generation, or else 750 MiB, and 1 GiB more for NCCL on several cards.
    pub overhead_bytes: Option<u64>,
    /// The share of the card to keep free for what is not modelled, such as a longer batch than
    /// expected. A job that needs it is [tight](crate::Verdict::Tight). Default: 5.
    pub headroom_percent: f64,
    /// What one job cannot have of the rest.
    withheld_bytes: u64,
}

impl Budget {
    /// All of `gpu`, with the default overhead and headroom.
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, overhead_bytes: None, headroom_percent: 5.0, withheld_bytes: 0 }
    }

    /// Sets [`overhead_bytes`](Self#structfield.overhead_bytes).
    #[must_use]
    pub fn overhead_bytes(mut self, bytes: u64) -> Self {
        self.overhead_bytes = Some(bytes);
        self
    }

    /// Sets [`headroom_percent`](Self#structfield.headroom_percent), from 0 to below 100.
    #[must_use]
    pub fn headroom_percent(mut self, percent: f64) -> Self {
        self.headroom_percent = percent;
        self
    }

    /// Checks the settings, as an estimate does first.
    ///
    /// # Errors
    /// If one is out of range.
    pub fn check(&self) -> Result<(), Error> {
        if !(0.0..100.0).contains(&self.headroom_percent) {
            let problem = format!("is {}%; give a percentage from 0 to below 100", self.headroom_percent);
            return Err(Error::setting(Field::Headroom, problem));
        }
        if self.overhead() > 1 << 60 {
            return Err(Error::setting(
                Field::Overhead,
                "is more than an exbibyte; a CUDA context takes a few hundred MiB",
            ));
        }
        Ok(())
    }

    /// This budget with the default overhead of `job`, as an estimate has it. vLLM keeps a margin of its own, in
    /// place of the headroom.
    #[must_use]
    pub fn for_job(&self, job: &Job) -> Self {
        let (context, nccl) = match job.engine {
            // The engines load other kernels than the PyTorch jobs that a card is measured with.
            Some(Engine::LlamaCpp) => (overhead::of_generation(&self.gpu), 0),
            Some(Engine::Vllm) => (overhead::of_generation(&self.gpu), overhead::of_vllms_nccl(&self.gpu)),
            Some(Engine::Transformers) | None => (overhead::of(&self.gpu), overhead::OF_NCCL),
        };
        let default = if job.gpus == 1 { context } else { context + nccl };
        let budget = self.clone().overhead_bytes(self.overhead_bytes.unwrap_or(default));
        if job.engine == Some(Engine::Vllm) { budget.headroom_percent(0.0) } else { budget }
    }

    /// This overhead and headroom on another card.
    pub(crate) fn on(&self, gpu: Gpu) -> Self {
        Self { gpu, ..self.clone() }
    }

    /// Its overhead and its headroom, with their defaults filled in.
    pub fn settings(&self) -> [Setting; 2] {
        [Setting::Overhead(self.overhead()), Setting::Headroom(self.headroom_percent)]
    }

    /// This budget for a job that caps its allocator at a `fraction` of the card, and keeps `host_bytes` in RAM.
    pub(crate) fn narrowed(self, fraction: Option<f64>, host_bytes: Option<u64>) -> Self {
        let shared = if self.gpu.unified_memory { host_bytes.unwrap_or(0) } else { 0 };
        let cap = fraction.zip(self.gpu.capacity_bytes).map(|(share, all)| (all as f64 * share) as u64);
        let above_cap = cap.zip(self.limit_bytes()).map_or(0, |(cap, limit)| limit.saturating_sub(cap));
        self.withholding(shared.max(above_cap))
    }

    pub(crate) fn withholding(self, withheld_bytes: u64) -> Self {
        Self { withheld_bytes, ..self }
    }

    pub(crate) fn withheld(&self) -> u64 {
        self.withheld_bytes
    }

    /// The overhead in bytes, with its default filled in.
    pub fn overhead(&self) -> u64 {
        self.overhead_bytes.unwrap_or_else(|| overhead::of(&self.gpu))
    }

    /// The headroom in bytes. `None` on an unlimited card.
    pub fn headroom(&self) -> Option<u64> {
        self.gpu.capacity_bytes.map(|capacity| (capacity as f64 * self.headroom_percent / 100.0) as u64)
    }

    /// The most that the allocator can get. `None` on an unlimited card.
    pub fn limit_bytes(&self) -> Option<u64> {
        self.gpu
            .capacity_bytes
            .map(|capacity| capacity.saturating_sub(self.overhead()).saturating_sub(self.withheld()))
    }

    /// The most that the allocator can get without touching the headroom. `None` on an unlimited card.
    pub fn usable_bytes(&self) -> Option<u64> {
        Some(self.limit_bytes()?.saturating_sub(self.headroom()?))
    }
}
