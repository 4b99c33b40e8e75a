"""Runs a reference row's job in PyTorch. This is the definition of a job's fields.

`recipe.py ROW` runs one job and prints its figures, on any GPU. `measure.py` runs many on the null GPU.
"""

from __future__ import annotations

import contextlib
import json
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")
import_module("torch._dynamo")  # Older releases cannot first import it on the meta device.

Row = dict[str, Any]
Job = dict[str, Any]

MODELS = Path(__file__).parents[2] / "memfit-estimate/data/models.json"
DEFAULTS: Job = {
    "mode": "train", "batch": 1, "precision": "fp32", "optimizer": "adamw", "attention": None, "new_tokens": 64,
    "checkpointing": False, "accumulate": 1, "gpus": 1, "parallel": "ddp", "padded": False, "head": None,
    "seq": 1024, "image": None, "classes": None, "lora_rank": None, "lora_targets": [], "quantize": None,
    "sync_batchnorm": False, "expandable_segments": False, "loss": "full", "keep_outputs": False,
}  # fmt: skip
# Any other choice would be run as one of these, and give a wrong reference.
CHOICES: dict[str, tuple[str | None, ...]] = {
    "mode": ("train", "infer", "generate"),
    "precision": ("fp32", "bf16", "fp16", "amp-bf16", "amp-fp16"),
    "parallel": ("ddp", "fsdp"),
    "quantize": (None, "nf4"),
    "loss": ("full",),
}
OPTIMIZERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "adamw": ("torch.optim", "AdamW", {}),
    "adamw-fused": ("torch.optim", "AdamW", {"fused": True}),
    "adamw-8bit": ("bitsandbytes.optim", "AdamW8bit", {}),
    "sgd": ("torch.optim", "SGD", {"lr": 0.1}),
    "sgd-momentum": ("torch.optim", "SGD", {"lr": 0.1, "momentum": 0.9}),
    "rmsprop": ("torch.optim", "RMSprop", {}),
    "adagrad": ("torch.optim", "Adagrad", {}),
    "adafactor": ("torch.optim", "Adafactor", {}),
}
# By how the names of transformers' classes end.
HEADS = {
    "causal-lm": "ForCausalLM",
    "masked-lm": "ForMaskedLM",
    "seq2seq-lm": "ForSeq2SeqLM",
    "text-classification": "ForSequenceClassification",
    "question-answering": "ForQuestionAnswering",
    "image-classification": "ForImageClassification",
    "none": "",
}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
AUTOCAST = {"amp-bf16": torch.bfloat16, "amp-fp16": torch.float16}
STEPS = 3


def config_of(row: Row) -> dict[str, Any]:
    """The row's own config or its built-in model's, with the row's changes."""
    builtin = {entry["name"]: entry["config"] for entry in json.loads(MODELS.read_text())}
    if "config" not in row and row["model"] not in builtin:
        raise ValueError(f'{row["model"]} is not in {MODELS}; give the row a "config"')
    config: dict[str, Any] = row["config"] if "config" in row else builtin[row["model"]]
    return config | dict(row.get("override", {}))


def from_transformers(row: Row, job: Job, dtype: Any) -> Any:
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    fields = config_of(row)
    if job["head"] is None:
        name = fields.get("architectures", ["ForCausalLM"])[0].replace("ConditionalGeneration", "Seq2SeqLM")
        job["head"] = next((head for head, end in HEADS.items() if end and name.endswith(end)), "causal-lm")
    if job["classes"]:
        fields["num_labels"] = job["classes"]
    if job["head"] == "text-classification":
        fields.setdefault("pad_token_id", 0)  # A decoder finds its last token by it.
    config = transformers.AutoConfig.for_model(**fields)
    if (getattr(config, "pad_token_id", None) or 0) >= getattr(config, "vocab_size", 1):
        config.pad_token_id = 0  # A row has cut the vocabulary.
    builder = getattr(transformers, "AutoModel" + HEADS[job["head"]])
    model = builder.from_config(config, dtype=dtype, attn_implementation=job["attention"])
    if config.model_type == "t5" and fields.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))  # As loading does.
    return model


