"""The size of a sample or a batch, whatever it is made of."""

from __future__ import annotations

import math

from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The length of each axis, by the path to its field and its number.
    Sizes = dict[tuple[Any, ...], int]

# The elements and characters of all fields together.
TOTAL = ("total",)
# A longer list holds things of one kind, and not fields.
MOST_FIELDS = 8
MOST_PARTS, MOST_DEPTH = 512, 5


def of(value: Any, are_numbers_sizes: bool = False) -> Sizes:
    found: Sizes = {}
    with course.torch._C.DisableTorchFunction():
        found[TOTAL] = _measure(value, (), found, are_numbers_sizes)
    return found


def raise_to(largest: Sizes, sizes: Sizes) -> bool:
    """Make `largest` at least `sizes` in every axis. True if it was not."""
    larger = {axis: length for axis, length in sizes.items() if length > largest.get(axis, 0)}
    largest.update(larger)
    return bool(larger)


def _measure(value: Any, path: tuple[Any, ...], found: Sizes, are_numbers_sizes: bool) -> int:
    shape = _shape(value, are_numbers_sizes)
    if shape is not None:
        for axis, length in enumerate(shape):
            found[(*path, axis)] = max(found.get((*path, axis), 0), length)
        return math.prod(shape)
    if len(path) >= MOST_DEPTH:
        return 0
    if isinstance(value, (list, tuple)):
        if len(value) <= MOST_FIELDS and (isinstance(value, tuple) or not path):
            fields: Any = enumerate(value)
        else:
            found[(*path, 0)] = max(found.get((*path, 0), 0), len(value))
            fields = (("*", part) for part in value[:MOST_PARTS])
    elif callable(getattr(value, "items", None)) and not isinstance(value, (type, course.torch.nn.Module)):
        fields = list(value.items())[:MOST_PARTS]
    elif callable(getattr(type(value), "to_dict", None)) and hasattr(value, "num_nodes"):  # A graph of PyG's.
        fields = value.to_dict().items()
    else:
        fields = [] if callable(value) else getattr(value, "__dict__", {}).items()
    return sum(_measure(part, (*path, name), found, are_numbers_sizes) for name, part in fields)


def _shape(value: Any, are_numbers_sizes: bool) -> tuple[int, ...] | None:
    """None for what has to be looked into."""
    if value is None or isinstance(value, (int, float)):
        return (value,) if are_numbers_sizes and type(value) is int else ()
    if isinstance(value, (str, bytes)):
        return (len(value),)
    if isinstance(value, list) and value and isinstance(value[0], (int, float)):
        return (len(value),)
    try:
        # PIL calls it size.
        shape = value.size if hasattr(value, "getbands") else value.shape
        return tuple(map(int, shape))
    except Exception:
        return None
