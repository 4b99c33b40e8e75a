//! Requests that were recorded elsewhere, played on the same allocator as a simulated job's.

use super::{Kind, Phase, Repeat, Script, Stage, Trace};
use crate::allocator::{Segments, Stream};

/// A job's requests to PyTorch's allocator on one stream, in order.
///
/// ```
/// use memfit_estimate::Requests;
///
/// let mut requests = Requests::default();
/// let first = requests.allocate(100 << 20);
/// requests.free(first);
/// requests.allocate(200 << 20);
/// // When memory is short, the first request's segment is given back.
/// assert_eq!(requests.allocator_bytes(None, None), Some(200 << 20));
/// ```
#[derive(Debug, Default)]
pub struct Requests {
    trace: Trace,
    /// Whether the allocator is set to `expandable_segments:True`.
    pub expandable_segments: bool,
}

/// A request that has not been freed.
#[derive(Debug)]
pub struct Request {
    number: u32,
    bytes: u64,
}

impl Requests {
    /// Asks for so many bytes.
    pub fn allocate(&mut self, bytes: u64) -> Request {
        Request { number: self.trace.allocate(bytes, Stream::Main, Kind::Activations), bytes }
    }

    /// Gives them back. `request` must be one of its own.
    pub fn free(&mut self, request: Request) {
        self.trace.free(request.number, request.bytes);
    }

    /// The least that the allocator must be able to get. `None` if no card could be that large.
    ///
    /// `limit` and `usable` are those of a `Budget`. The answer is within `usable` just when the job fits.
    pub fn allocator_bytes(self, limit: Option<u64>, usable: Option<u64>) -> Option<u64> {
        self.into_script().need(limit, usable).ok()
    }

    pub(super) fn into_script(mut self) -> Script {
        let stage =
            Stage { phases: vec![(Phase::Forward, 0..self.trace.close())], repeat: Repeat::EachStep(1) };
        let segments = if self.expandable_segments { Segments::Expandable } else { Segments::Fixed };
        Script::new(self.trace, vec![stage], 1, segments)
    }
}
