"""Reads one reference row from standard input, and prints its peaks and each request to PyTorch's allocator.

It needs the null GPU, and serves `cargo xtask diff-timeline`.
"""

from __future__ import annotations

import json
import sys
import warnings
from typing import Any

import events
import null_gpu
import rows
from rows import Row


def timeline(row: Row) -> dict[str, Any]:
    def start() -> Any:
        events.record()
        return rows.recipe.Marks()

    return rows.peaks(row, start) | {"events": events.recorded()}


def main() -> None:
    warnings.simplefilter("ignore")
    row = json.load(sys.stdin)
    answer = null_gpu.run(lambda: timeline(row))
    if answer is None:
        sys.exit("this host cannot map enough memory for the job; give it fewer --layers")
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
