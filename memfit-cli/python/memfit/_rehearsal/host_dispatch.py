"""Keeps large tensors on the host from taking RAM. There are three rules:

- A write to a weight is skipped, and what is made from weights alone is a weight that is never written.
- Other large tensors are filled and converted only when something reads them (`deferred`).
- A move to or from the card touches nothing on the host (`transfers`).

The rules apply to ATen's operators, where the many spellings of a fill or a cast have become one.
"""

from __future__ import annotations

import functools
import math

from . import deferred, host_tensors, pages, transfers, weights
from .memory import has_mark, is_weight, names, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How each factory's values are written in place. Empty memory may as well be zeros, which it is already.
FILLS = {
    form.format(name): fill
    for name, fill in dict(empty="", zeros="", ones="fill_", full="fill_", rand="uniform_", randn="normal_").items()
    for form in ("{}", "{}_like", "new_{}")
}
FACTORIES = names("randint randint_like normal eye").union(FILLS)
COPIES = names("copy_ clone _to_copy _pin_memory")
REARRANGEMENTS = names("cat stack repeat flip roll tril triu constant_pad_nd")
OVERWRITING = names("fill_ zero_ copy_ uniform_ normal_ random_ constant_ kaiming_uniform_")
# Operators that read no values, though their schemas do not say so.
METADATA_OPS = names("is_pinned is_same_size is_set_to _unsafe_view")


class _Rules:
    """A dispatch mode. PyTorch's base class for them would import its compiler, which takes seconds."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch._C._len_torch_dispatch_stack():  # DTensor is finding a shape with fake tensors.
            return op(*args, **(kwargs or {}))
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A subclass such as DTensor comes back with the tensors that it wraps.
        with torch._C.DisableTorchFunction():
            return _apply(op, args, kwargs or {})


_RULES = _Rules()  # Older PyTorch crashes on popping a mode that nothing else holds.


def call(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    torch._C._push_on_torch_dispatch_stack(_RULES)
    try:
        return func(*args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def is_plain(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    return not (tensor.is_nested or tensor.is_quantized or tensor.is_complex() or tensor.is_neg())


def _apply(op: Any, args: Any, kwargs: Any) -> Any:
    name, inputs = op.overloadpacket.__name__, tensors_in((args, *kwargs.values()))
    are_plain = op.namespace == "aten" and all(map(is_plain, inputs)) and kwargs.get("layout") in (None, torch.strided)
    if are_plain and "composite" in _traits(op):  # In inference mode `to` and `reshape` arrive whole.
        return call(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    if are_plain and (op.is_view or torch.Tag.inplace_view in op.tags or name in METADATA_OPS):
        return op(*args, **kwargs)
    result = _elide(op, name, inputs, args, kwargs) if are_plain else None
    if result is None:
        deferred.materialize(inputs)
        for tensor in filter(is_weight, inputs if op._schema.is_mutable else ()):
            host_tensors.expose(tensor.untyped_storage())
        result = op(*args, **kwargs)
        for tensor in inputs:
            if is_weight(tensor) and has_mark(tensor, "_memfit_mapped"):
                pages.drop_file_pages(tensor.untyped_storage())
    return result


@functools.lru_cache(maxsize=None)
def _traits(op: Any) -> set[str]:
    name, has_kernel = op.overloadpacket.__name__, torch._C._dispatch_has_kernel_for_dispatch_key
    traits = {
        "composite": has_kernel(op.name(), "CompositeImplicitAutograd") and not has_kernel(op.name(), "CPU"),
        "overwrites": name in OVERWRITING,
        "pointwise": torch.Tag.pointwise in op.tags or name in COPIES,
        "random": torch.Tag.nondeterministic_seeded in op.tags,
    }
    return {trait for trait, holds in traits.items() if holds}


def _elide(op: Any, name: str, inputs: list[Any], args: Any, kwargs: Any) -> Any:
    """An operator's result without its work, or None if the work has to be done now."""
    destination = (kwargs.get("device") or (inputs[0].device if inputs else torch.device("cpu"))).type
    sources = inputs[name.endswith("_like") or name.startswith("new_") :]
    devices = {destination, *(tensor.device.type for tensor in sources)}
    result = None
    if devices == {"cpu", "cuda"} and name in ("copy_", "_to_copy"):
        result = (transfers.copy if name == "copy_" else transfers.to)(*args, **kwargs)
        if result.is_cpu and is_weight(result):
            _count(result, sources[-1:])
    elif devices == {"cpu"} and op._schema.is_mutable:
        if name == "copy_" and sources[1:]:
            args[1].expand_as(args[0])  # A mismatch of shapes is still the script's error.
        if name.endswith("_") and isinstance(args[0], torch.Tensor) and elide_write(op, args, kwargs, _traits(op)):
            result = args[0]
    elif devices == {"cpu"} and (name in FACTORIES or name in REARRANGEMENTS or "pointwise" in _traits(op)):
        result = _elide_result(op, name, sources, args, kwargs)
    if result is None and (not sources or destination == "meta"):  # No values are read.
        return op(*args, **kwargs)
    return result


