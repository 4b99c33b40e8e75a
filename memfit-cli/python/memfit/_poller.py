"""The thread that reports the frameworks' memory while a job runs, and cleans up when memfit asks."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # Unlike signal, it is loaded already.
import _thread
import sys
from time import sleep  # Bound now, before gevent can replace it.

from . import _channel, _frameworks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

POLL_SECONDS = 0.25

_is_started = False


def start() -> None:
    """Start the thread, once. The `threading` module does not know of it, so the job never waits for it."""
    global _is_started
    if _is_started:
        return
    _is_started = True
    try:
        # A thread inherits this mask. If ours took signals, those that the job blocks or waits for would go astray.
        every_signal = [*range(1, 32), *range(_signal.SIGRTMIN, _signal.NSIG)]
        before = _signal.pthread_sigmask(_signal.SIG_BLOCK, every_signal)
        try:
            _thread.start_new_thread(_poll, (_channel.cleanup_requests(),))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, before)
    except Exception:
        pass


def restart_after_fork() -> None:
    """A fork has lost the thread. It needs one only if it can still start a GPU, because its parent has not."""
    global _is_started
    was_started = _is_started
    _is_started = False
    has_framework = not _frameworks.PACKAGES.isdisjoint(sys.modules)
    if was_started and has_framework and not _channel.reported_stats:
        start()


def _poll(cleanups_done: int) -> None:
    while _is_wanted():
        _channel.report()
        try:
            report_before_resets()
            cleanups_wanted = _channel.cleanup_requests()
            if cleanups_wanted > cleanups_done:
                cleanups_done = cleanups_wanted
                _clean_up()
        except Exception:
            pass
        sleep(POLL_SECONDS)


def _is_wanted() -> bool:
    """The thread ends with the last `memfit.track()` block, and the next block starts another."""
    global _is_started
    with _channel.lock:
        _is_started = bool(_channel.events_files)
        return _is_started and _channel.is_reading_stats


def report_before_resets() -> None:
    """A job that resets PyTorch's peaks would lose those since the last poll."""
    native = sys.modules.get("torch._C")
    for name in _frameworks.TORCH_PEAK_RESETS:
        reset = getattr(native, name, None)
        if reset is not None and getattr(reset, "__module__", None) != __name__:
            setattr(native, name, _after_a_report(reset))


def _after_a_report(reset: Callable[..., object]) -> Callable[..., object]:
    def report_and_reset(*args: object) -> object:
        _channel.report()
        return reset(*args)

    return report_and_reset


def _clean_up() -> None:
    import gc

    for callback in list(_channel.cleanup_callbacks):
        try:
            callback()
        except Exception as error:
            _channel.report(note=f"a cleanup callback failed: {error!r}"[: _channel.LONGEST_TEXT])
    gc.collect()
    with _channel.lock:
        cuda = _frameworks.started_cuda()
        if cuda and _channel.is_reading_stats:
            cuda.empty_cache()
