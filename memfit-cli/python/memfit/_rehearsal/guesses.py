"""Where the need hangs on a value that only a real GPU computes. The verdict weighs these places."""

from __future__ import annotations

from . import notes

_places: dict[str, list[str]] = {"selections": [], "sizes": []}


def selection() -> None:
    """A result's size was taken at its largest, or with `settings.SELECTS_LEAST` at its smallest."""
    _add("selections")


def size() -> None:
    """A computed integer with no upper bound has become a size, so the need may be far too low."""
    _add("sizes")


def report() -> dict[str, list[str]]:
    return {kind: list(places) for kind, places in _places.items()}


def _add(kind: str) -> None:
    if (place := notes.here()) not in _places[kind]:
        _places[kind].append(place)
