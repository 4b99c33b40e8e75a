"""Where the need hangs on a value that only a real GPU computes. The verdict weighs these places."""

from __future__ import annotations

import sys
import threading
import traceback

from . import notes, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ALL_KEPT = (
    "The mask at {} depends on values that only a real GPU computes. "
    "memfit assumed that it selects as much as it can, which needs the most memory."
)
NO_BOUND = "The size at {} depends on values that only a real GPU computes, and may be far larger than it was here."
# A number that is read in order to be a size is used within so many operations.
MOST_OPERATIONS = 32

_places: dict[str, list[str]] = {"selections": [], "sizes": []}


def report() -> dict[str, list[str]]:
    return {kind: list(places) for kind, places in _places.items()}


def has_selected() -> bool:
    return bool(_places["selections"])


def selection(most: int) -> int:
    """How many of at most so many elements a selection by computed values keeps."""
    if most > 1:
        _add("selections", ALL_KEPT, _here())
    return min(most, 1) if settings.SELECTS_LEAST else most


def size(place: str | None = None) -> None:
    """A computed integer with no upper bound has become a size, so the need may be far too low."""
    _add("sizes", NO_BOUND, place or _here())


def _here() -> str:
    """Autograd's thread has no line of the script's, so the line that started the pass stands in."""
    main_thread = threading.main_thread().ident or 0
    return notes.user_line(_lines(sys._getframe()) + _lines(sys._current_frames().get(main_thread))) or notes.here()


def _lines(innermost: Any) -> list[tuple[str, int]]:
    """A frame that held itself in a variable would keep its callers' tensors alive until the collector ran."""
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost)]


def _add(kind: str, text: str, place: str) -> None:
    notes.note(text, place)
    if place not in _places[kind]:
        _places[kind].append(place)


class _Watch:
    """Tells a computed integer that becomes a size from one that is only logged, by the tensors that follow it."""

    def __init__(self) -> None:
        self.operations_left = 0
        self._place = ""
        self._sizes: set[int] = set()

    def begin(self, value: int, is_maximum: bool) -> None:
        """A count that reads as 0 gives an empty tensor. A largest index is a size too if 1 is added."""
        if is_maximum or value == 0:
            self.operations_left, self._place = MOST_OPERATIONS, notes.here()
            self._sizes = {value, value + 1} if is_maximum else {0}

    def see(self, result: Any, is_new: bool) -> None:
        """`is_new` is false for a view, which has a dimension of 1 for many other reasons."""
        if self._sizes.intersection(result.shape) and (is_new or not result.numel()):
            self.operations_left = 0
            size(self._place)


watch = _Watch()
