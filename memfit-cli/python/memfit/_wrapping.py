"""Wraps the functions of libraries whose private names and signatures change between versions."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def wrap(owner: Any, name: str, wrapper: Callable[[Any], Any], if_it_takes: str | None = None) -> bool:
    """Replace a function, or a method of any kind, by `wrapper(function)`. False if there is no such function."""
    import inspect

    found = inspect.getattr_static(owner, name, None)
    function = getattr(found, "__func__", found)
    if not callable(function) or (if_it_takes and if_it_takes not in inspect.signature(function).parameters):
        return False
    wrapped = functools.wraps(function)(wrapper(function))
    setattr(owner, name, type(found)(wrapped) if isinstance(found, (classmethod, staticmethod)) else wrapped)
    return True


def arguments(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of a call by name, however they were passed."""
    import inspect

    return {**dict(zip(inspect.signature(function).parameters, args)), **kwargs}
