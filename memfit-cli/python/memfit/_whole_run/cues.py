"""Brings forward what a counter would trigger later: `if step % 500 == 0`, or `if epoch >= 5`.

A comparison is a cue once one of its sides is seen to count up evenly while the other stands still. If the real run
would reach the other outcome, the loop that does the counting gives it that outcome before it is cut short.
"""

from __future__ import annotations

import math
import operator

from . import course, loops, rounds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Hashable

# Each milestone starts an era, in which what recurs is due again.
_era = 0


class Cue:
    def __init__(self, place: str, compare: str, period: int | None, ends_a_loop: bool) -> None:
        self.place = place
        self.recurs = period is not None
        self._compare, self._period, self._ends_a_loop = compare, period, ends_a_loop
        self._is_ruled_out = False
        self._last: Any = None
        self._first = self._target = self._stride = 0
        self._sites: list[rounds.Site] = []
        self._starts_over = False
        self._rises_with_steps, self.counts_steps = True, False
        # What its branch does, once that has been tried.
        self.is_probed = self.keeps_tensors = self.changes_shapes = False
        # How often it has come, and how many of those times were ahead of its counter.
        self.times = self._times_early = 0
        self._is_brought_forward = False
        self._done_in_era: int | None = None

    def outcome(self, left: int, right: int) -> bool:
        if not self._is_ruled_out:
            self._observe(left, right)
        compare = getattr(operator, self._compare)
        has_come = bool(self._period and left % self._period == right)
        if not self._is_brought_forward:
            # What was brought forward must not come again.
            is_its_time = has_come or (not self.recurs and self._compare in ("eq", "ne") and left == right)
            if is_its_time and self._times_early and not self._starts_over:
                self._times_early -= 1
                return self._compare == "ne"
            self.times += has_come
            if has_come and course.training.updates > 1:
                self._done_in_era = _era
            return bool(compare(left % self._period if self._period else left, right))
        if self._compare in ("eq", "ne"):
            self._is_brought_forward = False
            self.times += 1
            self._times_early += not has_come
            return self._compare == "eq"
        # A threshold stays passed.
        return bool(compare(math.inf, right) if right == self._target else compare(left, math.inf))

    def is_due(self, loop: rounds.Rounds) -> bool:
        if self._is_ruled_out or self._done_in_era == _era or (not self.recurs and self._done_in_era is not None):
            return False
        if not self.recurs and max(self._last[:2]) > self._target:
            return False
        is_strict = self._compare in ("gt", "le") and self._last[1] == self._target
        return bool(self._target + is_strict <= self._reach(loop))

    @property
    def iterations(self) -> int:
        """Those between two of its times."""
        return max((self._period or 1) // self._stride, 1)

    def times_left(self, loop: rounds.Rounds) -> float:
        """How often it would still come in the real run."""
        if self._is_ruled_out:
            return 0
        reach, period = self._reach(loop), self._period or 1
        if reach == math.inf:
            return math.inf
        first = self._first + (self._target - self._first) % period
        times = max((int(reach) - first) // period + 1, 0)
        return times * (loop.site.passes + 1 if self._starts_over else 1) - self.times

    def _reach(self, loop: rounds.Rounds) -> float:
        """The most that its counter comes to."""
        # Until it has run on into another pass, it may be the number of a batch within its epoch.
        spans_passes = not self._starts_over and (len(self._sites) > 1 or loop.outer is None)
        iterations = loop.length_in_run if spans_passes else loop.length
        reach = self._first + self._stride * (iterations - 1)
        if self.counts_steps and spans_passes and loop.has_inner_training:
            # It may be read once in an epoch, and so rise by less than it really would.
            reach = max(reach, course.step() / loop.index * iterations)
        return reach

    def bring_forward(self) -> None:
        global _era
        if not self.recurs and course.SKIPS_NO_EPOCH:
            self._done_in_era = _era
            course.not_reached.append(f"what changes at {self.place} once its counter is at {self._target:,}")
            return
        if not self.recurs:
            _era += 1
            course.has_passed_a_milestone = True
        self._is_brought_forward, self._done_in_era = True, _era

    def _observe(self, left: int, right: int) -> None:
        training, last = course.training, self._last
        if last and (left, right) == last[:2]:
            return
        self._last = (left, right, training.backward_passes, training.steps, [(it, it.index) for it in loops.active])
        if not last:
            return
        # A layer's number, or a length, changes within one step.
        if last[2] == training.backward_passes or (left != last[0] and right != last[1]):
            self._is_ruled_out = True
            return
        side = int(right != last[1])
        value, bound, rise = self._last[side], self._last[1 - side], self._last[side] - last[side]
        if rise < 0:
            self._starts_over = True
            return
        # In short epochs of one step, the epoch's number rises alike.
        self._rises_with_steps &= rise == training.steps - last[3]
        is_surely = self.counts_steps or rise > 1 or abs(value - training.steps) <= 1
        self.counts_steps = self._rises_with_steps and is_surely
        if not self._stride:
            self._first = last[side]
        is_even, self._stride = rise == self._stride, rise
        loop = next((it for it, index in last[4] if it.index != index and it in loops.active), None)
        if loop and loop.site not in self._sites and (is_even or self._rises_with_steps):
            self._join(loop.site, value, bound)

    def _join(self, site: rounds.Site, value: int, bound: int) -> None:
        if not self._sites:
            self._target = value + (bound - value) % self._period if self._period else bound
        self._sites.append(site)
        if not self._ends_a_loop:
            site.cues.append(self)
        elif self._starts_over and len(self._sites) > 1:
            return
        elif bound > value and self.counts_steps:
            # It may also be a count of batches that ends each epoch, so it bounds only its own loop.
            site.most_steps = min(site.most_steps, bound)
        elif bound > value:
            site.limit = min(site.limit, (bound - self._first) // self._stride + 1)


_cues: dict[Hashable, Cue] = {}
_first_outcomes: dict[Hashable, bool] = {}


def holds_as_at_first(key: Hashable, compare: str, left: Any, right: Any) -> Any:
    """For early stopping, which would always come, since no metric improves when nothing is computed."""
    outcome = getattr(operator, compare)(left, right)
    is_count = type(left) is int and type(right) is int
    if course.is_compiling() or not is_count or not course.is_paced_here() or not course.training.updates:
        return outcome
    return _first_outcomes.setdefault(key, outcome)


def holds(
    key: tuple[Any, ...], compare: str, left: Any, right: Any, period: Any = None, ends_a_loop: bool = False
) -> Any:
    """`left OP right`, or `left % period OP right`, unless its time has come. `key` starts with its place."""
    are_counts = type(left) is int and type(right) is int and (period is None or (type(period) is int and period > 0))
    if course.is_compiling() or not are_counts or not course.is_paced_here():
        return getattr(operator, compare)(left if period is None else left % period, right)
    cue = _cues.get((key, period)) or _cues.setdefault((key, period), Cue(key[0], compare, period, ends_a_loop))
    return cue.outcome(left, right)
