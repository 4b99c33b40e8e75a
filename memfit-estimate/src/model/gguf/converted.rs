//! The GGUF that llama.cpp's `convert_hf_to_gguf.py` makes of a checkpoint, and that `llama-quantize` makes of that.

use super::mix::{Mix, Role};
use super::{Depth, Gguf};
use crate::arithmetic::{product, sum};
use crate::choice::Precision;
use crate::model::{Model, inventory};
use crate::nn::{CacheLayer, Footprint, Parameter, Span};
use crate::plan::Plan;
use crate::weights::{GgmlType, Place, Places};

/// llama.cpp ignores the windows of all other families, such as Mistral's.
const WITH_WINDOWS: [&str; 5] = ["gemma2", "gemma3", "gemma4", "gpt_oss", "llama4"];

/// A tensor of the GGUF.
struct Tensor {
    role: Role,
    place: Place,
    layer: u64,
    /// The inputs of a matrix, which are what a block of a quantized type runs along.
    row: u64,
    values: u64,
}

pub(super) fn convert(model: &Model, plan: &Plan) -> Gguf {
    let loaded = inventory::load(&model.description, plan.head);
    let mut footprint = loaded.footprint.clone();
    if !WITH_WINDOWS.iter().any(|start| model.family.starts_with(start)) {
        drop_windows(&mut footprint);
    }
    // A tower goes into a file of its own.
    let text = loaded.all.iter().filter(|parameter| !parameter.is_tower);
    let tensors: Vec<Tensor> = text.flat_map(|it| tensors(it, model, &footprint)).collect();

    let layers = model.depth() as u64;
    let count = |has: fn(Role) -> bool| tensors.iter().filter(|tensor| has(tensor.role)).count() as u64;
    let groups = queries_per_key(&footprint);
    let mut mix = plan.quantize.and_then(|quantization| {
        Some(Mix {
            quantization,
            usual: Mix::usual_type(quantization)?,
            layers,
            value_matrices: count(Role::makes_values),
            values_seen: 0,
            downs_seen: 0,
            is_tied: count(|role| role == Role::Head) == 0,
            experts: loaded.matrices.iter().map(|matrix| matrix.copies).max().unwrap_or(1),
            groups,
            is_falcon: model.family == "falcon",
            is_70b: layers == 80 && (model.family == "qwen2" || model.family == "llama" && groups > 1),
        })
    });

    let float = if plan.precision == Precision::Fp32 { GgmlType::F32 } else { GgmlType::F16 };
    let mut places = Places::default();
    for Tensor { role, place, layer, row, values } in tensors {
        let is_expert = matches!(place, Place::Experts(_));
        let kind = match (role, &mut mix) {
            (Role::Small, _) => GgmlType::F32,
            (Role::Unquantized, _) => float,
            // gpt-oss has no other experts, and its published GGUFs keep these in any quantization.
            _ if is_expert && model.family == "gpt_oss" => GgmlType::MXFP4,
            (_, None) => float,
            (_, Some(mix)) => mix.next_type(role, layer, row, is_expert),
        };
        places.add(place, kind.bytes(values));
    }
    let text = loaded.all.iter().filter(|parameter| !parameter.is_tower);
    Gguf {
        params: sum(text.map(|parameter| parameter.whole.numel())),
        places,
        depth: Depth { layers, drafts: 0 },
        footprint: Some(footprint),
    }
}

fn drop_windows(footprint: &mut Footprint) {
    for layer in &mut footprint.layers {
        if let CacheLayer::KeyValue { span, .. } = layer {
            *span = Span::Full;
        }
    }
}

/// llama.cpp goes by the first layer that attends. A latent is one head of keys.
fn queries_per_key(footprint: &Footprint) -> u64 {
    let key_heads = footprint.layers.iter().find_map(|layer| match *layer {
        CacheLayer::KeyValue { heads, .. } => Some(heads),
        CacheLayer::Latent { .. } => Some(1),
        CacheLayer::State { .. } => None,
    });
    footprint.num_attention_heads.zip(key_heads).map_or(1, |(queries, keys)| queries / keys)
}

