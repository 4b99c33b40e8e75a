"""A job's requests to PyTorch's allocator, each with what it is for. The estimator plays them under any limit."""

from __future__ import annotations

import gc
from typing import Any, Iterable, Iterator

from .job import torch

USUAL_KINDS = {"load": "weights", "backward": "temporaries", "optimizer": "temporaries"}


def tensors_in(value: Any) -> Iterator[Any]:
    """Each family keeps its cache in classes of its own, so this looks through all their attributes too."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif "Cache" in type(value).__name__ or type(value).__module__ == "transformers.cache_utils":
        yield from tensors_in(vars(value))


class Marks:
    """What a loop says of its progress. This one listens to nothing."""

    def step(self) -> None:
        """Another optimizer step, or another run of the model, begins."""

    def phase(self, name: str) -> None:
        """It goes on in this phase."""

    def making(self, kind: str | None) -> None:
        """New tensors are of this kind, or else of the phase's usual one."""

    def label(self, kind: str, value: Any) -> None:
        """The tensors in `value` are of this kind, for all their lives."""


class Trace(Marks):
    def __init__(self) -> None:
        # By the number of allocations before them.
        self._marks: dict[int, list[tuple[str, Any]]] = {}
        self._before = _allocations()
        torch.cuda.memory._record_memory_history("all", context=None, stacks="python")

    def step(self) -> None:
        self._mark("step", None)

    def phase(self, name: str) -> None:
        self._mark("phase", name)

    def making(self, kind: str | None) -> None:
        self._mark("making", kind)

    def label(self, kind: str, value: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._mark("label", (kind, list(_addresses(tensors_in(value)))))

    def _mark(self, what: str, value: Any) -> None:
        self._marks.setdefault(_allocations() - self._before, []).append((what, value))

    def finish(self) -> dict[str, Any]:
        """An event from 0 up takes a block like that entry of `blocks`. An event -n frees the nth latest block."""
        gc.disable()  # It would walk the snapshot's records again and again.
        blocks: list[list[Any]] = []
        events: list[int] = []
        stretches = [{"step": 0, "phase": "load", "start": 0}]
        latest_at: dict[int, int] = {}
        streams = {0: 0}
        step, phase, making = 0, "load", None

        def follow_marks() -> None:
            nonlocal step, phase, making
            for what, value in self._marks.pop(len(blocks), ()):
                if what == "step":
                    step += 1
                elif what == "phase":
                    phase, making = value, None
                    if (stretches[-1]["step"], stretches[-1]["phase"]) != (step, phase):
                        stretches.append({"step": step, "phase": phase, "start": len(events)})
                elif what == "making":
                    making = value
                else:
                    for address in filter(latest_at.__contains__, value[1]):
                        blocks[latest_at[address]][2] = value[0]

        for event in torch.cuda.memory._snapshot()["device_traces"][0]:
            if event["action"] == "alloc":
                follow_marks()
                latest_at[event["addr"]] = len(blocks)
                events.append(len(blocks))
                stream = streams.setdefault(event["stream"], len(streams))
                blocks.append([event["size"], stream, making or USUAL_KINDS.get(phase, "activations")])
            elif event["action"] == "free_completed" and event["addr"] in latest_at:
                distance = len(blocks) - latest_at[event["addr"]]
                # What is freed as soon as it is made is a workspace.
                if distance == 1 and events[-1] >= 0 and blocks[-1][2] == "activations":
                    blocks[-1][2] = "temporaries"
                events.append(-distance)
        follow_marks()

        distinct: dict[tuple[Any, ...], int] = {}
        numbers = [distinct.setdefault(tuple(block), len(distinct)) for block in blocks]
        events = [numbers[event] if event >= 0 else event for event in events]
        return {"blocks": list(distinct), "events": events, "stretches": stretches}


def _allocations() -> int:
    torch.cuda.init()
    return int(torch._C._cuda_memoryStats(0)["allocation"]["all"]["allocated"])


def _addresses(tensors: Iterable[Any]) -> Iterator[int]:
    for tensor in tensors:
        local = getattr(tensor, "_local_tensor", tensor)  # FSDP's shard.
        if local.is_cuda and local.layout == torch.strided:
            yield local.untyped_storage().data_ptr()
