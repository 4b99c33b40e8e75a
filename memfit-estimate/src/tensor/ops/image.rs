//! Operators on `[batch, channels, height, width]`.
//!
//! Each keeps its input's order in memory, channels first or last, and copies what comes in the other.
//! Convolutions are cuDNN's, without its workspace: that depends on the algorithm, and PyTorch falls back
//! to a leaner one when memory is short.
//!
//! After `Convolution.cpp`, `cudnn/ConvShared.cpp`, `Normalization.cpp` and `cuda/DilatedMaxPool2d.cu`.

use crate::tensor::autograd::Op;
use crate::tensor::layout::Layout;
use crate::tensor::{DType, Tensor};

/// How a square kernel slides over an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel2d {
    pub(crate) size: u64,
    pub(crate) stride: u64,
    pub(crate) padding: u64,
}

impl Tensor {
    /// A new image like this one, of another size.
    fn new_image(&self, channels: u64, [height, width]: [u64; 2], dtype: DType) -> Self {
        let layout =
            Layout::image([self.shape()[0], channels, height, width], self.layout.has_channels_last());
        Self::with_layout(self.device(), layout, dtype)
    }

    /// This tensor, or a copy of it, contiguous in the order that `like` has.
    fn ordered_like(&self, like: &Layout) -> Self {
        let layout = Layout::image(self.dims(), like.has_channels_last());
        if self.layout.same_order_as(&layout) {
            return self.clone();
        }
        self.copied_into(Self::with_layout(self.device(), layout, self.dtype))
    }

    pub(crate) fn image_size(&self) -> [u64; 2] {
        [self.shape()[2], self.shape()[3]]
    }

    fn size_after(&self, kernel: Kernel2d) -> [u64; 2] {
        self.image_size().map(|side| {
            let room = (side + 2 * kernel.padding).checked_sub(kernel.size);
            self.device().require(room.is_some(), "is too small for this network; give a larger one");
            room.unwrap_or(0) / kernel.stride + 1
        })
    }

    /// `F.conv2d`, with a weight of `[outputs, inputs / groups, size, size]`.
    pub(crate) fn conv2d(&self, weight: &Self, bias: Option<&Self>, kernel: Kernel2d) -> Self {
        self.convolve(weight, bias, weight.shape()[0], self.size_after(kernel))
    }

    /// `F.conv_transpose2d` that enlarges by `factor`, with a weight of `[inputs, outputs, size, size]`.
    pub(crate) fn conv_transpose2d(&self, weight: &Self, bias: Option<&Self>, factor: u64) -> Self {
        self.convolve(
            weight,
            bias,
            weight.shape()[1],
            self.image_size().map(|side| side.saturating_mul(factor)),
        )
    }

    /// A depthwise `F.conv1d` over `[batch, channels, length]`, which gives a result of this `length`.
    pub(crate) fn conv1d(&self, weight: &Self, length: u64) -> Self {
        let [batch, channels, before] = self.dims();
        let weight = weight.reshape(&[channels, 1, 1, weight.columns()]);
        let image = self.autocast_down().contiguous().reshape(&[batch, channels, 1, before]);
        image.convolve(&weight, None, channels, [1, length]).reshape(&[batch, channels, length])
    }

    /// `F.avg_pool2d`, which saves its input.
    pub(crate) fn avg_pool2d(&self, kernel: Kernel2d) -> Self {
        let mut op = Op::new([self]);
        op.save(self);
        let output = self.new_image(self.shape()[1], self.size_after(kernel), self.dtype);
        op.finish(output, |_, saved| [Some(saved[0].empty_like())])
    }

    fn convolve(&self, weight: &Self, bias: Option<&Self>, channels: u64, size: [u64; 2]) -> Self {
        let bias = bias.map(Self::autocast_down);
        let weight = weight.autocast_down();
        let input = self.autocast_down();
        let mut op = Op::with_optional([Some(&input), Some(&weight), bias.as_ref()]);
        op.save(&input);
        op.save(&weight);
        let output = self.device().no_grad(|| {
            let contiguous_input = input.ordered_like(&input.layout);
            let output = contiguous_input.new_image(channels, size, input.dtype);
            let _contiguous_weight = weight.ordered_like(&input.layout);
            output
        });

        let [for_input, for_weight, for_bias] = op.needs();
        op.finish(output, move |grad, saved| {
            let input = saved[0].ordered_like(&saved[0].layout);
            let weight = &saved[1];
            let contiguous_grad = grad.ordered_like(&input.layout);
            let channels_last = input.layout.has_channels_last();
            let of_weight = || {
                for_weight.then(|| {
                    Self::with_layout(grad.device(), Layout::image(weight.dims(), channels_last), grad.dtype)
                })
            };
            // PyTorch has a kernel of its own for these, which starts with the weight.
            let is_depthwise = !channels_last && weight.shape()[1] == 1 && input.shape()[1] > 1;
            let early = is_depthwise.then(of_weight);
            let of_input = for_input.then(|| {
                let gradient = input.empty_like();
                let _contiguous_weight = weight.ordered_like(&input.layout);
                gradient
            });
            let of_weight = early.unwrap_or_else(of_weight);
            drop(contiguous_grad);
            let sum = || {
                if channels_last {
                    grad.permute(&[0, 2, 3, 1]).sum_to(&[channels])
                } else {
                    grad.new_empty(&[channels])
                }
            };
            [of_input, of_weight, for_bias.then(sum)]
        })
    }

