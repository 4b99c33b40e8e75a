"""A job's fields, with their defaults. They have the names of `memfit estimate`'s flags."""

from __future__ import annotations

import contextlib
import json
from importlib import import_module
from typing import Any, Dict, Iterator

torch: Any = import_module("torch")

Job = Dict[str, Any]

DEFAULTS: Job = {
    "mode": "train", "head": None, "batch": 1, "seq": 1024, "padded": False, "padding_free": False, "new_tokens": 64,
    "image": None, "images": 0, "audio_seconds": None, "classes": None,
    "precision": "fp32", "autocast": "none", "attention": None, "expandable_segments": False,
    "quantize": None, "double_quant": True, "unquantized": [], "upcast": False,
    "upcast_trained": False, "fp32_names": [],
    "lora_rank": None, "lora_targets": [], "lora_dropout": 0.0, "modules_to_save": [], "half_adapters": False,
    "train_only": [], "freeze_tower": False,
    "optimizer": "adamw", "accumulate": 1, "loss": "full", "keep_outputs": False, "eval_batch": None,
    "checkpointing": False, "reentrant": False, "offload_activations": False,
    "gpus": 1, "parallel": "ddp", "sync_batchnorm": False, "keep_gathered": False,
    "trainer": None, "method": "sft", "precompute_reference": False,
    "cache_latents": False, "offload_models": False, "vae_slicing": False, "vae_tiling": False,
}  # fmt: skip
# Any other choice would be run as one of these, and give a wrong figure.
CHOICES = {
    "mode": ("train", "infer", "generate"),
    "precision": ("fp32", "bf16", "fp16", "amp-bf16", "amp-fp16"),
    "parallel": ("ddp", "fsdp"),
    "quantize": (None, "nf4", "int8"),
}
OPTIMIZERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "adamw": ("torch.optim", "AdamW", {}),
    "adamw-fused": ("torch.optim", "AdamW", {"fused": True}),
    "adamw-8bit": ("bitsandbytes.optim", "AdamW8bit", {}),
    "paged-adamw": ("bitsandbytes.optim", "PagedAdamW32bit", {}),
    "paged-adamw-8bit": ("bitsandbytes.optim", "PagedAdamW8bit", {}),
    "lion": ("bitsandbytes.optim", "Lion32bit", {}),
    "lion-8bit": ("bitsandbytes.optim", "Lion8bit", {}),
    "sgd": ("torch.optim", "SGD", {"lr": 0.1}),
    "sgd-momentum": ("torch.optim", "SGD", {"lr": 0.1, "momentum": 0.9}),
    "rmsprop": ("torch.optim", "RMSprop", {}),
    "adagrad": ("torch.optim", "Adagrad", {}),
    "adafactor": ("torch.optim", "Adafactor", {}),
}
HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# The first step makes the optimizer's state, and the second runs beside it. The third shows what their holes cost.
STEPS = 3


class Refusal(Exception):
    """The job cannot be run. The message goes on from the name of the `field` that is at fault, if one is."""

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(problem)
        self.field = field


@contextlib.contextmanager
def without_values() -> Iterator[None]:
    """Leaves the mode in which a rehearsal follows values, which is slow."""
    with contextlib.ExitStack() as stack:
        while torch.overrides._get_current_function_mode() is not None:
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


@contextlib.contextmanager
def on_meta() -> Iterator[None]:
    with without_values(), torch.device("meta"):
        yield


def with_defaults(given: Job) -> Job:
    job = {**DEFAULTS, **{field: value for field, value in given.items() if value is not None}}
    for field, value in job.items():
        is_known = value in CHOICES.get(field, (value,)) if field in DEFAULTS else not value
        if not is_known:
            raise Refusal(f"the recipe cannot run a job with {field} = {json.dumps(value)}")
    return job


def dtype_of(job: Job) -> Any:
    """The type that the weights are loaded in."""
    return HALVES.get(job["precision"], torch.float32)


def autocast_dtype(job: Job) -> Any:
    is_mixed = job["precision"].startswith("amp-")
    return HALVES.get(job["precision"][len("amp-") :] if is_mixed else job["autocast"])


def is_sharded(job: Job) -> bool:
    return bool(job["parallel"] == "fsdp" and (job["gpus"] > 1 or job["trainer"]))


def autocast(job: Job) -> Any:
    # FSDP casts the gathered weights itself. accelerate autocasts on top of that.
    dtype = None if is_sharded(job) and not job["trainer"] else autocast_dtype(job)
    return torch.autocast("cuda", dtype) if dtype else contextlib.nullcontext()


def optimizer_for(model: Any, job: Job) -> Any:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if not trained:
        raise Refusal("matches no parameter; give the start of some parameters' names", "train_only")
    if job["optimizer"] == "adafactor" and job["trainer"]:
        return import_module("transformers").Adafactor(trained, lr=0.1, relative_step=False, scale_parameter=False)
    module, name, options = OPTIMIZERS[job["optimizer"]]
    optimizer = getattr(import_module(module), name)(trained, **options)
    if job["trainer"] and job["optimizer"].endswith("8bit"):
        # The Trainer keeps the state of embeddings in 32 bits.
        manager = import_module(module).GlobalOptimManager.get_instance()
        for table in model.modules():
            if isinstance(table, torch.nn.Embedding):
                manager.register_module_override(table, "weight", {"optim_bits": 32})
    return optimizer