def _gives_a_weight(sources: list[Any], traits: set[str]) -> bool:
    """Whether each element of the result depends on a weight. Small tensors beside it are scales."""
    others = [source for source in sources if not is_weight(source)]
    are_scales = "pointwise" in traits and not any(map(deferred.is_large, others))
    return len(others) < len(sources) and (are_scales or not others)


def elide_write(action: Any, args: Any, kwargs: Any, traits: set[str]) -> bool:
    """Skip or defer a write to the first argument. False if it has to be done now."""
    target, *sources = tensors_in((args, *kwargs.values()))
    is_elided = _skip_or_defer(action, target, sources, args, kwargs, traits)
    if is_elided:
        _count(target, [target])
    return is_elided


def _count(result: Any, sources: list[Any]) -> None:
    """A real run has written it. A copy of weights is weights too."""
    kind = host_tensors.WEIGHTS if any(map(host_tensors.is_of_weights, sources)) else None
    host_tensors.count(result.untyped_storage(), result.nbytes, kind)


def _skip_or_defer(action: Any, target: Any, sources: list[Any], args: Any, kwargs: Any, traits: set[str]) -> bool:
    is_whole, is_deferred = pages.is_whole(target), deferred.is_deferred(target)
    gives_a_weight = "pointwise" in traits and _gives_a_weight(sources, traits)
    if is_whole and "overwrites" in traits and not gives_a_weight:
        weights.reuse(target)
    if is_weight(target):
        return True
    storage = target.untyped_storage()
    # Memory that NumPy or another process can see is not resizable, or is shared.
    is_private = storage.resizable() and not storage.is_shared()
    if not is_deferred and not (is_whole and "overwrites" in traits and is_private and deferred.is_large(target)):
        return False
    if is_whole and gives_a_weight and deferred.can_defer(target, []):
        weights.mark(target)
        return True
    if not deferred.can_defer(target, sources):
        return False
    if not is_deferred:
        pages.zero_pages(storage)
        deferred.begin(storage)
    if is_deferred or action is not torch.ops.aten.zero_.default:
        deferred.defer(action, args, kwargs, "random" in traits)
    return True


def _elide_result(op: Any, name: str, sources: list[Any], args: Any, kwargs: Any) -> Any:
    """A new tensor that is never written, or is written when it is read. None if it has to be computed now."""
    gives_a_weight = _gives_a_weight(sources, _traits(op))
    if _is_surely_small(name, args) or not (gives_a_weight or deferred.can_defer(None, sources)):
        return None
    like = _layout(op, name, args, kwargs)
    if like is None or not (like.numel() >= weights.FEWEST_ELEMENTS if gives_a_weight else deferred.is_large(like)):
        return None
    result = pages.zeros_like(like, name == "_pin_memory" or bool(kwargs.get("pin_memory")))
    if "empty" not in name:
        _count(result, sources if name in COPIES else [])
    if gives_a_weight:
        weights.mark(result)
        return result
    deferred.begin(result.untyped_storage())
    is_random = "random" in _traits(op)
    if name in COPIES:
        deferred.defer(torch.Tensor.copy_, (result, args[0]), {})
    elif FILLS.get(name) == "fill_":
        deferred.defer(torch.Tensor.fill_, (result, args[-1] if "full" in name else 1), {})
    elif FILLS.get(name):
        deferred.defer(getattr(torch.Tensor, FILLS[name]), (result,), {"generator": kwargs.get("generator")}, True)
    elif name not in FILLS:
        # The default type may have changed by the time that a factory runs.
        options = {**kwargs, "dtype": like.dtype} if _takes(op, "dtype") else kwargs
        deferred.defer(functools.partial(_compute_into, op), (result, *args), options, is_random)
    return result


def _is_surely_small(name: str, args: Any) -> bool:
    """Finding a layout takes longer than making a small tensor."""
    sizes = [math.prod(arg) for arg in args if isinstance(arg, list)] if name in FACTORIES else []
    elements = max(sizes or [sum(tensor.numel() for tensor in tensors_in(args))])
    return elements < weights.FEWEST_ELEMENTS and name not in ("eye", "repeat")


def _takes(op: Any, name: str) -> bool:
    return any(argument.name == name and argument.kwarg_only for argument in op._schema.arguments)


def _compute_into(op: Any, target: Any, /, *args: Any, **kwargs: Any) -> None:
    target.copy_(op(*args, **kwargs))


def _layout(op: Any, name: str, args: Any, kwargs: Any) -> Any:
    """An operator's result on the meta device. None if that cannot be had, or is not one plain tensor."""

    def on_meta(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return pages.on_meta(value)
        return [on_meta(part) for part in value] if isinstance(value, list) else value

    options = {key: None if key in ("pin_memory", "generator") else on_meta(value) for key, value in kwargs.items()}
    if _takes(op, "device"):
        options["device"] = torch.device("meta")
    try:
        like = on_meta(args[0]) if name == "_pin_memory" else op(*map(on_meta, args), **options)
    except Exception:  # The real operator will say what is wrong, if anything is.
        return None
    return like if is_plain(like) else None
