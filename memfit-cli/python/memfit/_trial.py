"""What makes a run a trial: it stays within the budget, and ends once it has shown what it needs."""

from __future__ import annotations

import atexit
import os
import sys

from . import _channel, _training, _whole_run
from ._imports import after_import
from ._whole_run import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# Older releases select a card to cap it, which starts a context there that the job never asked for.
CAPS_WITHOUT_A_CONTEXT = (2, 16)

_capped: set[int] = set()


def install() -> None:
    if course.IS_WANTED:
        _whole_run.install()
    after_import("torch", _prepare)


def _prepare(torch: Any) -> None:
    training = _training.Training()
    training.after_each_step(lambda optimizer: _cap_cards_in_use())
    if not training.watch(torch):
        _channel.report(note="counting steps needs PyTorch 2.0 or later; end trials with --trial-time")
    elif course.IS_WANTED:
        _whole_run.begin(torch, training, _finish)
        atexit.register(_finish_if_shortened)
    else:
        training.after_each_step(lambda optimizer: _end_after_the_last_step(training))
    _training.watch_ooms(torch)
    if os.environ.get("MEMFIT_GPU_BUDGET_BYTES") and hasattr(torch._C, "_cuda_setMemoryFraction"):
        _keep_caps_within_budget(torch)
        torch.cuda._lazy_call(lambda: _cap_at_the_start(torch))


def _cap_at_the_start(torch: Any) -> None:
    cuda = torch.cuda
    if torch.__version__ >= CAPS_WITHOUT_A_CONTEXT and cuda.get_allocator_backend() == "native":
        for device in range(cuda.device_count()):
            _cap(cuda, device)
        return
    # A rank's first call is to choose its card.
    if "LOCAL_RANK" not in os.environ:
        _cap(cuda, cuda.current_device())


def _keep_caps_within_budget(torch: Any) -> None:
    """The lower of the job's own cap and the budget holds, whichever is set last."""
    set_fraction = torch._C._cuda_setMemoryFraction
    set_device = torch._C._cuda_setDevice

    def set_within_budget(fraction: float, device: int) -> None:
        _capped.add(device)
        total = torch.cuda.get_device_properties(device).total_memory
        set_fraction(min(fraction, int(os.environ["MEMFIT_GPU_BUDGET_BYTES"]) / total), device)

    def choose_and_cap(device: int) -> None:
        set_device(device)
        _cap(torch.cuda, device)

    torch._C._cuda_setMemoryFraction = set_within_budget
    torch._C._cuda_setDevice = choose_and_cap


def _cap(cuda: Any, device: int) -> None:
    """Under a cap the allocator fails as on a card of that size, so fragmentation counts too."""
    if os.environ.get("MEMFIT_GPU_BUDGET_BYTES") and device not in _capped:
        # PYTORCH_ALLOC_CONF can set a cap too. A PyTorch that cannot tell its cap is older than that setting.
        own = getattr(cuda, "get_per_process_memory_fraction", lambda device: 1.0)(device)
        cuda.set_per_process_memory_fraction(float(own), device)


def _cap_cards_in_use() -> None:
    cuda = sys.modules["torch"].cuda
    # A card can also be used without being chosen, by its name in `.to()`.
    for device in range(cuda.device_count() if cuda.is_initialized() else 0):
        if cuda.memory_reserved(device):
            with cuda.device(device):
                _cap(cuda, device)


def _end_after_the_last_step(training: _training.Training) -> None:
    if training.steps >= int(os.environ["MEMFIT_STEPS"]):
        _channel.end_trial()


def _finish_if_shortened() -> None:
    """What follows the script in a wrapper would work on a model that is hardly trained."""
    if course.skips and not course.has_failed():
        _finish()


def _finish() -> NoReturn:
    for what in course.all_not_reached():
        _channel.report(note=f"Trials did not reach {what}.")
    for sample in course.samples:
        _channel.report(note=f"Trials tried the longest of {sample.seen:,} {sample.unit}. The others may be longer.")
    _channel.end_trial()
