"""The two files through which a job and memfit talk: events go out, and requests for a cleanup come in."""

from __future__ import annotations

import _thread
import os
import sys
from time import sleep  # Bound now, before gevent can replace it.

from . import _frameworks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, NoReturn

LONGEST_TEXT = 4000  # Even with every character escaped, a line stays under the reader's limit.
SECONDS_TO_WAIT_FOR_KILL = 10

# That of the memfit that started us, and one for each `memfit.track()` block that we are in.
events_files = list(filter(None, [os.environ.get("MEMFIT_EVENTS")]))
cleanup_file = os.environ.get("MEMFIT_CLEANUP")
cleanup_callbacks: list[Callable[[], object]] = []

# Held while a framework is asked, so that neither a fork nor the interpreter's end finds it halfway.
lock = _thread.RLock()
is_reading_stats = True
reported_stats: dict[str, int] = {}


def text_of(error: BaseException) -> str:
    """An exception as an event carries it."""
    import traceback

    return "".join(traceback.format_exception_only(type(error), error)).strip()[:LONGEST_TEXT]


def report(**fields: object) -> None:
    """Append an event, with the frameworks' memory statistics if they have changed. This never raises."""
    global reported_stats
    if not events_files:
        return
    try:
        with lock:
            stats = _frameworks.memory_stats() if is_reading_stats else {}
            event = fields if stats == reported_stats else {**stats, **fields}
            reported_stats = stats
            for path in events_files if event else ():
                report_to(path, **event)
    except Exception:
        pass


def stop_reading_stats() -> None:
    """What the frameworks allocate from here on is not the job's."""
    global is_reading_stats
    with lock:
        is_reading_stats = False


def cleanup_requests() -> int:
    """How many cleanups memfit has asked for. Each adds a byte to the file."""
    try:
        return os.path.getsize(cleanup_file) if cleanup_file else 0
    except OSError:
        return 0


def reset_after_fork() -> None:
    """A fork, such as a DataLoader worker, never cleans up: collecting garbage would copy the pages it shares."""
    global lock, cleanup_file
    lock = _thread.RLock()
    cleanup_file = None


def end_trial() -> NoReturn:
    """Have memfit end the whole job. To exit would let a wrapping script go on to its next command."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            pass
    report(done=True)
    sleep(SECONDS_TO_WAIT_FOR_KILL)
    os._exit(0)


def report_to(path: str, **event: object) -> None:
    """Append an event to one tracker's file. A tracker that is gone has taken its file with it."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, (_json(event) + "\n").encode())  # One write, so that ranks do not mix lines.
        finally:
            os.close(descriptor)
    except OSError:
        pass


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
