//! What loading a model takes in vLLM, on each card.

use crate::arithmetic::{product, sum};
use crate::choice::Quantization;
use crate::error::Error;
use crate::model::{Model, Positions};
use crate::nn::{CacheLayer, Footprint, MatrixKind, Parameter, Parameters, Scheme, Span};
use crate::plan::Plan;
use crate::step::{self, Role};

pub(super) struct Loaded {
    pub(super) params: u64,
    pub(super) on_each_card: u64,
    /// Of all tensors in the files, if those are what is counted.
    pub(super) in_files: Option<u64>,
    /// Whether an encoder for images or sound is among them.
    pub(super) has_tower: bool,
}

pub(super) fn load(model: &Model, plan: &Plan, text_only: bool) -> Result<Loaded, Error> {
    let parameters = step::parameters(model, plan, Role::Frozen)?;
    let files = model.weights().filter(|_| plan.quantize.is_none());
    let whole = match files {
        Some(files) => model.files_as_loaded(files, plan).saturating_sub(files.draft_bytes()),
        None => parameters.bytes(),
    };
    let tower = sum(parameters.all.iter().filter(|it| it.is_tower).map(|it| it.bytes));
    let left_out = sum([if text_only { tower } else { 0 }, saved_by_fp8(&parameters, plan)]);
    let footprint = model.footprint();
    let copies = sum(parameters.all.iter().map(|it| extra_copies(it, footprint, plan.gpus)));
    let padding = mxfp4_padding(model, &parameters, plan.gpus);
    let shared = sum([whole.saturating_sub(left_out), copies, padding]).div_ceil(plan.gpus);
    Ok(Loaded {
        params: if model.has_config() { parameters.count() } else { model.params() },
        on_each_card: sum([shared, footprint.map_or(0, |it| rope_tables(model, it, plan))]),
        in_files: files.map(|files| files.bytes()),
        has_tower: tower > 0 && !text_only,
    })
}

/// Quantizing on loading leaves a byte for each weight, and one scale for each matrix.
fn saved_by_fp8(parameters: &Parameters, plan: &Plan) -> u64 {
    if plan.quantize != Some(Quantization::Fp8) {
        return 0;
    }
    let quantized =
        parameters.matrices.iter().filter(|it| matches!(it.kind, MatrixKind::Linear | MatrixKind::Experts));
    let values = sum(quantized.map(|it| product(&[it.in_features, it.out_features, it.copies])));
    product(&[values, plan.precision.weight_bytes() - 1])
}

/// The kernels for MXFP4 experts take the hidden size in multiples of 256, and each card's width in multiples of 128.
fn mxfp4_padding(model: &Model, parameters: &Parameters, gpus: u64) -> u64 {
    let Footprint { hidden_size, experts: Some(experts), .. } = parameters.footprint else { return 0 };
    if model.quantization_method() != Some("mxfp4") {
        return 0;
    }
    let banks = parameters.matrices.iter().filter(|it| it.kind == MatrixKind::Experts);
    let stored = sum(banks.map(|it| Scheme::Mxfp4.bytes(it)));
    let width = experts.intermediate_size.div_ceil(gpus).next_multiple_of(128) * gpus;
    let growth = (hidden_size.next_multiple_of(256) as f64 * width as f64)
        / (hidden_size as f64 * experts.intermediate_size as f64);
    (stored as f64 * (growth - 1.0)) as u64
}

/// The bytes by which all cards together hold more than one copy of a parameter.
fn extra_copies(parameter: &Parameter, footprint: Option<&Footprint>, gpus: u64) -> u64 {
    if gpus == 1 {
        return 0;
    }
    let key_heads = || {
        footprint?.layers.iter().find_map(|layer| match *layer {
            CacheLayer::KeyValue { heads, .. } => Some(heads),
            CacheLayer::Latent { .. } | CacheLayer::State { .. } => None,
        })
    };
    let copies = match parameter.name.rsplit('.').find(|&word| word != "weight") {
        Some("k_proj" | "v_proj") if !parameter.is_tower => gpus.div_ceil(key_heads().unwrap_or(gpus)),
        Some("q_a_proj" | "kv_a_proj_with_mqa" | "gate" | "router") => gpus,
        _ => 1,
    };
    product(&[parameter.bytes, copies - 1])
}

/// A row of sines and cosines for each position that the model could have, whatever the context. Layers with a
/// window mostly rotate at another speed, and then have a table of their own.
fn rope_tables(model: &Model, footprint: &Footprint, plan: &Plan) -> u64 {
    /// The part of a latent that is rotated.
    const LATENT_ROTARY_DIM: u64 = 64;
    let description = model.description();
    let Some(Positions::Rotary(positions)) = description.text else { return 0 };
    let widest = |slides: bool| {
        let layers = footprint.layers.iter().filter(|it| matches!(it.span(), Span::Sliding(_)) == slides);
        let head_dims = layers.map(|layer| match *layer {
            CacheLayer::KeyValue { key_value_dim, .. } => key_value_dim / 2,
            CacheLayer::Latent { .. } => LATENT_ROTARY_DIM,
            CacheLayer::State { .. } => 0,
        });
        head_dims.max().unwrap_or(0)
    };
    let full = product(&[description.rope_rows.unwrap_or(positions), widest(false)]);
    product(&[sum([full, product(&[positions, widest(true)])]), plan.precision.weight_bytes()])
}
