"""Quantizes, freezes and adapts a network on the meta device, and then puts it on the card."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from .job import Job, Refusal, autocast_dtype, dtype_of, is_sharded, on_meta, torch, without_values


def prepare(model: Any, job: Job) -> Any:
    with on_meta():
        if job["quantize"]:
            quantize(model, job)
        if job["checkpointing"]:
            _checkpoint(model, job)
        tower = _tower_of(model) if job["freeze_tower"] else []
        if job["lora_rank"]:
            model = _adapt(model, job, tower)
        _choose_trained(model, job, tower)
        _cast(model, job)
        if job["sync_batchnorm"]:
            model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return model.train(job["mode"] == "train")


def quantize(model: Any, job: Job) -> None:
    """The linear layers that transformers would quantize become those of bitsandbytes."""
    layers = import_module("bitsandbytes").nn
    skipped = [*job["unquantized"]]
    if hasattr(model, "get_output_embeddings"):
        skipped += [*import_module("transformers.quantizers.base").get_keys_to_not_convert(model)]
        skipped += model._keep_in_fp32_modules or ()
    for name, layer in list(model.named_modules()):
        if type(layer) is torch.nn.Linear and not any(f".{part}." in f".{name}." for part in skipped):
            sizes = layer.in_features, layer.out_features, layer.bias is not None
            if job["quantize"] == "nf4":
                quantized = layers.Linear4bit(*sizes, dtype_of(job), job["double_quant"], "nf4")
            else:
                quantized = layers.Linear8bitLt(*sizes, has_fp16_weights=False)
            quantized.bias = layer.bias
            model.set_submodule(name, quantized)
    setattr(model, "is_loaded_in_4bit" if job["quantize"] == "nf4" else "is_loaded_in_8bit", True)


def _checkpoint(model: Any, job: Job) -> None:
    if hasattr(model, "set_grad_checkpointing"):
        return model.set_grad_checkpointing()  # type: ignore[no-any-return]
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": job["reentrant"]})
    # transformers does this itself only for a model whose main input is text.
    if job["reentrant"] and job["lora_rank"]:
        model.enable_input_require_grads()


def _tower_of(model: Any) -> list[str]:
    """The paths of all modules beside the language model and its head."""
    text = [
        name for name, part in model.named_modules() if part in (model.get_decoder(), model.get_output_embeddings())
    ]
    names = (name for name, _ in model.named_modules() if name)
    return [
        name
        for name in names
        if not any(f"{a}.".startswith(f"{b}.") for own in text for a, b in [(name, own), (own, name)])
    ]


def _adapt(model: Any, job: Job, tower: list[str]) -> Any:
    peft, targets = import_module("peft"), job["lora_targets"] or ["all-linear"]
    # A lone target may be an expression for whole paths.
    is_pattern = len(targets) == 1 and (targets == ["all-linear"] or re.search(r"[^\w.]", targets[0]))
    config = peft.LoraConfig(
        r=job["lora_rank"],
        target_modules=targets[0] if is_pattern else targets,
        lora_dropout=job["lora_dropout"],
        modules_to_save=job["modules_to_save"] or None,
        exclude_modules=tower or None,
    )
    names = linear_names(model)
    try:
        adapted = peft.get_peft_model(model, config)
    except ValueError as error:
        reason = str(error).split(". ")[0].splitlines()[0][:120]
        raise Refusal(f"is refused by peft ({reason}); the linear layers are {names}", "lora_targets") from None
    # peft passes over names that the model lacks. In a flag, such a name is more likely a slip.
    if not is_pattern and not job["trainer"]:
        paths = [f".{name}" for name, _ in adapted.named_modules()]
        for target in targets:
            if not any(path.endswith(f".{target}") for path in paths) and not config.target_parameters:
                raise Refusal(f"has {target!r}, which the model lacks; its linear layers are {names}", "lora_targets")
    return adapted


def linear_names(model: Any) -> str:
    paths = (name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear))
    # A layer in a list goes by the list's name too, as `to_out.0` does.
    return ", ".join(sorted({re.sub(r".*\.(?=\D)", "", path) for path in paths}))


def _choose_trained(model: Any, job: Job, tower: list[str]) -> None:
    frozen = set(tower)
    for path, weight in model.named_parameters():
        name = re.sub(r"^base_model\.model\.", "", path)
        if job["train_only"] and "lora_" not in name and weight.is_floating_point():
            weight.requires_grad_(any(re.match(pattern, name) for pattern in job["train_only"]))
        if name.rpartition(".")[0] in frozen:
            weight.requires_grad_(False)


def _cast(model: Any, job: Job) -> None:
    half = autocast_dtype(job) or dtype_of(job)
    # accelerate upcasts what FSDP trains under mixed precision.
    upcasts_trained = job["upcast_trained"] or is_sharded(job) and job["trainer"] and autocast_dtype(job)
    for name, weight in model.named_parameters():
        if type(weight) is not torch.nn.Parameter:
            continue
        if job["half_adapters"] and weight.requires_grad:
            weight.data = weight.data.to(half)
        elif (
            job["upcast"] or upcasts_trained and weight.requires_grad or any(part in name for part in job["fp32_names"])
        ):
            weight.data = weight.data.float()


def counts(*models: Any) -> dict[str, int]:
    """Only right on the meta device, where a quantized weight still has its shape."""
    weights = [weight for model in models for weight in model.parameters()]
    return {
        "params": sum(weight.numel() for weight in weights),
        "trainable_params": sum(weight.numel() for weight in weights if weight.requires_grad),
    }


def to_card(module: Any, moved: dict[int, tuple[Any, Any]] | None = None) -> None:
    """Allocate in the order of `module.cuda()`, keeping tied weights tied."""
    moved = {} if moved is None else moved
    for child in module.children():
        to_card(child, moved)
    for slots in (module._parameters, module._buffers):
        for name, tensor in slots.items():
            if tensor is None or tensor.is_cuda:
                continue
            if id(tensor) not in moved:
                moved[id(tensor)] = (tensor, _on_card(tensor, module, is_parameter=slots is module._parameters))
            slots[name] = moved[id(tensor)][1]


def _on_card(tensor: Any, module: Any, is_parameter: bool) -> Any:
    kind = type(tensor)
    if kind.__name__ == "Params4bit":
        plain = torch.empty(tensor.shape, dtype=module.compute_dtype)
        options = {"compress_statistics": tensor.compress_statistics, "quant_type": "nf4", "module": module}
        return kind(plain, False, **options).to("cuda")
    if kind.__name__ == "Int8Params":
        return kind(torch.empty(tensor.shape, dtype=torch.float16), False, has_fp16_weights=False).to("cuda")
    with without_values():
        new = torch.empty_like(tensor, device="cuda")
        if not new.is_floating_point():
            new.zero_()  # On a real card, stray positions would be out of their table's range.
        return torch.nn.Parameter(new, tensor.requires_grad) if is_parameter else new


def _warm_up(model: Any) -> None:
    """With a `device_map`, `from_pretrained` first takes one segment for all the weights."""
    bytes_each = {"Params4bit": 0.5, "Int8Params": 1}
    own = [weight for name, weight in model.named_parameters() if "lora_" not in name]
    size = sum(weight.numel() * bytes_each.get(type(weight).__name__, weight.element_size()) for weight in own)
    torch.empty(int(size), dtype=torch.uint8, device="cuda")


def place(model: Any, job: Job, is_trained: bool = True) -> Any:
    """Put rank 0's part of the model on the card. The other ranks are imaginary."""
    if (job["gpus"] > 1 or is_sharded(job)) and not torch.distributed.is_initialized():
        store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
        torch.distributed.init_process_group("fake", rank=0, world_size=job["gpus"], store=store)
    if is_sharded(job):
        return _shard(model, job)
    if job["trainer"] not in (None, "transformers"):
        _warm_up(model)
    to_card(model)
    if job["gpus"] > 1 and is_trained:
        # A tower or a pooler may get no gradients, and DDP would wait for them.
        has_unused = job["head"] == "none" or hasattr(getattr(model, "config", None), "vision_config")
        options = {"init_sync": False, "find_unused_parameters": has_unused}
        model = torch.nn.parallel.DistributedDataParallel(model, **options)
        hooks = import_module("torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks")
        model.register_comm_hook(None, hooks.noop_hook)
    return model


def _shard(model: Any, job: Job) -> Any:
    layers = getattr(model, "_no_split_modules", None)
    if not layers:
        raise Refusal("shards layer by layer, and this model does not say what its layers are; use ddp", "parallel")
    fsdp, half = import_module("torch.distributed.fsdp"), autocast_dtype(job)
    options = {
        "mesh": torch.distributed.device_mesh.init_device_mesh("cuda", (job["gpus"],)),
        "mp_policy": fsdp.MixedPrecisionPolicy(half, torch.float32) if half else fsdp.MixedPrecisionPolicy(),
        **({"reshard_after_forward": False} if job["keep_gathered"] else {}),
    }
    # A layer within a layer is sharded first.
    for block in reversed([part for part in model.modules() if type(part).__name__ in layers]):
        fsdp.fully_shard(block, **options)
    return fsdp.fully_shard(model, **options).to_empty(device="cuda")
