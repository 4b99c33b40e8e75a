//! GPT-2 (`modeling_gpt2.py`): learned positions, dropout everywhere, and linear layers stored transposed.

use std::rc::Rc;

use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, DecoderHead, Heads, LayerNorm, Mlp, Scores, causal_mask,
};
use crate::model::caveat::When;
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::positions::Positions;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Span, Transformer};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug)]
struct Gpt2Config {
    vocab_size: u64,
    n_positions: u64,
    n_embd: u64,
    n_inner: u64,
    n_layer: usize,
    heads: Heads,
    activation: Activation,
    scores: Scores,
    embd_pdrop: f64,
    attn_pdrop: f64,
    resid_pdrop: f64,
    tie_word_embeddings: bool,
}

pub(super) fn gpt2(config: &Config) -> Result<Description, Error> {
    config.more_if_true("add_cross_attention", When::Always)?;
    // transformers also takes these fields under the names that other families use.
    let either = |own, usual| if config.get(usual).is_some() { usual } else { own };
    let n_embd = config.size(either("n_embd", "hidden_size"))?;
    let heads_field = either("n_head", "num_attention_heads");
    let upcasts = config.flag("reorder_and_upcast_attn", false)?;
    let gpt2 = Gpt2Config {
        vocab_size: config.size_or("vocab_size", 50_257)?,
        n_positions: config.size_or(either("n_positions", "max_position_embeddings"), 1024)?,
        n_embd,
        n_inner: config.optional_size("n_inner")?.unwrap_or(4 * n_embd),
        n_layer: config.layers(either("n_layer", "num_hidden_layers"))?,
        heads: Heads::dividing(n_embd, config.size_or(heads_field, 12)?, heads_field)?,
        activation: Activation::read(config, "activation_function", "gelu_new")?,
        scores: if upcasts { Scores::Fp32Product } else { Scores::SoftmaxThenCast },
        embd_pdrop: config.share("embd_pdrop", 0.1)?,
        attn_pdrop: config.share("attn_pdrop", 0.1)?,
        resid_pdrop: config.share("resid_pdrop", 0.1)?,
        tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
    };
    let decoder = Description::decoder(Positions::Learned(gpt2.n_positions), gpt2);
    Ok(Description { base_model_prefix: "transformer", ..decoder })
}

struct Gpt2 {
    embd_pdrop: f64,
    wte: Tensor,
    wpe: Tensor,
    blocks: Vec<Rc<Block>>,
    ln_f: LayerNorm,
    head: DecoderHead,
}

impl Architecture for Gpt2Config {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let model = scope.base_model();
        scope.declare_vocabulary(self.vocab_size, self.n_embd);
        let wte = model.embedding("wte", self.vocab_size, self.n_embd);
        Box::new(Gpt2 {
            embd_pdrop: self.embd_pdrop,
            wpe: model.embedding("wpe", self.n_positions, self.n_embd),
            blocks: model.layers("h", self.n_layer, |scope, _| Block::load(scope, self)),
            ln_f: LayerNorm::load(&model.at("ln_f"), self.n_embd),
            head: DecoderHead::load(scope, &wte, self.tie_word_embeddings),
            wte,
        })
    }
}

impl Transformer for Gpt2 {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let inputs_embeds = pass.input_embeddings(self.wte.embedding(&pass.inputs.input_ids));
        let position_embeds = self.wpe.embedding(&pass.position_ids());
        let mut h = &inputs_embeds + &position_embeds;
        let mask = causal_mask(pass, Span::Full, inputs_embeds.dtype());
        h = h.dropout(self.embd_pdrop);
        for block in &self.blocks {
            let context = Context::causal(pass, mask.as_ref());
            h = pass.layer(block, &h, move |block, x| block.forward(x, &context));
        }
        self.ln_f.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.head.forward(hidden_states)
    }
}

struct Block {
    heads: Heads,
    resid_pdrop: f64,
    ln_1: LayerNorm,
    c_attn: Linear,
    attend: Attend,
    ln_2: LayerNorm,
    mlp: Mlp,
}

impl Block {
    fn load(scope: &Scope, config: &Gpt2Config) -> Self {
        let Gpt2Config { n_embd, n_inner, heads, .. } = *config;
        scope.declare_intermediate_size(n_inner);
        Self {
            heads,
            resid_pdrop: config.resid_pdrop,
            ln_1: LayerNorm::load(&scope.at("ln_1"), n_embd),
            c_attn: scope.conv1d("attn.c_attn", n_embd, 3 * n_embd),
            attend: Attend {
                scores: config.scores,
                dropout: config.attn_pdrop,
                cache: Some(heads.cache(scope, Span::Full)),
                o_proj: scope.conv1d("attn.c_proj", n_embd, n_embd),
            },
            ln_2: LayerNorm::load(&scope.at("ln_2"), n_embd),
            mlp: Mlp {
                fc1: scope.conv1d("mlp.c_fc", n_embd, n_inner),
                activation: config.activation,
                fc2: scope.conv1d("mlp.c_proj", n_inner, n_embd),
            },
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let mut h = self.ln_1.forward(x);
        let (attn_output, _attention_weights) = self.attention(&h, context);
        h = &attn_output + x;

        let residual = h.clone();
        h = self.ln_2.forward(&h);
        residual + self.mlp.forward(&h).then(|h| h.dropout(self.resid_pdrop))
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let [query, key, value] = self.c_attn.forward(x).chunk();
        let [key, value, query] = [key, value, query].map(|x| self.heads.split(&x));
        // The query is a view of all three, and outlives the dropout.
        let (output, weights) = self.attend.forward([query.clone(), key, value], context);
        (output.dropout(self.resid_pdrop), weights)
    }
}
