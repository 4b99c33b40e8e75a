//! The gated delta rule in plain operators, all in fp32: `torch_chunk_gated_delta_rule` and
//! `torch_recurrent_gated_delta_rule` in `modeling_qwen3_5.py`.

use crate::tensor::{DType, Scalar, Tensor};

const CHUNK: u64 = 64;
/// Of the loop over chunks, the first round and the last two are simulated. The others leave only what they save.
const ROUNDS: u64 = 3;

pub(super) struct Sequence {
    /// These three are `[batch, tokens, heads, head_dim]`. Values may have more heads.
    pub(super) query: Tensor,
    pub(super) key: Tensor,
    pub(super) value: Tensor,
    /// These two are `[batch, tokens, heads]`.
    pub(super) beta: Tensor,
    pub(super) decay: Tensor,
}

impl Sequence {
    /// With heads before tokens, one key for each value, and queries and keys of length 1.
    fn prepared(&self) -> Self {
        let [batch, tokens, heads, _] = self.value.dims();
        let repeat = |x: &Tensor| match heads / x.shape()[2] {
            1 => x.clone(),
            times => {
                let [_, _, own_heads, head_dim] = x.dims();
                let expanded = x.reshape(&[batch, tokens, own_heads, 1, head_dim]);
                let expanded = expanded.expand(&[batch, tokens, own_heads, times, head_dim]);
                expanded.contiguous().reshape(&[batch, tokens, heads, head_dim])
            }
        };
        let widen = |x: &Tensor| x.transpose(1, 2).to_contiguous(DType::F32);
        let repeated = [repeat(&self.query), repeat(&self.key)];
        let [mut query, mut key] = repeated.each_ref().map(widen);
        let [value, beta, decay] = [&self.value, &self.beta, &self.decay].map(widen);
        drop(repeated);
        query = l2norm(&query);
        key = l2norm(&key);
        Self { query: query * Scalar, key, value, beta, decay }
    }
}

fn l2norm(x: &Tensor) -> Tensor {
    let squares = (x * x).then(|squares| squares.sum_keeping(&[&x.shape()[..3], &[1]].concat()));
    x * (squares + Scalar).then(Tensor::rsqrt)
}

/// Each is `[batch * heads, chunks, 64, width]`.
struct Chunks {
    query: Tensor,
    key: Tensor,
    new_values: Tensor,
    k_cumdecay: Tensor,
    intra_chunk_attn: Tensor,
    /// Its last two dimensions are 1.
    chunk_decay: Tensor,
}

/// Returns the output as `[batch, tokens, heads, head_dim]`, and the last state.
pub(super) fn in_chunks(sequence: &Sequence) -> (Tensor, Tensor) {
    let [batch, tokens, heads, value_dim] = sequence.value.dims();
    let count = tokens.div_ceil(CHUNK);
    let Sequence { mut query, mut key, mut value, mut beta, mut decay } = sequence.prepared();
    let pad = |x: &Tensor| x.pad_to(&[&[batch, heads, count * CHUNK], &x.shape()[3..]].concat());
    [query, key, value] = [&query, &key, &value].map(pad);
    [beta, decay] = [&beta, &decay].map(pad);

    let chunked =
        |x: &Tensor| x.reshape(&[batch * heads, count, CHUNK, x.shape().get(3).copied().unwrap_or(1)]);
    let by_token = beta.reshape(&[batch, heads, count * CHUNK, 1]);
    let v_beta = chunked(&(&value * &by_token));
    let k_beta = chunked(&(&key * &by_token));
    [query, key] = [&query, &key].map(chunked);

    let cum_decay = chunked(&decay) * Scalar;
    let mut pairwise_decay = cum_decay.minus(&cum_decay.t());
    pairwise_decay = pairwise_decay * Scalar;
    pairwise_decay = pairwise_decay.exp();
    let ut_system = k_beta.matmul(&key.t()) * &pairwise_decay;
    let intra_chunk_attn = query.matmul(&key.t()) * &pairwise_decay;
    let decayed_k_beta = &k_beta * cum_decay.exp();
    let new_values = ut_system.solve_triangular(&v_beta);
    let k_cumdecay = ut_system.solve_triangular(&decayed_k_beta);

    let mut state = new_values.new_empty(&[batch * heads, 1, key.columns(), value_dim]);
    let mut output = new_values.empty_like();
    query = query * cum_decay.exp();
    key = key * cum_decay.neg().then(Tensor::exp);
    let chunk_decay = cum_decay.slice(2, 1).exp();
    let chunks = Chunks { query, key, new_values, k_cumdecay, intra_chunk_attn, chunk_decay };

    // These two variables hold the last round's tensors.
    let mut _round_results = None;
    for round in 0..count.min(ROUNDS) {
        if round == 1 && state.needs_grad() {
            state = state.saving((ROUNDS..count).flat_map(|_| chunks.saved_in_a_round(&state)));
        }
        let one = |x: &Tensor| x.slice(1, 1);
        let v_new = one(&chunks.new_values).minus(&one(&chunks.k_cumdecay).matmul(&state));
        let inter_chunk_attn = one(&chunks.query).matmul(&state);
        _round_results = Some([v_new.clone(), inter_chunk_attn.clone()]);
        output = output.assign_part(&(&inter_chunk_attn + one(&chunks.intra_chunk_attn).matmul(&v_new)));
        state = &state * one(&chunks.chunk_decay) + one(&chunks.key).t().matmul(&v_new);
    }
    output = output.reshape(&[batch, heads, count * CHUNK, value_dim]).slice(2, tokens);
    (output.transpose(1, 2).to_contiguous(sequence.query.dtype()), state)
}

impl Chunks {
    /// The state and the new values. Under autocast, each product saves 16-bit copies of its factors instead.
    fn saved_in_a_round(&self, state: &Tensor) -> Vec<Tensor> {
        let like = |x: &Tensor, dtype| Tensor::empty(x.device(), &[x.numel() / x.shape()[1]], dtype);
        let Self { query, key, new_values, k_cumdecay, intra_chunk_attn, .. } = self;
        if !state.device().is_autocasting() {
            return vec![like(new_values, DType::F32), like(state, DType::F32)];
        }
        let factors = [state, k_cumdecay, state, query, new_values, intra_chunk_attn, new_values, key];
        factors.into_iter().map(|factor| like(factor, DType::Bf16)).chain([like(state, DType::F32)]).collect()
    }
}

/// The same for the one token of a decoding step.
pub(super) fn one_token(sequence: &Sequence) -> (Tensor, Tensor) {
    let Sequence { key, value, .. } = sequence.prepared();
    let [batch, heads, _, value_dim] = value.dims();
    let mut state = value.new_empty(&[batch, heads, key.columns(), value_dim]);
    // The state is read by a product with the key, updated by another, and read again with the query.
    drop(state.empty_like());
    state = &state + state.empty_like();
    drop(state.empty_like());
    (value.transpose(1, 2).to(sequence.query.dtype()), state)
}
