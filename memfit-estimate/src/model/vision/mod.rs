//! Describe an image network of your own, from the layers that the built-in ones are made of.
//!
//! ```
//! use memfit_estimate::vision::{self, Layer};
//! use memfit_estimate::{Budget, Gpu, Job, estimate};
//!
//! let block = |width| Layer::sequence([Layer::conv(width, 3).into(), Layer::batch_norm(), Layer::relu()]);
//! let layers = [block(32), Layer::max_pool(2), block(64), Layer::average_pool(1), Layer::flatten(), Layer::classifier()];
//! let model = vision::classifier(3, 10, Layer::sequence(layers))?;
//! let job = Job::train().batch(64).image([32, 32]);
//! assert!(estimate(&model, &job, &Budget::new(Gpu::unlimited()))?.peak_allocated_bytes > 20 << 20);
//! # Ok::<(), memfit_estimate::Error>(())
//! ```
//!
//! A layer takes as many channels as the one before it gives. `examples/unet.rs` has skip connections.

pub(crate) mod backbone;
mod conv;
pub(crate) mod convnext;
mod layer;
mod mobile;
mod network;
pub(super) mod resnet;
mod stage;
pub(crate) mod swin;
mod vgg;

pub use conv::Conv;
pub use layer::Layer;
pub(crate) use stage::Stage;

use self::network::describe;
use super::Model;
use super::description::Description;
use crate::choice::Head;
use crate::error::Error;
use crate::suggest::plain;

/// A network that ends in [`Layer::classifier`], and is trained with cross entropy.
///
/// # Errors
/// If a size is 0 or absurd, or the layers do not go together.
pub fn classifier(channels: u64, classes: u64, layers: Layer) -> Result<Model, Error> {
    let description = Description { classes, ..describe(channels, layers, Head::ImageClassification) };
    Model::described("custom", description)
}

/// A network whose output is trained towards a target of its own shape, with a mean squared error.
///
/// # Errors
/// As [`classifier`].
pub fn regressor(channels: u64, layers: Layer) -> Result<Model, Error> {
    Model::described("custom", describe(channels, layers, Head::Maps))
}

/// Each of torchvision's networks that is supported: its name, its family, and how to make it.
fn catalogue() -> impl Iterator<Item = (String, &'static str, Layer)> {
    let families = [
        ("resnet", resnet::all()),
        ("vgg", vgg::all()),
        ("mobilenet", mobile::mobilenets()),
        ("efficientnet", mobile::efficientnets()),
        ("convnext", convnext::all()),
        ("swin", swin::all()),
    ];
    families
        .into_iter()
        .flat_map(|(family, all)| all.into_iter().map(move |(name, layers)| (name, family, layers)))
}

/// The family and the description of one of them.
pub(super) fn torchvision(name: &str) -> Option<(&'static str, Description)> {
    let (_, family, layers) = catalogue().find(|(known, ..)| plain(known) == plain(name))?;
    Some((family, describe(3, layers, Head::ImageClassification)))
}

impl Model {
    /// One of torchvision's classifiers, such as `resnet50`, with 1,000 classes unless the job says otherwise.
    ///
    /// # Errors
    /// [`Error::Unknown`], with the nearest name.
    pub fn torchvision(name: &str) -> Result<Self, Error> {
        let unknown = || Error::unknown("torchvision model", name, Self::torchvision_names());
        let (family, description) = torchvision(name).ok_or_else(unknown)?;
        Self::described(family, description)
    }

    /// The names that [`torchvision`](Self::torchvision) knows.
    pub fn torchvision_names() -> impl Iterator<Item = String> {
        catalogue().map(|(name, ..)| name)
    }
}
