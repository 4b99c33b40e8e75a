"""Tells memfit of a script that has failed, since a shell script or a notebook may go on as if it had not."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys

from .. import _channel
from .._whole_run import course
from . import notes, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

MARK = "failed"


def install() -> None:
    """Libraries start programs that are meant to fail, so only a file of the user's is watched."""
    script = sys.argv[0]
    if script.endswith(".py") and course.is_users(os.path.abspath(script)):
        atexit.register(_check_ending, script, os.path.isfile(script))


def _check_ending(script: str, is_there: bool) -> None:
    if not is_there:
        _channel.report(note=f"There is no {script} for Python to run.")
    elif course.exit_code not in (None, 0):
        _channel.report(note=f"{script} ended with exit({course.exit_code!r}).")
    if course.has_failed() or not is_there:
        mark()


def mark() -> None:
    if settings.FOLDER:
        notes.publish(MARK, b"")


@contextlib.contextmanager
def passed_over() -> Iterator[None]:
    """For code that the user expects to fail."""
    path = os.path.join(settings.FOLDER or "", MARK)
    had_failed = os.path.exists(path)
    with contextlib.suppress(Exception):
        yield
    if settings.FOLDER and not had_failed and os.path.exists(path):
        os.remove(path)
