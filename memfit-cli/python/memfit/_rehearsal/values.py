"""Keeps the real values of masks and positions, though no kernel runs.

Model code branches on them. So each of PyTorch's functions is watched, and `results` fills in its outputs. What
depends on a weight is not known: it reads as 0, and the user is told where the script looked at it.
"""

from __future__ import annotations

import functools
import threading

from . import checks, gathering, guesses, host_calls, host_dispatch, host_work, kernels, notes, results, shapes, taint
from .memory import MOST_FLOATS, has_mark, has_values, is_index, is_known, names, on_host, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


NO_VALUES = names(
    "__get__ __set__ __len__ __hash__ __reduce_ex__ __deepcopy__ size dim numel stride data_ptr untyped_storage "
    "is_floating_point is_contiguous is_complex element_size backward grad requires_grad_ record_stream detach_ "
    "register_hook unsqueeze_ squeeze_ t_ transpose_ as_strided_ resize_ set_ share_memory_"
)
# A view shares its values.
VIEWS = names("transpose permute t unsqueeze squeeze detach chunk unbind unflatten view_as expand_as")
READS = names("item tolist __bool__ __int__ __float__ __index__ __format__ __contains__ is_nonzero equal allclose")
# These take a tensor of one element as a size.
MAKERS = names("arange empty zeros ones full rand randn randperm eye new_empty new_zeros new_ones new_full")
SIZED = MAKERS | names("view reshape expand repeat narrow split pad __getitem__")
# These may touch the host, though all their inputs are on the card.
REACHING_THE_HOST = host_calls.TRANSFERS | host_dispatch.FACTORIES
OPERATORS_IN_PLACE = names(
    "__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__ __iand__ __ior__ "
    "__ixor__ __ilshift__ __irshift__"
)
CALLS_BETWEEN_CHECKS = 1 << 14


class KnownValues(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A function mode, since under a dispatch mode PyTorch takes other paths, which allocate differently."""

    def __init__(self, every_so_often: Callable[[], None]) -> None:
        super().__init__()
        self._every_so_often, self._calls = every_so_often, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":  # Half of all calls only ask for an attribute.
            return func(*args)
        if name in host_calls.RAW:
            host_calls.expose(name, args, kwargs)
        if name in NO_VALUES:
            return func(*args, **kwargs)
        self._calls += 1
        if self._calls % CALLS_BETWEEN_CHECKS == 0:
            self._every_so_often()
        starts_on_device = args and type(args[0]) is torch.Tensor and args[0].is_cuda
        if name in VIEWS and starts_on_device:
            return func(*args, **kwargs)
        rule = shapes.RULES.get(name)
        if rule and (starts_on_device or any(t.is_cuda for t in tensors_in((*args, *kwargs.values())))):
            return rule(functools.partial(_call, func, name), *args, **kwargs)
        rule = None if starts_on_device else host_work.RULES.get(name)
        if rule and host_work.may_apply(tensors_in(args)):
            return rule(functools.partial(_call, func, name), func, *args, **kwargs)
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
    inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
    on_device = [tensor for tensor in inputs if tensor.is_cuda]
    if on_device and name in READS:
        return _read(func, name, on_device, args, kwargs)
    if on_device and name == "__repr__" and type(args[0]) in (torch.Tensor, torch.nn.Parameter):
        return repr(on_host(args[0]))
    if name in SIZED and len(on_device) > (name not in MAKERS):
        _note_sizes(name, args, kwargs)

    if on_device and len(on_device) == len(inputs) and name not in REACHING_THE_HOST:
        reads = kernels.blind.count
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, ValueError) as error:
            if kernels.blind.count == reads:
                raise
            result = kernels.blind.retry(functools.partial(func, *args, **kwargs), reads, error)
    else:
        result = host_calls.call(func, name, inputs, args, kwargs)
    if name in host_calls.TRANSFERS and args:
        gathering.see_a_move(args[0], result)
    if guesses.watch.operations_left:
        _look_for_a_size(name, inputs, result)
    is_in_place = name in OPERATORS_IN_PLACE or (name[-1:] == "_" and name[-2:] != "__")
    if not is_in_place and "out" not in kwargs and results.gets_no_values(name, on_device, result):
        return result
    outputs = tensors_in((args[:1] or inputs[:1]) if is_in_place else (result,))
    if outputs and (on_device or outputs[0].is_cuda):
        with torch._C.DisableTorchFunction():
            results.fill(func, name, args, kwargs, inputs, outputs, is_in_place or kwargs.get("out") is not None)
    return result


def _note_sizes(name: str, args: Any, kwargs: Any) -> None:
    sizes = (*args[name not in MAKERS or name.startswith("new_") :], *kwargs.values())
    if name == "__getitem__":  # A lone index is a position.
        sizes = tuple(part for part in (args[1] if type(args[1]) is tuple else sizes) if isinstance(part, slice))
    for tensor in tensors_in(sizes):
        if tensor.is_cuda and tensor.dim() == 0 and is_index(tensor) and not is_known(tensor):
            taint.record()
            notes.note(results.GUESSED)
            guesses.watch.begin(int(on_host(tensor)) if has_values(tensor) else 0, has_mark(tensor, results.MAXIMUM))


def _look_for_a_size(name: str, inputs: list[Any], result: Any) -> None:
    guesses.watch.operations_left -= 1
    if not isinstance(result, torch.Tensor) or result.is_nested:
        return
    if name in MAKERS:
        if result.shape != (0,) or "empty" not in name:  # That one is the usual dummy.
            guesses.watch.see(result, is_new=True)
    elif name in SIZED and inputs and inputs[0].numel():
        guesses.watch.see(result, is_new=False)


def _read(func: Any, name: str, tensors: list[Any], args: Any, kwargs: Any) -> Any:
    """An operation that hands Python a value."""
    if any(type(t) not in (torch.Tensor, torch.nn.Parameter) or t.layout != torch.strided for t in tensors):
        return func(*args, **kwargs)
    with torch._C.DisableTorchFunction():
        computed = [tensor for tensor in tensors if not is_known(tensor)]
        for tensor in computed:
            # Its memory might hold a stale NaN, or a huge integer.
            if tensor.numel() <= MOST_FLOATS and not (is_index(tensor) and has_values(tensor)):
                on_host(tensor).zero_()
        value = func(*on_host(tuple(args)), **{key: on_host(value) for key, value in kwargs.items()})
        if not computed:
            return value
        taint.record()
        if (passing := checks.passing(value)) is not None:
            return passing
        # A loss or a norm is read for the log, as a rule.
        if is_index(computed[0]) or name not in ("item", "__float__", "__format__"):
            notes.note(results.GUESSED)
        if type(value) is int:
            guesses.watch.begin(value, has_mark(computed[0], results.MAXIMUM))
        return value
