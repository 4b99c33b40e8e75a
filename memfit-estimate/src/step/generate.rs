//! Greedy decoding, as transformers' `generate` does it.

use super::cache::Cache;
use super::script::{Recorder, Repeat};
use super::{Caching, Pass, Run, Script};
use crate::Phase;
use crate::tensor::{DType, Kind, Tensor};

/// Of a longer generation, at most this many evenly spaced steps are acted out.
pub(crate) const MOST_DECODE_STEPS: u64 = 64;
/// A model with more layers than this gets fewer steps. The deepest public decoder has 126.
const DEEPEST_IN_FULL: u64 = 128;
/// One on the way, and the last two.
const FEWEST_DECODE_STEPS: u64 = 3;

/// What lives from one token to the next.
struct Sequences {
    tokens: Tensor,
    positions: Tensor,
    padding: Option<Tensor>,
    cache: Option<Cache>,
    scores: Option<Tensor>,
    /// What an encoder made of the prompt.
    source: Option<Tensor>,
}

impl Run<'_> {
    pub(super) fn generate(&self, caching: Caching, mut recorder: Recorder) -> Script {
        let length = self.job.tokens();
        let prompt = self.integers(length);
        let (padding, positions) = (self.padding(length), self.integers(length));
        let mut sequences = Sequences {
            tokens: prompt.clone(),
            positions,
            padding,
            cache: caching.start(),
            scores: None,
            source: None,
        };
        self.forward(|| {
            let pass = Pass::new(self.job, prompt.clone(), sequences.padding.clone());
            sequences.source = self.network.as_transformer().and_then(|network| network.encode(&pass));
            drop(pass);
            // After an encoder, the decoder starts from one token.
            let length = if sequences.source.is_some() { 1 } else { length };
            self.next_token(&mut sequences, length, 0, None);
            recorder.end_phase(Phase::Prefill);
            let last = length + self.job.tokens_fed_back();
            for total in decode_lengths(length, last, most_steps(self.layers as u64), caching) {
                match caching {
                    Caching::Off => self.next_token(&mut sequences, total, 0, None),
                    Caching::RestartsAfter(limit) if total == limit + 1 => {
                        self.next_token(&mut sequences, total, 0, caching.start());
                    }
                    _ => self.next_token(&mut sequences, 1, total - 1, None),
                }
            }
            recorder.end_phase(Phase::Decode);
        });
        recorder.end_stage(Repeat::EachStep(1));
        recorder.finish(1)
    }

    /// Reads `count` tokens after `past` cached ones, and appends one. A `new_cache` replaces the old
    /// one, but only once it is full.
    fn next_token(&self, sequences: &mut Sequences, count: u64, past: u64, new_cache: Option<Cache>) {
        let pass = Pass {
            past,
            source: sequences.source.clone().into(),
            positions: Some(sequences.positions.slice(1, count)),
            cache: new_cache.or_else(|| sequences.cache.clone()),
            ..Pass::new(self.job, self.integers(count), sequences.padding.clone())
        };
        let Some(network) = self.network.as_transformer() else { return };
        let logits = network.logits(&network.hidden_states(&pass).slice(1, 1));
        sequences.cache = pass.cache.clone();
        drop(pass);

        let length = past + count + 1;
        sequences.positions = self.integers(length);
        sequences.padding = self.padding(length);
        sequences.scores.replace(logits.empty_like_as(DType::F32).labelled(Kind::Logits));
        sequences.tokens = self.integers(length);
    }
}

/// Each step takes longer with more layers. Each also leaves a whole cache of segments behind on an unlimited
/// card, so that finding the need takes more plays. Hence the steps fall with the square of the depth.
fn most_steps(layers: u64) -> u64 {
    let depth = layers.max(DEEPEST_IN_FULL);
    (MOST_DECODE_STEPS * DEEPEST_IN_FULL.pow(2) / depth.pow(2)).max(FEWEST_DECODE_STEPS)
}

/// The sequences' length in each decoding step that is acted out. The step before the last is among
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
