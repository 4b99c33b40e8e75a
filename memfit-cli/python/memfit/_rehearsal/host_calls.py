"""Finds the calls that may touch a large host tensor, and makes them under the rules of `host_dispatch`."""

from __future__ import annotations

import functools

from . import deferred, host_dispatch, pages, weights
from .memory import has_known_values, has_mark, is_weight, names, on_host, set_known, tensors_in, torch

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
    """`deepcopy`, `torch.save` and `torch.load` copy whole storages."""
    copy = torch.UntypedStorage.copy_

    def copy_by_the_rules(target: Any, source: Any, non_blocking: Any = False) -> Any:
        is_plain = type(source) is torch.UntypedStorage and "meta" not in (source.device.type, target.device.type)
        if not is_plain or not target.nbytes() == source.nbytes() > 0:
            return copy(target, source, bool(non_blocking))
        with torch._C.DisableTorchFunction():
            _copy_bytes(pages.view(target, torch.uint8), pages.view(source, torch.uint8))
        return target

    torch.UntypedStorage.copy_ = copy_by_the_rules


def _copy_bytes(target: Any, source: Any) -> None:
    is_true = has_known_values(source) if source.is_cuda else not is_weight(source)
    if is_true and target.is_cpu:
        source = on_host(source)
    call(torch.Tensor.copy_, "copy_", [target, source], [target, source], {})
    if target.is_cpu and source.is_cuda:
        weights.mark(target)  # A checkpoint need not hold what was never computed.
    elif target.is_cuda and is_true and not deferred.is_large(source):
        on_host(target).copy_(on_host(source))
        set_known(target, True)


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
