"""Moves large tensors between the host and the card without touching the host's side.

The null GPU skips a large copy. But PyTorch first converts or packs the tensor, in part on the host.
"""

from __future__ import annotations

from . import deferred, pages, taint, weights
from .memory import (
    MOST_INTEGERS,
    has_known_values,
    is_index,
    is_small,
    is_weight,
    on_host,
    set_known,
    set_mark,
    torch,
    twin_of,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Quantized weights are packed in 32-bit integers, and look like labels until there are this many bytes of them.
MOST_QUANTIZED_BYTES = 128 << 20

_quantized_bytes = 0


def to(source: Any, *, non_blocking: bool = False, **options: Any) -> Any:
    """`aten._to_copy`."""
    if source.is_cpu:
        target = torch.empty_like(source, **options)
        _keep_twin(target, source)
    else:
        like = torch.empty_like(source, **{**options, "device": "meta", "pin_memory": False})
        target = pages.zeros_like(like, is_pinned=non_blocking)
    return copy(target, source, non_blocking)


def _keep_twin(target: Any, source: Any) -> None:
    """Indices that are too many to copy stay on the host, since a size may yet be read from them."""
    is_alike = target.dtype == source.dtype and target.stride() == source.stride()
    if is_alike and target.dtype in (torch.int64, torch.bool) and not is_small(target) and not is_weight(source):
        # The script may let go of its tensor, or give it another shape.
        source = source.detach()

        def twin() -> Any:
            deferred.materialize(source)
            return source.untyped_storage()[source.storage_offset() * source.element_size() :]

        set_mark(target, "_memfit_twin", twin)
        set_known(target, True)


def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """`aten.copy_`. The card allocates just what it would."""
    host, card = (source, target) if source.is_cpu else (target, source)
    if _keeps_values(target, source):
        deferred.materialize(host)
        target.copy_(source, non_blocking)
        if host is target:
            target.copy_(on_host(source))
        return target
    if host is target:
        taint.record()
        if pages.is_whole(target):
            weights.mark(target)
    source = source.expand_as(target)
    strides = (pair for pair, size in zip(zip(target.stride(), source.stride()), target.shape) if size > 1)
    if target.dtype != source.dtype or not pages.is_dense(target) or any(ours != theirs for ours, theirs in strides):
        # PyTorch would make this on the host. It leaves the conversion to the card only if the copy does not block.
        like = torch.empty(target.shape, dtype=host.dtype if non_blocking else card.dtype, device="meta")
        host = pages.zeros_like(like)
    if card is target:
        card.copy_(host, non_blocking)
    else:
        host.copy_(card, non_blocking)
    return target


def _keeps_values(target: Any, source: Any) -> bool:
    """Whether the copy is small enough for `values` to follow, and is not of weights."""
    global _quantized_bytes
    if not deferred.is_large(target):
        return True
    if source.is_cuda and twin_of(source):
        return True
    if not is_index(target) or target.numel() > MOST_INTEGERS or is_weight(source):
        return False
    if target.dtype in (torch.int64, torch.bool):
        return True
    if source.is_cuda:
        return has_known_values(source)
    if deferred.is_deferred(source):
        _quantized_bytes += target.nbytes
        return bool(_quantized_bytes <= MOST_QUANTIZED_BYTES)
    return True


def was_skipped(tensors: list[Any]) -> bool:
    """Whether an operation has left a large host tensor unread or unwritten."""
    return any(t.is_cpu and (is_weight(t) or deferred.is_deferred(t)) and deferred.is_large(t) for t in tensors)
