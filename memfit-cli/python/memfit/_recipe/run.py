"""Runs a job on a model of any library, and says what such a model reads and supports."""

from __future__ import annotations

import gc
from importlib import import_module, metadata
from typing import Any, Callable

from . import inputs, media, models, pipelines, weights
from .job import Job, Refusal, torch, with_defaults
from .loops import Loops
from .models import Source
from .trace import Marks

import_module("torch._dynamo")  # Older releases cannot first import it on the meta device.

# For a tower whose config names no size.
USUAL_PHOTO = [768, 768]
# Those that a trainer may put on a model in place of its own.
TEXT_HEADS = ("causal-lm", "text-classification")


def network(source: Source, job: Job) -> tuple[Any, Any]:
    """The job's network on the meta device, and the same without peft's wrapper."""
    plain = models.build(source, job)
    return weights.prepare(plain, job), plain


def run(source: Source, given: Job, start: Callable[[], Marks] = Marks) -> dict[str, Any]:
    """Returns the counts of parameters. `start` is called on an empty card, just before the job's first request."""
    job = with_defaults(given)
    if job["expandable_segments"]:
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    if models.library_of(source) == "diffusers":
        return _run_pipeline(source, job, start)

    model, plain = network(source, job)
    counts = weights.counts(model)
    batches = inputs.Batches(source, plain, job, image_tokens(source, job) if job["images"] else 0)
    marks = _on_an_empty_card(start)
    loops = Loops(weights.place(model, job), plain, batches, job, marks)
    if job["method"] in ("dpo", "kto") and not job["lora_rank"] and not job["precompute_reference"]:
        loops.reference = weights.place(models.build(source, job).eval().requires_grad_(False), job, is_trained=False)
    getattr(loops, job["mode"])()
    return counts


def _on_an_empty_card(start: Callable[[], Marks]) -> Marks:
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return start()


def image_tokens(source: Source, job: Job) -> int:
    """How many tokens stand for one of the job's images."""
    model = models.build(source, job).eval()
    weights.to_card(model)
    return media.tokens_of(model, media.processed_image(source, model, job["image"]))


def _run_pipeline(source: Source, job: Job, start: Callable[[], Marks]) -> dict[str, Any]:
    calls = {}
    if job["mode"] == "train":
        plain = {**job, "mode": "generate", "quantize": None, "lora_rank": None, "checkpointing": False}
        scout = pipelines.build(source)
        pipelines.prepare(scout, plain)
        calls = pipelines.calls_in_a_step(scout, plain)
    pipeline = pipelines.build(source)
    pipelines.prepare(pipeline, job)
    counts = weights.counts(*pipelines.networks_of(pipeline).values())
    marks = _on_an_empty_card(start)
    if job["mode"] == "train":
        pipelines.train(pipeline, calls, job, marks)
    else:
        pipelines.generate(pipeline, job, marks)
    return counts


def profile(source: Source, head: str | None) -> dict[str, Any]:
    """What memfit must know of a model to fill in and check a job's fields."""
    library = models.library_of(source)
    versions = {"libraries": [f"{name} {metadata.version(name).split('+')[0]}" for name in ("torch", library)]}
    if library == "diffusers":
        if head not in (None, "diffusion"):
            raise Refusal("can only be diffusion for a pipeline; leave it out", "head")
        pipeline = pipelines.build(source)
        return {
            **versions,
            "family": type(pipeline).__name__,
            "head": "diffusion",
            "params": weights.counts(*pipelines.networks_of(pipeline).values())["params"],
            "image": pipelines.usual_image(pipeline),
            "can_checkpoint": pipelines.denoiser_of(pipeline)._supports_gradient_checkpointing,
            "lora_targets": pipelines.ATTENTION_LAYERS,
        }

    job = with_defaults({"head": head})
    model = models.build(source, job)
    reads = inputs.reads(model, job["head"])
    found = {**versions, "head": job["head"], "params": weights.counts(model)["params"]}
    if "image" in reads:
        found["image"] = media.usual_image(source, model)
    config = models.config_in(model)
    if config is None:
        family = source.read("config.json").get("architecture") or type(model).__name__.lower()
        classes = getattr(model, "num_classes", 1000)
        return {
            **found,
            "family": family,
            "classes": classes,
            "can_checkpoint": hasattr(model, "set_grad_checkpointing"),
        }

    if "tower" in reads:
        side = getattr(getattr(config, "vision_config", None), "image_size", None)
        found["tower_image"] = [side, side] if isinstance(side, int) else USUAL_PHOTO
    if "text" in reads:
        found["text"] = {**_positions(model, config), **_widths(model, config)}
        others = models.own_classes(source) or models.classes_for(config)
        found["other_heads"] = [head for head in TEXT_HEADS if head in others] + ["causal-lm"] * ("tower" in reads)
    return {
        **found,
        "family": config.model_type,
        "classes": config.num_labels,
        "reads_sound": "sound" in reads,
        "can_checkpoint": bool(model.supports_gradient_checkpointing),
        "attention": "sdpa" if config._attn_implementation == "sdpa" else "eager",
        "has_flash": bool(getattr(model, "_supports_flash_attn", False)),
        "lora_targets": _usual_lora_targets(config.model_type),
        "quantization": models.quantization_of(source.read("config.json")),
        "runs_own_code": bool(models.own_classes(source)),
    }


def _positions(model: Any, config: Any) -> dict[str, Any]:
    """The longest sequence, and whether a table of positions ends there."""
    text = getattr(config, "decoder", None) or config.get_text_config()
    lengths = (getattr(text, name, None) for name in ("max_target_positions", "max_position_embeddings"))
    most = next((length for length in lengths if isinstance(length, int) and length > 0), None)
    for name, table in model.named_modules():
        is_positions = isinstance(table, torch.nn.Embedding) and any(word in name for word in ("position", "wpe"))
        if most and is_positions and most <= table.num_embeddings <= most + 2:
            # Positions may start after that of the padding.
            unused = table.padding_idx + 1 if table.padding_idx is not None else 0
            return {"most": min(most, table.num_embeddings - unused), "is_learned": True}
    return {"most": most, "is_learned": False}


def _widths(model: Any, config: Any) -> dict[str, int]:
    text, head = config.get_text_config(), model.get_output_embeddings()
    layers = (layer for layer in model.modules() if layer is not head and not isinstance(layer, torch.nn.Embedding))
    shapes = [weight.shape for layer in layers for weight in layer.parameters(recurse=False) if weight.dim() > 1]
    return {
        "layers": int(getattr(text, "num_hidden_layers", None) or 0),
        "vocab_size": int(getattr(text, "vocab_size", None) or 0),
        "largest_matrix": max((shape[-2] * shape[-1] for shape in shapes), default=0),
    }


def _usual_lora_targets(family: str) -> list[str]:
    try:
        table = import_module("peft.utils").TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    except ImportError:
        return []
    targets = table.get(family, [])
    return [targets] if isinstance(targets, str) else list(targets)
