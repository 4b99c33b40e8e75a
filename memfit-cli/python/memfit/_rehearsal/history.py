"""The allocator's history on one card: each block, what it is for, and the order of requests and frees."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

from . import tape
from .timeline import Mark, Owners

# PyTorch's allocator rounds each request up to this.
GRAIN = 512
KINDS = {"load": "weights", "forward": "activations"}


class Origin(NamedTuple):
    """Where a block was asked for: the innermost line outside PyTorch, the user's own line, and the module."""

    place: str
    line: str | None
    module: str | None


class Block:
    __slots__ = ("number", "size", "stream", "mark", "stack", "kind", "owner")

    def __init__(self, number: int, size: int, stream: int, mark: Mark, stack: tape.Stack) -> None:
        self.number, self.size, self.stream, self.mark, self.stack = number, size, stream, mark, stack
        self.kind = KINDS.get(mark.phase, "temporaries")
        self.owner: str | None = None

    def like(self, size: int, number: int) -> Block:
        """Another from the same line."""
        other = Block(number, size, self.stream, self.mark, self.stack)
        other.kind, other.owner = self.kind, self.owner
        return other

    @property
    def origin(self) -> Origin:
        """Autograd's thread has no Python stack, so its caller stands in."""
        stack, mark = self.stack, self.mark
        return Origin(stack.place or mark.place, stack.line or mark.line, self.owner or stack.module)


class History:
    def __init__(self, recorded: tape.Tape, device: int, marks: list[Mark], owners: list[Owners]) -> None:
        self.device, self.marks = device, marks
        # Each block stands where it is taken and again where it is freed. None is `empty_cache`.
        self.actions: list[Block | None] = []
        self.is_expandable = False
        live: dict[int, Block] = {}
        of_this_backward: set[Block] = set()
        later_marks, later_owners, mark, number = marks[::-1], owners[::-1], marks[0], 0
        frees = next_change = 0

        def catch_up() -> None:
            nonlocal mark, next_change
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
            pending = [later[-1].first_blocks[device] for later in (later_marks, later_owners) if later]
            next_change = min(pending, default=1 << 62)

        for action, address, size, stream, stack in recorded.events(device):
            # A fused step allocates nothing, so gradients may be freed before any request follows their pass.
            if number >= next_change and action in (tape.ALLOCATE, tape.FREE_REQUESTED):
                catch_up()
            if action == tape.ALLOCATE:
                block = live[address] = Block(number, size, stream, mark, stack)
                number += 1
                self.actions.append(block)
                if mark.phase == "backward":
                    of_this_backward.add(block)
            elif action == tape.FREE_REQUESTED and address in live:
                of_this_backward.discard(live[address])
                frees += 1
            elif action == tape.FREE and address in live:
                self.actions.append(live.pop(address))
            elif action == tape.RELEASE_SEGMENT and self.actions[-1:] != [None]:
                self.actions.append(None)
            elif action == tape.MAP_PAGES:
                self.is_expandable = True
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
