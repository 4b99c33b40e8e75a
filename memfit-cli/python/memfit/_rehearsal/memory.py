"""The null GPU's memory is the host's, so Python can read and write a CUDA tensor's values."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

torch: Any = sys.modules["torch"]

# Larger tensors get no values. Floats matter only where a mask or a position passes through them.
MOST_INTEGERS = 1 << 22
MOST_FLOATS = 1 << 18


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_small(tensor: Any) -> bool:
    """Whether it is a plain tensor outside autograd, of a size that the host can keep up with."""
    if type(tensor) is not torch.Tensor or tensor.requires_grad or tensor.layout != torch.strided or tensor.is_nested:
        return False
    return bool(tensor.numel() <= (MOST_INTEGERS if is_index(tensor) else MOST_FLOATS))


def is_index(tensor: Any) -> bool:
    """Bytes do not count: they are pixels or quantized weights."""
    return tensor.dtype in (torch.int64, torch.bool, torch.int32, torch.int16)


def is_known(tensor: Any) -> bool:
    """Whether its memory holds what a real card's would."""
    return (is_small(tensor) or bool(twin_of(tensor))) and has_known_values(tensor)


def has_known_values(tensor: Any) -> bool:
    """The same, for a view of any size."""
    return bool(has_mark(tensor, "_memfit_known"))


def has_values(tensor: Any) -> bool:
    """Whether its memory has been written, with real values or with placeholders."""
    return has_mark(tensor, "_memfit_known", None) is not None


def twin_of(tensor: Any) -> Any:
    """For a large tensor that came from the host, a function that gives the storage there which has its values."""
    return has_mark(tensor, "_memfit_twin")


def set_known(tensor: Any, value: bool) -> None:
    if value or is_small(tensor) or is_index(tensor):
        set_mark(tensor, "_memfit_known", value)


def is_weight(tensor: Any) -> bool:
    """Whether it is on the host, with values that do not matter. `weights` decides."""
    return bool(has_mark(tensor, "_memfit_weight"))


def has_storage(tensor: Any) -> bool:
    """Whether it is a plain tensor, and no wrapper as for vmap or DTensor."""
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_plain and bool(torch._C._has_storage(tensor))


def has_mark(tensor: Any, mark: str, default: Any = False) -> Any:
    """Marks are on the storage, so that views share them."""
    try:
        return getattr(tensor.untyped_storage(), mark, default)
    except (RuntimeError, NotImplementedError):  # Such as the wrappers of vmap, which have none.
        return default


def set_mark(tensor: Any, mark: str, value: Any) -> None:
    try:
        setattr(tensor.untyped_storage(), mark, value)
    except (RuntimeError, NotImplementedError):
        pass


def on_host(value: Any) -> Any:
    """An argument with each CUDA tensor in it seen as a CPU tensor on the same memory."""
    if isinstance(value, torch.Tensor):
        if not value.is_cuda:
            return value
        storage = twin() if (twin := twin_of(value)) else value.untyped_storage()
        same = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
        view = torch.empty(0, dtype=value.dtype, device="cpu")
        return view.set_(same, value.storage_offset(), value.shape, value.stride())
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda")):
        return "cpu"
    return None if isinstance(value, torch.Generator) else value


def to_device(tensor: Any, device: Any) -> Any:
    """A CUDA tensor that really holds a CPU tensor's values, if it is small."""
    moved = torch.empty_like(tensor, device=device)
    if is_small(moved):
        on_host(moved).copy_(tensor)
        set_known(moved, True)
    return moved


def tensors_in(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
        elif isinstance(value, slice):
            found += tensors_in((value.start, value.stop))
    return found
