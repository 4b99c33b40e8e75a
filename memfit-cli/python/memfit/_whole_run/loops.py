"""The loops that are running, each with its plan."""

from __future__ import annotations

import math

from . import course, plan, rounds
from .rounds import Rounds, Site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generator, Hashable

_sites: dict[Hashable, Site] = {}
# From the outermost in.
active: list[Loop] = []
_unpaced_since: course.Reading | None = None


def site(key: Hashable, place: str) -> Site:
    return _sites.get(key) or _sites.setdefault(key, Site(place))


class Loop(Rounds):
    """Whoever drives it asks `has_seen_enough` after each iteration, and calls `end`."""

    def __init__(self, site: Site, length: float | None, counts_epochs: bool = False) -> None:
        super().__init__(site, length, counts_epochs, active[-1] if active else None)
        self._plan: Generator[None, None, None] | None = None
        self._is_over = False
        active.append(self)

    def has_seen_enough(self) -> bool:
        self.index += 1
        if self.counts_epochs and self.has_trained:
            course.epoch = self.index + 1
        if self._is_over or not self.close() or self.index >= self.length:
            return self._is_over
        # The count starts again when a loop turns out to train.
        if self._plan is None or self.count == 1:
            self._plan = plan.in_lockstep(self) if course.has_real_ranks() else plan.go_through(self)
        self._is_over = next(self._plan, True) is True
        return self._is_over

    def end(self) -> None:
        if self not in active:
            return
        active.remove(self)
        self._plan = None  # It refers to this loop, and so to the loaders.
        self.site.passes += 1
        # An evaluation's losses go when it ends, so they do not add up over its passes.
        if self.keeps_little and not self.site.trains:
            self.site.keeps_tensors = False
        self.site.only_accumulates = self.has_trained and not (self.has_stepped or self.site.trains)
        if self.outer and self.has_stepped:
            self.outer.has_inner_training = True
        is_left_early = self.index + 1 < self.length < math.inf and not self.site.was_cut
        if self.counts_epochs and self.is_written_out and self.has_stepped and is_left_early:
            course.left_early.append(f"epochs after number {self.index + 1}, where the script left {self.site.place}")

    def hand_over(self, inner: Loop) -> None:
        """Give way to a loader's loop that turns out to be the same as this one."""
        active.remove(self)
        inner.counts_epochs, inner.is_written_out, inner.site.place = self.counts_epochs, True, self.site.place
        for loop in active:
            if loop.outer is self:
                loop.outer = self.outer

    def enclose(self, inner: Loop) -> None:
        """Take the place around a loop that began just before this one."""
        self.outer, inner.outer = inner.outer, self
        active.remove(self)
        active.insert(active.index(inner), self)


def end_a_run_that_cannot_be_shortened() -> None:
    """Called after each step. A library's own loop, with no DataLoader, is out of reach."""
    global _unpaced_since
    if not course.is_paced_here() or course.training.steps < rounds.FEWEST:
        return
    now = course.read()
    # A paced loop around the whole of it, as over seeds, closes no round and so is no help.
    latest = [loop.readings[-1] for loop in active if loop.readings]
    start = _unpaced_since = max([*latest, _unpaced_since or now], key=lambda reading: reading.seconds)
    if now.updates - start.updates > rounds.FEWEST and plan.has_run_on(start, now):
        course.give_up(f"steps after number {course.step():,}, whose loop cannot be shortened")
