//! transformers' `DynamicCache` (`cache_utils.py`): keys and values that grow by being copied.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::footprint::Span;
use crate::script::Kind;
use crate::tensor::Tensor;

/// The dimension of the tokens in `[batch, heads, tokens, head_dim]`.
const TOKENS: usize = 2;

/// A layer's place in the cache, from [`Scope::cache`](super::Scope::cache).
#[derive(Clone, Copy)]
pub(crate) struct CacheSlot {
    pub(super) index: usize,
    pub(super) span: Span,
}

/// Clones share their tensors.
#[derive(Clone, Default)]
pub(crate) struct Cache {
    layers: Rc<RefCell<BTreeMap<usize, [Tensor; 2]>>>,
    /// How many tokens of each sequence the model has read before.
    pub(super) seen_tokens: u64,
}

impl Cache {
    /// This cache, for the pass that follows so many tokens. A long generation is simulated with gaps, so that need
    /// not be what the last pass left in it.
    pub(crate) fn after(&self, seen_tokens: u64) -> Self {
        Self { layers: self.layers.clone(), seen_tokens }
    }

    /// Appends new keys and values, and returns all of them. A sliding window keeps a view of the
    /// result, so even it holds every token of the latest pass.
    pub(crate) fn update(&self, slot: CacheSlot, new: [&Tensor; 2]) -> [Tensor; 2] {
        self.append(slot, slot.span.kept_of(self.seen_tokens), new)
    }

    /// The keys and values of an encoder's output, which are projected only once.
    pub(crate) fn get_or_insert(
        &self,
        slot: CacheSlot,
        project: impl FnOnce() -> [Tensor; 2],
    ) -> [Tensor; 2] {
        let cached = self.layers.borrow().get(&slot.index).cloned();
        cached.unwrap_or_else(|| self.append(slot, 0, project().each_ref()))
    }

    /// A recurrent layer's state, which is made once and then updated in place.
    pub(crate) fn keep_state(&self, slot: CacheSlot, make: impl FnOnce() -> [Tensor; 2]) {
        self.layers
            .borrow_mut()
            .entry(slot.index)
            .or_insert_with(|| make().map(|part| part.labelled(Kind::KvCache)));
    }

    pub(super) fn tensors(&self) -> Vec<Tensor> {
        self.layers.borrow().values().flatten().cloned().collect()
    }

    fn append(&self, slot: CacheSlot, earlier: u64, [new_keys, new_values]: [&Tensor; 2]) -> [Tensor; 2] {
        let old = self.layers.borrow_mut().remove(&slot.index);
        let (mut old_keys, _old_values) = old.map(|[keys, values]| (keys, values)).unzip();
        let keys = new_keys.cat_after(earlier, TOKENS).labelled(Kind::KvCache);
        // A sliding layer lets go of its old keys only once it has the new values too.
        if slot.span == Span::Full {
            old_keys.take();
        }
        let values = new_values.cat_after(earlier, TOKENS).labelled(Kind::KvCache);
        self.layers.borrow_mut().insert(slot.index, [keys.clone(), values.clone()]);
        [keys, values]
    }
}