/// What becomes of one parameter. The converter takes some fused matrices apart.
fn tensors(parameter: &Parameter, model: &Model, footprint: &Footprint) -> Vec<Tensor> {
    let shape = parameter.whole.shape();
    let words: Vec<&str> = parameter.name.split('.').filter(|&word| word != "weight").collect();
    let layer = words.iter().find_map(|word| word.parse::<u64>().ok());
    let role = if shape.len() < 2 { Role::Small } else { role(&words) };
    let place = match (layer, role) {
        (Some(layer), _) if words.contains(&"experts") => Place::Experts(layer),
        (Some(layer), _) => Place::Layer(layer),
        (None, Role::Embeddings) if words.contains(&"embed_tokens_per_layer") => Place::Lookups,
        (None, Role::Embeddings) => Place::Embeddings,
        (None, Role::Small) if shape.len() > 1 => Place::Lookups,
        (None, Role::Unquantized) => Place::Layer(0),
        (None, Role::Head) => Place::Head,
        (None, _) => Place::Output,
    };
    // GPT-2's Conv1D keeps its matrix transposed.
    let row = if model.inventory.has_conv1d && layer.is_some() { shape.first() } else { shape.last() };
    let (row, values) = (row.copied().unwrap_or(1), product(shape));
    let part = |role, row, values| Tensor { role, place, layer: layer.unwrap_or(0), row, values };
    match words[..] {
        [.., "experts", "gate_up_proj"] => vec![part(role, row, values / 2), part(role, row, values / 2)],
        // The keys' half is transposed, so that its rows are as short as a head.
        [.., "kv_b_proj"] => {
            let head_dim = shape[0] / 2 / footprint.num_attention_heads.unwrap_or(1);
            vec![part(role, head_dim, values / 2), part(role, row, values / 2)]
        }
        [.., "in_proj_qkvz"] => {
            let channels = footprint.layers.iter().find_map(|layer| match *layer {
                CacheLayer::State { conv_channels, .. } => Some(conv_channels),
                CacheLayer::KeyValue { .. } | CacheLayer::Latent { .. } => None,
            });
            let qkv = product(&[channels.unwrap_or(0), row]).min(values);
            vec![part(Role::Qkv, row, qkv), part(Role::Other, row, values - qkv)]
        }
        _ => vec![part(role, row, values)],
    }
}

/// After `gguf/tensor_mapping.py`, by the last words of a matrix's name.
fn role(words: &[&str]) -> Role {
    match words {
        [.., last] if last.ends_with("bias") => Role::Small,
        [.., "wpe" | "embed_positions" | "conv1d" | "gate" | "router" | "shared_expert_gate"]
        | [.., "router", "proj"] => Role::Small,
        [.., "per_layer_model_projection"] => Role::Unquantized,
        [.., "embed_tokens" | "embed_tokens_per_layer" | "wte" | "embed_in"] => Role::Embeddings,
        [.., "lm_head" | "embed_out"] => Role::Head,
        [.., "q_proj"] => Role::Query,
        [.., "k_proj"] => Role::Key,
        [.., "v_proj"] => Role::Value,
        [.., "qkv_proj" | "query_key_value" | "c_attn" | "in_proj_qkv"] => Role::Qkv,
        [.., "o_proj" | "dense"] | [.., "attn", "c_proj"] | [.., "self_attn", "out_proj"] => {
            Role::AttentionOutput
        }
        [.., "gate_proj" | "up_proj" | "gate_up_proj" | "c_fc" | "dense_h_to_4h" | "fc1"] => Role::Up,
        [.., "down_proj" | "c_proj" | "dense_4h_to_h" | "fc2"] => Role::Down,
        _ => Role::Other,
    }
}
