"""Leaves out work on the host that takes minutes, and changes no size on the card.

Adapters are the usual cause. They factor each weight, or shuffle all its positions to pick a few.
"""

from __future__ import annotations

import math

from . import deferred, pages, taint, weights
from .memory import has_mark, is_weight, names, set_mark, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

ALGEBRA = names(
    "matmul __matmul__ mm bmm svd qr inverse pinverse linalg_svd linalg_svdvals linalg_qr linalg_inv linalg_pinv "
    "linalg_eigh linalg_eigvalsh linalg_solve linalg_cholesky linalg_norm linalg_vector_norm"
)
# A shorter permutation takes under a second, and may be the order of a data set.
FEWEST_POSITIONS, MOST_POSITIONS = 1 << 22, 1 << 31
PERMUTATION = "_memfit_permutation"


def may_apply(inputs: list[Any]) -> bool:
    """Another dispatch mode, as for fake tensors, must see the script's operators."""
    are_plain = all(type(tensor) is torch.Tensor and tensor.is_cpu for tensor in inputs)
    are_tracked = not inputs or any(is_weight(tensor) or deferred.is_deferred(tensor) for tensor in inputs)
    return are_plain and are_tracked and not torch._C._len_torch_dispatch_stack()


def _only_shapes(call: Any, func: Any, args: Any, kwargs: Any) -> Any:
    """What is made from weights is a weight, and is never written."""
    inputs = tensors_in(args)
    if tensors_in(kwargs.values()) or any(tensor.requires_grad for tensor in inputs):
        return call(*args, **kwargs)
    try:
        likes = func(*(pages.on_meta(arg) if isinstance(arg, torch.Tensor) else arg for arg in args), **kwargs)
    except Exception:  # The real operator will say what is wrong, if anything is.
        return call(*args, **kwargs)
    taint.record()
    results = [pages.zeros_like(like) for like in tensors_in((likes,))]
    for result in results:
        weights.mark(result)
    return type(likes)(results) if isinstance(likes, tuple) else results[0]


def _algebra(call: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    large = [tensor for tensor in tensors_in(args) if deferred.is_large(tensor)]
    is_of_weights = large and all(map(is_weight, large))
    return _only_shapes(call, func, args, kwargs) if is_of_weights else call(*args, **kwargs)


def _add(call: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A weight with a ridge or noise added is a weight still. Such a term has not been made yet."""
    terms = tensors_in(args)
    is_weight_and_term = len(terms) == 2 and sum(map(is_weight, terms)) == 1 and any(map(deferred.has_steps, terms))
    return _only_shapes(call, func, args, kwargs) if is_weight_and_term else call(*args, **kwargs)


def _set(call: Any, _func: Any, target: Any, index: Any, value: Any) -> None:
    """A selection by a weight's values is empty here. Writing it would make the whole target take RAM."""
    if not (isinstance(value, torch.Tensor) and deferred.is_deferred(target) and not value.numel()):
        call(target, index, value)


def _randperm(call: Any, _func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Position i holds `(step * i + start) % n`. That is a permutation, and a part of it needs none of the rest."""
    is_plain = len(args) == 1 and type(args[0]) is int and set(kwargs) <= {"generator", "device"}
    device = torch.device(kwargs.get("device") or torch.get_default_device())
    if not is_plain or device.type != "cpu" or not FEWEST_POSITIONS <= args[0] <= MOST_POSITIONS:
        return call(*args, **kwargs)
    taint.record()
    length = args[0]
    step, start = torch.randint(length // 4, length // 2, (2,), generator=kwargs.get("generator")).tolist()
    while math.gcd(step, length) != 1:
        step += 1

    def part(positions: range) -> Any:
        values = torch.arange(positions.start, positions.stop, positions.step, device="cpu")
        return values.mul_(step).add_(start).remainder_(length)

    result = pages.zeros_like(torch.empty(length, dtype=torch.long, device="meta"))
    deferred.begin(result.untyped_storage())
    deferred.defer(lambda target: target.copy_(part(range(length))), (result,), {})
    set_mark(result, PERMUTATION, part)
    return result


def _get(call: Any, _func: Any, tensor: Any, index: Any) -> Any:
    part = isinstance(index, slice) and has_mark(tensor, PERMUTATION)
    if part and tensor.dim() == 1 and pages.is_whole(tensor) and deferred.has_steps(tensor):
        positions = range(len(tensor))[index]
        if positions and positions.step > 0 and not tensor.is_inference() and tensor._version == 0:
            return part(positions)
    return call(tensor, index)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ALGEBRA, _algebra),
    **dict.fromkeys(("add", "__add__"), _add),
    "__setitem__": _set,
    "__getitem__": _get,
    "randperm": _randperm,
}
