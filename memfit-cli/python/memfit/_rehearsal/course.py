"""The course of a rehearsal: it follows the script from phase to phase, and ends it with a report."""

from __future__ import annotations

import atexit
import json
import os
import pickle
import sys

from .. import _hook, _trial, _work
from . import history, notes, ranks, replay, runtime, settings
from .memory import tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The history takes some 2 KiB of host memory for each.
MOST_ALLOCATIONS = 1_000_000
# A step that keeps a smaller share of what is live is not worth a note.
LEAST_GROWTH = 0.01

_marks: list[list[history.Mark]] = [[] for _ in range(settings.GPUS)]
_steps: dict[Any, int] = {}
# The live bytes after each step of each optimizer.
_levels: dict[Any, list[int]] = {}
_has_optimizer = False
# Each device's allocated and reserved peaks, up to the script's last reset of them.
_peaks = [(0, 0)] * settings.GPUS
_is_over = False
_record, _reset_peaks = torch.cuda.memory._record_memory_history, torch._C._cuda_resetPeakMemoryStats


def install() -> None:
    from importlib import import_module

    torch.cuda._lazy_call(_begin)
    optimizers = import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_pre_hook(lambda *_: _enter("optimizer"))
    _work.watch_optimizers(torch, _after_step)
    optimizers.register_optimizer_step_post_hook(lambda *_: _enter("forward"))
    run_backward = torch.autograd._engine_run_backward
    depth = 0

    def run_backward_as_phase(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        _enter("backward")
        depth += 1  # Reentrant checkpointing runs one pass inside another.
        try:
            return run_backward(*args, **kwargs)
        finally:
            depth -= 1
            if depth == 0:
                _enter("forward")

    def note_and_reset(device: int) -> None:
        _note_peaks()
        _reset_peaks(device)

    add_group = optimizers.Optimizer.add_param_group

    def note_and_add_group(*args: Any, **kwargs: Any) -> Any:
        global _has_optimizer
        _has_optimizer = True
        return add_group(*args, **kwargs)

    optimizers.Optimizer.add_param_group = note_and_add_group
    torch.autograd._engine_run_backward = run_backward_as_phase
    for name in _hook.RESETS:
        setattr(torch._C, name, note_and_reset)
    # The script's own recording would end ours.
    torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None
    atexit.register(_report, "exit")


def _begin() -> None:
    if torch.cuda.get_allocator_backend() != "native":
        notes.refuse("only PyTorch's own allocator can be rehearsed; take `backend:` out of PYTORCH_CUDA_ALLOC_CONF")
    _record("all", context="alloc", stacks="python")

    def first_pass(module: Any, inputs: Any) -> None:
        if torch.cuda.is_initialized() and torch.cuda.memory_allocated():
            hook.remove()
            _enter("forward")

    hook = torch.nn.modules.module.register_module_forward_pre_hook(first_pass)


def _statistics() -> list[Any]:
    devices = range(settings.GPUS if torch.cuda.is_initialized() else 0)
    return [torch.cuda.memory_stats_as_nested_dict(device) for device in devices]


def _enter(phase: str) -> None:
    step = max(_steps.values(), default=0) + 1
    for marks, statistics in zip(_marks, _statistics()):
        marks.append(history.Mark(statistics["allocation"]["all"]["allocated"], phase, step, notes.here()))


def _note_peaks() -> None:
    for device, statistics in enumerate(_statistics()):
        allocated, reserved = (statistics[name]["all"]["peak"] for name in ("allocated_bytes", "reserved_bytes"))
        _peaks[device] = (max(_peaks[device][0], allocated), max(_peaks[device][1], reserved))


def _after_step(optimizer: Any, step: int) -> None:
    _steps[optimizer] = step
    level = sum(statistics["requested_bytes"]["all"]["current"] for statistics in _statistics())
    _levels.setdefault(optimizer, []).append(level)
    if step >= settings.STEPS:
        _enter("forward")
        _report("steps")
        _trial.end()


def check_length() -> None:
    """A script that never steps may run for ever."""
    if sum(statistics["allocation"]["all"]["allocated"] for statistics in _statistics()) > MOST_ALLOCATIONS:
        notes.note(f"The script was ended after {MOST_ALLOCATIONS:,} allocations. What it does later may need more.")
        _report("length")
        _trial.end()


def _note_doubts() -> None:
    """Signs within these few steps that a whole run needs more."""
    levels = max(_levels.values(), key=len, default=[])
    if _has_optimizer and not levels:
        notes.note("The script's optimizer never stepped, so training needs more. --verbose shows the script's output.")
    elif len(levels) == 1:
        notes.note("Only one step ran. The second is the first to start with the optimizer's state, and may need more.")
    elif len(levels) > 2:
        rise = min(levels[-1] - levels[-2], levels[-2] - levels[-3])
        if rise > levels[-1] * LEAST_GROWTH:
            notes.note(
                f"Each of the last two steps kept at least {rise / 2**20:,.1f} MiB more than the one before. "
                "If that goes on, the card fills up; look for a list of tensors, or raise --steps."
            )


def _report(ended_by: str) -> None:
    global _is_over
    if _is_over or not torch.cuda.is_initialized():
        return
    _is_over = True
    _note_peaks()
    _hook.report()
    _hook.stop_reading()  # The replay's marks are not the script's.
    device = _peaks.index(max(_peaks))
    if _peaks[device][0] == 0:
        return
    try:
        with torch._C.DisableTorchFunction():
            findings = _findings(device)
    except Exception as error:
        notes.refuse(f"the allocator's history of PyTorch {torch.__version__} could not be read: {error!r}")
    if settings.GPUS > 1 and not ranks.has_started:
        notes.note("The script started no process group, so these are the figures of its busiest card.")
    if not hasattr(sys, "last_value"):  # After an uncaught exception there is no verdict to doubt.
        _note_doubts()
    findings.update(
        torch=str(torch.__version__),
        cuda=torch.version.cuda,
        steps=max(_steps.values(), default=0),
        ended_by=ended_by,
        notes=notes.all_notes() + runtime.unmeasured(),
    )
    notes.publish(f"{os.getpid()}.json", json.dumps(findings).encode())


def _findings(device: int) -> dict[str, Any]:
    snapshot = torch.cuda.memory._snapshot()
    _record(None)
    if settings.WANTS_SNAPSHOT:
        notes.publish(f"{os.getpid()}.pickle", pickle.dumps(snapshot))
    states = (state.values() for optimizer in _steps for state in optimizer.state.values() if isinstance(state, dict))
    tensors = (getattr(tensor, "_local_tensor", tensor) for values in states for tensor in tensors_in(values))
    past = history.History(snapshot["device_traces"][device], _marks[device], {t.data_ptr() for t in tensors})
    torch.cuda.set_device(device)
    return {**past.at_the_peak(), "curve": past.curve(), **replay.judge(past, *_peaks[device], _reset_peaks)}
