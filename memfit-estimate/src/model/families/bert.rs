//! BERT, RoBERTa, XLM-RoBERTa and DistilBERT: encoders that normalize after each block.

use std::rc::Rc;

use crate::gap::config_field;
use crate::model::blocks::{
    Activation, Attend, Context, EncoderHead, HeadStyle, Heads, LayerNorm, Scores, padding_mask,
};
use crate::model::{Config, Description, Input, Positions, When};
use crate::step::{Architecture, Linear, Loader, Network, Pass, Transformer};
use crate::tensor::{DType, Tensor};
use crate::{Error, Gap, Head, Part};

const HEADS: [Head; 4] = [Head::MaskedLm, Head::TextClassification, Head::QuestionAnswering, Head::None];
const BERT_NAMES: [&str; 6] = [
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
];
const DISTIL_NAMES: [&str; 6] =
    ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "ffn.lin1", "ffn.lin2"];

#[derive(Clone, Copy, Debug)]
struct Spec {
    style: HeadStyle,
    vocabulary: u64,
    positions: u64,
    /// DistilBERT has none.
    token_types: Option<u64>,
    hidden: u64,
    inner: u64,
    layers: usize,
    heads: Heads,
    activation: Activation,
    attention_dropout: f64,
    dropout: f64,
    tied: bool,
}

pub(super) fn bert(config: &Config) -> Result<Description, Error> {
    read(config, HeadStyle::Bert, 30_522)
}

pub(super) fn roberta(config: &Config) -> Result<Description, Error> {
    read(config, HeadStyle::Roberta, 50_265)
}

pub(super) fn xlm_roberta(config: &Config) -> Result<Description, Error> {
    read(config, HeadStyle::Roberta, 30_522)
}

pub(super) fn distilbert(config: &Config) -> Result<Description, Error> {
    let aliases =
        [("hidden_size", "dim"), ("num_attention_heads", "n_heads"), ("num_hidden_layers", "n_layers")];
    read(&config.with_aliases(&aliases), HeadStyle::Distil, 30_522)
}

fn read(config: &Config, style: HeadStyle, vocabulary: u64) -> Result<Description, Error> {
    let is_distil = style == HeadStyle::Distil;
    if !is_distil {
        config.more_if_true("is_decoder", When::Always)?;
        config.more_if_true("add_cross_attention", When::Always)?;
    }
    if config.count_or("chunk_size_feed_forward", 0)? > 0 {
        // Training saves every chunk, and joins them too.
        let what = config_field("chunk_size_feed_forward");
        config.not_modelled(Gap::either(&what, Part::Activations), When::Training);
        config.not_modelled(Gap::less(&what, Part::Activations), When::NotTraining);
    }
    let field = |usual, distil| if is_distil { distil } else { usual };
    let (hidden, heads) =
        (config.size(field("hidden_size", "dim"))?, field("num_attention_heads", "n_heads"));
    let spec = Spec {
        style,
        vocabulary: config.size_or("vocab_size", vocabulary)?,
        positions: config.size_or("max_position_embeddings", 512)?,
        token_types: (!is_distil).then(|| config.size_or("type_vocab_size", 2)).transpose()?,
        hidden,
        inner: config.size(field("intermediate_size", "hidden_dim"))?,
        layers: config.layers(field("num_hidden_layers", "n_layers"))?,
        heads: Heads::dividing(hidden, config.size_or(heads, 12)?, heads)?,
        activation: Activation::read(config, field("hidden_act", "activation"), "gelu")?,
        attention_dropout: config.share(field("attention_probs_dropout_prob", "attention_dropout"), 0.1)?,
        dropout: config.share(field("hidden_dropout_prob", "dropout"), 0.1)?,
        tied: config.flag("tie_word_embeddings", true)?,
    };
    // RoBERTa's positions start after that of its padding.
    let unused = if style == HeadStyle::Roberta { 2 } else { 0 };
    Ok(Description::encoder(
        Input::Tokens(Positions::Learned(spec.positions.saturating_sub(unused))),
        &HEADS,
        spec,
    ))
}

struct Encoder {
    spec: Spec,
    words: Tensor,
    positions: Tensor,
    token_types: Option<Tensor>,
    norm: LayerNorm,
    _indices: Vec<Tensor>,
    layers: Vec<Rc<Layer>>,
    head: EncoderHead,
}

