//! llama.cpp's cache, with a slot for each sequence (`llama-kv-cache.cpp` and `llama-memory-recurrent.cpp`).

use super::Context;
use crate::arithmetic::{product, sum};
use crate::choice::CacheDtype;
use crate::nn::{CacheLayer, Footprint, Span};
use crate::weights::GgmlType;

const PADDING: u64 = 256;

impl Context<'_> {
    /// The tokens that each slot has room for.
    pub(super) fn cells(&self, span: Span) -> u64 {
        let context = self.plan.seq;
        span.window().map_or(context, |size| context.min(size + self.tokens)).next_multiple_of(PADDING)
    }

    pub(super) fn cache_type(&self) -> GgmlType {
        match self.server.cache_dtype {
            Some(CacheDtype::Q8_0) => GgmlType::Q8_0,
            Some(CacheDtype::Q4_0) => GgmlType::Q4_0,
            Some(CacheDtype::Half | CacheDtype::Fp8) | None => GgmlType::F16,
        }
    }

    /// What one layer keeps for all slots, if its keys and values have this type.
    pub(super) fn cache_bytes(&self, layer: CacheLayer, kind: GgmlType) -> u64 {
        let slots = self.plan.batch;
        if let CacheLayer::State { conv_channels, conv_kernel, state_size, .. } = layer {
            let values = sum([product(&[conv_channels, conv_kernel - 1]), state_size]);
            return GgmlType::F32.bytes(product(&[values, slots]));
        }
        kind.bytes(product(&[self.values_per_token(layer), self.cells(layer.span()), slots]))
    }

    /// Without flash attention the values lie transposed, and every layer's are as wide as the widest.
    fn values_per_token(&self, layer: CacheLayer) -> u64 {
        let own = layer.values_per_token(1);
        match layer {
            CacheLayer::KeyValue { .. } if !self.server.flash_attention => {
                own.max(own / 2 + self.widest_keys_and_values / 2)
            }
            CacheLayer::KeyValue { .. } | CacheLayer::Latent { .. } | CacheLayer::State { .. } => own,
        }
    }
}

pub(super) fn widest_keys_and_values(footprint: &Footprint) -> u64 {
    footprint.layers.iter().map(|layer| layer.values_per_token(1)).max().unwrap_or(0)
}
