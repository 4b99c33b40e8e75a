//! The flags that describe a job: one for each of its fields.

use memfit_estimate::{
    Attention, CacheDtype, Engine, Head, Job, Loss, Mode, Model, Optimizer, Parallel, Precision, Quantization,
};

use super::units;

/// Where PyTorch looks for its allocator's settings. The first that is set counts.
const ALLOC_CONF: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
pub(crate) struct JobFlags {
    #[arg(long, help = choices("What is done with the model", Mode::ALL, "train, and serve for a weights file"))]
    mode: Option<Mode>,

    /// Sequences or images in one forward pass [default: 1, and 4 for SLEAP]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    pub(super) batch: Option<u64>,

    /// Tokens in each sequence, prompt or served context [default: 1024, and 4096 in serving]
    #[arg(long, aliases = ["context", "max-model-len", "ctx-size"], value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    seq: Option<u64>,

    /// The size of each image [default: what the model is made for]
    #[arg(long, value_name = "N|HxW", value_parser = units::image)]
    pub(super) image: Option<[u64; 2]>,

    /// Tokens generated after each prompt, in generate mode [default: 64]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    new_tokens: Option<u64>,

    #[arg(long, help = choices("The weights' type; amp keeps them in fp32 and autocasts", Precision::ALL, "fp32; in serving, the checkpoint's"))]
    precision: Option<Precision>,

    #[arg(long, help = choices("The optimizer", Optimizer::ALL, "adamw"))]
    optimizer: Option<Optimizer>,

    #[arg(long, help = choices("How attention is computed", Attention::ALL, "sdpa, if the model has it"))]
    attention: Option<Attention>,

    /// Compute each layer's activations again in the backward pass instead of keeping them
    #[arg(long)]
    checkpointing: bool,

    /// Forward and backward passes for each optimizer step [default: 1]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    accumulate: Option<u64>,

    /// Batches have padding, whose mask rules out sdpa's flash kernel
    #[arg(long)]
    padded: bool,

    /// The loop keeps only the loss, as the Trainer's does [default: it may keep the model's outputs too]
    #[arg(long)]
    no_keep_outputs: bool,

    /// Train LoRA adapters of this rank, and freeze the rest
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    lora_rank: Option<u64>,

    /// The layers that get adapters, such as q_proj,v_proj [default: all-linear]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    lora_targets: Vec<String>,

    #[arg(long, value_name = "TYPE", help = choices("Pack frozen weights; with --lora-rank, this is QLoRA", Quantization::ALL, "no packing"))]
    quantize: Option<Quantization>,

    #[arg(long, help = choices("What sits on top of the model", Head::ALL, "from the config"))]
    pub(super) head: Option<Head>,

    /// The outputs of a classification head [default: the model's own]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    pub(super) classes: Option<u64>,

    #[arg(long, help = choices("How the loss is computed; chunked is Liger's", Loss::ALL, "full"))]
    loss: Option<Loss>,

    /// The cards that the job runs on; --batch and all figures are for each [default: 1]
    #[arg(long, aliases = ["tp", "tensor-parallel-size"], value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    gpus: Option<u64>,

    #[arg(long, help = choices("How the job is spread over the cards", Parallel::ALL, "ddp, and tensor in serving"))]
    parallel: Option<Parallel>,

    /// DeepSpeed keeps the optimizer in host RAM
    #[arg(long)]
    offload_optimizer: bool,

    /// Batch norms are synchronized over the cards
    #[arg(long)]
    sync_batchnorm: bool,

    #[arg(long, help = choices("What serves the model", Engine::ALL, "transformers, unless a GGUF or --cache-dtype implies another"))]
    pub(crate) engine: Option<Engine>,

    #[arg(long, value_name = "TYPE", help = choices("The type of a served cache", CacheDtype::ALL, "the weights' floats"))]
    cache_dtype: Option<CacheDtype>,

    /// The job sets PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (unmeasured) [default: as in this shell]
    #[arg(long)]
    expandable_segments: bool,
}

fn choices(about: &str, values: &[impl ToString], default: &str) -> String {
    let values: Vec<String> = values.iter().map(ToString::to_string).collect();
    format!("{about}: {} [default: {default}]", values.join(", "))
}

impl JobFlags {
    /// The mode that the flags name or imply.
    pub(crate) fn mode(&self) -> Option<Mode> {
        self.mode.or((self.engine.is_some() || self.cache_dtype.is_some()).then_some(Mode::Serve))
    }

