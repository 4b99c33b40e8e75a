"""How large the batches of a `Trainer` are, as its data sets show."""

from __future__ import annotations

from typing import Any, NamedTuple

PADDING_MODULES = ("transformers.data.data_collator", "trl.trainer.sft_trainer")
# Reading more rows one by one would keep the user waiting.
MOST_ROWS = 50_000
# Each image is decoded as it is read. If so many are alike, the data set resizes them.
MOST_IMAGES = 32


class Lengths(NamedTuple):
    """The longest of each. Only an encoder-decoder's labels differ from its inputs."""

    inputs: int
    labels: int


def lengths(collator: Any, data_sets: list[Any]) -> Lengths | None:
    """None if they cannot be read."""
    padding = getattr(collator, "padding", None)
    if not _keeps_rows(collator) or getattr(padding, "value", padding) == "max_length":
        return None
    if not all(0 < _count(rows) <= MOST_ROWS for rows in data_sets):
        return None
    try:
        each = [_lengths_of(rows[index]) for rows in data_sets for index in range(len(rows))]
    except (KeyError, TypeError):
        return None
    multiple = getattr(collator, "pad_to_multiple_of", None) or 1
    return Lengths(*(-(-max(column) // multiple) * multiple for column in zip(*each))) if each else None


def image_size(collator: Any, data_sets: list[Any]) -> tuple[int, ...] | None:
    """None if it cannot be read, or varies."""
    if not _keeps_rows(collator) or not all(map(_count, data_sets)):
        return None
    spread = ((rows, index) for rows in data_sets for index in range(0, len(rows), -(-len(rows) // MOST_IMAGES)))
    try:
        sizes = {tuple(rows[index]["pixel_values"].shape[-2:]) for rows, index in spread}
    except (AttributeError, KeyError, TypeError):
        return None
    return sizes.pop() if len(sizes) == 1 else None


def _keeps_rows(collator: Any) -> bool:
    """Any other collator may tokenize, resize, or join rows."""
    return collator.__module__ in PADDING_MODULES and "Flattening" not in type(collator).__name__


def _count(rows: Any) -> int:
    return len(rows) if hasattr(rows, "__len__") else 0


def _lengths_of(row: Any) -> Lengths:
    """A class or a score is no sequence."""
    labels = row["labels"] if "labels" in row else None
    is_sequence = isinstance(labels, list) or getattr(labels, "ndim", 0) > 0
    return Lengths(len(row["input_ids"]), len(row["labels"]) if is_sequence else 0)
