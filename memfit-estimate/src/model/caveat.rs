//! A gap as a config or a file shows it, before the job is known.

use crate::choice::{Attention, Head, Precision};
use crate::gap::Gap;
use crate::plan::{Plan, Task};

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
    /// Its gap, if that matters to this job.
    pub(super) fn for_plan(&self, plan: &Plan) -> Option<Gap> {
        self.when.covers(plan).then(|| self.gap.clone())
    }
}

impl When {
    fn covers(self, plan: &Plan) -> bool {
        let training = plan.training();
        let generates = matches!(plan.task, Task::Generate { .. } | Task::Serve(_)) && plan.head.generates();
        match self {
            Self::Always => true,
            Self::Training => training.is_some(),
            Self::TrainingWithoutCheckpointing => {
                training.is_some_and(|training| training.checkpointing.is_none())
            }
            Self::TrainingOnOneCard => training.is_some() && plan.gpus == 1,
            Self::NotTraining => training.is_none() && plan.runs_in_transformers(),
            Self::InTransformers => plan.runs_in_transformers(),
            Self::Generating => plan.runs_in_transformers() && generates,
            Self::Attention(attention) => plan.attention == Some(attention),
            Self::Head(head) => plan.head == head,
            Self::FlashInFp32 => {
                plan.attention == Some(Attention::Flash) && plan.precision == Precision::Fp32
            }
            Self::CachingBeyond(tokens) => generates && plan.longest_sequence() > tokens,
            Self::BatchBelow(batch) => plan.batch < batch,
        }
    }
}
