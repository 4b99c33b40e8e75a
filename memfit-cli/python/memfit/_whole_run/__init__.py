"""Takes an unchanged script through all the parts of its run in a few steps, for trials and rehearsals alike.

rewrite, statements   put the user's own `for`, `while` and `if` statements under watch
loaders, trainers     do the same for DataLoaders, the Trainer and Lightning
generation            and for transformers' loop over new tokens
loops, plan, rounds   decide when a loop has shown all that it will, and end it
outside               ends the run before it would start another program
cues                  brings forward what a counter would trigger later, such as an evaluation
longest, sizes        look through the data for the largest batch
course                what all of these share, and what they have found
"""

from __future__ import annotations

from .._imports import after_import
from . import course, generation, rewrite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .._training import Training


def install() -> None:
    """Called as Python starts. Nothing is skipped until `begin`."""
    rewrite.install()
    after_import("transformers.trainer_callback", lambda module: _trainers().pace_trainer(module))
    after_import("transformers.generation.utils", generation.pace)
    after_import("transformers.trainer", lambda module: _trainers().shorten_accumulation(module))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(package, lambda module: _trainers().pace_lightning(module))


def _trainers() -> Any:
    from . import trainers

    return trainers


def begin(torch: Any, training: Training, finish: Callable[[], NoReturn]) -> None:
    """Called once PyTorch is imported. `finish` ends the job when there is no more to see."""
    from . import loaders, loops, outside

    course.begin(torch, training, finish)
    training.after_each_step(lambda *_: loops.end_a_run_that_cannot_be_shortened())
    loaders.install(torch)
    outside.install()
