//! Serving with transformers 5.27: its dynamic cache (`cache_utils.py`), and one reading of all prompts.

use super::{CacheLayers, Serving, words};
use crate::arithmetic::{product, sum};
use crate::choice::{CacheDtype, Quantization};
use crate::error::Error;
use crate::model::{Caching, Model};
use crate::nn::CacheLayer;
use crate::plan::{Plan, Server};
use crate::recording::Recording;
use crate::script::{Kind, Phase};
use crate::step::{self, Role, Runner};
use crate::tensor::{DType, Tensor};

/// The serving loop: blocks that are held throughout, and one pass over the prompts.
pub(crate) fn serve<'a>(
    runner: &Runner<'a>,
    model: &'a Model,
    server: &Server,
) -> Result<(Recording, Serving), Error> {
    let plan = runner.plan;
    let parameters = step::parameters(model, plan, Role::Frozen)?;
    let files = model.weights().filter(|_| plan.quantize.is_none());
    let total = files.map_or(parameters.bytes(), |files| model.files_as_loaded(files, plan));
    let layers = model.footprint().map_or(&[][..], |footprint| &footprint.layers);
    let cache = Cache { plan, server };
    let serving = Serving {
        weights_bytes: weights_on_each_card(total, model, plan),
        file_bytes: files.map(|files| files.bytes()),
        layers: CacheLayers::by_kind(layers.iter().map(|&layer| (layer, cache.bytes(layer)))),
        context_limit: model.context_limit(),
        engine_flags: flags(plan),
        ..Serving::default()
    };

    // Where it is known, each weight is loaded by itself, because the allocator rounds each of them up.
    let knows_tensors = model.has_config() && !(files.is_some() && model.is_quantized());
    let loaded_bytes = (knows_tensors && plan.gpus == 1).then(|| parameters.bytes());
    let hold = |kind, bytes| Tensor::empty(&runner.device, &[bytes], DType::U8).labelled(kind);
    let _held = runner.each_step(Phase::Prefill, || {
        [
            hold(Kind::Weights, serving.weights_bytes.saturating_sub(loaded_bytes.unwrap_or(0))),
            hold(Kind::KvCache, serving.cache_bytes()),
            hold(Kind::Activations, sum(layers.iter().map(|&layer| cache.beyond_window(layer)))),
        ]
    });
    let loaded = match (model.has_config(), loaded_bytes) {
        (false, _) => None,
        (true, Some(_)) => Some(runner.load(model, Role::Frozen)?),
        (true, None) => Some(runner.device.without_memory(|| runner.load(model, Role::Frozen))?),
    };
    // The cache is among the held blocks, so the pass makes none.
    match &loaded {
        Some(loaded) if plan.head.generates() => step::generate(runner, loaded, Caching::Off),
        Some(loaded) => step::infer(runner, loaded, Caching::Off),
        None => {}
    }
    let params = if model.has_config() { parameters.count() } else { model.params() };
    Ok((Recording { params, ..runner.finish(1, None)? }, serving))
}

/// Each card has all the embeddings, and a share of the rest.
fn weights_on_each_card(total: u64, model: &Model, plan: &Plan) -> u64 {
    let values = model.footprint().map_or(0, |it| product(&[it.vocab_size, it.hidden_size]));
    let embeddings = product(&[values, plan.precision.weight_bytes()]).min(total);
    (total - embeddings).div_ceil(plan.gpus) + embeddings
}

/// The cache of all sequences, on one card.
struct Cache<'a> {
    plan: &'a Plan,
    server: &'a Server,
}

impl Cache<'_> {
    fn bytes(&self, layer: CacheLayer) -> u64 {
        let Plan { batch, seq, gpus, precision, .. } = *self.plan;
        let CacheLayer::State { conv_channels, conv_kernel, state_size, .. } = layer else {
            return self.tokens_bytes(layer, layer.span().kept_of(seq));
        };
        let conv_state = product(&[conv_channels, conv_kernel, precision.weight_bytes()]);
        let recurrent_state = product(&[state_size, 4]);
        product(&[sum([conv_state, recurrent_state]).div_ceil(gpus), batch])
    }

    /// Until the first new token, a window is a view that keeps the whole prompt alive.
    fn beyond_window(&self, layer: CacheLayer) -> u64 {
        self.tokens_bytes(layer, self.plan.seq - layer.span().kept_of(self.plan.seq))
    }

    fn tokens_bytes(&self, layer: CacheLayer, tokens: u64) -> u64 {
        let is_half = self.server.cache_dtype == Some(CacheDtype::Half);
        let value_bytes = if is_half { 2 } else { self.plan.precision.weight_bytes() };
        product(&[layer.values_per_token(self.plan.gpus), tokens, self.plan.batch, value_bytes])
    }
}

/// Keyword arguments of `from_pretrained`.
fn flags(plan: &Plan) -> Vec<String> {
    let dtype = plan.precision.torch_name();
    let bitsandbytes = plan.quantize.map(|quantization| match quantization {
        Quantization::Int8 => "load_in_8bit=True".to_owned(),
        _ => {
            let double_quant = if plan.double_quant { "True" } else { "False" };
            format!(
                "load_in_4bit=True,bnb_4bit_quant_type=\"nf4\",bnb_4bit_use_double_quant={double_quant},\
                 bnb_4bit_compute_dtype=\"{dtype}\""
            )
        }
    });
    words([
        Some(format!("dtype=\"{dtype}\"")),
        Some(if plan.gpus > 1 { "tp_plan=\"auto\"" } else { "device_map=\"cuda\"" }.to_owned()),
        bitsandbytes.map(|settings| format!("quantization_config=BitsAndBytesConfig({settings})")),
    ])
}
