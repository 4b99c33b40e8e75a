//! What a rehearsal comes to.

use memfit_estimate::{Gpu, Verdict};
use memfit_track::{Memory, Results};
use serde::Serialize;

use super::measured::Measured;
use super::setup::Setup;
use crate::process::protection::Protection;

/// This is also the JSON of `memfit rehearse`.
#[derive(Serialize)]
pub(crate) struct Findings {
    schema: u32,
    pub(crate) gpu: Gpu,
    pub(crate) unreadable_gpu: Option<String>,
    pub(crate) gpus: u16,
    pub(crate) required_bytes: u64,
    pub(crate) overhead_bytes: u64,
    pub(crate) headroom_bytes: Option<u64>,
    /// Only if the job does not fit, or the card is unlimited.
    pub(crate) smallest_gpus: Option<Vec<Gpu>>,
    pub(crate) protection: Protection,
    /// What the rehearsal itself took.
    pub(crate) host_peak_bytes: Option<u64>,
    pub(super) host_limit_bytes: Option<u64>,
    pub(crate) seconds: f64,
    #[serde(flatten)]
    pub(crate) measured: Measured,
}

impl Findings {
    pub(super) fn new(measured: Measured, setup: Setup, results: &Results, protection: Protection) -> Self {
        let budget = setup.budget;
        let needs_card = (measured.verdict == Verdict::DoesNotFit && measured.own_cap_bytes.is_none())
            || budget.gpu.capacity_bytes.is_none();
        Self {
            schema: 1,
            unreadable_gpu: None,
            gpus: setup.gpus,
            required_bytes: measured.card_bytes() + budget.overhead(),
            overhead_bytes: budget.overhead(),
            headroom_bytes: budget.headroom(),
            smallest_gpus: needs_card
                .then(|| budget.smallest_gpus(|other| measured.would_fit(other, &budget.gpu))),
            protection,
            host_peak_bytes: results.peak(Memory::Host),
            host_limit_bytes: None,
            seconds: results.duration().as_secs_f64(),
            gpu: budget.gpu,
            measured,
        }
    }
}
