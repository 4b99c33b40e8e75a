//! Attention within each image or window of one long row of patches, after `Qwen2_5_VLVisionAttention`.

use crate::model::blocks::{Attend, Context};
use crate::tensor::Tensor;

/// transformers calls the kernel once for each segment. Beyond so many of one length, they are simulated in batches.
const MOST_CALLS: u64 = 8;

/// So many segments, each of so many patches.
#[derive(Clone, Copy)]
pub(super) struct Segments {
    pub(super) count: u64,
    pub(super) length: u64,
}

/// Takes `[1, heads, patches, head_dim]` three times, and returns `[1, patches, hidden]` and the parts that it is
/// joined from, which the block holds.
pub(super) fn attend_within(
    attend: &Attend,
    qkv: &[Tensor; 3],
    segments: &[Segments],
    context: &Context,
) -> (Tensor, Vec<Tensor>) {
    if context.is_flash() {
        return (attend.attend(qkv, context).0, Vec::new());
    }
    let in_calls = |&Segments { count, length }: &Segments| {
        let calls = count.min(MOST_CALLS);
        (0..calls).map(move |call| Segments { count: (count + call) / calls, length })
    };
    let calls: Vec<Segments> = segments.iter().flat_map(in_calls).collect();
    let sizes: Vec<u64> = calls.iter().map(|call| call.count * call.length).collect();
    let parts = qkv.each_ref().map(|whole| whole.split_sizes(2, &sizes));
    let run = |(index, &Segments { count, length }): (usize, &Segments)| {
        let batched = parts.each_ref().map(|parts| {
            let [_, heads, _, head_dim] = parts[index].dims();
            parts[index].transpose(1, 2).reshape(&[count, length, heads, head_dim]).transpose(1, 2)
        });
        let output = attend.attend(&batched, context).0;
        output.reshape(&[1, count * length, output.columns()])
    };
    let outputs: Vec<Tensor> = calls.iter().enumerate().map(run).collect();
    (Tensor::cat_all(&outputs, 1), outputs)
}
