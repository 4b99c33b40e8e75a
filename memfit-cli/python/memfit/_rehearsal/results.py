"""Gives an operation's results their values: the real ones where its inputs are known, or else placeholders.

The operation is repeated on the host, straight into the result's memory. That allocates nothing on the device.
"""

from __future__ import annotations

import math

from . import bounds, deferred, guesses, host_calls, modules, notes, taint, transfers, weights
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
    from typing import Any

# These use only their first argument's shape and type.
SHAPED_LIKE = names(
    "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones new_full new_tensor"
)
OVERWRITING = names("fill_ zero_ copy_ uniform_ normal_ random_")
UNWRITTEN = names("empty empty_like empty_strided new_empty new_empty_strided")
PRODUCTS = names("mm matmul __matmul__ addmm _sparse_mm")
# Training is taken to go well.
HEALTH_CHECKS = {"isfinite": True, "isnan": False, "isinf": False, "_is_all_true": True, "_is_any_true": False}
NEGATIONS = names("logical_not __invert__")
# Marks: the value of a health check, and that an integer is the largest of some computed ones.
HEALTH, MAXIMUM = "_memfit_health", "_memfit_maximum"

GUESSED = (
    "The script reads a value at {} that only a real GPU computes, so it got a placeholder. "
    "A branch or a size that depends on that value may differ in a real run."
)
SPREAD = "The top-k choices at {} were spread evenly. If they pick experts, an uneven choice may need more."


def gets_no_values(name: str, on_device: list[Any], result: Any) -> bool:
    """A quick test for most of a step's results: floats that are large, or come from computed ones."""
    if type(result) is not torch.Tensor or not result.is_cuda or not result.is_floating_point():
        return False
    if result.layout is not torch.strided:
        return False
    if result.requires_grad or result.numel() > MOST_FLOATS:
        return True
    source = on_device[0] if on_device and name not in SHAPED_LIKE else None
    return source is not None and source.is_floating_point() and not has_known_values(source)


def fill(func: Any, name: str, args: Any, kwargs: Any, inputs: list[Any], outputs: list[Any], mutates: bool) -> None:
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


def _is_alias(output: Any, tensor: Any) -> bool:
    return output is tensor or bool(torch._C._is_alias_of(output, tensor))


def _is_whole(tensor: Any) -> bool:
    return bool(tensor._base is None or tensor._base.numel() == tensor.numel())
