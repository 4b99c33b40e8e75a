"""Models and configs that are Python objects, as the files and flags that `memfit estimate` takes."""

from __future__ import annotations

import json
import os
from typing import Any, Mapping

from . import networks, trainers
from .networks import TO_REHEARSE, is_a
from .program import Error, Reply, as_words

KINDS = "a name, a path, a dict, a config or model of transformers, peft or timm, TrainingArguments, or a Trainer"


class Question:
    """The words of one estimate. Objects are written to `folder`, and what they say fills in the user's `flags`."""

    def __init__(self, folder: str, subject: Any, model: Any, flags: dict[str, Any]) -> None:
        self._folder = folder
        self._given = {keyword: value for keyword, value in flags.items() if value is not None}
        self._implied: dict[str, Any] = {}
        self._network: Any = None
        self._more_keys: dict[str, Any] = {}
        self._is_trainer = is_a(subject, "Trainer") and hasattr(subject, "args")
        if self._is_trainer:
            self._implied, self._more_keys = trainers.flags_and_keys_of(subject, self._given)
            subject, model = trainers.arguments_of(subject), subject.model if model is None else model
        place = self._place_of(subject)
        self._implied["unsaved"] = place.startswith(folder)
        if model is not None:
            self._implied["model"] = self._place_of(model)
        self.words = [*as_words({**self._implied, **self._given}), "--", place]

    def without_folder(self, text: str) -> str:
        return text.replace(self._folder + os.sep, "")

    def refusal(self, error: Error) -> Error:
        """The command's fix may be a flag that the trainer has implied, and that its user cannot change."""
        way_out = f". If that is not in your hands, {TO_REHEARSE}" if self._is_trainer else ""
        return Error(self.without_folder(str(error)) + way_out)

    def checked(self, reply: Reply) -> Reply:
        """A model may have been changed since its config made it, and the answer would then be about another."""
        if self._network is not None and not self._given.keys() & {"head", "classes", "lora_rank", "lora_targets"}:
            own, sized = networks.count(self._network), reply.json["params"]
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
        elif is_a(thing, "TrainingArguments"):
            fields = {**trainers.keys_of(thing), **self._more_keys}
            self._implied.update(trainers.kind_of(thing))
        elif is_a(thing, "PreTrainedConfig", "PretrainedConfig"):
            fields = json.loads(thing.to_json_string())
        elif is_a(thing, "Module"):
            network = networks.unwrapped(thing)
            fields = networks.config_of(network)
            self._implied.update(networks.flags_of(network, self._given))
            # Adapters are not counted outside training.
            has_uncounted_weights = is_a(network, "PeftModel") and not networks.is_trained(self._given)
            self._network = None if has_uncounted_weights else network
        else:
            raise Error(f"cannot estimate a {type(thing).__name__}; give {KINDS}")
        path = os.path.join(self._folder, type(thing).__name__)
        # The config and its model may both be dicts.
        path += "-2" if os.path.exists(path) else ""
        with open(path, "w") as file:
            json.dump(fields, file, default=_plain)
        return path


def _plain(value: object) -> object:
    """What JSON lacks: paths, enums, and the mappings and lists of config libraries."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__iter__"):
        return list(value)
    return getattr(value, "value", None) or str(value)
