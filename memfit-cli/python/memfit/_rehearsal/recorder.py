"""Records the allocator's history, and ends the rehearsal with a report."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import json
import os
import signal
import sys
import time

from .. import _channel, _frameworks, _whole_run
from .._whole_run import course
from . import (
    breakdown,
    caps,
    company,
    failures,
    growth,
    guesses,
    host,
    notes,
    ranks,
    replay,
    runtime,
    settings,
    tape,
    what_if,
)
from .history import History
from .memory import torch
from .timeline import Timeline, first_blocks, memory_stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, NoReturn

# Judging so many takes a minute or two. For a snapshot, they all stay in PyTorch's larger record.
MOST_ALLOCATIONS = 500_000 if settings.WANTS_SNAPSHOT else 2_000_000
# A step that keeps a smaller share of what is live is not worth a note.
LEAST_GROWTH = 0.01
# No script has a use for this one.
TIME_IS_UP = signal.SIGRTMAX - 7

# PyTorch's and Python's own functions, which the script no longer reaches.
_reset_peaks = torch._C._cuda_resetPeakMemoryStats
_exit = os._exit


class Recorder:
    def __init__(self) -> None:
        self._tape = tape.Tape()
        self._timeline = Timeline()
        self._training = self._timeline.training
        # The live bytes after each step.
        self._live_bytes: dict[int, list[int]] = {}
        # Each device's peaks, up to the script's last reset of them.
        self._peaks = [replay.Run(allocated=0, reserved=0)] * settings.GPUS
        self._has_reported = False
        # The process that started CUDA. Its forks have nothing to report.
        self._pid: int | None = None

    def install(self) -> None:
        company.join()
        torch.cuda._lazy_call(self._begin)
        self._timeline.install()
        caps.install(self._training)
        if settings.STEPS is None:
            _whole_run.begin(torch, self._training, lambda: self._end("budget"))
        else:
            self._training.after_each_step(self._count_down)
        for name in _frameworks.TORCH_PEAK_RESETS:
            setattr(torch._C, name, self._save_and_reset_peaks)
        # The script's own recording would end ours.
        torch.cuda.memory._record_memory_history = lambda *args, **kwargs: None
        atexit.register(self._at_exit)
        os._exit = self._report_and_exit  # How a process of `multiprocessing` ends.
        if course.is_main_thread():
            signal.signal(TIME_IS_UP, lambda *_: self._end("timeout"))

    def check_length(self) -> None:
        """Keeps the record small, and ends a script that would run for ever."""
        if not course.is_main_thread() or self._training.is_in_backward or self._has_reported:
            return
        allocations = sum(first_blocks())
        if allocations - self._tape.allocations > tape.PIECE and not settings.WANTS_SNAPSHOT:
            with _no_timeout(), host.own_work(history=allocations - self._tape.allocations):
                self._tape.take_a_piece()
        if allocations > MOST_ALLOCATIONS:
            course.not_reached.append(f"all that follows the first {MOST_ALLOCATIONS:,} allocations")
            self._end("length")

    def _begin(self) -> None:
        if torch.cuda.get_allocator_backend() != "native":
            notes.abort("only PyTorch's own allocator can be rehearsed; take `backend:` out of PYTORCH_CUDA_ALLOC_CONF")
        self._tape.start()
        self._pid = os.getpid()
        company.join(uses_gpu=True)
        if settings.DEADLINE and signal.getsignal(TIME_IS_UP) != signal.SIG_DFL:
            _thread.start_new_thread(_interrupt_at, (settings.DEADLINE,))

    def _count_down(self, optimizer: Any) -> None:
        live_bytes = sum(stats["requested_bytes"]["all"]["current"] for stats in memory_stats())
        self._live_bytes.setdefault(id(optimizer), []).append(live_bytes)
        if settings.STEPS and self._training.steps >= settings.STEPS and not course.is_paused:
            self._end("steps")

    def _end(self, ended_by: str) -> NoReturn:
        self._report(ended_by)
        if company.is_last():
            _channel.end_trial()
        _exit(0)

    def _at_exit(self) -> None:
        self._report("exit")
        # What follows the script in a wrapper would work on a model that was never trained.
        if course.skips and not course.has_failed() and company.is_last():
            _channel.end_trial()

    def _report_and_exit(self, status: int) -> NoReturn:
        self._report("exit")
        _exit(status)

    def _save_peaks(self) -> None:
        for device, stats in enumerate(memory_stats()):
            saved = self._peaks[device]
            self._peaks[device] = replay.Run(
                allocated=max(saved.allocated, stats["allocated_bytes"]["all"]["peak"]),
                reserved=max(saved.reserved, stats["reserved_bytes"]["all"]["peak"]),
            )

    def _save_and_reset_peaks(self, device: int) -> None:
        self._save_peaks()
        _reset_peaks(device)

    def _report(self, ended_by: str) -> None:
        if self._has_reported or self._pid != os.getpid() or not torch.cuda.is_initialized():
            return
        self._has_reported = True
        if course.is_main_thread():
            signal.signal(TIME_IS_UP, signal.SIG_IGN)
        lifetime = company.lifetime()
        self._save_peaks()
        _channel.report()
        _channel.stop_reading_stats()  # The replay's peaks are not the script's.
        busiest = self._peaks.index(max(self._peaks))
        if self._peaks[busiest].allocated == 0:
            return
        try:
            with torch._C.DisableTorchFunction():
                findings = {**host.report(), **self._findings(busiest)}
                has_idle_optimizer = bool(course.skips and self._training.steps and self._training.idle_optimizers())
        except Exception as error:
            notes.abort(f"the allocator's history of PyTorch {torch.__version__} could not be read: {error!r}")
        if settings.GPUS > 1 and not ranks.has_started:
            notes.note("The script started no process group, so these are the figures of its busiest card.")
        if course.has_failed():
            failures.mark()  # There is then no verdict to doubt.
        else:
            self._note_doubts()
        if ended_by == "timeout":
            course.not_reached.append("the rest of the run, because of --timeout")
        findings.update(
            torch=str(torch.__version__),
            cuda=torch.version.cuda,
            steps=self._training.steps,
            ended_by=ended_by,
            skipped_ahead=bool(course.skips),
            not_reached=course.all_not_reached(),
            taken_as_alike=list(dict.fromkeys(course.taken_as_alike)),
            notes=notes.all_notes() + runtime.unmeasured(),
            clues={
                **guesses.report(),
                "has_cut_a_pass": any(not skip.trains for skip in course.skips),
                "has_used_a_cut_pass": course.has_used_a_cut_pass,
                "is_stopped_midway": course.is_stopped_midway,
                "has_idle_optimizer": has_idle_optimizer,
                "has_process_group": ranks.has_started,
                "named_ranks": [rank for rank in course.named_ranks if 0 <= rank < settings.GPUS],
                "card": _card(busiest),
                "lifetime": lifetime,
            },
        )
        notes.publish(f"{os.getpid()}.json", json.dumps(findings).encode())

    def _findings(self, device: int) -> dict[str, Any]:
        if snapshot := self._tape.stop():
            notes.publish(f"{os.getpid()}.pickle", snapshot)
        history = History(self._tape, device, self._timeline.finish(), self._timeline.owners)
        growths = growth.carry(history, course.skips)
        is_as_played = not caps.drop_searches(history) and not growths
        limits = caps.limits(device)
        torch.cuda.set_device(device)
        judged = replay.judge(history, self._peaks[device] if is_as_played else None, limits, _reset_peaks)
        if settings.WANTS_TRACE:
            notes.publish(f"{os.getpid()}.trace", json.dumps(what_if.trace(history)).encode())

        failed, failed_request = judged.failed_block, None
        if failed and limits.most is not None:
            failed_request = {"size_bytes": failed.size, **breakdown.moment(failed)}
            failed_request["filling_step"] = growth.failing_step(growths, failed, limits.most)
        # What the tensors may take, if the allocator's gaps stay the same share of it.
        room = limits.usable and limits.usable * history.most_requested / judged.need
        is_short = room is not None and judged.verdict != "fits"
        return {
            "verdict": judged.verdict,
            "peak_allocated_bytes": judged.run.allocated,
            "peak_reserved_bytes": judged.run.reserved,
            "allocator_bytes": judged.need,
            "own_cap_bytes": caps.own_cap(device),
            "failed_request": failed_request,
            **breakdown.at_the_peak(history),
            "phases": breakdown.parts(history),
            "curve": breakdown.curve(history),
            "growth": growth.report(growths, history.most_requested * LEAST_GROWTH, room),
            "samples": [what_if.margin(history, sample, room) for sample in course.samples],
            "advice": what_if.advice(history, room, course.batch_size) if is_short and not settings.WANTS_TRACE else [],
        }

    def _note_doubts(self) -> None:
        """Signs within these few steps that a whole run needs more."""
        live = max(self._live_bytes.values(), key=len, default=[])
        if self._training.has_optimizer and not self._training.steps:
            notes.note(
                "The script's optimizer never stepped, so training needs more. --verbose shows the script's output."
            )
        elif self._training.has_optimizer and self._training.steps == 1:
            notes.note("Only one step ran. Later steps may need more, since they start with the optimizer's state.")
        elif len(live) > 2 and (gain := min(live[-1] - live[-2], live[-2] - live[-3])) > live[-1] * LEAST_GROWTH:
            notes.note(
                f"Each of the last two steps kept at least {gain / 2**20:,.1f} MiB more than the one before. "
                "If that goes on, the card fills up. Leave out --steps to see whether it does."
            )


@contextlib.contextmanager
def _no_timeout() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [TIME_IS_UP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _card(device: int) -> str:
    """A process may have been given a card of its own under the number 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return visible[device].strip() if device < len(visible) else str(device)


def _interrupt_at(deadline: float) -> None:
    """The report is made in the main thread, so that the script allocates nothing meanwhile."""
    time.sleep(max(deadline - time.time(), 0))
    main = sys.modules["threading"].main_thread()
    signal.pthread_kill(main.ident, TIME_IS_UP)
