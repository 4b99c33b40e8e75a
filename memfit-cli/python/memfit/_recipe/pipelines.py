"""diffusers' pipelines: generation as `pipeline(prompt)` runs it, and training as diffusers' example scripts do.

Each pipeline calls its text encoders and its denoiser in a way of its own. So training first runs the pipeline as far
as the denoiser, and then repeats the calls that it saw.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
from importlib import import_module
from pathlib import Path
from typing import Any, Iterator

from . import weights
from .job import Job, Refusal, autocast, autocast_dtype, dtype_of, on_meta, torch
from .loops import optimize
from .models import Source
from .trace import Marks, tensors_in

ATTENTION_LAYERS = ["to_k", "to_q", "to_v", "to_out.0"]
# The second step has all that any later one has.
DENOISING_STEPS = 2
CLIP_TOKENS = 77


class _Tokenizer:
    """Stands in for a tokenizer, whose files a folder of configs lacks. Every prompt is as long as it may be."""

    added_tokens_encoder: dict[str, int] = {}
    padding_side = "right"

    def __init__(self, settings: dict[str, Any]) -> None:
        self.model_max_length = min(int(settings.get("model_max_length", CLIP_TOKENS)), 512)

    def __call__(self, text: Any = None, max_length: int | None = None, **_: Any) -> Any:
        shape = 1 if isinstance(text, str) else len(text), max_length or self.model_max_length
        tokens = {"input_ids": torch.full(shape, 5), "attention_mask": torch.ones(shape, dtype=torch.long)}
        return import_module("transformers").BatchEncoding(tokens)

    def tokenize(self, text: str) -> list[str]:
        return []

    def batch_decode(self, tokens: Any) -> list[str]:
        return []

    def apply_chat_template(self, *_: Any, **__: Any) -> str:
        return "a photo"


def _component(source: Source, name: str, library: str | None, class_name: str | None) -> Any:
    # A safety checker is small, and most people turn it off.
    if library is None or class_name is None or name in ("safety_checker", "feature_extractor"):
        return None
    if name.startswith("tokenizer"):
        return _Tokenizer(source.read(f"{name}/tokenizer_config.json"))
    if library not in ("diffusers", "transformers"):
        raise Refusal(f"the pipeline's {name} is code of its own, from {library!r}; rehearse a script that loads it")
    kind = getattr(import_module(library), class_name, None)
    if kind is None:
        raise Refusal(f"{library} {import_module(library).__version__} has no {class_name}; upgrade it")
    is_network = issubclass(kind, torch.nn.Module)
    file = f"{name}/config.json" if is_network else f"{name}/scheduler_config.json"
    if not source.read(file):
        raise Refusal(f"the pipeline has no {file}; copy it from the model's repository")
    if not is_network:
        return kind.from_config(source.read(file))
    with on_meta():
        if library == "diffusers":
            return kind.from_config(source.read(file))
        return kind._from_config(kind.config_class.from_pretrained(Path(source.place, name)))


def build(source: Source) -> Any:
    """The pipeline on the meta device."""
    diffusers = import_module("diffusers")
    index = source.read("model_index.json")
    kind = getattr(diffusers, str(index.get("_class_name")), None)
    if not (isinstance(kind, type) and issubclass(kind, diffusers.DiffusionPipeline)):
        raise Refusal(f"diffusers {diffusers.__version__} has no pipeline {index.get('_class_name')!r}; upgrade it")
    takes = set(inspect.signature(kind.__call__).parameters)
    if not {"prompt", "height", "width"} <= takes or takes & {"mask_image", "strength"} or "controlnet" in index:
        raise Refusal(f"{kind.__name__} does not make images from text alone; rehearse a script that runs it")
    arguments = {}
    parameters = inspect.signature(kind).parameters
    for name, parameter in parameters.items():
        if isinstance(index.get(name), list) and len(index[name]) == 2:
            arguments[name] = _component(source, name, *index[name])
        elif name in index or parameter.default is parameter.empty:
            arguments[name] = index.get(name)
    if "requires_safety_checker" in parameters:
        arguments["requires_safety_checker"] = False
    pipeline = kind(**arguments)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def networks_of(pipeline: Any) -> dict[str, Any]:
    return {name: part for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}


def denoiser_of(pipeline: Any) -> Any:
    networks = networks_of(pipeline)
    if "vae" not in networks or not networks.keys() & {"unet", "transformer"}:
        raise Refusal("the pipeline has no VAE, or no UNet or transformer; rehearse a script that runs it")
    return networks.get("transformer", networks.get("unet"))


def usual_image(pipeline: Any) -> list[int]:
    latent = getattr(pipeline, "default_sample_size", None) or denoiser_of(pipeline).config.get("sample_size")
    return [latent * pipeline.vae_scale_factor if isinstance(latent, int) else 1024] * 2


def prepare(pipeline: Any, job: Job) -> None:
    """Casts, freezes and adapts the pipeline's networks."""
    denoiser, trains = denoiser_of(pipeline), job["mode"] == "train"
    # Under mixed precision, the scripts keep all that is frozen in 16 bits.
    half = autocast_dtype(job) or dtype_of(job)
    for network in networks_of(pipeline).values():
        torch.nn.Module.to(network.eval().requires_grad_(False), half)
    # SDXL's VAE overflows in fp16. Its pipeline upcasts it by itself, and its scripts keep it in fp32 in any case.
    if trains and hasattr(pipeline, "upcast_vae") and pipeline.vae.config.get("force_upcast"):
        torch.nn.Module.float(pipeline.vae)
    if job["vae_slicing"]:
        pipeline.vae.enable_slicing()
    if job["vae_tiling"]:
        pipeline.vae.enable_tiling()
    with on_meta():
        if job["quantize"]:
            weights.quantize(denoiser, {**job, "precision": job["precision"].replace("amp-", "")})
        if job["lora_rank"]:
            _adapt(denoiser, job, half)
        elif trains:
            torch.nn.Module.to(denoiser, dtype_of(job)).requires_grad_(True)
    if job["checkpointing"]:
        denoiser.enable_gradient_checkpointing()
    denoiser.train(trains)


