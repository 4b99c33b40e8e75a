//! T5 and Flan-T5: an encoder and a decoder, whose attention has a learned bias for each pair of tokens.

use std::rc::Rc;

use crate::model::blocks::{
    Activation, Attend, Context, Heads, RmsNorm, RmsStyle, Scores, causal_mask, padding_mask,
};
use crate::model::{Config, Description, Footprint, Input, Positions};
use crate::step::{Architecture, Caching, Linear, Loader, Network, Pass, Transformer};
use crate::tensor::{DType, Kind, Number, Tensor};
use crate::{Error, Head};

#[derive(Clone, Copy, Debug)]
struct Spec {
    vocabulary: u64,
    hidden: u64,
    inner: u64,
    /// Of the encoder and of the decoder.
    layers: [usize; 2],
    heads: Heads,
    buckets: u64,
    activation: Activation,
    is_gated: bool,
    dropout: f64,
    tied: bool,
}

pub(super) fn t5(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[
        ("hidden_size", "d_model"),
        ("num_attention_heads", "num_heads"),
        ("head_dim", "d_kv"),
    ]);
    let (count, layers) = (config.size_or("num_heads", 8)?, config.layers("num_layers")?);
    let kind = config.text("feed_forward_proj")?.unwrap_or("relu");
    // These follow from that, unless the config states them too.
    let activation = if kind == "gated-gelu" { "gelu_new" } else { kind.trim_start_matches("gated-") };
    let activation = match config.text("dense_act_fn")? {
        Some(own) => Activation::named(config, "dense_act_fn", own)?,
        None => Activation::named(config, "feed_forward_proj", activation)?,
    };
    let spec = Spec {
        vocabulary: config.size_or("vocab_size", 32_128)?,
        hidden: config.size("d_model")?,
        inner: config.size("d_ff")?,
        layers: [
            // The decoder's depth is settled before this second name is looked at.
            config.get("num_hidden_layers").map_or(Ok(layers), |_| config.layers("num_hidden_layers"))?,
            config.get("num_decoder_layers").map_or(Ok(layers), |_| config.layers("num_decoder_layers"))?,
        ],
        heads: Heads { count, kv_count: count, width: config.size_or("d_kv", 64)? },
        buckets: config.optional_size("relative_attention_num_buckets")?.unwrap_or(32),
        activation,
        is_gated: config.flag("is_gated_act", kind.starts_with("gated-"))?,
        dropout: config.share("dropout_rate", 0.1)?,
        // transformers 5 saves every T5 as tied. Only the second field still shows a head of its own.
        tied: config.flag("tie_word_embeddings", true)? && config.flag("scale_decoder_outputs", true)?,
    };
    let description = Description::encoder(Input::Tokens(Positions::Relative), &[Head::Seq2SeqLm], spec);
    // Each layer of the decoder keeps its own keys, and those of a source that is taken to be as long.
    let footprint =
        Footprint::plain(2 * spec.layers[1], spec.heads, [spec.vocabulary, spec.hidden, spec.inner]);
    Ok(Description {
        caching: Caching::On,
        footprint: Some(footprint),
        has_flash: false,
        kept_in_fp32: Some("wo"),
        ..description
    })
}

struct T5 {
    spec: Spec,
    shared: Tensor,
    stacks: [Stack; 2],
    lm_head: Linear,
}

struct Stack {
    blocks: Vec<Rc<Block>>,
    norm: RmsNorm,
}

impl Architecture for Spec {
    fn load(&self, loader: &mut Loader) -> Box<dyn Network> {
        let shared = loader.weight(&[self.vocabulary, self.hidden]);
        let stacks = [0, 1].map(|side| Stack {
            blocks: loader
                .layers(self.layers[side], |loader, index| Block::load(loader, *self, side == 1, index == 0)),
            norm: RmsNorm::load(loader, self.hidden, RmsStyle::T5),
        });
        Box::new(T5 { spec: *self, stacks, lm_head: loader.head(&shared, self.tied), shared })
    }
}

impl T5 {
    /// The encoder, or with `source` the decoder.
    fn run(&self, pass: &Pass, source: Option<&Tensor>) -> Tensor {
        let (stack, queries) = (&self.stacks[usize::from(source.is_some())], pass.input.width());
        let embeddings = pass.embedded(self.shared.embedding(&pass.input));
        let dtype = embeddings.dtype();
        let (mask, source_mask) = match source {
            None => (padding_mask(pass, queries, dtype), None),
            Some(source) => (
                causal_mask(&pass.without_padding(), None, dtype),
                padding_mask(pass, source.shape()[1], dtype),
            ),
        };
        let mut h = embeddings.dropout(self.spec.dropout);
        // The first block makes the biases, and the others use them too.
        let biases = Rc::new([(); 2].map(|()| std::cell::OnceCell::new()));
        for (index, block) in stack.blocks.iter().cloned().enumerate() {
            let own = Context::new(pass, index, None, &mask);
            let own = if source.is_some() { own } else { own.bidirectional().without_cache() };
            let cross = source.map(|source| {
                (source.clone(), Context::across(pass, index, source.shape()[1], &source_mask))
            });
            let (biases, keys) = (biases.clone(), if source.is_some() { pass.keys(None) } else { queries });
            h = pass.layer(&h, move |x| block.forward(x, keys, &own, cross.as_ref(), &biases));
        }
        h = stack.norm.forward(&h);
        h.dropout(self.spec.dropout)
    }
}

