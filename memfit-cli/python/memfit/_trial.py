"""What makes a run a trial: it stays within the budget, and ends after a few steps."""

from __future__ import annotations

import os
import sys
from time import sleep

from . import _hook
from ._imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PATIENCE_SECONDS = 10

_steps: dict[int, int] = {}
_capped: set[int] = set()


def install() -> None:
    after_import("torch", _prepare)


def _prepare(torch: Any) -> None:
    from importlib import import_module

    register = getattr(import_module("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
    if register is None:
        _hook.report(note="counting steps needs PyTorch 2.0 or later; end trials with --trial-time")
    else:
        register(_after_step)
    if os.environ.get("MEMFIT_GPU_BUDGET_BYTES"):
        _keep_caps_within_budget(torch)
        torch.cuda._lazy_call(lambda: _cap(torch.cuda, torch.cuda.current_device()))


def _keep_caps_within_budget(torch: Any) -> None:
    """The lower of the job's own cap and the budget holds, whichever is set last."""
    set_fraction = getattr(torch._C, "_cuda_setMemoryFraction", None)
    if set_fraction is None:  # A build without CUDA.
        return

    def set_within_budget(fraction: float, device: int) -> None:
        _capped.add(device)
        total = torch.cuda.get_device_properties(device).total_memory
        set_fraction(min(fraction, int(os.environ["MEMFIT_GPU_BUDGET_BYTES"]) / total), device)

    torch._C._cuda_setMemoryFraction = set_within_budget


def _cap(cuda: Any, device: int) -> None:
    """Under a cap the allocator fails as on a card of that size, so fragmentation counts too."""
    if os.environ.get("MEMFIT_GPU_BUDGET_BYTES") and device not in _capped:
        # PYTORCH_ALLOC_CONF can set a cap too. A PyTorch that cannot tell its cap is older than that setting.
        own = getattr(cuda, "get_per_process_memory_fraction", lambda device: 1.0)(device)
        cuda.set_per_process_memory_fraction(float(own), device)


def _after_step(optimizer: Any, *_: object) -> None:
    cuda = sys.modules["torch"].cuda
    # Capping a card starts it, so only those that the job has used are capped.
    for device in range(cuda.device_count() if cuda.is_initialized() else 0):
        if cuda.memory_reserved(device):
            _cap(cuda, device)
    _steps[id(optimizer)] = _steps.get(id(optimizer), 0) + 1
    _hook.report()
    if _steps[id(optimizer)] >= int(os.environ["MEMFIT_STEPS"]):
        end()


def end() -> NoReturn:
    """memfit ends the whole job. To exit would let a wrapping script go on to its next command."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass
    _hook.report(done=True)
    sleep(PATIENCE_SECONDS)
    os._exit(0)
