//! The size of a served model's weights, from its files if they were read and otherwise from its description.

use crate::arithmetic::product;
use crate::choice::Engine;
use crate::error::Error;
use crate::model::Model;
use crate::plan::Plan;
use crate::step::{self, Role};

pub(super) struct WeightSizes {
    pub(super) params: u64,
    pub(super) on_each_card: u64,
    pub(super) on_host: Option<u64>,
    /// Of all tensors in the files, if those are what is counted.
    pub(super) in_files: Option<u64>,
    /// Of the description's tensors. `None` if there is none, or if a quantized checkpoint's files know better.
    pub(super) in_known_tensors: Option<u64>,
}

pub(super) fn size(model: &Model, plan: &Plan, engine: Engine) -> Result<WeightSizes, Error> {
    let float_bytes = plan.precision.weight_bytes();
    let parameters = step::parameters(model, plan, Role::Frozen)?;
    let files = if plan.quantize.is_some() { None } else { model.weights() };
    let total = match files {
        None => parameters.bytes(),
        Some(files)
            if files.precision().is_some_and(|own| own != plan.precision) && !model.is_quantized() =>
        {
            files.cast_to(float_bytes)
        }
        Some(files) => files.bytes(),
    };
    // llama.cpp leaves the token embeddings in RAM, and transformers gives each card all of them.
    let (on_host, on_every_card) = match engine {
        Engine::LlamaCpp => (files.and_then(|files| files.host_bytes()).filter(|&bytes| bytes > 0), 0),
        Engine::Transformers => {
            (None, model.footprint().map_or(0, |it| product(&[it.vocab_size, it.hidden_size, float_bytes])))
        }
        Engine::Vllm => (None, 0),
    };
    let on_cards = total.saturating_sub(on_host.unwrap_or(0));
    let on_every_card = on_every_card.min(on_cards);
    let knows_tensors = model.has_config() && !(files.is_some() && model.is_quantized());
    Ok(WeightSizes {
        params: if model.has_config() { parameters.count() } else { model.params() },
        on_each_card: (on_cards - on_every_card).div_ceil(plan.gpus) + on_every_card,
        on_host,
        in_files: files.map(|files| files.bytes()),
        in_known_tensors: knows_tensors.then(|| parameters.bytes()),
    })
}
