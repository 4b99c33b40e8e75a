"""Talk to `memfit track` from inside a job. Outside memfit, nothing here does anything."""

from __future__ import annotations

import sys

from . import _channel

TYPE_CHECKING = False  # Importing typing would slow the start of every Python process.
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    Callback = TypeVar("Callback", bound=Callable[[], object])

__all__ = ["on_cleanup", "stage"]


def stage(name: str) -> None:
    """End the current stage, and begin one called `name`."""
    _live_channel().report(stage=str(name))


def on_cleanup(callback: Callback) -> Callback:
    """Call `callback` when `--cleanup-at` asks for memory back. Works as a decorator.

    It runs on a background thread, before garbage is collected and the CUDA cache emptied.
    """
    _live_channel().cleanup_callbacks.append(callback)
    return callback


def _live_channel() -> Any:
    """The hook in this process is a private copy of the package. Its channel has the lock and the thread."""
    return sys.modules.get("_memfit._channel", _channel)
