//! What an estimate rests on: the settings that the user gave, and all that was assumed.

use std::fmt;

use crate::budget::Budget;
use crate::choice::{CacheDtype, Engine, Head, Mode, Precision};
use crate::job::{EngineVersion, Field, Job, Probability, Setting, Settings};
use crate::message::{Message, message};
use crate::report::Estimate;
use crate::serve::Serving;
use crate::serve::vllm::Release;
use crate::sleap::Training;
use crate::tensor::AttentionKernel;

/// Something that the user did not say, and that the figures depend on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Assumption {
    /// A field took its default.
    Default(Setting),
    /// The job runs with this `PYTORCH_CUDA_ALLOC_CONF`, which was found in the environment.
    AllocConf(String),
    /// PyTorch picks this kernel for attention.
    Kernel(AttentionKernel),
    /// The card was given by its size, and runs an A100's kernels.
    CardLikeA100,
    /// No compiler or library replaces PyTorch's own operators.
    PlainPyTorch,
}

impl Assumption {
    /// A few words for a list.
    pub fn message(&self) -> Message {
        match self {
            Self::Default(setting) => message![setting.clone()],
            Self::AllocConf(text) => message![format!("PYTORCH_CUDA_ALLOC_CONF={text} as in this shell")],
            Self::Kernel(kernel) => message![format!("the {kernel} kernel")],
            Self::CardLikeA100 => message!["a card like an A100"],
            Self::PlainPyTorch => message!["plain PyTorch 2.16"],
        }
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(f)
    }
}

/// All that an estimate rests on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inputs {
    /// What the user said, or their SLEAP config or labels.
    pub given: Vec<Setting>,
    /// The rest.
    pub assumed: Vec<Assumption>,
}

impl Inputs {
    /// Sorts the settings of an `estimate` by whether they were `given`. `sleap` is the run that its model is from.
    pub fn of(estimate: &Estimate, budget: &Budget, given: &Settings, sleap: Option<&Training>) -> Self {
        let job = &estimate.job;
        let mut inputs = Self::default();
        let mut listed = vec![Field::AllocConf];
        if let Some(training) = sleap {
            let stated = training.settings();
            for setting in training.resolved().settings().iter() {
                listed.push(setting.field());
                inputs.add(setting, &stated);
            }
            // The job's image is the network's input after scaling and padding, which nobody sets.
            listed.push(Field::Image);
        }

        let mut settings = job.settings();
        if job.mode == Mode::Serve && (job.precision != Precision::Fp32 || !uses_pytorch(job)) {
            settings.cache_dtype.get_or_insert(CacheDtype::Half);
        }
        if let Some(serving) = &estimate.serving {
            fill_in_engine(&mut settings, serving);
        }
        for setting in settings.iter().filter(|setting| !listed.contains(&setting.field())) {
            if given.get(setting.field()).is_some() || is_default_worth_listing(&setting, job) {
                inputs.add(setting, given);
            }
        }
        if uses_pytorch(job) {
            inputs.assumed.extend(job.alloc_conf.clone().map(Assumption::AllocConf));
        }
        let [overhead, headroom] = budget.for_job(job).settings();
        inputs.add(overhead, given);
        // vLLM's utilization stands in for it.
        if job.engine != Some(Engine::Vllm) {
            inputs.add(headroom, given);
        }

        inputs.assumed.extend(estimate.attention_kernels.iter().copied().map(Assumption::Kernel));
        if estimate.gpu.name.is_none() {
            inputs.assumed.push(Assumption::CardLikeA100);
        }
        if job.mode != Mode::Serve && job.torch.is_none() && !job.liger && estimate.recorded_with.is_none() {
            inputs.assumed.push(Assumption::PlainPyTorch);
        }
        inputs
    }

    fn add(&mut self, setting: Setting, given: &Settings) {
        if given.get(setting.field()).is_some() {
            self.given.push(setting);
        } else {
            self.assumed.push(Assumption::Default(setting));
        }
    }
}

/// The engine's defaults, which depend on the card and so are not in the job.
fn fill_in_engine(settings: &mut Settings, serving: &Serving) {
    if let Some(vllm) = &serving.vllm {
        settings.engine_version.get_or_insert(EngineVersion::Vllm(Release::LATEST.0));
        settings.gpu_memory_utilization = Probability::new(vllm.gpu_memory_utilization);
        settings.max_num_seqs = Some(vllm.max_num_seqs);
        settings.max_num_batched_tokens = Some(vllm.max_num_batched_tokens);
        if vllm.has_fp8_cache {
            settings.cache_dtype = Some(CacheDtype::Fp8);
        }
    }
}

fn uses_pytorch(job: &Job) -> bool {
    job.engine != Some(Engine::LlamaCpp)
}

/// Every default is listed, except a switch that is off and a field that makes no difference to this job.
fn is_default_worth_listing(setting: &Setting, job: &Job) -> bool {
    let trains = job.mode == Mode::Train;
    let exceptions = [
        (Field::Head, job.mode != Mode::Serve),
        (Field::Precision, uses_pytorch(job)),
        (Field::Accumulate, trains),
        (Field::LoraTargets, job.lora_rank.is_some()),
        (Field::Gpus, job.parallel.is_some() && job.trainer.is_some()),
        (Field::ModulesToSave, false),
        (Field::TrainOnly, false),
        (Field::DoubleQuant, job.trainer.is_some()),
        // If `alloc_conf` has turned this on, it says so already.
        (Field::ExpandableSegments, job.expandable_segments && job.alloc_conf.is_none()),
        // These change the figures so much that they are listed even when off.
        (Field::KeepOutputs, trains && job.trainer.is_none() && job.head != Some(Head::Diffusion)),
        (Field::Checkpointing, trains && (job.attention.is_some() || job.head == Some(Head::Diffusion))),
        (Field::Padded, job.seq.is_some() && job.attention.is_some() && uses_pytorch(job)),
    ];
    let exception = exceptions.into_iter().find(|&(field, _)| field == setting.field());
    exception.map_or(setting.as_switch() != Some(false), |(_, is_listed)| is_listed)
}
