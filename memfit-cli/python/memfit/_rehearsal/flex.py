"""Compiled FlexAttention, which never builds the matrix of scores or of its mask. Run eagerly, it builds both.

Allocates what `torch/_inductor/kernel/flex/flex_attention.py` does around its kernels.
"""

from __future__ import annotations

import sys
import traceback

from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = "torch.nn.attention.flex_attention"

_compiled: set[Any] = set()


def note_compiled(model: Any) -> None:
    """Remember the code of what `torch.compile` was given."""
    model = getattr(model, "func", model)
    if isinstance(getattr(model, "__self__", None), torch.nn.Module) and model.__name__ == "_call_impl":
        model = model.__self__
    code = getattr(getattr(model, "forward", model), "__code__", None)
    # The eager path compiles a wrapper of its own, only to trace it.
    if code and not (_is_pytorchs(model) and "<locals>" in model.__qualname__):
        _compiled.add(code)


def _is_pytorchs(model: Any) -> bool:
    return getattr(model, "__module__", None) == MODULE


def is_compiled() -> bool:
    return any(frame.f_code in _compiled for frame, _ in traceback.walk_stack(sys._getframe()))


class _Kernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, score: Any) -> tuple[Any, Any]:
        *rows, width = query.shape
        out = torch.empty_like(query) if width == value.shape[-1] else query.new_empty(*rows, value.shape[-1])
        logsumexp = query.new_empty(rows, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, score, out, logsumexp)
        ctx.set_materialize_grads(False)
        return out, logsumexp

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        query, key, value, score, _, logsumexp = ctx.saved_tensors
        _delta = torch.empty_like(logsumexp)
        return tuple(torch.empty_like(tensor) for tensor in (query, key, value, score))


def install(flex: Any) -> None:
    needed = ("flex_attention_hop", "create_mask", "_convert_mask_to_block_mask")
    if not all(hasattr(flex, name) for name in needed):
        return
    attend, create_mask, to_blocks = (getattr(flex, name) for name in needed)

    def attend_fused(query: Any, key: Any, value: Any, score_mod: Any, *args: Any, **kwargs: Any) -> Any:
        if not (query.is_cuda and is_compiled()):
            return attend(query, key, value, score_mod, *args, **kwargs)
        # One score passes through the script's function, so that a learned bias gets its gradient.
        position = torch.zeros(1, dtype=torch.int32, device=query.device)
        score = score_mod(query.new_zeros(1, dtype=torch.float32), *[position] * 4)
        out, logsumexp = _Kernel.apply(query, key, value, score)
        return (out, logsumexp, torch.empty_like(logsumexp)) if hasattr(flex, "AuxRequest") else (out, logsumexp)

    def is_fused() -> bool:
        return sys._getframe(2).f_code.co_name == "create_block_mask" and is_compiled()

    def create_no_mask(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_fused():
            return create_mask(function, *args, **kwargs)
        return torch.empty((), dtype=torch.bool, device=args[4]).expand(args[:4])

    def only_blocks(mask: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_fused():
            return to_blocks(mask, *args, **kwargs)
        sizes = zip(mask.shape[2:], (kwargs["Q_BLOCK_SIZE"], kwargs["KV_BLOCK_SIZE"]))
        blocks = mask.new_zeros(*mask.shape[:2], *(-(-length // size) for length, size in sizes), dtype=torch.int8)
        return blocks, blocks.clone() if kwargs.get("separate_full_blocks") else None

    flex.flex_attention_hop, flex.create_mask = attend_fused, create_no_mask
    flex._convert_mask_to_block_mask = only_blocks
