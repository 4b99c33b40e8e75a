//! OPT (`modeling_opt.py`): learned positions, norms before or after each block, and embeddings that may be narrower.

use std::rc::Rc;

use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, DecoderHead, Heads, LayerNorm, Mlp, Scores, causal_mask,
};
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::positions::Positions;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Span, Transformer};
use crate::tensor::{Scalar, Tensor};

/// The table of positions starts with two rows for padding.
const POSITION_OFFSET: u64 = 2;

#[derive(Clone, Copy, Debug)]
struct OptConfig {
    vocab_size: u64,
    max_position_embeddings: u64,
    word_embed_proj_dim: u64,
    hidden_size: u64,
    ffn_dim: u64,
    num_hidden_layers: usize,
    heads: Heads,
    activation: Activation,
    attention_dropout: f64,
    dropout: f64,
    enable_bias: bool,
    do_layer_norm_before: bool,
    has_final_norm: bool,
    layer_norm_elementwise_affine: bool,
    tie_word_embeddings: bool,
}

pub(super) fn opt(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let do_layer_norm_before = config.flag("do_layer_norm_before", true)?;
    let opt = OptConfig {
        vocab_size: config.size_or("vocab_size", 50_272)?,
        max_position_embeddings: config.size_or("max_position_embeddings", 2048)?,
        word_embed_proj_dim: config.optional_size("word_embed_proj_dim")?.unwrap_or(hidden_size),
        hidden_size,
        ffn_dim: config.size("ffn_dim")?,
        num_hidden_layers: config.layers("num_hidden_layers")?,
        heads: Heads::dividing(
            hidden_size,
            config.size_or("num_attention_heads", 12)?,
            "num_attention_heads",
        )?,
        activation: Activation::read(config, "activation_function", "relu")?,
        attention_dropout: config.share("attention_dropout", 0.0)?,
        dropout: config.share("dropout", 0.1)?,
        enable_bias: config.flag("enable_bias", true)?,
        do_layer_norm_before,
        has_final_norm: do_layer_norm_before && !config.flag("_remove_final_layer_norm", false)?,
        layer_norm_elementwise_affine: config.flag("layer_norm_elementwise_affine", true)?,
        tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
    };
    Ok(Description::decoder(Positions::Learned(opt.max_position_embeddings), opt))
}

impl OptConfig {
    fn load_norm(&self, scope: &Scope) -> LayerNorm {
        if self.layer_norm_elementwise_affine {
            LayerNorm::load(scope, self.hidden_size)
        } else {
            LayerNorm::without_weights()
        }
    }
}

struct Opt {
    embed_tokens: Tensor,
    embed_positions: Tensor,
    project_out: Option<Linear>,
    project_in: Option<Linear>,
    final_layer_norm: Option<LayerNorm>,
    layers: Vec<Rc<Layer>>,
    head: DecoderHead,
}

impl Architecture for OptConfig {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let Self { vocab_size, word_embed_proj_dim, hidden_size, .. } = *self;
        let projects = word_embed_proj_dim != hidden_size;
        let positions = self.max_position_embeddings + POSITION_OFFSET;
        let decoder = scope.base_model().at("decoder");
        scope.declare_vocabulary(vocab_size, hidden_size);
        let embed_tokens = decoder.embedding("embed_tokens", vocab_size, word_embed_proj_dim);
        Box::new(Opt {
            embed_positions: decoder.embedding("embed_positions", positions, hidden_size),
            project_out: projects
                .then(|| decoder.linear("project_out", hidden_size, word_embed_proj_dim, false)),
            project_in: projects
                .then(|| decoder.linear("project_in", word_embed_proj_dim, hidden_size, false)),
            final_layer_norm: self.has_final_norm.then(|| self.load_norm(&decoder.at("final_layer_norm"))),
            layers: decoder.layers("layers", self.num_hidden_layers, |scope, _| Layer::load(scope, *self)),
            head: DecoderHead::load(scope, &embed_tokens, self.tie_word_embeddings),
            embed_tokens,
        })
    }
}

impl Transformer for Opt {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let input_ids = &pass.inputs.input_ids;
        let mut inputs_embeds = pass.input_embeddings(self.embed_tokens.embedding(input_ids));
        // Positions are counted along the padding mask, so each sequence has its own.
        let position_ids = input_ids.empty_like();
        let mask = causal_mask(pass, Span::Full, inputs_embeds.dtype());
        let pos_embeds = self.embed_positions.embedding(&(&position_ids + Scalar));
        if let Some(project_in) = &self.project_in {
            inputs_embeds = project_in.forward(&inputs_embeds);
        }
        let mut h = &inputs_embeds + &pos_embeds;
        for layer in &self.layers {
            let context = Context::causal(pass, mask.as_ref());
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        if let Some(norm) = &self.final_layer_norm {
            h = norm.forward(&h);
        }
        if let Some(project_out) = &self.project_out {
            h = project_out.forward(&h);
        }
        h
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.head.forward(hidden_states)
    }
}

struct Layer {
    config: OptConfig,
    k_proj: Linear,
    v_proj: Linear,
    q_proj: Linear,
    attend: Attend,
    self_attn_layer_norm: LayerNorm,
    mlp: Mlp,
    final_layer_norm: LayerNorm,
}

impl Layer {
    fn load(scope: &Scope, config: OptConfig) -> Self {
        let OptConfig { hidden_size, ffn_dim, enable_bias, .. } = config;
        let self_attn = scope.at("self_attn");
        let projection = |name| self_attn.linear(name, hidden_size, hidden_size, enable_bias);
        scope.declare_intermediate_size(ffn_dim);
        Self {
            config,
            k_proj: projection("k_proj"),
            v_proj: projection("v_proj"),
            q_proj: projection("q_proj"),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: config.attention_dropout,
                cache: Some(config.heads.cache(scope, Span::Full)),
                o_proj: projection("out_proj"),
            },
            self_attn_layer_norm: config.load_norm(&scope.at("self_attn_layer_norm")),
            mlp: Mlp {
                fc1: scope.linear("fc1", hidden_size, ffn_dim, enable_bias),
                activation: config.activation,
                fc2: scope.linear("fc2", ffn_dim, hidden_size, enable_bias),
            },
            final_layer_norm: config.load_norm(&scope.at("final_layer_norm")),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let OptConfig { do_layer_norm_before, dropout, .. } = self.config;
        let before =
            |norm: &LayerNorm, x: &Tensor| if do_layer_norm_before { norm.forward(x) } else { x.clone() };
        let after =
            |norm: &LayerNorm, x: &Tensor| if do_layer_norm_before { x.clone() } else { norm.forward(x) };

        let (mut h, _attention_weights) = self.attention(&before(&self.self_attn_layer_norm, x), context);
        h = h.dropout(dropout);
        h = x + h;
        h = after(&self.self_attn_layer_norm, &h).flatten_rows();

        let residual = h.clone();
        h = before(&self.final_layer_norm, &h);
        h = self.mlp.forward_consuming(h);
        h = h.dropout(dropout);
        h = (&residual + h).unflatten_rows(x);
        after(&self.final_layer_norm, &h)
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let heads = self.config.heads;
        let query = heads.split(&(self.q_proj.forward(x) * Scalar));
        let [key, value] = [self.k_proj.forward(x), self.v_proj.forward(x)].map(|x| heads.split(&x));
        self.attend.forward([query, key, value], context)
    }
}
