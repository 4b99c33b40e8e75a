//! T5 and Flan-T5 (`modeling_t5.py`): an encoder and a decoder, whose attention has a learned bias for each pair of
//! tokens.

mod block;
mod config;

use std::rc::Rc;

use self::block::{Block, BlockInputs, PositionBiases};
use self::config::T5Config;
use crate::choice::Head;
use crate::error::Error;
use crate::model::blocks::{Context, DecoderHead, RmsNorm, RmsNormKind, padding_mask, unpadded_causal_mask};
use crate::model::config::Config;
use crate::model::description::{Caching, Description};
use crate::model::positions::Positions;
use crate::nn::{Architecture, Network, Pass, Scope, Span, Transformer};
use crate::tensor::{Scalar, Tensor};

pub(super) fn t5(config: &Config) -> Result<Description, Error> {
    Ok(Description {
        text: Some(Positions::Relative),
        caching: Caching::On,
        has_flash: false,
        kept_in_fp32: Some("wo"),
        ..Description::transformer(&[Head::Seq2SeqLm], T5Config::read(config)?)
    })
}

struct T5 {
    config: T5Config,
    shared: Tensor,
    encoder: T5Stack,
    decoder: T5Stack,
    head: DecoderHead,
}

struct T5Stack {
    blocks: Vec<Rc<Block>>,
    final_layer_norm: RmsNorm,
}

impl Architecture for T5Config {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let stack = |name, depth, is_decoder| {
            let stack = scope.at(name);
            T5Stack {
                blocks: stack
                    .layers("block", depth, |scope, index| Block::load(scope, *self, is_decoder, index)),
                final_layer_norm: RmsNorm::load(
                    &stack.at("final_layer_norm"),
                    self.d_model,
                    RmsNormKind::Fp32Variance,
                ),
            }
        };
        scope.declare_vocabulary(self.vocab_size, self.d_model);
        let shared = scope.embedding("shared", self.vocab_size, self.d_model);
        Box::new(T5 {
            config: *self,
            encoder: stack("encoder", self.num_layers, false),
            decoder: stack("decoder", self.num_decoder_layers, true),
            head: DecoderHead::load(scope, &shared, self.tie_word_embeddings),
            shared,
        })
    }
}

impl T5 {
    fn embed(&self, pass: &Pass) -> Tensor {
        pass.input_embeddings(self.shared.embedding(&pass.inputs.input_ids))
    }

    fn run(&self, stack: &T5Stack, pass: &Pass, inputs_embeds: &Tensor, inputs: &BlockInputs) -> Tensor {
        let mut h = inputs_embeds.dropout(self.config.dropout_rate);
        for block in &stack.blocks {
            let inputs = inputs.clone();
            h = pass.layer(block, &h, move |block, x| block.forward(x, &inputs));
        }
        h = stack.final_layer_norm.forward(&h);
        h.dropout(self.config.dropout_rate)
    }
}

impl Transformer for T5 {
    fn encode(&self, pass: &Pass) -> Option<Tensor> {
        let inputs_embeds = self.embed(pass);
        let key_length = pass.inputs.input_ids.columns();
        let mask = padding_mask(pass, key_length, inputs_embeds.dtype());
        let inputs = BlockInputs {
            context: Context::bidirectional(pass, mask.as_ref()),
            key_length,
            encoder: None,
            position_biases: Rc::new(PositionBiases::default()),
            checkpointing: pass.checkpointing.is_some(),
        };
        Some(self.run(&self.encoder, pass, &inputs_embeds, &inputs))
    }

    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let inputs_embeds = self.embed(pass);
        let dtype = inputs_embeds.dtype();
        let mask = unpadded_causal_mask(pass, dtype);
        let encoder = pass.encoder_output().map(|output| {
            let mask = padding_mask(pass, output.shape()[1], dtype);
            (output, Context::bidirectional(pass, mask.as_ref()))
        });
        let inputs = BlockInputs {
            context: Context::causal(pass, mask.as_ref()),
            key_length: pass.kv_length(Span::Full),
            encoder,
            position_biases: Rc::new(PositionBiases::default()),
            checkpointing: pass.checkpointing.is_some(),
        };
        self.run(&self.decoder, pass, &inputs_embeds, &inputs)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        let scaled =
            if self.config.tie_word_embeddings { hidden_states * Scalar } else { hidden_states.clone() };
        self.head.forward(&scaled)
    }
}
