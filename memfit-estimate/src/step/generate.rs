//! Greedy decoding, after `generate` in transformers' `generation/utils.py`.

use super::loaded::LoadedModel;
use super::runner::Runner;
use crate::model::Caching;
use crate::nn::{Cache, Inputs, Pass, Transformer};
use crate::script::{Kind, Phase};
use crate::tensor::{DType, Tensor};

/// Of a longer generation, at most this many evenly spaced steps are simulated.
pub(crate) const MOST_DECODE_STEPS: u64 = 64;
/// A model with more layers than this gets fewer steps. The deepest public decoder has 126.
const DEEPEST_IN_FULL: u64 = 128;
/// One on the way, and the last two.
const FEWEST_DECODE_STEPS: u64 = 3;

pub(crate) fn generate(runner: &Runner, model: &LoadedModel, caching: Caching) {
    let Some(network) = model.network.as_transformer() else { return };
    runner.each_step(Phase::Prefill, || {
        let prompt = model.inputs();
        let mut generation = Generation::start(model, network, &prompt, caching);
        runner.forward(model, || {
            let first = generation.encode();
            generation.next_token(first, 0, None);

            runner.begin(Phase::Decode);
            let last = first + model.plan.tokens_fed_back();
            for length in decode_lengths(first, last, most_steps(model.parameters.layers as u64), caching) {
                match caching {
                    Caching::Off => generation.next_token(length, 0, None),
                    Caching::RestartsAfter(limit) if length == limit + 1 => {
                        generation.next_token(length, 0, caching.start());
                    }
                    Caching::On | Caching::RestartsAfter(_) => generation.next_token(1, length - 1, None),
                }
            }
        });
    });
}

/// What lives from one token to the next.
struct Generation<'a> {
    model: &'a LoadedModel<'a>,
    network: &'a dyn Transformer,
    prompt: &'a Inputs,
    input_ids: Tensor,
    attention_mask: Option<Tensor>,
    position_ids: Tensor,
    cache: Option<Cache>,
    next_token_scores: Option<Tensor>,
    encoder_output: Option<Tensor>,
}

impl<'a> Generation<'a> {
    fn start(
        model: &'a LoadedModel<'a>,
        network: &'a dyn Transformer,
        prompt: &'a Inputs,
        caching: Caching,
    ) -> Self {
        Self {
            model,
            network,
            prompt,
            input_ids: prompt.input_ids.clone(),
            attention_mask: model.attention_mask(prompt.input_ids.columns()),
            position_ids: model.integers(prompt.input_ids.columns()),
            cache: caching.start(),
            next_token_scores: None,
            encoder_output: None,
        }
    }

    /// Runs the encoder, if there is one. Returns the tokens that the decoder starts from: the prompt, or a single one.
    fn encode(&mut self) -> u64 {
        let inputs = self.model.text_alone(self.input_ids.clone());
        self.encoder_output = self.network.encode(&self.model.bare_pass(inputs, self.attention_mask.clone()));
        if self.encoder_output.is_some() { 1 } else { self.input_ids.columns() }
    }

    /// Reads `count` tokens after `past` cached ones, and appends one. A `new_cache` replaces the old
    /// one, but only once it is full.
    fn next_token(&mut self, count: u64, past: u64, new_cache: Option<Cache>) {
        let model = self.model;
        let input_ids = model.integers(count);
        // The images are among the tokens of any pass that starts at the beginning.
        let inputs =
            if past == 0 { Inputs { input_ids, ..self.prompt.clone() } } else { model.text_alone(input_ids) };
        let pass = Pass {
            position_ids: Some(self.position_ids.slice(1, count)),
            cache: new_cache.as_ref().or(self.cache.as_ref()).map(|cache| cache.after(past)),
            ..model.bare_pass(inputs, self.attention_mask.clone())
        };
        pass.set_encoder_output(self.encoder_output.clone());
        let logits = self.network.logits(&self.network.hidden_states(&pass).slice(1, 1));
        self.cache = pass.cache.clone();
        drop(pass);

        let length = past + count + 1;
        self.position_ids = model.integers(length);
        self.attention_mask = model.attention_mask(length);
        self.next_token_scores.replace(logits.empty_like_as(DType::F32).labelled(Kind::Logits));
        self.input_ids = model.integers(length);
    }
}

/// Each step takes longer with more layers. Each also leaves a whole cache of segments behind on an unlimited
/// card, so that finding the need takes more plays. Hence the steps fall with the square of the depth.
fn most_steps(layers: u64) -> u64 {
    let depth = layers.max(DEEPEST_IN_FULL);
    (MOST_DECODE_STEPS * DEEPEST_IN_FULL.pow(2) / depth.pow(2)).max(FEWEST_DECODE_STEPS)
}

/// The sequences' length in each decoding step that is simulated. The step before the last is among
/// them, so that the last one grows the cache by a single token, as it really does.
fn decode_lengths(prompt: u64, last: u64, most: u64, caching: Caching) -> Vec<u64> {
    let steps = (last - prompt).min(most);
    let mut lengths: Vec<u64> =
        (1..steps).map(|step| prompt + (last - 1 - prompt) * step / (steps - 1)).collect();
    lengths.push(last);
    if let Caching::RestartsAfter(limit) = caching {
        lengths.extend([limit, limit + 1]);
    }
    lengths.retain(|length| (prompt + 1..=last).contains(length));
    lengths.sort_unstable();
    lengths.dedup();
    lengths
}
