"""Hooks the libraries that load pretrained models. One that lacks a name used here loads as it always does."""

from __future__ import annotations

import collections
import functools
import os
import sys

from ..._imports import after_import
from ..._wrapping import arguments, wrap
from . import hub, stand_ins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    after_import("transformers.modeling_utils", _transformers)
    after_import("diffusers.models.modeling_utils", _diffusers_models)
    after_import("diffusers.pipelines.pipeline_utils", _diffusers_pipelines)
    after_import("peft.utils.save_and_load", _peft)
    for name in ("base.modules.module", "models.Module"):
        after_import(f"sentence_transformers.{name}", _sentence_transformers)
    after_import("timm.models._builder", _timm)
    after_import("torchvision.models._api", _torchvision)


def _folder_without_weights(model: Any, options: dict[str, Any]) -> str | None:
    """A model's folder if it has no weights. For a name that is its snapshot, unless the hub can be asked."""
    from . import from_model

    library, subfolder = sys.modules["huggingface_hub"], options.get("subfolder") or ""
    if os.path.isdir(model):
        folder = os.path.join(model, subfolder)
    elif str(model) in hub.unreachable or options.get("local_files_only") or library.constants.HF_HUB_OFFLINE:
        place = {"cache_dir": options.get("cache_dir"), "revision": hub.revision_of(options)}
        config = library.try_to_load_from_cache(str(model), os.path.join(subfolder, "config.json"), **place)
        folder = os.path.dirname(config) if isinstance(config, str) else ""
    else:
        return None
    return folder if from_model.lacks_weights(folder) else None


def _transformers(module: Any) -> None:
    from . import from_model

    def or_placeholder(resolve: Any) -> Any:
        def resolve_files(*args: Any, **kwargs: Any) -> Any:
            given = arguments(resolve, args, kwargs)
            options = {**given, **(given.get("download_kwargs") or {})}
            model = given["pretrained_model_name_or_path"]
            try:
                files, index = resolve(*args, **kwargs)
            except OSError:
                if given.get("gguf_file") or not (folder := _folder_without_weights(model, options)):
                    raise
            else:
                is_missing = not all(map(stand_ins.is_on_disk, filter(None, files or ())))
                if not is_missing or not (folder := _folder_without_weights(model, options)):
                    return files, index
            return [from_model.placeholder(model, folder, given.get("variant"))], None

        return resolve_files

    def filling(load: Any) -> Any:
        def fill_and_load(*args: Any, **kwargs: Any) -> Any:
            given = arguments(load, args, kwargs)
            quantizer = getattr(given.get("load_config"), "hf_quantizer", given.get("hf_quantizer"))
            for path in filter(from_model.is_placeholder, given.get("checkpoint_files") or ()):
                from_model.fill(path, given["model"], quantizer)
            return load(*args, **kwargs)

        return fill_and_load

    def only_if_needed(convert: Any) -> Any:
        """After loading a `.bin`, a thread downloads the same weights as safetensors, for the next time."""
        return lambda *args, **kwargs: (
            None if kwargs.get("ignore_errors_during_conversion") else convert(*args, **kwargs)
        )

    wrap(module.PreTrainedModel, "from_pretrained", hub.without_downloads)
    wrap(module, "auto_conversion", only_if_needed)
    if wrap(module.PreTrainedModel, "_load_pretrained_model", filling):
        wrap(module, "_get_resolved_checkpoint_files", or_placeholder)


def _diffusers_models(module: Any) -> None:
    from . import from_model

    def unless_shards_are_missing(find: Any) -> Any:
        def find_index(*args: Any, **kwargs: Any) -> Any:
            given = arguments(find, args, kwargs)
            is_missing = _folder_without_weights(given["pretrained_model_name_or_path"], given)
            return None if is_missing else find(*args, **kwargs)

        return find_index

    def or_placeholder(find: Any) -> Any:
        def find_file(model: Any, **options: Any) -> Any:
            try:
                path = find(model, **options)
            except OSError:
                if not (folder := _folder_without_weights(model, options)):
                    raise
            else:
                if stand_ins.is_on_disk(path) or not (folder := _folder_without_weights(model, options)):
                    return path
            return from_model.placeholder(model, folder, options["weights_name"].split(".")[-2])

        return find_file

    def filling(load: Any) -> Any:
        def fill_and_load(*args: Any, **kwargs: Any) -> Any:
            given = arguments(load, args, kwargs)
            for path in filter(from_model.is_placeholder, given["resolved_model_file"]):
                from_model.fill(path, given["model"], given.get("hf_quantizer"))
                # The placeholder has been read already.
                given["state_dict"].clear()
                given["state_dict"].update(module.load_state_dict(path))
                given["loaded_keys"][:] = given["state_dict"]
            return load(*args, **kwargs)

        return fill_and_load

    wrap(module.ModelMixin, "from_pretrained", hub.without_downloads)
    if wrap(module.ModelMixin, "_load_pretrained_model", filling, if_it_takes="resolved_model_file"):
        wrap(module, "_get_model_file", or_placeholder)
        for name in ("_fetch_index_file", "_fetch_index_file_legacy"):
            wrap(module, name, unless_shards_are_missing)


