"""The flash-attn package's two functions, on PyTorch's own copy of its kernel.

The package has no wheels on PyPI, and building it takes a CUDA toolkit and hours.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

torch: Any = import_module("torch")

__version__ = "2.8.3"


def flash_attn_func(
    q: Any, k: Any, v: Any, dropout_p: float = 0.0, softmax_scale: float | None = None, causal: bool = False, **_: Any
) -> Any:
    return flash_attn_varlen_func(q, k, v, None, None, q.shape[1], k.shape[1], dropout_p, softmax_scale, causal)


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    **_: Any,
) -> Any:
    lengths = (cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k))
    return torch.ops.aten._flash_attention_forward(q, k, v, *lengths, dropout_p, causal, False, scale=softmax_scale)[0]


def flash_attn_with_kvcache(*_: Any, **__: Any) -> Any:
    raise NotImplementedError("only training is rehearsed")
