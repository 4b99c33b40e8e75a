"""Evidence that a PyTorch trial did its work: its steps, where it made them, and the OOMs that it lived through."""

from __future__ import annotations

from . import _hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_backward_passes = 0
_has_idle_optimizer = False
# For each optimizer: its steps, and the backward passes at the latest one.
_optimizers: dict[int, tuple[int, int]] = {}


def report(**fields: object) -> None:
    _hook.report(work=fields)


def watch_optimizers(torch: Any, after_step: Callable[[Any, int], None]) -> bool:
    """Calls `after_step` with an optimizer and the number of its step. False if this PyTorch cannot tell."""
    from importlib import import_module

    optimizers = import_module("torch.optim.optimizer")
    if not hasattr(optimizers, "register_optimizer_step_post_hook"):
        return False

    def count_step(optimizer: Any, *_: object) -> None:
        steps, passes = _optimizers.get(id(optimizer), (0, -1))
        # DeepSpeed calls the optimizer once for each part of the model. Without new gradients it is the same step.
        if passes == _backward_passes and passes > 0:
            return
        _optimizers[id(optimizer)] = (steps + 1, _backward_passes)
        groups = optimizer.param_groups
        report(steps=steps + 1, on_cpu=all(it.device.type == "cpu" for group in groups for it in group["params"]))
        after_step(optimizer, steps + 1)

    def note_optimizer() -> None:
        global _has_idle_optimizer
        _has_idle_optimizer = not _optimizers
        report(steps=0)

    def note_evaluation() -> None:
        """A script that both trains and evaluates often makes its optimizer either way."""
        global _has_idle_optimizer
        if _has_idle_optimizer:
            _has_idle_optimizer = False
            report(evaluates=True)

    def count_pass() -> None:
        global _backward_passes
        _backward_passes += 1

    optimizers.register_optimizer_step_post_hook(count_step)
    _before(optimizers.Optimizer, "__init__", note_optimizer)
    _before(torch.nn.Module, "eval", note_evaluation)
    engine = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"
    _before(torch.autograd, engine, count_pass)
    return True


def watch_ooms(torch: Any) -> None:
    """A trainer may catch an OOM and go on with less, as accelerate's `find_executable_batch_size` does in silence.

    The allocator's own `num_ooms` also counts the workspaces that cuDNN tries and does without, which harm nothing.
    So it is the errors that reach Python that are counted.
    """
    error = getattr(torch.cuda, "OutOfMemoryError", None)
    if error is not None:
        _before(error, "__init__", lambda: report(met_oom=True))


def _before(owner: Any, name: str, notice: Callable[[], None]) -> None:
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        notice()
        return original(*args, **kwargs)

    setattr(owner, name, noticed)