def to_nf4(model: Any, dtype: Any) -> None:
    """The linear layers that transformers would quantize become 4-bit NF4 with double quantization."""
    skipped = import_module("transformers.quantizers.base").get_keys_to_not_convert(model)
    is_converted = import_module("transformers.quantizers.quantizers_utils").should_convert_module
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear) and is_converted(name, skipped):
            sizes = layer.in_features, layer.out_features, layer.bias is not None
            quantized = import_module("bitsandbytes").nn.Linear4bit(*sizes, dtype, True, "nf4")
            quantized.bias = layer.bias
            model.set_submodule(name, quantized)
    model.is_loaded_in_4bit = True


def build(row: Row, job: Job) -> Any:
    """The model on the meta device."""
    dtype = DTYPES.get(job["precision"], torch.float32)
    with torch.device("meta"):
        if row["model"].startswith("torchvision:"):
            options = {"num_classes": job["classes"]} if job["classes"] else {}
            model = import_module("torchvision").models.get_model(row["model"].split(":")[1], **options).to(dtype)
        else:
            model = from_transformers(row, job, dtype)
        if job["quantize"]:
            to_nf4(model, dtype)
        if job["checkpointing"]:
            model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        if job["lora_rank"]:
            peft, targets = import_module("peft"), job["lora_targets"]
            targets = "all-linear" if targets in ([], ["all-linear"]) else targets
            model = peft.get_peft_model(model, peft.LoraConfig(r=job["lora_rank"], target_modules=targets))
        if job["sync_batchnorm"]:
            model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return model.train(job["mode"] == "train")


def to_device(module: Any, moved: dict[int, tuple[Any, Any]]) -> None:
    """Allocate in the order of `module.cuda()`, keeping tied weights tied."""
    for child in module.children():
        to_device(child, moved)
    for slots in (module._parameters, module._buffers):
        for name, tensor in slots.items():
            if tensor is None or not tensor.is_meta:
                continue
            if type(tensor).__name__ == "Params4bit":
                plain = torch.empty(tensor.shape, dtype=module.compute_dtype)
                quantized = type(tensor)(plain, False, compress_statistics=True, quant_type="nf4", module=module)
                moved[id(tensor)] = (tensor, quantized.to("cuda"))
            if id(tensor) not in moved:
                new = torch.empty_like(tensor, device="cuda")
                is_parameter = slots is module._parameters
                moved[id(tensor)] = (tensor, torch.nn.Parameter(new, tensor.requires_grad) if is_parameter else new)
            slots[name] = moved[id(tensor)][1]


def is_sharded(job: Job) -> bool:
    return bool(job["gpus"] > 1 and job["parallel"] == "fsdp")


def place(model: Any, job: Job) -> Any:
    """Put rank 0's part of the model on the device. The other ranks are imaginary."""
    if job["gpus"] > 1:
        store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
        torch.distributed.init_process_group("fake", rank=0, world_size=job["gpus"], store=store)
    if is_sharded(job):
        fsdp, amp = import_module("torch.distributed.fsdp"), AUTOCAST.get(job["precision"])
        # FSDP casts the gathered weights itself.
        policy = fsdp.MixedPrecisionPolicy(amp, torch.float32) if amp else fsdp.MixedPrecisionPolicy()
        mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (job["gpus"],))
        for block in [part for part in model.modules() if type(part).__name__ in model._no_split_modules]:
            fsdp.fully_shard(block, mesh=mesh, mp_policy=policy)
        return fsdp.fully_shard(model, mesh=mesh, mp_policy=policy).to_empty(device="cuda")
    to_device(model, {})
    if job["gpus"] > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
        hooks = import_module("torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks")
        model.register_comm_hook(None, hooks.noop_hook)
    return model


def batch(job: Job, dtype: Any) -> tuple[Any, dict[str, Any]]:
    """The inputs, and the targets by their names in transformers."""
    classes = torch.zeros(job["batch"], dtype=torch.long)
    if job["image"]:
        return torch.empty(job["batch"], 3, *job["image"], dtype=dtype).cuda(), {"labels": classes.cuda()}
    tokens = torch.full((job["batch"], job["seq"]), 5)
    targets = {
        "none": {},
        "text-classification": {"labels": classes},
        "question-answering": {"start_positions": classes, "end_positions": classes},
    }.get(job["head"], {"labels": tokens})
    return tokens.cuda(), {name: target.cuda() for name, target in targets.items()}


