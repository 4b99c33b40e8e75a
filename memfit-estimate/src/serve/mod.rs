//! Serving: the weights, the cache and one pass, as each engine holds them.
//!
//! transformers leaves its memory to PyTorch's allocator, so it is simulated. vLLM and llama.cpp work out their needs
//! when they start, and a [`Tally`] follows that sum.

pub(crate) mod llama_cpp;
mod report;
pub(crate) mod transformers;
pub(crate) mod vllm;

pub use self::report::{Buffers, CacheLayers, LlamaCpp, Serving, Split, Vllm};
use crate::arithmetic::sum;
use crate::gap::Gap;
use crate::note::Note;
use crate::script::Breakdown;

/// What an engine needs of its busiest card.
pub(crate) struct Tally {
    pub(crate) params: u64,
    pub(crate) breakdown: Breakdown,
    pub(crate) overhead_bytes: u64,
    /// What the engine cannot or will not use of the card.
    pub(crate) withheld_bytes: u64,
    pub(crate) serving: Serving,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) notes: Vec<Note>,
}

impl Tally {
    /// Its weights, its cache and its working memory.
    pub(crate) fn bytes(&self) -> u64 {
        sum([self.breakdown.weights_bytes, self.breakdown.kv_cache_bytes, self.breakdown.activations_bytes])
    }
}

/// An engine's arguments, one word each, from the flags that apply.
fn words(flags: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
    let flags: Vec<String> = flags.into_iter().flatten().collect();
    flags.iter().flat_map(|flag| flag.split(' ')).map(str::to_owned).collect()
}
