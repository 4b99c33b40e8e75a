"""Paces each pass of a DataLoader, whoever's code runs it, and has it give its largest batch."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import weakref

from . import course, longest, loops, rounds, statements

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

FOR_ITER = dis.opmap["FOR_ITER"]

_feeds: dict[Any, longest.Feed] = {}
# The passes of a loader's subclass that are fetching a batch now.
_fetching: list[_Pass] = []
# The epochs of a library's own loop, by the site of the loader that each runs through.
_epochs: dict[rounds.Site, loops.Loop] = {}


class _Pass:
    """One pass of a loader that can be cut short."""

    def __init__(self, key: Any, length: int | None) -> None:
        site = loops.site(key, key[0])
        if site.trains:
            _begin_an_epoch(site)
        self.loop = loops.Loop(site, length)
        self.is_over = False
        self._has_begun = False

    def __del__(self) -> None:
        self.end()

    def end(self) -> None:
        self.is_over = True
        if loop := getattr(self, "loop", None):
            loop.end()

    def goes_on(self) -> bool:
        if self._has_begun and not self.is_over and self.loop.has_seen_enough():
            self.end()
        self._has_begun = True
        return not self.is_over


def _begin_an_epoch(site: rounds.Site) -> None:
    course.epoch = max(course.epoch, site.passes + 1)
    if site not in _epochs and not any(loop.site.trains or loop.index for loop in loops.active):
        _epochs[site] = loops.Loop(loops.site(("epochs", site), site.place), None)
    epochs = _epochs.get(site)
    if epochs:
        epochs.has_inner_training = True
        if epochs.has_seen_enough():
            course.give_up(f"epochs after number {site.passes}, whose loop cannot be shortened")


def install(torch: Any) -> None:
    module = torch.utils.data.dataloader
    iterators = module._BaseDataLoaderIter
    fetch, reset = iterators.__next__, iterators._reset

    def fetch_paced(iterator: Any) -> Any:
        if not course.is_paced_here():
            return fetch(iterator)
        if "_memfit" not in vars(iterator):
            iterator._memfit = _start(iterator, sys._getframe(1))
        own, feed = iterator._memfit
        if own and not own.goes_on():
            raise StopIteration
        loop = own.loop if own else _fetching[-1].loop if _fetching else loops.active[-1] if loops.active else None
        try:
            batch = feed.next_batch(weakref.ref(iterator), fetch, loop)
        except StopIteration:
            if own:
                own.end()
            raise
        course.batches += 1
        statements.pulled = own and weakref.ref(own)
        return batch

    def reset_pace(iterator: Any, *args: Any, **kwargs: Any) -> None:
        """With persistent workers, one iterator makes every pass."""
        own, _ = vars(iterator).pop("_memfit", (None, None))
        if own:
            own.end()
        reset(iterator, *args, **kwargs)

    def pace_subclass(subclass: Any, /, **kwargs: Any) -> None:
        super(module.DataLoader, subclass).__init_subclass__(**kwargs)
        if inspect.isgeneratorfunction(vars(subclass).get("__iter__")):
            subclass.__iter__ = _paced_generator(subclass.__iter__)

    iterators.__next__, iterators._reset = fetch_paced, reset_pace
    module.DataLoader.__init_subclass__ = classmethod(pace_subclass)


def _start(iterator: Any, caller: Any) -> tuple[_Pass | None, longest.Feed]:
    key = _key(iterator._dataset, iterator._index_sampler)
    feed = _feeds.get(key) or _feeds.setdefault(key, longest.Feed())
    feed.begin_pass()
    outer = loops.active[-1] if loops.active else None
    # The user's own `next(batches)` may not expect an end.
    is_pulled_by_hand = course.is_users(caller.f_code.co_filename) and caller.f_code.co_code[caller.f_lasti] != FOR_ITER
    if _fetching or is_pulled_by_hand or (outer and outer.adopts_loaders and not outer.has_trained):
        return None, feed
    return _Pass(key, _length(iterator)), feed


def _key(dataset: Any, sampler: Any) -> tuple[Any, ...]:
    """What tells a loader from others, though it may be made anew for each pass. It starts with the user's line."""
    frame: Any = sys._getframe()
    while frame.f_back and not course.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    place = course.place(frame.f_code.co_filename, frame.f_lineno)
    samplers = tuple(map(type, longest.samplers_within(sampler)))
    return place, type(dataset), _length(dataset), _length(sampler), samplers


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError, ValueError):
        return None


def _paced_generator(generate: Any) -> Any:
    """Such a subclass, as ultralytics has, may keep one endless iterator and count the batches itself."""

    @functools.wraps(generate)
    def generate_paced(loader: Any) -> Iterator[Any]:
        batches = generate(loader)
        if _fetching or not course.is_paced_here():
            yield from batches
            return
        own = _Pass(_key(loader.dataset, loader.sampler), _length(loader))
        try:
            while own.goes_on():
                _fetching.append(own)
                try:
                    batch = [next(batches)]
                except StopIteration:
                    return
                finally:
                    _fetching.pop()
                statements.pulled = weakref.ref(own)
                yield batch.pop()
        finally:
            own.end()

    return generate_paced
