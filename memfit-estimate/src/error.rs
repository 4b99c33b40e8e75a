//! What can be wrong with a model, a job or a card.

use crate::choice::Mode;
use crate::job::{BadValue, Field, Setting};
use crate::message::{Message, message};
use crate::suggest::{self, UnknownName};

/// Why there is no estimate. Each message names the cause and the fix.
///
/// It displays fields under their names in Rust. For other names, such as flags, see [`Error::message`].
#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
#[non_exhaustive]
pub enum Error {
    /// A name is not among those known.
    Unknown(UnknownName),
    /// The config's `model_type` is not described. Such a model can be [recorded](crate::Model::recorded).
    UnknownFamily(UnknownName),
    /// Cards of different sizes go by this name.
    #[non_exhaustive]
    AmbiguousGpu {
        /// The name as it was given.
        given: String,
        /// The built-in cards that it could mean.
        choices: Vec<String>,
    },
    /// A card's name comes with a count other than 1, as in `a100:2`.
    #[non_exhaustive]
    GpuCount {
        /// The name as it was given.
        given: String,
        /// The count in it.
        count: u64,
    },
    /// The config could not be read.
    Read(#[source] std::io::Error),
    /// The file is not a model's config.
    NotAConfig(Message),
    /// The file is not one of SLEAP's labels files.
    NotLabels(String),
    /// The file is not a whole safetensors or GGUF file.
    NotWeights(String),
    /// The model, or this use of it, is not supported.
    NotDescribed(Message),
    /// The recipe cannot record the model or the job.
    NotRecorded(String),
    /// A field of the config is missing, or cannot be used.
    #[non_exhaustive]
    Config {
        /// The field's name in the config.
        field: &'static str,
        /// What is wrong, and the fix.
        problem: String,
    },
    /// A key of a trainer's config has a value that it cannot have.
    #[non_exhaustive]
    Key {
        /// The key, after those that it is under.
        key: String,
        /// What is wrong, and the fix.
        problem: String,
    },
    /// A setting is out of range, or contradicts another or the model.
    #[non_exhaustive]
    Setting {
        /// The field of the job or the budget.
        field: Field,
        /// What is wrong, and the fix.
        problem: Message,
    },
    /// The allocator's settings are ones that PyTorch would refuse.
    AllocConf(String),
    /// The job's sizes overflow.
    TooLarge,
}

impl Error {
    /// What went wrong, with the fields that it names as values. The source of [`Error::Read`] is not in it.
    pub fn message(&self) -> Message {
        match self {
            Self::Unknown(name) => name.to_string().into(),
            Self::UnknownFamily(name) => message![
                name.to_string(),
                ". Unless that is a typo, leave \"model_type\" as it is: families that look alike can need very \
                 different memory. Training, inference and generation can be recorded, and a script of your own can be sized \
                 with memfit rehearse. For the least that serving \
                 needs, give its folder or hub id with the weights files, and ",
                Setting::Mode(Mode::Serve),
            ],
            Self::AmbiguousGpu { given, choices } => {
                format!("{given:?} is the name of several cards; choose {}", choices.join(" or ")).into()
            }
            Self::GpuCount { given, count } => message![
                format!("{given:?} counts {count} cards; name one card, and give the count as "),
                Setting::Gpus(*count.max(&1)),
            ],
            Self::Read(_) => "cannot read it".into(),
            Self::NotAConfig(problem) => message!["not a config: ", problem.clone()],
            Self::NotLabels(problem) => format!("not a SLEAP labels file: {problem}").into(),
            Self::NotWeights(problem) => format!("cannot use it as weights: {problem}").into(),
            Self::NotDescribed(problem) => problem.clone(),
            Self::NotRecorded(problem) => problem.clone().into(),
            Self::Config { field, problem } => format!("the config's \"{field}\" {problem}").into(),
            Self::Key { key, problem } => format!("{key} {problem}").into(),
            Self::Setting { field, problem } => message![*field, " ", problem.clone()],
            Self::AllocConf(problem) => format!("PYTORCH_CUDA_ALLOC_CONF {problem}").into(),
            Self::TooLarge => message![
                "this job would need more than an exbibyte; check ",
                Field::Batch,
                ", ",
                Field::Seq,
                " and the sizes in the config",
            ],
        }
    }

    pub(crate) fn unknown(
        what: &'static str,
        given: &str,
        known: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::Unknown(UnknownName::new(what, given, known))
    }

    pub(crate) fn unknown_family(given: &str, known: Vec<String>) -> Self {
        // A library writes this name, and never shortens it: deberta is not deberta-v2.
        let nearest = known.iter().filter(|name| suggest::is_typo(given, name)).cloned().collect();
        Self::UnknownFamily(UnknownName { what: "model family", given: given.to_owned(), nearest, known })
    }

    /// `problem` goes on from the field's name, as in "is 0; give a number from 1".
    pub(crate) fn setting(field: Field, problem: impl Into<Message>) -> Self {
        Self::Setting { field, problem: problem.into() }
    }
}

impl From<UnknownName> for Error {
    fn from(name: UnknownName) -> Self {
        Self::Unknown(name)
    }
}

impl From<BadValue> for Error {
    fn from(BadValue { field, given, problem }: BadValue) -> Self {
        Self::setting(field, format!("is {given:?}: {problem}"))
    }
}
