"""Keeps large weights from costing host memory or time: on the CPU they are never filled or converted.

Pages that nobody writes take no room, so a model of any size can be built before it moves to the card.
"""

from __future__ import annotations

from .._imports import after_import
from .memory import has_mark, set_mark, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FEWEST_ELEMENTS = 1 << 16
FILLS = frozenset(
    "uniform_ normal_ kaiming_uniform_ kaiming_normal_ trunc_normal_ constant_ zero_ fill_ copy_ mul_ div_ add_ "
    "clamp_ erfinv_".split()
)
CASTS = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32, "double": torch.float64}


def install() -> None:
    torch.nn.modules.module.register_module_parameter_registration_hook(lambda module, name, weight: mark(weight))
    # These compute on copies, which the mode would not know for weights.
    for name in ("_no_grad_trunc_normal_", "orthogonal_"):
        setattr(torch.nn.init, name, _sparing(getattr(torch.nn.init, name)))
    after_import("safetensors", _mark_what_is_read)
    load = torch.load

    def load_by_mapping(f: Any, *args: Any, **kwargs: Any) -> Any:
        import os
        import zipfile

        if isinstance(f, (str, os.PathLike)) and kwargs.get("mmap") is None and zipfile.is_zipfile(f):
            return load(os.fspath(f), *args, **{**kwargs, "mmap": not _is_torchscript(f)})
        return load(f, *args, **kwargs)

    torch.load = load_by_mapping


def _is_torchscript(path: Any) -> bool:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _is_large_on_host(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested:
        return False
    return bool(tensor.is_cpu and tensor.numel() >= FEWEST_ELEMENTS and tensor.is_floating_point())


def mark(tensor: Any) -> None:
    """Say that a tensor's values do not matter."""
    if _is_large_on_host(tensor):
        set_mark(tensor, "_memfit_weight", True)


def is_weight(tensor: Any) -> bool:
    return _is_large_on_host(tensor) and (type(tensor) is torch.nn.Parameter or has_mark(tensor, "_memfit_weight"))


def without_values(name: str, args: Any, kwargs: Any) -> Any:
    """The result of filling or copying a weight on the CPU, with nothing written. None for other operations."""
    weight = args[0] if args else kwargs.get("tensor")
    if not isinstance(weight, torch.Tensor):
        return None
    if name in FILLS:
        return weight
    if weight.requires_grad and torch.is_grad_enabled():
        return None
    dtype = CASTS.get(name)
    if name == "to" and len(args) <= 4:
        options = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, _, layout = torch._C._nn._parse_to(*args[1:], **options)
        if (device is not None and device.type != "cpu") or layout is not None:
            return None
    is_conversion = dtype is not None and dtype != weight.dtype and dtype.is_floating_point
    if not is_conversion and name != "clone":
        return None
    copy = torch.empty_like(weight, dtype=dtype, device="cpu")
    mark(copy)
    return copy


def _sparing(initialize: Any) -> Any:
    return lambda tensor, *args, **kwargs: tensor if is_weight(tensor) else initialize(tensor, *args, **kwargs)


class _Marking:
    """A safetensors file, or a slice of one, that marks each tensor that it gives."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __enter__(self) -> _Marking:
        return _Marking(self._inner.__enter__())

    def __exit__(self, *details: object) -> Any:
        return self._inner.__exit__(*details)

    def __getitem__(self, index: Any) -> Any:
        return self._marked(self._inner[index])

    def get_tensor(self, name: str) -> Any:
        return self._marked(self._inner.get_tensor(name))

    def get_slice(self, name: str) -> _Marking:
        return _Marking(self._inner.get_slice(name))

    @staticmethod
    def _marked(tensor: Any) -> Any:
        mark(tensor)
        return tensor


def _mark_what_is_read(safetensors: Any) -> None:
    real_open = safetensors.safe_open

    class safe_open(_Marking):  # A class, since libraries use the name in annotations.
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(real_open(*args, **kwargs))

    safetensors.safe_open = safe_open
