"""Measures a row of caches.jsonl: a small model in bf16, on the CPU, and the cache that one sequence leaves."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")


def tensors_in(value: Any) -> Iterator[Any]:
    """Each family keeps its cache in classes of its own, so this looks through all their attributes."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif type(value).__module__.startswith("transformers."):
        yield from tensors_in(vars(value))


def figures(row: dict[str, Any]) -> dict[str, int]:
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(**row["config"])
    model = getattr(transformers, config.architectures[0])._from_config(config, dtype=torch.bfloat16).eval()
    counts = {"params": sum(parameter.numel() for parameter in model.parameters())}
    if "seq" not in row:
        return counts
    tokens = torch.full((1, row["seq"]), 5)
    decoder = {"decoder_input_ids": tokens} if config.is_encoder_decoder else {}
    with torch.no_grad():
        outputs = model(input_ids=tokens, use_cache=True, **decoder)
    cache = outputs.get("past_key_values", outputs.get("cache_params"))
    # The integers in a cache are counters, such as a window's size.
    return counts | {"cache_bytes": sum(tensor.nbytes for tensor in tensors_in(cache) if tensor.is_floating_point())}