def _adapt(denoiser: Any, job: Job, half: Any) -> None:
    targets = job["lora_targets"] or ATTENTION_LAYERS
    names = weights.linear_names(denoiser)
    config = import_module("peft").LoraConfig(
        r=job["lora_rank"],
        target_modules="all-linear" if targets == ["all-linear"] else targets,
        lora_dropout=job["lora_dropout"],
    )
    try:
        denoiser.add_adapter(config)
    except ValueError:
        raise Refusal(f"finds no layer; the denoiser's linear layers are {names}", "lora_targets") from None
    # The scripts upcast the adapters only for fp16, whose gradients cannot be unscaled.
    for weight in denoiser.parameters():
        if weight.requires_grad:
            weight.data = weight.data.to(torch.float32 if half == torch.float16 else half)


def _off_card(network: Any) -> None:
    for module in network.modules():
        for slots in (module._parameters, module._buffers):
            for name, tensor in slots.items():
                if tensor is not None and tensor.is_cuda:
                    away = torch.empty_like(tensor, device="meta")
                    slots[name] = torch.nn.Parameter(away, False) if slots is module._parameters else away


@contextlib.contextmanager
def _on_card(network: Any, marks: Marks) -> Iterator[None]:
    """Brings a network to the card for a while, unless it is there."""
    is_away = next(network.parameters()).is_meta
    if is_away:
        marks.making("weights")
        weights.to_card(network)
        marks.making(None)
    yield
    if is_away:
        _off_card(network)


def _take_turns(pipeline: Any, marks: Marks) -> None:
    """`enable_model_cpu_offload`: a network comes to the card when it is called, and the one before it leaves."""
    hooks = import_module("accelerate.hooks")

    class Turn(hooks.ModelHook):  # type: ignore[misc, name-defined]
        execution_device = torch.device("cuda")

        def pre_forward(self, module: Any, *args: Any, **kwargs: Any) -> Any:
            if next(module.parameters()).is_meta:
                for network in networks_of(pipeline).values():
                    _off_card(network)
                marks.making("weights")
                weights.to_card(module)
                marks.making(None)
            return args, kwargs

    for network in networks_of(pipeline).values():
        hooks.add_hook_to_module(network, Turn())


def _call(pipeline: Any, job: Job, **options: Any) -> None:
    takes = inspect.signature(pipeline.__call__).parameters
    height, width = job["image"]
    # One frame is all that an image needs, and the latents of a video would be far larger.
    if "num_frames" in takes:
        raise Refusal(f"{type(pipeline).__name__} makes video; rehearse a script that runs it")
    options = {name: value for name, value in options.items() if name in takes}
    try:
        pipeline(prompt=["a photo"] * job["batch"], height=height, width=width, output_type="pt", **options)
    except ValueError as error:
        if "divisible" in str(error):
            raise Refusal(f"is refused by the pipeline: {error}", "image") from None
        raise


