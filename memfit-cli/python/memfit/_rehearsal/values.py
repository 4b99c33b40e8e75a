"""Keeps the real values of masks and positions, though no kernel runs.

Model code branches on them. So an operation on small tensors whose values are known is repeated on the
host, straight into the result's memory. That allocates nothing on the device. What depends on a weight
is not known: it reads as 0, and the user is told where the script looked at it.
"""

from __future__ import annotations

import functools
import math
import threading

from . import (
    bounds,
    checks,
    deferred,
    gathering,
    guesses,
    host_calls,
    host_dispatch,
    host_work,
    kernels,
    modules,
    notes,
    shapes,
    taint,
    transfers,
    weights,
)
from .memory import (
    MOST_FLOATS,
    has_known_values,
    has_mark,
    has_values,
    is_index,
    is_known,
    is_small,
    names,
    on_host,
    set_known,
    set_mark,
    tensors_in,
    torch,
    twin_of,
)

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
# These use only their first argument's shape and type.
SHAPED_LIKE = names(
    "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones new_full new_tensor"
)
OVERWRITING = names("fill_ zero_ copy_ uniform_ normal_ random_")
UNWRITTEN = names("empty empty_like empty_strided new_empty new_empty_strided")
# These take a tensor of one element as a size.
MAKERS = names("arange empty zeros ones full rand randn randperm eye new_empty new_zeros new_ones new_full")
SIZED = MAKERS | names("view reshape expand repeat narrow split pad __getitem__")
# These may touch the host, though all their inputs are on the card.
REACHING_THE_HOST = host_calls.TRANSFERS | host_dispatch.FACTORIES
PRODUCTS = names("mm matmul __matmul__ addmm _sparse_mm")
OPERATORS_IN_PLACE = names(
    "__setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__ __iand__ __ior__ "
    "__ixor__ __ilshift__ __irshift__"
)
# Training is taken to go well.
HEALTH_CHECKS = {"isfinite": True, "isnan": False, "isinf": False, "_is_all_true": True, "_is_any_true": False}
NEGATIONS = names("logical_not __invert__")
# Marks: the value of a health check, and that an integer is the largest of some computed ones.
HEALTH, MAXIMUM = "_memfit_health", "_memfit_maximum"
CALLS_BETWEEN_CHECKS = 1 << 14

GUESSED = (
    "The script reads a value at {} that only a real GPU computes, so it got a placeholder. "
    "A branch or a size that depends on that value may differ in a real run."
)
SPREAD = "The top-k choices at {} were spread evenly. If they pick experts, an uneven choice may need more."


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
    if not is_in_place and "out" not in kwargs and _gets_no_values(name, on_device, result):
        return result
    outputs = tensors_in((args[:1] or inputs[:1]) if is_in_place else (result,))
    if outputs and (on_device or outputs[0].is_cuda):
        with torch._C.DisableTorchFunction():
            _fill(func, name, args, kwargs, inputs, outputs, is_in_place or kwargs.get("out") is not None)
    return result


def _gets_no_values(name: str, on_device: list[Any], result: Any) -> bool:
    """A quick test for most of a step's results: floats that are large, or come from computed ones."""
    if type(result) is not torch.Tensor or not result.is_cuda or not result.is_floating_point():
        return False
    if result.layout is not torch.strided:
        return False
    if result.requires_grad or result.numel() > MOST_FLOATS:
        return True
    source = on_device[0] if on_device and name not in SHAPED_LIKE else None
    return source is not None and source.is_floating_point() and not has_known_values(source)


def _note_sizes(name: str, args: Any, kwargs: Any) -> None:
    sizes = (*args[name not in MAKERS or name.startswith("new_") :], *kwargs.values())
    if name == "__getitem__":  # A lone index is a position.
        sizes = tuple(part for part in (args[1] if type(args[1]) is tuple else sizes) if isinstance(part, slice))
    for tensor in tensors_in(sizes):
        if tensor.is_cuda and tensor.dim() == 0 and is_index(tensor) and not is_known(tensor):
            taint.record()
            notes.note(GUESSED)
            guesses.watch.begin(int(on_host(tensor)) if has_values(tensor) else 0, has_mark(tensor, MAXIMUM))


