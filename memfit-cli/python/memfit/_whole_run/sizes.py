"""The size of a sample or a batch, whatever it is made of."""

from __future__ import annotations

import math
from collections import UserDict

from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Iterator

    # The length of each axis, by the path to its field and its number.
    Sizes = dict[tuple[Any, ...], int]

# The elements and characters of all fields together.
TOTAL = ("total",)
# A longer list holds things of one kind, and not fields.
MOST_FIELDS = 8
MOST_PARTS, MOST_DEPTH = 4096, 5


def of(value: Any, are_numbers_sizes: bool = False) -> Sizes:
    found: Sizes = {}
    with course.torch._C.DisableTorchFunction():
        found[TOTAL] = _measure(value, (), found, are_numbers_sizes, iter(range(MOST_PARTS)))
    return found


def raise_to(largest: Sizes, sizes: Sizes) -> bool:
    """Make `largest` at least `sizes` in every axis. True if it was not."""
    larger = {axis: length for axis, length in sizes.items() if length > largest.get(axis, 0)}
    largest.update(larger)
    return bool(larger)


def _measure(value: Any, path: tuple[Any, ...], found: Sizes, are_numbers_sizes: bool, visits: Iterator[int]) -> int:
    shape = _shape(value, are_numbers_sizes)
    if shape is not None:
        for axis, length in enumerate(shape):
            found[(*path, axis)] = max(found.get((*path, axis), 0), length)
        return math.prod(shape)
    fields: Iterable[tuple[Any, Any]] = ()
    if len(path) >= MOST_DEPTH or callable(value):
        return 0
    if isinstance(value, (list, tuple)) and len(value) <= MOST_FIELDS and (isinstance(value, tuple) or not path):
        fields = enumerate(value)
    elif isinstance(value, (list, tuple)):
        found[(*path, 0)] = max(found.get((*path, 0), 0), len(value))
        fields = (("*", part) for part in value)
    elif isinstance(value, (dict, UserDict)):
        fields = value.items()
    else:
        fields = getattr(value, "__dict__", {}).items()
    parts = zip(visits, fields)
    return sum(_measure(part, (*path, name), found, are_numbers_sizes, visits) for _, (name, part) in parts)


def _shape(value: Any, are_numbers_sizes: bool) -> tuple[int, ...] | None:
    """None for what has to be looked into."""
    if value is None or isinstance(value, (int, float)):
        return (value,) if are_numbers_sizes and type(value) is int else ()
    if isinstance(value, (str, bytes)):
        return (len(value),)
    if isinstance(value, list) and value and isinstance(value[0], (int, float)):
        return (len(value),)
    if hasattr(type(value), "getbands"):  # An image of PIL's.
        return tuple(value.size)
    try:
        return tuple(map(int, value.shape)) if hasattr(type(value), "shape") else None
    except Exception:  # Such as a nested tensor.
        return ()