def generate(pipeline: Any, job: Job, marks: Marks) -> None:
    if job["offload_models"]:
        _take_turns(pipeline, marks)
    else:
        for network in networks_of(pipeline).values():
            weights.to_card(network)
    marks.step()
    marks.phase("encoding")
    denoiser_of(pipeline).register_forward_pre_hook(lambda *_: marks.phase("denoising"))
    decode = pipeline.vae.decode

    def decode_in_its_phase(*args: Any, **kwargs: Any) -> Any:
        marks.phase("vae")
        return decode(*args, **kwargs)

    pipeline.vae.decode = decode_in_its_phase
    _call(pipeline, job, num_inference_steps=DENOISING_STEPS)


class _Reached(Exception):
    """The pipeline has got as far as its denoiser."""


def calls_in_a_step(pipeline: Any, job: Job) -> dict[str, Any]:
    """The arguments of each text encoder, and last of the denoiser, without guidance. The tensors are on the host."""
    calls: dict[str, Any] = {}
    denoiser = denoiser_of(pipeline)

    def keep(tensor: Any) -> Any:
        return torch.empty_like(tensor, device="meta") if tensor.is_floating_point() else tensor.cpu()

    def listen(name: str) -> Any:
        def hook(network: Any, args: Any, kwargs: Any) -> None:
            calls.setdefault(name, _map(keep, (args, kwargs)))
            if network is denoiser:
                raise _Reached

        return networks_of(pipeline)[name].register_forward_pre_hook(hook, with_kwargs=True)

    listeners = [listen(name) for name in networks_of(pipeline)]
    _take_turns(pipeline, Marks())
    with contextlib.suppress(_Reached):
        _call(pipeline, job, guidance_scale=1.0, true_cfg_scale=1.0)
    for listener in listeners:
        listener.remove()
    for network in networks_of(pipeline).values():
        import_module("accelerate.hooks").remove_hook_from_module(network)
        _off_card(network)
    return calls


def _map(change: Any, value: Any) -> Any:
    return import_module("torch.utils._pytree").tree_map_only(torch.Tensor, change, value)


def _again(network: Any, call: Any) -> Any:
    args, kwargs = _map(lambda kept: torch.empty_like(kept, device="cuda") if kept.is_meta else kept.cuda(), call)
    return network(*args, **kwargs)


def train(pipeline: Any, calls: dict[str, Any], job: Job, marks: Marks) -> None:
    networks, vae = networks_of(pipeline), pipeline.vae
    *encoders, denoiser_name = calls

    def images() -> Any:
        marks.phase("vae")
        marks.making("inputs")
        pixels = torch.empty(job["batch"], 3, *job["image"], device="cuda")
        marks.making(None)
        return pixels

    def encode(pixels: Any) -> Any:
        with _on_card(vae, marks):
            # A VAE for video takes an image as one frame.
            is_for_video = any(isinstance(layer, torch.nn.Conv3d) for layer in vae.modules())
            vae.encode((pixels[:, :, None] if is_for_video else pixels).to(vae.dtype))
        marks.phase("encoding")
        for name in encoders:
            with _on_card(networks[name], marks):
                _again(networks[name], calls[name])

    if job["cache_latents"]:
        encode(images())
        marks.phase("load")
    denoiser = weights.place(networks[denoiser_name], job)
    if not job["cache_latents"] and not job["offload_models"]:
        for name in ["vae", *encoders]:
            weights.to_card(networks[name])

    # accelerate's loader is one batch ahead, and puts each batch on the card.
    batches = collections.deque([] if job["cache_latents"] else [images()], maxlen=2)

    def micro_batch() -> None:
        if not job["cache_latents"]:
            batches.append(images())
            encode(batches[0])
            marks.phase("forward")
        # accelerate autocasts the denoiser in any 16-bit run.
        with autocast({**job, "autocast": job["precision"]}):
            prediction = next(tensors_in(_again(denoiser, calls[denoiser_name]))).float()
        loss = torch.nn.functional.mse_loss(prediction, torch.empty_like(prediction))
        marks.phase("backward")
        loss.backward()

    optimize(denoiser, job, marks, micro_batch)
