"""Reads the allocator's history: what was live at the peak, where it came from, and the last step's curve."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import Any, NamedTuple

from . import notes

POINTS_PER_PHASE = 48


class PhaseStart(NamedTuple):
    """The beginning of a phase."""

    first_block: int
    phase: str
    step: int
    place: str


class Block:
    __slots__ = ("size", "stream", "frames", "is_state", "freed_before")

    def __init__(self, event: dict[str, Any]) -> None:
        self.size: int = event["size"]
        self.stream: int = event["stream"]
        self.frames: list[dict[str, Any]] = event.get("frames", [])
        self.is_state = False
        self.freed_before: float = float("inf")  # The number of the next block that was taken.


class History:
    def __init__(self, events: list[dict[str, Any]], phases: list[PhaseStart], state_addresses: set[int]) -> None:
        self.blocks: list[Block] = []
        # A block's number where it is taken, its complement where it is freed, and None for `empty_cache`.
        self.actions: list[int | None] = []
        self._phases = [PhaseStart(0, "load", 0, "loading"), *phases]
        self._first_blocks = [start.first_block for start in self._phases]
        self._live_bytes: list[int] = []  # The bytes that are live once each block is taken.
        live: dict[int, int] = {}
        level = 0
        for event in events:
            if event["action"] == "alloc":
                live[event["addr"]] = len(self.blocks)
                self.actions.append(len(self.blocks))
                self.blocks.append(Block(event))
                level += event["size"]
                self._live_bytes.append(level)
            elif event["action"] == "free_completed" and event["addr"] in live:
                number = live.pop(event["addr"])
                self.actions.append(~number)
                self.blocks[number].freed_before = len(self.blocks)
                level -= self.blocks[number].size
            elif event["action"] in ("segment_free", "segment_unmap") and self.actions[-1:] != [None]:
                self.actions.append(None)
        for address in state_addresses & live.keys():
            self.blocks[live[address]].is_state = True
        self.most_requested = max(self._live_bytes)

    def origin(self, number: int) -> dict[str, Any]:
        """When and where a block was taken. Autograd's thread has no Python stack, so its caller stands in."""
        start = self._phases[bisect_right(self._first_blocks, number) - 1]
        place = notes.user_line((frame["filename"], frame["line"]) for frame in self.blocks[number].frames)
        return {"phase": start.phase, "step": start.step, "place": place or start.place}

    def _kind(self, number: int) -> str:
        block, position = self.blocks[number], bisect_right(self._first_blocks, number)
        phase = self._phases[position - 1].phase
        if block.is_state:
            return "optimizer state"
        if phase in ("load", "forward"):
            return "weights" if phase == "load" else "activations"
        end = next((start.first_block for start in self._phases[position:] if start.phase != phase), len(self.blocks))
        return "gradients" if phase == "backward" and block.freed_before > end else "temporaries"

    def at_the_peak(self) -> dict[str, Any]:
        peak = self._live_bytes.index(self.most_requested)
        sizes: Counter[tuple[str, str]] = Counter()
        counts: Counter[tuple[str, str]] = Counter()
        for number, block in enumerate(self.blocks[: peak + 1]):
            if block.freed_before > peak:
                key = (self.origin(number)["place"], self._kind(number))
                sizes[key] += block.size
                counts[key] += 1
        lines = [
            {"place": place, "kind": kind, "size_bytes": size, "tensors": counts[place, kind]}
            for (place, kind), size in sizes.most_common()
        ]
        return {"peak": self.origin(peak), "live": lines}

    def curve(self) -> list[dict[str, Any]]:
        """Each phase of the last step, or of the whole run if nothing stepped."""
        last_step = max((start.step for start in self._phases if start.phase == "optimizer"), default=None)
        levels: dict[str, list[int]] = {}
        for start, end in zip(self._phases, [*self._first_blocks[1:], len(self.blocks)]):
            stretch = self._live_bytes[start.first_block : end]
            # With accumulation a phase comes again. Its highest stretch stands for all.
            if stretch and last_step in (None, start.step) and max(stretch) >= max(levels.get(start.phase, [0])):
                levels[start.phase] = stretch
        return [{"phase": phase, "allocated_bytes": _downsampled(stretch)} for phase, stretch in levels.items()]


def _downsampled(levels: list[int]) -> list[int]:
    width = -(-len(levels) // POINTS_PER_PHASE)
    return [max(levels[start : start + width]) for start in range(0, len(levels), width)]
