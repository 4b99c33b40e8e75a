"""Carries what a shortened loop keeps to the loop's real length, by adding to the history."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from .history import Block, History, rounded

if TYPE_CHECKING:
    from .._whole_run.course import Skip

# The skipped rounds' tensors become at most so many blocks, and each kept tensor at most so many of them.
MOST_BLOCKS, MOST_PIECES = 4096, 16
# A tensor that joins all the kept ones has their size, or that size in another type.
JOINED_RATIOS = (1, 2, 4, 0.5, 0.25)
# As a share of the peak.
NEGLIGIBLE = 0.001
# Weights and an optimizer's state may come late, but they come only once.
KEPT_KINDS = ("activations", "temporaries", "gradients")


class Growth(NamedTuple):
    skip: Skip
    bytes_per_round: int
    # The largest of what is kept.
    block: Block
    # The peak of the last round that ran, and of the last one in the real run.
    peak_before: int
    peak_after: int
    # The numbers of the blocks that stand for the skipped rounds.
    numbers: range


def carry(history: History, skips: list[Skip]) -> list[Growth]:
    """Inner loops were cut first, so an outer one sees their growth in full."""
    found = (_carry(history, skip) for skip in skips if _may_grow(skip, history.most_requested))
    return [growth for growth in found if growth]


def _may_grow(skip: Skip, peak: int) -> bool:
    if len(skip.readings) < 3 or skip.rounds == 0 or not skip.readings[-3].first_blocks:
        return False
    # What training keeps adds up over the epochs, however little it is.
    rise = skip.readings[-1].live_bytes - skip.readings[-2].live_bytes
    if not skip.trains and skip.rounds and 0 <= rise * skip.rounds < NEGLIGIBLE * peak:
        return False
    first, second, third = (reading.live_blocks for reading in skip.readings[-3:])
    return bool(first < second < third or skip.has_grown)


def _carry(history: History, skip: Skip) -> Growth | None:
    start, middle, end = (reading.first_blocks[history.device] for reading in skip.readings[-3:])
    blocks = [block for block in dict.fromkeys(history.actions) if block and start <= block.number < end]
    before, last = [it for it in blocks if it.number < middle], [it for it in blocks if it.number >= middle]
    if not (before and last):
        return None
    live = history.live_with(last[-1])
    # A line that keeps its tensors for good has some from three rounds alive.
    still_there = Counter(block.origin for block in live if block.number < start)
    kept = [it for it in live if start <= it.number < middle and still_there[it.origin] and it.kind in KEPT_KINDS]
    # A tensor that is joined with each new one is larger in each round, and so are those that are made from it.
    pairs = zip(before, last) if skip.has_grown and len(before) == len(last) else ()
    rising = [(earlier, later) for earlier, later in pairs if later.size > earlier.size]
    rise = skip.readings[-1].live_bytes - skip.readings[-2].live_bytes
    if not kept and not (rising and rise > 0):
        return None

    numbers = range(middle, end)
    peak_before = _peak_within(history, numbers)
    if skip.rounds:
        for earlier, later in rising if not kept else ():
            more = (later.size - earlier.size) * skip.rounds
            earlier.size, later.size = earlier.size + more, later.size + more
        _add_skipped(history, kept, skip, last[0])
    largest = max(kept or [later for _, later in rising], key=lambda block: block.size)
    bytes_per_round = sum(map(rounded, kept)) or rise
    return Growth(skip, bytes_per_round, largest, peak_before, _peak_within(history, numbers), numbers)


def _peak_within(history: History, numbers: range) -> int:
    return max(level for block, level in history.levels() if block.number in numbers)


def _add_skipped(history: History, kept: list[Block], skip: Skip, first_of_last_round: Block) -> None:
    """They are taken before the last round, and freed with the tensors that they stand for."""
    pieces = max(min(MOST_BLOCKS // max(len(kept), 1), MOST_PIECES, skip.rounds), 1)
    shares = [(skip.rounds + piece) // pieces for piece in range(pieces)]
    number = first_of_last_round.number
    added = {block: [block.like(rounded(block) * share, number) for share in shares] for block in kept}

    position = history.actions.index(first_of_last_round)
    actions = history.actions[:position] + [block for same in zip(*added.values()) for block in same]
    for block in history.actions[position:]:
        actions += [block, *added[block]] if block in added else [block]
    if kept and not skip.trains:
        _enlarge_joins(history, added)
    history.replace(actions)


def _enlarge_joins(history: History, added: dict[Block, list[Block]]) -> None:
    """After an evaluation, `torch.cat` makes one tensor of all that it has kept."""
    skipped = Counter({block.origin: 0 for block in added})
    for block, pieces in added.items():
        skipped[block.origin] += sum(piece.size for piece in pieces)
    first = min(block.number for block in added)
    live: set[Block] = set()
    totals: Counter[object] = Counter()
    for action in history.actions:
        if action is None:
            continue
        if action in live:
            if action in added:
                return
            live.remove(action)
            totals[action.origin] -= action.size
            continue
        live.add(action)
        joined = [
            (origin, ratio) for origin in skipped for ratio in JOINED_RATIOS if totals[origin] * ratio == action.size
        ]
        totals[action.origin] += action.size
        if action.number > first and joined and not action.origin.module and action.origin not in skipped:
            origin, ratio = joined[0]
            action.size += int(skipped[origin] * ratio)


def failing_step(growths: list[Growth], failed: Block, limit: int) -> int | None:
    """The step of the real run at which growth fills the card, if that is among those that were skipped."""
    for growth in reversed(growths):
        before, after = growth.skip.readings[-2:]
        is_later = failed.number >= growth.numbers.start
        if growth.skip.trains and growth.skip.rounds and is_later and growth.peak_before <= limit < growth.peak_after:
            share = (limit - growth.peak_before) / (growth.peak_after - growth.peak_before)
            return int(after.step + share * growth.skip.rounds * (after.step - before.step)) + 1
    return None


def report(growths: list[Growth], least_bytes: float, room: float | None) -> list[dict[str, Any]]:
    """For each loop that keeps enough to matter, its last pass. `room` is the most that tensors may take."""
    found = {}
    for growth in growths:
        skip = growth.skip
        if skip.rounds is None or growth.bytes_per_round * skip.rounds >= least_bytes:
            rounds_until_full = (
                None if room is None else max(int(room - growth.peak_before), 0) // growth.bytes_per_round
            )
            found[growth.block.origin] = {
                **growth.block.origin._asdict(),
                "round_bytes": growth.bytes_per_round,
                "steps_per_round": skip.readings[-1].step - skip.readings[-2].step,
                "skipped_rounds": skip.rounds,
                "rounds_until_full": rounds_until_full,
            }
    return list(found.values())
