"""Looks through a loader's data on the host for the largest batch that it could give, and gives that one."""

from __future__ import annotations

import copy
import heapq
import itertools
import math
from collections import Counter
from time import monotonic

from . import arrow, course, sizes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, Sequence

    from .rounds import Rounds

# How long to look while all samples are alike, and once they are not.
ALIKE_SECONDS, VARIED_SECONDS = 1.0, 8.0
SAMPLES_AT_ONCE = 16
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# A field with less than this share of a sample, such as its boxes beside an image, does not size the job.
LEAST_SHARE = 0.1


def samplers_within(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps, from the outside in."""
    inner = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return [sampler, *samplers_within(inner)] if inner is not None and inner is not sampler else [sampler]


class Feed:
    """One loader's batches, over all its passes. It holds on to no data set, which may be on the GPU."""

    def __init__(self) -> None:
        self._iterator: Callable[[], Any] = lambda: None
        self._ordinary: list[sizes.Sizes] = []
        self._has_looked = False
        self._make_longest: Callable[[Any], Any] | None = None
        self._longest: sizes.Sizes = {}
        self._gives_longest = False
        self._is_drained = False
        self._passes = 0

    def begin_pass(self) -> None:
        self._gives_longest = self._is_drained = False
        self._passes += 1

    def next_batch(self, iterator: Callable[[], Any], fetch: Callable[[Any], Any], loop: Rounds | None) -> Any:
        self._iterator = iterator
        if loop and self not in loop.feeds:
            loop.feeds.append(self)
            # Any later epoch may begin with the largest batch. What a loop keeps is measured on ordinary ones.
            if self._passes > 1 and loop.site.trains and not loop.site.keeps_tensors:
                self.switch_to_longest(loop)
        if loop and loop.site.trains and course.batch_size is None:
            samplers = samplers_within(iterator()._index_sampler)
            course.batch_size = next((it.batch_size for it in samplers if getattr(it, "batch_size", None)), None)
        if not self._is_drained:
            batch = fetch(iterator())
            if not self._gives_longest and len(self._ordinary) < 4:
                self._ordinary.append(sizes.of(batch))
            # A later epoch may have larger images than any that were looked through.
            if not self._gives_longest or sizes.of(batch)[sizes.TOTAL] > self._longest[sizes.TOTAL]:
                return batch
            del batch
        assert self._make_longest
        course.is_on_longest_batch |= bool(loop and loop.site.trains)
        return self._make_longest(iterator())

    def switch_to_longest(self, loop: Rounds) -> bool:
        """True if the batches from now on differ from those so far."""
        iterator = self._iterator()
        if iterator is None or self._gives_longest:
            return False
        if not self._has_looked:
            self._has_looked = True
            try:
                self._look(iterator, loop.site.trains)
            except Exception as error:  # Some data sets can only be read in a worker, or in order.
                self._make_longest, self._is_drained = None, False
                if len({batch[sizes.TOTAL] for batch in self._ordinary}) > 1:
                    course.not_reached.append(f"the longest batch at {loop.site.place}: {type(error).__name__}")
        self._gives_longest = self._make_longest is not None
        return self._gives_longest

    def _look(self, iterator: Any, trains: bool) -> None:
        survey = _Survey()
        is_stream = isinstance(iterator._dataset, course.torch.utils.data.IterableDataset)
        if is_stream:
            batch = survey.largest(_stream(iterator), lambda batch: [batch])
            make: Callable[[Any], Any] = lambda iterator: _copy(batch)  # noqa: E731
        else:
            samples = _largest_samples(iterator, survey)
            make = lambda iterator: _collate(iterator, _copy(samples))  # noqa: E731
        if not survey.varies and not (is_stream and survey.is_complete and survey.seen):
            return
        self._longest = sizes.of(make(iterator))
        self._is_drained = is_stream and survey.is_complete
        if self._is_drained or any(batch != self._longest for batch in self._ordinary):
            self._make_longest = make
            if not survey.is_complete and (length := survey.open_length()):
                ratio = self._longest[sizes.TOTAL] / max(1, *(batch[sizes.TOTAL] for batch in self._ordinary))
                unit, total = ("batches", None) if is_stream else ("samples", len(iterator._dataset))
                course.samples.append(course.Sample(trains, unit, survey.seen, total, length, ratio))


class _Survey:
    """The sizes of the samples that have been looked at."""

    def __init__(self) -> None:
        self.seen = 0
        self.is_complete = False
        self.varies = False
        self._start = monotonic()
        self._lengths: dict[Any, Counter[int]] = {}

    def within_time(self, groups: Iterator[Any]) -> Iterator[Any]:
        for group in groups:
            yield group
            if monotonic() - self._start > (VARIED_SECONDS if self.varies else ALIKE_SECONDS):
                return
        self.is_complete = True

    def measure(self, sample: Any) -> sizes.Sizes:
        found = sizes.of(sample)
        self.seen += 1
        for axis, length in found.items():
            lengths = self._lengths.setdefault(axis, Counter())
            lengths[length] += 1
            self.varies |= len(lengths) > 1
        return found

    def largest(self, batches: Iterator[Any], samples_of: Callable[[Any], Any]) -> Any:
        """Of batches as they come, the one that is largest when padded."""

        def padded(batch: Any) -> int:
            totals = [self.measure(sample)[sizes.TOTAL] for sample in samples_of(batch)]
            return len(totals) * max(totals, default=0)

        return max(self.within_time(batches), key=padded, default=None)

    def any_mix(self, groups: Iterator[list[Any]], count: int) -> list[Any]:
        """A batch is padded to its longest sample in each axis, so those come first. The largest fill it up."""
        heap: list[tuple[int, int, Any]] = []
        longest: dict[Any, tuple[int, int, Any]] = {}
        for number, sample in enumerate(itertools.chain.from_iterable(self.within_time(groups))):
            found = self.measure(sample)
            (heapq.heappush if len(heap) < count else heapq.heappushpop)(heap, (found[sizes.TOTAL], number, sample))
            for axis, length in found.items():
                if axis not in longest or length > longest[axis][0]:
                    longest[axis] = (length, number, sample)
        varied = [entry for axis, entry in longest.items() if len(self._lengths[axis]) > 1]
        ranked = [entry for part in (varied, heap) for entry in sorted(part, key=lambda entry: entry[:2], reverse=True)]
        return list({number: sample for _, number, sample in ranked}.values())[:count]

    def open_length(self) -> int | None:
        """The greatest length in an axis that matters and has no evident limit. Samples pile up at a limit."""
        most_elements = max(self._lengths[sizes.TOTAL])
        open_lengths = []
        for axis, lengths in self._lengths.items():
            if axis == sizes.TOTAL or len(lengths) == 1:
                continue
            field = [max(others) for other, others in self._lengths.items() if other[:-1] == axis[:-1] != ()]
            first, second = heapq.nlargest(2, lengths)
            elements = first if not field else course.torch.Size(field).numel()
            if elements >= LEAST_SHARE * most_elements and lengths[first] <= 2 * lengths[second]:
                open_lengths.append(first)
        return max(open_lengths, default=None)


def _largest_samples(iterator: Any, survey: _Survey) -> Any:
    dataset, sampler = iterator._dataset, iterator._index_sampler
    if not iterator._auto_collation:  # Each sample is a batch.
        return survey.largest((dataset[index] for index in _one_pass(sampler)), lambda sample: [sample])

    count, indices = _shuffled(dataset, samplers_within(sampler))
    lengths = arrow.lengths(dataset)
    if lengths is not None:
        chosen = arrow.any_mix(lengths, indices, count) if count else arrow.largest(lengths, _one_pass(sampler))
        survey.is_complete, survey.varies = True, arrow.vary(lengths)
        return _fetch(dataset, chosen)
    if not count:
        return survey.largest((_fetch(dataset, batch) for batch in _one_pass(sampler)), lambda batch: batch)
    # Data is often stored by length or by source, so each group is spread over all of it.
    stride = -(-len(indices) // SAMPLES_AT_ONCE)
    groups = (list(indices[start::stride]) for start in _spread(stride))
    samples = survey.any_mix((_fetch(dataset, group) for group in groups), count)
    # Time may have run out before there were enough for a batch.
    return list(itertools.islice(itertools.cycle(samples), min(count, len(indices))))


def _shuffled(dataset: Any, samplers: list[Any]) -> tuple[int, Sequence[int]]:
    """The batch size and the samples, if any samples can meet in a batch. Otherwise 0."""
    data = course.torch.utils.data
    batcher = next((it for it in samplers if type(it).__iter__ is data.BatchSampler.__iter__), None)
    inner = samplers[-1]
    if batcher is None:
        return 0, []
    if isinstance(inner, data.SubsetRandomSampler):
        return batcher.batch_size, [int(index) for index in inner.indices]
    if isinstance(inner, (data.RandomSampler, data.WeightedRandomSampler)) or getattr(inner, "shuffle", None) is True:
        return batcher.batch_size, range(len(dataset))
    return 0, []


def _spread(count: int) -> Iterator[int]:
    """Each number below `count` once, in an order of which any beginning covers the whole range."""
    step = next(step for step in itertools.count(round(count / GOLDEN_RATIO)) if math.gcd(step, count) == 1)
    return (number * step % count for number in range(count))


def _one_pass(sampler: Any) -> Iterator[Any]:
    """A sampler that repeats for ever has its length in the one that it wraps."""
    length = next((len(it) for it in samplers_within(sampler) if hasattr(it, "__len__")), None)
    return itertools.islice(sampler, length)


def _stream(iterator: Any) -> Iterator[Any]:
    try:
        while True:
            yield iterator._next_data()
    except StopIteration:
        return


def _fetch(dataset: Any, indices: list[int]) -> Any:
    """As `_MapDatasetFetcher` in torch/utils/data/_utils/fetch.py."""
    many = getattr(dataset, "__getitems__", None)
    return many(indices) if many else [dataset[index] for index in indices]


def _collate(iterator: Any, samples: Any) -> Any:
    batch = iterator._collate_fn(samples)
    return course.torch.utils.data._utils.pin_memory.pin_memory(batch) if iterator._pin_memory else batch


def _copy(value: Any) -> Any:
    """A collator or a loop may change the containers that it is given. Tensors are shared."""
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    if type(value) is dict:
        return {key: _copy(part) for key, part in value.items()}
    return value if hasattr(value, "shape") else copy.copy(value)
