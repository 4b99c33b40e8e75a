"""What a model of transformers, peft or timm says about its job: its config, and flags for the rest."""

from __future__ import annotations

import json
import re
import sys
from typing import Any, Iterator

from .program import PRECISIONS, Error

# peft's options that change memory, and that no flag describes.
UNMODELLED_LORA = ("use_dora", "rank_pattern", "layers_to_transform", "target_parameters", "layer_replication")
TO_REHEARSE = "size the script with memfit.rehearse"


def is_a(thing: object, *names: str) -> bool:
    """By name, so that no library is imported."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def is_trained(given: dict[str, Any]) -> bool:
    return given.get("mode", "train") == "train" and "engine" not in given


def unwrapped(network: Any) -> Any:
    """Without the wrappers of torch.compile and DDP."""
    network = getattr(network, "_orig_mod", network)
    return network.module if is_a(network, "DistributedDataParallel", "DataParallel") else network


def _without_adapters(network: Any) -> Any:
    return network.get_base_model() if is_a(network, "PeftModel") else network


def config_of(network: Any) -> dict[str, Any]:
    plain = _without_adapters(network)
    if is_a(plain, "PreTrainedModel"):
        return {**json.loads(plain.config.to_json_string()), "architectures": [type(plain).__name__]}
    name = type(plain).__name__
    described = getattr(plain, "pretrained_cfg", {})
    if "architecture" not in described:
        raise Error(f'a {name} has no config; give a name such as "torchvision:resnet50", or {TO_REHEARSE}')
    architecture, classes = described["architecture"], getattr(plain, "num_classes", 0)
    # timm keeps no record of arguments such as `output_stride`, but they show in its modules.
    with sys.modules["torch"].device("meta"):
        is_usual = repr(sys.modules["timm"].create_model(architecture, num_classes=classes)) == repr(plain)
    if not is_usual:
        raise Error(f"this {name} is not timm's {architecture} with its default arguments; {TO_REHEARSE}")
    size = {"input_size": described["input_size"]}
    return {"architecture": architecture, "num_classes": classes, "pretrained_cfg": size}


def flags_of(network: Any, given: dict[str, Any]) -> dict[str, Any]:
    flags = _stored(network, given)
    attention = str(getattr(getattr(_without_adapters(network), "config", None), "_attn_implementation", ""))
    flags["attention"] = "flash" if "flash" in attention else "eager" if attention == "eager" else None
    if is_trained(given):
        flags["checkpointing"] = _checkpoints(network) or None
        flags.update(_lora(network) if is_a(network, "PeftModel") else _frozen(network, given))
    return flags


def _checkpoints(network: Any) -> bool:
    """transformers has had two names for the switch, and timm has a third."""
    names = ("gradient_checkpointing", "activation_checkpointing", "grad_checkpointing")
    return any(vars(part).get(name) is True for part in network.modules() for name in names)


def count(network: Any) -> int:
    def elements(weight: Any) -> int:
        packed = getattr(weight, "quant_state", None)
        return int(packed.shape.numel() if packed is not None else weight.numel())

    return sum(map(elements, network.parameters()))


def _stored(network: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The type of its weights, and the card that they are on."""
    weights = list(network.parameters())
    floats = [weight for weight in weights if weight.is_floating_point()]
    flags: dict[str, Any] = {}
    if floats and "engine" not in given:
        flags["precision"] = PRECISIONS.get(str(max(floats, key=lambda weight: weight.numel()).dtype))
    cards = {weight.device.index for weight in weights if weight.is_cuda}
    if len(cards) == 1 and "gpu" not in given and given.get("device", min(cards)) in cards:
        flags["device"] = min(cards)
        flags["weights_on_card"] = sum(weight.numel() * weight.element_size() for weight in weights if weight.is_cuda)
    return flags


def _lora(network: Any) -> dict[str, Any]:
    config = network.active_peft_config
    unmodelled = [name for name in UNMODELLED_LORA if getattr(config, name, None)]
    if type(config).__name__ != "LoraConfig" or unmodelled:
        what = ", ".join(unmodelled) or type(config).__name__
        raise Error(f"only plain LoRA is estimated, and this has {what}; {TO_REHEARSE}")
    targets = {name.rpartition(".")[2] for name, part in network.named_modules() if hasattr(part, "lora_A")}
    saved = {name.rpartition(".")[2] for name, part in network.named_modules() if is_a(part, "ModulesToSaveWrapper")}
    return {
        "lora_rank": config.r,
        "lora_targets": sorted(targets),
        "lora_dropout": config.lora_dropout,
        "modules_to_save": sorted(saved),
    }


def _frozen(network: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A model with all of it frozen was most likely loaded for another use, so that says nothing."""
    kinds = {weight.requires_grad for weight in network.parameters()}
    if len(kinds) < 2 or "lora_rank" in given:
        return {}
    return {"train_only": [re.escape(prefix) for prefix in _trained_prefixes(network, "")]}


def _trained_prefixes(module: Any, prefix: str) -> Iterator[str]:
    if {weight.requires_grad for weight in module.parameters()} == {True}:
        yield prefix
        return
    yield from (prefix + name for name, weight in module.named_parameters(recurse=False) if weight.requires_grad)
    for name, child in module.named_children():
        yield from _trained_prefixes(child, f"{prefix}{name}.")
