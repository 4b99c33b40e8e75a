"""Saves meaningless weights without their values, which would only cost time and memory."""

from __future__ import annotations

import os

from .._imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    after_import("torch", _save_without_data)


def _save_without_data(torch: Any) -> None:
    save = torch.save

    def has_weights(value: Any) -> bool:
        from . import weights

        if isinstance(value, torch.Tensor):
            return value.is_cuda or weights.is_weight(value)
        if isinstance(value, torch.nn.Module):
            return True
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
        return any(map(has_weights, parts))

    def save_sparsely(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        is_file = isinstance(f, (str, os.PathLike)) or hasattr(f, "name")
        if not (is_file and hasattr(torch.serialization, "skip_data") and has_weights(obj)):
            return save(obj, f, *args, **kwargs)  # type: ignore[no-any-return]
        with torch.serialization.skip_data():
            save(obj, f, *args, **kwargs)

    torch.save = save_sparsely
