//! The cache that a GGUF's metadata describes, as llama.cpp reads it (`src/llama-model.cpp`).

use super::Depth;
use crate::arithmetic::LARGEST_SIZE;
use crate::error::Error;
use crate::gap::{Gap, Part, printable};
use crate::model::caveat::{Caveat, When};
use crate::model::config::MOST_LAYERS;
use crate::nn::{ActiveExperts, CacheLayer, Footprint, Span};
use crate::weights::architectures::{self, Pattern, Window};
use crate::weights::{GgufHeader, Weights};

/// Gemma 3n's later layers share the cache of earlier ones, and its files need not say so.
const GEMMA3N_CACHED_LAYERS: u64 = 20;

/// What a GGUF says of its model.
#[derive(Default)]
pub(in crate::model) struct Stated {
    pub(in crate::model) architecture: Option<String>,
    pub(in crate::model) context_length: Option<u64>,
    pub(in crate::model) depth: Depth,
    /// `None` if its cache is of a kind that is not supported.
    pub(in crate::model) footprint: Option<Footprint>,
    /// Why that may be wrong.
    pub(in crate::model) caveat: Option<Caveat>,
}

/// `None` if the weights are no GGUF, or name no architecture.
pub(in crate::model) fn read(weights: &Weights) -> Result<Option<Stated>, Error> {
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
        depth: keys.depth(),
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

    fn depth(&self) -> Depth {
        let count = self.size("block_count").unwrap_or(0).min(MOST_LAYERS);
        let drafts = self.size("nextn_predict_layers").unwrap_or(0).min(count);
        Depth { layers: count - drafts, drafts }
    }

    fn windows(&self) -> Option<(Pattern, Window)> {
        architectures::windows(self.architecture, self.depth().layers)
    }

    fn caveat(&self) -> Option<Caveat> {
        let name = printable(self.architecture);
        match self.windows() {
            None => Some(Caveat {
                gap: Gap::either(format!("the cache of {name} models"), Part::Cache),
                when: When::Always,
            }),
            Some((Pattern::Listed, _)) if self.listed_pattern().is_none() => Some(Caveat {
                gap: Gap::less(format!("the sliding windows of {name} models"), Part::Cache),
                when: When::CachingBeyond(self.size("attention.sliding_window")?),
            }),
            Some(_) => None,
        }
    }

    /// A flag for each layer. A lone number is a period.
    fn listed_pattern(&self) -> Option<&[u64]> {
        self.list("attention.sliding_window_pattern").filter(|each| each.len() > 1)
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
        self.size("block_count").filter(|&count| count <= MOST_LAYERS)?;
        let cached = match self.architecture {
            "gemma3n" => self.depth().layers.min(GEMMA3N_CACHED_LAYERS),
            _ => self.depth().layers.saturating_sub(self.size("attention.shared_kv_layers").unwrap_or(0)),
        };
        let (mut numbers, mut layers) = (Vec::new(), Vec::new());
        for number in 0..cached {
            for layer in self.layer(number, hidden_size)? {
                numbers.push(number);
                layers.push(layer);
            }
        }
        // Every decoder keeps something, so this one keeps it in a way that the metadata does not show.
        if layers.is_empty() {
            return None;
        }
        let experts = self
            .size("expert_feed_forward_length")
            .or(self.size("feed_forward_length"))
            .zip(self.size("expert_used_count"))
            .map(|(intermediate_size, top_k)| ActiveExperts { top_k, intermediate_size });
        let widths = [
            self.size("feed_forward_length"),
            self.size("ssm.inner_size"),
            experts.map(|experts| experts.top_k * experts.intermediate_size),
        ];
        Some(Footprint {
            layers,
            numbers,
            experts,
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
        let has_delta_net = ["qwen3next", "qwen35", "qwen35moe"].contains(&self.architecture);
        let period = self.size("full_attention_interval").or(has_delta_net.then_some(4));
        let attends = match self.in_layer("attention.recurrent_layers", layer) {
            Some(is_recurrent) => is_recurrent == 0,
            None => heads > 0 && period.is_none_or(ends),
        };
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
        let (pattern, window) = self.windows().unwrap_or((Pattern::Listed, Window::Stated));
        let period = |usual| self.in_layer("attention.sliding_window_pattern", 0).unwrap_or(usual);
        let is_off_period = |place: u64, period: u64| period == 0 || !place.is_multiple_of(period);
        let slides = match (pattern, self.listed_pattern()) {
            (Pattern::Never, _) | (Pattern::Listed, None) => false,
            (Pattern::Always, _) => true,
            (_, Some(each)) => each.get(layer as usize) == Some(&1),
            (Pattern::FullLast(usual), None) => is_off_period(layer + 1, period(usual)),
            (Pattern::FullFirst(usual), None) => is_off_period(layer, period(usual)),
        };
        match (window, self.in_layer("attention.sliding_window", layer)) {
            _ if !slides => Span::Full,
            (_, Some(0)) | (Window::Stated | Window::Replaced(_), None) => Span::Full,
            (Window::Chunk(size), _) => Span::Chunked(size),
            (Window::Stated | Window::StatedOr(_), Some(size))
            | (Window::StatedOr(size), None)
            | (Window::Replaced(size), Some(_)) => Span::Sliding(size),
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
