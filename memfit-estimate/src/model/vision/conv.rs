//! The settings of a convolution.

use super::layer::{Layer, only_images};
use crate::tensor::{Kernel2d, Tensor};

/// A convolution that is being described. Start from [`Layer::conv`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv {
    channels: u64,
    kernel: Kernel2d,
    groups: u64,
    bias: bool,
}

impl Layer {
    /// `nn.Conv2d` with a bias, a stride of 1 and padding that keeps the size. Finish it with `into`.
    pub fn conv(channels: u64, kernel: u64) -> Conv {
        Conv {
            channels,
            kernel: Kernel2d { size: kernel, stride: 1, padding: kernel / 2 },
            groups: 1,
            bias: true,
        }
    }
}

impl Conv {
    /// Sets the stride.
    pub fn stride(self, stride: u64) -> Self {
        Self { kernel: Kernel2d { stride, ..self.kernel }, ..self }
    }

    /// Sets the padding on each side.
    pub fn padding(self, padding: u16) -> Self {
        Self { kernel: Kernel2d { padding: padding.into(), ..self.kernel }, ..self }
    }

    /// Sets the groups. With as many as there are channels, it is depthwise.
    pub fn groups(self, groups: u64) -> Self {
        Self { groups, ..self }
    }

    /// Sets whether it has a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    pub(crate) fn named(self, name: impl ToString) -> Layer {
        Layer::from(self).named(name)
    }

    /// torchvision's `Conv2dNormActivation`: this convolution without a bias, a batch norm, and then `activation` if there is one.
    pub(crate) fn normed(self, activation: Option<Layer>) -> Layer {
        Layer::sequence([self.bias(false).into(), Layer::batch_norm()].into_iter().chain(activation))
    }
}

impl From<Conv> for Layer {
    fn from(Conv { channels: outputs, kernel, groups, bias }: Conv) -> Self {
        Self::new(move |scope, channels| {
            let inputs = std::mem::replace(channels, outputs);
            let inputs_per_group = if inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups) {
                inputs / groups.max(1)
            } else {
                0
            };
            let is_valid = scope.check_sizes(&[outputs, inputs_per_group, kernel.size, kernel.stride]);
            let weight = scope.parameter("weight", &[outputs, inputs_per_group, kernel.size, kernel.size]);
            let bias = bias.then(|| scope.parameter("bias", &[outputs]));
            only_images(is_valid, move |x: &Tensor| x.conv2d(&weight, bias.as_ref(), kernel))
        })
    }
}
