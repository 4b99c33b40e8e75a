"""Finds the calls that may touch a large host tensor, and makes them under the rules of `host_dispatch`."""

from __future__ import annotations

import functools

from . import deferred, host_dispatch, pages, weights
from .memory import has_known_values, has_mark, is_weight, names, on_host, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRANSFERS = names("to cuda cpu type type_as copy_ as_tensor asarray tensor")
# These reach a tensor's memory without an operator. A loader asks for addresses only to find tied weights.
ADDRESSES = names("data_ptr const_data_ptr untyped_storage storage")
RAW = ADDRESSES | names(
    "numpy tolist apply_ map_ map2_ share_memory_ resize_ resize_as_ set_ backward grad __array__ __dlpack__ "
    "__reduce_ex__ __repr__ __format__"
)


def install() -> None:
    pages.install()
    deferred.install()
    weights.install()
    # These read what they draw, or write a weight piece by piece.
    for name in ("_no_grad_trunc_normal_", "orthogonal_", "sparse_", "eye_", "dirac_"):
        setattr(torch.nn.init, name, _as_one_step(getattr(torch.nn.init, name)))
    # No mode sees what these read.
    for kind in filter(None, (getattr(torch._C, name, None) for name in ("ScriptFunction", "ScriptMethod"))):
        kind.__call__ = _materializing(kind.__call__)
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = _materializing(torch.utils.dlpack.to_dlpack)
    _copy_storages_as_tensors()


def _as_one_step(initialize: Any) -> Any:
    @functools.wraps(initialize)
    def initialize_if_read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if host_dispatch.is_plain(tensor) and tensor.is_cpu:
                _mark_parameters([tensor])
                if host_dispatch.elide_write(initialize, (tensor, *args), kwargs, {"overwrites", "random"}):
                    return tensor
        return initialize(tensor, *args, **kwargs)

    return initialize_if_read


def _materializing(function: Any) -> Any:
    @functools.wraps(function)
    def materialize_and_call(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            deferred.materialize(args, *kwargs.values())
        return function(*args, **kwargs)

    return materialize_and_call


def _copy_storages_as_tensors() -> None:
    """`deepcopy` and `torch.save` copy whole storages."""
    copy = torch.UntypedStorage.copy_

    def copy_by_the_rules(target: Any, source: Any, non_blocking: Any = False) -> Any:
        is_plain = type(source) is torch.UntypedStorage and "meta" not in (source.device.type, target.device.type)
        if not is_plain or not target.nbytes() == source.nbytes() >= weights.FEWEST_ELEMENTS:
            return copy(target, source, bool(non_blocking))
        with torch._C.DisableTorchFunction():
            tensors = [pages.view(storage, torch.uint8) for storage in (target, source)]
            if tensors[0].is_cpu and has_known_values(tensors[1]):
                tensors[1] = on_host(tensors[1])
            call(torch.Tensor.copy_, "copy_", tensors, tensors, {})
        return target

    torch.UntypedStorage.copy_ = copy_by_the_rules


def expose(name: str, args: Any, kwargs: Any) -> None:
    """Called ahead of a function in RAW."""
    with torch._C.DisableTorchFunction():
        tensors = [tensor for tensor in tensors_in((args, *kwargs.values())) if tensor.is_cpu]
        _mark_parameters(tensors)
        for tensor in tensors:
            if name not in ADDRESSES or not has_mark(tensor, "_memfit_mapped") or deferred.has_steps(tensor):
                deferred.materialize(tensor)


def _mark_parameters(tensors: list[Any]) -> None:
    """Loaders put parameters into modules without registering them."""
    for tensor in tensors:
        if type(tensor) is torch.nn.Parameter:
            weights.mark_parameter(tensor)


def call(func: Any, name: str, inputs: list[Any], args: Any, kwargs: Any) -> Any:
    """Call one of PyTorch's functions, under the rules if they may apply."""
    with torch._C.DisableTorchFunction():
        on_cpu = [tensor for tensor in inputs if tensor.is_cpu]
        _mark_parameters(on_cpu)
        # Another dispatch mode, as for fake tensors, must see the script's operators and none of ours.
        is_dispatched = _may_be_elided(name, inputs, on_cpu, kwargs) and not torch._C._len_torch_dispatch_stack()
        if on_cpu and not is_dispatched:
            deferred.materialize(on_cpu)
    return host_dispatch.call(func, *args, **kwargs) if is_dispatched else func(*args, **kwargs)


def _may_be_elided(name: str, inputs: list[Any], on_cpu: list[Any], kwargs: Any) -> bool:
    """Work on the card must stay out, since some of it allocates differently under a dispatch mode."""
    if name in host_dispatch.FACTORIES:
        device = kwargs.get("device")
        return bool(on_cpu) or (not inputs if device is None else str(device).startswith("cpu"))
    if name in TRANSFERS:
        return any(map(deferred.is_large, inputs)) or any(map(_is_tracked, on_cpu))
    if len(on_cpu) < len(inputs):
        return name == "__setitem__" and any(map(deferred.is_large, on_cpu))
    return any(map(_is_tracked, on_cpu)) or (name in host_dispatch.OVERWRITING and any(map(deferred.is_large, on_cpu)))


def _is_tracked(tensor: Any) -> bool:
    """Whether it is a weight, is unread, or wraps a tensor that may be either, as DTensor and vmap do."""
    is_wrapper = hasattr(tensor, "__tensor_flatten__") or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_wrapper or is_weight(tensor) or deferred.is_deferred(tensor)
