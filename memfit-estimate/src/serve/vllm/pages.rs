//! How vLLM lays its cache out in pages (`v1/core/kv_cache_planning.py` and `single_type_kv_cache_manager.py`).

use super::release::Release;
use crate::arithmetic::{product, sum};
use crate::nn::{CacheLayer, Footprint, Span};
use crate::plan::Plan;

/// The cache of one sequence of the whole context, on one card.
pub(super) struct Pages {
    /// Each layer with its bytes. The padding of its group is shared among them.
    pub(super) layers: Vec<(CacheLayer, u64)>,
    /// The unit in which the pool is handed out: a page for each layer of a group.
    pub(super) block_bytes: u64,
}

struct Layout<'a> {
    plan: &'a Plan,
    release: Release,
    value_bytes: u64,
    tokens_per_pass: u64,
}

impl Pages {
    /// `value_bytes` is the size of one number of a key or a value.
    pub(super) fn new(
        footprint: &Footprint,
        plan: &Plan,
        release: Release,
        value_bytes: u64,
        tokens_per_pass: u64,
    ) -> Self {
        let layout = Layout { plan, release, value_bytes, tokens_per_pass };
        let mut kinds: Vec<(CacheLayer, u64)> = Vec::new();
        for &layer in &footprint.layers {
            match kinds.iter_mut().find(|(seen, _)| *seen == layer) {
                Some((_, count)) => *count += 1,
                None => kinds.push((layer, 1)),
            }
        }
        let page_bytes = layout.page_bytes(&kinds);
        let group = group_size(&kinds);
        let mut layers = Vec::new();
        for (layer, count) in kinds {
            let all = product(&[layout.pages(layer, page_bytes), page_bytes, count.next_multiple_of(group)]);
            layers.extend((0..count).map(|place| (layer, all / count + u64::from(place < all % count))));
        }
        Self { layers, block_bytes: product(&[page_bytes, group]) }
    }

    pub(super) fn bytes(&self) -> u64 {
        sum(self.layers.iter().map(|&(_, bytes)| bytes))
    }
}

/// All groups have the same number of layers, so those of each kind are padded to a multiple of it.
fn group_size(kinds: &[(CacheLayer, u64)]) -> u64 {
    let counts = || kinds.iter().map(|&(_, count)| count);
    let (fewest, most) = (counts().min().unwrap_or(1), counts().max().unwrap_or(1));
    if 2 * most < 3 * fewest { most } else { fewest }
}

impl Layout<'_> {
    fn token_bytes(&self, layer: CacheLayer) -> u64 {
        product(&[layer.values_per_token(self.plan.gpus), self.value_bytes])
    }

    fn state_bytes(&self, layer: CacheLayer) -> u64 {
        let CacheLayer::State { conv_channels, conv_kernel, state_size, asks_for_fp32 } = layer else {
            return 0;
        };
        let float = self.plan.precision.weight_bytes();
        let conv_state = product(&[conv_channels, conv_kernel - 1, float]);
        let recurrent_state = product(&[state_size, if asks_for_fp32 { 4 } else { float }]);
        sum([conv_state, recurrent_state]).div_ceil(self.plan.gpus)
    }

    /// All pages have one size. Beside states, a page of keys and values grows until a state fits in it.
    fn page_bytes(&self, kinds: &[(CacheLayer, u64)]) -> u64 {
        let largest = |bytes: fn(&Self, CacheLayer) -> u64| {
            kinds.iter().map(|&(layer, _)| bytes(self, layer)).max().unwrap_or(0)
        };
        let state = largest(Self::state_bytes);
        match product(&[largest(Self::token_bytes), self.release.block_size()]) {
            0 => state,
            block => product(&[block, state.div_ceil(block).max(1)]),
        }
    }

    fn pages(&self, layer: CacheLayer, page_bytes: u64) -> u64 {
        let Some(tokens_per_page) = page_bytes.checked_div(self.token_bytes(layer)) else {
            return self.release.state_pages();
        };
        let in_flight = self.release.passes_in_flight() * self.tokens_per_pass;
        let pages_for = |tokens: u64| tokens.min(self.plan.seq).div_ceil(tokens_per_page);
        match layer.span() {
            Span::Full => pages_for(self.plan.seq),
            // A window need not start where a page does.
            Span::Sliding(size) => pages_for(size - 1 + in_flight) + 1,
            Span::Chunked(size) => pages_for(size + in_flight),
        }
    }
}
