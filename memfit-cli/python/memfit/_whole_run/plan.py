"""Decides when a loop has shown all that it will. Each `yield` lets it run one more round.

A loop runs until its rounds repeat. Then it gets its largest batch, then whatever its counters would trigger later, and
then it ends.
"""

from __future__ import annotations

import math
import sys
from collections import Counter

from . import course, rounds
from .rounds import Rounds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, Iterator

# What a change allocates, such as the state of an unfrozen layer, is in full only in the round after it.
ROUNDS_AFTER_A_CHANGE = 2
# How many rounds a loop with no loader runs, if they are quick, and how many if their shapes vary up to a limit.
ROUNDS_TO_SHOW_SHAPES, ROUNDS_TO_SHOW_A_LIMIT = 12, 200
# A round that makes no state still leaves its batch and its loss: so many tensors, and this share of the live bytes.
FEW_BLOCKS, FEW_BYTES = 8, 0.2
# A list that is no longer than this may hold settings or models, each with a need of its own.
SHORT_LIST = 16
# A loop with no more than this left to do is left alone.
FEW_ALLOCATIONS, FEW_SECONDS = 2000, 1.0
# How long a loop goes on while it grows, or while its rounds differ.
RUN_ON_ALLOCATIONS, RUN_ON_SECONDS = 100_000, 15.0
# A loop whose data cannot be looked through is run to its end, if that takes no longer than this.
WHOLE_SECONDS = 8.0
# Short epochs are cheap, and a library may change the job in any of them.
MOST_EPOCHS = 12
# How long a loop goes on for those, or for an optimizer that has not stepped.
BRIEF_ALLOCATIONS, BRIEF_SECONDS = 20_000, 5.0
# Growth below this share of the live bytes, over the whole loop, is carried forward without running on.
LITTLE_GROWTH = 0.01
# No card holds this, so a loop need not grow by more.
MOST_GROWTH_BYTES = 1 << 40
# How often a quick branch is taken to see whether it changes the shapes, and how often if it does.
FEWEST_REPEATS, MOST_REPEATS = 4, 64


def go_through(loop: Rounds) -> Generator[None, None, None]:
    yield from _until_it_runs_a_model(loop)
    yield from _until_rounds_repeat(loop)
    yield from _while_it_is_left_alone(loop)
    yield from _while_it_grows(loop)
    yield from _through_some_epochs(loop)
    site = loop.site
    skip = course.Skip(site.trains, site.has_run_on and loop.grows(), loop.readings, loop.left)
    steps_per_round = loop.steps_per_round

    # Each is asked, since each must switch.
    if any([feed.switch_to_longest(loop) for feed in loop.feeds]):
        yield from [None] * ROUNDS_AFTER_A_CHANGE
    _cut(loop, skip)
    # What recurs comes first, in case a milestone ends the run, and again with what a milestone has added.
    settled = loop.requests
    for recurs in (True, False, True):
        if _bring_forward(loop, [cue for cue in site.cues if cue.recurs == recurs]):
            yield from [None] * ROUNDS_AFTER_A_CHANGE
    for cue in [cue for cue in site.cues if cue.recurs and loop.is_written_out and site.trains]:
        yield from _again_while_it_changes(loop, cue, settled)
    yield from _until_each_optimizer_has_stepped(loop)
    course.skipped_steps += steps_per_round * (loop.left or 0)


def in_lockstep(loop: Rounds) -> Generator[None, None, None]:
    """Real ranks wait for each other, so each must run as many rounds, whatever its clock or its data say."""
    yield from _until_it_runs_a_model(loop)
    has_no_end = loop.length == math.inf and not (loop.site.trains or loop.feeds)
    while loop.count < rounds.FEWEST or has_no_end or _must_stay_whole(loop):
        yield
    _cut(loop, course.Skip(loop.site.trains, False, loop.readings, loop.left))
    for feed in loop.feeds:
        feed.switch_to_longest(loop)
    for recurs in (False, True) if not loop.site.passes else ():
        _bring_forward(loop, [cue for cue in loop.site.cues if cue.recurs == recurs])
        yield from [None] * ROUNDS_AFTER_A_CHANGE


def has_run_on(start: course.Reading, now: course.Reading, is_brief: bool = False) -> bool:
    allocations, seconds = (BRIEF_ALLOCATIONS, BRIEF_SECONDS) if is_brief else (RUN_ON_ALLOCATIONS, RUN_ON_SECONDS)
    return bool(now.allocations - start.allocations > allocations or now.seconds - start.seconds > seconds)


