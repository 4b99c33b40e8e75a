"""Reads reference rows from standard input, and prints each with its figures. It needs the null GPU.

The fields that a row already has say what is measured:

- `parameters`: the names and shapes of the parameters and of the buffers.
- `card_bytes`: `max_batch`, the largest batch that runs on such a card.
- No `job`, but a `config`: its `params`, and with a `seq`, the `cache_bytes` after that many tokens.
- Otherwise: the counts of parameters, and the two peaks.
"""

from __future__ import annotations

import json
import sys
import warnings
from importlib import import_module
from typing import Any

import cache
import null_gpu
import rows
from rows import Row


def parameters(row: Row) -> dict[str, Any]:
    job = rows.recipe.with_defaults(row["job"])
    with rows.source_of(row) as source:
        model = rows.recipe.network(source, job)[0]
    figures: dict[str, Any] = {
        "parameters": [[name, list(tensor.shape)] for name, tensor in model.named_parameters()],
        "buffers": [[name, list(tensor.shape)] for name, tensor in model.named_buffers()],
    }
    if job["lora_rank"]:
        figures["requires_grad"] = [name for name, tensor in model.named_parameters() if tensor.requires_grad]
    return figures


def largest_batch(row: Row) -> int:
    """One that runs on the row's card where the next does not, looked for from the row's own."""

    def runs(size: int) -> bool:
        resized = row | {"job": row["job"] | {"batch": size}}
        return null_gpu.run(lambda: rows.peaks(resized), row["card_bytes"]) is not None

    size: int = row.get("max_batch", 1)
    while size and not runs(size):
        size -= 1
    while runs(size + 1):
        size += 1
    return size


def figures_of(row: Row) -> dict[str, Any]:
    if "job" not in row:
        return dict(null_gpu.run(lambda: cache.figures(row)))
    if "parameters" in row:
        return dict(null_gpu.run(lambda: parameters(row)))
    if "card_bytes" in row:
        return {"max_batch": largest_batch(row)}
    peaks: dict[str, int] | None = null_gpu.run(lambda: rows.peaks(row))
    if peaks is None:
        sys.exit(f"this host cannot map enough memory for {json.dumps(row)}; cut its layers with `override`")
    return peaks


def main() -> None:
    warnings.simplefilter("ignore")
    # Imported once, before the forks. bitsandbytes is not, since it starts CUDA.
    import_module("peft")
    for row in [json.loads(line) for line in sys.stdin]:
        print(json.dumps(row | figures_of(row), separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
