//! Watches a run for its peak and its curve.

use super::player::Observer;
use super::trace::Kind;
use super::usage::{Breakdown, CurvePoint, Phase, Usage};
use crate::allocator::Allocator;

pub(super) struct Meter {
    phase: Phase,
    /// The point of the curve that is being drawn, and the highest levels since it was begun.
    place: Option<usize>,
    high_allocated: u64,
    high_reserved: u64,
    allocated: u64,
    live: [u64; Kind::COUNT],
    peak_allocated: u64,
    peak_phase: Phase,
    live_at_peak: [u64; Kind::COUNT],
    curve: Vec<CurvePoint>,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self {
            phase: Phase::Load,
            place: None,
            high_allocated: 0,
            high_reserved: 0,
            allocated: 0,
            live: [0; _],
            peak_allocated: 0,
            peak_phase: Phase::Load,
            live_at_peak: [0; _],
            curve: Vec::new(),
        }
    }

    pub(super) fn finish(mut self, peak_reserved: u64) -> Usage {
        self.plot();
        let of = |kind: Kind| self.live_at_peak[kind as usize];
        let breakdown = Breakdown {
            weights_bytes: of(Kind::Weights),
            gradients_bytes: of(Kind::Gradients),
            optimizer_state_bytes: of(Kind::OptimizerState),
            activations_bytes: of(Kind::Activations),
            kv_cache_bytes: of(Kind::KvCache),
            logits_bytes: of(Kind::Logits),
            temporaries_bytes: of(Kind::Temporaries),
            inputs_bytes: of(Kind::Inputs),
        };
        let Self { peak_allocated, peak_phase, curve, .. } = self;
        Usage { peak_allocated, peak_reserved, peak_phase, breakdown, curve }
    }

    /// Each point has the highest levels of any step.
    fn plot(&mut self) {
        let Some(place) = self.place else { return };
        let point = &mut self.curve[place];
        point.allocated_bytes = point.allocated_bytes.max(self.high_allocated);
        point.reserved_bytes = point.reserved_bytes.max(self.high_reserved);
    }
}

impl Observer for Meter {
    fn begin(&mut self, phase: Phase, place: Option<usize>, allocator: &Allocator) {
        self.plot();
        self.phase = phase;
        self.place = place;
        if place == Some(self.curve.len()) {
            self.curve.push(CurvePoint { phase, allocated_bytes: 0, reserved_bytes: 0 });
        }
        self.high_allocated = self.allocated;
        self.high_reserved = allocator.reserved();
    }

    fn allocated(&mut self, kind: Kind, bytes: u64, allocator: &Allocator) {
        self.allocated += bytes;
        self.live[kind as usize] += bytes;
        self.high_allocated = self.high_allocated.max(self.allocated);
        self.high_reserved = self.high_reserved.max(allocator.reserved());
        if self.allocated > self.peak_allocated {
            self.peak_allocated = self.allocated;
            self.peak_phase = self.phase;
            self.live_at_peak = self.live;
        }
    }

    fn freed(&mut self, kind: Kind, bytes: u64) {
        self.allocated -= bytes;
        self.live[kind as usize] -= bytes;
    }
}
