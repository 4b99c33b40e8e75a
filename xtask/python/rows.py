"""Runs a reference row with memfit's recipe, which defines a job's fields.

`rows.py ROW` runs one job and prints its figures, on any GPU. `measure.py` runs many on the null GPU.
"""

from __future__ import annotations

import contextlib
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")
recipe: Any = import_module("memfit._recipe.run")

Row = dict[str, Any]

MODELS = Path(__file__).parents[2] / "memfit-estimate/data/models.json"


def config_of(row: Row) -> dict[str, Any]:
    """The row's own config or its built-in model's, with the row's changes."""
    builtin = {entry["name"]: entry["config"] for entry in json.loads(MODELS.read_text())}
    if "config" not in row and row["model"] not in builtin:
        raise ValueError(f'{row["model"]} is not in {MODELS}; give the row a "config"')
    config: dict[str, Any] = (row["config"] if "config" in row else builtin[row["model"]]) | row.get("override", {})
    if (config.get("pad_token_id") or 0) >= config.get("vocab_size", 1 << 30):
        config["pad_token_id"] = 0  # The row has cut the vocabulary.
    return config


@contextlib.contextmanager
def source_of(row: Row) -> Iterator[Any]:
    if row["model"].startswith("torchvision:"):
        yield recipe.Source(row["model"])
        return
    import_module("transformers").logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config_of(row)))
        yield recipe.Source(folder)


def peaks(row: Row, start: Any = recipe.Marks) -> dict[str, int]:
    with source_of(row) as source:
        counts = recipe.run(source, row["job"], start)
    return {
        "params": counts["params"],
        "trainable_params": counts["trainable_params"],
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(peaks(json.loads(sys.argv[1]))))
