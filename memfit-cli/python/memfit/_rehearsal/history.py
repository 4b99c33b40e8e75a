"""The allocator's history on one card: each block, what it is for, and the order of requests and frees."""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple

from . import modules, notes
from .timeline import Mark, Owners

# PyTorch's allocator rounds each request up to this.
GRAIN = 512


class Origin(NamedTuple):
    """Where a block was asked for: the innermost line outside PyTorch, the user's own line, and the module."""

    place: str
    line: str | None
    module: str | None


class Block:
    __slots__ = ("number", "size", "stream", "mark", "kind", "owner", "frames", "_origin")

    def __init__(self, number: int, size: int, stream: int, mark: Mark, frames: list[dict[str, Any]]) -> None:
        self.number, self.size, self.stream, self.mark, self.frames = number, size, stream, mark, frames
        self.kind = {"load": "weights", "forward": "activations"}.get(mark.phase, "temporaries")
        self.owner: str | None = None
        self._origin: Origin | None = None

    def like(self, size: int, number: int) -> Block:
        """Another from the same line."""
        other = Block(number, size, self.stream, self.mark, self.frames)
        other.kind, other.owner = self.kind, self.owner
        return other

    @property
    def origin(self) -> Origin:
        """Autograd's thread has no Python stack, so its caller stands in."""
        if self._origin is None:
            lines = [(frame["filename"], frame["line"]) for frame in self.frames]
            names = (frame["name"] for frame in self.frames if frame["name"].startswith(modules.PREFIX))
            module = self.owner or next((name[len(modules.PREFIX) : -1] for name in names), None)
            mark = self.mark
            self._origin = Origin(notes.user_line(lines) or mark.place, notes.own_line(lines) or mark.line, module)
        return self._origin


class History:
    def __init__(self, events: list[dict[str, Any]], device: int, marks: list[Mark], owners: list[Owners]) -> None:
        self.device, self.marks = device, marks
        # Each block stands where it is taken and again where it is freed. None is `empty_cache`.
        self.actions: list[Block | None] = []
        self.is_expandable = False
        live: dict[int, Block] = {}
        of_this_backward: set[Block] = set()
        later_marks, later_owners, mark, number = marks[::-1], owners[::-1], marks[0], 0
        frees = 0

        def catch_up() -> None:
            nonlocal mark
            while later_owners and later_owners[-1].first_blocks[device] <= number:
                for address, owner in later_owners.pop().by_address.items():
                    if address in live:
                        live[address].kind, live[address].owner = owner
            while later_marks and (later_marks[-1].first_blocks[device], later_marks[-1].frees[device]) <= (
                number,
                frees,
            ):
                mark = later_marks.pop()
                if mark.phase != "backward":
                    for block in of_this_backward:
                        block.kind = "gradients"
                    of_this_backward.clear()

        for event in events:
            if event["action"] == "alloc":
                catch_up()
                block = live[event["addr"]] = Block(
                    number, event["size"], event["stream"], mark, event.get("frames", [])
                )
                number += 1
                self.actions.append(block)
                if mark.phase == "backward":
                    of_this_backward.add(block)
            elif event["action"] == "free_requested" and event["addr"] in live:
                # A fused step allocates nothing, so gradients may be freed before any request follows their pass.
                catch_up()
                of_this_backward.discard(live[event["addr"]])
                frees += 1
            elif event["action"] == "free_completed" and event["addr"] in live:
                self.actions.append(live.pop(event["addr"]))
            elif event["action"] in ("segment_free", "segment_unmap") and self.actions[-1:] != [None]:
                self.actions.append(None)
            self.is_expandable |= event["action"] == "segment_map"
        catch_up()
        self.most_requested = self.peak()[0]

    def levels(self, size_of: Callable[[Block], int] = lambda block: block.size) -> Iterator[tuple[Block, int]]:
        """Each block as it is taken, with the bytes that are then live."""
        live: dict[Block, int] = {}
        level = 0
        for block in filter(None, self.actions):
            if block in live:
                level -= live.pop(block)
            else:
                size = live[block] = size_of(block)
                level += size
                yield block, level

    def peak(self, size_of: Callable[[Block], int] = lambda block: block.size) -> tuple[int, Block]:
        block, level = max(self.levels(size_of), key=lambda pair: pair[1])
        return level, block

    def live_with(self, last: Block) -> list[Block]:
        """The blocks that are live once this one is taken."""
        live: dict[Block, None] = {}
        for block in filter(None, self.actions):
            if live.pop(block, True):
                live[block] = None
            if block is last:
                break
        return list(live)

    def replace(self, actions: list[Block | None]) -> None:
        self.actions = actions
        self.most_requested = self.peak()[0]


def rounded(block: Block) -> int:
    return -(-block.size // GRAIN) * GRAIN
