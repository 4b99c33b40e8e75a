"""Reads a history for the report: what is live at the peak, each part's peak, and a step's curve."""

from __future__ import annotations

from collections import Counter
from typing import Any

from .history import Block, History, rounded
from .timeline import INFERENCE, LOADING, VALIDATION, Mark

POINTS_PER_PHASE = 48
KEPT = "kept tensors"


def moment(block: Block) -> dict[str, Any]:
    """When and where a block was taken."""
    mark = block.mark
    return {
        "phase": mark.phase,
        "part": mark.part,
        "step": mark.step,
        "longest": mark.is_longest,
        **block.origin._asdict(),
    }


def kind_at(block: Block, now: Mark) -> str:
    """An activation that has outlived its pass is being kept by the script."""
    # A turn of validation begins as the model is called, and its input is made just before.
    first_turn = now.turn - (now.part == VALIDATION)
    is_kept = block.kind == "activations" and block.mark.turn < first_turn and now.part != INFERENCE
    return KEPT if is_kept and block.mark.part != LOADING else block.kind


def at_the_peak(history: History) -> dict[str, Any]:
    _, peak = history.peak()
    sizes: Counter[Any] = Counter()
    counts: Counter[Any] = Counter()
    for block in history.live_with(peak):
        key = (block.origin, kind_at(block, peak.mark))
        sizes[key] += block.size
        counts[key] += 1
    live = [
        {**origin._asdict(), "kind": kind, "size_bytes": size, "tensors": counts[origin, kind]}
        for (origin, kind), size in sizes.most_common()
    ]
    return {"peak": moment(peak), "live": live}


def parts(history: History) -> list[dict[str, Any]]:
    """Each part of the run that was seen, in order. One that allocates nothing peaks at what it finds there."""
    peaks: dict[str, int] = {}
    later, level_before = history.marks[::-1], 0
    for block, level in history.levels(rounded):
        while later and later[-1].first_blocks[history.device] <= block.number:
            part = later.pop().part
            peaks[part] = max(peaks.get(part, 0), level - rounded(block))
        peaks[block.mark.part] = max(peaks.get(block.mark.part, 0), level)
        level_before = level
    for mark in reversed(later):
        peaks.setdefault(mark.part, level_before)
    return [{"name": part, "peak_allocated_bytes": peak} for part, peak in peaks.items() if peak]


def curve(history: History) -> list[dict[str, Any]]:
    """Each phase of the step with the highest peak, or of the whole run if nothing stepped."""
    stretches: list[tuple[Mark, list[int]]] = []
    for block, level in history.levels():
        if not stretches or stretches[-1][0][1:4] != block.mark[1:4]:
            stretches.append((block.mark, []))
        stretches[-1][1].append(level)
    backward = [(max(levels), mark.step, mark.part) for mark, levels in stretches if mark.phase == "backward"]
    _, step, part = max(backward, default=(0, None, None))
    highest: dict[str, list[int]] = {}
    for mark, levels in stretches:
        # With accumulation a phase comes again. Its highest stretch stands for all.
        if (step is None or (mark.step, mark.part) == (step, part)) and max(levels) >= max(
            highest.get(mark.phase, [0])
        ):
            highest[mark.phase] = levels
    return [{"phase": phase, "allocated_bytes": _downsampled(levels)} for phase, levels in highest.items()]


def _downsampled(levels: list[int]) -> list[int]:
    width = -(-len(levels) // POINTS_PER_PHASE)
    return [max(levels[start : start + width]) for start in range(0, len(levels), width)]
