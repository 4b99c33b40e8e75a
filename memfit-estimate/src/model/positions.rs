//! How long a sequence a model takes.

use super::Config;
use crate::{Error, Job};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Positions {
    /// A table with this many rows: a longer sequence crashes.
    Learned(u64),
    /// Computed for any length, but trained up to this one.
    Rotary(u64),
    /// By distance alone, with no stated limit.
    Relative,
}

impl Positions {
    /// These positions, stretched by the config's rope scaling as in vLLM's `_get_and_verify_max_len`.
    pub(super) fn scaled(self, config: &Config, family: &str) -> Result<Self, Error> {
        let Self::Rotary(mut most) = self else { return Ok(self) };
        // Gemma 3 states its length after scaling.
        if family.starts_with("gemma3") {
            return Ok(self);
        }
        let field = if config.length("rope_scaling").is_some() { "rope_scaling" } else { "rope_parameters" };
        let section = config.part(field)?;
        // The section is one set of parameters, or has one for each type of layer.
        let by_layer: Vec<Config> = section.parts().filter_map(|(_, part)| part).collect();
        let mut factor = 1.0;
        for rope in by_layer.iter().chain([&section]) {
            let kind = rope.text("rope_type")?.or(rope.text("type")?);
            // These kinds state the length after scaling too.
            if matches!(kind, None | Some("su" | "longrope" | "llama3")) {
                continue;
            }
            factor = rope.number("factor")?.unwrap_or(factor);
            if kind == Some("yarn") {
                most = rope.optional_size("original_max_position_embeddings")?.unwrap_or(most);
            }
        }
        Ok(Self::Rotary(((most as f64 * factor) as u64).clamp(1, Job::LARGEST_COUNT)))
    }

    /// The longest sensible prompt if `generated` tokens follow it.
    pub(crate) fn room_before(self, generated: u64) -> u64 {
        match self {
            Self::Learned(most) => most.saturating_sub(generated),
            Self::Rotary(most) => most,
            Self::Relative => u64::MAX,
        }
    }

    pub(crate) fn check(self, job: &Job) -> Result<(), Error> {
        match self {
            Self::Learned(most) if job.tokens() + job.tokens_fed_back() > most => {
                let (seq, beyond) = (job.tokens(), format!("beyond the model's {most} learned positions"));
                let problem = match job.new_tokens {
                    Some(new) => format!("{seq} with `new_tokens` {new} goes {beyond}; shorten one of them"),
                    None => format!("{seq} is {beyond}; use {most} or less"),
                };
                Err(Error::setting("seq", problem))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn note(self, job: &Job) -> Option<String> {
        let (length, most) = (job.tokens() + job.tokens_fed_back(), self.room_before(0));
        (length > most)
            .then(|| format!("Sequences of {length} tokens run, but the config is made for at most {most}."))
    }
}
