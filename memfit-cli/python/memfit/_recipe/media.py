"""Images and sound, as a model's own processor would hand them over."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any

from .job import Job, Refusal, torch
from .models import Source, config_in

SAMPLES_PER_SECOND = 16_000
NO_LIMIT = 1 << 40


def _saved(source: Source, part: str) -> dict[str, Any]:
    """The settings of a part of the processor. transformers 5 saves them all in one file."""
    return dict(source.read("processor_config.json").get(part) or source.read("preprocessor_config.json"))


def _image_processor(source: Source, config: Any) -> Any:
    auto = import_module("transformers.models.auto.image_processing_auto")
    if _saved(source, "image_processor"):
        return auto.AutoImageProcessor.from_pretrained(source.place, trust_remote_code=source.trust_remote_code)
    # A family with experts has the tower of the one without.
    families, name = import_module("transformers").CONFIG_MAPPING, config.model_type.replace("_moe", "")
    dense = families[name] if name in families else None
    classes = auto.IMAGE_PROCESSOR_MAPPING.get(type(config), None) or auto.IMAGE_PROCESSOR_MAPPING.get(dense, None)
    usable = [kind for kind in (classes.values() if isinstance(classes, dict) else classes or ()) if kind]
    if not usable:
        raise Refusal("needs the model's preprocessor_config.json; give the model's folder or hub id", "images")
    return _fitted_to_the_tower(usable[0](), config)


def _fitted_to_the_tower(processor: Any, config: Any) -> Any:
    """A processor's class has the defaults of one checkpoint. The config knows this one's sizes."""
    vision = config.vision_config
    known = {
        "patch_size": getattr(vision, "patch_size", None),
        "temporal_patch_size": getattr(vision, "temporal_patch_size", None),
        "merge_size": getattr(vision, "spatial_merge_size", None),
        "max_soft_tokens": getattr(config, "vision_soft_tokens_per_image", None),
    }
    for name, value in known.items():
        if isinstance(value, int) and hasattr(processor, name):
            setattr(processor, name, value)
    side = getattr(vision, "image_size", None)
    for name in ("size", "crop_size"):
        size: Any = getattr(processor, name, None)
        keys = [key for key in ("height", "width", "shortest_edge", "longest_edge") if size and size.get(key)]
        if hasattr(processor, "merge_size") and keys == ["shortest_edge", "longest_edge"]:
            size["longest_edge"] = NO_LIMIT  # These count pixels, and no limit needs the most.
        elif isinstance(side, int) and not getattr(processor, "do_image_splitting", False):
            for key in keys:
                size[key] = side
    return processor


def processed_image(source: Source, model: Any, size: list[int]) -> dict[str, Any]:
    """What a vision-language model reads of one image."""
    config = config_in(model)
    processor = _image_processor(source, config)
    options = {}
    # Pixtral's processor rounds to whole tokens, and its image processor alone only to patches.
    if getattr(config, "spatial_merge_size", None) and hasattr(processor, "patch_size"):
        options["patch_size"] = config.vision_config.patch_size * config.spatial_merge_size
    blank = import_module("PIL.Image").new("RGB", (size[1], size[0]))
    parts = processor([blank], return_tensors="pt", **options)
    return {name: torch.as_tensor(parts[name]) for name in inspect.signature(model.forward).parameters if name in parts}


def tokens_of(model: Any, image: dict[str, Any]) -> int:
    """How many tokens stand for that image. Only the tower knows, so it is run."""
    encode = getattr(model, "get_image_features", None) or model.base_model.get_image_features
    takes = inspect.signature(encode).parameters
    dtype = next(model.parameters()).dtype
    on_card = {name: part.to("cuda", dtype if part.is_floating_point() else None) for name, part in image.items()}
    with torch.no_grad():
        features = encode(**{name: part for name, part in on_card.items() if name in takes})
    features = getattr(features, "pooler_output", features)
    parts = features if isinstance(features, (list, tuple)) else [features]
    return sum(part.numel() // part.shape[-1] for part in parts)


def usual_image(source: Source, model: Any) -> list[int]:
    """The size that a model of images is made for. Where its processor takes a range, this is the largest."""
    config = config_in(model)
    if config is None:
        return list(getattr(model, "pretrained_cfg", {}).get("input_size", [224, 224])[-2:])
    side = getattr(getattr(config, "vision_config", config), "image_size", None)
    saved = _saved(source, "image_processor")
    for size in [saved.get("crop_size") if saved.get("do_center_crop") else None, saved.get("size"), side]:
        if isinstance(size, dict) and size.keys() & {"height", "shortest_edge"}:
            height = size.get("height") or size["shortest_edge"]
            return [height, size.get("width") or size.get("longest_edge") or height]
        if size and not isinstance(size, dict):
            return [size, size] if isinstance(size, int) else list(size)
    is_detector = type(model).__name__.endswith("ForObjectDetection")
    return [800, 1333] if is_detector else [224, 224]


def processed_sound(source: Source, model: Any, job: Job) -> dict[str, Any]:
    """What a model of speech reads of one clip."""
    config, auto = config_in(model), import_module("transformers.models.auto.feature_extraction_auto")
    if _saved(source, "feature_extractor"):
        extractor = auto.AutoFeatureExtractor.from_pretrained(source.place, trust_remote_code=source.trust_remote_code)
    else:
        sizes = {"feature_size": config.num_mel_bins} if hasattr(config, "num_mel_bins") else {}
        extractor = auto.FEATURE_EXTRACTOR_MAPPING[type(config)](**sizes)
    rate = getattr(extractor, "sampling_rate", SAMPLES_PER_SECOND)
    silence = torch.zeros(rate * job["audio_seconds"]).numpy()
    parts = extractor([silence], sampling_rate=rate, return_tensors="pt")
    return {model.main_input_name: parts[model.main_input_name]}
