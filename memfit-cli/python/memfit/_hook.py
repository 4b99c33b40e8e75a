"""What runs inside each Python process of a tracked job. No fault here may reach the job."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # Unlike signal, it is loaded already.
import _thread
import atexit
import os
import sys
from time import sleep  # Bound now, before gevent can replace it.

from . import _frameworks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

POLL_SECONDS = 0.25
RESETS = ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")
LONGEST_TEXT = 4000  # Even with every character escaped, a line stays under the reader's limit.

callbacks: list[Callable[[], object]] = []

_events = os.environ.get("MEMFIT_EVENTS")
_requests = os.environ.get("MEMFIT_CLEANUP")
# Held while a framework is asked, so that neither a fork nor the interpreter's end finds it halfway.
_lock = _thread.RLock()
_reported: dict[str, int] = {}
_installed = _watching = _over = False


def report(**fields: object) -> None:
    """Append an event, with the frameworks' marks if they have moved."""
    global _reported
    if not _events:
        return
    try:
        with _lock:
            marks = {} if _over else _frameworks.marks()
            event = {**(marks if marks != _reported else {}), **fields}
            _reported = marks
            if event:
                _append(_events, event)
    except Exception:
        pass


def _append(path: str, event: dict[str, Any]) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, (_json(event) + "\n").encode())  # One write, so that ranks do not mix lines.
    finally:
        os.close(descriptor)


def _json(value: object) -> str:
    """Importing json runs `eval`, which at exit makes Python forget that Ctrl-C ended it, and exit with 1."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, str):
        text = value.encode(errors="replace").decode()
        return '"' + "".join(f"\\u{ord(c):04x}" if c < " " or c in '"\\' else c for c in text) + '"'
    return "null" if value is None else str(value).lower()


def install() -> None:
    """Called as Python starts. A process that uses no framework gets no thread."""
    global _installed
    if _installed or not _events:
        return
    _installed = True
    atexit.register(_at_exit)
    os.register_at_fork(before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_forked)
    sys.meta_path.insert(0, _ImportSpy())
    if _requests:
        _watch()
    if not os.environ.get("MEMFIT_TRIAL"):
        return
    from . import _servers

    _servers.install()
    report(work={})  # A process that starts shows that the job has outlived any earlier exception.
    if os.environ.get("MEMFIT_REHEARSAL"):
        from . import _rehearsal

        _rehearsal.install()
    elif os.environ.get("MEMFIT_STEPS"):
        from . import _trial

        _trial.install()


class _ImportSpy:
    """Sees each import go by, and supplies `memfit` to a job that has no module of that name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name in _frameworks.PACKAGES:
            _watch()
        if name != "memfit":
            return None
        from importlib.machinery import PathFinder

        from ._imports import find_without

        theirs = find_without(self, name)
        # A folder of that name, as for logs, is found too, but has no code.
        if theirs is not None and (theirs.origin or any(map(_has_modules, theirs.submodule_search_locations or ()))):
            return theirs
        return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(__file__))])

    def invalidate_caches(self) -> None:
        pass


def _has_modules(folder: str) -> bool:
    return os.access(folder, os.R_OK) and any(name.endswith(".py") for name in os.listdir(folder))


def _watch() -> None:
    """Start the thread. The `threading` module does not know of it, so the job never waits for it."""
    global _watching
    if _watching:
        return
    _watching = True
    try:
        # A thread inherits this mask. If ours took signals, those that the job blocks or waits for would go astray.
        every_signal = [*range(1, 32), *range(_signal.SIGRTMIN, _signal.NSIG)]
        before = _signal.pthread_sigmask(_signal.SIG_BLOCK, every_signal)
        try:
            _thread.start_new_thread(_poll, (_request_count(),))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, before)
    except Exception:
        pass


def _request_count() -> int:
    """memfit asks for a cleanup by adding a byte to a file."""
    try:
        return os.path.getsize(_requests) if _requests else 0
    except OSError:
        return 0


def _poll(answered: int) -> None:
    while not _over:
        report()
        try:
            _report_before_resets()
            if _request_count() > answered:
                answered = _request_count()
                _clean_up()
        except Exception:
            pass
        sleep(POLL_SECONDS)


def _report_before_resets() -> None:
    """A job that resets PyTorch's peaks would lose those since the last poll."""
    native = sys.modules.get("torch._C")
    for name in RESETS:
        reset = getattr(native, name, None)
        if reset is not None and getattr(reset, "__module__", None) != __name__:
            setattr(native, name, _after_a_report(reset))


def _after_a_report(reset: Callable[..., object]) -> Callable[..., object]:
    def report_and_reset(*args: object) -> object:
        report()
        return reset(*args)

    return report_and_reset


def _clean_up() -> None:
    import gc

    # The job has registered them with its own copy of the package.
    for callback in list(getattr(sys.modules.get("memfit._hook"), "callbacks", ())):
        try:
            callback()
        except Exception as error:
            report(note=f"a cleanup callback failed: {error!r}"[:LONGEST_TEXT])
    gc.collect()
    with _lock:
        cuda = None if _over else _frameworks.started_cuda()
        if cuda:
            cuda.empty_cache()


def _forked() -> None:
    """A fork, such as a DataLoader worker, never cleans up: collecting would copy the pages it shares."""
    global _lock, _requests, _watching
    _lock, _requests = _thread.RLock(), None
    was_watching, _watching = _watching, False
    # It can start a GPU only if its parent has not.
    if was_watching and not _reported and not _frameworks.PACKAGES.isdisjoint(sys.modules):
        _watch()


def stop_reading() -> None:
    """The frameworks' marks no longer count from here on."""
    global _over
    with _lock:
        _over = True


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)  # Python sets this when it prints an uncaught exception.
    if error is None or isinstance(error, KeyboardInterrupt) or hasattr(sys, "ps1"):
        # A trial's script that ends well has outlived any exception of a helper that it ran.
        report(**({"work": {}} if os.environ.get("MEMFIT_TRIAL") else {}))
    else:
        import traceback

        report(exception="".join(traceback.format_exception_only(type(error), error)).strip()[:LONGEST_TEXT])
    stop_reading()