def padding(job: Job) -> dict[str, Any]:
    """In a padded batch, the last sequence is half as long as the others."""
    if not job["padded"]:
        return {}
    mask = torch.ones(job["batch"], job["seq"], dtype=torch.long)
    mask[-1, job["seq"] // 2 :] = 0
    return {"attention_mask": mask.cuda()}


def config_in(model: Any) -> Any:
    """None for torchvision's networks."""
    return getattr(getattr(model, "module", model), "config", None)


def autocast(job: Job) -> Any:
    dtype = None if is_sharded(job) else AUTOCAST.get(job["precision"])
    return torch.autocast("cuda", dtype) if dtype else contextlib.nullcontext()


def forward(model: Any, job: Job, inputs: Any, targets: dict[str, Any]) -> Any:
    """A training step's forward pass."""
    config = config_in(model)
    if config is None:
        return model(inputs)
    options = padding(job)
    # The Trainer turns the key-value cache off. A hand-written loop leaves it as the config has it.
    if hasattr(config, "use_cache") and not job["keep_outputs"]:
        options["use_cache"] = False
    return model(inputs, **targets, **options)


def loss_of(outputs: Any, job: Job, targets: dict[str, Any]) -> Any:
    if isinstance(outputs, torch.Tensor):
        return torch.nn.functional.cross_entropy(outputs, targets["labels"])
    if job["head"] == "none":
        return outputs.last_hidden_state.sum(1).sum(1).sum(0)
    return outputs.loss


def train(model: Any, job: Job) -> None:
    dtype = next(model.parameters()).dtype
    module, name, options = OPTIMIZERS[job["optimizer"]]
    optimizer = getattr(import_module(module), name)([p for p in model.parameters() if p.requires_grad], **options)
    for _ in range(STEPS):
        for _ in range(job["accumulate"]):
            inputs, targets = batch(job, dtype)
            with autocast(job):
                outputs = forward(model, job, inputs, targets)
                loss = loss_of(outputs, job, targets)
                # The Trainer keeps only the loss, and only until the backward pass has ended. In a hand-written
                # loop, both names hold their tensors until the next forward pass has ended and assigns them again.
                if not job["keep_outputs"]:
                    del outputs
            loss.backward()
            del inputs, targets
            if not job["keep_outputs"]:
                del loss
        optimizer.step()
        optimizer.zero_grad()


def run(model: Any, job: Job) -> None:
    reads_images = config_in(model) is None or job["head"] == "image-classification"
    if reads_images and not job["image"]:
        raise ValueError('this model reads images; give the job a size, such as "image": [224, 224]')
    if job["mode"] == "train":
        return train(model, job)
    inputs = batch(job, next(model.parameters()).dtype)[0]
    with torch.no_grad(), autocast(job):
        if job["mode"] == "infer":
            model(inputs, **({"decoder_input_ids": inputs} if job["head"] == "seq2seq-lm" else {}), **padding(job))
        else:
            greedy = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
            model.generate(inputs, max_new_tokens=job["new_tokens"], **greedy, **padding(job))


def job_of(row: Row) -> Job:
    job = DEFAULTS | {field: value for field, value in row["job"].items() if value is not None}
    for field, value in job.items():
        if field not in DEFAULTS or value not in CHOICES.get(field, (value,)):
            raise ValueError(f"cannot run a job with {field} = {json.dumps(value)}; add that to {__file__}")
    return job


def peaks(row: Row) -> dict[str, int]:
    job = job_of(row)
    if job["expandable_segments"]:
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    model = build(row, job)
    counts = {
        "params": sum(p.numel() for p in model.parameters()),
        "trainable_params": sum(p.numel() for p in model.parameters() if p.requires_grad),
    }
    run(place(model, job), job)
    return counts | {
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(peaks(json.loads(sys.argv[1]))))
