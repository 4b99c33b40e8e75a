//! What a decoder needs of an encoder for images, and how its results get among the tokens.

use std::fmt::Debug;

use crate::nn::{Encoder, Pass, Scope};
use crate::tensor::{DType, Tensor};

/// An encoder for images, with whatever projects its results to the language model's width.
pub(in crate::model) trait Tower: Debug + Send + Sync {
    /// Makes its weights under the scope of the whole `model`.
    fn load(&self, model: &Scope) -> LoadedTower;

    /// How many layers it has, each of which it runs through [`Pass::layer`].
    fn depth(&self) -> usize;

    /// `None` if it takes no images.
    fn encoder(&self) -> Option<Encoder>;
}

/// Reads the pass's `pixel_values`. `None` from one that has only an encoder for sound.
pub(in crate::model) type LoadedTower = Box<dyn Fn(&Pass) -> Option<ImageFeatures>>;

pub(in crate::model) struct ImageFeatures {
    /// `[tokens, hidden]`, for all images together.
    pub(in crate::model) embeds: Tensor,
    /// More of the same, which are added after each of the decoder's first layers.
    pub(in crate::model) deepstack: Vec<Tensor>,
    /// What else the tower returns, such as its last hidden state.
    pub(in crate::model) others: Vec<Tensor>,
    /// Whether it returns each image's features apart, so that they are joined in a copy.
    pub(in crate::model) is_split: bool,
}

impl ImageFeatures {
    pub(in crate::model) fn new(embeds: Tensor, last_hidden_state: Tensor) -> Self {
        Self { embeds, deepstack: Vec::new(), others: vec![last_hidden_state], is_split: true }
    }

    /// As the decoder reads them. The tower's own results stay in the model's output.
    pub(super) fn joined(self, pass: &Pass, dtype: DType) -> (Tensor, Vec<Tensor>) {
        let join = |features: &Tensor| match self.is_split {
            true => Tensor::cat_all(&features.split(features.rows()), 0),
            false => features.clone(),
        };
        let joined =
            (join(&self.embeds).then(|embeds| embeds.to(dtype)), self.deepstack.iter().map(join).collect());
        pass.return_too(self.others.into_iter().chain(self.deepstack).chain([self.embeds]));
        joined
    }
}

/// Qwen3-VL's `_deepstack_process`.
pub(super) fn add_deepstack(hidden_states: &Tensor, features: &Tensor) -> Tensor {
    let features = features.to(hidden_states.dtype());
    let copy = hidden_states.copy();
    let positions = Tensor::empty(features.device(), &[features.rows()], DType::I64);
    let sum = copy.flatten_rows().index_rows(&positions) + &features;
    copy.assign_part(&sum)
}
