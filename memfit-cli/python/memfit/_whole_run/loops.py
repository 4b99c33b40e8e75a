"""Decides when a loop has shown all that it will.

A round is a stretch of iterations with work in it: an optimizer's step, or in a loop that does not train, any request
for GPU memory. A loop runs until its rounds repeat. Then it gets its largest batch, then whatever its counters would
trigger later, and then it ends.
"""

from __future__ import annotations

import math
import sys
from collections import Counter

from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Hashable, Iterator

# The first round makes the optimizer's state and the libraries' workspaces, and two more show whether rounds repeat.
FEWEST_ROUNDS = 3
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
# Short epochs are cheap, and a library may change the job in any of them.
MOST_EPOCHS = 12
# How long a loop goes on for those, or for an optimizer that has not stepped.
BRIEF_ALLOCATIONS, BRIEF_SECONDS = 20_000, 5.0
# Growth below this share of the live bytes, over the whole loop, is carried forward without running on.
LITTLE_GROWTH = 0.01


class Site:
    """What is known of one loop in the code, from all the times that it has run."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.passes = 0
        self.has_work = False
        self.trains = False
        self.only_accumulates = False
        self.runs_a_model = False
        # None until enough rounds of one pass have been seen.
        self.keeps_tensors: bool | None = None
        self.was_cut = False
        self.has_run_on = False
        # By a round's number of requests, how often they have come to each sum of bytes.
        self.rounds: dict[int, Counter[int]] = {}
        self.cues: list[Any] = []
        # The iterations, or the steps, after which a counter ends it.
        self.limit = self.most_steps = math.inf


_sites: dict[Hashable, Site] = {}
active: list[Loop] = []
_unpaced_since: course.Reading | None = None


def site(key: Hashable, place: str) -> Site:
    return _sites.get(key) or _sites.setdefault(key, Site(place))


class Loop:
    """One pass of a loop. Whoever drives it asks `has_seen_enough` after each iteration, and calls `end`."""

    def __init__(self, site: Site, length: float | None, counts_epochs: bool = False) -> None:
        self.site = site
        self.index = 0
        self.counts_epochs = counts_epochs
        self.outer = active[-1] if active else None
        # The loaders that it takes batches from.
        self.feeds: list[Any] = []
        self.adopts_loaders = False
        self.has_distinct_items = False
        self._length = math.inf if length is None else length
        self.has_inner_training = False
        # A reading is too slow for every loop of a script, so a loop that has done no work yet starts without one.
        self._readings = [course.read()] if site.has_work else []
        self._indices = [0] * len(self._readings)
        self._start = (course.training.updates, course.training.backward_passes)
        self._rounds = 0
        self._plan: Iterator[None] | None = None
        self._is_over = self._keeps_little = False
        active.append(self)

    @property
    def length(self) -> float:
        """Its iterations in the real run."""
        length = min(self._length, self.site.limit)
        if self.site.trains and len(self._readings) > 1 and self.site.most_steps < math.inf:
            steps = self._readings[-1].step - self._readings[-2].step
            length = min(length, math.ceil(self.site.most_steps / max(steps, 1)) * self._iterations_per_round())
        return length

    @property
    def length_in_run(self) -> float:
        """The same, over all the passes that it makes."""
        return self.length * (self.outer.length_in_run if self.outer else 1)

    @property
    def has_trained(self) -> bool:
        return course.training.backward_passes > self._start[1]

    @property
    def only_infers(self) -> bool:
        return self.site.has_work and not (self.site.trains or self.site.only_accumulates or self.has_trained)

    def has_seen_enough(self) -> bool:
        self.index += 1
        if self.counts_epochs and self.has_trained:
            course.epoch = self.index + 1
        if self._is_over or not self._closes_a_round() or self.index >= self.length:
            return self._is_over
        self._plan = self._plan or (self._in_lockstep() if course.has_real_ranks() else self._go_through())
        self._is_over = next(self._plan, True) is True
        return self._is_over

    def end(self) -> None:
        if self not in active:
            return
        active.remove(self)
        if self._plan:
            self._plan.close()  # type: ignore[attr-defined]  # It refers to this loop, and so to the loaders.
        self.site.passes += 1
        # An evaluation's losses go when it ends, so they do not add up over its passes.
        if self._keeps_little and not self.site.trains:
            self.site.keeps_tensors = False
        has_stepped = course.training.updates > self._start[0]
        self.site.only_accumulates = self.has_trained and not (has_stepped or self.site.trains)
        if self.outer and has_stepped:
            self.outer.has_inner_training = True

    def hand_over(self, inner: Loop) -> None:
        """Give way to a loader's loop that turns out to be the same as this one."""
        active.remove(self)
        inner.counts_epochs = self.counts_epochs
        inner.site.place = self.site.place
        for loop in active:
            if loop.outer is self:
                loop.outer = self.outer

    def enclose(self, inner: Loop) -> None:
        """Take the place around a loop that began just before this one."""
        self.outer, inner.outer = inner.outer, self
        active.remove(self)
        active.insert(active.index(inner), self)

    def _closes_a_round(self) -> bool:
        now = course.read()
        before = self._readings[-1] if self._readings else None
        updates, passes = (before.updates, before.passes) if before else self._start
        if now.updates > updates:
            if not self.site.trains:  # What went before was the loader's prefetching.
                self.site.trains = True
                del self._readings[:-1], self._indices[:-1]
                self._rounds, self._plan = 0, None
        elif self.site.trains or (now.passes > passes and not self.site.only_accumulates):
            return False
        elif before and now.allocations == before.allocations and not _infers_on_the_host(now):
            return False
        self.site.has_work |= bool(before) or self.site.trains
        self._readings = [*self._readings[-FEWEST_ROUNDS:], now]
        self._indices = [*self._indices[-FEWEST_ROUNDS:], self.index]
        self._rounds += 1
        if len(self._readings) >= FEWEST_ROUNDS:
            self.site.keeps_tensors = self.site.keeps_tensors or self._grows()
        return True

    def _go_through(self) -> Iterator[None]:
        """Each `yield` lets the loop run one more round."""
        yield from self._until_it_runs_a_model()
        yield from self._until_rounds_repeat()
        while self._is_inside_a_model() or self._is_nearly_done() or self._must_stay_whole():
            yield
        yield from self._while_it_grows()
        yield from self._through_some_epochs()
        steady = self.site.has_run_on and self._grows(), self._readings, self._rounds_left()

        # Each is asked, since each must switch.
        if any([feed.switch_to_longest(self) for feed in self.feeds]):
            yield from [None] * ROUNDS_AFTER_A_CHANGE
        skip = course.Skip(self.site.trains, *steady)
        course.skips.append(skip)
        self.site.was_cut = True
        yield from self._through_cues()
        yield from self._until_each_optimizer_has_stepped()
        if self.site.trains and len(self._readings) > 1:
            steps_per_round = skip.readings[-1].step - skip.readings[-2].step
            course.skipped_steps += steps_per_round * (self._rounds_left() or 0)

    def _in_lockstep(self) -> Iterator[None]:
        """Real ranks wait for each other, so each must run as many rounds, whatever its clock or its data say."""
        yield from self._until_it_runs_a_model()
        has_no_end = self.length == math.inf and not (self.site.trains or self.feeds)
        while self._rounds < FEWEST_ROUNDS or has_no_end or self._is_inside_a_model() or self._must_stay_whole():
            yield
        self.site.was_cut = True
        course.skips.append(course.Skip(self.site.trains, False, self._readings, self._rounds_left()))
        for feed in self.feeds:
            feed.switch_to_longest(self)
        for recurs in (False, True) if not self.site.passes else ():
            self._bring_forward(recurs)
            yield from [None] * ROUNDS_AFTER_A_CHANGE

    def _until_it_runs_a_model(self) -> Iterator[None]:
        """A loop that loads weights or data must do all of that."""
        if not (self.site.runs_a_model or self.site.trains or self.site.only_accumulates):
            since = course.watch_for_a_model()
            while not course.has_called_a_model(since):
                yield
            self.site.runs_a_model = True

    def _until_rounds_repeat(self) -> Iterator[None]:
        start = self._readings[-1]
        while len(self._readings) < 2 or not self._has_repeated(start):
            yield

    def _has_repeated(self, start: course.Reading) -> bool:
        site, (before, now) = self.site, self._readings[-2:]
        count = now.allocations - before.allocations
        is_of_a_known_kind = count in site.rounds
        sizes = site.rounds.setdefault(count, Counter())
        size = now.requested_bytes - before.requested_bytes
        sizes[size] += 1
        # The shapes of a loader's batches are looked into later.
        has_loader = now.batches > before.batches
        is_known = sizes[size] > 1 or (has_loader and is_of_a_known_kind) or site.has_run_on
        has_made_state = now.live_blocks > before.live_blocks + FEW_BLOCKS or now.live_bytes > before.live_bytes * (
            1 + FEW_BYTES
        )
        if site.passes > 0 and is_known and site.keeps_tensors is False and not has_made_state:
            return True
        if self._rounds < FEWEST_ROUNDS:
            return False
        if has_loader or site.has_run_on:
            return True
        # Two rounds may be alike by chance, where a size is drawn from a few.
        if self._rounds < ROUNDS_TO_SHOW_SHAPES and not site.passes and not _has_run_on(start, now, is_brief=True):
            return False
        varied = [sizes for sizes in site.rounds.values() if len(sizes) > 2]
        if is_known and not varied:
            return True
        site.has_run_on = _has_run_on(start, now) or (self._rounds > ROUNDS_TO_SHOW_A_LIMIT and _pile_up(varied))
        if site.has_run_on and not _pile_up(varied) and not self._grows():
            total = None if self.length == math.inf else int(self.length)
            course.samples.append(course.Sample(site.trains, "rounds", self.index, total, None, 1))
        return site.has_run_on

    def _is_inside_a_model(self) -> bool:
        """A loop over layers or parameters is part of a step."""
        frame: Any = sys._getframe()
        while frame and not (frame.f_code.co_name == "_call_impl" and "torch" in frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None or course.training.is_stepping

    def _is_nearly_done(self) -> bool:
        # Each epoch would have that little left.
        if self.site.trains and self.site.passes > 0:
            return False
        before, now = self._readings[-2:]
        rounds: float | None = self._rounds_left()
        if rounds is None:  # Such a loop may be short, and must then not be cut for nothing.
            rounds = self._rounds * (1 if not self.site.trains else math.inf)
        # On the host, work shows in no counter.
        allocations = max(now.allocations - before.allocations, 8)
        return bool(rounds * allocations <= FEW_ALLOCATIONS and rounds * (now.seconds - before.seconds) <= FEW_SECONDS)

    def _must_stay_whole(self) -> bool:
        is_sweep = self.has_distinct_items or (self.has_inner_training and not self.counts_epochs)
        return (is_sweep and self.length <= SHORT_LIST) or (course.KEEPS_PASSES_WHOLE and not self.site.trains)

    def _while_it_grows(self) -> Iterator[None]:
        """A queue fills up, and a garbage collector comes by. So only growth that lasts is carried forward."""
        start = self._readings[-1]
        while len(self._readings) <= FEWEST_ROUNDS and self._gains()[-1] > 0:
            yield
        while self._grows() and not self.site.has_run_on:
            now = self._readings[-1]
            rounds = self._rounds_left()
            if rounds is not None and min(self._gains()) * rounds < LITTLE_GROWTH * now.live_bytes:
                self._keeps_little = True
                return
            self.site.has_run_on = _has_run_on(start, now) or now.live_bytes - start.live_bytes > 1 << 40
            yield

    def _gains(self) -> list[int]:
        last = self._readings[-FEWEST_ROUNDS:]
        return [after.live_bytes - before.live_bytes for before, after in zip(last, last[1:])]

    def _grows(self) -> bool:
        """The count of tensors shows it even where batches of other sizes hide it in the bytes."""
        if len(self._readings) < FEWEST_ROUNDS:
            return False
        first, second, third = (reading.live_blocks for reading in self._readings[-FEWEST_ROUNDS:])
        return min(self._gains()) > 0 or first < second < third

    def _through_some_epochs(self) -> Iterator[None]:
        start = self._readings[-1]
        while self.has_inner_training and not self.site.passes and self._rounds < MOST_EPOCHS:
            now = self._readings[-1]
            # On a real card, steps take their real time.
            if not course.training.is_rehearsed or _has_run_on(start, now, is_brief=True):
                return
            yield

    def _through_cues(self) -> Iterator[None]:
        """What recurs comes first, in case a milestone ends the run, and again with what a milestone has added."""
        for recurs in (True, False, True):
            if self._bring_forward(recurs):
                yield from [None] * ROUNDS_AFTER_A_CHANGE

    def _bring_forward(self, recurs: bool) -> bool:
        due = [cue for cue in self.site.cues if cue.recurs == recurs and cue.is_due(self)]
        for cue in due:
            cue.bring_forward()
        return bool(due)

    def _until_each_optimizer_has_stepped(self) -> Iterator[None]:
        start = self._readings[-1]
        is_outermost = self.site.trains and not (self.outer and self.outer.length > self.outer.index + 1)
        while is_outermost and course.training.idle_optimizers():
            if _has_run_on(start, self._readings[-1], is_brief=True):
                return
            yield

    def _iterations_per_round(self) -> int:
        return max(self._indices[-1] - self._indices[-2], 1)

    def _rounds_left(self) -> int | None:
        if self.length == math.inf:
            return None
        return max(math.ceil((self.length - self.index) / self._iterations_per_round()), 0)


def _pile_up(kinds: list[Counter[int]]) -> bool:
    """Whether the largest size of each kind of round comes again and again, as it does at a limit."""
    return all(sizes[max(sizes)] >= FEWEST_ROUNDS for sizes in kinds)


def _infers_on_the_host(now: course.Reading) -> bool:
    return not now.first_blocks and now.updates > 0 and not course.torch.is_grad_enabled()


def _has_run_on(start: course.Reading, now: course.Reading, is_brief: bool = False) -> bool:
    allocations, seconds = (BRIEF_ALLOCATIONS, BRIEF_SECONDS) if is_brief else (RUN_ON_ALLOCATIONS, RUN_ON_SECONDS)
    return bool(now.allocations - start.allocations > allocations or now.seconds - start.seconds > seconds)


def end_a_run_that_cannot_be_shortened() -> None:
    """Called after each step. A library's own loop, with no DataLoader, is out of reach."""
    global _unpaced_since
    if not course.is_paced_here() or course.training.steps < FEWEST_ROUNDS:
        return
    now = course.read()
    # A paced loop around the whole of it, as over seeds, closes no round and so is no help.
    rounds = [loop._readings[-1] for loop in active if loop._readings]
    start = max([*rounds, _unpaced_since or now], key=lambda reading: reading.seconds)
    _unpaced_since = start
    if now.updates - start.updates > FEWEST_ROUNDS and _has_run_on(start, now):
        course.give_up(f"steps after number {course.step():,}, whose loop cannot be shortened")
