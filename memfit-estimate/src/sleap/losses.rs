//! The targets and losses of the pose, segmentation and box heads.
//! After `losses.py` and `lightning_modules.py` in sleap-nn's `training/`.

use super::outputs::{BOX, Output};
use crate::choice::Head;
use crate::tensor::{DType, Scalar, Tensor};

/// The targets for a batch of `images`: one for each output, and then the mask of the pixels whose offsets count.
pub(super) fn targets(head: Head, outputs: &[Output], images: &Tensor) -> Vec<Tensor> {
    let [batch, _, height, width] = images.dims();
    let map = |channels, stride: u64| {
        images.new_empty(&[batch, channels, height.div_ceil(stride), width.div_ceil(stride)])
    };
    let mut targets = Vec::new();
    for &output in outputs {
        match output {
            Output::Maps { channels, stride, .. } => targets.push(map(channels, stride)),
            Output::Anchors { ssd, .. } => {
                let cells = output
                    .strides()
                    .into_iter()
                    .map(|stride| height.div_ceil(stride) * width.div_ceil(stride));
                let anchors = cells.sum::<u64>().saturating_mul(ssd.anchors_per_location);
                targets.push(Tensor::empty(images.device(), &[batch, anchors], DType::I64));
                targets.push(images.new_empty(&[batch, anchors, BOX]));
            }
            Output::Classes { classes, .. } => targets.push(images.new_empty(&[batch, classes])),
            Output::Embedding(_) => {}
        }
    }
    if let (Head::BottomUpSegmentation | Head::BboxCenterNet, [.., Output::Maps { stride, .. }]) =
        (head, outputs)
    {
        targets.push(map(1, *stride));
    }
    targets
}

pub(super) fn loss(head: Head, outputs: &[Tensor], targets: &[Tensor]) -> Tensor {
    // An input that is no multiple of the backbone's stride gives maps that miss their targets' size.
    let is_alike =
        |(output, target): (&Tensor, &Tensor)| target.shape() == &output.shape()[..target.shape().len()];
    let problem =
        "gives maps of another size than their targets; raise max_stride to the backbone's deepest stride";
    if !outputs[0].device().require(outputs.iter().zip(targets).all(is_alike), problem) {
        return outputs[0].sum_keeping(&[]);
    }
    match head {
        Head::BottomUpSegmentation => {
            let foreground = bce_dice(&outputs[0], &targets[0]);
            let centers = outputs[1].mse_loss(&targets[1]);
            foreground + centers + masked_smooth_l1(&outputs[2], &targets[2], &targets[3])
        }
        Head::BboxCenterNet => {
            let centers = focal(&outputs[0], &targets[0]);
            let sizes = masked_l1(&outputs[1], &targets[1], &targets[3]);
            centers + sizes + masked_l1(&outputs[2], &targets[2], &targets[3])
        }
        Head::BboxSsd => multibox(&outputs[0], &targets[0]),
        _ if head.is_segmentation() => bce_dice(&outputs[0], &targets[0]),
        _ => pose(head, outputs, targets),
    }
}

/// The mean squared error of each output, and what the step works out only to log it.
fn pose(head: Head, outputs: &[Tensor], targets: &[Tensor]) -> Tensor {
    let confmaps = &targets[0];
    let first = outputs[0].mse_loss(confmaps);
    let loss =
        outputs.iter().zip(targets).skip(1).fold(first, |sum, (map, target)| sum + map.mse_loss(target));
    if matches!(head, Head::SingleInstance | Head::CenteredInstance | Head::Centroid) {
        log_background_error(confmaps);
    }
    if matches!(head, Head::SingleInstance | Head::CenteredInstance | Head::MultiClassTopDown) {
        // Each keypoint's own error.
        let _differences = confmaps.empty_like();
        let _squares = confmaps.empty_like();
    }
    loss
}

/// `_log_confmap_fg_bg_loss`. Nearly all pixels are background, and picking them by a mask takes a 64-bit index for
/// each of a pixel's four dimensions. With many keypoints, this is the peak of the step.
fn log_background_error(confmaps: &Tensor) {
    let squared_errors = confmaps.empty_like().then(Tensor::empty_like);
    let [_is_foreground, _is_background] = [DType::Bool; 2].map(|dtype| confmaps.empty_like_as(dtype));
    let _indices = Tensor::empty(confmaps.device(), &[4, confmaps.numel()], DType::I64);
    let _picked = squared_errors.empty_like();
}

fn bce_dice(logits: &Tensor, target: &Tensor) -> Tensor {
    let bce = logits.binary_cross_entropy_with_logits(target);
    let probabilities = logits.activation_saving_output();
    let each_image = [logits.shape()[0], 1, 1, 1];
    let intersection = (&probabilities * target).sum_keeping(&each_image);
    let union = probabilities.sum_keeping(&each_image);
    bce + intersection.div(&union).sum_keeping(&[])
}

/// The smooth L1 loss allocates and saves what the mean squared error does.
fn masked_smooth_l1(output: &Tensor, target: &Tensor, mask: &Tensor) -> Tensor {
    (output * mask).mse_loss(&(target * mask))
}

fn masked_l1(output: &Tensor, target: &Tensor, mask: &Tensor) -> Tensor {
    let [output, target] = [output * mask, target * mask];
    (&output + &target).then(Tensor::activation_saving_input).sum_keeping(&[])
}

/// CenterNet's focal loss, on the map of centers.
fn focal(logits: &Tensor, target: &Tensor) -> Tensor {
    let one_minus = |x: &Tensor| x * Scalar;
    let probabilities = logits.activation_saving_output().then(Tensor::clamp);
    let is_center = target.empty_like_as(DType::Bool).to(probabilities.dtype());
    let is_other = one_minus(&is_center);
    let missed =
        (probabilities.log() * one_minus(&probabilities).then(Tensor::pow) * &is_center).sum_keeping(&[]);
    let invented = one_minus(&probabilities).then(Tensor::log) * probabilities.pow();
    missed + (invented * one_minus(target).then(Tensor::pow) * &is_other).sum_keeping(&[])
}

/// SSD's loss. Each anchor's cross entropy is ranked, and only the few anchors on an animal or the hardest of the
/// others count.
fn multibox(output: &Tensor, classes: &Tensor) -> Tensor {
    let [batch, anchors, columns] = output.dims();
    let logits = output.slice(2, columns - BOX);
    let boxes = output.slice(2, BOX);
    let mask = || classes.empty_like_as(DType::Bool);
    let [_is_positive, _is_negative] = [mask(), mask()];
    let class_loss = logits.flatten_rows().cross_entropy(&classes.empty_like());
    let _cross_entropies = output.new_empty(&[batch, anchors]);
    let of_negatives = output.new_empty(&[batch, anchors]);
    let order = of_negatives.argsort();
    let _rank = order.argsort();
    // The gradient of the chosen boxes is scattered into a tensor of all.
    class_loss + boxes.select(1).sum_keeping(&[])
}
