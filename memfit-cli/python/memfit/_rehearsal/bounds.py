"""What is certain about computed masks and indices, though their values are not known.

A script often caps a selection by its own code, as a detector does when it samples 512 of its proposals. These bounds
carry that cap to the next selection. They are marks on a storage, and hold for every view of it.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, NamedTuple

from . import deferred, pages
from .memory import (
    has_known_values,
    has_mark,
    has_storage,
    is_index,
    is_known,
    names,
    on_host,
    set_mark,
    tensors_in,
    torch,
)

MARK = "_memfit_bounds"
# These give each element of their first argument once, and nothing else.
COPIES = names("clone contiguous flatten reshape to cuda long int bool")
COMPARISONS = names("eq ne gt ge lt le")
UNIONS = names("__or__ bitwise_or logical_or")
ARG_REDUCTIONS = names("argmax argmin max min")


class Bounds(NamedTuple):
    # The most elements that are not zero.
    nonzero: float = math.inf
    # Every element is at least 0, and below this.
    below: float = math.inf
    # A mask, or a list of positions, picks elements of other vectors. This has, by the `identity` of such a vector,
    # the most picked elements that are not zero.
    hits: tuple[tuple[object, int], ...] = ()
    identity: object = None


NONE, ZEROS = Bounds(), Bounds(nonzero=0)


def of(tensor: Any) -> Bounds:
    return has_mark(tensor, MARK) or NONE


def put(tensor: Any, bounds: Bounds) -> None:
    if bounds is not of(tensor):
        set_mark(tensor, MARK, bounds)


def most_nonzero(tensor: Any) -> int:
    if is_known(tensor):
        return int(on_host(tensor).count_nonzero())
    repeats = math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if stride == 0)
    return int(min(tensor.numel(), of(tensor).nonzero * max(repeats, 1)))


def below(tensor: Any) -> float:
    if is_index(tensor) and is_known(tensor) and tensor.numel() and on_host(tensor).min() >= 0:
        return int(on_host(tensor).max()) + 1
    return min(of(tensor).below, {torch.bool: 2, torch.uint8: 256}.get(tensor.dtype, math.inf))


def follow(name: str, args: Any, kwargs: Any, output: Any) -> None:
    """Bound the new, computed result of an operation."""
    rule = _RULES.get(name)
    if rule and args and has_storage(output) and (is_index(output) or output.dtype == torch.uint8):
        put(output, rule(output, args, kwargs))


def after_write(target: Any, index: Any) -> Bounds:
    """The bounds that a tensor will have once `target[index]` is set."""
    if not (_is_positions(index) and _is_vector(target)) or target.is_floating_point() or is_known(index):
        return NONE
    before = most_nonzero(target)
    return Bounds(nonzero=before + index.numel(), hits=_joined([_picks(target, before), _picks(index, index.numel())]))


def _is_vector(tensor: Any) -> bool:
    """Whether a position in it is a position in its storage."""
    return bool(tensor.dim() == 1 and has_storage(tensor) and pages.is_whole(tensor))


def _is_positions(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype == torch.int64 and index.dim() == 1


def _picks(tensor: Any, count: int) -> tuple[int, dict[object, int]]:
    return count, dict(of(tensor).hits)


def _joined(parts: list[tuple[int, dict[object, int]]]) -> tuple[tuple[object, int], ...]:
    vectors = {vector for _, hits in parts for vector in hits}
    return tuple((v, sum(min(count, hits.get(v, count)) for count, hits in parts)) for v in vectors)


def _compared(name: str, output: Any, args: Any, kwargs: Any) -> Bounds:
    if len(args) != 2 or not isinstance(args[1], (int, float)) or not is_index(args[0]):
        return NONE
    tensor, number = args
    if not getattr(0.0, f"__{name}__")(number):
        return Bounds(nonzero=most_nonzero(tensor))
    if name != "eq" or not _is_vector(tensor):
        return NONE
    if of(tensor).identity is None:
        put(tensor, of(tensor)._replace(identity=object()))
    return Bounds(hits=((of(tensor).identity, 0),))


def _copied(output: Any, args: Any, kwargs: Any) -> Bounds:
    if not args[0].is_cuda:
        # A large mask may start as zeros on the host. Counting those takes no RAM.
        is_cheap = output.dtype == torch.bool and deferred.is_deferred(args[0]) and not deferred.has_steps(args[0])
        return Bounds(nonzero=int(args[0].count_nonzero())) if is_cheap and not has_known_values(output) else NONE
    return Bounds(nonzero=most_nonzero(args[0]), below=of(args[0]).below)


def _united(output: Any, args: Any, kwargs: Any) -> Bounds:
    if len(args) != 2 or any(getattr(part, "shape", None) != output.shape for part in args):
        return NONE
    parts = [_picks(part, most_nonzero(part)) for part in args]
    return Bounds(nonzero=sum(count for count, _ in parts), hits=_joined(parts) if all(map(_is_vector, args)) else ())


def _concatenated(output: Any, args: Any, kwargs: Any) -> Bounds:
    parts = tensors_in(args[:1])
    if all(of(part) is NONE for part in parts):
        return NONE
    return Bounds(nonzero=sum(map(most_nonzero, parts)), below=max(map(below, parts)))


def _gathered(output: Any, args: Any, kwargs: Any) -> Bounds:
    source, index = args
    if isinstance(index, tuple) and len(index) == 1:
        index = index[0]
    # Positions that come from a selection, or a sample of them, are taken to hold none twice.
    hits = dict(of(index).hits) if _is_positions(index) and _is_vector(source) else {}
    are_positions = source.dtype == torch.int64 and output.numel() <= source.numel()
    return Bounds(hits.get(of(source).identity, math.inf), below(source), of(source).hits if are_positions else ())


def _chosen(output: Any, args: Any, kwargs: Any) -> Bounds:
    """The positions that a reduction finds. `max` and `min` give none without a dimension."""
    dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
    return Bounds(below=args[0].shape[dim]) if isinstance(dim, int) and args[0].dim() else NONE


_RULES: dict[str, Callable[[Any, Any, Any], Bounds]] = {
    **{form.format(name): functools.partial(_compared, name) for name in COMPARISONS for form in ("{}", "__{}__")},
    **dict.fromkeys(COPIES, _copied),
    **dict.fromkeys(UNIONS, _united),
    **dict.fromkeys(ARG_REDUCTIONS, _chosen),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), lambda *_: ZEROS),
    "cat": _concatenated,
    "stack": _concatenated,
    "__getitem__": _gathered,
}
