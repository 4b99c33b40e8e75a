//! The fused kernels of `torch.nn.functional`, other than attention.
//!
//! After `cuda/`: `Embedding.cu`, `layer_norm_kernel.cu`, `Dropout.cu`, `SoftMax.cu` and `Loss.cu`.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// Looks up `[batch, tokens]` indices in this table.
    pub(crate) fn embedding(&self, indices: &Self) -> Self {
        let mut op = Op::new([self]);
        op.save(indices);
        let [batch, tokens] = indices.dims();
        let table = self.dims();
        op.finish(self.new_empty(&[batch, tokens, self.columns()]), move |grad, _| {
            [Some(embedding_gradient(grad, table))]
        })
    }

    /// Normalizes the last dimension. The input is saved, with each row's mean and deviation.
    pub(crate) fn layer_norm(&self, weight: Option<&Self>, bias: Option<&Self>) -> Self {
        let input = self.autocast_up();
        let mut op = Op::with_optional([Some(&input), weight, bias]);
        op.save(&input);
        let _contiguous = input.contiguous();
        let output = input.new_empty(input.shape());
        let mean = Self::empty(self.device(), &[input.rows()], DType::F32);
        let rstd = mean.empty_like();
        op.save(&mean);
        op.save(&rstd);
        let [for_input, for_weight, for_bias] = op.needs();
        op.finish(output, move |grad, saved| {
            let _contiguous = [grad.contiguous(), saved[0].contiguous()];
            let vector = |needed: bool| needed.then(|| grad.new_empty(&[grad.columns()]));
            [for_input.then(|| grad.new_empty(grad.shape())), vector(for_weight), vector(for_bias)]
        })
    }

    /// Dropout with probability `rate`, in training only. It saves a mask of one byte an element.
    pub(crate) fn dropout(&self, rate: f64) -> Self {
        if rate == 0.0 || !self.device().is_training() {
            return self.clone();
        }
        let mut op = Op::new([self]);
        let mask = self.empty_like_as(DType::Bool);
        let output = self.empty_like();
        op.save(&mask);
        op.finish(output, |grad, _| [Some(grad.empty_like())])
    }

    /// Softmax over the last dimension, in this tensor's type unless autocast widens it.
    pub(crate) fn softmax(&self) -> Self {
        self.softmax_as(if self.device().is_autocasting() { DType::F32 } else { self.dtype })
    }

    /// Softmax with a result of `dtype`. The kernel widens fp16 itself; bf16 is copied first.
    pub(crate) fn softmax_as(&self, dtype: DType) -> Self {
        let input = if self.dtype == DType::F16 { self.clone() } else { self.to(dtype) };
        let input_dtype = input.dtype;
        let mut op = Op::new([&input]);
        let output = Self::empty(self.device(), self.shape(), dtype);
        op.save(&output);
        op.finish(output, move |grad, saved| {
            let result = Self::empty(grad.device(), grad.shape(), input_dtype);
            let _weighted = grad.broadcast_with(&saved[0]);
            [Some(result)]
        })
    }

    /// The mean cross entropy of these `[rows, classes]` logits. The log-probabilities are saved, and
    /// the backward pass makes two more tensors of their size: often the peak of the whole step.
    pub(crate) fn cross_entropy(&self, labels: &Self) -> Self {
        let mut log_softmax = Op::new([self]);
        let scores = self.new_empty(self.shape());
        log_softmax.save(&scores);
        let scores = log_softmax.finish(scores, |grad, _| [Some(grad.empty_like())]).autocast_up();

        let mut likelihood = Op::new([&scores]);
        likelihood.save(&scores);
        likelihood.save(labels);
        let loss = scores.new_empty(&[]);
        let total_weight = scores.new_empty(&[]);
        likelihood.save(&total_weight);
        likelihood.finish(loss, |_, saved| [Some(saved[0].empty_like())])
    }
}

/// The dense gradient of an embedding table. For many indices the kernel sorts them and sums runs of
/// equal ones in fp32, in a buffer that it sizes for the worst case (`cuda/EmbeddingBackwardKernel.cu`).
fn embedding_gradient(grad: &Tensor, table: [u64; 2]) -> Tensor {
    const MOST_WITHOUT_SORTING: u64 = 3072;
    const ROWS_PER_PARTIAL_SUM: u64 = 10;

    let device = grad.device();
    let count = grad.rows();
    let [num_embeddings, embedding_dim] = table;
    let _contiguous = grad.contiguous();
    if count <= MOST_WITHOUT_SORTING {
        return grad.new_empty(&table);
    }
    let indices = |count: u64| device.workspace(&[count, DType::I64.bytes()]);
    let _sorted_indices = indices(count);
    let _original_indices = indices(count);
    let range = indices(count);
    let sort_workspace = indices(2 * count);
    drop((range, sort_workspace));
    let result = grad.new_empty(&table);
    let distinct = count.min(num_embeddings);
    let partial_sums = count / ROWS_PER_PARTIAL_SUM + distinct;
    let _segment_offsets = indices(count);
    let _partials_per_segment = indices(distinct);
    let _partials_per_segment_offset = indices(distinct);
    let _partial_segment_offset = indices(partial_sums);
    device.borrow_workspace(&[partial_sums, embedding_dim, DType::F32.bytes()]);
    result
}
