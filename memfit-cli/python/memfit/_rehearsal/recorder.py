"""Records the allocator's history and the script's phases, and ends the rehearsal with a report."""

from __future__ import annotations

import atexit
import json
import os
import pickle
import sys

from .. import _channel, _frameworks, _training
from . import history, notes, ranks, replay, runtime, settings
from .memory import tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The history takes some 2 KiB of host memory for each.
MOST_ALLOCATIONS = 1_000_000
# A step that keeps a smaller share of what is live is not worth a note.
LEAST_GROWTH = 0.01

# PyTorch's own functions, which the script no longer reaches.
_record_history = torch.cuda.memory._record_memory_history
_reset_peaks = torch._C._cuda_resetPeakMemoryStats


class Recorder:
    def __init__(self) -> None:
        self._loop = _training.Loop(self._after_step, self._enter_phase)
        self._phases: list[list[history.PhaseStart]] = [[] for _ in range(settings.GPUS)]
        # For each optimizer, the live bytes after each of its steps.
        self._live_bytes: dict[Any, list[int]] = {}
        # Each device's peaks, up to the script's last reset of them.
        self._peaks = [replay.Run(allocated=0, reserved=0)] * settings.GPUS
        self._has_reported = False

    def install(self) -> None:
        torch.cuda._lazy_call(self._begin)
        self._loop.watch(torch)
        for name in _frameworks.TORCH_PEAK_RESETS:
            setattr(torch._C, name, self._save_and_reset_peaks)
        # The script's own recording would end ours.
        torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None
        atexit.register(self._report, "exit")

    def check_length(self) -> None:
        """A script that never steps may run for ever."""
        if sum(stats["allocation"]["all"]["allocated"] for stats in _memory_stats()) > MOST_ALLOCATIONS:
            notes.note(
                f"The script was ended after {MOST_ALLOCATIONS:,} allocations. What it does later may need more."
            )
            self._report("length")
            _channel.end_trial()

    def _begin(self) -> None:
        if torch.cuda.get_allocator_backend() != "native":
            notes.abort("only PyTorch's own allocator can be rehearsed; take `backend:` out of PYTORCH_CUDA_ALLOC_CONF")
        _record_history("all", context="alloc", stacks="python")

        def first_pass(module: Any, inputs: Any) -> None:
            if torch.cuda.is_initialized() and torch.cuda.memory_allocated():
                hook.remove()
                self._enter_phase("forward")

        hook = torch.nn.modules.module.register_module_forward_pre_hook(first_pass)

    def _enter_phase(self, phase: str) -> None:
        for phases, stats in zip(self._phases, _memory_stats()):
            first_block = stats["allocation"]["all"]["allocated"]
            phases.append(history.PhaseStart(first_block, phase, self._loop.steps + 1, notes.here()))

    def _after_step(self, optimizer: Any, step: int) -> None:
        live_bytes = sum(stats["requested_bytes"]["all"]["current"] for stats in _memory_stats())
        self._live_bytes.setdefault(optimizer, []).append(live_bytes)
        if step >= settings.STEPS:
            self._report("steps")
            _channel.end_trial()

    def _save_peaks(self) -> None:
        for device, stats in enumerate(_memory_stats()):
            saved = self._peaks[device]
            self._peaks[device] = replay.Run(
                allocated=max(saved.allocated, stats["allocated_bytes"]["all"]["peak"]),
                reserved=max(saved.reserved, stats["reserved_bytes"]["all"]["peak"]),
            )

    def _save_and_reset_peaks(self, device: int) -> None:
        self._save_peaks()
        _reset_peaks(device)

    def _report(self, ended_by: str) -> None:
        if self._has_reported or not torch.cuda.is_initialized():
            return
        self._has_reported = True
        self._save_peaks()
        _channel.report()
        _channel.stop_reading_stats()  # The replay's peaks are not the script's.
        busiest = self._peaks.index(max(self._peaks))
        if self._peaks[busiest].allocated == 0:
            return
        try:
            with torch._C.DisableTorchFunction():
                findings = self._findings(busiest)
        except Exception as error:
            notes.abort(f"the allocator's history of PyTorch {torch.__version__} could not be read: {error!r}")
        if settings.GPUS > 1 and not ranks.has_started:
            notes.note("The script started no process group, so these are the figures of its busiest card.")
        if not hasattr(sys, "last_value"):  # After an uncaught exception there is no verdict to doubt.
            self._note_doubts()
        findings.update(
            torch=str(torch.__version__),
            cuda=torch.version.cuda,
            steps=self._loop.steps,
            ended_by=ended_by,
            notes=notes.all_notes() + runtime.unmeasured(),
        )
        notes.publish(f"{os.getpid()}.json", json.dumps(findings).encode())

    def _findings(self, device: int) -> dict[str, Any]:
        snapshot = torch.cuda.memory._snapshot()
        _record_history(None)
        if settings.WANTS_SNAPSHOT:
            notes.publish(f"{os.getpid()}.pickle", pickle.dumps(snapshot))
        recorded = history.History(snapshot["device_traces"][device], self._phases[device], self._state_addresses())
        torch.cuda.set_device(device)
        verdict = replay.judge(recorded, self._peaks[device], _reset_peaks)
        return {**recorded.at_the_peak(), "curve": recorded.curve(), **verdict}

    def _state_addresses(self) -> set[int]:
        """Where the optimizers keep their state. A DTensor's is in its local shard."""
        states = [state for optimizer in self._live_bytes for state in optimizer.state.values()]
        tensors = tensors_in(value for state in states if isinstance(state, dict) for value in state.values())
        return {getattr(tensor, "_local_tensor", tensor).data_ptr() for tensor in tensors}

    def _note_doubts(self) -> None:
        """Signs within these few steps that a whole run needs more."""
        live = max(self._live_bytes.values(), key=len, default=[])
        if self._loop.has_optimizer and not live:
            notes.note(
                "The script's optimizer never stepped, so training needs more. --verbose shows the script's output."
            )
        elif len(live) == 1:
            notes.note("Only one step ran. Later steps may need more, since they start with the optimizer's state.")
        elif len(live) > 2:
            growth = min(live[-1] - live[-2], live[-2] - live[-3])
            if growth > live[-1] * LEAST_GROWTH:
                notes.note(
                    f"Each of the last two steps kept at least {growth / 2**20:,.1f} MiB more than the one before. "
                    "If that goes on, the card fills up. Look for a list that collects tensors, or raise --steps."
                )


def _memory_stats() -> list[Any]:
    devices = range(settings.GPUS if torch.cuda.is_initialized() else 0)
    return [torch.cuda.memory_stats_as_nested_dict(device) for device in devices]
