//! How each request of a job grows with its batch, from recordings of two batches.
//!
//! The two make nearly the same requests in the same order. Each is the same size in both, or grows as the batch does,
//! or as its square. A few, such as a reduction's workspace, are in only one of them.

use std::sync::Arc;

use super::capture::{Block, Capture};
use super::order::Order;
use crate::plan::Plan;
use crate::recording::Recording;
use crate::script::Kind;

/// The two recordings are in step again where so many requests in a row agree.
const RUN: usize = 4;
/// The most requests that are passed over to get there.
const MOST_SKIPPED: usize = 48;

#[derive(Debug)]
pub(super) struct Growth {
    order: Order,
    capture: Arc<Capture>,
    /// For each of its requests, the power of the batch that it grows with.
    powers: Vec<u8>,
}

impl Growth {
    /// Forecasts have the requests of `capture`, which is of `order`. The `other` is of the same job at `other_batch`.
    pub(super) fn new(order: Order, capture: Arc<Capture>, other_batch: u64, other: &Capture) -> Self {
        let batches = [order.batch, other_batch];
        let mut others = other.requests();
        let of_stretch = |own: Vec<Block>| powers(&own, &others.next().unwrap_or_default(), batches);
        let powers = capture.requests().flat_map(of_stretch).collect();
        Self { order, capture, powers }
    }

    pub(super) fn covers(&self, order: &Order) -> bool {
        self.order.rest == order.rest
    }

    pub(super) fn recording(&self, plan: &Plan) -> Recording {
        let [from, to] = [self.order.batch, plan.batch].map(u128::from);
        let grown = |bytes: u128| bytes.saturating_mul(to).div_ceil(from);
        self.capture.recording(plan, |request, bytes| {
            let bytes = (0..self.powers[request]).fold(bytes.into(), |bytes, _| grown(bytes));
            bytes.try_into().unwrap_or(u64::MAX)
        })
    }
}

fn powers(mut own: &[Block], mut other: &[Block], batches: [u64; 2]) -> Vec<u8> {
    let mut powers = Vec::with_capacity(own.len());
    while let Some(first) = own.first() {
        if let Some(power) = other.first().and_then(|second| power(*first, *second, batches)) {
            powers.push(power);
            own = &own[1..];
            other = &other[1..];
            continue;
        }
        // If they do not get in step again, these two are one request that grows in some other way.
        let [in_own, in_other] = skips(own, other, batches).unwrap_or([1, 1]);
        powers.extend(own[..in_own].iter().map(|&Block(.., kind)| usual_power(kind)));
        own = &own[in_own..];
        other = other.get(in_other..).unwrap_or_default();
    }
    powers
}

/// The fewest requests to pass over in each recording, so that the two are in step.
fn skips(own: &[Block], other: &[Block], batches: [u64; 2]) -> Option<[usize; 2]> {
    let are_in_step = |&[in_own, in_other]: &[usize; 2]| {
        let runs = own.get(in_own..in_own + RUN).zip(other.get(in_other..in_other + RUN));
        runs.is_some_and(|(own, other)| own.iter().zip(other).all(|(&a, &b)| power(a, b, batches).is_some()))
    };
    (1..=MOST_SKIPPED).flat_map(|all| (0..=all).map(move |in_own| [in_own, all - in_own])).find(are_in_step)
}

/// `None` unless the two can be one request at these two batches.
fn power(
    Block(own, own_stream, _): Block,
    Block(other, other_stream, _): Block,
    batches: [u64; 2],
) -> Option<u8> {
    let times = |bytes: u64, batch: u64, power: u8| u128::from(bytes) * u128::from(batch).pow(power.into());
    let fits = |&power: &u8| times(own, batches[1], power) == times(other, batches[0], power);
    (0..=2).find(fits).filter(|_| own_stream == other_stream)
}

fn usual_power(kind: Kind) -> u8 {
    match kind {
        Kind::Weights | Kind::Gradients | Kind::OptimizerState => 0,
        Kind::Activations | Kind::KvCache | Kind::Logits | Kind::Temporaries | Kind::Inputs => 1,
    }
}
