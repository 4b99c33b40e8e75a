"""Plays the script's requests again on PyTorch's allocator, under a limit, to see whether and where it fails.

The allocator keeps a pool for each stream. So on streams of our own it starts empty, though the script's
tensors are still alive.
"""

from __future__ import annotations

import math
import os
import time
from typing import Callable, NamedTuple

from . import notes, runtime, settings
from .history import Block, History
from .memory import torch

OUR_STREAMS = 1 << 40
# As in the estimator's `required_bytes`: limits are tried 0.5% apart, and the need is found to within 0.1%.
STRIDE = 200
PRECISION = 1000
# The search for the need replays about so many actions. A long history gets a few replays, with limits further apart.
MOST_ACTIONS, FEWEST_REPLAYS = 6_000_000, 12
# So many of them are kept for closing in on the first limit that fails.
CLOSING_REPLAYS = 4
# Nor does it go on for longer than this after the rehearsal's time is up.
LATEST_SECONDS = 2
NO_LIMIT = 1 << 62


class Run(NamedTuple):
    allocated: int
    reserved: int
    failed_block: Block | None = None


class Bracket(NamedTuple):
    """What is known of the need: the reserved peak of a run, and a limit under which it failed."""

    enough: int
    too_little: int | None


class Limits(NamedTuple):
    """The most that the allocator can get, and the same less the headroom. None on an unlimited card."""

    most: int | None
    usable: int | None


class Judgement(NamedTuple):
    verdict: str
    # The run on the card, or on an unlimited one if that fails.
    run: Run
    # The least that the allocator needs.
    need: int
    failed_block: Block | None


def judge(history: History, unlimited: Run | None, limits: Limits, reset_peaks: Callable[[int], None]) -> Judgement:
    """`unlimited` is None if the history is no longer the one that the script has played."""
    errors = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)  # PyTorch logs each failure, and these are not the script's.
    try:
        return _judge(history, unlimited, limits, lambda limit: _play(history, limit, reset_peaks))
    finally:
        os.dup2(errors, 2)
        os.close(errors)


def _judge(history: History, unlimited: Run | None, limits: Limits, play: Callable[[int], Run]) -> Judgement:
    unlimited = unlimited or play(NO_LIMIT)
    if unlimited.failed_block is not None:  # It is more than this machine has addresses for.
        unlimited = Run(history.most_requested, history.most_requested)
    # A limit that the allocator never reaches changes nothing.
    on_card = unlimited if limits.most is None or unlimited.reserved <= limits.most else play(limits.most)
    if on_card.failed_block is not None:
        need = _need(history, play, Bracket(enough=unlimited.reserved, too_little=limits.most))
        return Judgement("does_not_fit", unlimited, need, on_card.failed_block)
    bracket = _through_headroom(play, on_card.reserved, limits.usable)
    return Judgement("fits" if bracket.too_little is None else "tight", on_card, _need(history, play, bracket), None)


def _through_headroom(play: Callable[[int], Run], enough: int, usable: int | None) -> Bracket:
    """Tries the limits from `enough` down to `usable`, and stops at one that is too little.

    Any part of the headroom may turn out to be taken, and a script can fail under one limit and run under a lower.
    """
    if usable is None or enough <= usable:
        return Bracket(enough, too_little=None)
    # Most scripts that fail in the headroom fail at its far end, so that is tried first.
    at_far_end = play(usable)
    if at_far_end.failed_block is not None:
        return Bracket(enough, too_little=usable)
    while (limit := _one_stride_below(enough)) > usable:
        run = play(limit)
        if run.failed_block is not None:
            return Bracket(enough, too_little=limit)
        enough = run.reserved
    return Bracket(at_far_end.reserved, too_little=None)


def _one_stride_below(limit: int) -> int:
    return limit - 1 - limit // STRIDE


def _need(history: History, play: Callable[[int], Run], bracket: Bracket) -> int:
    """Lowers the limit until the script first fails.

    An allocator that meets its limit gives cached segments back, so the reserved peak overstates the need.
    """
    enough = bracket.enough
    too_little = max(bracket.too_little or 0, history.most_requested - 1)
    replays_left = max(MOST_ACTIONS // len(history.actions), FEWEST_REPLAYS)
    while enough > too_little + 1 + enough // PRECISION:
        if replays_left == 0 or time.time() > (settings.DEADLINE or math.inf) + LATEST_SECONDS:
            _admit(enough, too_little)
            break
        stride = (enough - too_little) // max(replays_left - CLOSING_REPLAYS, 2)
        limit = max(min(_one_stride_below(enough), enough - stride), (too_little + enough) // 2)
        replays_left -= 1
        run = play(limit)
        if run.failed_block is None:
            enough = run.reserved
        else:
            too_little = limit
    # By luck, a run can reserve less than a limit under which it fails. The need must not contradict the verdict.
    return max(enough, too_little + 1)


def _admit(enough: int, too_little: int) -> None:
    if too_little < _one_stride_below(enough):
        notes.note(
            "It would take too long to work out exactly how much memory the script needs. "
            f"For what was seen, it may be up to {1 - too_little / enough:.0%} less than shown."
        )


def _play(history: History, limit: int, reset_peaks: Callable[[int], None]) -> Run:
    cuda = torch.cuda
    allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete
    cuda.empty_cache()
    reset_peaks(cuda.current_device())
    runtime.leave_room(limit)
    allocated, reserved = cuda.memory_allocated(), cuda.memory_reserved()
    addresses: dict[Block, int] = {}
    failed_block = None
    try:
        for block in history.actions:
            if block is None:
                cuda.empty_cache()
            elif block in addresses:
                free(addresses.pop(block))
            else:
                addresses[block] = allocate(block.size, OUR_STREAMS + block.stream)
    except cuda.OutOfMemoryError:
        failed_block = block
    for address in addresses.values():
        free(address)
    return Run(cuda.max_memory_allocated() - allocated, cuda.max_memory_reserved() - reserved, failed_block)
