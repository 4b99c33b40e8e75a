"""What `TrainingArguments` and a `Trainer` say about their job."""

from __future__ import annotations

import copy
import dataclasses
import math
import sys
from typing import Any

from . import rows
from .networks import TO_REHEARSE, unwrapped
from .program import Error

# transformers takes bf16 on a machine with no GPU only with this, and the question is about a GPU.
NOT_FOR_THE_JOB = ("use_cpu", "no_cuda")
OPTIMIZERS = {"AdamW": "adamw", "Adam": "adamw", "SGD": "sgd", "RMSprop": "rmsprop", "Adagrad": "adagrad"}


def _trl_class(thing: object) -> type | None:
    """The class of TRL that it is, or derives from."""
    return next((kind for kind in type(thing).__mro__ if kind.__module__.startswith("trl.")), None)


def kind_of(arguments: Any) -> dict[str, Any]:
    own = _trl_class(arguments)
    if own is None:
        return {"trainer": "transformers"}
    return {"trainer": "trl", "method": own.__name__.replace("Config", "").lower()}


def keys_of(arguments: Any) -> dict[str, Any]:
    """Only what differs from its class's defaults, as a config file would have it."""
    keys = _changed(arguments, arguments.to_dict())  # `to_dict` leaves out tokens.
    accelerator = getattr(arguments, "accelerator_config", None)
    if dataclasses.is_dataclass(accelerator):
        keys["accelerator_config"] = _changed(accelerator, keys["accelerator_config"])
    return {name: value for name, value in keys.items() if name not in NOT_FOR_THE_JOB and value != {}}


def _changed(settings: Any, values: dict[str, Any]) -> dict[str, Any]:
    fields = (field for field in dataclasses.fields(settings) if field.init and field.name in values)
    return {field.name: values[field.name] for field in fields if values[field.name] != field.default}


def arguments_of(trainer: Any) -> Any:
    """With what the trainer itself makes of its metrics and its model's settings for generation."""
    arguments = copy.copy(trainer.args)
    arguments.prediction_loss_only = arguments.prediction_loss_only or trainer.compute_metrics is None
    generation = getattr(unwrapped(trainer.model), "generation_config", None)
    if getattr(arguments, "predict_with_generate", False) and generation is not None:
        # Seq2SeqTrainer has put it in the model.
        arguments.generation_config = None
        arguments.generation_num_beams = arguments.generation_num_beams or generation.num_beams
        lengths = (arguments.generation_max_length or generation.max_length, generation.max_new_tokens)
        arguments.generation_max_length = max(filter(None, lengths), default=None)
    return arguments


