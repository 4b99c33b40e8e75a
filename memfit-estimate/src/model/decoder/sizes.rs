//! The fields that nearly all decoders' configs name alike.

use crate::error::Error;
use crate::model::blocks::Heads;
use crate::model::config::Config;

/// A family's values for the fields that a config may leave out. They are in its `configuration_*.py`.
pub(in crate::model) struct Defaults {
    pub(in crate::model) vocab_size: u64,
    pub(in crate::model) max_position_embeddings: u64,
    pub(in crate::model) num_attention_heads: u64,
    /// `None`: as many as there are query heads.
    pub(in crate::model) num_key_value_heads: Option<u64>,
    /// `None`: the heads share the hidden size.
    pub(in crate::model) head_dim: Option<u64>,
    pub(in crate::model) tie_word_embeddings: bool,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Sizes {
    pub(in crate::model) hidden_size: u64,
    pub(in crate::model) vocab_size: u64,
    pub(in crate::model) intermediate_size: u64,
    pub(in crate::model) num_hidden_layers: usize,
    pub(in crate::model) heads: Heads,
    pub(in crate::model) max_position_embeddings: u64,
    pub(in crate::model) tie_word_embeddings: bool,
}

impl Sizes {
    pub(in crate::model) fn read(config: &Config, defaults: &Defaults) -> Result<Self, Error> {
        Self::read_with(config, defaults, "intermediate_size")
    }

    /// The same for a family whose MLPs have their size in another `field`.
    pub(in crate::model) fn read_with(
        config: &Config,
        defaults: &Defaults,
        field: &'static str,
    ) -> Result<Self, Error> {
        let hidden_size = config.size("hidden_size")?;
        Ok(Self {
            hidden_size,
            vocab_size: config.size_or("vocab_size", defaults.vocab_size)?,
            intermediate_size: config.size(field)?,
            num_hidden_layers: config.layers("num_hidden_layers")?,
            heads: defaults.read_heads(config, hidden_size)?,
            max_position_embeddings: config
                .size_or("max_position_embeddings", defaults.max_position_embeddings)?,
            tie_word_embeddings: config.flag("tie_word_embeddings", defaults.tie_word_embeddings)?,
        })
    }
}

impl Defaults {
    pub(in crate::model) fn read_heads(&self, config: &Config, hidden_size: u64) -> Result<Heads, Error> {
        let num_heads = config.size_or("num_attention_heads", self.num_attention_heads)?;
        let usual_kv_heads = self.num_key_value_heads.unwrap_or(num_heads);
        let num_kv_heads = config.nullable_size("num_key_value_heads", usual_kv_heads)?.unwrap_or(num_heads);
        if !num_heads.is_multiple_of(num_kv_heads) {
            let problem = format!("is {num_kv_heads}; it must divide the {num_heads} attention heads");
            return Err(Error::Config { field: "num_key_value_heads", problem });
        }
        let head_dim = match (config.optional_size("head_dim")?, self.head_dim) {
            (Some(head_dim), _) => head_dim,
            (None, Some(default)) => config.size_or("head_dim", default)?,
            (None, None) => Heads::dividing(hidden_size, num_heads, "num_attention_heads")?.head_dim,
        };
        if !head_dim.is_multiple_of(2) {
            let source = if config.get("head_dim").is_some() {
                "is"
            } else {
                "is left out, and \"hidden_size\" over \"num_attention_heads\" makes it"
            };
            let problem = format!("{source} {head_dim}; RoPE needs an even number");
            return Err(Error::Config { field: "head_dim", problem });
        }
        Ok(Heads { num_heads, num_kv_heads, head_dim })
    }
}
