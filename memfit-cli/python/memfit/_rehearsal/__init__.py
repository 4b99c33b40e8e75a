"""What runs inside each Python process of `memfit rehearse`.

The script runs on a card with no limit, so that its whole need is seen. Its requests are then played
again on PyTorch's allocator under the card's limit, which gives the verdict.
"""

from __future__ import annotations

import os
import sys

from .. import _whole_run
from .._imports import after_import
from . import device_maps, failures, no_weights, notes, ranks, saves, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    """Called as Python starts."""
    if os.environ.get("RANK", str(settings.RANK)) != str(settings.RANK):
        os._exit(0)  # A launcher has started another rank. Those are imaginary.
    notes.hide_our_frames()
    failures.install()
    after_import("torch", _prepare)
    saves.install()
    no_weights.install()
    device_maps.install()
    if settings.STEPS is None:
        _whole_run.install()


def _prepare(torch: Any) -> None:
    if torch.version.cuda is None:
        kind = "ROCm" if getattr(torch.version, "hip", None) else "CPU-only"
        notes.abort(
            f"{sys.executable} has a {kind} build of PyTorch ({torch.__version__}). Install a CUDA build: "
            "it needs no GPU, and is what `pip install torch` gives on x86-64 Linux"
        )
    if int(torch.version.cuda.split(".")[0]) not in (12, 13) or torch.__version__ < (2, 4):
        notes.abort(f"PyTorch {torch.__version__} cannot be rehearsed; use 2.4 or later, for CUDA 12 or 13")

    from . import fallbacks, host, host_calls, kernels, loads, recorder, runtime, taint, values

    runtime.check()
    ranks.install(torch)
    fallbacks.install()
    kernels.install()
    host_calls.install()
    loads.install()
    taint.install()
    host.install()
    recording = recorder.Recorder()
    values.install(every_so_often=recording.check_length)
    recording.install()
