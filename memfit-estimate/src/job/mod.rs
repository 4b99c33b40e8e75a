//! What is done with a model: the table of all fields, and how a job is made from those that were given.
//!
//! A new field is a row of the table, and a line of help for its flag, which the compiler asks for.

mod deepspeed;
mod probability;
mod serving;
mod table;
mod value;

use std::fmt;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value as Json};

pub use self::deepspeed::ZeroSizes;
pub use self::probability::Probability;
pub use self::serving::{EngineVersion, GpuLayers};
use self::table::{by_name, fields, setter};
use self::value::Value;
pub use self::value::parse_count;
use crate::choice::{
    Attention, Autocast, CacheDtype, Engine, Head, Loss, Method, Mode, Optimizer, Parallel, Precision,
    Quantization, Torch, Trainer, Transformers,
};
use crate::suggest::{UnknownName, plain};

fields! {
    /// A job's settings. Start from [`Job::train`] or [`Job::new`], and change what differs.
    ///
    /// A `None` is filled in from the model and the mode; [`Estimate::job`](crate::Estimate::job) has
    /// the outcome. A job is deserialized as [`Settings`] are, so it takes the spellings of the flags, and
    /// refuses a field that it does not have.
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
    #[non_exhaustive]
    pub struct Job {
        /// What is done with the model.
        Mode(Mode) => mode: Mode = Mode::Train,
        /// What serves the model. Default in serving: transformers, and llama.cpp for a GGUF.
        Engine(Engine) => engine: Option<Engine> = None,
        /// What sits on top of the model. Default: the one that the config's `architectures` names.
        Head(Head) => head: Option<Head> = None,
        /// Sequences in one forward pass. Default: 1.
        Batch(u64) => batch: u64 = 1,
        /// Tokens in each sequence, prompt or served context. Default: 1024 (4096 in serving), or as many as
        /// the model takes.
        Seq(u64) => seq: Option<u64> = None,
        /// The height and width of each image. Default: what the model is made for.
        Image([u64; 2]) => image: Option<[u64; 2]> = None,
        /// Images in each sequence, for a model with a tower. Their tokens are part of `seq`. Default: 1 with an
        /// `image` size, and otherwise none.
        Images(u64) => images: Option<u64> = None,
        /// The length of each clip of sound. Default: 20.
        AudioSeconds(u64) => audio_seconds: Option<u64> = None,
        /// The outputs of a classification head. Default: the model's own.
        Classes(u64) => classes: Option<u64> = None,
        /// Tokens generated after each prompt. Default: 64.
        NewTokens(u64) => new_tokens: Option<u64> = None,
        /// The type of the weights. Default: fp32, and bf16 in serving. [`Settings::job_for`] knows the model,
        /// and serves it in its checkpoint's type.
        Precision(Precision) => precision: Precision = Precision::Fp32,
        /// The type of a served cache. Default: that of the weights, and 16 bits in llama.cpp.
        CacheDtype(CacheDtype) => cache_dtype: Option<CacheDtype> = None,
        /// The optimizer. Default in training: AdamW.
        Optimizer(Optimizer) => optimizer: Option<Optimizer> = None,
        /// How attention is computed. Default: sdpa where transformers has it for the model, and otherwise eager.
        Attention(Attention) => attention: Option<Attention> = None,
        /// Forward and backward passes for each optimizer step. Default: 1.
        Accumulate(u64) => accumulate: u64 = 1,
        /// The rank of LoRA adapters. With one, the model's own weights are frozen.
        LoraRank(u64) => lora_rank: Option<u64> = None,
        /// The linear layers that get adapters, such as `q_proj`. Default: `all-linear`.
        LoraTargets(Vec<String>) => lora_targets: Vec<String> = Vec::new(),
        /// How the frozen weights are quantized, if at all.
        Quantize(Quantization) => quantize: Option<Quantization> = None,
        /// How the loss is computed. Default in training a causal language model: full.
        Loss(Loss) => loss: Option<Loss> = None,
        /// The cards that the job runs on. The batch and every figure are for one of them. Default: 1.
        Gpus(u64) => gpus: u64 = 1,
        /// How the job is spread over its cards. Default on several: DDP; in serving, tensor, or layer in llama.cpp.
        Parallel(Parallel) => parallel: Option<Parallel> = None,
        /// Whether DeepSpeed or FSDP keeps the optimizer in the host's memory.
        OffloadOptimizer(bool) => offload_optimizer: bool = false,
        /// Whether the training loop holds the model's outputs until the next forward pass has ended, as one
        /// written by hand does. The Trainer's does not. Default in training: true, and false with a trainer.
        KeepOutputs(bool) => keep_outputs: Option<bool> = None,
        /// Whether batch norms are synchronized over the cards. If false, uses ordinary batch norms.
        SyncBatchnorm(bool) => sync_batchnorm: bool = false,
        /// Whether each layer's activations are computed again in the backward pass instead of kept.
        Checkpointing(bool) => checkpointing: bool = false,
        /// Whether batches have padding. Its mask rules out flash attention.
        Padded(bool) => padded: bool = false,
        /// Whether the allocator runs with `expandable_segments:True`.
        ExpandableSegments(bool) => expandable_segments: bool = false,
        /// Whether a model's tower and its projector get neither gradients nor adapters.
        FreezeTower(bool) => freeze_tower: bool = false,
        /// Whether a pipeline's images and prompts are encoded before training, so that its VAE and text encoders
        /// leave the card.
        CacheLatents(bool) => cache_latents: bool = false,
        /// Whether each of a pipeline's frozen networks is on the card only while it runs.
        OffloadModels(bool) => offload_models: bool = false,
        /// Whether a pipeline's VAE takes one image at a time.
        VaeSlicing(bool) => vae_slicing: bool = false,
        /// Whether it takes a large image in tiles.
        VaeTiling(bool) => vae_tiling: bool = false,
        /// The job's `PYTORCH_CUDA_ALLOC_CONF`, such as `max_split_size_mb:128,per_process_memory_fraction:0.5`.
        AllocConf(String) => alloc_conf: Option<String> = None,

        /// The engine's release. Default: the latest that is known.
        EngineVersion(EngineVersion) => engine_version: Option<EngineVersion> = None,
        /// The share of the card that vLLM may take. Default: vLLM's, or less if it would not start with that.
        GpuMemoryUtilization(Probability) => gpu_memory_utilization: Option<Probability> = None,
        /// The most sequences that vLLM runs at once. Default: vLLM's for the card, or fewer if it would not start.
        MaxNumSeqs(u64) => max_num_seqs: Option<u64> = None,
        /// The tokens in one of the engine's passes. Default: vLLM's for the card, and 512 in llama.cpp.
        MaxNumBatchedTokens(u64) => max_num_batched_tokens: Option<u64> = None,
        /// The layers that llama.cpp puts on the cards. Default: all.
        NGpuLayers(GpuLayers) => n_gpu_layers: Option<GpuLayers> = None,
        /// How many of the first layers have their experts in the host's memory, in llama.cpp. Default: none.
        NCpuMoe(u64) => n_cpu_moe: Option<u64> = None,
        /// Whether the engine leaves out the model's tower or projector.
        TextOnly(bool) => text_only: bool = false,

        /// The library whose loop trains the model. [`Settings::job_for`] gives the job its defaults.
        Trainer(Trainer) => trainer: Option<Trainer> = None,
        /// What the trainer teaches. For pairs, the batch counts pairs. Default with a trainer: SFT.
        Method(Method) => method: Option<Method> = None,
        /// The type of autocast, for weights of any precision. Default: the trainer's.
        Autocast(Autocast) => autocast: Option<Autocast> = None,
        /// The dropout on each adapter's input. Default: 0, and 0.05 in TRL.
        LoraDropout(Probability) => lora_dropout: Option<Probability> = None,
        /// Modules that are trained whole beside the adapters, such as `lm_head`.
        ModulesToSave(Vec<String>) => modules_to_save: Vec<String> = Vec::new(),
        /// Regular expressions for the start of parameters' names. With any, all other parameters are frozen.
        TrainOnly(Vec<String>) => train_only: Vec<String> = Vec::new(),
        /// Whether the scales of 4-bit weights are quantized too. Default: true, and false in TRL and the Trainer.
        DoubleQuant(bool) => double_quant: Option<bool> = None,
        /// Whether the weights that are not quantized become fp32, as by peft's `prepare_model_for_kbit_training`.
        /// The precision is then that in which the quantized layers compute.
        Upcast(bool) => upcast: bool = false,
        /// The release of PyTorch. Default: 2.16; and 2.13 in axolotl, which pins it, and with an upcast, whose fp32
        /// attention takes far more there.
        Torch(Torch) => torch: Option<Torch> = None,
        /// The release of transformers. Default: 5.27.
        Transformers(Transformers) => transformers: Option<Transformers> = None,
        /// Whether examples are packed into full sequences, with attention kept within each example.
        Packing(bool) => packing: bool = false,
        /// Whether a batch is joined into one long sequence.
        PaddingFree(bool) => padding_free: bool = false,
        /// Whether Liger-Kernel replaces the norms, RoPE and the gated activation.
        Liger(bool) => liger: bool = false,
        /// Whether checkpointing is reentrant. Default: true in axolotl's SFT and in LLaMA-Factory.
        Reentrant(bool) => reentrant: Option<bool> = None,
        /// Whether the inputs of checkpointed layers wait in the host's memory.
        OffloadActivations(bool) => offload_activations: bool = false,
        /// Whether FSDP or ZeRO 3 keeps its shards of the weights in the host's memory.
        OffloadParams(bool) => offload_params: bool = false,
        /// Whether the run evaluates. An `eval_batch` or `eval_samples` implies it.
        Evaluate(bool) => evaluate: bool = false,
        /// Sequences in one pass of evaluation. Default: the batch, and 8 in a trainer other than axolotl.
        EvalBatch(u64) => eval_batch: Option<u64> = None,
        /// The sequences whose logits evaluation keeps on the card, as it does for `compute_metrics`.
        EvalSamples(u64) => eval_samples: Option<u64> = None,
        /// Whether the reference model's scores are computed before training, so that it is not kept.
        PrecomputeReference(bool) => precompute_reference: bool = false,
        /// Whether axolotl's fused kernels run the adapters. Default: as axolotl decides.
        LoraKernels(bool) => lora_kernels: Option<bool> = None,
        /// Whether the weights that are trained become fp32, whatever the others' precision.
        UpcastTrained(bool) => upcast_trained: bool = false,
        /// Whether adapters are in 16 bits, where peft has them in fp32. Default: true for QLoRA in TRL.
        HalfAdapters(bool) => half_adapters: Option<bool> = None,
        /// Whether the norms' weights are in fp32, whatever the others' precision.
        UpcastNorms(bool) => upcast_norms: bool = false,
        /// Whether FSDP keeps each layer's weights from the forward pass to the backward pass.
        KeepGathered(bool) => keep_gathered: bool = false,
        /// Over how many of the cards each sequence is split.
        ContextParallel(u64) => context_parallel: Option<u64> = None,
        /// The sizes of DeepSpeed's buckets. Default: its own.
        ZeroSizes(ZeroSizes) => zero_sizes: Option<ZeroSizes> = None,
    }

    sleap {
        /// SLEAP: the frames' channels.
        Channels(u64) => channels,
        /// SLEAP: the skeleton's nodes.
        Keypoints(u64) => keypoints,
        /// SLEAP: the skeleton's edges.
        Edges(u64) => edges,
        /// SLEAP: the number of labelled frames.
        Frames(u64) => frames,
        /// SLEAP: the side of the square around each animal.
        Crop(u64) => crop,
        /// SLEAP: what frames or crops are scaled by.
        InputScale(f64) => input_scale,
        /// SLEAP: the stride of the confidence maps.
        OutputStride(u64) => output_stride,
        /// SLEAP: a UNet's first width.
        Filters(u64) => filters,
        /// SLEAP: how much wider each level is than the one above.
        FiltersRate(f64) => filters_rate,
        /// SLEAP: the stride of the deepest level.
        MaxStride(u64) => max_stride,
    }

    // Messages and advice name these too. They reach an estimate in a budget or as labels that were read.
    others {
        /// The path of SLEAP's labels file.
        Labels(String) => labels,
        /// The name of the budget's card.
        Gpu(String) => gpu,
        /// The budget's overhead, in bytes.
        Overhead(u64) => overhead,
        /// The budget's headroom, in percent.
        Headroom(f64) => headroom,
    }
}

