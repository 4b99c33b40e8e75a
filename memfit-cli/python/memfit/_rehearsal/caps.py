"""The limits that a script puts on its own memory, or finds out by trying."""

from __future__ import annotations

import functools

from .._imports import after_import
from .._whole_run import course
from . import notes, replay, runtime, settings, timeline
from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .._training import Training
    from .history import History

_set_fraction = torch._C._cuda_setMemoryFraction
# The script's cap on each card.
_fractions: dict[int, float] = {}
# Each card's count of allocations before and after each of Lightning's searches for a batch.
_searches: list[tuple[tuple[int, ...], tuple[int, ...]]] = []


def install(training: Training) -> None:
    """A cap holds only in the replay, so that the script's whole need is seen."""
    torch._C._cuda_setMemoryFraction = lambda fraction, device: _fractions.update({device: fraction})
    torch.cuda._lazy_call(_lift_the_configured_cap)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.callbacks.batch_size_finder", functools.partial(_limit_the_search, training))


def _lift_the_configured_cap() -> None:
    """PYTORCH_ALLOC_CONF can set one too."""
    read = getattr(torch._C, "_cuda_getMemoryFraction", None)
    for device in range(settings.GPUS if read else 0):
        if (fraction := read(device)) < 1:  # type: ignore[misc]
            _fractions.setdefault(device, fraction)
            _set_fraction(1.0, device)


def own_cap(device: int) -> int | None:
    """None unless it is lower than the card's own limit."""
    if settings.LIMIT is None or device not in _fractions:
        return None
    cap = int(_fractions[device] * torch.cuda.get_device_properties(device).total_memory)
    return cap if cap < settings.LIMIT else None


def limits(device: int) -> replay.Limits:
    cap = own_cap(device)
    if cap is None or settings.USABLE is None:
        return replay.Limits(settings.LIMIT, settings.USABLE)
    return replay.Limits(cap, min(cap, settings.USABLE))


def _limit_the_search(training: Training, finder: Any) -> None:
    """Lightning's Tuner raises the batch until it meets an OOM, so for that time the card has its real size."""
    search: Callable[..., Any] = finder._scale_batch_size

    @functools.wraps(search)
    def search_on_the_card(*args: Any, **kwargs: Any) -> Any:
        start = timeline.first_blocks()
        course.is_paused = True
        runtime.leave_room(max((settings.LIMIT or replay.NO_LIMIT) - torch.cuda.memory_reserved(), 0))
        try:
            batch = search(*args, **kwargs)
        finally:
            runtime.leave_room(replay.NO_LIMIT)
            course.is_paused = False
            _searches.append((start, timeline.first_blocks()))
            training.forget_steps()
        notes.note(f"Lightning's Tuner picks a batch of {batch} on this card. The figures are for that batch.")
        return batch

    finder._scale_batch_size = search_on_the_card


def drop_searches(history: History) -> bool:
    """A search fills the card on purpose, and survives it. True if there was one."""
    windows = [range(start[history.device], end[history.device]) for start, end in _searches]
    if not windows:
        return False
    seen, dropped, latest = set(), set(), 0
    for block in filter(None, history.actions):
        if block not in seen:
            seen.add(block)
            latest = block.number
        elif any(block.number in window and latest in window for window in windows):
            dropped.add(block)
    history.replace([block for block in history.actions if block not in dropped])
    return True