def _diffusers_pipelines(module: Any) -> None:
    from . import from_model

    def with_missing_ones(identify: Any) -> Any:
        def identify_variants(folder: str, variant: str | None, config: Any) -> Any:
            parts = {name: os.path.join(folder, name) for name in config if variant}
            models = (name for name, path in parts.items() if os.path.isfile(os.path.join(path, "config.json")))
            missing = {name: variant for name in models if from_model.lacks_weights(parts[name])}
            return {**missing, **identify(folder, variant, config)}

        return identify_variants

    wrap(module.DiffusionPipeline, "from_pretrained", hub.without_downloads)
    wrap(module, "_identify_model_variants", with_missing_ones)


def _peft(module: Any) -> None:
    wrap(module, "load_peft_weights", hub.without_downloads)


def _sentence_transformers(module: Any) -> None:
    """Its layers on top of a transformer, such as `Dense`, have files of their own."""

    def or_as_built(load: Any) -> Any:
        def load_weights(*args: Any, **kwargs: Any) -> Any:
            given = arguments(load, args, kwargs)
            if given.get("model") is None or not _folder_without_weights(given["model_name_or_path"], given):
                return load(*args, **kwargs)
            stand_ins.announce(given["model_name_or_path"])
            return given["model"]

        return hub.without_downloads(load_weights)

    wrap(getattr(module, "Module", None), "load_torch_weights", or_as_built)


def _timm(module: Any) -> None:
    """The model is whole before its weights are loaded, so where there is no file to look at it stays as built."""

    def is_missing(config: Any, cache: Any) -> bool:
        source, place = module._resolve_pretrained_source(config)
        if source == "local-dir" and os.path.isdir(place):
            files = (os.path.join(place, name) for name in os.listdir(place) if name.endswith(stand_ins.SUFFIXES))
            return not any(map(stand_ins.is_on_disk, files))
        return source == "url" and not _is_in_torch_cache(place, cache)

    def or_as_built(load: Any) -> Any:
        def load_weights(*args: Any, **kwargs: Any) -> None:
            given = arguments(load, args, kwargs)
            config = given.get("pretrained_cfg") or getattr(given["model"], "pretrained_cfg", None) or {}
            try:
                if not is_missing(config, given.get("cache_dir")):
                    load(*args, **kwargs)
                    return
            except Exception as error:
                if not hub.is_unreachable(error):
                    raise
            stand_ins.announce(config.get("architecture") or type(given["model"]).__name__)

        return hub.without_downloads(load_weights)

    if hasattr(module, "_resolve_pretrained_source"):
        wrap(module, "load_pretrained", or_as_built)
        wrap(module, "load_custom_pretrained", or_as_built)


def _is_in_torch_cache(url: str, cache: Any) -> bool:
    from urllib.parse import urlparse

    cache = cache or os.path.join(sys.modules["torch"].hub.get_dir(), "checkpoints")
    return os.path.exists(os.path.join(cache, os.path.basename(urlparse(url).path)))


class _OwnState(collections.OrderedDict):  # type: ignore[type-arg]
    """Stands for the state of whichever model it is loaded into."""


def _torchvision(module: Any) -> None:
    """Its builders hand a download straight to the model. A script that asks for one may look inside, and gets it."""
    get_state, base = module.WeightsEnum.get_state_dict, sys.modules["torch"].nn.Module
    load_state = base.load_state_dict

    @functools.wraps(get_state)
    def get_state_dict(weights: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        # A quantized model's state is not just tensors.
        is_builder = caller.startswith("torchvision.models.") and ".quantization." not in caller
        if not is_builder or _is_in_torch_cache(weights.url, None):
            return get_state(weights, *args, **kwargs)
        stand_ins.announce(weights)
        return _OwnState()

    @functools.wraps(load_state)
    def load_state_dict(model: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(state_dict, _OwnState):
            state_dict = model.state_dict()
            state_dict.update({name: tensor.clone() for name, tensor in state_dict.items()})  # As a file takes RAM.
        return load_state(model, state_dict, *args, **kwargs)

    module.WeightsEnum.get_state_dict, base.load_state_dict = get_state_dict, load_state_dict
