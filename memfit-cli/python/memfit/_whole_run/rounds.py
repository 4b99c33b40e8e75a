"""Measures a loop's rounds.

A round is a stretch of iterations with work in it: an optimizer's step, or in a loop that does not train, any request
for GPU memory.
"""

from __future__ import annotations

import math
from collections import Counter

from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The first round makes the optimizer's state and the libraries' workspaces, and two more show whether rounds repeat.
FEWEST = 3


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
        self.requests: dict[int, Counter[int]] = {}
        self.cues: list[Any] = []
        # The iterations, or the steps, after which a counter ends it.
        self.limit = self.most_steps = math.inf


class Rounds:
    """One pass of a loop."""

    def __init__(self, site: Site, length: float | None, counts_epochs: bool, outer: Rounds | None) -> None:
        self.site, self.counts_epochs, self.outer = site, counts_epochs, outer
        self.index = 0
        self.count = 0
        # The loaders that it takes batches from.
        self.feeds: list[Any] = []
        self.adopts_loaders = False
        # Whether it is a statement in the user's code, and whether that goes through something other than a range.
        self.is_written_out = self.has_distinct_items = False
        self.has_inner_training = False
        self.keeps_little = False
        # The rows that it has brought back to the host, by the rest of their shape.
        self.gathered: Counter[Any] = Counter()
        # A reading is too slow for every loop of a script, so a loop that has done no work yet starts without one.
        self.readings = [course.read()] if site.has_work else []
        self._indices = [0] * len(self.readings)
        self._length = math.inf if length is None else length
        self._start = (course.training.updates, course.training.backward_passes)

    @property
    def length(self) -> float:
        """Its iterations in the real run."""
        length = min(self._length, self.site.limit)
        if self.site.trains and len(self.readings) > 1 and self.site.most_steps < math.inf:
            length = min(length, math.ceil(self.site.most_steps / max(self.steps_per_round, 1)) * self._iterations)
        return length

    @property
    def length_in_run(self) -> float:
        """The same, over all the passes that it makes."""
        return self.length * (self.outer.length_in_run if self.outer else 1)

    @property
    def left(self) -> int | None:
        """The rounds that it still has in the real run. None if it has no known end."""
        return None if self.length == math.inf else max(math.ceil((self.length - self.index) / self._iterations), 0)

    @property
    def steps_per_round(self) -> int:
        return int(self.readings[-1].step - self.readings[-2].step)

    @property
    def requests(self) -> tuple[int, int]:
        """Those of the last round: their number, and their bytes."""
        before, now = self.readings[-2:]
        return now.allocations - before.allocations, now.requested_bytes - before.requested_bytes

    @property
    def has_trained(self) -> bool:
        return course.training.backward_passes > self._start[1]

    @property
    def has_stepped(self) -> bool:
        return course.training.updates > self._start[0]

    @property
    def only_infers(self) -> bool:
        return self.site.has_work and not (self.site.trains or self.site.only_accumulates or self.has_trained)

    @property
    def _iterations(self) -> int:
        """Those of the last round."""
        return max(self._indices[-1] - self._indices[-2], 1) if len(self._indices) > 1 else 1

    def gains(self) -> list[int]:
        """The bytes that each of the last two rounds has left."""
        last = self.readings[-FEWEST:]
        return [after.live_bytes - before.live_bytes for before, after in zip(last, last[1:])]

    def grows(self) -> bool:
        """The count of tensors shows it even where batches of other sizes hide it in the bytes."""
        if len(self.readings) < FEWEST:
            return False
        first, second, third = (reading.live_blocks for reading in self.readings[-FEWEST:])
        return min(self.gains()) > 0 or first < second < third

    def close(self) -> bool:
        """Ends the round, if the iterations since the last have made one."""
        now = course.read()
        before = self.readings[-1] if self.readings else None
        updates, passes = (before.updates, before.passes) if before else self._start
        if now.updates > updates:
            if not self.site.trains:  # What went before was the loader's prefetching.
                self.site.trains = True
                del self.readings[:-1], self._indices[:-1]
                self.count = 0
        elif self.site.trains or (now.passes > passes and not self.site.only_accumulates):
            return False
        elif before and now.allocations == before.allocations and not _infers_on_the_host(now):
            return False
        self.site.has_work |= bool(before) or self.site.trains
        self.readings = [*self.readings[-FEWEST:], now]
        self._indices = [*self._indices[-FEWEST:], self.index]
        self.count += 1
        if len(self.readings) >= FEWEST:
            self.site.keeps_tensors = self.site.keeps_tensors or self.grows()
        return True


def _infers_on_the_host(now: course.Reading) -> bool:
    return not now.first_blocks and now.updates > 0 and not course.torch.is_grad_enabled()
