"""Ends a shortened run before it reaches beyond this machine's protected files.

A script that thinks it has trained may copy its results somewhere, send mail, or shut the machine down.
"""

from __future__ import annotations

import os
import sys

from . import course, loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The audit events with which it would, and the place of the command among each one's arguments.
ACTS = {"os.system": 0, "subprocess.Popen": 1, "os.exec": 1, "os.spawn": 2, "smtplib.connect": None}
# These only read, or change files, which are protected.
HARMLESS = frozenset("cat clear cp date df du echo free gzip ln ls mkdir mv nvidia-smi rm tar touch unzip zip".split())
# What is left unseen may then be work for the GPU.
ANOTHER_JOB = r"\b(python[\d.]*|torchrun|accelerate|deepspeed)(\s|$)|\.(py|sh)\b"


def install() -> None:
    sys.addaudithook(_end_before)


def _end_before(event: str, arguments: Any) -> None:
    if event not in ACTS or not course.skips or not course.is_paced_here():
        return
    frame: Any = sys._getframe(1)
    while frame.f_back and course.is_standard_library(frame.f_code.co_filename):
        frame = frame.f_back
    position = ACTS[event]
    if course.is_users(frame.f_code.co_filename):
        place = course.place(frame.f_code.co_filename, frame.f_lineno)
        end_before(None if position is None else arguments[position], place)


def end_before(command: Any, place: str) -> None:
    """Ends a shortened run, unless the command is harmless. It is None for mail."""
    text = "" if command is None else _text_of(command)
    if course.skips and not _is_harmless(text):
        import re  # It would slow the start of every process.

        is_training = any(loop.has_stepped for loop in loops.active)
        course.is_stopped_midway = is_training or bool(re.search(ANOTHER_JOB, text))
        course.give_up(f"all that follows {place}, where the script starts another program or sends mail")


def _text_of(command: Any) -> str:
    parts = [os.fsdecode(part) for part in (command if isinstance(command, (list, tuple)) else [command])]
    return " ".join(parts[2:] if parts[:2] == ["/bin/sh", "-c"] else parts)


def _is_harmless(text: str) -> bool:
    has_one_program = bool(text.strip()) and not any(sign in text for sign in ";&|`$\n")
    return has_one_program and os.path.basename(text.split()[0]) in HARMLESS