def _look_for_a_size(name: str, inputs: list[Any], result: Any) -> None:
    guesses.watch.operations_left -= 1
    if not isinstance(result, torch.Tensor) or result.is_nested:
        return
    if name in MAKERS:
        if result.shape != (0,) or "empty" not in name:  # That one is the usual dummy.
            guesses.watch.see(result, is_new=True)
    elif name in SIZED and inputs and inputs[0].numel():
        guesses.watch.see(result, is_new=False)


def _fill(func: Any, name: str, args: Any, kwargs: Any, inputs: list[Any], outputs: list[Any], mutates: bool) -> None:
    """Give an operation's outputs their values, as far as those can be had."""
    if outputs[0].layout != torch.strided:
        return _fill_sparse(name, inputs, outputs[0])
    if mutates:
        written = outputs
        for output in filter(_is_followed, written):
            _forget(output)
    else:  # `kernels` gives its own results their values.
        written = [out for out in outputs if not has_values(out) and not any(_is_alias(out, t) for t in inputs)]
    small = [output for output in written if is_small(output)]
    if not small or transfers.was_skipped(inputs[name in SHAPED_LIKE :] + outputs):
        for output in written:
            if not output.is_cuda:
                _clear_on_host(name, inputs, output, mutates)
            elif mutates:
                set_known(output, False)
            elif name in HEALTH_CHECKS or (name in NEGATIONS and _health(inputs[0]) is not None):
                set_mark(output, HEALTH, HEALTH_CHECKS[name] if name in HEALTH_CHECKS else not _health(inputs[0]))
            else:
                bounds.follow(name, args, kwargs, output)
        return None

    ignores_first = name in SHAPED_LIKE or (name in OVERWRITING and _is_whole(outputs[0]))
    sources = [tensor for tensor in inputs[ignores_first:] if tensor.is_cuda]
    are_known = all(map(is_known, sources))
    # Integers that are not known are still consistent, so that a loop over them behaves.
    can_run_on_host = (
        (are_known or all(is_known(tensor) or (is_small(tensor) and is_index(tensor)) for tensor in sources))
        and len(small) == len(written)
        and name not in UNWRITTEN
        and not any(isinstance(tensor, torch.nn.Parameter) for tensor in inputs)
        and (are_known or name not in ("_is_all_true", "_is_any_true"))
    )
    has_run = can_run_on_host and _run_on_host(func, name, args, kwargs, [] if mutates else outputs, small)
    is_real = has_run and are_known
    is_assumed = not has_run and not mutates and _fill_with_placeholders(name, args, kwargs, small)
    for output in written:
        if output.is_cuda:
            set_known(output, is_real or (is_assumed and is_index(output)))
            if not is_real and not mutates and not output.is_floating_point():
                _follow_integers(name, args, kwargs, sources, output, output is outputs[-1])
        elif not is_real:
            taint.record()
            if mutates and not has_run:
                _clear_on_host(name, inputs, output, mutates)
            if is_index(output) or output.numel() > 1:
                notes.note(GUESSED)
    return None


def _is_followed(tensor: Any) -> bool:
    return bool(tensor.is_cuda and not tensor.is_floating_point())


def _forget(tensor: Any) -> None:
    """A write ends what was certain about a tensor."""
    if twin_of(tensor):
        set_known(tensor, False)
    for mark in ("_memfit_twin", "_memfit_total", bounds.MARK, HEALTH, MAXIMUM):
        if has_mark(tensor, mark, None) is not None:
            set_mark(tensor, mark, None)


def _health(tensor: Any) -> bool | None:
    """The one value of a health check's result that is too large to hold it."""
    value: bool | None = has_mark(tensor, HEALTH, None)
    return value


def _follow_integers(name: str, args: Any, kwargs: Any, sources: list[Any], output: Any, is_last: bool) -> None:
    if is_last:
        bounds.follow(name, args, kwargs, output)
    if output.dim() == 0 and is_index(output) and output.dtype != torch.bool and has_values(output):
        is_maximum = name in ("max", "amax") and len(sources) == 1 and is_index(sources[0])
        if is_maximum and bounds.below(sources[0]) < math.inf:
            on_host(output).fill_(bounds.below(sources[0]) - 1)
        elif is_maximum or any(has_mark(source, MAXIMUM) for source in sources):
            set_mark(output, MAXIMUM, True)


