//! How attention's width is divided.

use crate::error::Error;
use crate::nn::{CacheLayer, CacheSlot, Scope, Span};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heads {
    pub(crate) num_heads: u64,
    /// Fewer than `num_heads` in grouped-query attention.
    pub(crate) num_kv_heads: u64,
    pub(crate) head_dim: u64,
}

impl Heads {
    /// Heads that each have their own keys and values.
    pub(crate) fn new(num_heads: u64, head_dim: u64) -> Self {
        Self { num_heads, num_kv_heads: num_heads, head_dim }
    }

    /// Such heads, which share `hidden_size` evenly. `field` is where the config has their number.
    pub(crate) fn dividing(hidden_size: u64, num_heads: u64, field: &'static str) -> Result<Self, Error> {
        if !hidden_size.is_multiple_of(num_heads) {
            let problem = format!("is {num_heads}; it must divide the hidden size, {hidden_size}");
            return Err(Error::Config { field, problem });
        }
        Ok(Self::new(num_heads, hidden_size / num_heads))
    }

    /// These heads, if attention and RoPE can run on them. The fields are where the config has their last two sizes.
    pub(crate) fn checked(self, kv_field: &'static str, dim_field: &'static str) -> Result<Self, Error> {
        if !self.num_heads.is_multiple_of(self.num_kv_heads) {
            let problem =
                format!("is {}; it must divide the {} attention heads", self.num_kv_heads, self.num_heads);
            return Err(Error::Config { field: kv_field, problem });
        }
        if !self.head_dim.is_multiple_of(4) {
            let problem =
                format!("makes heads of {} numbers; RoPE needs a multiple of 4 here", self.head_dim);
            return Err(Error::Config { field: dim_field, problem });
        }
        Ok(self)
    }

    /// The width of a token's queries.
    pub(crate) fn query_size(self) -> u64 {
        self.num_heads * self.head_dim
    }

    /// The width of its keys, and of its values.
    pub(crate) fn kv_size(self) -> u64 {
        self.num_kv_heads * self.head_dim
    }

    pub(crate) fn cache_layer(self, span: Span) -> CacheLayer {
        CacheLayer::KeyValue { heads: self.num_kv_heads, key_value_dim: 2 * self.head_dim, span }
    }

    /// Gives a layer with these heads its place in the cache.
    pub(crate) fn cache(self, scope: &Scope, span: Span) -> CacheSlot {
        scope.declare_attention_heads(self.num_heads);
        scope.cache(self.cache_layer(span))
    }

    /// Views `[batch, tokens, heads * head_dim]` as `[batch, tokens, heads, head_dim]`.
    pub(crate) fn unflatten(self, x: &Tensor) -> Tensor {
        let [batch, tokens, width] = x.dims();
        x.reshape(&[batch, tokens, width / self.head_dim, self.head_dim])
    }

    /// Views it as `[batch, heads, tokens, head_dim]`.
    pub(crate) fn split(self, x: &Tensor) -> Tensor {
        self.unflatten(x).transpose(1, 2)
    }
}
