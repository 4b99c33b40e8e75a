//! The heads of BERT and its relatives. They differ in their names, and in which of them the model's pooler serves.

use super::config::{BertConfig, Variant};
use crate::choice::Objective;
use crate::model::blocks::{Activation, LayerNorm};
use crate::nn::{Linear, Scope};
use crate::script::Kind;
use crate::tensor::Tensor;

pub(super) enum EncoderHead {
    MaskedLm {
        transform: Linear,
        activation: Activation,
        norm: LayerNorm,
        decoder: Linear,
    },
    /// From the first token.
    Classifier {
        pooler: Linear,
        dropout: f64,
        classifier: Linear,
    },
    QuestionAnswering(Linear),
    /// The bare model's pooler, whose result nothing trains on.
    Pooler(Linear),
    Absent,
}

impl EncoderHead {
    /// `scope` is that of the whole model.
    pub(super) fn load(scope: &Scope, config: &BertConfig, word_embeddings: &Tensor) -> Self {
        let hidden_size = config.hidden_size;
        let dense = |scope: &Scope, name| scope.linear(name, hidden_size, hidden_size, true);
        let model_pooler = || dense(&scope.base_model(), "pooler.dense");
        match scope.head().objective() {
            Objective::NextToken | Objective::EachToken => Self::masked_lm(scope, config, word_embeddings),
            Objective::Class => {
                let (pooler, classifier) = match config.variant {
                    Variant::Bert => (model_pooler(), "classifier"),
                    Variant::Roberta => (dense(scope, "classifier.dense"), "classifier.out_proj"),
                    Variant::DistilBert => (dense(scope, "pre_classifier"), "classifier"),
                };
                let classifier = scope.linear(classifier, hidden_size, scope.classes(), true);
                Self::Classifier { pooler, dropout: config.hidden_dropout, classifier }
            }
            Objective::Span => Self::QuestionAnswering(scope.linear("qa_outputs", hidden_size, 2, true)),
            Objective::Embedding | Objective::Maps => match config.variant {
                Variant::Bert | Variant::Roberta => Self::Pooler(model_pooler()),
                Variant::DistilBert => Self::Absent,
            },
        }
    }

    fn masked_lm(scope: &Scope, config: &BertConfig, word_embeddings: &Tensor) -> Self {
        let BertConfig { hidden_size, tie_word_embeddings: tied, .. } = *config;
        let (head, [transform, norm, decoder]) = match config.variant {
            Variant::Bert => {
                (scope.at("cls.predictions"), ["transform.dense", "transform.LayerNorm", "decoder"])
            }
            Variant::Roberta => (scope.at("lm_head"), ["dense", "layer_norm", "decoder"]),
            Variant::DistilBert => {
                (scope.clone(), ["vocab_transform", "vocab_layer_norm", "vocab_projector"])
            }
        };
        // BERT and RoBERTa have a bias beside their decoder. It is the decoder's if that is tied, and otherwise unused.
        let has_outer_bias = config.variant != Variant::DistilBert;
        let bias = if has_outer_bias && tied { "bias".to_owned() } else { format!("{decoder}.bias") };
        let masked_lm = Self::MaskedLm {
            transform: head.linear(transform, hidden_size, hidden_size, true),
            activation: config.activation,
            norm: LayerNorm::load(&head.at(norm), hidden_size),
            decoder: head.lm_head(decoder, word_embeddings, tied, Some(&bias)),
        };
        if has_outer_bias && !tied {
            let _unused = head.parameter("bias", &[config.vocab_size]);
        }
        masked_lm
    }

    pub(super) fn forward(&self, x: &Tensor) -> Tensor {
        let pool = |pooler: &Linear| pooler.forward(&x.select(1)).then(Tensor::tanh);
        match self {
            Self::MaskedLm { transform, activation, norm, decoder } => {
                let mut h = transform.forward(x);
                h = activation.apply(&h);
                h = norm.forward(&h);
                decoder.forward(&h).labelled(Kind::Logits)
            }
            Self::Classifier { pooler, dropout, classifier } => {
                let pooled = pool(pooler).then(|h| h.dropout(*dropout));
                classifier.forward(&pooled).labelled(Kind::Logits)
            }
            Self::QuestionAnswering(qa_outputs) => qa_outputs.forward(x).labelled(Kind::Logits),
            Self::Pooler(pooler) => {
                let _pooler_output = pool(pooler);
                x.clone()
            }
            Self::Absent => x.clone(),
        }
    }
}
