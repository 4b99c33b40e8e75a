"""Finds the longest rows of a Hugging Face data set from its Arrow table, which takes no time even for millions."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Sequence


def lengths(dataset: Any) -> Any:
    """An array with a row for each column of text or tokens. None unless the table alone tells the samples' sizes."""
    is_table = getattr(sys.modules.get("datasets"), "Dataset", None) in type(dataset).__mro__
    if not is_table or dataset.format["type"] == "custom":
        return None
    from importlib import import_module

    numpy, compute, types = map(import_module, ("numpy", "pyarrow.compute", "pyarrow.types"))
    names = dataset.format["columns"] or dataset.column_names
    # Beside the tokens, the text that they were made from does not count.
    has_tokens = any(name.endswith("_ids") for name in names)
    found = []
    for name in names:
        column = dataset.data.column(name)
        kind = column.type
        is_list = types.is_list(kind) or types.is_large_list(kind)
        if is_list and types.is_primitive(kind.value_type):
            found.append(compute.list_value_length(column))
        elif types.is_string(kind) or types.is_large_string(kind):
            found += [] if has_tokens else [compute.binary_length(column)]
        elif not types.is_primitive(kind) and not (has_tokens and "bytes" not in str(kind) and "struct" in str(kind)):
            return None  # Images, sound or nested arrays.
    if not found:
        return None
    table = numpy.stack([column.fill_null(0).to_numpy() for column in found])
    return table if dataset._indices is None else table[:, dataset._indices.column(0).to_numpy()]


def vary(lengths: Any) -> bool:
    return bool((lengths.max(axis=1) != lengths.min(axis=1)).any())


def any_mix(lengths: Any, indices: Sequence[int], count: int) -> list[int]:
    """The longest row of each column, and then the largest rows."""
    among = lengths if isinstance(indices, range) else lengths[:, indices]
    largest = (-among.sum(axis=0)).argsort()[:count]
    ranked = dict.fromkeys([largest[0], *among.argmax(axis=1), *largest])
    return [indices[place] for place in ranked][:count]


def largest(lengths: Any, batches: Iterable[list[int]]) -> list[int]:
    """Of batches as they come, the one that is largest when padded."""
    return max(batches, key=lambda batch: len(batch) * int(lengths[:, batch].max(axis=1).sum()))
