"""The flags of memfit's commands, as keywords.

Generated. To remake it: cargo run -p memfit-cli -- python-flags memfit-cli/python/memfit/_api/flags.py
"""

from __future__ import annotations

import os
from typing import Sequence, TypedDict


class EstimateFlags(TypedDict, total=False):
    accelerate_config: str | os.PathLike[str] | None
    ignore: str | Sequence[str] | None
    sbatch: bool | None
    advise: bool | None
    sweep: str | None
    mode: str | None
    engine: str | None
    head: str | None
    batch: int | str | None
    seq: int | str | None
    image: int | str | tuple[int, int] | None
    images: int | str | None
    audio_seconds: int | str | None
    classes: int | str | None
    new_tokens: int | str | None
    precision: str | None
    cache_dtype: str | None
    optimizer: str | None
    attention: str | None
    accumulate: int | str | None
    lora_rank: int | str | None
    lora_targets: str | Sequence[str] | None
    quantize: str | None
    loss: str | None
    gpus: int | str | None
    parallel: str | None
    offload_optimizer: bool | None
    keep_outputs: bool | None
    sync_batchnorm: bool | None
    checkpointing: bool | None
    padded: bool | None
    expandable_segments: bool | None
    freeze_tower: bool | None
    cache_latents: bool | None
    offload_models: bool | None
    vae_slicing: bool | None
    vae_tiling: bool | None
    engine_version: str | None
    gpu_memory_utilization: float | str | None
    max_num_seqs: int | str | None
    max_num_batched_tokens: int | str | None
    n_gpu_layers: int | str | None
    n_cpu_moe: int | str | None
    text_only: bool | None
    trainer: str | None
    method: str | None
    autocast: str | None
    lora_dropout: float | str | None
    modules_to_save: str | Sequence[str] | None
    train_only: str | Sequence[str] | None
    double_quant: bool | None
    upcast: bool | None
    torch: str | None
    transformers: str | None
    packing: bool | None
    padding_free: bool | None
    liger: bool | None
    reentrant: bool | None
    offload_activations: bool | None
    offload_params: bool | None
    evaluate: bool | None
    eval_batch: int | str | None
    eval_samples: int | str | None
    channels: int | str | None
    keypoints: int | str | None
    edges: int | str | None
    frames: int | str | None
    crop: int | str | None
    input_scale: float | str | None
    output_stride: int | str | None
    filters: int | str | None
    filters_rate: float | str | None
    max_stride: int | str | None
    rehearse: bool | None
    python: str | os.PathLike[str] | None
    trust_remote_code: bool | None
    labels: str | os.PathLike[str] | None
    gpu: str | None
    device: int | str | None
    overhead: str | None
    headroom: float | str | None


class RehearseFlags(TypedDict, total=False):
    python: str | os.PathLike[str] | None
    steps: int | str | None
    sbatch: bool | None
    summary: str | os.PathLike[str] | None
    snapshot: str | os.PathLike[str] | None
    timeout: str | None
    limit: str | None
    verbose: bool | None
    gpus: int | str | None
    gpu: str | None
    device: int | str | None
    overhead: str | None
    headroom: float | str | None
    protect: str | None
    keep: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    allow_host: str | Sequence[str] | None


class SearchFlags(TypedDict, total=False):
    limit: str | None
    no_cache: bool | None
    rehearse: bool | None
    gpus: int | str | None
    pattern: str | Sequence[str] | None
    goal: str | None
    start: int | str | None
    min: int | str | None
    max: int | str | None
    tolerance: float | str | None
    multiple_of: int | str | None
    power_of_two: bool | None
    global_batch: int | str | None
    drop_last: bool | None
    band: str | None
    steps: int | str | None
    trial_time: str | None
    timeout: str | None
    verbose: bool | None
    gpu: str | None
    device: int | str | None
    overhead: str | None
    headroom: float | str | None
    protect: str | None
    keep: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    allow_host: str | Sequence[str] | None


class TrackFlags(TypedDict, total=False):
    log: str | os.PathLike[str] | None
    overwrite: bool | None
    summary: str | os.PathLike[str] | None
    prometheus: str | os.PathLike[str] | None
    interval: str | None
    device: int | str | None
    limit: str | None
    grace: str | None
    alert: str | Sequence[str] | None
    on_alert: str | None


class DiagnoseFlags(TypedDict, total=False):
    exit_code: int | str | None
    signal: int | str | None
    pattern: str | Sequence[str] | None


# `False` turns these off, where a config or a trainer has them on.
NEGATED = {
    "cache_latents",
    "checkpointing",
    "double_quant",
    "evaluate",
    "expandable_segments",
    "freeze_tower",
    "keep_outputs",
    "liger",
    "offload_activations",
    "offload_models",
    "offload_optimizer",
    "offload_params",
    "packing",
    "padded",
    "padding_free",
    "reentrant",
    "sync_batchnorm",
    "text_only",
    "upcast",
    "vae_slicing",
    "vae_tiling",
}


# These take a list too.
REPEATED = {
    "alert",
    "allow_host",
    "ignore",
    "keep",
    "lora_targets",
    "modules_to_save",
    "pattern",
    "train_only",
}
