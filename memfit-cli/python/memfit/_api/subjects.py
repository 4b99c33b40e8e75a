"""Models and configs that are Python objects, as the files and flags that `memfit estimate` takes."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from typing import Any, Iterator, Mapping

from .program import Error, Reply, as_words

KINDS = "a name, a path, a dict, a config or model of transformers, peft or timm, TrainingArguments, or a Trainer"
PRECISIONS = {"torch.float32": "fp32", "torch.bfloat16": "bf16", "torch.float16": "fp16"}
# peft's options that change memory, and that no flag describes.
UNMODELLED_LORA = ("use_dora", "rank_pattern", "layers_to_transform", "target_parameters", "layer_replication")
TO_REHEARSE = "size the script with memfit.rehearse"


class Question:
    """The words of one estimate. Objects are written to `folder`, and what they say fills in the user's `flags`."""

    def __init__(self, folder: str, subject: Any, model: Any, flags: dict[str, Any]) -> None:
        self._folder = folder
        self._given = {keyword: value for keyword, value in flags.items() if value is not None}
        self._implied: dict[str, Any] = {}
        self._network: Any = None
        if _is_a(subject, "Trainer") and hasattr(subject, "args"):
            self._implied["evaluate"] = None if subject.eval_dataset is not None else False
            subject, model = subject.args, subject.model if model is None else model
        place = self._place_of(subject)
        if model is not None:
            self._implied["model"] = self._place_of(model)
        self.words = [*as_words({**self._implied, **self._given}), "--", place]

    def without_folder(self, text: str) -> str:
        return text.replace(self._folder + os.sep, "")

    def checked(self, reply: Reply) -> Reply:
        """A model may have been changed since its config made it, and the answer would then be about another."""
        if self._network is not None and not self._given.keys() & {"head", "classes", "lora_rank", "lora_targets"}:
            own, sized = _count(self._network), reply.json["params"]
            if own != sized and reply.json["job"]["mode"] != "serve":
                name = type(self._network).__name__
                raise Error(f"this {name} has {own:,} parameters, and its config makes {sized:,}; {TO_REHEARSE}")
        fields = json.loads(json.dumps(reply.json).replace(json.dumps(self._folder + os.sep)[1:-1], ""))
        return Reply(fields, self.without_folder(reply.text), self.without_folder(reply.html))

    def _place_of(self, thing: Any) -> str:
        if isinstance(thing, (str, os.PathLike)):
            return os.fsdecode(thing)
        if isinstance(thing, Mapping):
            fields = dict(thing)
        elif _is_a(thing, "TrainingArguments"):
            fields = self._of_arguments(thing)
        elif _is_a(thing, "PreTrainedConfig", "PretrainedConfig"):
            fields = json.loads(thing.to_json_string())
        elif _is_a(thing, "Module"):
            fields = self._of_network(thing)
        else:
            raise Error(f"cannot estimate a {type(thing).__name__}; give {KINDS}")
        path = os.path.join(self._folder, type(thing).__name__)
        # The config and its model may both be dicts.
        path += "-2" if os.path.exists(path) else ""
        with open(path, "w") as file:
            json.dump(fields, file, default=_plain)
        return path

    def _of_arguments(self, arguments: Any) -> dict[str, Any]:
        """Only what differs from its class's defaults, as a config file would have it."""
        is_trls = any(kind.__module__.startswith("trl.") for kind in type(arguments).__mro__)
        self._implied["trainer"] = "trl" if is_trls else "transformers"
        if is_trls:
            self._implied["method"] = type(arguments).__name__.replace("Config", "").lower()
        values = arguments.to_dict()  # It leaves out tokens.
        defaults = {field.name: field.default for field in dataclasses.fields(arguments) if field.init}
        return {name: values[name] for name, default in defaults.items() if values.get(name, default) != default}

    def _of_network(self, network: Any) -> dict[str, Any]:
        # torch.compile and DDP wrap it.
        network = getattr(network, "_orig_mod", network)
        network = network.module if _is_a(network, "DistributedDataParallel", "DataParallel") else network
        plain = network.get_base_model() if _is_a(network, "PeftModel") else network
        if _is_a(plain, "PreTrainedModel"):
            fields: dict[str, Any] = json.loads(plain.config.to_json_string())
            fields["architectures"] = [type(plain).__name__]
            attention = str(plain.config._attn_implementation)
            self._implied["attention"] = "flash" if "flash" in attention else "eager" if attention == "eager" else None
        elif "architecture" in getattr(plain, "pretrained_cfg", {}):
            described = plain.pretrained_cfg
            fields = {"architecture": described["architecture"], "num_classes": plain.num_classes}
            fields["pretrained_cfg"] = {"input_size": described["input_size"]}
        else:
            name = type(plain).__name__
            raise Error(f'a {name} has no config; give a name such as "torchvision:resnet50", or {TO_REHEARSE}')
        self._network = network
        self._implied.update(_stored(network, self._given))
        if self._given.get("mode", "train") == "train" and "engine" not in self._given:
            self._implied["checkpointing"] = _checkpoints(plain) or None
            self._implied.update(_lora(network) if network is not plain else _frozen(network, self._given))
        elif network is not plain:
            self._network = None  # Its adapters are not counted outside training.
        return fields


def _is_a(thing: object, *names: str) -> bool:
    """By name, so that no library is imported."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def _plain(value: object) -> object:
    """What JSON lacks: paths, enums, and the mappings and lists of config libraries."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__iter__"):
        return list(value)
    return getattr(value, "value", None) or str(value)


def _checkpoints(network: Any) -> bool:
    """transformers has had two names for the switch, and timm has a third."""
    names = ("gradient_checkpointing", "activation_checkpointing", "grad_checkpointing")
    return any(vars(part).get(name) is True for part in network.modules() for name in names)


def _count(network: Any) -> int:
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
    saved = {name.rpartition(".")[2] for name, part in network.named_modules() if _is_a(part, "ModulesToSaveWrapper")}
    return {
        "lora_rank": config.r,
        "lora_targets": sorted(targets),
        "lora_dropout": config.lora_dropout or None,
        "modules_to_save": sorted(saved),
    }


def _frozen(network: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A model with all of it frozen was most likely loaded for another use, so that says nothing."""
    is_trained = {weight.requires_grad for weight in network.parameters()}
    if len(is_trained) < 2 or "lora_rank" in given:
        return {}
    return {"train_only": [re.escape(prefix) for prefix in _trained_prefixes(network, "")]}


def _trained_prefixes(module: Any, prefix: str) -> Iterator[str]:
    if {weight.requires_grad for weight in module.parameters()} == {True}:
        yield prefix
        return
    yield from (prefix + name for name, weight in module.named_parameters(recurse=False) if weight.requires_grad)
    for name, child in module.named_children():
        yield from _trained_prefixes(child, f"{prefix}{name}.")
