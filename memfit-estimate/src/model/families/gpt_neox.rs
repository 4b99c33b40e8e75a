//! GPT-NeoX and Pythia (`modeling_gpt_neox.py`): attention and MLP side by side, and RoPE on part of each head.

use std::rc::Rc;

use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, DecoderHead, Heads, LayerNorm, Mlp, Rope, RopeKind, RotaryEmbedding, Scores,
    causal_mask,
};
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::positions::Positions;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Span, Transformer};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug)]
struct GptNeoXConfig {
    vocab_size: u64,
    hidden_size: u64,
    intermediate_size: u64,
    num_hidden_layers: usize,
    heads: Heads,
    partial_rotary_factor: f64,
    activation: Activation,
    attention_bias: bool,
    attention_dropout: f64,
    hidden_dropout: f64,
    use_parallel_residual: bool,
    tie_word_embeddings: bool,
}

pub(super) fn gpt_neox(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let neox = GptNeoXConfig {
        vocab_size: config.size_or("vocab_size", 50_432)?,
        hidden_size,
        intermediate_size: config.size("intermediate_size")?,
        num_hidden_layers: config.layers("num_hidden_layers")?,
        heads: Heads::dividing(
            hidden_size,
            config.size_or("num_attention_heads", 64)?,
            "num_attention_heads",
        )?,
        partial_rotary_factor: config.partial_rotary_factor("rotary_pct", 0.25)?,
        activation: Activation::read(config, "hidden_act", "gelu")?,
        attention_bias: config.flag("attention_bias", true)?,
        attention_dropout: config.share("attention_dropout", 0.0)?,
        hidden_dropout: config.share("hidden_dropout", 0.0)?,
        use_parallel_residual: config.flag("use_parallel_residual", true)?,
        tie_word_embeddings: config.flag("tie_word_embeddings", false)?,
    };
    let positions = Positions::Rotary(config.size_or("max_position_embeddings", 2048)?);
    Ok(Description {
        base_model_prefix: "gpt_neox",
        checkpoint_names: &[("lm_head", &["lm_head", "embed_out"])],
        ..Description::decoder(positions, neox)
    })
}

struct GptNeoX {
    hidden_dropout: f64,
    embed_in: Tensor,
    layers: Vec<Rc<Layer>>,
    final_layer_norm: LayerNorm,
    rotary_emb: RotaryEmbedding,
    head: DecoderHead,
}

impl Architecture for GptNeoXConfig {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let rope = Rope {
            partial_rotary_factor: self.partial_rotary_factor,
            ..Rope::new(RopeKind::PartialJoinedLast, self.heads.head_dim)
        };
        let model = scope.base_model();
        scope.declare_vocabulary(self.vocab_size, self.hidden_size);
        let embed_in = model.embedding("embed_in", self.vocab_size, self.hidden_size);
        Box::new(GptNeoX {
            hidden_dropout: self.hidden_dropout,
            layers: model.layers("layers", self.num_hidden_layers, |scope, _| Layer::load(scope, *self)),
            final_layer_norm: LayerNorm::load(&model.at("final_layer_norm"), self.hidden_size),
            rotary_emb: rope.load(&model),
            head: DecoderHead::load(scope, &embed_in, self.tie_word_embeddings),
            embed_in,
        })
    }
}

impl Transformer for GptNeoX {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let inputs_embeds = pass.input_embeddings(self.embed_in.embedding(&pass.inputs.input_ids));
        let position_ids = pass.position_ids();
        let mask = causal_mask(pass, Span::Full, inputs_embeds.dtype());
        let mut h = inputs_embeds.dropout(self.hidden_dropout);
        let rope = self.rotary_emb.forward(&position_ids, h.shape()[0], h.dtype());
        for layer in &self.layers {
            let context = Context::causal(pass, mask.as_ref()).with_rope(Some(&rope));
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        self.final_layer_norm.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.head.forward(hidden_states)
    }
}

struct Layer {
    config: GptNeoXConfig,
    input_layernorm: LayerNorm,
    post_attention_layernorm: LayerNorm,
    query_key_value: Linear,
    attend: Attend,
    mlp: Mlp,
}

impl Layer {
    fn load(scope: &Scope, config: GptNeoXConfig) -> Self {
        let GptNeoXConfig { hidden_size, intermediate_size, attention_bias, .. } = config;
        scope.declare_intermediate_size(intermediate_size);
        Self {
            config,
            input_layernorm: LayerNorm::load(&scope.at("input_layernorm"), hidden_size),
            post_attention_layernorm: LayerNorm::load(&scope.at("post_attention_layernorm"), hidden_size),
            query_key_value: scope.linear(
                "attention.query_key_value",
                hidden_size,
                3 * hidden_size,
                attention_bias,
            ),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: config.attention_dropout,
                cache: Some(config.heads.cache(scope, Span::Full)),
                o_proj: scope.linear("attention.dense", hidden_size, hidden_size, attention_bias),
            },
            mlp: Mlp {
                fc1: scope.linear("mlp.dense_h_to_4h", hidden_size, intermediate_size, true),
                activation: config.activation,
                fc2: scope.linear("mlp.dense_4h_to_h", intermediate_size, hidden_size, true),
            },
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let (mut attn_output, _attention_weights) = self.attention(&self.input_layernorm.forward(x), context);
        attn_output = attn_output.dropout(self.config.hidden_dropout);
        if self.config.use_parallel_residual {
            let mlp_output = self.feed_forward(x);
            &mlp_output + &attn_output + x
        } else {
            attn_output = attn_output + x;
            let mlp_output = self.feed_forward(&attn_output);
            &mlp_output + &attn_output
        }
    }

    /// Each head's query, key and value lie next to each other.
    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let heads = self.config.heads;
        let triples = Heads { head_dim: 3 * heads.head_dim, ..heads };
        let qkv = triples.split(&self.query_key_value.forward(x));
        self.attend.forward(qkv.chunk(), context)
    }

    fn feed_forward(&self, x: &Tensor) -> Tensor {
        let mut h = self.post_attention_layernorm.forward(x);
        h = self.mlp.forward(&h);
        h.dropout(self.config.hidden_dropout)
    }
}
