"""Plays the script's requests again on PyTorch's allocator, under a limit, to see whether and where it fails.

The allocator keeps a pool for each stream. So on streams of our own it starts empty, though the script's
tensors are still alive.
"""

from __future__ import annotations

import os
from typing import Any, Callable, NamedTuple

from . import runtime, settings
from .history import History
from .memory import torch

OUR_STREAMS = 1 << 40
# As in the estimator: limits are tried 0.5% apart, and the need is found to within 0.1%.
STRIDE, PRECISION = 200, 1000
# A long history gets fewer tries. Its need is then a little high, never low.
MOST_ACTIONS = 2_000_000


class Run(NamedTuple):
    allocated: int
    reserved: int
    failed_block: int | None = None


def judge(history: History, allocated: int, reserved: int, reset_peaks: Callable[[int], None]) -> dict[str, Any]:
    """The verdict, the peaks on the card, and the least that the allocator needs."""
    errors = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)  # PyTorch logs each failure, and these are not the script's.
    try:
        return _judge(history, Run(allocated, reserved), lambda limit: _play(history, limit, reset_peaks))
    finally:
        os.dup2(errors, 2)
        os.close(errors)


def _judge(history: History, unlimited: Run, play: Callable[[int], Run]) -> dict[str, Any]:
    def under(limit: int | None, higher: Run) -> Run:
        """A limit that the allocator never reaches changes nothing."""
        return higher if limit is None or higher.reserved <= limit else play(limit)

    on_card = under(settings.LIMIT, unlimited)
    failed_request = None
    if on_card.failed_block is not None:
        size = history.blocks[on_card.failed_block].size
        failed_request = {"size_bytes": size, **history.origin(on_card.failed_block)}
        verdict, on_card, enough, too_little = "does_not_fit", unlimited, unlimited.reserved, settings.LIMIT
    elif (safe := under(settings.USABLE, on_card)).failed_block is not None:
        verdict, enough, too_little = "tight", on_card.reserved, settings.USABLE
    else:
        verdict, enough, too_little = "fits", safe.reserved, None

    # An allocator that meets its limit gives cached segments back, so the reserved peak overstates the need.
    too_little = max(too_little or 0, history.most_requested - 1)
    for _ in range(MOST_ACTIONS // len(history.actions)):
        if enough <= too_little + 1 + enough // PRECISION:
            break
        limit = max(enough - 1 - enough // STRIDE, (too_little + enough) // 2)
        run = play(limit)
        enough, too_little = (run.reserved, too_little) if run.failed_block is None else (enough, limit)
    return {
        "verdict": verdict,
        "peak_allocated_bytes": on_card.allocated,
        "peak_reserved_bytes": on_card.reserved,
        "allocator_bytes": enough,
        "failed_request": failed_request,
    }


def _play(history: History, limit: int, reset_peaks: Callable[[int], None]) -> Run:
    cuda, blocks = torch.cuda, history.blocks
    take, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete
    cuda.empty_cache()
    reset_peaks(cuda.current_device())
    runtime.leave_room(limit)
    allocated, reserved = cuda.memory_allocated(), cuda.memory_reserved()
    addresses: dict[int, int] = {}
    failed_block = None
    try:
        for action in history.actions:
            if action is None:
                cuda.empty_cache()
            elif action >= 0:
                addresses[action] = take(blocks[action].size, OUR_STREAMS + blocks[action].stream)
            else:
                free(addresses.pop(~action))
    except cuda.OutOfMemoryError:
        failed_block = action
    for address in addresses.values():
        free(address)
    return Run(cuda.max_memory_allocated() - allocated, cuda.max_memory_reserved() - reserved, failed_block)
