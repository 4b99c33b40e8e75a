"""Paces transformers' loop over new tokens, in a script that does not train."""

from __future__ import annotations

import functools
import sys

from . import course, loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pace(module: Any) -> None:
    """Mirrors `GenerationMixin._sample` in transformers/generation/utils.py."""
    goes_on = getattr(module.GenerationMixin, "_has_unfinished_sequences", None)
    sample = getattr(module.GenerationMixin, "_sample", None)
    if not (goes_on and sample):
        return
    # Each call's loop, once it has begun.
    calls: list[loops.Loop | None] = []

    @functools.wraps(sample)
    def sample_paced(*args: Any, **kwargs: Any) -> Any:
        calls.append(None)
        try:
            return sample(*args, **kwargs)
        finally:
            if loop := calls.pop():
                loop.end()

    @functools.wraps(goes_on)
    def goes_on_paced(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not (is_unfinished := goes_on(model, *args, **kwargs)) or not calls or not _may_be_cut(model):
            return is_unfinished
        if loop := calls[-1]:
            return not loop.has_seen_enough()
        names = sys._getframe(1).f_locals
        most = getattr(names.get("generation_config"), "max_length", None)
        if most and "input_ids" in names:
            site = loops.site(("generate", id(model), names["input_ids"].shape, most), "generate")
            calls[-1] = loops.Loop(site, most - names["input_ids"].shape[-1])
        return True

    module.GenerationMixin._sample = sample_paced
    module.GenerationMixin._has_unfinished_sequences = goes_on_paced


def _may_be_cut(model: Any) -> bool:
    """A trainer goes on to work on what was generated. The cache of a sliding window stops growing."""
    if not course.is_paced_here() or course.training.has_optimizer or not course.training.is_rehearsed:
        return False
    return not getattr(model.config.get_text_config(), "sliding_window", None)
