//! The head of a decoder.

use crate::choice::Objective;
use crate::nn::{Linear, Scope};
use crate::script::Kind;
use crate::tensor::Tensor;

/// The last layer of a `…ForCausalLM` or a `…ForSequenceClassification`. A bare `…Model` has none.
pub(crate) struct DecoderHead(Option<Linear>);

impl DecoderHead {
    /// `scope` is that of the whole model, and `embeddings` is its table of tokens.
    pub(crate) fn load(scope: &Scope, embeddings: &Tensor, tie_word_embeddings: bool) -> Self {
        let hidden_size = embeddings.columns();
        Self(match scope.head().objective() {
            Objective::NextToken | Objective::EachToken => {
                Some(scope.lm_head("lm_head", embeddings, tie_word_embeddings, None))
            }
            Objective::Class => Some(scope.linear("score", hidden_size, scope.classes(), false)),
            Objective::Span => Some(scope.linear("qa_outputs", hidden_size, 2, true)),
            Objective::Embedding | Objective::Maps => None,
        })
    }

    pub(crate) fn forward(&self, hidden_states: &Tensor) -> Tensor {
        let output =
            self.0.as_ref().map_or_else(|| hidden_states.clone(), |head| head.forward(hidden_states));
        output.labelled(Kind::Logits)
    }
}
