"""Marks the first moment at which the script gets a result that a real run would not give.

Data that it prepares after that may be wrong, so memfit keeps none of it in the user's caches.
"""

from __future__ import annotations

import contextlib
import os

from . import settings
from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_hooks: list[Any] = []


def install() -> None:
    def record_a_model(module: Any, inputs: Any) -> None:
        if next(module.parameters(), None) is not None:
            record()

    if settings.FOLDER:
        _hooks.append(torch.nn.modules.module.register_module_forward_pre_hook(record_a_model))


def record() -> None:
    if _hooks:
        # Another process may have been first, and then its time must stand.
        with contextlib.suppress(FileExistsError):
            open(os.path.join(settings.FOLDER, "computed"), "x").close()
        with contextlib.suppress(IndexError):  # Another thread was first.
            _hooks.pop().remove()
