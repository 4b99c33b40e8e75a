//! The cache that a GGUF's metadata describes, as llama.cpp reads it (`src/llama-model.cpp`).

use super::caveat::{Caveat, When};
use super::config::MOST_LAYERS;
use crate::arithmetic::LARGEST_SIZE;
use crate::error::Error;
use crate::gap::{Gap, Part, printable};
use crate::nn::{CacheLayer, Footprint, Span};
use crate::weights::architectures::{self, Windows};
use crate::weights::{GgufHeader, Weights};

const LLAMA4_CHUNK: u64 = 8192;

/// What a GGUF says of its model.
#[derive(Default)]
pub(super) struct Stated {
    pub(super) architecture: Option<String>,
    pub(super) context_length: Option<u64>,
    /// `None` if its cache is of a kind that is not supported.
    pub(super) footprint: Option<Footprint>,
    /// Why that may be wrong.
    pub(super) caveat: Option<Caveat>,
}

/// `None` if the weights are no GGUF, or name no architecture.
pub(super) fn read(weights: &Weights) -> Result<Option<Stated>, Error> {
    let Some(header) = weights.gguf_header() else { return Ok(None) };
    if let Some(&[count]) = header.numbers.get("split.count").map(Vec::as_slice)
        && count > header.files
    {
        return Err(Error::NotWeights(format!(
            "it is one of {count} parts; keep their names, which end as -00001-of-{count:05}.gguf, in one folder"
        )));
    }
    let Some(architecture) = &header.architecture else { return Ok(None) };
    let keys = Keys { header, architecture };
    let footprint = keys.footprint();
    Ok(Some(Stated {
        architecture: Some(architecture.clone()),
        context_length: keys.size("context_length"),
        caveat: if footprint.is_some() { keys.caveat() } else { None },
        footprint,
    }))
}

struct Keys<'a> {
    header: &'a GgufHeader,
    architecture: &'a str,
}

