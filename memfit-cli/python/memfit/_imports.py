"""Run code right after the job imports a module, without ever importing it ourselves."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_waiting: dict[str, list[Callable[[Any], object]]] = {}


def after_import(name: str, callback: Callable[[Any], object]) -> None:
    """Call `callback` with the module once it has been imported."""
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault(name, []).append(callback)


def find_without(ours: object, name: str, path: Any = None, target: Any = None) -> Any:
    """The spec that an import would get if one of our finders were not there."""
    others = (finder for finder in sys.meta_path if finder is not ours and hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)


class _Finder:
    """Has the other finders find a module, and adds a step to its loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        spec = find_without(self, name, path, target)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, _waiting[name])
        return spec

    def invalidate_caches(self) -> None:
        pass


class _Loader:
    def __init__(self, loader: Any, callbacks: list[Callable[[Any], object]]) -> None:
        self._loader, self._callbacks = loader, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback(module)
