"""Notices when a script works on the card with results that a shortened pass has gathered on the host.

Those have too few rows, so all that is made from them would be too small. memfit then rehearses with whole passes.
"""

from __future__ import annotations

from .._whole_run import course, loops
from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def see_a_move(source: Any, result: Any) -> None:
    """`source` is what a call such as `to` or `as_tensor` was given."""
    if not isinstance(result, torch.Tensor) or not result.dim() or not hasattr(source, "shape"):
        return
    was_on_card = getattr(source, "is_cuda", False)
    rows, *rest = result.shape
    inferring = next((loop for loop in reversed(loops.active) if not loop.has_trained), None)
    if was_on_card and not result.is_cuda and inferring:
        inferring.gathered[tuple(rest)] += rows
    elif result.is_cuda and not was_on_card and not any(loop.feeds for loop in loops.active[-1:]):
        ended = (it for it in course.cut_gatherings if all(it is not loop.gathered for loop in loops.active))
        course.has_used_a_cut_pass |= any(gathered.get(tuple(rest)) == rows for gathered in ended)
