//! PyTorch's `PYTORCH_CUDA_ALLOC_CONF`, as c10/core/AllocatorConfig.cpp and c10/cuda/CUDAAllocatorConfig.cpp read it.

use crate::choice::Engine;
use crate::error::Error;
use crate::gap::{Gap, Part};
use crate::job::Job;

const EXPANDABLE: &str = "expandable_segments";
const FRACTION: &str = "per_process_memory_fraction";

/// These round requests or segments up further, so they can cost memory.
const COARSER: [&str; 2] = ["roundup_power2_divisions", "large_segment_size_mb"];
/// These are remedies for fragments. They leave the tensors as they are.
const AGAINST_FRAGMENTS: [&str; 4] =
    ["max_split_size_mb", "max_non_split_rounding_mb", "garbage_collection_threshold", "backend"];

impl Job {
    /// Each setting's key and value. Only llama.cpp runs without PyTorch.
    fn alloc_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = if self.engine == Some(Engine::LlamaCpp) { None } else { self.alloc_conf.as_deref() };
        let pairs = text.unwrap_or_default().split(',').filter_map(|setting| setting.split_once(':'));
        pairs.map(|(key, value)| (key.trim(), value.trim()))
    }

    fn alloc_setting(&self, wanted: &str) -> Option<&str> {
        self.alloc_settings().filter(|&(key, _)| key == wanted).map(|(_, value)| value).last()
    }

    pub(crate) fn has_expandable_segments(&self) -> bool {
        self.expandable_segments || self.alloc_setting(EXPANDABLE) == Some("True")
    }

    /// The share of the card that the allocator may take, if the job caps it.
    pub(crate) fn memory_fraction(&self) -> Result<Option<f64>, Error> {
        let parse = |text: &str| {
            text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| {
                Error::AllocConf(format!("has {FRACTION}:{}; give a number from 0 to 1", text.escape_debug()))
            })
        };
        self.alloc_setting(FRACTION).map(parse).transpose()
    }

    /// The settings that the simulated allocator does not follow.
    pub(crate) fn alloc_gaps(&self) -> impl Iterator<Item = Gap> {
        self.alloc_settings().filter(|&setting| setting != ("backend", "native")).filter_map(|(key, _)| {
            let what = format!("{key} in PYTORCH_CUDA_ALLOC_CONF");
            if COARSER.contains(&key) {
                return Some(Gap::either(what, Part::Fragments));
            }
            AGAINST_FRAGMENTS.contains(&key).then(|| Gap::less(what, Part::Fragments))
        })
    }
}
