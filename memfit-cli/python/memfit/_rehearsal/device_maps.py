"""Follows the automatic device maps of accelerate, transformers and diffusers.

They see the named card's memory, and send the weights that it has no room for to the host. The real job's host is not
this machine, so it is taken to have room for them. `host` says how much that is.
"""

from __future__ import annotations

import sys

from .._imports import after_import
from .._wrapping import arguments, wrap
from . import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

AMPLE = 1 << 50
# Several cards grow by at least this factor at a time, until the weights fit.
LEAST_GROWTH = 1.02
MOST_TRIES = 64

# The bytes that each model's latest map left off the cards.
_offloaded: dict[object, int] = {}


def install() -> None:
    after_import("accelerate.utils.modeling", _accelerate)
    after_import("transformers.integrations.accelerate", _follow_models)
    after_import("diffusers.pipelines.pipeline_loading_utils", _follow_pipelines)
    if settings.OFFLOADS_NOTHING:
        after_import("transformers.modeling_utils", _warm_up_as_on_a_larger_card)


def offloaded_bytes() -> int:
    return sum(_offloaded.values())


def _accelerate(module: Any) -> None:
    def with_ample_ram(measure: Any) -> Any:
        def get_max_memory(max_memory: Any = None) -> Any:
            room = measure(max_memory)
            return {**room, "cpu": AMPLE} if max_memory is None and "cpu" in room else room

        return get_max_memory

    wrap(module, "get_max_memory", with_ample_ram)
    _follow_models(module)


def _follow_models(module: Any) -> None:
    def following(infer: Any) -> Any:
        def infer_map(*args: Any, **kwargs: Any) -> Any:
            given = arguments(infer, args, kwargs)
            model, sizes = given["model"], _sizes(given["model"], given.get("dtype"))

            def attempt(room: Any) -> tuple[Any, int]:
                places = infer(**{**given, "max_memory": room})
                away = tuple(f"{name}." if name else "" for name, place in places.items() if place in ("cpu", "disk"))
                return places, sum(size for name, size in sizes.items() if f"{name}.".startswith(away))

            room = sys.modules["accelerate.utils.modeling"].get_max_memory(given.get("max_memory"))
            # A model that is loaded again, as for each trial of a sweep, counts once.
            return _place((type(model), sum(sizes.values())), attempt, room)

        return infer_map

    wrap(module, "infer_auto_device_map", following)


def _follow_pipelines(module: Any) -> None:
    def following(assign: Any) -> Any:
        def assign_components(module_sizes: Any, device_memory: Any, *args: Any, **kwargs: Any) -> Any:
            def attempt(room: Any) -> tuple[Any, int]:
                places = assign(module_sizes, room, *args, **kwargs)
                placed = {name for place, names in places.items() if place != "cpu" for name in names}
                return places, int(sum(size for name, size in module_sizes.items() if name not in placed))

            return _place(tuple(module_sizes.items()), attempt, device_memory)

        return assign_components

    wrap(module, "_assign_components_to_devices", following)


def _sizes(model: Any, dtype: Any) -> dict[str, int]:
    """The bytes of each tensor on the host, where nothing is quantized."""
    tied, itemsize = getattr(model, "all_tied_weights_keys", None) or (), getattr(dtype, "itemsize", None)
    return {
        name: tensor.numel() * (itemsize if itemsize and tensor.is_floating_point() else tensor.element_size())
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if name not in tied
    }


def _place(model: object, attempt: Callable[[Any], tuple[Any, int]], room: dict[Any, Any]) -> Any:
    """The map. To offload nothing, the cards grow together and no more than they must, so that all of them are used."""
    cards = [device for device in room if isinstance(device, int)]
    places, offloaded = attempt(dict(room))
    for _ in range(MOST_TRIES if settings.OFFLOADS_NOTHING and cards else 0):
        if not offloaded:
            break
        total = max(sum(room[card] for card in cards), 1)
        # What is offloaded would shrink if it is to be quantized, so each try makes up for only a part of it.
        growth = max(1 + offloaded / total / 4, LEAST_GROWTH)
        room = {**room, **{card: int(max(room[card], 1) * growth) if cards[1:] else AMPLE for card in cards}}
        places, offloaded = attempt(dict(room))
    if cards:
        _offloaded[model] = offloaded
    return places


def _warm_up_as_on_a_larger_card(module: Any) -> None:
    """transformers reserves one block for all the weights, but no more than the card has."""

    def in_full(warm_up: Any) -> Any:
        def warm_up_in_full(*args: Any, **kwargs: Any) -> Any:
            cuda = sys.modules["torch"].cuda
            measure, cuda.mem_get_info = cuda.mem_get_info, lambda device=None: (AMPLE, AMPLE)
            try:
                return warm_up(*args, **kwargs)
            finally:
                cuda.mem_get_info = measure

        return warm_up_in_full

    wrap(module, "caching_allocator_warmup", in_full)