def _clear_on_host(name: str, inputs: list[Any], output: Any, mutates: bool) -> None:
    """The null GPU really makes a small copy, which would bring the script an earlier tensor's bytes."""
    is_copy = name in host_calls.TRANSFERS and any(tensor.is_cuda and not is_known(tensor) for tensor in inputs)
    if is_copy and not deferred.is_large(output) and output.is_floating_point():
        taint.record()
        output.data.zero_()
    if not mutates and name not in SHAPED_LIKE | UNWRITTEN:
        weights.mark(output)


def _fill_sparse(name: str, inputs: list[Any], output: Any) -> None:
    if name in PRODUCTS and output.is_cuda and all(tensor.layout != torch.strided for tensor in inputs):
        guesses.size()  # Only cuSPARSE's kernel would know how many entries it has.
    elif name in host_calls.TRANSFERS and output.is_cuda and output.is_sparse and inputs[0].is_cpu:
        if is_small(output._indices()) and inputs[0].is_sparse:
            on_host(output._indices()).copy_(inputs[0]._indices())
            set_known(output._indices(), True)


def _run_on_host(func: Any, name: str, args: Any, kwargs: Any, outputs: list[Any], wanted: list[Any]) -> bool:
    """Run an operation on the host. False if it has no CPU form, or the CPU objects to the values."""
    if type(func).__module__ == "torch._ops" and "aten" not in str(func):
        return False  # An extension's operator may call its kernel whatever the device.
    try:
        host_args = on_host(tuple(args))
        host_kwargs = {key: "cpu" if key == "device" else on_host(value) for key, value in kwargs.items()}
        if name in ("to", "cuda", "cpu", "type"):
            values = [host_args[0]]
        elif name == "histc":
            values = [func(host_args[0].double(), *host_args[1:], **host_kwargs)]
        else:
            values = tensors_in((func(*host_args, **host_kwargs),))
        for output, value in zip(outputs, values):
            if any(output is tensor for tensor in wanted):
                on_host(output).data.copy_(value)
    except Exception:
        return False
    return True


def _fill_with_placeholders(name: str, args: Any, kwargs: Any, outputs: list[Any]) -> bool:
    """Replace what an earlier tensor left in this memory. True if the new values may pass for real ones."""
    health = _health(args[0]) if name in ("all", "any", "sum") and args else None
    value = HEALTH_CHECKS.get(name, 0)
    if health is not None:
        value = health * (args[0].numel() // max(outputs[0].numel(), 1))
    try:
        for output in outputs:
            if is_index(output) or not output.is_cuda or output.numel() == 1:
                on_host(output).data.fill_(value)  # Autograd may have saved it.
        if name in ("topk", "sort", "argsort") and is_index(outputs[-1]) and outputs[-1].numel() and args:
            place = 2 if name == "topk" else 1
            dim = kwargs.get("dim", args[place] if len(args) > place else -1)
            choices = on_host(outputs[-1]).transpose(dim, -1)
            choices.copy_(torch.arange(choices.numel(), device="cpu").view(choices.shape) % args[0].shape[dim])
            if name == "topk" and modules.is_inside_a_model():
                notes.note(SPREAD)
            return True
        if name in ("argmax", "multinomial") and args and outputs[0].numel():
            # A vocabulary has its special tokens at the ends, and one of those would end a generation at once.
            count = args[0].shape[-1] if name == "multinomial" else args[0].numel() // outputs[0].numel()
            on_host(outputs[0]).fill_(count // 2)
    except (RuntimeError, IndexError):
        return False
    return name in HEALTH_CHECKS or health is not None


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
            notes.note(GUESSED)
        if type(value) is int:
            guesses.watch.begin(value, has_mark(computed[0], MAXIMUM))
        return value


def _is_alias(output: Any, tensor: Any) -> bool:
    return output is tensor or bool(torch._C._is_alias_of(output, tensor))


def _is_whole(tensor: Any) -> bool:
    return bool(tensor._base is None or tensor._base.numel() == tensor.numel())
