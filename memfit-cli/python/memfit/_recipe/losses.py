"""The losses that a model does not compute itself: those of a fused head, and those that compare answers."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from .job import Job, autocast_dtype, torch

# The tokens and words of one tile in TRL's `chunked_logprob.py`.
TILE = (4096, 32_768)


class _FusedHead(torch.autograd.Function):  # type: ignore[misc]
    """Each token's log-probability, with the memory that a fused kernel takes in place of all the logits."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, head: Any, loss: str, dtype: Any) -> Any:
        rows, (words, width) = hidden.numel() // hidden.shape[-1], head.shape
        ctx.loss, ctx.dtype = loss, dtype
        if loss == "chunked":  # Liger-Kernel makes both gradients at once, from logits about as large as its input.
            ctx.gradients = [
                torch.empty_like(x) if needed else None for x, needed in zip((hidden, head), ctx.needs_input_grad)
            ]
            hidden.new_empty(min(rows, 1 << (-(-rows * width // words) - 1).bit_length()), words, dtype=dtype)
        else:
            ctx.save_for_backward(hidden, head)
        if loss == "tiled":
            hidden.new_empty(min(rows, TILE[0]), TILE[1], dtype=dtype)
        return hidden.new_empty(*hidden.shape[:-1], 1, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, _: Any) -> tuple[Any, ...]:
        if ctx.loss == "chunked":
            return (*vars(ctx).pop("gradients"), None, None)
        hidden, head = ctx.saved_tensors
        is_tiled = ctx.loss == "tiled"
        sums = [
            torch.empty_like(x, dtype=torch.float32 if is_tiled else x.dtype) if needed else None
            for x, needed in zip((hidden, head), ctx.needs_input_grad)
        ]
        _tile = hidden.new_empty(min(hidden[..., 0].numel(), TILE[0]) * is_tiled, TILE[1], dtype=ctx.dtype)
        return (*(None if total is None else total.to(x.dtype) for total, x in zip(sums, (hidden, head))), None, None)


@contextlib.contextmanager
def fused_head(model: Any, job: Job) -> Iterator[None]:
    """Within this, the model's "logits" are each token's log-probability."""
    head = model.get_output_embeddings()

    def forward(hidden: Any) -> Any:
        return _FusedHead.apply(hidden, head.weight, job["loss"], autocast_dtype(job) or hidden.dtype)

    head.forward = forward
    try:
        yield
    finally:
        del head.forward


def log_probs(logits: Any, tokens: Any, job: Job) -> Any:
    """Of each answer, as the trainers that compare answers take it."""
    if job["loss"] != "full":
        return logits.sum((1, 2))
    if job["trainer"] == "llama-factory":
        return logits.float()[:, :-1].log_softmax(-1).gather(2, tokens[:, 1:, None]).sum((1, 2))
    # TRL's `selective_log_softmax` goes row by row.
    rows = zip(logits[:, :-1], tokens[:, 1:, None])
    return torch.stack([row.log_softmax(-1).gather(1, picked).sum() for row, picked in rows])


def embedding_loss(outputs: Any) -> Any:
    """Whatever is done with embeddings starts from one vector for each example, and is small."""
    hidden = outputs.get("last_hidden_state", outputs[0])
    while hidden.dim() > 1:
        hidden = hidden.sum(1)
    return hidden.sum(0)
