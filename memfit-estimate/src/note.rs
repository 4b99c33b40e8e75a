//! What a reader should know before relying on an estimate, and the words for it.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::choice::{Engine, Loss, Mode, Precision, Quantization, Torch, Trainer, Transformers};
use crate::job::{EngineVersion, Field, Setting};
use crate::message::{Message, message};

/// Where an estimate is less sure than usual, or not what its reader may expect.
///
/// It is serialized as its sentence, and read back as [`Note::Text`]. Two notes are equal if they read the same.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Note {
    /// A part of the job follows a library's source, and is not exact against it.
    Approximate(Unmeasured),
    /// The job runs even though this, which is not modelled, makes the figures too high.
    Overcounted(Message),
    /// llama.cpp's server gives no sequence more than so many tokens, which the model was trained on.
    SlotsCapped(u64),
    /// The sequences are longer than the model was trained on.
    BeyondContext {
        /// Their tokens.
        length: u64,
        /// What the config is made for.
        limit: u64,
    },
    /// The config leaves out some sizes.
    DefaultSizes {
        /// The family whose defaults they take.
        family: String,
        /// Each size with its default.
        sizes: Vec<String>,
    },
    /// The checkpoint is quantized by this method, and was sized from its config and not its files.
    QuantizedFromConfig(String),
    /// The checkpoint is quantized by this method, whose kernels' working memory is not counted.
    QuantizedKernels(String),
    /// transformers dequantizes a checkpoint that is quantized by this method.
    Dequantized(String),
    /// The job trains all weights of a checkpoint that is quantized by this method.
    TrainedUnquantized(String),
    /// The job asks to quantize a checkpoint that is already quantized by this method.
    AlreadyQuantized(String),
    /// The checkpoint is stored in this type, and the job runs in fp32.
    StoredAs(Precision),
    /// The config turns the KV cache off.
    CacheTurnedOff,
    /// bitsandbytes leaves a mixture's experts as they are.
    ExpertsNotQuantized,
    /// Adapters on experts keep a copy of each.
    AdaptedExperts,
    /// GPT-2's `Conv1D` layers are counted unquantized.
    Conv1dNotQuantized,
    /// llama.cpp was asked about a checkpoint that is not a GGUF.
    NotAGguf,
    /// A GGUF is sized as `llama-quantize` makes it by default.
    DefaultMix,
    /// A model with a tower is sized for llama.cpp from its config, so without its projector.
    NoProjector,
    /// vLLM runs the model in fp32, for want of a 16-bit type that suits both it and the card.
    VllmInFp32,
    /// vLLM's share of the card leaves too little beside it. It would start with this one.
    UtilizationTooHigh(f64),
    /// The engine's release is later than this one, which is the latest that is known.
    NewerEngine(EngineVersion),
    /// No more than so many decoding steps were simulated.
    DecodingCutShort(u64),
    /// The card's compute capability is not known.
    UnknownCapability,
    /// The card may run cuDNN's attention.
    CudnnAttention,
    /// The job runs in bf16 on a card without it.
    NoBf16,
    /// The card's size was given in GB, and GiB may be meant.
    DecimalSize,
    /// The workspaces of convolutions are not counted.
    ConvolutionWorkspaces,
    /// A model with no head is trained.
    LossWithoutHead,
    /// A model with a tower gets no images.
    TextAlone,
    /// A trainer's config does not say how many images an example has.
    OneImage,
    /// Each image takes so many of a sequence's tokens.
    ImageTokens(u64),
    /// A trainer would run the code in the model's repository, which has the name of transformers' own.
    OwnCodeNotRun,
    /// Gated delta net runs in plain operators.
    PlainDeltaRule,
    /// A trainer's job is recorded with memfit's own loop.
    RecordedTrainer,
    /// transformers reads many tokens in one pass.
    LongPrefill,
    /// The card shares the host's RAM.
    UnifiedMemory,
    /// The job caps its own share of the card.
    MemoryFraction,
    /// The keys of a config suit TRL and the Trainer alike, and it was read as this one's.
    TrainerGuessed(Trainer),
    /// A config has an unknown key that is nearly the name of a harmless one.
    MisspeltKey {
        /// The key.
        key: String,
        /// The harmless one.
        meant: &'static str,
    },
    /// A TRL config has this key, which only older releases take.
    OlderTrl(&'static str),
    /// The job fits only with the tiled loss that recent releases of TRL have.
    NeedsTiledLoss,
    /// A TRL config compares answers, and does not say by which method.
    MethodGuessed,
    /// The DeepSpeed file at this path is not at hand, and is taken as the one that the trainer ships.
    ShippedDeepSpeed(String),
    /// These LoRA targets are not in the model.
    TargetsNotFound(Vec<String>),
    /// A config shards the job, and does not say over how many cards.
    CardsNotCounted,
    /// The Trainer evaluates, and its config does not say whether the script has `compute_metrics`.
    ComputeMetrics,
    /// Older releases of PyTorch have no lean kernel for this attention.
    OlderPyTorch,
    /// Older releases of transformers keep more under FSDP 1.
    OlderTransformers,
    /// The optimizer's state is in managed memory.
    PagedOptimizer,
    /// A note of which there are only the words: one that was read back, or a caller's own.
    Text(String),
}

