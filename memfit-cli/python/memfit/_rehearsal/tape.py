"""Takes over the allocator's record piece by piece, and keeps it small.

PyTorch's own record of an allocation takes some 5 KiB once Python reads it, most of that for its stack.
"""

from __future__ import annotations

import gc
import pickle
from array import array
from typing import Any, Iterator, NamedTuple

from .._whole_run import course
from . import modules, notes, settings
from .memory import torch

# A piece has about so many allocations.
PIECE = 50_000
ALLOCATE, FREE_REQUESTED, FREE, RELEASE_SEGMENT, MAP_PAGES = range(5)
_ACTIONS = {
    "alloc": ALLOCATE,
    "free_requested": FREE_REQUESTED,
    "free_completed": FREE,
    "segment_free": RELEASE_SEGMENT,
    "segment_unmap": RELEASE_SEGMENT,
    "segment_map": MAP_PAGES,
}
_FIELDS = 5

# PyTorch's own function, which the script no longer reaches.
_record_history = torch.cuda.memory._record_memory_history


class Stack(NamedTuple):
    """What matters of a request's Python stack. Autograd's thread has none."""

    # The innermost line outside PyTorch, and the user's own.
    place: str | None = None
    line: str | None = None
    module: str | None = None
    # The innermost line of all.
    innermost: tuple[str, int] = ("", 0)


class Tape:
    def __init__(self) -> None:
        # The allocations that PyTorch no longer has in its record.
        self.allocations = 0
        self._events = [array("Q") for _ in range(settings.GPUS)]
        self._stacks: dict[Stack, int] = {}

    def start(self) -> None:
        _record_history("all", context="alloc", stacks="python")

    def take_a_piece(self) -> None:
        """No other thread may be using the card."""
        self.stop()
        self.start()

    def stop(self) -> bytes | None:
        """Returns PyTorch's snapshot, if that is wanted."""
        was_collecting = gc.isenabled()
        gc.disable()  # It would walk all these records again and again, and free the script's tensors meanwhile.
        try:
            snapshot = torch.cuda.memory._snapshot()
            _record_history(None)
            for events, trace in zip(self._events, snapshot["device_traces"]):
                self._append(events, trace)
            return pickle.dumps(snapshot) if settings.WANTS_SNAPSHOT else None
        finally:
            if was_collecting:
                gc.enable()

    def _append(self, events: array[int], trace: list[dict[str, Any]]) -> None:
        # Within a snapshot, equal frames are one object. `id` would tell too, but each call of it is an audit event.
        known: dict[tuple[int, ...], int] = {}
        for event in trace:
            action, stack = _ACTIONS.get(event["action"]), 0
            if action == ALLOCATE:
                self.allocations += 1
                frames = event.get("frames", ())
                key = tuple(map(object.__hash__, frames))
                if key not in known:
                    known[key] = self._stacks.setdefault(_stack(frames), len(self._stacks))
                stack = known[key]
            if action is not None:
                events.extend((action, event["addr"], event["size"], event["stream"], stack))

    def events(self, device: int) -> Iterator[tuple[int, int, int, int, Stack]]:
        """Each one's action, address, size, stream and stack."""
        stacks, numbers = list(self._stacks), iter(self._events[device])
        for action, address, size, stream, stack in zip(*[numbers] * _FIELDS):
            yield action, address, size, stream, stacks[stack]


def _stack(frames: list[dict[str, Any]]) -> Stack:
    if not frames:
        return Stack()
    lines = [(frame["filename"], frame["line"]) for frame in frames]
    names = (frame["name"] for frame in frames if frame["name"].startswith(modules.PREFIX))
    module = next((name[len(modules.PREFIX) : -1] for name in names), None)
    innermost = next((line for line in lines if not line[0].startswith(course.OURS)), lines[0])
    return Stack(notes.user_line(lines), notes.own_line(lines), module, innermost)
