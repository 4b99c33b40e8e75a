"""Watches a PyTorch training loop, for trials and rehearsals alike: its optimizers, steps, phases and caught OOMs.

memfit gets these as `work` events, and tells from them whether a trial really trained.
"""

from __future__ import annotations

import weakref

from . import _channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator


class Training:
    """What the script's training has done so far."""

    def __init__(self, is_rehearsed: bool = False, on_phase: Callable[[str], None] = lambda phase: None) -> None:
        """`on_phase` gets forward, backward or optimizer."""
        self.is_rehearsed = is_rehearsed
        self._on_phase = on_phase
        self._after_step: list[Callable[[Any], None]] = []
        # The steps of all optimizers together.
        self.updates = 0
        self.backward_passes = 0
        self.is_stepping = False
        self._backward_depth = 0  # Reentrant checkpointing runs one pass inside another.
        self._has_idle_optimizer = False
        self.forget_steps()

    def forget_steps(self) -> None:
        """What has trained so far was only a trainer's own trial."""
        self._optimizers: list[weakref.ref[Any]] = []
        # Both are by the id of an optimizer, which must not be kept alive.
        self._steps: dict[int, int] = {}
        self._passes_at_last_step: dict[int, int] = {}
        self._steps_by_hand = 0

    @property
    def has_optimizer(self) -> bool:
        return bool(self._optimizers)

    @property
    def is_in_backward(self) -> bool:
        return self._backward_depth > 0

    @property
    def steps(self) -> int:
        """The most steps that any optimizer has made. A script with no optimizer makes one with each backward pass."""
        return max(self._steps.values(), default=0) if self._optimizers else self._steps_by_hand

    def after_each_step(self, callback: Callable[[Any], None]) -> None:
        """It gets the optimizer, or None for a step by hand, which is over when the next backward pass begins."""
        self._after_step.append(callback)

    def idle_optimizers(self) -> list[Any]:
        """Those that have never stepped, and have weights to train that no other has."""
        alive = [optimizer for ref in self._optimizers if (optimizer := ref()) is not None]
        trained = {id(weight) for it in alive if id(it) in self._steps for weight in _parameters(it)}
        idle = (optimizer for optimizer in alive if id(optimizer) not in self._steps)
        return [it for it in idle if any(id(weight) not in trained and weight.is_cuda for weight in _parameters(it))]

    def watch(self, torch: Any) -> bool:
        """Hook into PyTorch. False if it is too old to report steps."""
        from importlib import import_module

        optimizers = import_module("torch.optim.optimizer")
        if not hasattr(optimizers, "register_optimizer_step_post_hook"):
            return False
        optimizers.register_optimizer_step_pre_hook(self._begin_step)
        optimizers.register_optimizer_step_post_hook(self._count_step)
        _call_before(optimizers.Optimizer, "__init__", self._note_optimizer)
        _call_before(torch.nn.Module, "eval", self._note_evaluation)
        self._watch_backward(torch.autograd)
        return True

    def _begin_step(self, *_: object) -> None:
        self.is_stepping = True
        self._on_phase("optimizer")

    def _count_step(self, optimizer: Any, *_: object) -> None:
        key = id(optimizer)
        self.is_stepping = False
        # DeepSpeed calls the optimizer once for each part of the model. Without new gradients it is the same step.
        if self.backward_passes > 0 and self._passes_at_last_step.get(key) == self.backward_passes:
            self._on_phase("forward")
            return
        self._passes_at_last_step[key] = self.backward_passes
        step = self._steps[key] = self._steps.get(key, 0) + 1
        self.updates += 1
        self._on_phase("forward")
        _report(steps=step, on_cpu=all(parameter.device.type == "cpu" for parameter in _parameters(optimizer)))
        for callback in self._after_step:
            callback(optimizer)

    def _note_optimizer(self, optimizer: Any) -> None:
        self._optimizers.append(weakref.ref(optimizer))
        self._has_idle_optimizer = not self._steps
        _report(steps=0)

    def _note_evaluation(self, module: Any) -> None:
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
            # `autograd.grad` fills no gradients, and so is no part of a step by hand.
            is_by_hand = not (self._optimizers or self._backward_depth) and kwargs.get("accumulate_grad", True)
            for callback in self._after_step if is_by_hand and self._steps_by_hand else ():
                callback(None)
            self._on_phase("backward")
            self.backward_passes += 1
            self._backward_depth += 1
            try:
                return run_backward(*args, **kwargs)
            finally:
                self._backward_depth -= 1
                self._steps_by_hand += is_by_hand
                self.updates += is_by_hand
                if self._backward_depth == 0:
                    # Lightning and L-BFGS run both passes from inside the optimizer's step.
                    self._on_phase("optimizer" if self.is_stepping else "forward")

        setattr(autograd, name, run_and_count)


def _parameters(optimizer: Any) -> Iterator[Any]:
    return (parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"])


def watch_ooms(torch: Any) -> None:
    """A trainer may catch an OOM and go on with less, as accelerate's `find_executable_batch_size` does in silence.

    The allocator's own `num_ooms` also counts the workspaces that cuDNN tries and does without, which harm nothing.
    So it is the errors that reach Python that are counted.
    """
    error = getattr(torch.cuda, "OutOfMemoryError", None)
    if error is not None:
        _call_before(error, "__init__", lambda error: _report(met_oom=True))


def _report(**fields: object) -> None:
    _channel.report(work=fields)


def _call_before(owner: Any, name: str, callback: Callable[[Any], None]) -> None:
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        callback(self)
        return original(self, *args, **kwargs)

    setattr(owner, name, wrapper)
