//! A GGUF's tensors, summed by where llama.cpp can put them (`LLM_TENSOR_INFOS` in `llama-arch.cpp`).

use std::collections::BTreeMap;

use crate::arithmetic::sum;

/// The tables that are only ever looked up, beside the tokens' own embeddings.
const LOOKUPS: [&str; 5] =
    ["per_layer_token_embd", "position_embd", "token_types", "value_embd", "per_token_embd"];
/// What `--n-cpu-moe` matches in a layer.
const EXPERTS: [&str; 2] = ["_exps", "_chexps"];

/// The tensors of one place always lie on the same device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// The tokens' embeddings, which stay in RAM.
    Embeddings,
    /// Other tables that stay there.
    Lookups,
    /// A layer, but for its experts.
    Layer(u64),
    Experts(u64),
    /// The matrix that makes the logits.
    Head,
    /// The last norm, and all else that goes with the head.
    Output,
}

impl Place {
    pub(super) fn of(tensor: &str) -> Self {
        let words: Vec<&str> = tensor.split('.').collect();
        match words[..] {
            ["blk", layer, name, ..] if let Ok(layer) = layer.parse() => {
                let is_expert = name.starts_with("ffn_") && EXPERTS.iter().any(|end| name.ends_with(end));
                if is_expert { Self::Experts(layer) } else { Self::Layer(layer) }
            }
            ["token_embd", ..] => Self::Embeddings,
            ["output", "weight"] => Self::Head,
            [name, ..] if LOOKUPS.contains(&name) => Self::Lookups,
            ["per_layer_model_proj" | "per_layer_proj_norm" | "token_embd_norm", ..] => Self::Layer(0),
            _ => Self::Output,
        }
    }
}

/// The size of a model's tensors in each place.
#[derive(Clone, Debug, Default)]
pub(crate) struct Places(BTreeMap<Place, Size>);

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    all: u64,
    largest: u64,
}

impl Places {
    pub(crate) fn add(&mut self, place: Place, bytes: u64) {
        self.merge(place, Size { all: bytes, largest: bytes });
    }

    pub(super) fn and(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|(place, size)| self.merge(place, size));
        self
    }

    fn merge(&mut self, place: Place, more: Size) {
        let size = self.0.entry(place).or_default();
        *size = Size { all: sum([size.all, more.all]), largest: size.largest.max(more.largest) };
    }

    pub(crate) fn bytes(&self, place: Place) -> u64 {
        self.0.get(&place).map_or(0, |size| size.all)
    }

    pub(crate) fn largest_tensor(&self, place: Place) -> u64 {
        self.0.get(&place).map_or(0, |size| size.largest)
    }

    /// The numbers of the layers that have any tensor, in no order and some twice.
    pub(crate) fn layers(&self) -> impl Iterator<Item = u64> {
        self.0.keys().filter_map(|place| match *place {
            Place::Layer(layer) | Place::Experts(layer) => Some(layer),
            Place::Embeddings | Place::Lookups | Place::Head | Place::Output => None,
        })
    }
}
