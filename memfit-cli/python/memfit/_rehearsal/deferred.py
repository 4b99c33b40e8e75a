"""Defers the work on a large host tensor until something reads its values.

When such a tensor is made or loaded, nothing says whether it is data or will become a weight. So it gets untouched
pages and a list of steps. The steps run if the host reads it. A tensor that only goes to the card is never read.
"""

from __future__ import annotations

import gc
import os
import threading
import types
import weakref
from typing import Any, Callable, NamedTuple

from . import host_tensors, pages
from .memory import has_mark, is_weight, tensors_in, torch

# The null GPU really copies tensors up to this size, so they must hold their values.
MOST_BYTES_AT_ONCE = 1 << 20
# A loop that goes on longer is working on data.
MOST_STEPS, MOST_DEPTH = 4096, 32
MOST_PARTS = 256

_lock = threading.RLock()


class _View(NamedTuple):
    """A tensor as it was when a step was deferred. None is the plan's own storage, which it must not keep alive."""

    storage: Any
    layout: tuple[Any, ...]


class _Step(NamedTuple):
    action: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    random_state: Any


class _Plan:
    """What is still to be done to a storage. Each write to a storage that has a plan is seen before it happens."""

    def __init__(self, storage: Any) -> None:
        self.storage, self.depth = weakref.ref(storage), 0
        self.steps: list[_Step] = []
        self.sources: list[_Plan] = []
        self.readers: weakref.WeakSet[_Plan] = weakref.WeakSet()

    def forget(self) -> None:
        for source in self.sources:
            source.readers.discard(self)
        self.steps, self.sources = [], []

    def run(self) -> None:
        storage = self.storage()

        def as_tensor(value: Any) -> Any:
            if isinstance(value, _View):
                return pages.view(storage if value.storage is None else value.storage, *value.layout)
            return type(value)(map(as_tensor, value)) if type(value) in (list, tuple) else value

        for source in self.sources:
            source.run()
        if storage is not None:
            host_tensors.expose(storage)
        for step in self.steps if storage is not None else ():
            with torch.random.fork_rng(devices=[], enabled=step.random_state is not None):
                if step.random_state is not None:
                    torch.set_rng_state(step.random_state)
                step.action(*as_tensor(step.args), **{key: as_tensor(value) for key, value in step.kwargs.items()})
        self.forget()


def install() -> None:
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    workers = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    start = workers.__init__

    def materialize_and_start(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        """Each worker would fill a copy of its own."""
        with torch._C.DisableTorchFunction():
            materialize(_tensors_of(loader.dataset))
        start(iterator, loader, *args, **kwargs)

    workers.__init__ = materialize_and_start


def _tensors_of(dataset: Any) -> list[Any]:
    """Those in its attributes, nearest first, as far as a short search finds them."""
    found, seen = [dataset], {id(dataset)}
    for value in found:
        if not isinstance(value, (type, types.ModuleType, types.FunctionType, torch.Tensor)):
            parts = {id(part): part for part in gc.get_referents(value)[:MOST_PARTS] if id(part) not in seen}
            seen.update(parts)
            found += parts.values()
        if len(found) > MOST_PARTS**2:
            break
    return [value for value in found if isinstance(value, torch.Tensor)]


def _run(plans: list[_Plan]) -> None:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
        with torch._C._DisableFuncTorch():
            for plan in plans:
                plan.run()


def is_large(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() > MOST_BYTES_AT_ONCE)


def begin(storage: Any) -> None:
    """Take charge of a storage that holds its real values, and takes no RAM so far."""
    storage._memfit_plan = _Plan(storage)


def _plan(tensor: Any) -> Any:
    return has_mark(tensor, "_memfit_plan")


def is_deferred(tensor: Any) -> bool:
    return bool(_plan(tensor))


def has_steps(tensor: Any) -> bool:
    return is_deferred(tensor) and bool(_plan(tensor).steps)


def can_defer(target: Any, sources: list[Any]) -> bool:
    """Whether a step would give the same later. `target` is None for a new tensor."""
    plan = target is not None and _plan(target)
    if plan and (plan.readers or len(plan.steps) >= MOST_STEPS):
        return False
    if torch.is_grad_enabled() and any(source.requires_grad for source in sources):
        return False  # Autograd would read them unseen.
    return all(_plan(source).depth < MOST_DEPTH if is_deferred(source) else _is_cheap(source) for source in sources)


def _is_cheap(source: Any) -> bool:
    """Whether a step can keep it as it is now. A small tensor is copied, and no write reaches a weight."""
    return not is_large(source) or is_weight(source)


def defer(action: Callable[..., Any], args: Any, kwargs: Any, is_random: bool = False) -> None:
    """Have `action` write its first argument when that is read."""
    plan, generator = _plan(args[0]), torch.default_generator

    def as_it_is_now(value: Any) -> Any:
        nonlocal generator
        if isinstance(value, torch.Generator):
            generator = value
            return None
        if not isinstance(value, torch.Tensor):
            return type(value)(map(as_it_is_now, value)) if type(value) in (list, tuple) else value
        source = _plan(value)
        if not source and not is_weight(value):
            return value.detach().clone()
        if source and source is not plan:
            source.readers.add(plan)
            plan.sources.append(source)
            plan.depth = max(plan.depth, source.depth + 1)
        if source is not plan:
            host_tensors.hold(value)
        layout = (value.dtype, value.storage_offset(), value.shape, value.stride())
        return _View(None if source is plan else value.untyped_storage(), layout)

    with _lock:
        args, kwargs = as_it_is_now(tuple(args)), {key: as_it_is_now(value) for key, value in kwargs.items()}
        plan.steps.append(_Step(action, args, kwargs, _take_state(generator) if is_random else None))


def _take_state(generator: Any) -> Any:
    """The generator's state. It moves on to other numbers, since it cannot skip those that the step will draw."""
    state = generator.get_state()
    seed = int(torch.randint(1 << 62, (), generator=generator, device="cpu"))
    following = torch.Generator("cpu").manual_seed(seed).get_state()
    following[:8] = state[:8]  # These bytes are what `initial_seed` returns.
    generator.set_state(following)
    return state


def materialize(*values: Any) -> None:
    """Give tensors their values, ahead of anything that may read or write them. They are ordinary from then on."""
    for tensor in tensors_in(values):
        if is_deferred(tensor):
            with _lock:
                if plan := _plan(tensor):
                    _run([plan, *plan.readers])
                    tensor.untyped_storage()._memfit_plan = None


def abandon(tensor: Any) -> None:
    """Its values turn out not to matter."""
    with _lock:
        if plan := _plan(tensor):
            plan.forget()
            tensor.untyped_storage()._memfit_plan = None
