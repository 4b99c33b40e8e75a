"""Keeps the real values of masks and positions, though no kernel runs.

Model code branches on them. So an operation on small tensors whose values are known is repeated on the
host, straight into the result's memory. That allocates nothing on the device. What depends on a weight
is not known: it reads as 0, and the user is told where the script looked at it.
"""

from __future__ import annotations

import functools
import threading

from . import host_calls, notes, shapes, taint, transfers, weights
from .memory import is_index, is_known, is_small, names, on_host, set_known, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


NO_VALUES = names(
    "__get__ __set__ __len__ __hash__ __reduce_ex__ __deepcopy__ size dim numel stride data_ptr untyped_storage "
    "is_floating_point is_contiguous is_complex element_size backward grad requires_grad_ record_stream detach_ "
    "register_hook unsqueeze_ squeeze_ t_ transpose_ as_strided_ resize_ set_ share_memory_"
)
READS = names("item tolist __bool__ __int__ __float__ __index__ __format__ __contains__ is_nonzero equal allclose")
# These use only their first argument's shape and type.
SHAPED_LIKE = names(
    "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones new_full new_tensor"
)
OVERWRITING = names("fill_ zero_ copy_ uniform_ normal_ random_")
UNWRITTEN = names("empty empty_like empty_strided new_empty new_empty_strided")
# These take a tensor of one element as a size.
SIZED = names("arange zeros ones full view reshape expand repeat narrow split pad randperm __getitem__")
OPERATORS_IN_PLACE = names(
    "__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__ __iand__ __ior__ "
    "__ixor__ __ilshift__ __irshift__"
)
# Training is taken to go well.
HEALTH_CHECKS = {"isfinite": True, "isnan": False, "isinf": False}
CALLS_BETWEEN_CHECKS = 1 << 14

GUESSED = (
    "The script reads a value at {} that only a real GPU computes, so it got 0. "
    "A branch or a size that depends on that value may differ in a real run."
)
SPREAD = "The top-k choices at {} were spread evenly, as a balanced router would spread them."