impl Job {
    /// The most sequences, tokens or micro-batches that a job may have.
    pub const LARGEST_COUNT: u64 = crate::arithmetic::LARGEST_SIZE;

    /// A job with every default.
    pub fn new(mode: Mode) -> Self {
        let precision = match mode {
            Mode::Train | Mode::Infer | Mode::Generate => Precision::Fp32,
            Mode::Serve => Precision::Bf16,
        };
        Self { mode, precision, ..Self::default() }
    }

    /// A training job with every default.
    pub fn train() -> Self {
        Self::new(Mode::Train)
    }

    /// Sets [`lora_targets`](Self#structfield.lora_targets).
    #[must_use]
    pub fn lora_targets(mut self, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        self.lora_targets = targets.into_iter().map(Into::into).collect();
        self
    }

    /// FSDP 1 learns that frozen weights are done with from a hook on a layer's input, which holds that input. Where
    /// the whole wrapper is run again, the hook is on the copy that reentrant checkpointing makes.
    pub(crate) fn fsdp_hooks_layer_inputs(&self) -> bool {
        self.parallel == Some(Parallel::Fsdp1)
            && self.lora_rank.is_some()
            && self.checkpointing
            && self.reentrant != Some(false)
    }

    /// The examples in one step of the optimizer, on all cards together.
    pub fn effective_batch(&self) -> u64 {
        crate::arithmetic::product(&[self.batch, self.accumulate, self.gpus])
    }

