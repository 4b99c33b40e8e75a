"""Calls a function again with half the batch after an OOM. It mirrors `Retry` in memfit-search/src/retry.rs."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import io
import numbers
import os
import sys
import traceback
from collections import abc
from typing import Any, Callable, Hashable, Iterable, NamedTuple, TypeVar

from .. import _frameworks
from .commands import diagnosis_of
from .program import Error

Returned = TypeVar("Returned")

# Free memory is never the same twice, so it is rounded down to a multiple of this.
BUCKET_BYTES = 256 << 20


class _Known(NamedTuple):
    batch: int
    too_large: int


def retry(
    batch: int, *, min: int = 1, argument: str = "batch"
) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
    """A decorator that passes the function its `batch`, and halves that down to `min` each time that memory runs out.

    `argument` is the parameter that takes it. Any other error is raised as it is, and so is the OOM at `min`. What
    worked is remembered while the process lives, for the line that called and the memory that was free.
    """
    if not all(isinstance(number, int) for number in (batch, min)) or not 1 <= min <= batch:
        raise Error(
            f"retry needs whole numbers with 1 <= min <= batch, as in @memfit.retry(batch=64); got {batch!r}, {min!r}"
        )

    def decorate(function: Callable[..., Returned]) -> Callable[..., Returned]:
        retrier = _Retrier(function, batch, min, argument)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Returned:
            caller = sys._getframe(1)
            site = caller.f_code.co_filename, caller.f_lineno
            returned: Returned = retrier.call(site, args, kwargs)
            return returned

        return call

    return decorate


class _Retrier:
    def __init__(self, function: Callable[..., Any], start: int, least: int, argument: str) -> None:
        self._function, self._start, self._least, self._argument = function, start, least, argument
        self._name = getattr(function, "__name__", repr(function))
        self._signature = inspect.signature(function)
        self._known: dict[Hashable, _Known] = {}
        if argument not in self._signature.parameters:
            raise Error(
                f'{self._name} has no parameter {argument}; name the one for the batch, as in argument="batch_size"'
            )
        tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if any(test(inspect.unwrap(function)) for test in tests):
            raise Error(f"{self._name} returns before its work, so no OOM could be caught; decorate a plain function")

    def call(self, site: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = self._signature.bind_partial(*args, **kwargs)
        wanted: Any = given.arguments.get(self._argument)
        if wanted is None:
            wanted = self._start
        if not isinstance(wanted, numbers.Integral):
            got = f"{self._name} got {type(wanted).__name__} as its {self._argument}"
            raise Error(f"{got}, which is the batch's size; leave it out, or name the right parameter with argument=")
        wanted = int(wanted)
        if wanted < 1:
            raise Error(f"{self._name} got {wanted} as its {self._argument}; give 1 or more, or leave it out")
        key = site, _free_memory()
        known = None if _has_other_ranks() else self._known.get(key)
        batch = min(known.batch, wanted) if known and known.too_large <= wanted else wanted
        too_large = None
        while True:
            given.arguments[self._argument] = batch
            try:
                returned = self._function(*given.args, **given.kwargs)
            except Exception as error:
                if batch <= self._least or not _is_worth_retrying(error):
                    raise
                self._refuse_if_unsafe(error, batch, [*args, *kwargs.values()])
                _let_go(error)
            else:
                if too_large:
                    self._known[key] = _Known(batch, too_large)
                return returned
            _empty_caches()
            too_large, batch = batch, max(batch // 2, self._least)
            print(f"memfit: {self._name} ran out of memory with {too_large}; trying {batch}", file=sys.stderr)

    def _refuse_if_unsafe(self, error: Exception, batch: int, arguments: Iterable[object]) -> None:
        failure = f"{self._name} ran out of memory with batch {batch}, and is not tried again"
        if _has_other_ranks():
            why = "the other ranks would keep their batch. Start the job with memfit run, which restarts them all"
            raise Error(f"{failure}, since {why}") from error
        if any(map(_is_used_up, arguments)):
            raise Error(f"{failure}, since it may have used up part of an iterator. Give it a list") from error


def _is_worth_retrying(error: Exception) -> bool:
    # If the command cannot be asked, the function's own error is the one to raise.
    with contextlib.suppress(Error, OSError, MemoryError):
        return diagnosis_of(error).is_worth_retrying
    return False


def _is_used_up(argument: object) -> bool:
    if isinstance(argument, io.IOBase):
        return argument.closed or argument.readable()
    return isinstance(argument, abc.Iterator)


def _has_other_ranks() -> bool:
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_world_size() > 1)
    return os.environ.get("WORLD_SIZE", "1") not in ("", "1")


def _let_go(error: BaseException | None) -> None:
    """An error's frames hold the attempt's tensors, for as long as a logger or a debugger holds the error."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


def _empty_caches() -> None:
    gc.collect()
    if cuda := _frameworks.started_cuda():
        cuda.empty_cache()


def _free_memory() -> tuple[int | None, int | None]:
    """The card's counts PyTorch's spare cache. The host's moves by gigabytes, so only its power of two counts."""
    gpu = host = None
    cuda = _frameworks.started_cuda()
    # Asking about a card that is not in use would start a context on it.
    if cuda and (reserved := cuda.memory_reserved()):
        gpu = (cuda.mem_get_info()[0] + reserved - cuda.memory_allocated()) // BUCKET_BYTES
    with contextlib.suppress(OSError, StopIteration), open("/proc/meminfo") as lines:
        host = int(next(line for line in lines if line.startswith("MemAvailable")).split()[1]).bit_length()
    return gpu, host
