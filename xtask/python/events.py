"""Each request to PyTorch's allocator, with the operator and the line that made it."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

torch: Any = import_module("torch")

Frame = dict[str, Any]

OPERATOR = re.compile(r"autograd::generated::(\w+Backward\d*)|autograd::(AccumulateGrad)|at::_ops::(\w+)::call")
MOST_OPERATORS = 3
# Code that only passes a call on. The line of interest is that of its caller.
GO_BETWEENS = re.compile(r"/memfit/_rehearsal/|/torch/(?!optim/|distributed/|nn/parallel/)")


def operators(frames: list[Frame]) -> str:
    """From the outermost inwards, as in `linear > matmul > mm`."""
    found = (OPERATOR.search(frame["name"]) for frame in reversed(frames))
    names = dict.fromkeys(match[match.lastindex or 0] for match in found if match)
    return " > ".join([name for name in names if not name.startswith("empty")][:MOST_OPERATORS])


def place(frames: list[Frame]) -> str:
    """The innermost line of the model, optimizer or recipe. The backward pass runs on a thread that has none."""
    for frame in frames:
        if frame["filename"].endswith(".py") and not GO_BETWEENS.search(frame["filename"]):
            return f"{Path(frame['filename']).resolve()}:{frame['line']}"
    return ""


def record() -> None:
    # The default starts addr2line, which takes minutes on PyTorch's libraries.
    os.environ["TORCH_SYMBOLIZE_MODE"] = "dladdr"
    torch.cuda.memory._record_memory_history(context="alloc", stacks="all")


def recorded() -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = []
    origins = {}
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            origins[event["addr"]] = {"operator": operators(event["frames"]), "place": place(event["frames"])}
            events.append({"bytes": event["size"], "address": event["addr"], **origins[event["addr"]]})
        elif event["action"] == "free_requested":
            origin = origins.pop(event["addr"], {"operator": "", "place": ""})
            events.append({"bytes": -event["size"], "address": event["addr"], **origin})
            # An operator that takes and frees the same workspace over and over, as once for each expert, leaves the
            # allocator as the first time did. The estimator does it once.
            if events[-2:] == events[-4:-2] and events[-2]["bytes"] == event["size"]:
                del events[-2:]
    return events