/// A part of a job that was never measured, or is known not to be exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unmeasured {
    /// Serving with vLLM.
    Vllm,
    /// Serving with llama.cpp.
    LlamaCpp,
    /// Tensor parallelism.
    TensorParallel,
    /// The flash-attn package.
    FlashAttention,
    /// torchao's optimizers.
    Torchao,
    /// DeepSpeed's ZeRO.
    Zero,
}

impl Note {
    /// Its sentence, with the fields that it names as values.
    pub fn message(&self) -> Message {
        match self {
            Self::Approximate(part) => message!["Approximate: ", part.words()],
            Self::Overcounted(what) => {
                message!["The job needs less than this. Not modelled: ", what.clone(), "."]
            }
            Self::SlotsCapped(limit) => format!(
                "llama-server allocates this context, but stops each sequence at the model's {limit} tokens. \
                 For more, add the --rope-scaling yarn flags from the model's card."
            )
            .into(),
            Self::BeyondContext { length, limit } => {
                format!("Sequences of {length} tokens run, but the config is made for at most {limit}.")
                    .into()
            }
            Self::DefaultSizes { family, sizes } => {
                let sizes = sizes.join(", ");
                format!("The config leaves out sizes, which take the defaults of {family}: {sizes}.").into()
            }
            Self::QuantizedFromConfig(method) => format!(
                "The checkpoint is quantized ({method}). Its size, scales included, follows from the config."
            )
            .into(),
            Self::QuantizedKernels(method) => format!(
                "The checkpoint is quantized ({method}). Its weights are counted as stored, but the working memory \
                 of its kernels is not, so the job needs more than this. It \"fits\" only where the unquantized model \
                 would too."
            )
            .into(),
            Self::Dequantized(method) => {
                format!("The checkpoint is quantized ({method}), but transformers dequantizes it, so it saves no memory.")
                    .into()
            }
            Self::TrainedUnquantized(method) => message![
                format!("The checkpoint is quantized ({method}), and quantized weights cannot be trained. "),
                "This is for the unquantized model. To train adapters on the checkpoint as it is, add ",
                Setting::LoraRank(16),
                ".",
            ],
            Self::AlreadyQuantized(method) => {
                message![format!("The checkpoint is already quantized ({method}), so "), Field::Quantize, " has no effect."]
            }
            Self::StoredAs(precision) => message![
                format!("The checkpoint is stored in {precision}. If you load it that way, use "),
                Setting::Precision(*precision),
                ".",
            ],
            Self::CacheTurnedOff => message![
                "The config turns \"use_cache\" off, so no KV cache is counted. To count it, use ",
                Setting::Mode(Mode::Serve),
                ".",
            ],
            Self::ExpertsNotQuantized => {
                message![
                    "bitsandbytes cannot quantize the experts, so ",
                    Field::Quantize,
                    " saves little here."
                ]
            }
            Self::AdaptedExperts => message![
                "peft keeps a changed copy of each expert that it adapts. To avoid that, use ",
                Setting::LoraTargets(vec!["q_proj".to_owned(), "v_proj".to_owned()]),
                ".",
            ],
            Self::Conv1dNotQuantized => {
                message![
                    "GPT-2's Conv1D layers are counted unquantized, so ",
                    Field::Quantize,
                    " saves nothing here."
                ]
            }
            Self::NotAGguf => message![
                "This is for a GGUF as it is first converted. For a smaller one, add ",
                Setting::Quantize(Quantization::Q4KM),
                ", or give its file or repository.",
            ],
            Self::DefaultMix => message![
                "This is what llama-quantize makes. A published GGUF of that name can be some percent larger; give its repository to be exact."
            ],
            Self::NoProjector => message![
                "This is for text alone. To count the projector for images, give the repository of the model's GGUF files."
            ],
            Self::VllmInFp32 => message![
                "This model overflows in fp16 and this card has no bf16, so vLLM runs it in fp32, at twice the size."
            ],
            Self::UtilizationTooHigh(highest) => message![
                "What vLLM keeps beside its share needs room on the card too. Keep ",
                Field::GpuMemoryUtilization,
                format!(" at {highest} or below."),
            ],
            Self::NewerEngine(latest) => format!("This follows {latest}, the latest release that memfit knows.").into(),
            Self::DecodingCutShort(steps) => message![format!(
                "At most {steps} decoding steps were simulated, including the last. That does not change the \
                 allocated peak, but the reserved peak is approximate."
            )],
            Self::UnknownCapability => message![
                "This card has no known CUDA compute capability, so an A100's kernels are assumed. That is unmeasured."
            ],
            Self::CudnnAttention => message![
                "On this card PyTorch often picks cuDNN's attention. It keeps the same tensors as the kernel named \
                 here, but its workspace is unmeasured."
            ],
            Self::NoBf16 => message![
                "This card has no bf16 hardware: it runs slowly, attention is quadratic, and some kernels \
                 refuse it, as those of TRL's loss do. Prefer fp16, or amp-fp16 in training."
            ],
            Self::DecimalSize => {
                message![
                    "The card's size is in decimal GB. A card that is sold as 24 GB has about 24 GiB, which is 7% more."
                ]
            }
            Self::ConvolutionWorkspaces => message![
                "cuDNN's workspaces for convolutions are not counted. PyTorch uses smaller ones when memory is short."
            ],
            Self::LossWithoutHead => {
                message![
                    "With no head, the loss is assumed to be computed from one vector for each sequence."
                ]
            }
            Self::TextAlone => message![
                "This is for text alone. If the examples have images, add ",
                Setting::Images(1),
                " and their size with ",
                Field::Image,
                ".",
            ],
            Self::OneImage => message![
                "This assumes one image in each example. For more or for video, give ",
                Field::Images,
                "; for text alone, ",
                Setting::Images(0),
                ".",
            ],
            Self::ImageTokens(tokens) => message![format!("Each image takes {tokens} of the tokens in "), Field::Seq, "."],
            Self::OwnCodeNotRun => message![
                "This is for transformers' own code, and trust_remote_code runs the older copy in the model's repository. \
                 To record that, add --trust-remote-code."
            ],
            Self::PlainDeltaRule => message![
                "The linear attention is counted in plain PyTorch. With the flash-linear-attention package, training needs less."
            ],
            Self::RecordedTrainer => message![
                "The trainer's settings were recorded with memfit's own loop. Its patches for this family were not run."
            ],
            Self::LongPrefill => message![
                "transformers reads all prompts in one pass. With ",
                Setting::Engine(Engine::Vllm),
                " they are read in pieces, which takes less memory.",
            ],
            Self::UnifiedMemory => message![
                "This card shares the host's RAM, so the system, Python and the data loaders take from it too."
            ],
            Self::MemoryFraction => message![
                "PYTORCH_CUDA_ALLOC_CONF lets the job have only a fraction of the card. The rest is shown as withheld."
            ],
            Self::TrainerGuessed(trainer) => {
                let other = if *trainer == Trainer::Trl { Trainer::Transformers } else { Trainer::Trl };
                message!["These keys suit TRL and the Trainer alike, and their defaults differ. For the other, use ", Setting::Trainer(other), "."]
            }
            Self::MisspeltKey { key, meant } => {
                format!("{key} looks like a slip for {meant}. It makes no difference to memory.").into()
            }
            Self::OlderTrl(key) => message![
                format!("Only older releases of TRL take {key}, so this is sized as for those, with all logits at once. For {}, use ", Trainer::Trl.release()),
                Setting::Loss(Loss::Tiled),
                ".",
            ],
            Self::NeedsTiledLoss => message![
                "Older releases of TRL make all logits at once, and then this does not fit. For those, use ",
                Setting::Loss(Loss::Full),
                ".",
            ],
            Self::MethodGuessed => message![
                "The config does not name its script, and is taken as DPO. For ORPO or KTO, which differ, give ",
                Field::Method,
                ".",
            ],
            Self::ShippedDeepSpeed(path) => {
                format!("{path} is not here, and is taken as the trainer's own file of that name.").into()
            }
            Self::TargetsNotFound(targets) => {
                format!("The model has no {}. peft passes over such a LoRA target.", targets.join(" or ")).into()
            }
            Self::CardsNotCounted => message![
                "The config shards the job, but does not say over how many cards. This is for one; give their number with ",
                Field::Gpus,
                ".",
            ],
            Self::ComputeMetrics => message![
                "If the script passes compute_metrics, evaluation keeps all logits on the card, which is not counted. To count it, give the size of the evaluation set with ",
                Field::EvalSamples,
                ".",
            ],
            Self::OlderPyTorch => message!["Before PyTorch 2.14 this attention is quadratic, and needs more. For such a release, use ", Setting::Torch(Torch::V2_13), "."],
            Self::OlderTransformers => message![
                "Before transformers 4.52, LoRA under FSDP 1 keeps each layer's input and its gradient, and needs more. For such a release, use ",
                Setting::Transformers(Transformers::V4_51),
                ".",
            ],
            Self::PagedOptimizer => message![
                "A paged optimizer's state is not counted. It takes what is free of the card, and moves to the host's RAM when that is needed, which is slow."
            ],
            Self::Text(text) => text.clone().into(),
        }
    }
}

impl Unmeasured {
    fn words(self) -> &'static str {
        match self {
            Self::Vllm => "vLLM's CUDA graphs and its other memory outside PyTorch are as in public logs.",
            Self::LlamaCpp => {
                "the compute buffer follows llama.cpp's graph, and differs a little between builds."
            }
            Self::TensorParallel => "the weights are assumed to be split evenly over the cards.",
            Self::FlashAttention => {
                "FlashAttention is counted as PyTorch's own copy of its kernel, and padding as tokens."
            }
            Self::Torchao => "torchao compiles its optimizer's step, whose temporaries are unmeasured.",
            Self::Zero => {
                "ZeRO follows DeepSpeed 0.20 a layer at a time, where DeepSpeed goes by weights and buckets."
            }
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(f)
    }
}

impl PartialEq for Note {
    fn eq(&self, other: &Self) -> bool {
        self.message() == other.message()
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::Text)
    }
}
