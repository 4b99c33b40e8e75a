//! Layers as recipes. Loading one makes its weights, and gives its forward function.

use std::rc::Rc;
use std::sync::Arc;

use crate::model::blocks::LayerNorm;
use crate::nn::{Module, Scope};
use crate::plan::Checkpointing;
use crate::tensor::{Kernel2d, Tensor, checkpoint};

type Load = dyn Fn(&Scope, &mut u64) -> Module + Send + Sync;

/// A part of an image network, as `torch.nn` would have it. It is cheap to clone, and each use gets its own weights.
#[derive(Clone)]
pub struct Layer(Arc<Load>);

impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Layer")
    }
}

impl Layer {
    /// `load` gets the number of channels that come in, and leaves the number that go out.
    pub(crate) fn new<F: Fn(&Tensor) -> Tensor + 'static>(
        load: impl Fn(&Scope, &mut u64) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |scope, channels| Box::new(load(scope, channels))))
    }

    /// A layer without weights.
    pub(crate) fn function(forward: impl Fn(&Tensor) -> Tensor + Copy + Send + Sync + 'static) -> Self {
        Self::new(move |_, _| forward)
    }

    /// The same, for one that needs an image.
    fn on_images(sizes: &[u64], forward: impl Fn(&Tensor) -> Tensor + Copy + Send + Sync + 'static) -> Self {
        let sizes = sizes.to_vec();
        Self::new(move |scope, _| only_images(scope.check_sizes(&sizes), forward))
    }

    pub(crate) fn load(&self, scope: &Scope, channels: &mut u64) -> Module {
        (self.0)(scope, channels)
    }

    /// This layer as a submodule with a `name`.
    pub(crate) fn named(self, name: impl ToString) -> Self {
        let name = name.to_string();
        Self(Arc::new(move |scope, channels| self.load(&scope.at(&name), channels)))
    }

    /// If `is_frozen`, this layer under `requires_grad_(False)` and `eval()`.
    pub(crate) fn frozen_if(self, is_frozen: bool) -> Self {
        if !is_frozen {
            return self;
        }
        Self::new(move |scope, channels| {
            let module = scope.frozen(|scope| self.load(scope, channels));
            move |x: &Tensor| x.device().with_training(false, || module(x))
        })
    }

    /// If `is_on`, this layer saves nothing in training, and runs again in the backward pass.
    pub(crate) fn checkpointed_if(self, is_on: bool) -> Self {
        if !is_on {
            return self;
        }
        Self::new(move |scope, channels| {
            let module = Rc::new(self.load(scope, channels));
            move |x: &Tensor| {
                let module = module.clone();
                if x.device().is_training() {
                    checkpoint(Checkpointing::default(), x, move |x| module(x))
                } else {
                    module(x)
                }
            }
        })
    }

    /// `nn.Sequential`.
    pub fn sequence(layers: impl IntoIterator<Item = Self>) -> Self {
        Self::chain(layers.into_iter().enumerate().map(|(index, layer)| layer.named(index)))
    }

    /// A module whose `forward` calls these in turn. Those with weights should be [named](Self::named).
    pub(crate) fn chain(layers: impl IntoIterator<Item = Self>) -> Self {
        let layers: Vec<Self> = layers.into_iter().collect();
        Self::new(move |scope, channels| {
            let modules: Vec<Module> = layers.iter().map(|layer| layer.load(scope, channels)).collect();
            move |x: &Tensor| modules.iter().fold(x.clone(), |x, module| module(&x))
        })
    }

    /// `body(x) += shortcut(x)`. For a plain residual, the shortcut is an empty sequence.
    pub fn residual(body: Self, shortcut: Self) -> Self {
        Self::new(move |scope, channels| {
            let mut shortcut_channels = *channels;
            let body = body.load(scope, channels);
            let shortcut = shortcut.load(scope, &mut shortcut_channels);
            move |x: &Tensor| {
                let result = body(x);
                let other = shortcut(x);
                let is_alike = x.device().require(
                    result.shape() == other.shape(),
                    "gives a residual's two sides different shapes",
                );
                if is_alike { result.add_in_place(&other) } else { result }
            }
        })
    }

    /// `torch.cat([x, inner(x)], 1)`: a UNet's skip connection.
    pub fn skip(inner: Self) -> Self {
        Self::new(move |scope, channels| {
            let before = *channels;
            let inner = inner.load(scope, channels);
            *channels += before;
            only_images(true, move |x: &Tensor| {
                let result = inner(x);
                let is_alike = result.shape().get(2..) == x.shape().get(2..);
                let problem = "gives a skip connection's two sides different sizes; make it a multiple of the total stride";
                if x.device().require(is_alike, problem) { Tensor::cat(&[x, &result], 1) } else { result }
            })
        })
    }

    /// `nn.ConvTranspose2d` that doubles the size.
    pub fn conv_transpose(outputs: u64, kernel: u64) -> Self {
        Self::new(move |scope, channels| {
            let is_valid = scope.check_sizes(&[outputs, kernel]);
            let inputs = std::mem::replace(channels, outputs);
            let weight = scope.parameter("weight", &[inputs, outputs, kernel, kernel]);
            let bias = scope.parameter("bias", &[outputs]);
            only_images(is_valid, move |x: &Tensor| x.conv_transpose2d(&weight, Some(&bias), 2))
        })
    }

    /// `nn.BatchNorm2d`, or `nn.SyncBatchNorm` if the job says so.
    pub fn batch_norm() -> Self {
        Self::new(|scope, &mut channels| {
            let weight = scope.parameter("weight", &[channels]);
            let bias = scope.parameter("bias", &[channels]);
            let running = scope.running_statistics(channels);
            let gpus = scope.batch_norm_gpus();
            only_images(true, move |x: &Tensor| {
                let _kept = &running;
                x.batch_norm(&weight, &bias, gpus)
            })
        })
    }

    /// `nn.LayerNorm` over the last dimension.
    pub(crate) fn layer_norm() -> Self {
        Self::new(|scope, &mut channels| {
            let norm = LayerNorm::load(scope, channels);
            move |x: &Tensor| norm.forward(x)
        })
    }

    /// `LayerNorm2d`, which leaves an image with its channels last.
    pub(crate) fn layer_norm_2d() -> Self {
        Self::chain([Self::channels_last(), Self::layer_norm(), Self::channels_first()])
    }

    /// A learnt factor for each entry of the last dimension.
    pub(crate) fn scale() -> Self {
        Self::new(|scope, &mut channels| {
            let factors = scope.parameter("scale", &[channels]);
            move |x: &Tensor| x * &factors
        })
    }

    /// `nn.ReLU()`, and anything else that keeps its output for the backward pass: sigmoid, tanh.
    pub fn relu() -> Self {
        Self::function(Tensor::activation_saving_output)
    }

    /// `nn.ReLU(inplace=True)`.
    pub fn relu_in_place() -> Self {
        Self::function(Tensor::relu_in_place)
    }

    /// `nn.GELU()`, and anything else that keeps its input: SiLU, Mish, leaky ReLU.
    pub fn gelu() -> Self {
        Self::function(Tensor::activation_saving_input)
    }

    /// `nn.Dropout`, whose cost is the same at any rate above 0.
    pub fn dropout() -> Self {
        Self::function(|x| x.dropout(0.5))
    }

    /// `nn.MaxPool2d(size)`.
    pub fn max_pool(size: u64) -> Self {
        Self::on_images(&[size], move |x| x.max_pool2d(Kernel2d { size, stride: size, padding: 0 }))
    }

    /// `nn.AdaptiveAvgPool2d(side)`.
    pub fn average_pool(side: u64) -> Self {
        Self::on_images(&[side], move |x| x.adaptive_avg_pool2d(side))
    }

    /// `nn.Upsample(scale_factor=2, mode="bilinear")`.
    pub fn upsample() -> Self {
        Self::on_images(&[], |x| x.interpolate(x.image_size().map(|side| side.saturating_mul(2))))
    }

    /// `nn.Flatten()`, for an image that has been pooled to one pixel.
    pub fn flatten() -> Self {
        Self::flatten_from([1, 1])
    }

    /// `nn.Flatten()`, for an image of this height and width.
    pub fn flatten_from(size: [u64; 2]) -> Self {
        Self::new(move |scope, channels| {
            *channels = channels.saturating_mul(size[0].saturating_mul(size[1]));
            let width = *channels;
            only_images(scope.check_sizes(&size), move |x: &Tensor| {
                let fits = x.shape()[1].saturating_mul(x.image_size().iter().product()) == width;
                let shape = [x.shape()[0], width];
                if x.device().require(fits, "does not come to the size that the network flattens") {
                    x.reshape(&shape)
                } else {
                    x.new_empty(&shape)
                }
            })
        })
    }

    /// `nn.Linear`, after a flatten.
    pub fn linear(outputs: u64) -> Self {
        Self::dense(move |_| outputs)
    }

    /// `nn.Linear` with an output for each class.
    pub fn classifier() -> Self {
        Self::dense(|scope| scope.classes())
    }

    fn dense(outputs: impl Fn(&Scope) -> u64 + Send + Sync + 'static) -> Self {
        Self::new(move |scope, channels| {
            let outputs = outputs(scope);
            let inputs = std::mem::replace(channels, outputs);
            let is_valid = scope.check_sizes(&[outputs]);
            let linear = scope.unadapted_linear(inputs, outputs, true);
            move |x: &Tensor| {
                let fits = x.device().require(
                    is_valid && x.columns() == inputs,
                    "reaches a linear layer without being flattened",
                );
                if fits { linear.forward(x) } else { x.clone() }
            }
        })
    }

    /// Between `[batch, channels, height, width]` and the same with the channels last.
    pub(crate) fn channels_last() -> Self {
        Self::function(|x| x.permute(&[0, 2, 3, 1]))
    }

    pub(crate) fn channels_first() -> Self {
        Self::function(|x| x.permute(&[0, 3, 1, 2]))
    }

    /// Drops whole samples from a residual branch, in training and if `is_on`.
    pub(crate) fn stochastic_depth(is_on: bool) -> Self {
        Self::function(move |x| match is_on && x.device().is_training() {
            true => x * x.new_empty(&[x.shape()[0], 1, 1, 1]),
            false => x.clone(),
        })
    }
}

/// A user's layers may be in any order. One that cannot run is skipped, and the job is refused.
pub(super) fn only_images(is_valid: bool, forward: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    move |x| {
        let is_image =
            x.device().require(x.shape().len() == 4, "is flattened before a layer that needs an image");
        if is_valid && is_image { forward(x) } else { x.clone() }
    }
}