    /// `F.batch_norm`. The input is saved, with each channel's mean and deviation. Synchronized over several
    /// `cards`, it also gathers theirs.
    pub(crate) fn batch_norm(&self, weight: &Self, bias: &Self, cards: u64) -> Self {
        let device = self.device();
        let channels = self.shape()[1];
        let floats = |count| Self::empty(device, &[count], DType::F32);
        let mut op = Op::new([self, weight, bias]);
        op.save(self);
        let mean_and_invstd = || [floats(channels), floats(channels)];
        let (output, saved) = if cards > 1 && device.is_training() {
            let _local_statistics = mean_and_invstd();
            let _combined = floats(2 * channels + 1);
            let _gathered = floats(cards.saturating_mul(2 * channels + 1));
            let saved = mean_and_invstd();
            op.save(&floats(cards));
            (self.new_image(channels, self.image_size(), self.dtype), saved)
        } else {
            (self.new_image(channels, self.image_size(), self.dtype), mean_and_invstd())
        };
        saved.iter().for_each(|statistic| op.save(statistic));
        let dtype = weight.dtype;
        op.finish(output, move |grad, saved| {
            let _contiguous = grad.ordered_like(&saved[0].layout);
            let vector = || Some(Self::empty(grad.device(), &[channels], dtype));
            [Some(saved[0].empty_like()), vector(), vector()]
        })
    }

    /// `F.max_pool2d`. It saves its input, and where each maximum was as a 64-bit index.
    pub(crate) fn max_pool2d(&self, kernel: Kernel2d) -> Self {
        let channels = self.shape()[1];
        let size = self.size_after(kernel);
        let mut op = Op::new([self]);
        op.save(self);
        let [output, indices] = [self.dtype, DType::I64].map(|dtype| self.new_image(channels, size, dtype));
        op.save(&indices);
        op.finish(output, |grad, saved| {
            let gradient = saved[0].empty_like();
            let _contiguous = grad.ordered_like(&saved[0].layout);
            [Some(gradient)]
        })
    }

    /// `F.adaptive_avg_pool2d`. To one pixel it is a mean, whose gradient is broadcast and takes no room.
    pub(crate) fn adaptive_avg_pool2d(&self, side: u64) -> Self {
        let mut op = Op::new([self]);
        let output = self.new_image(self.shape()[1], [side; 2], self.dtype);
        let before = self.layout.clone();
        if side == 1 {
            return op.finish(output, move |grad, _| [Some(grad.empty_like().expand(before.shape()))]);
        }
        op.save(self);
        op.finish(output, |_, saved| [Some(saved[0].empty_like())])
    }

    /// Bilinear `F.interpolate`, which autocast runs in 32 bits.
    pub(crate) fn interpolate(&self, size: [u64; 2]) -> Self {
        let input = self.autocast_up();
        let [_, channels, height, width] = input.dims();
        Op::new([&input]).finish(input.new_image(channels, size, input.dtype), move |grad, _| {
            let gradient = grad.new_image(channels, [height, width], grad.dtype);
            let _contiguous = grad.ordered_like(&grad.layout);
            [Some(gradient)]
        })
    }

    /// `torch.roll` over two dimensions, one after the other.
    pub(crate) fn roll(&self) -> Self {
        let twice = |x: &Self| x.contiguous().then(|x| x.new_empty(x.shape())).then(Self::empty_like);
        Op::new([self]).finish(self.device().no_grad(|| twice(self)), move |grad, _| [Some(twice(grad))])
    }

    /// `F.mse_loss`, which autocast runs in 32 bits.
    pub(crate) fn mse_loss(&self, target: &Self) -> Self {
        let input = self.autocast_up();
        let mut op = Op::new([&input]);
        op.save(&input);
        op.save(target);
        let loss = input.new_empty(&[]);
        let _squared_errors = input.empty_like();
        op.finish(loss, |_, saved| [Some(saved[0].new_empty(saved[0].shape()))])
    }
}
