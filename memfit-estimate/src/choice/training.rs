//! The choices that only training has.

use super::choice;

choice! {
    /// The library whose defaults and loop a job has.
    Trainer, "trainer" {
        /// transformers' `Trainer`.
        Transformers = "transformers" | "trainer" | "hf",
        /// TRL's trainers and scripts.
        Trl = "trl",
        /// axolotl.
        Axolotl = "axolotl",
        /// LLaMA-Factory.
        LlamaFactory = "llama-factory",
    }
}

impl Trainer {
    /// Its name as its makers write it, with the release whose source memfit follows.
    pub fn release(self) -> &'static str {
        match self {
            Self::Transformers => "the Trainer of transformers 5.27",
            Self::Trl => "TRL 1.21",
            Self::Axolotl => "axolotl 0.19",
            Self::LlamaFactory => "LLaMA-Factory 0.9.5",
        }
    }
}

choice! {
    /// What a trainer teaches a language model.
    Method, "method" {
        /// The next token: supervised fine-tuning, or pretraining.
        Sft = "sft" | "pt" | "pretrain",
        /// A chosen and a rejected answer, against a reference model.
        Dpo = "dpo" | "ipo",
        /// Single answers that are good or bad, against a reference model.
        Kto = "kto",
        /// Pairs with no reference model, and the next token of the chosen answer.
        Orpo = "orpo" | "cpo",
        /// Pairs with no reference model.
        Simpo = "simpo",
        /// A score for each answer of a pair.
        Reward = "reward" | "rm",
        /// Answers that the model generates as it trains. The estimate is a lower bound.
        Grpo = "grpo" | "gdpo" | "rloo" | "ppo",
    }
}

impl Method {
    /// Whether each example is two sequences, which go through the model in one batch.
    pub(crate) fn has_pairs(self) -> bool {
        matches!(self, Self::Dpo | Self::Orpo | Self::Simpo | Self::Reward)
    }

    pub(crate) fn has_reference(self) -> bool {
        matches!(self, Self::Dpo | Self::Kto)
    }
}

choice! {
    /// The optimizer, with its library's default settings.
    Optimizer, "optimizer" {
        /// `torch.optim.AdamW`, whose step makes one more copy of every trainable weight.
        AdamW = "adamw" | "adam" | "adamw-torch",
        /// `torch.optim.AdamW(fused=True)`, whose step takes no memory.
        AdamWFused = "adamw-fused" | "adamw-torch-fused",
        /// bitsandbytes' `AdamW8bit`.
        AdamW8bit = "adamw-8bit" | "adamw-bnb-8bit",
        /// bitsandbytes' `PagedAdamW32bit`, whose state moves to the host's memory when the card is full.
        PagedAdamW = "paged-adamw" | "paged-adamw-32bit",
        /// The same in 8 bits.
        PagedAdamW8bit = "paged-adamw-8bit",
        /// torchao's `AdamW8bit`. This is approximate.
        TorchaoAdamW8bit = "adamw-torch-8bit" | "ao-adamw-8bit" | "ao-adamw-fp8",
        /// torchao's `AdamW4bit`. This is approximate.
        TorchaoAdamW4bit = "adamw-torch-4bit" | "ao-adamw-4bit",
        /// bitsandbytes' `Lion32bit`, which has one moment.
        Lion = "lion" | "lion-32bit" | "rmsprop-bnb" | "rmsprop-bnb-32bit",
        /// The same in 8 bits.
        Lion8bit = "lion-8bit" | "rmsprop-bnb-8bit",
        /// `torch.optim.SGD`, which has no state.
        Sgd = "sgd",
        /// `torch.optim.SGD` with momentum.
        SgdMomentum = "sgd-momentum",
        /// `torch.optim.RMSprop`.
        RmsProp = "rmsprop",
        /// `torch.optim.Adagrad`.
        Adagrad = "adagrad",
        /// `torch.optim.Adafactor`, or under a [`Trainer`] that of transformers.
        Adafactor = "adafactor",
    }
}

impl Optimizer {
    pub(crate) fn is_paged(self) -> bool {
        matches!(self, Self::PagedAdamW | Self::PagedAdamW8bit)
    }

    pub(crate) fn is_from_torchao(self) -> bool {
        matches!(self, Self::TorchaoAdamW8bit | Self::TorchaoAdamW4bit)
    }
}

choice! {
    /// How a causal language model's loss is computed.
    Loss, "loss" {
        /// From all logits at once, in fp32.
        Full = "full",
        /// A few tokens at a time, by Liger-Kernel's fused linear cross entropy.
        Chunked = "chunked" | "liger",
        /// A tile of tokens and words at a time, by TRL's own head.
        Tiled = "tiled" | "trl",
        /// With no logits at all, by Cut Cross Entropy.
        Cut = "cut" | "cce" | "cut-cross-entropy",
    }
}

choice! {
    /// How a job is spread over several cards.
    Parallel, "parallel" {
        /// `DistributedDataParallel`: each card has everything.
        Ddp = "ddp",
        /// `fully_shard` on each layer: weights, gradients and optimizer state are all sharded.
        Fsdp = "fsdp" | "fsdp2",
        /// The same by the older `FullyShardedDataParallel`, which has one flat parameter for each layer.
        Fsdp1 = "fsdp1",
        /// DeepSpeed's stage 1, which shards the optimizer's state. All three stages are approximate.
        Zero1 = "zero1",
        /// Its stage 2, which also shards the gradients.
        Zero2 = "zero2",
        /// Its stage 3, which also shards the weights.
        Zero3 = "zero3",
        /// In serving: each card has a slice of every matrix, and of the heads.
        Tensor = "tensor" | "tp",
        /// In llama.cpp: each card has some of the layers.
        Layer = "layer",
    }
}

impl Parallel {
    pub(crate) fn is_deepspeed(self) -> bool {
        matches!(self, Self::Zero1 | Self::Zero2 | Self::Zero3)
    }

    pub(crate) fn is_fsdp(self) -> bool {
        matches!(self, Self::Fsdp | Self::Fsdp1)
    }

    pub(crate) fn shards_weights(self) -> bool {
        self.is_fsdp() || self == Self::Zero3
    }
}