    /// Whether matrix products run in 16 bits.
    pub(crate) fn computes_in_16_bits(&self) -> bool {
        self.precision != Precision::Fp32 || self.autocast.is_some_and(|autocast| autocast != Autocast::Off)
    }

    /// Sets [`alloc_conf`](Self#structfield.alloc_conf).
    #[must_use]
    pub fn alloc_conf(mut self, text: &str) -> Self {
        self.alloc_conf = Some(text.to_owned());
        self
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Settings::read(deserializer, Field::JOB)?;
        Ok(Self::new(given.implied_mode().unwrap_or(Mode::Train)).with(&given))
    }
}

/// What serving engines call some fields.
const ALIASES: &[(&str, Field)] = &[
    ("context", Field::Seq),
    ("dtype", Field::Precision),
    ("kv-cache-dtype", Field::CacheDtype),
    ("quantization", Field::Quantize),
    ("flash-attn", Field::Attention),
    ("ubatch-size", Field::MaxNumBatchedTokens),
    ("gpu-layers", Field::NGpuLayers),
    ("ngl", Field::NGpuLayers),
    ("no-mmproj", Field::TextOnly),
    ("language-model-only", Field::TextOnly),
];

impl Field {
    /// The other names that it goes by, such as vLLM's `kv-cache-dtype` for `cache_dtype`.
    pub fn aliases(self) -> impl Iterator<Item = &'static str> {
        ALIASES.iter().copied().filter(move |&(_, field)| field == self).map(|(alias, _)| alias)
    }

    fn find(name: &str, among: &[Self]) -> Result<Self, UnknownName> {
        let wanted = plain(name);
        let is_named = |field: &Self| field.aliases().chain([field.name()]).any(|own| plain(own) == wanted);
        let found = among.iter().copied().find(is_named);
        found.ok_or_else(|| {
            let mut unknown = UnknownName::new("field", name, among.iter().map(|field| field.name()));
            // Other programs' names tend to hold ours, as `batch_size` and `gradient_checkpointing` do.
            if unknown.nearest.is_empty() {
                unknown.nearest =
                    unknown.known.iter().filter(|own| wanted.contains(&plain(own))).cloned().collect();
            }
            unknown
        })
    }
}

