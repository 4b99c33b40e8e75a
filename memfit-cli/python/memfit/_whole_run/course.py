"""How far the script has come, and what has been skipped on the way."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .._training import Training

# The counters at one moment. `first_blocks` has each card's count of allocations, and the other sizes are sums.
Reading = namedtuple(
    "Reading", "first_blocks allocations requested_bytes live_blocks live_bytes updates passes batches step seconds"
)
# Rounds that were left out. `readings` bound the last ones that ran. `rounds` is None if the loop has no known end.
# `has_grown` is whether it has grown for as long as it was watched.
Skip = namedtuple("Skip", "trains has_grown readings rounds")
# So many samples, batches or rounds were seen of inputs whose sizes have no evident limit. `length` is the longest
# one's, and `ratio` the longest batch's size over an ordinary one's.
Sample = namedtuple("Sample", "trains unit seen total length ratio")

IS_WANTED = bool(os.environ.get("MEMFIT_WHOLE_RUN"))
# memfit asks for this after a script has failed on a pass that was cut short, as when it counts its predictions.
KEEPS_PASSES_WHOLE = "whole-passes" in os.environ.get("MEMFIT_WHOLE_RUN", "")
# And for this after it has failed for want of some epochs, or beyond a threshold that its counters had not reached.
SKIPS_NO_EPOCH = "whole-epochs" in os.environ.get("MEMFIT_WHOLE_RUN", "")

torch: Any = None
training: Training
_finish: Callable[[], NoReturn]
is_compiling: Callable[[], bool] = bool
# Set while a trainer makes trials of its own.
is_paused = False

batches = 0
skipped_steps = 0.0
epoch = 1
batch_size: int | None = None
exit_code: object = None
is_on_longest_batch = False
has_passed_a_milestone = False

skips: list[Skip] = []
not_reached: list[str] = []
# The epochs that the script has broken off. That is worth telling unless it has failed.
left_early: list[str] = []
# Whether the job was ended inside a loop that trains.
is_stopped_midway = False
# The loops whose skipped rounds may have had other inputs, for all that can be seen.
taken_as_alike: list[str] = []
# What each pass that was cut short has brought back to the host, and whether the script has gone on to work on that.
cut_gatherings: list[Any] = []
has_used_a_cut_pass = False
samples: list[Sample] = []
# The ranks that the script singles out by number.
named_ranks: set[int] = set()

_model_calls = 0
_model_hooks: list[Any] = []
_main_thread = _thread.get_ident()
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def begin(the_torch: Any, the_training: Training, finish: Callable[[], NoReturn]) -> None:
    global torch, training, _finish, is_compiling
    torch, training, _finish = the_torch, the_training, finish
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def is_main_thread() -> bool:
    return _thread.get_ident() == _main_thread


def is_paced_here() -> bool:
    """Only the main thread is paced. A loader's worker has no loop that trains, so nothing happens to it."""
    return torch is not None and not is_paused and is_main_thread()


def has_real_ranks() -> bool:
    distributed = torch.distributed
    is_one_of_many = distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
    return bool(is_one_of_many and not training.is_rehearsed)


def read() -> Reading:
    cuda = torch.cuda
    cards = [cuda.memory_stats_as_nested_dict(card) for card in range(cuda.is_initialized() and cuda.device_count())]

    def total(name: str, field: str) -> int:
        return sum(card[name]["all"][field] for card in cards if name in card)

    return Reading(
        first_blocks=tuple(card["allocation"]["all"]["allocated"] for card in cards),
        allocations=total("allocation", "allocated"),
        requested_bytes=total("requested_bytes", "allocated"),
        live_blocks=total("allocation", "current"),
        live_bytes=total("requested_bytes", "current"),
        updates=training.updates,
        passes=training.backward_passes,
        batches=batches,
        step=step(),
        seconds=time.monotonic(),
    )


def step() -> int:
    """The steps that the real run would have made by now."""
    return training.steps + round(skipped_steps)


def all_not_reached() -> list[str]:
    return list(dict.fromkeys([*not_reached, *([] if has_failed() else left_early)]))


def has_failed() -> bool:
    """Whether the script has ended in an error."""
    return hasattr(sys, "last_value") or exit_code not in (None, 0)


def watch_for_a_model() -> int:
    """A number that rises when a module is next called. A hook that stayed would get in torch.compile's way."""

    def count(*_: object) -> None:
        global _model_calls
        _model_calls += 1
        while _model_hooks:
            _model_hooks.pop().remove()

    if not _model_hooks:
        _model_hooks.append(torch.nn.modules.module.register_module_forward_pre_hook(count))
    return _model_calls


def has_called_a_model(since: int) -> bool:
    return _model_calls > since


def give_up(what: str) -> NoReturn:
    not_reached.append(what)
    _finish()


def is_standard_library(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and not _is_installed(file)


def is_users(file: str) -> bool:
    return not (_is_installed(file) or is_standard_library(file) or file.startswith(OURS))


def _is_installed(file: str) -> bool:
    return f"site-packages{os.sep}" in file or f"dist-packages{os.sep}" in file


def place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"
