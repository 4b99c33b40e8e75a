"""Paces transformers' loop over new tokens, in a script that does not train."""

from __future__ import annotations

import sys

from .._wrapping import wrap
from . import course, loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The loop of each call that is under way, once it has begun.
_calls: list[loops.Loop | None] = []


def pace(module: Any) -> None:
    """Mirrors `GenerationMixin._sample` in transformers/generation/utils.py."""
    wrap(module.GenerationMixin, "_sample", _ending_its_loop)
    wrap(module.GenerationMixin, "_has_unfinished_sequences", _until_enough_is_seen)


def _ending_its_loop(sample: Any) -> Any:
    def sample_paced(*args: Any, **kwargs: Any) -> Any:
        _calls.append(None)
        try:
            return sample(*args, **kwargs)
        finally:
            if loop := _calls.pop():
                loop.end()

    return sample_paced


def _until_enough_is_seen(goes_on: Any) -> Any:
    def goes_on_paced(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not (is_unfinished := goes_on(model, *args, **kwargs)) or not _calls or not _may_be_cut(model):
            return is_unfinished
        if loop := _calls[-1]:
            return not loop.has_seen_enough()
        names = sys._getframe(1).f_locals
        most = getattr(names.get("generation_config"), "max_length", None)
        if most and "input_ids" in names:
            site = loops.site(("generate", id(model), names["input_ids"].shape, most), "generate")
            _calls[-1] = loops.Loop(site, most - names["input_ids"].shape[-1])
        return True

    return goes_on_paced


def _may_be_cut(model: Any) -> bool:
    """A trainer goes on to work on what was generated. The cache of a sliding window stops growing."""
    if not course.is_paced_here() or course.training.has_optimizer or not course.training.is_rehearsed:
        return False
    return not getattr(model.config.get_text_config(), "sliding_window", None)
