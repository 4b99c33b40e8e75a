"""Talk to `memfit track` from inside a job. Outside memfit, nothing here does anything."""

from __future__ import annotations

import sys

from . import _hook

TYPE_CHECKING = False  # Importing typing would slow the start of every Python process.
if TYPE_CHECKING:
    from typing import Callable, TypeVar

    Callback = TypeVar("Callback", bound=Callable[[], object])

__all__ = ["on_cleanup", "stage"]


def stage(name: str) -> None:
    """End the current stage, and begin one called `name`."""
    # The hook that runs in this process is a private copy, and its lock is the one that forks respect.
    sys.modules.get("_memfit._hook", _hook).report(stage=str(name))


def on_cleanup(callback: Callback) -> Callback:
    """Call `callback` when `--cleanup-at` asks for memory back. Works as a decorator.

    It runs on a background thread, before garbage is collected and the CUDA cache emptied.
    """
    _hook.callbacks.append(callback)
    return callback
