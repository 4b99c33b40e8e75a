//! The flags that describe a job or a SLEAP run: one for each field, named and parsed by memfit-estimate.

use clap::{Arg, ArgAction, ArgMatches, Command};
use memfit_estimate::{Field, Settings};

use super::engines;
use crate::cli::naming::long_name;

/// Where PyTorch looks for its allocator's settings. The first that is set counts.
const ALLOC_CONF: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

/// What the user said about the job.
pub(crate) struct JobFlags(Settings);

impl JobFlags {
    /// The flags, with the allocator's settings in this shell.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = self.0.clone();
        let alloc_conf = ALLOC_CONF.iter().find_map(|name| std::env::var(name).ok());
        settings.alloc_conf = alloc_conf.filter(|text| !text.is_empty());
        settings
    }
}

/// How a field's flag appears in `--help`.
enum Flag {
    Switch(&'static str),
    Value { name: &'static str, about: &'static str, default: &'static str },
}

/// `None` for a field that reaches the command in another way.
#[rustfmt::skip]
fn flag(field: Field) -> Option<Flag> {
    let switch = |about| Some(Flag::Switch(about));
    let value = |name, about, default| Some(Flag::Value { name, about, default });
    match field {
        Field::Mode => value("MODE", "What is done with the model", "train, or serve for a weights file"),
        Field::Engine => value("ENGINE", "What serves the model",
            "transformers; llama.cpp for a GGUF; or the one that alone has a flag or value given here"),
        Field::Head => value("HEAD", "The task that the model's last layer is for", "from the config"),
        Field::Batch => value("N", "Sequences or images in one forward pass, or a server's slots (llama.cpp's --slots)", "1, or 4 for SLEAP"),
        Field::Seq => value("N", "Tokens in each sequence, prompt or served context (also --context, and vLLM's --max-model-len; llama.cpp's \
            --ctx-size is for all slots together)", "1024, or 4096 in serving"),
        Field::Image => value("N|HxW", "The size of each image", "what the model is made for"),
        Field::Images => value("N", "Images in each sequence of a vision-language model; their tokens are part of --seq",
            "1 with --image, or else 0"),
        Field::AudioSeconds => value("N", "The length of each clip, for a model of sound", "20"),
        Field::Classes => value("N", "The outputs of a classification head", "the model's own"),
        Field::NewTokens => value("N", "Tokens generated after each prompt, in generate mode", "64"),
        Field::Precision => value("PRECISION", "The weights' type (amp keeps them in fp32, and autocasts)",
            "fp32, or the checkpoint's type in serving"),
        Field::CacheDtype => value("TYPE", "The type of a served KV cache (also --kv-cache-dtype)", "as --precision"),
        Field::Optimizer => value("OPTIMIZER", "The optimizer", "adamw"),
        Field::Attention => value("ATTENTION", "How attention is computed (in llama.cpp, eager is no flash attention)",
            "sdpa if the model has it, or flash in llama.cpp"),
        Field::Accumulate => value("N", "Forward and backward passes for each optimizer step", "1"),
        Field::LoraRank => value("N", "Train LoRA adapters of this rank, and freeze the rest", ""),
        Field::LoraTargets => value("NAMES", "The layers that get adapters, such as q_proj,v_proj", "all-linear"),
        Field::Quantize => value("TYPE", "Quantize the frozen weights (nf4 with --lora-rank is QLoRA; fp8 is vLLM's; the \
            types after it are llama.cpp's)", ""),
        Field::Loss => value("LOSS", "How the loss is computed (chunked is Liger's, tiled is TRL's, cut is Cut Cross Entropy)", "full"),
        Field::Gpus => value("N", "The number of cards; --batch and all figures are for each one (vLLM's --tensor-parallel-size)", "1"),
        Field::Parallel => value("PARALLEL", "How the job is spread over the cards", "ddp; in serving tensor, or layer in llama.cpp"),
        Field::OffloadOptimizer => switch("DeepSpeed keeps the optimizer in host RAM"),
        Field::KeepOutputs => switch("The training loop holds the model's outputs until the next forward pass, as \
            after outputs = model(**batch) [default: on]"),
        Field::SyncBatchnorm => switch("Batch norms are synchronized over the cards"),
        Field::Checkpointing => switch("Recompute each layer's activations in the backward pass instead of keeping them"),
        Field::Padded => switch("Batches have padding, whose mask rules out sdpa's flash kernel"),
        Field::ExpandableSegments => switch("The job sets PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True \
            [default: as in this shell]"),
        Field::FreezeTower => switch("A vision-language model's tower and projector get no gradients and no adapters"),
        Field::CacheLatents => switch("A pipeline's images and prompts are encoded before training, so that its VAE and \
            text encoders leave the card"),
        Field::OffloadModels => switch("A pipeline's frozen networks are on the card only while they run, as with \
            enable_model_cpu_offload"),
        Field::VaeSlicing => switch("A pipeline's VAE takes one image at a time"),
        Field::VaeTiling => switch("A pipeline's VAE takes a large image in tiles"),

        Field::EngineVersion => value("RELEASE", "vLLM's release, such as 0.19, or llama.cpp's build, such as b9222",
            "the latest"),
        Field::GpuMemoryUtilization => value("SHARE", "The share of the card that vLLM may take", "vLLM's"),
        Field::MaxNumSeqs => value("N", "The most sequences that vLLM runs at once", "vLLM's for the card"),
        Field::MaxNumBatchedTokens => value("N", "The tokens in one pass (llama.cpp's --ubatch-size)",
            "vLLM's for the card, or 512 in llama.cpp"),
        Field::NGpuLayers => value("N|all", "The layers that llama.cpp puts on the cards; the rest stay in host RAM", "all"),
        Field::NCpuMoe => value("N", "llama.cpp keeps the experts of the first N layers in host RAM", "0"),
        Field::TextOnly => switch("The engine leaves out the tower or projector for images"),

        Field::Trainer => value("TRAINER", "The trainer, whose defaults then replace those given here", "from a config's keys"),
        Field::Method => value("METHOD", "What the trainer teaches (for pairs, --batch counts pairs)", "sft"),
        Field::Autocast => value("TYPE", "Autocast, for weights of any --precision", "the trainer's"),
        Field::LoraDropout => value("RATE", "The dropout on each adapter's input", "0"),
        Field::ModulesToSave => value("NAMES", "Modules that are trained whole beside the adapters, such as lm_head", ""),
        Field::TrainOnly => value("PATTERNS", "Train only the parameters whose names start with one of these regular \
            expressions", ""),
        Field::DoubleQuant => switch("The scales of 4-bit weights are quantized too [default: on]"),
        Field::Upcast => switch("Unquantized weights become fp32, as by peft's prepare_model_for_kbit_training; \
            --precision is then that of the quantized layers"),
        Field::Torch => value("RELEASE", "PyTorch's release (before 2.14, attention in fp32 or on a T4 can be quadratic)",
            "2.16, or 2.13 with --upcast or axolotl"),
        Field::Transformers => value("RELEASE", "transformers' release (before 4.52, LoRA under FSDP 1 needs more)", "5.27"),
        Field::Packing => switch("Examples are packed into full sequences"),
        Field::PaddingFree => switch("A batch is joined into one long sequence"),
        Field::Liger => switch("Liger-Kernel replaces the norms, RoPE and the gated activation"),
        Field::Reentrant => switch("Checkpointing is reentrant"),
        Field::OffloadActivations => switch("The inputs of checkpointed layers wait in host RAM"),
        Field::OffloadParams => switch("FSDP or ZeRO 3 keeps its shards of the weights in host RAM"),
        Field::Evaluate => switch("The run evaluates between steps"),
        Field::EvalBatch => value("N", "Sequences in one pass of evaluation", "as --batch"),
        Field::EvalSamples => value("N", "The size of the evaluation set, if all its logits are kept for \
            compute_metrics", ""),

        Field::Channels => value("N", "The frames' channels", "1"),
        Field::Keypoints => value("N", "The skeleton's nodes", "24"),
        Field::Edges => value("N", "The skeleton's edges", "one fewer than the keypoints"),
        Field::Frames => value("N", "The number of labelled frames, for the size of the image cache", ""),
        Field::Crop => value("N", "The side of the square around each animal, for a top-down head", ""),
        Field::InputScale => value("X", "What frames or crops are scaled by", "1"),
        Field::OutputStride => value("N", "The stride of the confidence maps", "1"),
        Field::Filters => value("N", "The channels of a UNet's first level", "the backbone's"),
        Field::FiltersRate => value("X", "How much wider each level is than the one above", "the backbone's"),
        Field::MaxStride => value("N", "The stride of the deepest level", "the backbone's"),

        Field::ContextParallel | Field::HalfAdapters | Field::KeepGathered | Field::LoraKernels | Field::PrecomputeReference
        | Field::UpcastNorms | Field::UpcastTrained | Field::ZeroSizes => None,
        Field::AllocConf | Field::Labels | Field::Gpu | Field::Overhead | Field::Headroom => None,
    }
}

/// Every switch has a flag with `no-`, which overrules a config. These have help of their own.
fn negation_help(field: Field) -> Option<&'static str> {
    match field {
        Field::KeepOutputs => Some("The training loop keeps only the loss, as the Hugging Face Trainer does"),
        Field::DoubleQuant => {
            Some("The scales of 4-bit weights stay in fp32, as in BitsAndBytesConfig by default")
        }
        Field::Checkpointing => Some("Turn it off where a trainer has it on. Every switch has such a flag"),
        _ => None,
    }
}

fn negation(field: Field) -> String {
    format!("no-{}", long_name(field.name()))
}

fn args(field: Field, flag: Flag) -> Vec<Arg> {
    let arg = Arg::new(field.name()).long(long_name(field.name())).aliases(field.aliases());
    match flag {
        Flag::Switch(about) => {
            let help = negation_help(field);
            let off = Arg::new(negation(field)).long(negation(field)).overrides_with(field.name());
            let off = off.action(ArgAction::SetTrue).help(help.unwrap_or_default()).hide(help.is_none());
            vec![arg.action(ArgAction::SetTrue).help(about), off]
        }
        Flag::Value { name, about, default } => {
            let mut help = about.to_owned();
            if !field.choices().is_empty() {
                help += &format!(": {}", field.choices().join(", "));
            }
            if !default.is_empty() {
                help += &format!(" [default: {default}]");
            }
            // A repeated list grows. Of any other repeated flag, the last counts.
            let is_list = matches!(field, Field::LoraTargets | Field::ModulesToSave | Field::TrainOnly);
            let action = if is_list { ArgAction::Append } else { ArgAction::Set };
            let check =
                move |text: &str| field.parse(text).map(|_| text.to_owned()).map_err(|bad| bad.problem);
            let engines_names = engines::NAMES.iter().filter(|&&(_, own, _)| own == field);
            let others =
                engines_names.map(|&(other, ..)| Arg::new(other).long(other).overrides_with(field.name()));
            let all = [arg.help(help).action(action)].into_iter().chain(others.map(|other| other.hide(true)));
            all.map(|arg| arg.value_name(name).value_parser(check).allow_negative_numbers(true)).collect()
        }
    }
}

/// A flag's value as text, if it was given.
fn given(matches: &ArgMatches, field: Field) -> Option<String> {
    match flag(field)? {
        Flag::Switch(_) if matches.get_flag(&negation(field)) => Some(false.to_string()),
        Flag::Switch(_) => matches.get_flag(field.name()).then(|| true.to_string()),
        Flag::Value { .. } => {
            Some(matches.get_many::<String>(field.name())?.cloned().collect::<Vec<_>>().join(","))
        }
    }
}

impl clap::Args for JobFlags {
    fn augment_args(mut command: Command) -> Command {
        let split = |fields: &'static [Field], first| {
            fields.split_at(fields.iter().position(|&field| field == first).unwrap_or_default())
        };
        let (job, rest) = split(Field::JOB, Field::EngineVersion);
        let (serving, training) = split(rest, Field::Trainer);
        for (heading, fields) in [
            ("Job", job),
            ("vLLM and llama.cpp", serving),
            ("Trainers and their options", training),
            ("SLEAP", Field::SLEAP),
        ] {
            let all = fields.iter().filter_map(|&field| Some(args(field, flag(field)?))).flatten();
            command = command.next_help_heading(heading).args(all);
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for JobFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Settings::default());
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let own = Field::JOB.iter().chain(Field::SLEAP).map(|&field| (field, given(matches, field)));
        let engines_own = engines::NAMES.map(|(name, field, _)| (field, matches.get_one(name).cloned()));
        for (field, text) in own.chain(engines_own).filter_map(|(field, text)| Some((field, text?))) {
            let invalid = |bad| clap::Error::raw(clap::error::ErrorKind::InvalidValue, bad);
            self.0.set(field.parse(&text).map_err(invalid)?);
        }
        for (name, _, engine) in engines::NAMES.into_iter().filter(|(name, ..)| matches.contains_id(name)) {
            engines::follow(name, engine, &mut self.0);
        }
        Ok(())
    }
}
