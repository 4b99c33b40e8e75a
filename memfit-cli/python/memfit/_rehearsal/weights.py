"""Knows which large host tensors have values that do not matter: parameters, and what comes from the card.

The mark is on the storage, so views share it. `host_dispatch` passes it on to what is made from weights alone.
"""

from __future__ import annotations

from . import deferred, host_tensors, pages
from .memory import has_mark, is_weight, set_mark, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FEWEST_ELEMENTS = 1 << 16


def install() -> None:
    def mark_registered(module: Any, name: str, parameter: Any) -> None:
        with torch._C.DisableTorchFunction():
            mark_parameter(parameter)

    torch.nn.modules.module.register_module_parameter_registration_hook(mark_registered)


def mark_parameter(parameter: Any) -> None:
    """No weights are quantized to 64-bit integers or booleans. Such a parameter is a table of indices or a mask."""
    if parameter is not None and parameter.dtype not in (torch.int64, torch.bool):
        mark(parameter)
        if is_weight(parameter):
            set_mark(parameter, "_memfit_parameter", True)
            host_tensors.name(parameter, host_tensors.WEIGHTS)


def mark(tensor: Any) -> None:
    """Say that a tensor's values do not matter."""
    if not tensor.is_cpu or tensor.is_nested or isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return
    # The rest of its storage may be data that is still to be filled.
    if tensor.numel() >= FEWEST_ELEMENTS and (not deferred.has_steps(tensor) or pages.is_whole(tensor)):
        deferred.abandon(tensor)
        set_mark(tensor, "_memfit_weight", True)


def reuse(tensor: Any) -> None:
    """All of it is about to be written again. A buffer that took values from the card may take data next."""
    if not has_mark(tensor, "_memfit_parameter"):
        set_mark(tensor, "_memfit_weight", False)