def _cut(loop: Rounds, skip: course.Skip) -> None:
    course.skips.append(skip)
    if not loop.site.trains:
        course.cut_gatherings.append(loop.gathered)
    if _hides_its_data(loop) and not loop.site.passes and not loop.has_inner_training:
        course.taken_as_alike.append(loop.site.place)
    loop.site.was_cut = True


def _hides_its_data(loop: Rounds) -> bool:
    return loop.is_written_out and not loop.feeds


def _until_it_runs_a_model(loop: Rounds) -> Iterator[None]:
    """A loop that loads weights or data must do all of that."""
    site = loop.site
    if not (site.runs_a_model or site.trains or site.only_accumulates):
        since = course.watch_for_a_model()
        while not course.has_called_a_model(since):
            yield
        site.runs_a_model = True


def _until_rounds_repeat(loop: Rounds) -> Iterator[None]:
    start = loop.readings[-1]
    while len(loop.readings) < 2 or not _has_repeated(loop, start):
        yield


def _has_repeated(loop: Rounds, start: course.Reading) -> bool:
    site, (before, now), (count, size) = loop.site, loop.readings[-2:], loop.requests
    is_of_a_known_kind = count in site.requests
    sizes = site.requests.setdefault(count, Counter())
    sizes[size] += 1
    # The shapes of a loader's batches are looked into later.
    has_loader = now.batches > before.batches
    is_known = sizes[size] > 1 or (has_loader and is_of_a_known_kind) or site.has_run_on
    has_made_state = now.live_blocks > before.live_blocks + FEW_BLOCKS or now.live_bytes > before.live_bytes * (
        1 + FEW_BYTES
    )
    if site.passes > 0 and is_known and site.keeps_tensors is False and not has_made_state:
        return True
    if loop.count < rounds.FEWEST:
        return False
    if has_loader or site.has_run_on:
        return True
    # Two rounds may be alike by chance, where a size is drawn from a few.
    if loop.count < ROUNDS_TO_SHOW_SHAPES and not site.passes and not has_run_on(start, now, is_brief=True):
        return False
    varied = [sizes for sizes in site.requests.values() if len(sizes) > 1]
    if is_known and not varied:
        return True
    # The largest size comes again and again where there is a limit.
    is_at_a_limit = all(sizes[max(sizes)] >= rounds.FEWEST for sizes in varied)
    site.has_run_on = has_run_on(start, now) or (loop.count > ROUNDS_TO_SHOW_A_LIMIT and is_at_a_limit)
    if site.has_run_on and not is_at_a_limit and not loop.grows():
        total = None if loop.length == math.inf else int(loop.length)
        course.samples.append(course.Sample(site.trains, "rounds", loop.index, total, None, 1))
    return site.has_run_on


def _while_it_is_left_alone(loop: Rounds) -> Iterator[None]:
    start = loop.readings[-1]
    while _must_stay_whole(loop) or _is_nearly_done(loop, start):
        # Its epochs are short, so a count of steps never gets as far as it really would.
        if loop.has_inner_training and course.skips:
            _bring_forward(loop, [cue for cue in loop.site.cues if cue.counts_steps])
        yield


def _must_stay_whole(loop: Rounds) -> bool:
    is_sweep = loop.has_distinct_items or (loop.has_inner_training and not loop.counts_epochs)
    if (is_sweep and loop.length <= SHORT_LIST) or (course.KEEPS_PASSES_WHOLE and not loop.site.trains):
        return True
    return (course.SKIPS_NO_EPOCH and loop.has_inner_training and loop.length < math.inf) or _is_inside_a_step()


def _is_inside_a_step() -> bool:
    """As a loop over layers or parameters is."""
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "_call_impl" and "torch" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None or course.training.is_stepping


