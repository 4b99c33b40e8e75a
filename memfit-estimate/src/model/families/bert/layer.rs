//! `BertLayer`, and DistilBERT's `TransformerBlock`, which has the same weights under other names.

use super::config::{BertConfig, Variant};
use crate::model::blocks::{Attend, Context, LayerNorm, Mlp, Scores};
use crate::nn::{Linear, Scope};
use crate::tensor::Tensor;

struct Names {
    qkv: [&'static str; 3],
    attention_output: &'static str,
    attention_norm: &'static str,
    fc1: &'static str,
    fc2: &'static str,
    output_norm: &'static str,
}

const BERT: Names = Names {
    qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    fc1: "intermediate.dense",
    fc2: "output.dense",
    output_norm: "output.LayerNorm",
};
const DISTILBERT: Names = Names {
    qkv: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    fc1: "ffn.lin1",
    fc2: "ffn.lin2",
    output_norm: "output_layer_norm",
};

pub(super) struct Layer {
    config: BertConfig,
    qkv: [Linear; 3],
    attend: Attend,
    attention_norm: LayerNorm,
    mlp: Mlp,
    output_norm: LayerNorm,
}

impl Layer {
    pub(super) fn load(scope: &Scope, config: BertConfig) -> Self {
        let BertConfig { hidden_size, intermediate_size, .. } = config;
        let names = match config.variant {
            Variant::Bert | Variant::Roberta => BERT,
            Variant::DistilBert => DISTILBERT,
        };
        Self {
            config,
            qkv: names.qkv.map(|name| scope.linear(name, hidden_size, hidden_size, true)),
            attend: Attend {
                scores: Scores::Softmax,
                dropout: config.attention_dropout,
                cache: None,
                o_proj: scope.linear(names.attention_output, hidden_size, hidden_size, true),
            },
            attention_norm: LayerNorm::load(&scope.at(names.attention_norm), hidden_size),
            mlp: Mlp {
                fc1: scope.linear(names.fc1, hidden_size, intermediate_size, true),
                activation: config.activation,
                fc2: scope.linear(names.fc2, intermediate_size, hidden_size, true),
            },
            output_norm: LayerNorm::load(&scope.at(names.output_norm), hidden_size),
        }
    }

    pub(super) fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let qkv = self.qkv.each_ref().map(|projection| self.config.heads.split(&projection.forward(x)));
        match self.config.variant {
            Variant::Bert | Variant::Roberta => self.bert(x, qkv, context),
            Variant::DistilBert => self.distilbert(x, qkv, context),
        }
    }

    fn bert(&self, x: &Tensor, qkv: [Tensor; 3], context: &Context) -> Tensor {
        // `BertSelfOutput` and `BertOutput`, whose input lives until they return.
        let output = |dense: &Linear, norm: &LayerNorm, input: Tensor, residual: &Tensor| {
            let projected = dense.forward(&input).then(|h| h.dropout(self.config.hidden_dropout));
            norm.forward(&(&projected + residual))
        };
        let (attended, _attention_weights) = self.attend.forward_unprojected(qkv, context);
        let attention_output = output(&self.attend.o_proj, &self.attention_norm, attended, x);
        let intermediate = self.mlp.fc1.forward(&attention_output).then(|h| self.mlp.activation.apply(h));
        output(&self.mlp.fc2, &self.output_norm, intermediate, &attention_output)
    }

    fn distilbert(&self, x: &Tensor, qkv: [Tensor; 3], context: &Context) -> Tensor {
        let (mut attention_output, _attention_weights) = self.attend.forward(qkv, context);
        attention_output = self.attention_norm.forward(&(&attention_output + x));
        let ffn_output = self.mlp.forward(&attention_output).then(|h| h.dropout(self.config.hidden_dropout));
        self.output_norm.forward(&(&ffn_output + &attention_output))
    }
}
