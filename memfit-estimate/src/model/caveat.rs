//! A gap as a config or a file shows it, before the job is known.

use crate::{Attention, Engine, Gap, Head, Job, Mode, Precision};

/// A gap, with the jobs that it matters to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Caveat {
    pub(crate) gap: Gap,
    pub(crate) when: When,
}

/// The jobs whose memory something changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Always,
    Training,
    TrainingWithoutCheckpointing,
    TrainingOnOneCard,
    NotTraining,
    /// transformers runs the model. vLLM and llama.cpp have forward passes of their own.
    InTransformers,
    /// transformers' `generate` runs the model.
    Generating,
    Attention(Attention),
    Head(Head),
    FlashInFp32,
    /// A cache is kept, for a sequence of more tokens than this.
    CachingBeyond(u64),
    BatchBelow(u64),
}

impl Caveat {
    /// Its gap, if that matters to a resolved `job`.
    pub(super) fn for_job(&self, job: &Job) -> Option<Gap> {
        self.when.covers(job).then(|| self.gap.clone())
    }
}

impl When {
    fn covers(self, job: &Job) -> bool {
        let trains = job.mode == Mode::Train;
        let in_transformers = job.engine.is_none_or(|engine| engine == Engine::Transformers);
        let generates = matches!(job.mode, Mode::Generate | Mode::Serve)
            && matches!(job.head, Some(Head::CausalLm | Head::Seq2SeqLm));
        match self {
            Self::Always => true,
            Self::Training => trains,
            Self::TrainingWithoutCheckpointing => trains && !job.checkpointing,
            Self::TrainingOnOneCard => trains && job.gpus == 1,
            Self::NotTraining => !trains && in_transformers,
            Self::InTransformers => in_transformers,
            Self::Generating => in_transformers && generates,
            Self::Attention(attention) => job.attention == Some(attention),
            Self::Head(head) => job.head == Some(head),
            Self::FlashInFp32 => job.attention == Some(Attention::Flash) && job.precision == Precision::Fp32,
            Self::CachingBeyond(tokens) => generates && job.tokens() + job.tokens_fed_back() > tokens,
            Self::BatchBelow(batch) => job.batch < batch,
        }
    }
}