class KnownValues(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A function mode, since under a dispatch mode PyTorch takes other paths, which allocate differently."""

    def __init__(self, every_so_often: Callable[[], None]) -> None:
        super().__init__()
        self._every_so_often, self._calls = every_so_often, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in host_calls.RAW:
            host_calls.expose(name, args, kwargs)
        if name in NO_VALUES:
            return func(*args, **kwargs)
        self._calls += 1
        if self._calls % CALLS_BETWEEN_CHECKS == 0:
            self._every_so_often()
        rule = shapes.RULES.get(name)
        if rule and any(tensor.is_cuda for tensor in tensors_in((args, *kwargs.values()))):
            return rule(functools.partial(_call, func, name), *args, **kwargs)
        return _call(func, name, *args, **kwargs)


def install(every_so_often: Callable[[], None] = lambda: None) -> None:
    """Enter the mode for good: in this thread, in new ones, and in the backward pass."""
    mode = KnownValues(every_so_often)
    mode.__enter__()
    start_thread, run_backward = threading.Thread._bootstrap_inner, torch.autograd._engine_run_backward  # type: ignore[attr-defined]
    has_override = torch.overrides.has_torch_function

    def start_thread_in_mode(thread: threading.Thread) -> None:
        with mode:
            start_thread(thread)

    def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
        with mode:  # For what checkpointing computes again.
            return run_backward(*args, **kwargs)

    def has_other_override(tensors: Any) -> Any:
        """torch.nn's attention layers would leave their fused path on our account."""
        if torch.overrides._get_current_function_mode() is not mode:
            return has_override(tensors)
        with torch.overrides._pop_mode_temporarily():
            return has_override(tensors)

    threading.Thread._bootstrap_inner = start_thread_in_mode  # type: ignore[attr-defined]
    torch.autograd._engine_run_backward = run_backward_in_mode
    torch.overrides.has_torch_function = has_other_override


def _call(func: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    inputs = tensors_in((args, *kwargs.values()))
    on_device = [tensor for tensor in inputs if tensor.is_cuda]
    if on_device and name in READS:
        return _read(func, name, on_device, args, kwargs)
    if on_device and name == "__repr__" and type(args[0]) in (torch.Tensor, torch.nn.Parameter):
        return repr(on_host(args[0]))
    if name in SIZED and any(t.dim() == 0 and is_index(t) and not is_known(t) for t in on_device[name[0] == "_" :]):
        taint.record()
        notes.note(GUESSED)

    result = host_calls.call(func, name, inputs, args, kwargs)
    is_in_place = name in OPERATORS_IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    outputs = tensors_in((args[:1] or inputs[:1]) if is_in_place else (result,))
    if outputs and (on_device or outputs[0].is_cuda):
        with torch._C.DisableTorchFunction():
            _fill(func, name, args, kwargs, inputs, outputs, is_in_place or kwargs.get("out") is not None)
    return result


def _fill(func: Any, name: str, args: Any, kwargs: Any, inputs: list[Any], outputs: list[Any], mutates: bool) -> None:
    """Give an operation's outputs their values, as far as those can be had."""
    written = outputs if mutates else [output for output in outputs if not any(_is_alias(output, t) for t in inputs)]
    small = [output for output in written if is_small(output)]
    if not small or transfers.was_skipped(inputs[name in SHAPED_LIKE :] + outputs):
        for output in written:
            if output.is_cuda and mutates:
                set_known(output, False)
            elif not output.is_cuda and not mutates and name not in SHAPED_LIKE | UNWRITTEN:
                weights.mark(output)
        return

    ignores_first = name in SHAPED_LIKE or (name in OVERWRITING and _is_whole(outputs[0]))
    sources = [tensor for tensor in inputs[ignores_first:] if tensor.is_cuda]
    are_known = all(map(is_known, sources))
    # Integers that are not known are still consistent, so that a loop over them behaves.
    can_run_on_host = (
        (are_known or all(is_small(tensor) and (is_index(tensor) or is_known(tensor)) for tensor in sources))
        and len(small) == len(written)
        and name not in UNWRITTEN
        and not any(isinstance(tensor, torch.nn.Parameter) for tensor in inputs)
    )
    has_values = can_run_on_host and _run_on_host(func, name, args, kwargs, [] if mutates else outputs, small)
    is_assumed = not has_values and not mutates and _fill_with_placeholders(name, args, kwargs, small)
    for output in written:
        if output.is_cuda:
            set_known(output, (has_values and are_known) or (is_assumed and is_index(output)))
        elif not (has_values and are_known):
            taint.record()
            if is_index(output) or output.numel() > 1:
                notes.note(GUESSED)


def _run_on_host(func: Any, name: str, args: Any, kwargs: Any, outputs: list[Any], wanted: list[Any]) -> bool:
    """Run an operation on the host. False if it has no CPU form, or the CPU objects to the values."""
    if type(func).__module__ == "torch._ops" and "aten" not in str(func):
        return False  # An extension's operator may call its kernel whatever the device.
    host_kwargs = {key: "cpu" if key == "device" else on_host(value) for key, value in kwargs.items()}
    try:
        host_args = on_host(tuple(args))
        if name in ("to", "cuda", "cpu", "type"):
            values = [host_args[0]]
        elif name == "histc":
            values = [func(host_args[0].double(), *host_args[1:], **host_kwargs)]
        else:
            values = tensors_in((func(*host_args, **host_kwargs),))
        for output, value in zip(outputs, values):
            if any(output is tensor for tensor in wanted):
                on_host(output).copy_(value)
    except Exception:
        return False
    return True


def _fill_with_placeholders(name: str, args: Any, kwargs: Any, outputs: list[Any]) -> bool:
    """Replace what an earlier tensor left in this memory. True if the new values may pass for real ones."""
    try:
        for output in outputs:
            if is_index(output) or not output.is_cuda:
                on_host(output).fill_(HEALTH_CHECKS.get(name, False))
        if name in ("topk", "sort", "argsort") and is_index(outputs[-1]) and outputs[-1].numel() and args:
            place = 2 if name == "topk" else 1
            dim = kwargs.get("dim", args[place] if len(args) > place else -1)
            choices = on_host(outputs[-1]).transpose(dim, -1)
            choices.copy_(torch.arange(choices.numel()).view(choices.shape) % args[0].shape[dim])
            if name == "topk":
                notes.note(SPREAD)
            return True
    except (RuntimeError, IndexError):
        return False
    return name in HEALTH_CHECKS


def _read(func: Any, name: str, tensors: list[Any], args: Any, kwargs: Any) -> Any:
    """An operation that hands Python a value."""
    if any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors):
        return func(*args, **kwargs)
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            if not is_known(tensor):
                taint.record()
                # A loss or a norm is read for the log, as a rule. Its memory might hold a stale NaN.
                is_logged = not is_index(tensor) and name in ("item", "__float__", "__format__")
                if not is_index(tensor) and tensor.numel() <= 1 << 10:
                    on_host(tensor).zero_()
                if not is_logged:
                    notes.note(GUESSED)
        return func(*on_host(tuple(args)), **{key: on_host(value) for key, value in kwargs.items()})


def _is_alias(output: Any, tensor: Any) -> bool:
    return output is tensor or bool(torch._C._is_alias_of(output, tensor))


def _is_whole(tensor: Any) -> bool:
    return bool(tensor._base is None or tensor._base.numel() == tensor.numel())
