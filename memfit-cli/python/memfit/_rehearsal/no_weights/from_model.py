"""Makes up a checkpoint for a folder that has a config and no weights.

A loader looks for the file before it builds the model. So it first gets a placeholder, which is filled once the model
is there, on the meta device, to take the names and shapes from.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from typing import Any, NamedTuple

from .. import notes, saves
from ..memory import torch
from . import stand_ins

# How transformers and diffusers name their checkpoints, with any variant or shard number.
CHECKPOINT = re.compile(r"(diffusion_)?(pytorch_)?model([.-].*)?\.(safetensors|bin)")
VARIANTS = {"fp16": "float16", "bf16": "bfloat16"}
# The defaults of bitsandbytes' `quantize_4bit`: the weights for each scale, and the scales for each nested one.
BLOCK, NESTED_BLOCK = 64, 256


class _Placeholder(NamedTuple):
    model: str
    # What the real file is said to hold, if anything says.
    dtype: Any


_placeholders: dict[str, _Placeholder] = {}


def lacks_weights(folder: str) -> bool:
    """Whether it has no checkpoint, or only some shards. With a checkpoint of the wrong kind the real job fails too."""
    if not os.path.isdir(folder):
        return False
    names = os.listdir(folder)
    present = {n for n in names if CHECKPOINT.fullmatch(n) and stand_ins.is_on_disk(os.path.join(folder, n))}
    for index in (name for name in names if ".index." in name and name.endswith(".json")):
        shards = set(_read_json(os.path.join(folder, index)).get("weight_map", {}).values())
        if not shards <= present:
            present -= shards
    return not present


def _read_json(path: str) -> Any:
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except (OSError, ValueError):
        return {}


def placeholder(model: object, folder: str, variant: str | None) -> str:
    """A file with one tensor, from which `dtype="auto"` takes its type if the config has none."""
    config = _read_json(os.path.join(folder, "config.json"))
    configs = [config, *(part for part in config.values() if isinstance(part, dict))]
    named = (part.get(key) for part in configs for key in ("dtype", "torch_dtype"))
    dtypes = (getattr(torch, str(name), None) for name in (VARIANTS.get(variant or ""), *named))
    dtype = next((dtype for dtype in dtypes if isinstance(dtype, torch.dtype) and dtype.is_floating_point), None)
    path = os.path.join(tempfile.mkdtemp(dir=stand_ins.folder()), "model.safetensors")
    _write(path, {"placeholder": torch.empty(1, dtype=dtype or torch.float32, device="meta")})
    _placeholders[path] = _Placeholder(str(model), dtype)
    return path


def is_placeholder(path: object) -> bool:
    return path in _placeholders


def fill(path: str, model: Any, quantizer: Any) -> None:
    """Write what the model's own `save_pretrained` would have."""
    name, dtype = _placeholders.pop(path)
    stand_ins.announce(name)
    is_quantized = getattr(quantizer, "pre_quantized", False)
    is_of_transformers = hasattr(model, "base_model_prefix")
    if is_of_transformers and dtype is None and model.dtype == torch.float32:
        notes.note("The config of {} names no dtype, so its weights were taken to be float32.", name)
    tensors, stated = {}, {}
    for key, tensor in _untied(model).items():
        is_cast = dtype is not None and tensor.is_floating_point() and tensor.element_size() > 1 and not is_quantized
        tensors[key] = torch.empty(tensor.shape, dtype=dtype if is_cast else tensor.dtype, device="meta")
        if is_quantized:
            stated.update(_packed(key, tensor, dtype or model.dtype, quantizer.quantization_config))
    # From version 5 on, transformers joins some tensors as it loads them, such as experts. That takes memory.
    conversions = sys.modules.get("transformers.core_model_loading")
    if is_of_transformers and hasattr(conversions, "revert_weight_conversion") and not stated:
        tensors = _as_saved(conversions, model, tensors, name)
    _write(path, {**tensors, **stated})


def _untied(model: Any) -> dict[str, Any]:
    """The state, with tied weights under their first name only."""
    tied, seen, state = getattr(model, "all_tied_weights_keys", None), set(), {}
    for key, tensor in model.state_dict(keep_vars=True).items():
        # diffusers ties nothing after loading, and so expects every name.
        is_repeat = key in tied if tied else id(tensor) in seen and hasattr(model, "tie_weights")
        if isinstance(tensor, torch.Tensor) and not is_repeat:
            state[key] = tensor
        seen.add(id(tensor))
    return state


def _as_saved(conversions: Any, model: Any, tensors: dict[str, Any], name: str) -> Any:
    try:
        return conversions.revert_weight_conversion(model, tensors)
    except Exception:  # Not every conversion can be reversed.
        notes.note("Loading the real files of {} may take more for a moment, to convert them.", name)
        return tensors


def _packed(key: str, weight: Any, dtype: Any, config: Any) -> dict[str, Any]:
    """What bitsandbytes saves for a weight (`nn/modules.py`). Other methods' modules have the shapes that they save."""

    def empty(dtype: Any, *shape: int) -> Any:
        return torch.empty(shape, dtype=dtype, device="meta")

    kind = type(weight).__name__
    if kind == "Int8Params":
        scales = empty(torch.float32, weight.shape[0])
        return {key: empty(torch.int8, *weight.shape), key.removesuffix("weight") + "SCB": scales}
    if kind != "Params4bit":
        return {}
    storage, blocks = config.bnb_4bit_quant_storage, -(-weight.numel() // BLOCK)
    state = {"quant_type": config.bnb_4bit_quant_type, "blocksize": BLOCK, "shape": list(weight.shape)}
    state["dtype"] = str(dtype).removeprefix("torch.")
    parts = {"absmax": empty(torch.float32, blocks), "quant_map": empty(torch.float32, 1 << 4)}
    if config.bnb_4bit_use_double_quant:
        state.update(nested_blocksize=NESTED_BLOCK, nested_dtype="float32", nested_offset=0.0)
        parts["absmax"] = empty(torch.uint8, blocks)
        parts["nested_absmax"] = empty(torch.float32, -(-blocks // NESTED_BLOCK))
        parts["nested_quant_map"] = empty(torch.float32, 1 << 8)
    parts[f"quant_state.bitsandbytes__{config.bnb_4bit_quant_type}"] = json.dumps(state).encode()
    packed = empty(storage, (weight.numel() + 1) // (2 * storage.itemsize), 1)
    return {key: packed, **{f"{key}.{name}": part for name, part in parts.items()}}


def _write(path: str, entries: dict[str, Any]) -> None:
    """A safetensors file. An entry is a tensor, which becomes a hole, or bytes."""
    tensors = {
        key: torch.empty(len(entry), dtype=torch.uint8, device="meta") if isinstance(entry, bytes) else entry
        for key, entry in entries.items()
    }
    header, offsets, end = saves.safetensors_header(tensors, {"format": "pt"})
    pieces = {offsets[key]: entry for key, entry in entries.items() if isinstance(entry, bytes)}
    stand_ins.write_sparse(path, end, {0: header, **pieces})
