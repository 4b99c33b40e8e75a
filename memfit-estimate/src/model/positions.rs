//! How long a sequence a model takes.

use super::config::Config;
use crate::arithmetic::LARGEST_SIZE;
use crate::error::Error;
use crate::job::{Field, Setting};
use crate::message::message;
use crate::note::Note;
use crate::plan::{Plan, Task};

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
    pub(super) fn scaled(self, config: &Config) -> Result<Self, Error> {
        let Self::Rotary(mut most) = self else { return Ok(self) };
        let field = if config.length("rope_scaling").is_some() { "rope_scaling" } else { "rope_parameters" };
        let section = config.part(field)?;
        // The section is one set of parameters, or has one for each type of layer.
        let by_layer: Vec<Config> = section.parts().filter_map(|(_, part)| part).collect();
        let mut factor = 1.0;
        for rope in by_layer.iter().chain([&section]) {
            let kind = rope.text("rope_type")?.or(rope.text("type")?);
            // These kinds state the length after scaling.
            if matches!(kind, None | Some("su" | "longrope" | "llama3")) {
                continue;
            }
            factor = rope.number("factor")?.unwrap_or(factor);
            if kind == Some("yarn") {
                most = rope.optional_size("original_max_position_embeddings")?.unwrap_or(most);
            }
        }
        Ok(Self::Rotary(((most as f64 * factor) as u64).clamp(1, LARGEST_SIZE)))
    }

    /// The longest sensible prompt if `generated` tokens follow it.
    pub(crate) fn room_before(self, generated: u64) -> u64 {
        match self {
            Self::Learned(most) => most.saturating_sub(generated),
            Self::Rotary(most) => most,
            Self::Relative => u64::MAX,
        }
    }

    pub(crate) fn check(self, plan: &Plan) -> Result<(), Error> {
        let Self::Learned(most) = self else { return Ok(()) };
        if plan.longest_sequence() <= most {
            return Ok(());
        }
        let beyond = format!("beyond the model's {most} learned positions");
        let problem = if let Task::Generate { new_tokens } = plan.task {
            let new_tokens = Setting::NewTokens(new_tokens);
            message![
                format!("{} with ", plan.seq),
                new_tokens,
                format!(" goes {beyond}; shorten one of them")
            ]
        } else {
            format!("{} is {beyond}; use {most} or less", plan.seq).into()
        };
        Err(Error::setting(Field::Seq, problem))
    }

    pub(super) fn note(self, plan: &Plan) -> Option<Note> {
        let length = plan.longest_sequence();
        let limit = self.room_before(0);
        (length > limit).then_some(Note::BeyondContext { length, limit })
    }
}
