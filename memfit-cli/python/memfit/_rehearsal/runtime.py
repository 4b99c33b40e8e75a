"""The null CUDA runtime's own interface."""

from __future__ import annotations

import ctypes

from . import notes

# By the bits of `Unmeasured` in the runtime.
UNMEASURED = (
    "cuDNN's convolution workspaces are not counted. When memory is short, it picks algorithms with smaller ones.",
    "cuDNN's buffers for recurrent layers are estimated from their gates and states. The real ones may differ.",
    "cuFFT's workspaces are not counted.",
    "The managed memory of paged optimizers is not counted. The driver moves it to the host when the card is full.",
    "cuSOLVER's workspaces are not counted. One can be several times the size of the matrix that it factors.",
    "cuSPARSE's workspaces are not counted.",
)

_process = ctypes.CDLL(None)


def check() -> None:
    if not hasattr(_process, "memfit_leave_room"):
        notes.abort(
            "the null GPU is not loaded. The command must keep what is in LD_PRELOAD, and TMPDIR must not be "
            "mounted noexec"
        )


def leave_room(size: int) -> None:
    """Let the allocator take so many bytes more on the current device."""
    _process.memfit_leave_room(ctypes.c_size_t(size))


def use_kernels_for(architecture: int) -> None:
    _process.memfit_use_kernels_for(architecture)


def unmeasured() -> list[str]:
    return [text for bit, text in enumerate(UNMEASURED) if _process.memfit_unmeasured() >> bit & 1]
