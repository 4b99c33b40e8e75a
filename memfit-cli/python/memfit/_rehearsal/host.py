"""Works out the RAM that the real job takes."""

from __future__ import annotations

from . import device_maps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    """Called once PyTorch is imported."""


def report() -> dict[str, Any]:
    """Called once, as the script ends and before the allocator's history is read."""
    return {"host_bytes": None, "host_parts": [], "offloaded_bytes": device_maps.offloaded_bytes()}