/// Finds a field of a job or of a SLEAP run. Case, `-` and `_` make no difference.
impl FromStr for Field {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        Self::find(name, &[Self::JOB, Self::SLEAP].concat())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A value that a field cannot have.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{field}` is {given:?}: {problem}")]
#[non_exhaustive]
pub struct BadValue {
    /// The field.
    pub field: Field,
    /// The value as it was written.
    pub given: String,
    /// What is wrong, and the fix.
    pub problem: String,
}

impl Setting {
    /// The one engine that has this setting, if no other does.
    pub(crate) fn only_engine(&self) -> Option<Engine> {
        match *self {
            Self::EngineVersion(version) => Some(version.engine()),
            Self::CacheDtype(CacheDtype::Fp8)
            | Self::Quantize(Quantization::Fp8)
            | Self::GpuMemoryUtilization(_)
            | Self::MaxNumSeqs(_) => Some(Engine::Vllm),
            Self::Quantize(quantization) if quantization.is_for_gguf() => Some(Engine::LlamaCpp),
            Self::CacheDtype(CacheDtype::Q8_0 | CacheDtype::Q4_0)
            | Self::Parallel(Parallel::Layer)
            | Self::NGpuLayers(_)
            | Self::NCpuMoe(_) => Some(Engine::LlamaCpp),
            _ => None,
        }
    }
}

impl Settings {
    /// The mode that these name or imply: what only an engine has means serving.
    pub fn implied_mode(&self) -> Option<Mode> {
        let serves = self.implied_engine().is_some()
            || self.cache_dtype.is_some()
            || self.max_num_batched_tokens.is_some()
            || self.text_only == Some(true);
        self.mode.or(serves.then_some(Mode::Serve))
    }

    /// The engine that these name, or that alone has one of them.
    pub fn implied_engine(&self) -> Option<Engine> {
        self.engine.or_else(|| self.iter().find_map(|setting| setting.only_engine()))
    }

    /// The value of one field, if it is set.
    pub fn get(&self, field: Field) -> Option<Setting> {
        self.iter().find(|setting| setting.field() == field)
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D, fields: &[Field]) -> Result<Self, D::Error> {
        let mut settings = Self::default();
        for (name, value) in Map::deserialize(deserializer)? {
            let field = Field::find(&name, fields).map_err(D::Error::custom)?;
            if let Some(text) = as_flag_value(&value) {
                settings.set(field.parse(&text).map_err(D::Error::custom)?);
            }
        }
        Ok(settings)
    }
}

/// A JSON value as it would follow a flag, so that one parser reads both. `null` and `[]` set nothing.
fn as_flag_value(value: &Json) -> Option<String> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Json::Null => None,
        Json::Array(items) if items.is_empty() => None,
        Json::Array(items) => Some(items.iter().map(text).collect::<Vec<_>>().join(",")),
        Json::Bool(_) | Json::Number(_) | Json::String(_) | Json::Object(_) => Some(text(value)),
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(deserializer, &[Field::JOB, Field::SLEAP].concat())
    }
}

/// A later setting of a field overrules an earlier one.
impl FromIterator<Setting> for Settings {
    fn from_iter<I: IntoIterator<Item = Setting>>(all: I) -> Self {
        let mut settings = Self::default();
        all.into_iter().for_each(|setting| settings.set(setting));
        settings
    }
}
