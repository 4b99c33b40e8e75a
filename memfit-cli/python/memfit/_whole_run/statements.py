"""What the user's `for`, `while` and `if` statements call, once `rewrite` has been over them."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from time import monotonic

from . import course, cues, loops, sizes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    # A statement's place as it is shown, its file and its column.
    Key = tuple[str, str, int]

# An iteration that is quicker than this has run no model, and is not worth a look at the allocator.
QUICK_SECONDS = 5e-5
# How long the rest of a loop's items are looked through for larger ones.
LOOKING_SECONDS = 2.0
_NOTHING = object()

# The pass of a DataLoader that last gave a batch and paces itself. `loaders` sets it to a weak reference.
pulled: Any = None


def compare(
    key: Key, how: str, ends_a_loop: bool, names_a_rank: bool, left: Any, right: Any, period: Any = None
) -> Any:
    if names_a_rank and type(right) is int and not course.is_compiling():
        course.named_ranks.add(right)
    return cues.holds(key, how, left, right, period, ends_a_loop)


def iterate(key: Key, counts_epochs: bool, items: Any = _NOTHING) -> Any:
    """A `while` loop has no items. It gets None, and for its last round the iterations that it has skipped."""
    if course.is_compiling() or not course.is_paced_here():
        return itertools.repeat(None) if items is _NOTHING else items
    return _Paced(key, counts_epochs, items)


class _Paced:
    """An iterator that keeps no item alive. Once its loop has seen enough, it gives only larger items and the last."""

    def __init__(self, key: Key, counts_epochs: bool, items: Any) -> None:
        self._loop: loops.Loop | None = None
        self._has_items = items is not _NOTHING
        self._items = iter(items) if self._has_items else itertools.repeat(None)
        self._range = items if type(items) is range else None
        # In a list that someone wrote out, a number may well be a size.
        self._are_numbers_sizes = type(items) in (list, tuple)
        self._site, self._counts_epochs = loops.site(key, key[0]), counts_epochs
        self._loop = loops.Loop(self._site, _length(items), counts_epochs)
        self._loop.is_written_out = True
        self._loop.has_distinct_items = self._has_items and type(items) is not range
        self._loader: Any = None
        self._largest: sizes.Sizes = {}
        self._given_at: float | None = None
        self._rest: Iterator[Any] | None = None

    def __del__(self) -> None:
        if self._loop:
            self._loop.end()

    def __iter__(self) -> _Paced:
        return self

    def __next__(self) -> Any:
        global pulled
        loop = self._loop
        is_slow = self._given_at is not None and monotonic() - self._given_at > QUICK_SECONDS
        if loop and self._rest is None:
            if is_slow and loop.has_seen_enough():
                self._rest = self._what_is_worth_running()
            elif not is_slow and self._given_at is not None:
                loop.index += 1
        if self._rest is not None:
            return next(self._rest)

        pulled = None
        item = next(self._items)
        if pulled is not None and pulled() is not None:
            self._leave_it_to(pulled())
        elif loop and self._has_items and not self._range and self._site.has_work:
            sizes.raise_to(self._largest, sizes.of(item, self._are_numbers_sizes))
        self._given_at = monotonic()
        return item

    def _leave_it_to(self, loader: Any) -> None:
        """A DataLoader knows its own length and data. If it starts over, though, this loop goes on beyond it."""
        if self._loader is None and self._loop:
            self._loader = loader
            self._loop.hand_over(loader.loop)
            self._loop = None
        elif self._loop is None and self._loader.is_over and loader is not self._loader:
            self._loop = loops.Loop(self._site, None, self._counts_epochs)
            self._loop.is_written_out = True
            self._loop.enclose(loader.loop)

    def _what_is_worth_running(self) -> Iterator[Any]:
        if course.has_real_ranks():
            return iter(())
        if self._site.passes > 0 and (self._range or not self._are_numbers_sizes):
            return iter(())
        if self._range:
            return iter(self._range[-1:])
        if not self._has_items and self._loop and self._loop.index + 1 < self._loop.length < math.inf:
            return iter([int(self._loop.length) - self._loop.index - 1])
        if not self._has_items or self._loader:
            return iter(())
        return _larger_and_last(self._items, self._largest, self._are_numbers_sizes, self._site.place)


def _larger_and_last(items: Iterator[Any], largest: sizes.Sizes, are_numbers_sizes: bool, place: str) -> Iterator[Any]:
    """The items that are larger in some way than all before them. A schedule may end on its largest step, too."""
    left, varies = LOOKING_SECONDS, False
    last: list[Any] = []
    while left > 0:
        start = monotonic()
        last[:] = [*itertools.islice(items, 1)] or [*last, _NOTHING]
        if last[-1] is _NOTHING:
            yield from last[:-1]
            return
        is_larger = sizes.raise_to(largest, sizes.of(last[0], are_numbers_sizes)) or _has_a_model(last[0])
        left -= monotonic() - start
        if is_larger:
            varies = True
            yield last.pop()
    if varies:
        course.not_reached.append(f"the last items of the loop at {place}, which may be larger")


def _has_a_model(item: Any) -> bool:
    parts = item if type(item) is tuple else (item,)
    return any(
        isinstance(part, (course.torch.nn.Module, course.torch.nn.Parameter)) or callable(part) for part in parts
    )


def _length(items: Any) -> int | None:
    """`enumerate` and `zip` do not pass a length on, but they show what they wrap to whoever would copy them."""
    try:
        if type(items) in (enumerate, zip):
            parts = [part for part in items.__reduce__()[1] if hasattr(part, "__next__")]
            return min(filter(None, map(_length, parts)), default=None)
        if type(items).__name__ == "generator" and "tqdm" in sys.modules and items.gi_frame:
            items = items.gi_frame.f_locals.get("self", ())
        return operator.length_hint(items) or None
    except Exception:  # Such as a loader of a stream, whose `len` raises.
        return None