impl Keys<'_> {
    fn list(&self, key: &str) -> Option<&[u64]> {
        let list = self.header.numbers.get(&format!("{}.{key}", self.architecture))?;
        list.iter().all(|&number| number <= LARGEST_SIZE).then_some(list)
    }

    /// One for all layers, or the largest of theirs. It is never 0.
    fn size(&self, key: &str) -> Option<u64> {
        self.list(key)?.iter().copied().max().filter(|&size| size > 0)
    }

    fn in_layer(&self, key: &str, layer: u64) -> Option<u64> {
        match self.list(key)? {
            &[all] => Some(all),
            each => each.get(layer as usize).copied(),
        }
    }

    fn caveat(&self) -> Option<Caveat> {
        let name = printable(self.architecture);
        match architectures::windows(self.architecture) {
            None => Some(Caveat {
                gap: Gap::either(format!("the cache of {name} models"), Part::Cache),
                when: When::Always,
            }),
            Some(Windows::AsListed) => {
                let what = format!("the sliding windows of {name} models");
                let gap = match self.list("attention.sliding_window_pattern") {
                    None => Gap::less(what, Part::Cache),
                    // A period does not say whether its full layer is the first or the last.
                    Some([_]) => Gap::either(what, Part::Cache),
                    Some(_) => return None,
                };
                Some(Caveat { gap, when: When::CachingBeyond(self.size("attention.sliding_window")?) })
            }
            Some(Windows::Never | Windows::Periodic(_)) => None,
        }
    }

    fn footprint(&self) -> Option<Footprint> {
        let is_other_kind = [
            "wkv.head_size",
            "kda.head_dim",
            "attention.indexer.key_length",
            "attention.relative_buckets_count",
        ];
        if is_other_kind.iter().any(|key| self.size(key).is_some())
            || self.list("attention.causal") == Some(&[0])
        {
            return None;
        }
        let hidden_size = self.size("embedding_length")?;
        let count = self.size("block_count").filter(|&count| count <= MOST_LAYERS)?;
        let without_cache = ["attention.shared_kv_layers", "nextn_predict_layers"]
            .iter()
            .filter_map(|key| self.size(key))
            .sum();
        let layers = (0..count.saturating_sub(without_cache))
            .map(|layer| self.layer(layer, hidden_size))
            .collect::<Option<Vec<_>>>()?
            .concat();
        // Every decoder keeps something, so this one keeps it in a way that the metadata does not show.
        if layers.is_empty() {
            return None;
        }
        let routed = self
            .size("expert_feed_forward_length")
            .or(self.size("feed_forward_length"))
            .zip(self.size("expert_used_count"));
        let widths = [
            self.size("feed_forward_length"),
            self.size("ssm.inner_size"),
            routed.map(|(size, top_k)| size * top_k),
        ];
        Some(Footprint {
            layers,
            vocab_size: self.header.vocabulary?.min(LARGEST_SIZE),
            hidden_size,
            num_attention_heads: self.size("attention.head_count"),
            intermediate_size: widths.into_iter().max()??,
        })
    }

    fn layer(&self, layer: u64, hidden_size: u64) -> Option<Vec<CacheLayer>> {
        let heads = self
            .in_layer("attention.head_count_kv", layer)
            .or(self.in_layer("attention.head_count", layer))?;
        let ends = |period: u64| (layer + 1).is_multiple_of(period);
        let period = self.size("full_attention_interval").or((self.architecture == "qwen3next").then_some(4));
        let attends = heads > 0 && period.is_none_or(ends);
        // In Nemotron-H, a layer that has an MLP has nothing else. Falcon-H1 has attention and a state in each.
        let is_only_mlp = self.architecture.starts_with("nemotron_h")
            && self.in_layer("feed_forward_length", layer) > Some(0);
        let has_state = !attends && !is_only_mlp || self.architecture == "falcon-h1";
        let state = if has_state { self.state(hidden_size) } else { None };
        let keys = if attends { Some(self.keys(layer, heads, hidden_size)?) } else { None };
        Some(keys.into_iter().chain(state).collect())
    }

    fn keys(&self, layer: u64, heads: u64, hidden_size: u64) -> Option<CacheLayer> {
        let span = self.span(layer);
        let width = |name: &str| {
            let own = span.window().and_then(|_| self.size(&format!("attention.{name}_length_swa")));
            own.or(self.size(&format!("attention.{name}_length")))
                .or_else(|| Some(hidden_size / self.size("attention.head_count")?))
        };
        Some(match self.size("attention.key_length_mla") {
            Some(_) => CacheLayer::Latent { dim: width("key")? },
            None => CacheLayer::KeyValue { heads, key_value_dim: width("key")? + width("value")?, span },
        })
    }

    fn span(&self, layer: u64) -> Span {
        let usual = match architectures::windows(self.architecture) {
            Some(Windows::Never) => return Span::Full,
            Some(Windows::Periodic(period)) => Some(period),
            Some(Windows::AsListed) | None => None,
        };
        let in_period = |period: u64| period == 0 || !(layer + 1).is_multiple_of(period);
        let slides = match self.list("attention.sliding_window_pattern") {
            Some(&[period]) => in_period(period),
            Some(each) => each.get(layer as usize) == Some(&1),
            None => usual.is_some_and(in_period),
        };
        match self.list("attention.sliding_window") {
            Some([0]) => Span::Full,
            _ if slides && self.architecture == "llama4" => Span::Chunked(LLAMA4_CHUNK),
            Some(&[window]) if slides => Span::Sliding(window),
            _ => Span::Full,
        }
    }

    fn state(&self, hidden_size: u64) -> Option<CacheLayer> {
        if let Some(conv_kernel) = self.size("shortconv.l_cache") {
            return Some(CacheLayer::State {
                conv_channels: hidden_size,
                conv_kernel,
                state_size: 0,
                asks_for_fp32: true,
            });
        }
        let inner_size = self.size("ssm.inner_size")?;
        let state_size = self.size("ssm.state_size")?;
        Some(CacheLayer::State {
            conv_channels: inner_size + 2 * self.size("ssm.group_count").unwrap_or(0) * state_size,
            conv_kernel: self.size("ssm.conv_kernel")?,
            state_size: inner_size * state_size,
            asks_for_fp32: true,
        })
    }
}
