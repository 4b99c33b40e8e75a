"""Functions whose result's shape depends on values. On a card, PyTorch reads it from a kernel's count.

Where the values are known, the shape is found on the host. Where they are not, the largest possible result is taken.
If there is no such bound, the size is reported as guessed. Each rule gets `call`, the function.
"""

from __future__ import annotations

import math

from . import bounds, guesses, kernels, notes, pages
from .memory import (
    has_mark,
    has_storage,
    has_values,
    is_known,
    is_small,
    on_host,
    set_known,
    tensors_in,
    to_device,
    torch,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def _nonzero(_call: Any, input: Any, *, as_tuple: bool = False, out: Any = None) -> Any:
    positions = kernels.nonzero(torch.atleast_1d(input) if as_tuple else input)
    if out is not None:
        return out.set_(positions)
    return positions.unbind(1) if as_tuple else positions


def _where(call: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
    return call(condition, *args, **kwargs) if args or kwargs else _nonzero(call, condition, as_tuple=True)


def _is_mask(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and part.is_cuda and part.dtype in (torch.bool, torch.uint8)


def _without_masks(index: Any) -> Any:
    """An index with the positions of each mask in its place, as PyTorch would make it."""
    parts = index if isinstance(index, tuple) else (index,)
    if not any(_is_mask(part) and part.dim() for part in parts):
        return index
    expanded: list[Any] = []
    for part in parts:
        expanded += _nonzero(None, part, as_tuple=True) if _is_mask(part) and part.dim() else [part]
    return tuple(expanded)


def _get(call: Any, tensor: Any, index: Any) -> Any:
    return call(tensor, _without_masks(index))


def _set(call: Any, tensor: Any, index: Any, value: Any) -> None:
    # One mask and one number is a fill, which needs no count.
    is_fill = not isinstance(value, torch.Tensor) and len(tensors_in((index,))) == 1
    bounded = bounds.after_write(tensor, index) if tensor.is_cuda else bounds.NONE
    call(tensor, index if is_fill else _without_masks(index), value)
    bounds.put(tensor, bounded)


def _scatter(call: Any, *args: Any, **kwargs: Any) -> Any:
    index = args[2] if len(args) > 2 else kwargs.get("index")
    if not args or index is None or args[0].is_floating_point() or not args[0].is_cuda:
        return call(*args, **kwargs)
    most = bounds.most_nonzero(args[0]) + index.numel()
    result = call(*args, **kwargs)
    if has_storage(result) and pages.is_whole(result):
        bounds.put(result, bounds.Bounds(nonzero=most))
    return result


def _index_put(call: Any, input: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    return call(input, _without_masks(tuple(indices)), *args, **kwargs)


def _masked_select(_call: Any, input: Any, mask: Any) -> Any:
    source, mask = torch.broadcast_tensors(torch.atleast_1d(input), mask)
    if is_known(source) and is_known(mask):
        return to_device(on_host(source)[on_host(mask)], source.device)
    return source[_without_masks(mask)]


def _split(call: Any, tensor: Any, sizes: Any = None, dim: int = 0, **named: Any) -> Any:
    """A selection that was taken at its largest has more rows than the parts that the script counts on."""
    sizes = next(iter(named.values()), sizes)  # The function and the method name it differently.
    if isinstance(sizes, (list, tuple)) and guesses.has_selected() and sum(sizes) < tensor.shape[dim]:
        tensor = tensor.narrow(dim, 0, sum(sizes))
    return call(tensor, sizes, dim)


def _repeat_interleave(call: Any, input: Any, repeats: Any = None, dim: Any = None, **kwargs: Any) -> Any:
    args = (input,) if repeats is None else (input, repeats, dim)
    counts = input if repeats is None else repeats
    if isinstance(counts, torch.Tensor) and counts.is_cuda and kwargs.get("output_size") is None:
        length = input.numel() if dim is None else input.shape[dim]
        if is_known(counts) or has_mark(counts, "_memfit_total"):
            kwargs["output_size"] = int(on_host(counts).expand(length).sum())
        elif bounds.below(counts) < math.inf:
            kwargs["output_size"] = guesses.selection(length * int(bounds.below(counts) - 1))
        else:
            guesses.size()
            kwargs["output_size"] = length
    return call(*args, **kwargs)


def _classes(indices: Any) -> int:
    """One more than the largest index."""
    if is_known(indices):
        return int(on_host(indices).max()) + 1 if indices.numel() else 0
    if bounds.below(indices) < math.inf:
        return int(bounds.below(indices))
    guesses.size()
    return max(int(on_host(indices).max()), 0) + 1 if has_values(indices) and indices.numel() else 1


def _one_hot(call: Any, tensor: Any, num_classes: int = -1) -> Any:
    return call(tensor, num_classes if num_classes >= 0 else _classes(tensor))


def _bincount(_call: Any, input: Any, weights: Any = None, minlength: int = 0) -> Any:
    if is_known(input) and (weights is None or is_known(weights)):
        return to_device(torch.bincount(on_host(input), on_host(weights), minlength), input.device)
    # A script that gives a length for computed indices means it to hold them all.
    length = minlength if minlength and not is_known(input) else max(minlength, _classes(input))
    if weights is None:
        return kernels.spread(torch.empty(length, dtype=torch.long, device=input.device), input.numel())
    sums = weights.new_empty(length, dtype=torch.float if weights.dtype == torch.float else torch.double)
    if is_small(sums):
        on_host(sums).zero_()
        set_known(sums, False)
    return sums


def _nms(_call: Any, boxes: Any, *args: Any, **kwargs: Any) -> Any:
    return to_device(torch.arange(guesses.selection(len(boxes)), device="cpu"), boxes.device)


def _can_drop_padding(_call: Any, *args: Any) -> bool:
    notes.note("TransformerEncoder at {} ran on padded inputs. A real run may skip the padding and need less memory.")
    return False


def _assert(call: Any, condition: Any, *args: Any, **kwargs: Any) -> None:
    if is_known(condition):
        call(condition, *args, **kwargs)


RULES: dict[str, Callable[..., Any]] = {
    "nonzero": _nonzero,
    "argwhere": _nonzero,
    "where": _where,
    "__getitem__": _get,
    "__setitem__": _set,
    "index_put": _index_put,
    "index_put_": _index_put,
    "scatter": _scatter,
    "scatter_": _scatter,
    "masked_select": _masked_select,
    "split": _split,
    "repeat_interleave": _repeat_interleave,
    "one_hot": _one_hot,
    "bincount": _bincount,
    "nms": _nms,
    "_nested_tensor_from_mask_left_aligned": _can_drop_padding,
    "_assert": _assert,
}
