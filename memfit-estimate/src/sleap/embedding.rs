//! The head that tells animals apart by a vector for each crop, and its contrastive training.
//! After sleap-nn's `EmbeddingHead` and `EmbeddingLightningModule`.

use super::blocks::{global_max_pool, hidden_layers};
use super::fields::small;
use crate::error::Error;
use crate::model::Config;
use crate::model::vision::Layer;
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pool {
    /// The generalized mean, whose exponent is learnt.
    Gem,
    Max,
    Average,
}

/// `EmbeddingHeadConfig`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Embedding {
    embedding_dim: u64,
    num_fc_layers: u64,
    num_fc_units: u64,
    /// `None` is the generalized mean, unless [`Self::over_pretrained`] says otherwise.
    pool: Option<Pool>,
    normalize: bool,
    pub(super) freeze_backbone: bool,
    /// The width of the layers that only the loss reads, if there are any.
    projection_dim: Option<u64>,
    /// The crops in a step. The sampler decides it, whatever the data loader's `batch_size`.
    pub(super) batch: u64,
}

const GROUPS_PER_BATCH: u64 = 8;
const SAMPLES_PER_GROUP: u64 = 16;
const PROJECTION_DIM: u64 = 128;

impl Default for Embedding {
    fn default() -> Self {
        Self {
            embedding_dim: 128,
            num_fc_layers: 1,
            num_fc_units: 256,
            pool: None,
            normalize: true,
            freeze_backbone: false,
            projection_dim: Some(PROJECTION_DIM),
            batch: GROUPS_PER_BATCH * SAMPLES_PER_GROUP,
        }
    }
}

impl Embedding {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        let default = Self::default();
        let objective = config.part("objective")?;
        let sampler = objective.part("sampler")?;
        let groups = sampler.optional_size("groups_per_batch")?.unwrap_or(GROUPS_PER_BATCH);
        let samples = sampler.optional_size("samples_per_group")?.unwrap_or(SAMPLES_PER_GROUP);
        let loss = objective.part("loss")?.choice("name", &["supcon", "infonce", "triplet"])?;
        let projects = objective.flag("use_projection", true)? && loss != "triplet";
        let projection_dim = objective.optional_size("projection_dim")?.unwrap_or(PROJECTION_DIM);
        let pool = match config.choice("pool", &["gem", "max", "avg"])? {
            "max" => Pool::Max,
            "avg" => Pool::Average,
            _ => Pool::Gem,
        };
        let has_hidden_layers = config.count_or("num_fc_layers", 1)? > 0;
        Ok(Self {
            embedding_dim: config.optional_size("embedding_dim")?.unwrap_or(default.embedding_dim),
            num_fc_layers: if has_hidden_layers {
                small(config, "num_fc_layers", default.num_fc_layers)?
            } else {
                0
            },
            num_fc_units: config.optional_size("num_fc_units")?.unwrap_or(default.num_fc_units),
            pool: config.get("pool").map(|_| pool),
            normalize: config.flag("normalize", default.normalize)?,
            freeze_backbone: config.flag("freeze_backbone", default.freeze_backbone)?,
            projection_dim: projects.then_some(projection_dim),
            batch: groups.saturating_mul(samples),
        })
    }

    /// This head on a pretrained encoder. Unless the config chooses, it averages the features of a frozen one.
    pub(super) fn over_pretrained(self, is_frozen: bool) -> Self {
        let averages = is_frozen || self.freeze_backbone;
        Self { pool: self.pool.or(averages.then_some(Pool::Average)), ..self }
    }

    pub(super) fn head(self) -> Layer {
        let pool = match self.pool {
            Some(Pool::Gem) | None => generalized_mean(),
            Some(Pool::Max) => global_max_pool(),
            Some(Pool::Average) => Layer::average_pool(1),
        };
        let hidden = hidden_layers(self.num_fc_layers, self.num_fc_units);
        let layers = [pool, Layer::flatten(), hidden, Layer::linear(self.embedding_dim)];
        Layer::sequence(layers.into_iter().chain(self.normalize.then(|| Layer::function(Tensor::normalize))))
    }

    /// The layers between the embedding and the loss, and the width that they read.
    pub(super) fn projection(self) -> (Layer, u64) {
        let layers = self
            .projection_dim
            .into_iter()
            .flat_map(|width| [Layer::linear(width), Layer::relu_in_place(), Layer::linear(width)]);
        (Layer::sequence(layers.chain([Layer::function(Tensor::normalize)])), self.embedding_dim)
    }
}

fn generalized_mean() -> Layer {
    Layer::new(|scope, _| {
        let exponent = scope.parameter("p", &[1]);
        move |x: &Tensor| {
            let powers = x.clamp().then(|x| x.pow_tensor(&exponent));
            powers.adaptive_avg_pool2d(1).pow_tensor(&exponent)
        }
    })
}

/// Two augmented views of each crop, each with its mask.
pub(super) fn batch(images: &Tensor) -> Vec<Tensor> {
    let [batch, _, height, width] = images.dims();
    let view = || [images.empty_like(), images.new_empty(&[batch, 1, height, width])];
    view().into_iter().chain(view()).collect()
}

/// Both views as one batch, with each crop brought to a mean of 0 and a deviation of 1.
pub(super) fn input(batch: &[Tensor]) -> Tensor {
    let standardized = |view: &[Tensor]| {
        let weights = view[1].empty_like();
        drop(&view[0] * &weights);
        drop((&view[0] + Scalar).then(Tensor::pow) * &weights);
        (&view[0] + Scalar) * Scalar
    };
    Tensor::cat(&[&standardized(&batch[..2]), &standardized(&batch[2..])], 0)
}

/// The supervised contrastive loss. InfoNCE and the triplet loss also keep a few matrices with an entry for each pair.
pub(super) fn loss(projections: &Tensor) -> Tensor {
    let [count, _] = projections.dims();
    let pairs = || Tensor::empty(projections.device(), &[count, count], DType::Bool);
    let [positives, negatives] = [pairs(), pairs()];
    let similarities = projections.matmul_2d(&projections.t(), None) * Scalar + Scalar;
    let exponentials = similarities.activation_saving_output() * negatives.to(similarities.dtype());
    let log_probabilities = &similarities + exponentials.sum_keeping(&[count, 1]).log();
    (positives.to(similarities.dtype()) * log_probabilities).sum_keeping(&[])
}
