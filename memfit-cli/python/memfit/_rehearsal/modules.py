"""Tells which part of a model each tensor belongs to.

The allocator records the Python stack of each request. So each module is called through a function that bears its
name, and the name is in the record at no further cost.
"""

from __future__ import annotations

import functools
import re
import threading
import types

from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# What starts the name of such a function.
PREFIX = "<module "
# The names under which peft, DDP, FSDP and torch.compile hold a model.
WRAPPERS = re.compile(r"^(base_model\.model|module|_orig_mod)(\.|$)|\._(fsdp|checkpoint)_wrapped_module")

_calls = threading.local()


def install(before_a_model: Callable[[Any], None]) -> None:
    """`before_a_model` gets each module that no other module has called."""
    call = torch.nn.Module._call_impl

    @functools.wraps(call)
    def call_by_name(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        depth = getattr(_calls, "depth", 0)
        if depth == 0:
            if "_memfit_name" not in vars(module):
                _name_the_parts(module)
            before_a_model(module)
        name = vars(module).get("_memfit_name")
        _calls.depth = depth + 1
        try:
            return _caller(name)(call, module, args, kwargs) if name else call(module, *args, **kwargs)
        finally:
            _calls.depth = depth

    torch.nn.Module._call_impl = call_by_name


def is_inside_a_model() -> bool:
    return bool(getattr(_calls, "depth", 0))


def _call(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
    return call(module, *args, **kwargs)


@functools.lru_cache(maxsize=None)
def _caller(name: str) -> Any:
    return types.FunctionType(_call.__code__.replace(co_name=f"{PREFIX}{name}>"), globals())


def _name_the_parts(model: Any) -> None:
    """Layers share a name, down to their own parts: `model.layers.*.mlp`."""
    root = type(model).__name__
    for path, module in model.named_modules():
        while (bare := WRAPPERS.sub("", path)) != path:
            path = bare
        if not path:
            root = type(module).__name__
        steps = ["*" if step.isdigit() else step for step in path.split(".") if step]
        steps = steps[: steps.index("*") + 2] if "*" in steps else steps[:3]
        if steps[-1:] == ["*"] and not module._modules:
            steps.append(type(module).__name__)
        vars(module)["_memfit_name"] = ".".join(steps if steps[:1] not in ([], ["*"]) else [root, *steps])


def weights_of(model: Any) -> dict[int, tuple[Any, str]]:
    """Each of its parameters and buffers on a card, with its module's name, by the tensor's id."""
    found = {}
    for module in model.modules():
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            if tensor is not None and tensor.is_cuda:
                found[id(tensor)] = (tensor, vars(module).get("_memfit_name", type(module).__name__))
    return found
