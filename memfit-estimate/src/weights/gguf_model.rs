//! The cache that a GGUF's metadata describes, as llama.cpp reads it.

use super::architectures::{self, Windows};
use super::gguf::Header;
use super::{Weights, problem};
use crate::gap::printable;
use crate::model::{Caveat, Footprint, Memory, Span, When};
use crate::{Error, Gap, Job, Part};

const LLAMA4_CHUNK: u64 = 8192;
const MOST_LAYERS: u64 = 1024;

/// What a GGUF says of its model.
pub(crate) struct Stated {
    pub(crate) architecture: String,
    pub(crate) context: Option<u64>,
    /// `None` if its cache is of a kind that is not described.
    pub(crate) footprint: Option<Footprint>,
    /// Why that may be wrong.
    pub(crate) caveat: Option<Caveat>,
}

impl Weights {
    pub(crate) fn stated(&self) -> Result<Option<Stated>, Error> {
        let Some(header) = &self.gguf else { return Ok(None) };
        if let Some(&[count]) = header.numbers.get("split.count").map(Vec::as_slice)
            && count > header.files
        {
            return problem(format!(
                "it is one of {count} parts; keep their names, which end as -00001-of-{count:05}.gguf, in one folder"
            ));
        }
        let Some(architecture) = header.architecture.clone() else { return Ok(None) };
        let keys = Keys { header, architecture: &architecture };
        let (context, footprint) = (keys.size("context_length"), keys.footprint());
        let caveat = footprint.as_ref().and_then(|_| keys.caveat());
        Ok(Some(Stated { architecture, context, footprint, caveat }))
    }
}

struct Keys<'a> {
    header: &'a Header,
    architecture: &'a str,
}

impl Keys<'_> {
    fn list(&self, key: &str) -> Option<&[u64]> {
        let list = self.header.numbers.get(&format!("{}.{key}", self.architecture))?;
        list.iter().all(|&number| number <= Job::LARGEST_COUNT).then_some(list)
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
        let (hidden, count) =
            (self.size("embedding_length")?, self.size("block_count").filter(|&count| count <= MOST_LAYERS)?);
        let without_cache = ["attention.shared_kv_layers", "nextn_predict_layers"]
            .iter()
            .filter_map(|key| self.size(key))
            .sum();
        let layers = (0..count.saturating_sub(without_cache))
            .map(|layer| self.layer(layer, hidden))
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
            routed.map(|(inner, active)| inner * active),
        ];
        let (vocabulary, inner) =
            (self.header.vocabulary?.min(Job::LARGEST_COUNT), widths.into_iter().max()??);
        Some(Footprint { layers, vocabulary, hidden, inner, heads: self.size("attention.head_count") })
    }

    fn layer(&self, layer: u64, hidden: u64) -> Option<Vec<Memory>> {
        let heads = self
            .in_layer("attention.head_count_kv", layer)
            .or(self.in_layer("attention.head_count", layer))?;
        let ends = |period: u64| (layer + 1).is_multiple_of(period);
        let period = self.size("full_attention_interval").or((self.architecture == "qwen3next").then_some(4));
        let attends = heads > 0 && period.is_none_or(ends);
        // In Nemotron-H, a layer that has an MLP has nothing else. Falcon-H1 has attention and a state in each.
        let is_only_mlp = self.architecture.starts_with("nemotron_h")
            && self.in_layer("feed_forward_length", layer) > Some(0);
        let state =
            self.state(hidden).filter(|_| !attends && !is_only_mlp || self.architecture == "falcon-h1");
        let keys = if attends { Some(self.keys(layer, heads, hidden)?) } else { None };
        Some(keys.into_iter().chain(state).collect())
    }

    fn keys(&self, layer: u64, heads: u64, hidden: u64) -> Option<Memory> {
        let span = self.span(layer);
        let width = |name: &str| {
            let own = span.limit().and_then(|_| self.size(&format!("attention.{name}_length_swa")));
            own.or(self.size(&format!("attention.{name}_length")))
                .or_else(|| Some(hidden / self.size("attention.head_count")?))
        };
        Some(match self.size("attention.key_length_mla") {
            Some(_) => Memory::Latent(width("key")?),
            None => Memory::Keys { heads, width: width("key")? + width("value")?, span },
        })
    }

    fn span(&self, layer: u64) -> Span {
        let usual = match architectures::windows(self.architecture) {
            Some(Windows::Never) => return Span::Whole,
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
            Some([0]) => Span::Whole,
            _ if slides && self.architecture == "llama4" => Span::Chunk(LLAMA4_CHUNK),
            Some(&[window]) if slides => Span::Window(window),
            _ => Span::Whole,
        }
    }

    fn state(&self, hidden: u64) -> Option<Memory> {
        if let Some(kernel) = self.size("shortconv.l_cache") {
            return Some(Memory::State { channels: hidden, kernel, values: 0, is_wide: true });
        }
        let (inner, state, kernel) =
            (self.size("ssm.inner_size")?, self.size("ssm.state_size")?, self.size("ssm.conv_kernel")?);
        let channels = inner + 2 * self.size("ssm.group_count").unwrap_or(0) * state;
        Some(Memory::State { channels, kernel, values: inner * state, is_wide: true })
    }
}