def flags_and_keys_of(trainer: Any, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """For what the trainer was given beside its arguments and its model. The keys are for its config."""
    steps = (type(trainer).compute_loss, type(trainer).training_step, getattr(trainer, "compute_loss_func", None))
    if any(step and not step.__module__.startswith(("transformers.", "trl.")) for step in steps):
        raise Error(f"this trainer has a loss or a step of its own, whose memory is not known; {TO_REHEARSE}")
    evaluated = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {"": trainer.eval_dataset}
    eval_sets = [data for data in evaluated.values() if data is not None and given.get("evaluate", True)]
    flags, keys = _sizes(trainer, [data for data in [trainer.train_dataset, *eval_sets] if data is not None], given)
    if "optimizer" not in given:
        flags["optimizer"] = _own_optimizer(trainer)
    # With no `eval_strategy`, the set is there for a call of `evaluate()`.
    flags["evaluate"] = bool(eval_sets) or None
    if "eval_samples" not in given and eval_sets and not arguments_of(trainer).prediction_loss_only:
        flags["eval_samples"] = _samples_on_card(trainer, eval_sets)
    return flags, keys


def _sizes(trainer: Any, data_sets: list[Any], given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    model = unwrapped(trainer.model)
    kind = model.main_input_name
    if kind == "input_values" and "audio_seconds" not in given:
        raise Error("the length of this trainer's clips is not read from its data; give the longest as audio_seconds=")
    if kind == "pixel_values" and "image" not in given:
        if size := rows.image_size(trainer.data_collator, data_sets):
            return {"image": size}, {}
        raise Error("the size of this trainer's images cannot be read from its data; give the largest as image=")
    if kind != "input_ids" or "seq" in given or getattr(trainer.args, "packing", False):
        return {}, {}
    if longest := rows.lengths(trainer.data_collator, data_sets):
        has_target = model.config.is_encoder_decoder and longest.labels
        keys = {"max_source_length": longest.inputs, "max_target_length": longest.labels} if has_target else {}
        return {"seq": max(longest)}, keys
    if _cuts_rows(trainer):
        return {}, {}
    raise Error("the length of this trainer's batches cannot be read from its data; give the longest as seq=")


def _cuts_rows(trainer: Any) -> bool:
    """TRL does, to its config's length, as it prepares them."""
    is_unprepared = (getattr(trainer.args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset")
    return bool(_trl_class(trainer) and getattr(trainer.args, "max_length", True) and not is_unprepared)


def _own_optimizer(trainer: Any) -> str | None:
    """None if the arguments choose it."""
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)  # accelerate wraps it.
    chosen = getattr(trainer, "optimizer_cls_and_kwargs", None)
    if optimizer is None and not chosen:
        return None
    kind, options = chosen or (type(optimizer), optimizer.defaults)
    name = OPTIMIZERS.get(kind.__name__) if kind.__module__.startswith("torch.optim.") else None
    if name is None:
        raise Error(f'this trainer has a {kind.__name__} of its own; name the nearest, as in optimizer="adamw-8bit"')
    # Each of these keeps one more tensor for each weight.
    for option in ("amsgrad", "centered", *(("momentum",) if name == "rmsprop" else ())):
        if options.get(option):
            raise Error(f"this trainer's {kind.__name__} has {option}, whose state is not estimated; {TO_REHEARSE}")
    if name == "adamw" and options.get("fused"):
        return "adamw-fused"
    return "sgd-momentum" if name == "sgd" and options.get("momentum") else name


def _samples_on_card(trainer: Any, eval_sets: list[Any]) -> int:
    """Those whose logits `evaluation_loop` in transformers/trainer.py holds at once. 1 stands for a single batch."""
    arguments = trainer.args
    generates = getattr(arguments, "predict_with_generate", False)
    if generates or getattr(arguments, "batch_eval_metrics", False) or arguments.eval_accumulation_steps == 1:
        return 1
    limits = [max(map(len, eval_sets))] if all(hasattr(data, "__len__") for data in eval_sets) else []
    if arguments.eval_accumulation_steps:
        limits.append(arguments.eval_accumulation_steps * arguments.eval_batch_size * arguments.world_size)
    if not limits:
        raise Error("compute_metrics gathers the logits of a stream; give its length as eval_samples=")
    return max(1, math.ceil(min(limits) * _share_kept(trainer)))


def _share_kept(trainer: Any) -> float:
    """How much of a language model's logits `preprocess_logits_for_metrics` returns, as one call on zeros shows."""
    if trainer.preprocess_logits_for_metrics is None:
        return 1
    model, torch = unwrapped(trainer.model), sys.modules["torch"]
    if model.get_output_embeddings() is None:
        return 0  # Another head's are small either way.
    logits = torch.zeros(2, 8, model.config.get_text_config().vocab_size)
    outputs = (logits, torch.zeros(2, 8, 1)) if model.config.is_encoder_decoder else logits
    try:
        kept = trainer.preprocess_logits_for_metrics(outputs, torch.zeros(2, 8, dtype=torch.long))
    except Exception as error:
        problem = f"preprocess_logits_for_metrics could not be tried ({error!r})"
        raise Error(f"{problem}; give eval_samples=1 if it keeps little, or else the set's size") from error
    parts = kept if isinstance(kept, (tuple, list)) else [kept]
    return float(sum(getattr(part, "nbytes", 0) for part in parts) / logits.nbytes)
