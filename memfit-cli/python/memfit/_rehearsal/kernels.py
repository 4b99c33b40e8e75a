"""Replaces the CUDA kernels that read back what another kernel has computed, such as a count.

They are replaced in PyTorch's dispatcher, so a backward pass, a composite operator or an extension gets them too. Where
the values are known, the result is found on the host. Where they are not, its size is guessed.
"""

from __future__ import annotations

import functools
import threading
import warnings

from . import bounds, guesses, pages
from .memory import (
    has_known_values,
    has_values,
    is_known,
    is_small,
    on_host,
    set_known,
    set_mark,
    tensors_in,
    to_device,
    torch,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Container

MOST_CHECKS = 16

_library = torch.library.Library("aten", "IMPL")  # The kernels last as long as this does.


def install() -> None:
    aten = torch.ops.aten
    kernels: dict[str, Callable[..., Any]] = {
        "nonzero": nonzero,
        "_local_scalar_dense": blind.item,
        "_linalg_check_errors": lambda *args, **kwargs: None,
        "_unique": lambda input, sorted=True, inverse=False: _unique(aten._unique2, input, None, sorted, inverse)[:2],
        "_unique2": lambda input, *options: _unique(aten._unique2, input, None, *options),
        "unique_dim": lambda input, dim, *options: _unique(aten.unique_dim, input, dim, dim, *options),
        "unique_consecutive": lambda input, inverse=False, counts=False, dim=None: _unique(
            aten.unique_consecutive, input, dim, inverse, counts, dim
        ),
        "mode": _mode,
        # These choose their work by the values, and give a result of a fixed size.
        "linalg_matrix_exp": torch.empty_like,
        "segment_reduce": functools.partial(_only_the_result, aten.segment_reduce),
        # Older releases solve these on the host with MAGMA, which crashes on a stale NaN.
        "linalg_eig": functools.partial(_only_the_result, aten.linalg_eig),
        "_linalg_eigvals": functools.partial(_only_the_result, aten._linalg_eigvals),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, kernel in kernels.items():
            _library.impl(name, kernel, "CUDA")
        _library.impl("_coalesce", _coalesce, "SparseCUDA")


def nonzero(input: Any) -> Any:
    if is_known(input) and is_small(input):
        return to_device(on_host(input).nonzero().t().contiguous(), input.device).t()
    # A known mask may have been expanded, as over the width of an image's tokens.
    is_counted = has_known_values(input)
    count = int(on_host(input).count_nonzero()) if is_counted else guesses.selection(bounds.most_nonzero(input))
    by_dimension = torch.empty(input.dim(), count, dtype=torch.long, device=input.device)
    if is_small(by_dimension):
        if is_counted:
            on_host(by_dimension).copy_(on_host(input).nonzero().t())
        else:
            _unravel(torch.arange(count, device="cpu"), input.shape, on_host(by_dimension))
        set_known(by_dimension, is_counted)
    if input.dim() == 1 and not is_counted:
        is_whole = pages.is_whole(input)
        bounds.put(by_dimension, bounds.Bounds(below=len(input), hits=bounds.of(input).hits if is_whole else ()))
    return by_dimension.t()


def _unravel(positions: Any, shape: Any, rows: Any) -> None:
    for dim in reversed(range(len(shape)) if len(positions) else ()):
        rows[dim] = positions % shape[dim]
        positions = positions // shape[dim]


class _BlindReads(threading.local):
    """Answers an operator that reads one of its own intermediate results, as a rule to check its input."""

    count = 0
    _true: Container[int] = ()

    def item(self, input: Any) -> Any:
        if has_values(input):
            return on_host(input).item()
        self.count += 1
        return torch.tensor(self.count in self._true, dtype=input.dtype, device="cpu").item()

    def retry(self, attempt: Callable[[], Any], start: int, error: Exception) -> Any:
        """An operator has raised `error` after such a read. It gets the other answer, and so on for its next check."""
        self._true = true = {self.count}
        try:
            while True:
                self.count = start
                try:
                    return attempt()
                except (RuntimeError, ValueError):
                    if self.count <= max(true) or len(true) == MOST_CHECKS:
                        raise error from None
                    true.add(self.count)
        finally:
            self._true = ()


blind = _BlindReads()


def _unique(op: Any, input: Any, dim: int | None, *options: Any) -> tuple[Any, ...]:
    """The values, where each element is among them, and their counts."""
    if is_known(input) or not input.numel():
        return tuple(to_device(part, input.device) for part in op(on_host(input), *options))
    length = input.numel() if dim is None else input.shape[dim]
    is_bounded = dim is None and op is not torch.ops.aten.unique_consecutive
    count = guesses.selection(int(min(length, bounds.below(input))) if is_bounded else length)
    in_order = torch.empty_like(input), torch.empty(length, dtype=torch.long, device=input.device)
    shape = [count] if dim is None else [*input.shape[:dim], count, *input.shape[dim:][1:]]
    values = input.new_empty(shape)
    inverse = in_order[1].new_empty(input.shape if dim is None else length)
    counts = in_order[1].new_empty(count)
    if is_small(values):
        on_host(values).copy_(torch.arange(values.numel(), device="cpu").view(shape))
    if is_small(inverse):
        on_host(inverse).copy_(torch.arange(length, device="cpu").view(inverse.shape) % count)
    for part in (values, inverse):
        set_known(part, False)
    bounds.put(values, bounds.Bounds(below=bounds.below(input)))
    bounds.put(inverse, bounds.Bounds(below=count))
    return values, inverse, spread(counts, length)


def spread(counts: Any, total: int) -> Any:
    """Fill computed counts whose sum is certain."""
    if is_small(counts) and len(counts):
        on_host(counts).fill_(total // len(counts))[: total % len(counts)] += 1
        set_known(counts, False)
        set_mark(counts, "_memfit_total", total)
    return counts


def _mode(input: Any, dim: int = -1, keepdim: bool = False) -> tuple[Any, Any]:
    return tuple(torch.max(input, dim, keepdim))  # Its results have the same shapes.


def _only_the_result(op: Any, *args: Any, **kwargs: Any) -> Any:
    def on_meta(value: Any) -> Any:
        return pages.on_meta(value) if isinstance(value, torch.Tensor) else value

    likes = op(*map(on_meta, args), **{key: on_meta(value) for key, value in kwargs.items()})
    results = tuple(torch.empty_like(like, device=args[0].device) for like in tensors_in((likes,)))
    return results if isinstance(likes, tuple) else results[0]


def _coalesce(input: Any) -> Any:
    """Entries at the same position are added up. The result has the most if there are no such entries."""
    indices, values = input._indices(), input._values()
    if is_small(indices) and is_known(indices) and input.sparse_dim():
        sizes = input.shape[: input.sparse_dim()]
        strides = torch.tensor([sizes[dim + 1 :].numel() for dim in range(len(sizes))], device="cpu")
        positions = (on_host(indices) * strides[:, None]).sum(0).unique()
        indices = indices.new_empty(len(sizes), len(positions))
        _unravel(positions, sizes, on_host(indices))
        set_known(indices, True)
    else:
        places = input.shape[: input.sparse_dim()].numel()
        indices = indices[:, : guesses.selection(min(len(values), places))].clone()
    # The kernel takes room for every entry before it has counted them.
    values = values.new_empty(values.shape)[: indices.shape[1]]
    return torch.sparse_coo_tensor(indices, values, input.shape, check_invariants=False, is_coalesced=True)
