"""Marks where in the allocator's history each phase of a step, and each part of the run, begins."""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any, Callable, Iterator, NamedTuple

from .. import _training
from .._imports import after_import
from .._whole_run import course, loops
from . import modules, notes, settings
from .memory import tensors_in, torch

LOADING, TRAINING, VALIDATION, SAVING, INFERENCE = "loading", "training", "validation", "saving", "inference"


class Mark(NamedTuple):
    """From here on, the script is in this phase of this part of its run."""

    # Each card's count of allocations.
    first_blocks: tuple[int, ...]
    phase: str
    part: str
    step: int
    # Tensors from an earlier turn have outlived the pass that made them.
    turn: int
    place: str
    line: str | None
    is_longest: bool = False
    has_gradients: bool = True
    # Each card's count of frees.
    frees: tuple[int, ...] = (0,) * settings.GPUS


class Owners(NamedTuple):
    """The kind and the module of the tensors at some addresses, at one moment."""

    first_blocks: tuple[int, ...]
    by_address: dict[int, tuple[str, str | None]]


class Timeline:
    def __init__(self) -> None:
        self.training = _training.Training(is_rehearsed=True, on_phase=self._enter)
        self.marks = [Mark((0,) * settings.GPUS, "load", LOADING, 0, 0, "loading", None)]
        self.owners: list[Owners] = []
        self._activity, self._turn, self._has_gradients = LOADING, 0, True
        # By the id of a model: whether it has weights to train. By that of a weight: its module.
        self._learns: dict[int, bool] = {}
        self._module_of: dict[int, str] = {}
        self._last_learner: Callable[[], Any] = lambda: None
        self._state_counts: dict[int, int] = {}

    def install(self) -> None:
        self.training.watch(torch)
        self.training.after_each_step(self._note_state)
        modules.install(self._before_a_model)
        torch.save = torch.serialization.save = self._as_saving(torch.save)
        after_import("safetensors.torch", lambda it: setattr(it, "save_file", self._as_saving(it.save_file)))

    def finish(self) -> list[Mark]:
        """Only now is it known whether a model that ran without gradients was all that the script does."""
        trains = any(mark.phase == "backward" for mark in self.marks)
        stepped = next((at for at, mark in enumerate(self.marks) if mark.phase == "backward"), len(self.marks))

        def named(position: int, mark: Mark) -> Mark:
            if not trains and mark.part not in (LOADING, SAVING):
                return mark._replace(part=INFERENCE)
            if mark.part == INFERENCE:
                return mark._replace(part=LOADING if position < stepped else VALIDATION)
            return mark

        return [named(position, mark) for position, mark in enumerate(self.marks)]

    def _before_a_model(self, model: Any) -> None:
        # Checkpointing calls a layer again, and a transform on the host may be a module.
        if self.training.is_in_backward or not (torch.cuda.is_initialized() and course.is_main_thread()):
            return
        with torch._C.DisableTorchFunction():
            if id(model) not in self._learns:
                self._note_weights(model)
            elif not self._learns[id(model)] and torch.is_grad_enabled() and model.training:
                self._learns[id(model)] = any(weight.requires_grad for weight in model.parameters())
        if self._activity == LOADING and not torch.cuda.memory_allocated():
            return
        learns, has_gradients = self._learns[id(model)], torch.is_grad_enabled()
        activity = self._activity
        if (learns and not model.training) or (not has_gradients and self._is_a_learner_evaluated()):
            activity = VALIDATION  # Unless a backward pass follows.
        elif learns and has_gradients:
            activity = TRAINING
        elif not has_gradients and loops.active and loops.active[-1].only_infers:
            activity = INFERENCE if activity != VALIDATION else activity
        elif activity == LOADING:
            activity = TRAINING
        if learns:
            self._last_learner = weakref.ref(model)
            self._turn += activity != TRAINING
            self._has_gradients = has_gradients
        if learns or activity != self._activity or self.marks[-1].phase != "forward":
            self._activity = activity
            self._mark("forward")

    def _is_a_learner_evaluated(self) -> bool:
        """A frozen backbone runs ahead of the part that learns, in training and in validation alike."""
        learner = self._last_learner()
        return learner is not None and not learner.training

    def _enter(self, phase: str) -> None:
        if not torch.cuda.is_initialized():
            return
        if phase == "backward" and self._activity != TRAINING:
            self._activity = TRAINING
            if self.marks[-1].phase == "forward" and self.marks[-1].has_gradients:
                self.marks[-1] = self.marks[-1]._replace(part=_part_of_training())
        self._turn += self.marks[-1].phase == "backward" and phase != "backward"
        self._mark(phase)

    def _mark(self, phase: str) -> None:
        part = _part_of_training() if self._activity == TRAINING else self._activity
        frames = list(notes.stack())
        place, line = notes.user_line(frames) or "an unknown line", notes.own_line(frames)
        step = self.training.steps + round(course.skipped_steps) + 1
        is_longest = course.is_on_longest_batch and self._activity == TRAINING
        counts = [stats["allocation"]["all"] for stats in memory_stats()]
        blocks, frees = (tuple(count[name] for count in counts) for name in ("allocated", "freed"))
        self.marks.append(
            Mark(blocks, phase, part, step, self._turn, place, line, is_longest, self._has_gradients, frees)
        )

    def _as_saving(self, save: Any) -> Any:
        @functools.wraps(save)
        def save_and_mark(*args: Any, **kwargs: Any) -> Any:
            with self._saving():
                return save(*args, **kwargs)

        return save_and_mark

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        activity, phase = self._activity, self.marks[-1].phase
        if activity in (LOADING, SAVING) or not course.is_main_thread():
            yield
            return
        self._activity = SAVING
        self._mark("forward")
        try:
            yield
        finally:
            self._activity = activity
            self._mark(phase)

    def _note_weights(self, model: Any) -> None:
        weights = modules.weights_of(model)
        self._learns[id(model)] = any(tensor.requires_grad for tensor, _ in weights.values())
        self._module_of.update({key: name for key, (_, name) in weights.items()})
        if weights:
            by_address = {_address(tensor): ("weights", name) for tensor, name in weights.values()}
            self.owners.append(Owners(first_blocks(), dict(by_address)))

    def _note_state(self, optimizer: Any) -> None:
        """The optimizer may be gone by the end of the script."""
        if optimizer is None or self._state_counts.get(id(optimizer)) == len(optimizer.state):
            return
        self._state_counts[id(optimizer)] = len(optimizer.state)
        with torch._C.DisableTorchFunction():
            by_address = {
                _address(tensor): ("optimizer state", self._module_of.get(id(weight)))
                for weight, state in optimizer.state.items()
                if isinstance(state, dict)
                for tensor in tensors_in(state.values())
            }
        self.owners.append(Owners(first_blocks(), by_address))


def _part_of_training() -> str:
    if course.epoch > 1:
        return "later epochs"
    if course.has_passed_a_milestone:
        return "later steps"
    return "longest batch" if course.is_on_longest_batch else TRAINING


def _address(tensor: Any) -> int:
    """A DTensor's memory is its local shard's. Other wrappers have none of their own."""
    try:
        return int(getattr(tensor, "_local_tensor", tensor).untyped_storage().data_ptr())
    except (RuntimeError, NotImplementedError, ValueError):
        return 0


def memory_stats() -> list[Any]:
    devices = range(settings.GPUS if torch.cuda.is_initialized() else 0)
    return [torch.cuda.memory_stats_as_nested_dict(device) for device in devices]


def first_blocks() -> tuple[int, ...]:
    return tuple(stats["allocation"]["all"]["allocated"] for stats in memory_stats()) or (0,) * settings.GPUS
