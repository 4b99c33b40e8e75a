"""Watches a PyTorch training loop, for trials and rehearsals alike: its optimizers, steps, phases and caught OOMs.

memfit gets these as `work` events, and tells from them whether a trial really trained.
"""

from __future__ import annotations

from . import _channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


class Loop:
    """What the script's training loop has done so far."""

    def __init__(
        self, after_step: Callable[[Any, int], None], on_phase: Callable[[str], None] = lambda phase: None
    ) -> None:
        """`after_step` gets an optimizer and its step's number. `on_phase` gets forward, backward or optimizer."""
        self._after_step = after_step
        self._on_phase = on_phase
        self.has_optimizer = False
        self._has_idle_optimizer = False
        self._backward_passes = 0
        self._backward_depth = 0  # Reentrant checkpointing runs one pass inside another.
        # Both are by the id of an optimizer, which must not be kept alive.
        self._steps: dict[int, int] = {}
        self._passes_at_last_step: dict[int, int] = {}

    @property
    def steps(self) -> int:
        """The most steps that any optimizer has made."""
        return max(self._steps.values(), default=0)

    def watch(self, torch: Any) -> bool:
        """Hook into PyTorch. False if it is too old to report steps."""
        from importlib import import_module

        optimizers = import_module("torch.optim.optimizer")
        if not hasattr(optimizers, "register_optimizer_step_post_hook"):
            return False
        optimizers.register_optimizer_step_pre_hook(lambda *_: self._on_phase("optimizer"))
        optimizers.register_optimizer_step_post_hook(self._count_step)
        _call_before(optimizers.Optimizer, "__init__", self._note_optimizer)
        _call_before(torch.nn.Module, "eval", self._note_evaluation)
        self._watch_backward(torch.autograd)
        return True

    def _count_step(self, optimizer: Any, *_: object) -> None:
        key = id(optimizer)
        # DeepSpeed calls the optimizer once for each part of the model. Without new gradients it is the same step.
        if self._backward_passes > 0 and self._passes_at_last_step.get(key) == self._backward_passes:
            self._on_phase("forward")
            return
        self._passes_at_last_step[key] = self._backward_passes
        step = self._steps[key] = self._steps.get(key, 0) + 1
        self._on_phase("forward")
        parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        _report(steps=step, on_cpu=all(parameter.device.type == "cpu" for parameter in parameters))
        self._after_step(optimizer, step)

    def _note_optimizer(self) -> None:
        self.has_optimizer = True
        self._has_idle_optimizer = not self._steps
        _report(steps=0)

    def _note_evaluation(self) -> None:
        """A script that both trains and evaluates often makes its optimizer either way."""
        if self._has_idle_optimizer:
            self._has_idle_optimizer = False
            _report(evaluates=True)

    def _watch_backward(self, autograd: Any) -> None:
        from functools import wraps

        name = "_engine_run_backward" if hasattr(autograd, "_engine_run_backward") else "backward"
        run_backward = getattr(autograd, name)

        @wraps(run_backward)
        def run_and_count(*args: Any, **kwargs: Any) -> Any:
            self._on_phase("backward")
            self._backward_passes += 1
            self._backward_depth += 1
            try:
                return run_backward(*args, **kwargs)
            finally:
                self._backward_depth -= 1
                if self._backward_depth == 0:
                    self._on_phase("forward")

        setattr(autograd, name, run_and_count)


def watch_ooms(torch: Any) -> None:
    """A trainer may catch an OOM and go on with less, as accelerate's `find_executable_batch_size` does in silence.

    The allocator's own `num_ooms` also counts the workspaces that cuDNN tries and does without, which harm nothing.
    So it is the errors that reach Python that are counted.
    """
    error = getattr(torch.cuda, "OutOfMemoryError", None)
    if error is not None:
        _call_before(error, "__init__", lambda: _report(met_oom=True))


def _report(**fields: object) -> None:
    _channel.report(work=fields)


def _call_before(owner: Any, name: str, callback: Callable[[], None]) -> None:
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        callback()
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
