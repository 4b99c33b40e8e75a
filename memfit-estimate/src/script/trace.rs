//! The record of what a job asks the allocator for.

use crate::allocator::Stream;

/// What a block of memory is for. [`Breakdown`](crate::Breakdown) defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Weights,
    Gradients,
    OptimizerState,
    Activations,
    KvCache,
    Logits,
    Temporaries,
    Inputs,
}

impl Kind {
    pub(super) const COUNT: usize = Self::Inputs as usize + 1;
}

/// One call to the allocator. Requests are numbered from 0, and so are a loop's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Allocate {
        request: u32,
        bytes: u64,
        stream: Stream,
    },
    Free {
        request: u32,
    },
    /// A request that is freed before any other is made, as a workspace is.
    Borrow {
        request: u32,
        bytes: u64,
        stream: Stream,
    },
    /// A variable of the loop takes the request's block over, so it outlives this round.
    Keep {
        request: u32,
        variable: u8,
    },
    /// The variable is assigned again, which frees all that it has kept.
    Release {
        variable: u8,
    },
}

/// Calls to the allocator, in order.
#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub(crate) events: Vec<Event>,
    /// What each request is for, by its number.
    pub(crate) kinds: Vec<Kind>,
    closed: usize,
    /// The sum of the live requests, but for those that a variable has kept, and the most that it has been.
    live_bytes: u128,
    most_live_bytes: u128,
}

impl Trace {
    /// One with room for a large model's step. Pages that are never written cost nothing, and growing costs copies.
    pub(crate) fn with_room() -> Self {
        Self { events: Vec::with_capacity(1 << 18), kinds: Vec::with_capacity(1 << 17), ..Self::default() }
    }

    /// Writes down a request, and returns its number.
    pub(crate) fn allocate(&mut self, bytes: u64, stream: Stream, kind: Kind) -> u32 {
        let request = self.kinds.len() as u32;
        self.live_bytes += u128::from(bytes);
        self.most_live_bytes = self.most_live_bytes.max(self.live_bytes);
        self.kinds.push(kind);
        self.events.push(Event::Allocate { request, bytes, stream });
        request
    }

    /// Hands a request of so many `bytes` to a variable.
    pub(crate) fn keep(&mut self, request: u32, bytes: u64, variable: u8) {
        self.live_bytes -= u128::from(bytes);
        self.events.push(Event::Keep { request, variable });
    }

    /// Whether it asks for more than `limit` at once. No allocator can then play it under that limit.
    pub(crate) fn exceeds(&self, limit: u64) -> bool {
        self.most_live_bytes > limit.into()
    }

    /// Ends a request of so many `bytes`.
    pub(crate) fn free(&mut self, request: u32, bytes: u64) {
        self.live_bytes -= u128::from(bytes);
        let is_open = self.events.len() > self.closed;
        match self.events.last_mut() {
            Some(last @ &mut Event::Allocate { request: latest, bytes, stream })
                if latest == request && is_open =>
            {
                *last = Event::Borrow { request, bytes, stream };
            }
            Some(_) | None => self.events.push(Event::Free { request }),
        }
    }

    /// Ends a range of events, which later calls leave as it is. Returns how many there are.
    pub(crate) fn close(&mut self) -> usize {
        self.closed = self.events.len();
        self.closed
    }
}
