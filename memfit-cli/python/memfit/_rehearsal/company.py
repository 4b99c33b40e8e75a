"""The other processes of the job. The rehearsal is over only when each that uses the GPU has reported."""

from __future__ import annotations

import contextlib
import os
import time

from . import settings

_joined_at = time.time()


def join(uses_gpu: bool = False) -> None:
    """Called when PyTorch is imported, and again when CUDA starts."""
    if settings.FOLDER:
        with open(_file(os.getpid()), "w") as file:
            file.write("gpu" if uses_gpu else "")


def lifetime() -> tuple[float, float]:
    return _joined_at, time.time()


def is_last() -> bool:
    """A launcher or a loader's worker imports PyTorch too, so a relative counts only once it has started CUDA."""
    me, ancestors = os.getpid(), _ancestors(os.getpid())
    with contextlib.suppress(OSError):
        os.remove(_file(me))
    for name in os.listdir(settings.FOLDER) if settings.FOLDER else ():
        if name.startswith("process-") and (line := _ancestors(other := int(name.partition("-")[2]))):
            with contextlib.suppress(OSError):
                if os.path.getsize(_file(other)) or not (other in ancestors or me in line):
                    return False
    return True


def _file(pid: int) -> str:
    return os.path.join(settings.FOLDER, f"process-{pid}")


def _ancestors(pid: int) -> list[int]:
    """The process and all above it. Empty if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return []
    return [] if state == b"Z" else [pid, *_ancestors(int(parent))]