impl Transformer for T5 {
    fn encode(&self, pass: &Pass) -> Option<Tensor> {
        Some(self.run(pass, None))
    }

    fn hidden_states(&self, pass: &Pass) -> Tensor {
        self.run(pass, pass.source().as_ref())
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        let scaled = if self.spec.tied { hidden_states * Number } else { hidden_states.clone() };
        self.lm_head.forward(&scaled).labelled(Kind::Logits)
    }
}

struct Attention {
    qkv: [Linear; 3],
    attend: Attend,
    /// Only in a stack's first block.
    relative_bias: Option<Tensor>,
    norm: RmsNorm,
}

struct Block {
    spec: Spec,
    own: Attention,
    cross: Option<Attention>,
    wi: Vec<Linear>,
    wo: Linear,
    norm: RmsNorm,
}

impl Block {
    fn load(loader: &mut Loader, spec: Spec, is_decoder: bool, is_first: bool) -> Self {
        let Spec { hidden, inner, heads, dropout, .. } = spec;
        let width = heads.count * heads.width;
        let mut attention = |has_bias: bool| Attention {
            qkv: ["q", "k", "v"].map(|name| loader.linear(name, hidden, width, false)),
            attend: Attend {
                scores: Scores::Natural,
                dropout,
                output: loader.linear("o", width, hidden, false),
            },
            relative_bias: has_bias.then(|| loader.weight(&[spec.buckets, heads.count])),
            norm: RmsNorm::load(loader, hidden, RmsStyle::T5),
        };
        let names: &[&str] = if spec.is_gated { &["wi_0", "wi_1"] } else { &["wi"] };
        Self {
            spec,
            own: attention(is_first),
            cross: is_decoder.then(|| attention(false)),
            wi: names.iter().map(|name| loader.linear(name, hidden, inner, false)).collect(),
            wo: loader.linear("wo", inner, hidden, false),
            norm: RmsNorm::load(loader, hidden, RmsStyle::T5),
        }
    }

    fn forward(
        &self,
        x: &Tensor,
        keys: u64,
        own: &Context,
        cross: Option<&(Tensor, Context)>,
        biases: &[std::cell::OnceCell<Tensor>; 2],
    ) -> Tensor {
        // The first block makes them anew when checkpointing runs it again.
        let shared = |which: usize, make: &dyn Fn() -> Tensor| match biases[which].get() {
            Some(_) if self.own.relative_bias.is_some() => make(),
            _ => biases[which].get_or_init(make).clone(),
        };
        let (mut h, _weights) =
            self.attention(&self.own, x, None, own, |query| shared(0, &|| self.bias(query, keys)));
        h = h.then(clamp_fp16);
        if let (Some(attention), Some((source, context))) = (&self.cross, cross) {
            let zeros = |query: &Tensor| {
                context.leaf(query.new_empty(&[1, self.spec.heads.count, x.shape()[1], source.shape()[1]]))
            };
            h = self
                .attention(attention, &h, Some(source), context, |query| shared(1, &|| zeros(query)))
                .0
                .then(clamp_fp16);
        }
        let mut forwarded = self.norm.forward(&h);
        forwarded = self.mlp(&forwarded);
        let result = &h + forwarded.dropout(self.spec.dropout);
        drop((forwarded, h));
        result.then(clamp_fp16)
    }

    fn attention(
        &self,
        part: &Attention,
        x: &Tensor,
        source: Option<&Tensor>,
        context: &Context,
        bias: impl FnOnce(&Tensor) -> Tensor,
    ) -> (Tensor, Option<Tensor>) {
        let normed = part.norm.forward(x);
        let project = |which: usize, x: &Tensor| self.spec.heads.split(&part.qkv[which].forward(x));
        let query = project(0, &normed);
        let [key, value] = context.cached(|| [1, 2].map(|which| project(which, source.unwrap_or(&normed))));
        let bias = bias(&query);
        let (attended, weights) = part.attend.forward([query, key, value], &context.biased(&bias));
        (x + attended.dropout(self.spec.dropout), weights)
    }

    /// `[1, heads, queries, keys]`, by the bucket of each pair's distance.
    fn bias(&self, query: &Tensor, keys: u64) -> Tensor {
        let ([_, heads, queries, _], device) = (query.dims(), query.device());
        let [_distances, buckets] = [(); 2].map(|()| Tensor::empty(device, &[queries, keys], DType::I64));
        drop([(); 4].map(|()| buckets.empty_like()));
        let table = self.own.relative_bias.as_ref();
        let values =
            table.map_or_else(|| query.new_empty(&[queries, keys, heads]), |table| table.embedding(&buckets));
        values.permute(&[2, 0, 1]).reshape(&[1, heads, queries, keys])
    }

    fn mlp(&self, x: &Tensor) -> Tensor {
        let activated = self.wi[0].forward(x).then(|h| self.spec.activation.apply(h));
        let linear = self.wi.get(1).map(|wi| wi.forward(x));
        let (mut h, _kept) = match &linear {
            Some(linear) => (&activated * linear, Some(activated)),
            None => (activated, None),
        };
        h = h.dropout(self.spec.dropout);
        // Under autocast this widens what the product is about to narrow again.
        h = h.to(self.norm.dtype());
        self.wo.forward(&h)
    }
}

fn clamp_fp16(x: &Tensor) -> Tensor {
    if x.dtype() == DType::F16 { x.activation_saving_input() } else { x.clone() }
}