impl Architecture for Spec {
    fn load(&self, loader: &mut Loader) -> Box<dyn Network> {
        let words = loader.weight(&[self.vocabulary, self.hidden]);
        // RoBERTa registers its positions last.
        let early = (self.style != HeadStyle::Roberta).then(|| loader.weight(&[self.positions, self.hidden]));
        Box::new(Encoder {
            spec: *self,
            token_types: self.token_types.map(|count| loader.weight(&[count, self.hidden])),
            norm: LayerNorm::load(loader, self.hidden, true),
            positions: early.unwrap_or_else(|| loader.weight(&[self.positions, self.hidden])),
            _indices: (0..1 + self.token_types.iter().len())
                .map(|_| loader.buffer_of(&[self.positions], DType::I64))
                .collect(),
            layers: loader.layers(self.layers, |loader, _| Layer::load(loader, *self)),
            head: EncoderHead::load(loader, self.style, &words, self.tied, self.activation, self.dropout),
            words,
        })
    }
}

impl Encoder {
    fn embeddings(&self, pass: &Pass) -> Tensor {
        // RoBERTa counts each sequence's own tokens, so as to skip its padding.
        let places =
            if self.spec.style == HeadStyle::Roberta { pass.input.empty_like() } else { pass.positions() };
        let words = pass.embedded(self.words.embedding(&pass.input));
        let types = self
            .token_types
            .as_ref()
            .map(|table| table.embedding(&places.empty_like().expand(pass.input.shape())));
        let mut h = types.as_ref().map_or_else(|| words.clone(), |types| &words + types);
        let positions = self.positions.embedding(&places);
        h = h + &positions;
        h = self.norm.forward(&h);
        h.dropout(self.spec.dropout)
    }
}

impl Transformer for Encoder {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let embeddings = self.embeddings(pass);
        let mask = padding_mask(pass, pass.input.width(), embeddings.dtype());
        let mut h = embeddings.clone();
        for (index, layer) in self.layers.iter().cloned().enumerate() {
            let context = Context::new(pass, index, None, &mask).bidirectional();
            h = pass.layer(&h, move |x| layer.forward(x, &context));
        }
        h
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.head.forward(hidden_states)
    }
}

struct Layer {
    spec: Spec,
    qkv: [Linear; 3],
    attend: Attend,
    after_attention: LayerNorm,
    up: Linear,
    down: Linear,
    after_mlp: LayerNorm,
}

impl Layer {
    fn load(loader: &mut Loader, spec: Spec) -> Self {
        let Spec { hidden, inner, .. } = spec;
        let [query, key, value, output, up, down] =
            if spec.style == HeadStyle::Distil { DISTIL_NAMES } else { BERT_NAMES };
        Self {
            spec,
            qkv: [query, key, value].map(|name| loader.linear(name, hidden, hidden, true)),
            attend: Attend {
                scores: Scores::Natural,
                dropout: spec.attention_dropout,
                output: loader.linear(output, hidden, hidden, true),
            },
            after_attention: LayerNorm::load(loader, hidden, true),
            up: loader.linear(up, hidden, inner, true),
            down: loader.linear(down, inner, hidden, true),
            after_mlp: LayerNorm::load(loader, hidden, true),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let Spec { heads, activation, dropout, style, .. } = self.spec;
        let qkv = self.qkv.each_ref().map(|linear| heads.split(&linear.forward(x)));
        if style == HeadStyle::Distil {
            let (mut attended, _weights) = self.attend.forward(qkv, context);
            attended = self.after_attention.forward(&(&attended + x));
            let h = self
                .up
                .forward(&attended)
                .then(|h| activation.apply(h))
                .then(|h| self.down.forward(h))
                .then(|h| h.dropout(dropout));
            return self.after_mlp.forward(&(&h + &attended));
        }
        let output = |linear: &Linear, norm: &LayerNorm, h: Tensor, residual: &Tensor| {
            let projected = linear.forward(&h).then(|h| h.dropout(dropout));
            norm.forward(&(&projected + residual))
        };
        let (mixed, _weights) = self.attend.mix(qkv, context);
        let attended = output(&self.attend.output, &self.after_attention, mixed, x);
        output(
            &self.down,
            &self.after_mlp,
            self.up.forward(&attended).then(|h| activation.apply(h)),
            &attended,
        )
    }
}