    pub(crate) fn job_for(&self, model: &Model) -> Job {
        let mode = self.mode().unwrap_or(if model.weights().is_some() { Mode::Serve } else { Mode::Train });
        // transformers loads a checkpoint as it is stored, and vLLM narrows fp32.
        let stored = model.stored_precision().filter(|&stored| {
            mode == Mode::Serve
                && (stored != Precision::Fp32
                    || self.engine.map_or(self.cache_dtype.is_none_or(|it| it == CacheDtype::Half), |it| {
                        it == Engine::Transformers
                    }))
        });
        let mut job = Job::new(mode)
            .checkpointing(self.checkpointing)
            .padded(self.padded)
            .offload_optimizer(self.offload_optimizer)
            .sync_batchnorm(self.sync_batchnorm)
            .lora_targets(self.lora_targets.iter().map(|target| target.trim()))
            .expandable_segments(self.expandable_segments);
        job.batch = self.batch.unwrap_or(job.batch);
        job.precision = self.precision.or(stored).unwrap_or(job.precision);
        job.accumulate = self.accumulate.unwrap_or(job.accumulate);
        job.gpus = self.gpus.unwrap_or(job.gpus);
        job.parallel = self.parallel;
        job.loss = self.loss;
        job.engine = self.engine;
        job.cache_dtype = self.cache_dtype;
        job.head = self.head;
        job.seq = self.seq;
        job.image = self.image;
        job.classes = self.classes;
        job.new_tokens = self.new_tokens;
        job.optimizer = self.optimizer;
        job.attention = self.attention;
        job.lora_rank = self.lora_rank;
        job.quantize = self.quantize;
        job.keep_outputs = self.no_keep_outputs.then_some(false);
        job.alloc_conf =
            ALLOC_CONF.iter().find_map(|name| std::env::var(name).ok()).filter(|text| !text.is_empty());
        job
    }

    /// Each setting of the `resolved` job as a flag, with whether the user gave it.
    pub(crate) fn settings(&self, resolved: &Job) -> Vec<(String, bool)> {
        fn valued(flag: &str, value: Option<impl ToString>, given: bool) -> Option<(String, bool)> {
            Some((format!("--{flag} {}", value?.to_string()), given))
        }
        let switch = |flag: &str, on: bool| Some((format!("{}--{flag}", if on { "" } else { "no " }), on));
        let (training, serving) = (resolved.mode == Mode::Train, resolved.mode == Mode::Serve);
        let has_floats = resolved.engine != Some(Engine::LlamaCpp);
        let cache = resolved
            .cache_dtype
            .or((resolved.precision != Precision::Fp32 || !has_floats).then_some(CacheDtype::Half));
        let targets = resolved.lora_rank.map(|_| resolved.lora_targets.join(","));
        let settings = [
            valued("mode", Some(resolved.mode), self.mode.is_some()),
            valued("engine", resolved.engine, self.engine.is_some()),
            valued("head", resolved.head.filter(|_| !serving), self.head.is_some()),
            valued("batch", Some(resolved.batch), self.batch.is_some()),
            valued("seq", resolved.seq, self.seq.is_some()),
            valued(
                "image",
                resolved.image.map(|[height, width]| format!("{height}x{width}")),
                self.image.is_some(),
            ),
            valued("classes", resolved.classes, self.classes.is_some()),
            valued("new-tokens", resolved.new_tokens, self.new_tokens.is_some()),
            valued("precision", Some(resolved.precision).filter(|_| has_floats), self.precision.is_some()),
            valued("cache-dtype", cache.filter(|_| serving), self.cache_dtype.is_some()),
            valued("optimizer", resolved.optimizer, self.optimizer.is_some()),
            valued("attention", resolved.attention, self.attention.is_some()),
            valued("accumulate", training.then_some(resolved.accumulate), self.accumulate.is_some()),
            valued("lora-rank", resolved.lora_rank, true),
            valued("lora-targets", targets, !self.lora_targets.is_empty()),
            valued("quantize", resolved.quantize, true),
            valued("loss", resolved.loss, self.loss.is_some()),
            valued("gpus", self.gpus, true),
            valued("parallel", resolved.parallel, self.parallel.is_some()),
            switch("offload-optimizer", true).filter(|_| self.offload_optimizer),
            switch("no-keep-outputs", true).filter(|_| self.no_keep_outputs),
            switch("sync-batchnorm", true).filter(|_| self.sync_batchnorm),
            switch("checkpointing", self.checkpointing).filter(|_| training && resolved.attention.is_some()),
            switch("padded", self.padded).filter(|_| resolved.seq.is_some() && resolved.attention.is_some()),
            switch("expandable-segments", true).filter(|_| self.expandable_segments),
            resolved
                .alloc_conf
                .as_ref()
                .filter(|_| has_floats)
                .map(|text| (format!("{}={text} as in this shell", ALLOC_CONF[0]), false)),
        ];
        settings.into_iter().flatten().collect()
    }
}
