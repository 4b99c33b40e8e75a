//! Sums and means, with the staging buffer that CUDA's reduction kernel takes for tall inputs
//! (`cuda/Reduce.cuh`).

use crate::tensor::autograd::Op;
use crate::tensor::{Chip, DType, Tensor};

impl Tensor {
    /// The mean over the last dimension, which stays as one of size 1.
    pub(crate) fn mean_last_dim(&self) -> Self {
        let before = self.layout.clone();
        let output = self.with_columns(1);
        // The derivative is divided first and broadcast after, so it is no larger than the mean.
        Op::new([self]).finish(output, move |grad, _| [Some(grad.empty_like().expand(before.shape()))])
    }

    /// The sum over one dimension, which autocast takes in 32 bits. Its gradient is a view.
    pub(crate) fn sum(&self, dim: usize) -> Self {
        let before = self.layout.clone();
        let dtype = if self.device().is_autocasting() { DType::F32 } else { self.dtype };
        let output = Self::empty(self.device(), before.select(dim).shape(), dtype);
        if dim + 1 < self.shape().len() && output.numel() > 1 {
            self.device().borrow_workspace(&[staging_bytes(
                self.device().chip,
                self.shape()[dim],
                output.numel(),
            )]);
        }
        Op::new([self]).finish(output, move |grad, _| {
            [Some(grad.reshape(before.narrow(dim, 1).shape()).expand(before.shape()))]
        })
    }

    /// Reduces to `shape`, over the dimensions that broadcasting would add. Off the tape.
    pub(crate) fn sum_to(&self, shape: &[u64]) -> Self {
        let output = self.new_empty(shape);
        if output.columns() > 1 {
            let columns = output.numel();
            let mut rows = self.numel() / columns;
            // The kernel indexes with 32 bits, so it takes a larger input in halves.
            while rows > 1 && rows.saturating_mul(columns).saturating_mul(self.dtype.bytes()) > 1 << 31 {
                rows = rows.div_ceil(2);
            }
            let device = self.device();
            device.borrow_workspace(&[staging_bytes(device.chip, rows, columns)]);
        }
        output
    }
}

/// The buffer in which thread blocks that share a column leave their partial sums. There is none
/// unless a thread would otherwise add up many rows while the card has threads to spare.
fn staging_bytes(chip: Chip, rows: u64, columns: u64) -> u64 {
    const THREADS: u64 = 512;
    const WARP: u64 = 32;
    const FEWEST_ROWS_PER_THREAD: u64 = 16;
    const MOST_ROWS_PER_THREAD: u64 = 256;

    let lanes = 1 << columns.trailing_zeros().min(2);
    let threads = THREADS / lanes;
    let capped_power_of_two = |n: u64| 1 << n.clamp(1, threads).ilog2();
    let across: u64 = capped_power_of_two(columns / lanes);
    let down: u64 = capped_power_of_two(rows);
    let height = down.min(threads / across.min(WARP));
    let width = across.min(threads / height);

    let rows_per_thread = rows.div_ceil(height);
    let blocks = (columns / lanes).div_ceil(width);
    let blocks_to_fill_card = chip.multiprocessors * (chip.threads_per_multiprocessor() / (width * height));
    if rows_per_thread < MOST_ROWS_PER_THREAD || blocks > blocks_to_fill_card {
        return 0;
    }
    let sharing = (blocks_to_fill_card.div_ceil(blocks))
        .min(rows_per_thread.div_ceil(FEWEST_ROWS_PER_THREAD))
        .max(rows_per_thread.div_ceil(MOST_ROWS_PER_THREAD));
    if sharing > 1 { sharing.saturating_mul(4 * columns * width * lanes) } else { 0 }
}
