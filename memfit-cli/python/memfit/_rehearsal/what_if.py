"""Works out from the history what would lower the peak, and how much longer an input could be."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from typing import TYPE_CHECKING, Any, Callable

from .breakdown import KEPT, kind_at
from .history import Block, History
from .timeline import INFERENCE, LOADING, SAVING, VALIDATION

if TYPE_CHECKING:
    from .._whole_run.course import Sample

# A change that saves less than this share of the peak is not worth making.
LEAST_SAVING = 0.03
HALVINGS = 8


def _is_training(block: Block) -> bool:
    return block.mark.part not in (LOADING, VALIDATION, SAVING, INFERENCE)


def _follows_the_batch(history: History) -> Callable[[Block], bool]:
    """A pass also makes tensors of the weights' shapes, such as autocast's copies."""
    weights = {block.size for block in history.actions if block and block.kind == "weights" and block.size > 1 << 16}
    weight_sizes = {int(size * ratio) for size in weights for ratio in (0.5, 1, 2)}

    def follows(block: Block) -> bool:
        is_of_a_pass = block.kind in ("activations", "temporaries") and block.mark.phase in ("forward", "backward")
        return is_of_a_pass and not (block.size in weight_sizes and _is_from_autocast_or_backward(block))

    return follows


def _is_from_autocast_or_backward(block: Block) -> bool:
    return block.mark.phase == "backward" or "torch/nn/modules" in block.stack.innermost[0]


def advice(history: History, room: float | None, batch: int | None) -> list[dict[str, Any]]:
    """`room` is the most that the tensors may take, if they take more."""
    level, peak = history.peak()
    live = history.live_with(peak)
    found = [_smaller_batch(history, peak, room, batch)]

    def saving(change: str, is_gone: Callable[[Block], bool], **more: object) -> None:
        if sum(block.size for block in live if is_gone(block)) >= LEAST_SAVING * level:
            after, _ = history.peak(lambda block: 0 if is_gone(block) else block.size)
            found.append({"change": change, "saves_bytes": level - after, **more})

    kept: Counter[Any] = Counter()
    for block in live:
        kept[block.origin] += block.size * (kind_at(block, peak.mark) == KEPT)
    origin, size = kept.most_common(1)[0]
    if size >= LEAST_SAVING * level:
        # The same line's tensors are needed during their own pass, so only this peak can be spoken for.
        others = max((it for block, it in history.levels() if block.mark.turn <= 1), default=0)
        found.append({"change": "free", "saves_bytes": min(size, level - others) or size, **origin._asdict()})

    if peak.mark.part == VALIDATION and peak.mark.has_gradients:
        saving("no_grad", lambda block: block.mark.part == VALIDATION and "*" in (block.origin.module or ""))
    elif peak.mark.phase == "optimizer":
        saving("fused_optimizer", lambda block: block.mark.phase == "optimizer" and block.kind == "temporaries")
    elif _is_training(peak):
        # A layer that runs in the backward pass is checkpointed already.
        again = {
            block.origin.module
            for block in history.actions
            if block and block.mark.phase == "backward" and block.stack.module
        }
        layers = {block.origin.module for block in live if "*" in (block.origin.module or "")}
        if not again & layers:
            stored = {block.origin for block in live if block.kind == "activations" and block.origin.module in layers}
            saving("checkpointing", lambda it: it.kind == "activations" and _is_training(it) and it.origin in stored)
    worthwhile = [change for change in found if change["saves_bytes"] >= LEAST_SAVING * level]
    return sorted(worthwhile, key=lambda change: -change["saves_bytes"])


def _smaller_batch(history: History, peak: Block, room: float | None, batch: int | None) -> dict[str, Any]:
    follows, trains = _follows_the_batch(history), _is_training(peak)
    scaled = {block for block in history.actions if block and follows(block) and _is_training(block) == trains}

    def peak_at(share: float) -> int:
        return history.peak(lambda block: int(block.size * share) if block in scaled else block.size)[0]

    share, batch = 0.5, batch if trains else None
    is_enough = room is not None and peak_at(1 / (batch or 1 << HALVINGS)) <= room
    if is_enough:
        low, high = 0.0, 1.0
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if peak_at(middle) <= room else (low, middle)  # type: ignore[operator]
        share = max(low, 1 / (batch or 1 << HALVINGS))
    smaller = max(int(batch * share), 1) if batch else None
    share = smaller / batch if smaller and batch else share
    return {
        "change": "validation_batch" if peak.mark.part == VALIDATION else "batch",
        "saves_bytes": history.most_requested - peak_at(share),
        "share": share,
        "batch": smaller,
        "is_enough": is_enough,
    }


def margin(history: History, sample: Sample, room: float | None) -> dict[str, Any]:
    """How many times longer than the longest input seen one could be. Attention may grow with the square of that."""
    longest, ordinary, floor = 0, 0, math.inf
    for block, level in history.levels():
        mark = block.mark
        if mark.phase not in ("forward", "backward") or mark.part == LOADING or _is_training(block) != sample.trains:
            continue
        if mark.is_longest or not sample.trains or sample.unit == "rounds":
            longest, floor = max(longest, level), min(floor, level)
        else:
            ordinary = max(ordinary, level)
    # All of a pass is taken to grow, unless shorter batches show how much of it does.
    varies = max(longest, ordinary) - floor
    if 0 < ordinary <= longest and sample.ratio > 1.1:
        varies = min(varies, (longest - ordinary) / (1 - sample.ratio**-2))
    times = math.sqrt(max(1 + (room - max(longest, ordinary)) / varies, 0)) if room is not None and varies > 0 else None
    return {"unit": sample.unit, "seen": sample.seen, "total": sample.total, "longest": sample.length, "margin": times}


def trace(history: History) -> dict[str, Any]:
    """What a search scales to other batches. An action is a block's number where it is taken, and again where freed."""
    follows = _follows_the_batch(history)
    numbers = {block: number for number, block in enumerate(dict.fromkeys(filter(None, history.actions)))}

    def site(block: Block) -> int:
        return zlib.crc32(f"{block.mark.phase} {block.stack.innermost}".encode())

    return {
        "is_expandable": history.is_expandable,
        "blocks": [(block.size, site(block), follows(block)) for block in numbers],
        "actions": [numbers[block] for block in history.actions if block],
    }
