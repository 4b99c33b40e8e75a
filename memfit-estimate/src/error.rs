//! What can be wrong with a model, a job or a card.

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
        /// The known names that are most like it: none, one, or a few that it could equally mean.
        nearest: Vec<String>,
        /// All known names.
        known: Vec<String>,
    },
    /// The config's `model_type` is not described.
    #[error(
        "unknown model family {given:?}{}. Unless that is a typo, leave \"model_type\" as it is: families that \
         look alike can need very different memory. To size training all the same: memfit rehearse --gpu NAME -- \
         python train.py. Serving needs only its weights files",
        advice(.nearest, .known)
    )]
    #[non_exhaustive]
    UnknownFamily {
        /// The `model_type`.
        given: String,
        /// The known families whose names are most like it.
        nearest: Vec<String>,
        /// All known families.
        known: Vec<String>,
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
        let nearest = nearest(given, &known);
        Self::Unknown { what, given: given.to_owned(), nearest, known }
    }

    pub(crate) fn unknown_family(given: &str, known: Vec<String>) -> Self {
        Self::UnknownFamily { given: given.to_owned(), nearest: nearest(given, &known), known }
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

/// The known names that `given` is a part of, or else the one that is most like it, if any is close.
pub(crate) fn nearest(given: &str, known: &[String]) -> Vec<String> {
    const MOST: usize = 4;
    let given: String = plain(given).chars().take(200).collect();
    let wholes: Vec<String> = known.iter().filter(|name| plain(name).contains(&given)).cloned().collect();
    if (1..=MOST).contains(&wholes.len()) {
        return wholes;
    }
    let scored =
        known.iter().map(|name| (name, strsim::normalized_damerau_levenshtein(&given, &plain(name))));
    let best = scored.reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.filter(|&(_, likeness)| likeness >= 0.5).map(|(name, _)| name.clone()).into_iter().collect()
}