def _is_nearly_done(loop: Rounds, start: course.Reading) -> bool:
    site, (before, now) = loop.site, loop.readings[-2:]
    # Each epoch would have that little left.
    if site.trains and site.passes > 0:
        return False
    left: float | None = loop.left
    if left is None:  # Such a loop may be short, and must then not be cut for nothing.
        left = math.inf if site.trains else loop.count
    # On the host, work shows in no counter.
    allocations, seconds = left * max(loop.requests[0], 8), left * (now.seconds - before.seconds)
    if _hides_its_data(loop) and not site.passes and loop.left is not None:
        # One slow round must not decide it.
        seconds = min(seconds, left * (now.seconds - loop.readings[0].seconds) / (len(loop.readings) - 1))
        is_quick = allocations <= RUN_ON_ALLOCATIONS and seconds <= WHOLE_SECONDS
        is_under_way = now is not start and allocations <= RUN_ON_ALLOCATIONS
        return bool(is_quick or is_under_way) and not has_run_on(start, now)
    return bool(allocations <= FEW_ALLOCATIONS and seconds <= FEW_SECONDS)


def _while_it_grows(loop: Rounds) -> Iterator[None]:
    """A queue fills up, and a garbage collector comes by. So only growth that lasts is carried forward."""
    start = loop.readings[-1]
    while len(loop.readings) <= rounds.FEWEST and loop.gains()[-1] > 0:
        yield
    while loop.grows() and not loop.site.has_run_on:
        now, left = loop.readings[-1], loop.left
        if left is not None and min(loop.gains()) * left < LITTLE_GROWTH * now.live_bytes:
            loop.keeps_little = True
            return
        loop.site.has_run_on = has_run_on(start, now) or now.live_bytes - start.live_bytes > MOST_GROWTH_BYTES
        yield


def _through_some_epochs(loop: Rounds) -> Iterator[None]:
    start = loop.readings[-1]
    while loop.has_inner_training and not loop.site.passes and loop.count < MOST_EPOCHS:
        # On a real card, steps take their real time.
        if not course.training.is_rehearsed or has_run_on(start, loop.readings[-1], is_brief=True):
            return
        yield


def _bring_forward(loop: Rounds, cues: list[Any]) -> bool:
    due = [cue for cue in cues if cue.is_due(loop)]
    for cue in due:
        cue.bring_forward()
    return bool(due)


def _again_while_it_changes(loop: Rounds, cue: Any, settled: tuple[int, int]) -> Iterator[None]:
    """A branch that recurs may keep a tensor each time, or choose another size. `settled` is a round before it came."""
    start, times = loop.readings[-1], cue.times_left(loop)
    cue.changes_shapes |= loop.requests[0] == settled[0] and loop.requests != settled
    readings, is_new = [start], not cue.is_probed
    cue.is_probed |= times > 0
    while times > 0 and len(readings) <= MOST_REPEATS:
        now = readings[-1]
        keeps = len(readings) > 1 and now.live_blocks > readings[-2].live_blocks
        if cue.changes_shapes:
            goes_on = not has_run_on(start, now)
        elif keeps:
            goes_on = len(readings) <= rounds.FEWEST
        else:
            # Chance may have given the same size again, so a quick branch is tried a few times.
            is_cheap = is_new and len(readings) <= FEWEST_REPEATS and not has_run_on(start, now, True)
            has_kept = cue.keeps_tensors or (is_new and now.live_blocks > loop.readings[0].live_blocks)
            goes_on = (is_cheap and loop.requests[0] < FEW_ALLOCATIONS) or (has_kept and len(readings) == 1)
        if not goes_on:
            break
        before = loop.requests
        cue.bring_forward()
        yield from [None] * ROUNDS_AFTER_A_CHANGE
        cue.changes_shapes |= loop.requests[0] == before[0] and loop.requests != before
        readings.append(loop.readings[-1])
        times -= 1
    last = [reading.live_blocks for reading in readings[-rounds.FEWEST :]]
    if len(last) == rounds.FEWEST and last[0] < last[1] < last[2] and not loop.grows():
        cue.keeps_tensors = True
        left = None if loop.left is None else int(max(min(times, loop.length // cue.iterations - len(readings) + 1), 0))
        cue.times += left or 0
        steps = cue.iterations * loop.steps_per_round
        spaced = [it._replace(step=start.step + number * steps) for number, it in enumerate(readings)]
        course.skips.append(course.Skip(True, False, spaced, left))


def _until_each_optimizer_has_stepped(loop: Rounds) -> Iterator[None]:
    start = loop.readings[-1]
    is_outermost = loop.site.trains and not (loop.outer and loop.outer.length > loop.outer.index + 1)
    while is_outermost and course.training.idle_optimizers() and not has_run_on(start, loop.readings[-1], True):
        yield
