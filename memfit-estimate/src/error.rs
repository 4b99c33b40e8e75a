//! What can be wrong with a model, a job or a card.

use crate::suggest;

/// Why there is no estimate. Each message names the cause and the mend.
///
/// In messages, a name in `backticks` is a field of [`Job`](crate::Job) or [`Budget`](crate::Budget),
/// so that a program can show it under the name that its own users know.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name is not among those known.
    #[error("unknown {what} {given:?}{}", advice(.nearest, .known))]
    #[non_exhaustive]
    Unknown {
        /// What the name was meant to be, such as "GPU" or "LoRA target".
        what: &'static str,
        /// The name as it was given.
        given: String,
        /// The known names of which it is a likely typo or the start: none, one or a few.
        nearest: Vec<String>,
        /// All known names.
        known: Vec<String>,
    },
    /// The config's `model_type` is not described.
    #[error(
        "unknown model family {given:?}{}. Unless that is a typo, leave \"model_type\" as it is: families that \
         look alike can need very different memory. To size a PyTorch script that trains or runs it: memfit \
         rehearse --gpu NAME -- python SCRIPT. For the least that serving needs, give its folder or hub id with the \
         weights files, and `mode` serve",
        advice(.nearest, .known)
    )]
    #[non_exhaustive]
    UnknownFamily {
        /// The `model_type`.
        given: String,
        /// The known families of which it is a likely typo.
        nearest: Vec<String>,
        /// All known families.
        known: Vec<String>,
    },
    /// Cards of different sizes go by this name.
    #[error("{given:?} is the name of several cards; choose {}", .choices.join(" or "))]
    #[non_exhaustive]
    AmbiguousGpu {
        /// The name as it was given.
        given: String,
        /// The built-in cards that it could mean.
        choices: Vec<String>,
    },
    /// A card's name comes with a count other than 1, as in `a100:2`.
    #[error("{given:?} counts {count} cards; name one card, and give the count as `gpus` {}", .count.max(&1))]
    #[non_exhaustive]
    GpuCount {
        /// The name as it was given.
        given: String,
        /// The count in it.
        count: u64,
    },
    /// The config could not be read.
    #[error("cannot read it")]
    Read(#[source] std::io::Error),
    /// The file is not a model's config.
    #[error("not a config: {0}")]
    NotAConfig(String),
    /// The file is not one of SLEAP's labels files.
    #[error("not a SLEAP labels file: {0}")]
    NotLabels(String),
    /// The file is not a whole safetensors or GGUF file.
    #[error("cannot use it as weights: {0}")]
    NotWeights(String),
    /// The model, or this use of it, is not described.
    #[error("{0}")]
    NotDescribed(String),
    /// A field of the config is missing, or cannot be used.
    #[error("the config's \"{field}\" {problem}")]
    #[non_exhaustive]
    Config {
        /// The field's name in the config.
        field: &'static str,
        /// What is wrong, and the mend.
        problem: String,
    },
    /// A setting is out of range, or contradicts another or the model.
    #[error("`{field}` {problem}")]
    #[non_exhaustive]
    Setting {
        /// The field of the job or the budget.
        field: &'static str,
        /// What is wrong, and the mend.
        problem: String,
    },
    /// The allocator's settings are ones that PyTorch would refuse.
    #[error("PYTORCH_CUDA_ALLOC_CONF {0}")]
    AllocConf(String),
    /// The job's sizes overflow.
    #[error("this job would need more than an exbibyte; check `batch`, `seq` and the sizes in the config")]
    TooLarge,
}

impl Error {
    pub(crate) fn unknown(
        what: &'static str,
        given: &str,
        known: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let known: Vec<String> = known.into_iter().map(Into::into).collect();
        let nearest = suggest::nearest(given, &known);
        Self::Unknown { what, given: given.to_owned(), nearest, known }
    }

    pub(crate) fn unknown_family(given: &str, known: Vec<String>) -> Self {
        // A library writes this name, and never shortens it: deberta is not deberta-v2.
        let nearest = known.iter().filter(|name| suggest::is_typo(given, name)).cloned().collect();
        Self::UnknownFamily { given: given.to_owned(), nearest, known }
    }

    pub(crate) fn setting(field: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { field, problem: problem.into() }
    }
}

fn advice(nearest: &[String], known: &[String]) -> String {
    const MOST_TO_LIST: usize = 16;
    let nearest =
        if nearest.is_empty() { String::new() } else { format!("; the nearest is {}", nearest.join(" or ")) };
    if known.len() > MOST_TO_LIST { nearest } else { format!("{nearest} (known: {})", known.join(", ")) }
}

/// A name without its case and separators, so that `RTX 4090`, `rtx_4090` and `rtx4090` are one.
pub(crate) fn plain(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, ' ' | '-' | '_')).flat_map(char::to_lowercase).collect()
}
