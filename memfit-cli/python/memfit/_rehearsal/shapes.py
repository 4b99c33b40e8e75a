"""Operations whose result's shape depends on values. On a card, PyTorch reads it from a kernel's count.

Where the values are known, the shape is found on the host. Where they are not, the largest possible result
is taken, with a note. If there is no such bound, the rehearsal ends. Each rule gets `call`, the operation.
"""

from __future__ import annotations

import warnings

from . import guesses, notes, settings
from .memory import has_known_values, is_known, is_small, on_host, set_known, tensors_in, to_device, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

ALL_KEPT = (
    "The mask at {} depends on values that only a real GPU computes. "
    "memfit assumed that it selects every element, which needs the most memory."
)


_overrides = torch.library.Library("aten", "IMPL")  # They last as long as this does.


def install() -> None:
    """The rules see only what Python calls. A backward pass or an extension's operator may count too."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _overrides.impl("nonzero", lambda input: _nonzero(None, input), "CUDA")


def _abort(operation: str) -> NoReturn:
    notes.abort(
        f"the size of {operation} at {notes.here()} depends on values that only a real GPU computes. "
        'Give that result a fixed size, or measure the job on a card with "memfit track"'
    )


def _kept(most: int) -> int:
    notes.note(ALL_KEPT)
    guesses.selection()
    return min(most, 1) if settings.SELECTS_LEAST else most


def _nonzero(_call: Any, input: Any, *, as_tuple: bool = False, out: Any = None) -> Any:
    if is_known(input):
        by_dimension = to_device(on_host(input).nonzero().t().contiguous(), input.device)
    elif has_known_values(input):  # A mask that was expanded, as over the width of an image's tokens.
        count = int(on_host(input).count_nonzero())
        by_dimension = torch.empty(input.dim(), count, dtype=torch.long, device=input.device)
    else:
        count = _kept(input.numel())
        by_dimension = torch.empty(input.dim(), count, dtype=torch.long, device=input.device)
        if is_small(by_dimension):
            on_host(by_dimension).copy_((torch.arange(input.numel()) < count).view(input.shape).nonzero().t())
    if out is not None:
        return out.set_(by_dimension.t())
    return by_dimension.unbind() if as_tuple else by_dimension.t()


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


def _set(call: Any, tensor: Any, index: Any, value: Any) -> Any:
    # One mask and one number is a fill, which needs no count.
    is_fill = not isinstance(value, torch.Tensor) and len(tensors_in((index,))) == 1
    return call(tensor, index if is_fill else _without_masks(index), value)


def _index_put(call: Any, input: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    return call(input, _without_masks(tuple(indices)), *args, **kwargs)


def _masked_select(_call: Any, input: Any, mask: Any) -> Any:
    source, mask = torch.broadcast_tensors(torch.atleast_1d(input), mask)
    if is_known(source) and is_known(mask):
        return to_device(on_host(source)[on_host(mask)], source.device)
    return source[_without_masks(mask)]


def _repeat_interleave(call: Any, input: Any, repeats: Any = None, dim: Any = None, **kwargs: Any) -> Any:
    args = (input,) if repeats is None else (input, repeats, dim)
    counts = input if repeats is None else repeats
    if isinstance(counts, torch.Tensor) and counts.is_cuda and kwargs.get("output_size") is None:
        if not is_known(counts):
            _abort("repeat_interleave")
        length = input.numel() if dim is None else input.shape[dim]
        kwargs["output_size"] = int(on_host(counts).expand(length).sum())
    return call(*args, **kwargs)


def _one_hot(call: Any, tensor: Any, num_classes: int = -1) -> Any:
    if num_classes < 0 and not is_known(tensor):
        _abort("one_hot without num_classes")
    return call(tensor, num_classes if num_classes >= 0 else int(on_host(tensor).max()) + 1)


def _bincount(_call: Any, input: Any, weights: Any = None, minlength: int = 0) -> Any:
    if not is_known(input) and not (minlength and is_small(input)):
        _abort("bincount without minlength")
    counts = to_device(torch.bincount(on_host(input), on_host(weights), minlength), input.device)
    set_known(counts, is_known(input) and (weights is None or is_known(weights)))
    return counts


def _unique(call: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_known(input):
        _abort("unique")
    found = call(on_host(input), *args, **kwargs)
    moved = tuple(to_device(part, input.device) for part in tensors_in((found,)))
    return moved if isinstance(found, tuple) else moved[0]


def _nms(_call: Any, boxes: Any, *args: Any, **kwargs: Any) -> Any:
    return to_device(torch.arange(_kept(len(boxes)), device="cpu"), boxes.device)


def _can_drop_padding(_call: Any, *args: Any) -> bool:
    notes.note("TransformerEncoder at {} ran on padded inputs. A real run may skip the padding and need less memory.")
    return False


def _sparse(_call: Any, *args: Any, **kwargs: Any) -> NoReturn:
    _abort("a sparse tensor")


def _embedding(call: Any, *args: Any, **kwargs: Any) -> Any:
    return _sparse(call) if kwargs.get("sparse") and torch.is_grad_enabled() else call(*args, **kwargs)


RULES: dict[str, Callable[..., Any]] = {
    "nonzero": _nonzero,
    "argwhere": _nonzero,
    "where": _where,
    "__getitem__": _get,
    "__setitem__": _set,
    "index_put": _index_put,
    "index_put_": _index_put,
    "masked_select": _masked_select,
    "repeat_interleave": _repeat_interleave,
    "one_hot": _one_hot,
    "bincount": _bincount,
    "unique": _unique,
    "unique_consecutive": _unique,
    "nms": _nms,
    "_nested_tensor_from_mask_left_aligned": _can_drop_padding,
    "embedding": _embedding,
    "embedding_bag": _embedding,
    **dict.fromkeys(("coalesce", "to_sparse", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc"), _sparse),
}
