//! GPT-2: learned positions, dropout everywhere, and linear layers stored transposed.

use std::rc::Rc;

use crate::Error;
use crate::model::blocks::{Activation, Attend, Context, Heads, LayerNorm, Mlp, Scores, causal_mask};
use crate::model::{Config, Description, Footprint, Positions, When};
use crate::step::{Architecture, Linear, Loader, Network, Pass, Transformer};
use crate::tensor::{Kind, Tensor};

#[derive(Clone, Copy, Debug)]
struct Spec {
    vocabulary: u64,
    positions: u64,
    hidden: u64,
    inner: u64,
    layers: usize,
    heads: Heads,
    activation: Activation,
    scores: Scores,
    embedding_dropout: f64,
    attention_dropout: f64,
    residual_dropout: f64,
    tied: bool,
}

pub(super) fn gpt2(config: &Config) -> Result<Description, Error> {
    config.more_if_true("add_cross_attention", When::Always)?;
    // transformers also takes these fields under the names that other families use.
    let either = |own, usual| if config.get(usual).is_some() { usual } else { own };
    let (hidden, heads) =
        (config.size(either("n_embd", "hidden_size"))?, either("n_head", "num_attention_heads"));
    let spec = Spec {
        vocabulary: config.size_or("vocab_size", 50_257)?,
        positions: config.size_or(either("n_positions", "max_position_embeddings"), 1024)?,
        hidden,
        inner: config.optional_size("n_inner")?.unwrap_or(4 * hidden),
        layers: config.layers(either("n_layer", "num_hidden_layers"))?,
        heads: Heads::dividing(hidden, config.size_or(heads, 12)?, heads)?,
        activation: Activation::read(config, "activation_function", "gelu_new")?,
        scores: if config.flag("reorder_and_upcast_attn", false)? { Scores::Upcast } else { Scores::Narrow },
        embedding_dropout: config.share("embd_pdrop", 0.1)?,
        attention_dropout: config.share("attn_pdrop", 0.1)?,
        residual_dropout: config.share("resid_pdrop", 0.1)?,
        tied: config.flag("tie_word_embeddings", true)?,
    };
    let footprint = Footprint::plain(spec.layers, spec.heads, [spec.vocabulary, spec.hidden, spec.inner]);
    Ok(Description::new(Positions::Learned(spec.positions), footprint, spec))
}

struct Gpt2 {
    spec: Spec,
    wte: Tensor,
    wpe: Tensor,
    blocks: Vec<Rc<Block>>,
    ln_f: LayerNorm,
    lm_head: Linear,
}

impl Architecture for Spec {
    fn load(&self, loader: &mut Loader) -> Box<dyn Network> {
        let wte = loader.weight(&[self.vocabulary, self.hidden]);
        Box::new(Gpt2 {
            spec: *self,
            wpe: loader.weight(&[self.positions, self.hidden]),
            blocks: loader.layers(self.layers, |loader, _| Block::load(loader, *self)),
            ln_f: LayerNorm::load(loader, self.hidden, true),
            lm_head: loader.head(&wte, self.tied),
            wte,
        })
    }
}

impl Transformer for Gpt2 {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let tokens = pass.embedded(self.wte.embedding(&pass.input));
        let positions = self.wpe.embedding(&pass.positions());
        let mut h = &tokens + &positions;
        let mask = causal_mask(pass, None, tokens.dtype());
        h = h.dropout(self.spec.embedding_dropout);
        for (index, block) in self.blocks.iter().cloned().enumerate() {
            let context = Context::new(pass, index, None, &mask);
            h = pass.layer(&h, move |x| block.forward(x, &context));
        }
        self.ln_f.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.lm_head.forward(hidden_states).labelled(Kind::Logits)
    }
}

struct Block {
    spec: Spec,
    ln_1: LayerNorm,
    c_attn: Linear,
    attend: Attend,
    ln_2: LayerNorm,
    mlp: Mlp,
}

impl Block {
    fn load(loader: &mut Loader, spec: Spec) -> Self {
        let Spec { hidden, inner, activation, scores, attention_dropout, .. } = spec;
        Self {
            spec,
            ln_1: LayerNorm::load(loader, hidden, true),
            c_attn: loader.conv1d("attn.c_attn", hidden, 3 * hidden),
            attend: Attend {
                scores,
                dropout: attention_dropout,
                output: loader.conv1d("attn.c_proj", hidden, hidden),
            },
            ln_2: LayerNorm::load(loader, hidden, true),
            mlp: Mlp {
                up: loader.conv1d("mlp.c_fc", hidden, inner),
                activation,
                down: loader.conv1d("mlp.c_proj", inner, hidden),
            },
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let mut h = self.ln_1.forward(x);
        let (attended, _weights) = self.attention(&h, context);
        h = &attended + x;

        let residual = h.clone();
        h = self.ln_2.forward(&h);
        residual + self.mlp.forward(&h).then(|h| h.dropout(self.spec.residual_dropout))
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let [query, key, value] = self.c_attn.forward(x).chunk();
        let [key, value, query] = [key, value, query].map(|x| self.spec.heads.split(&x));
        // The query is a view of all three, and outlives the dropout.
        let (attended, weights) = self.attend.forward([query.clone(), key, value], context);
        (attended.dropout(self.spec.residual_dropout), weights)
    }
}
