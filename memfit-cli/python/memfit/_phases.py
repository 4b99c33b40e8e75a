"""Reports the phases of transformers' Trainer and of Lightning, which memfit shows as stages."""

from __future__ import annotations

import os
import sys

from . import _channel
from ._imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

OUTSIDE = "(other)"
# A subclass may replace the public method, and a trainer that has caught an OOM comes back through the inner one.
TRAINER = {
    "train": "train",
    "_inner_training_loop": "train",
    "evaluate": "validate",
    "_evaluate": "validate",
    "predict": "predict",
    "save_model": "save",
    "_save_checkpoint": "save",
}
LIGHTNING = (
    ("loops.fit_loop", "_FitLoop", {"run": "train"}),
    ("loops.evaluation_loop", "_EvaluationLoop", {"run": "validate"}),
    ("loops.prediction_loop", "_PredictionLoop", {"run": "predict"}),
    ("trainer.trainer", "Trainer", {"save_checkpoint": "save"}),
)

_is_installed = False
# The phases that have been entered and not left, and the one that memfit last heard of.
_entered = [OUTSIDE]
_reported = OUTSIDE


def install() -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    _watch("transformers.trainer", "Trainer", TRAINER)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        for module, kind, methods in LIGHTNING:
            _watch(f"{package}.{module}", kind, methods)


def begin_block() -> None:
    """A new tracker has heard of no phase."""
    global _reported
    _reported = OUTSIDE
    _report(_entered[-1])


def _watch(module: str, kind: str, methods: dict[str, str]) -> None:
    def wrap_methods(imported: Any) -> None:
        try:
            from ._wrapping import wrap

            for name, phase in methods.items():
                wrap(getattr(imported, kind), name, _as_phase(phase))
        except Exception:  # Whatever this release is, the job must run.
            pass

    if module in sys.modules:
        wrap_methods(sys.modules[module])
    else:
        after_import(module, wrap_methods)


def _as_phase(phase: str) -> Callable[[Any], Any]:
    def wrapper(method: Any) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            _entered.append(phase)
            _report(phase)
            try:
                returned = method(*args, **kwargs)
            finally:
                _entered.pop()
            # After an error nothing is reported, so that the run ends in the phase that failed.
            _report(_entered[-1])
            return returned

        return run

    return wrapper


def _report(phase: str) -> None:
    global _reported
    if phase != _reported and os.environ.get("LOCAL_RANK", "0") == os.environ.get("MEMFIT_LOCAL_RANK", "0"):
        _reported = phase
        _channel.report(phase=phase)
