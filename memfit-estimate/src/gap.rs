//! What an estimate leaves out or guesses, and which way that could move it.

use serde::{Deserialize, Serialize};

use crate::message::Message;

/// Something about a job that changes its memory, and that the estimate does not follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// What is not modelled, as a phrase: `the config's "add_cross_attention"`.
    pub what: Message,
    /// What the real job needs, compared with the estimate.
    pub effect: Effect,
    /// The part of the estimate that may be too high. `None` if the job can only need more.
    pub overcounted: Option<Part>,
    /// What would close the gap.
    pub settled_by: Evidence,
    /// The key of a trainer's config that it comes from, after those that the key is under.
    #[serde(default)]
    pub key: Option<String>,
    /// Whether the card has room for the most that it can add, so that it leaves a "fits" standing.
    #[serde(default)]
    pub has_room: bool,
    #[serde(skip)]
    pub(crate) ceiling: Option<Ceiling>,
}

/// The most that a [`Gap`] can add. Each is generous, since a "fits" may rest on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ceiling {
    /// Eight fp32 copies of the largest matrix in a layer, as a decomposition of it takes.
    Matrices,
    /// Four fp32 copies of all the logits.
    Logits,
    /// A batch of evaluation for each beam, and its keys and values. It generates `new_tokens`, or as many as it
    /// reads if that is more.
    Cache { beams: u64, new_tokens: u64 },
    /// Those matrices, and all that a pass makes once more.
    Pass,
    /// All that, and a 16-bit copy of every weight that is saved for the backward pass, unless checkpointing drops it.
    Copies,
    /// The same with such a copy in any case.
    Weights,
}

/// Which way a [`Gap`] moves the real figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// The job needs more, so the estimate is a lower bound.
    More,
    /// The job needs less, so the estimate is an upper bound.
    Less,
    /// It may need more or less.
    Either,
}

/// A part of an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// The weights as they are stored. No format takes less than one bit for each.
    Weights,
    /// The gradients and the optimizer's state.
    TrainingState,
    /// The keys and values kept for later tokens.
    Cache,
    /// All that a pass makes: activations, logits, temporaries and inputs.
    Activations,
    /// The free space between tensors that the allocator cannot give back.
    Fragments,
    /// All of it, since the network itself is another one.
    Everything,
}

/// What would turn an unknown into an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// Running the job: a rehearsal of a script, or the real start of a server.
    Run,
    /// The checkpoint's weights files, whose headers say how large they are.
    WeightsFiles,
}

impl Gap {
    /// Something that is not counted.
    pub(crate) fn more(what: impl Into<Message>) -> Self {
        Self {
            what: what.into(),
            effect: Effect::More,
            overcounted: None,
            settled_by: Evidence::Run,
            key: None,
            has_room: false,
            ceiling: None,
        }
    }

    /// Something that can only make `part` smaller than it is counted.
    pub(crate) fn less(what: impl Into<Message>, part: Part) -> Self {
        Self { effect: Effect::Less, overcounted: Some(part), ..Self::more(what) }
    }

    /// Something that may add memory, or make `part` smaller.
    pub(crate) fn either(what: impl Into<Message>, part: Part) -> Self {
        Self { effect: Effect::Either, ..Self::less(what, part) }
    }

    pub(crate) fn at_most(self, ceiling: Ceiling) -> Self {
        Self { ceiling: Some(ceiling), ..self }
    }

    pub(crate) fn of_key(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    pub(crate) fn settled_by(self, settled_by: Evidence) -> Self {
        Self { settled_by, ..self }
    }
}

/// Text from a file, cut short and without the characters that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    const LONGEST: usize = 80;
    harmless(text).chars().take(LONGEST).collect()
}

/// The same at any length.
pub(crate) fn harmless(text: &str) -> String {
    let is_plain = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().map(|c| if is_plain(c) { c } else { '?' }).collect()
}

/// How a gap names a config's field.
pub(crate) fn config_field(name: &str) -> String {
    format!("the config's \"{}\"", printable(name))
}
