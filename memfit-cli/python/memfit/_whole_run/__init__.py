"""Takes an unchanged script through all the parts of its run in a few steps, for trials and rehearsals alike.

rewrite, statements   put the user's own `for`, `while` and `if` statements under watch
loaders, trainers     do the same for DataLoaders, the Trainer and Lightning
loops                 decides when a loop has shown all that it will, and ends it
cues                  brings forward what a counter would trigger later, such as an evaluation
longest, sizes        look through the data for the largest batch
course                what all of these share, and what they have found
"""

from __future__ import annotations

import sys

from .._imports import after_import
from . import course, rewrite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .._training import Training

# The audit events with which a script starts a program or sends mail.
OUTSIDE_ACTS = frozenset({"os.system", "os.exec", "os.spawn", "subprocess.Popen", "smtplib.connect"})


def install() -> None:
    """Called as Python starts. Nothing is skipped until `begin`."""
    rewrite.install()
    after_import("transformers.trainer_callback", lambda module: _trainers().pace_trainer(module))
    after_import("transformers.trainer", lambda module: _trainers().shorten_accumulation(module))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(package, lambda module: _trainers().pace_lightning(module))


def _trainers() -> Any:
    from . import trainers

    return trainers


def begin(torch: Any, training: Training, finish: Callable[[], NoReturn]) -> None:
    """Called once PyTorch is imported. `finish` ends the job when there is no more to see."""
    from . import loaders, loops

    course.begin(torch, training, finish)
    training.after_each_step(lambda *_: loops.end_a_run_that_cannot_be_shortened())
    loaders.install(torch)
    sys.addaudithook(_end_before_outside_acts)


def _end_before_outside_acts(event: str, arguments: object) -> None:
    """A script that thinks its training is over may copy its results somewhere, or shut the machine down."""
    if event not in OUTSIDE_ACTS or not course.skips or not course.is_paced_here():
        return
    frame: Any = sys._getframe(1)
    while frame.f_back and course.is_standard_library(frame.f_code.co_filename):
        frame = frame.f_back
    if course.is_users(frame.f_code.co_filename):
        place = course.place(frame.f_code.co_filename, frame.f_lineno)
        course.give_up(f"all that follows {place}, where the script starts another program or sends mail")
