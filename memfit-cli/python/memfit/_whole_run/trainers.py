"""Paces the Trainer and Lightning through their own controls, so that a short epoch ends as a whole one would."""

from __future__ import annotations

import math

from .._wrapping import wrap
from . import course, cues, loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


# The second pass is the first to find gradients there.
PASSES_IN_A_SHORT_STEP = 2


def _wrap(owner: Any, name: str) -> Callable[[Any], None]:
    """Replace a method with the decorated function, which gets the original first."""

    def replace(function: Any) -> None:
        wrap(owner, name, lambda original: lambda *args, **kwargs: function(original, *args, **kwargs))

    return replace


def _steps_loop(owner: object, length: float | None) -> loops.Loop:
    loop = loops.Loop(loops.site(("steps", id(owner)), "the trainer's steps"), length)
    loop.adopts_loaders = True
    return loop


def _epochs_loop(owner: object, length: float | None) -> loops.Loop:
    return loops.Loop(loops.site(("epochs", id(owner)), "the trainer's epochs"), length, counts_epochs=True)


def shorten_accumulation(trainers: Any) -> None:
    """Mirrors `Trainer.get_batch_samples` in transformers/trainer.py."""

    @_wrap(trainers.Trainer, "get_batch_samples")
    def get_batch_samples(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        batches, count = original(trainer, *args, **kwargs)
        steps = next((loop for loop in loops.active if loop.adopts_loaders), None)
        # GRPO spreads what it has generated over a step's batches, and ranks must agree.
        is_plain = not hasattr(trainer.args, "steps_per_generation") and not course.has_real_ranks()
        is_short = steps and steps.site.keeps_tensors is False and is_plain
        return (_First(batches) if is_short else batches), count


class _First(list):  # type: ignore[type-arg]
    """A step's first batches. The others stay on the card for as long as they would."""

    def __init__(self, batches: list[Any]) -> None:
        super().__init__(batches[:PASSES_IN_A_SHORT_STEP])
        self._all = batches


def pace_trainer(callbacks: Any) -> None:
    """Mirrors `DefaultFlowCallback` in transformers/trainer_callback.py."""
    runs: dict[int, _TrainerRun] = {}

    @_wrap(callbacks.CallbackHandler, "call_event")
    def call_event(original: Any, handler: Any, event: str, args: Any, state: Any, *rest: Any, **more: Any) -> Any:
        control = original(handler, event, args, state, *rest, **more)
        if event == "on_train_begin" and course.is_paced_here():
            runs[id(handler)] = _TrainerRun(args, state, handler.train_dataloader)
        run = runs.get(id(handler))
        if run and hasattr(run, event):
            getattr(run, event)(state, control)
        return control

    # No metric improves when nothing is computed.
    callbacks.EarlyStoppingCallback.on_evaluate = lambda *args, **kwargs: None


class _TrainerRun:
    def __init__(self, args: Any, state: Any, loader: Any) -> None:
        self._args = args
        self._steps_per_epoch = state.max_steps
        try:
            self._steps_per_epoch = min(math.ceil(len(loader) / args.gradient_accumulation_steps), state.max_steps)
        except TypeError:  # A stream is one long epoch.
            pass
        self._epochs = _epochs_loop(self, math.ceil(state.max_steps / max(self._steps_per_epoch, 1)))
        self._steps: loops.Loop | None = None
        self._is_last_epoch = False

    def on_epoch_begin(self, state: Any, control: Any) -> None:
        if self._steps:
            self._is_last_epoch = self._epochs.has_seen_enough()
        self._is_last_epoch |= self._epochs.index + 1 >= self._epochs.length
        self._steps = _steps_loop(self, self._steps_per_epoch)

    def on_step_end(self, state: Any, control: Any) -> None:
        args = self._args
        evaluates = getattr(args, "eval_strategy", None) or args.evaluation_strategy
        is_short = bool(self._steps and self._steps.has_seen_enough())
        is_end = is_short and self._is_last_epoch
        for strategy, name, flag in (
            (evaluates, "eval", "should_evaluate"),
            (args.save_strategy, "save", "should_save"),
        ):
            every = int(getattr(state, f"{name}_steps", None) or getattr(args, f"{name}_steps") or 0)
            if (
                strategy == "steps"
                and every
                and (cues.holds(("the trainer", id(self), name), "eq", state.global_step, 0, every) or is_end)
            ):
                setattr(control, flag, True)
        # The best model is chosen as it is saved, by the evaluation just before.
        control.should_evaluate |= control.should_save and args.load_best_model_at_end and evaluates == "steps"
        control.should_epoch_stop |= is_short

    def on_epoch_end(self, state: Any, control: Any) -> None:
        if self._steps:
            self._steps.end()
        control.should_evaluate |= getattr(self._args, "eval_strategy", None) == "epoch"
        control.should_training_stop |= self._is_last_epoch and bool(self._steps and self._steps.site.was_cut)
        control.should_training_stop |= self._is_last_epoch and self._epochs.site.was_cut

    def on_train_end(self, state: Any, control: Any) -> None:
        self._epochs.end()


def pace_lightning(package: Any) -> None:
    """Mirrors `_FitLoop` and `_TrainingEpochLoop` in lightning/pytorch/loops."""
    fit_loops, epoch_loops = package.loops.fit_loop, package.loops.training_epoch_loop
    if not hasattr(fit_loops, "_FitLoop"):  # Before 2.0, its loaders alone are paced.
        return
    running: dict[Any, loops.Loop] = {}

    def run_paced(original: Any, own: Any, loop: loops.Loop, *args: Any) -> Any:
        running[own] = loop
        try:
            return original(own, *args)
        finally:
            running.pop(own).end()

    @_wrap(fit_loops._FitLoop, "run")
    def run_epochs(original: Any, fit: Any) -> Any:
        if not course.is_paced_here():
            return original(fit)
        is_endless = fit.max_epochs is None or fit.max_epochs < 0
        loop = _epochs_loop(fit, None if is_endless else fit.max_epochs - fit.trainer.current_epoch)
        loop.site.most_steps = fit.max_steps if fit.max_steps > 0 else math.inf
        return run_paced(original, fit, loop)

    @_wrap(fit_loops._FitLoop, "on_advance_end")
    def after_epoch(original: Any, fit: Any) -> None:
        original(fit)
        loop = running.get(fit)
        if not loop or not (loop.has_seen_enough() or (course.skips and loop.index >= loop.length)):
            return
        epochs_left = loop.length - loop.index
        if not 0 < epochs_left < math.inf:
            raise StopIteration  # Lightning takes this as the end of its loop.
        # A schedule has done all that it will by the last epoch.
        progress, last = fit.epoch_progress.current, fit.trainer.current_epoch + int(epochs_left) - 1
        progress.ready = progress.started = progress.processed = progress.completed = last
        loop.index = int(loop.length) - 1

    @_wrap(epoch_loops._TrainingEpochLoop, "run")
    def run_steps(original: Any, epoch: Any, *args: Any) -> Any:
        if not course.is_paced_here():
            return original(epoch, *args)
        loop = _steps_loop(epoch, epoch.trainer.num_training_batches)
        loop.site.most_steps = epoch.max_steps if epoch.max_steps > 0 else math.inf
        return run_paced(original, epoch, loop, *args)

    @_wrap(epoch_loops._TrainingEpochLoop, "on_advance_end")
    def after_batch(original: Any, epoch: Any, *args: Any) -> None:
        if epoch in running and running[epoch].has_seen_enough():
            epoch.batch_progress.is_last_batch = True
        original(epoch, *args)

    @_wrap(epoch_loops._TrainingEpochLoop, "_should_check_val_fx")
    def should_validate(original: Any, epoch: Any, *args: Any) -> Any:
        trainer = epoch.trainer
        if not (epoch in running and epoch.batch_progress.is_last_batch):
            return original(epoch, *args)
        epochs = running.get(trainer.fit_loop)
        return trainer.enable_validation and (trainer.check_val_every_n_epoch or 1) <= (epochs.length if epochs else 1)

    # No metric improves when nothing is computed.
    package.callbacks.EarlyStopping._run_early_stopping_check = lambda *args: None
