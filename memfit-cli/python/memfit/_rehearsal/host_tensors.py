"""Keeps the books on large host tensors: the RAM that each takes in a real run, and how much of it is resident here.

A tensor counts from when a real run would have written it. A mapped checkpoint does not count while it is loaded, since
Linux drops its pages as soon as it needs them. The weights that are still on such pages when a model runs do count:
without room for them, each step would read them from the disk again.
"""

from __future__ import annotations

import collections
import ctypes
import mmap
import os
import sys
import threading
import weakref
from typing import Any, Callable

from .memory import has_mark, tensors_in, torch

WEIGHTS, STATE, FILES, PINNED, OTHER = "weights", "optimizer state", "loaded files", "pinned buffers", "other tensors"
# Where the null GPU maps its memory and the pinned buffers (`null-cuda/memory.rs`). Linux maps nothing there by itself.
NULL_GPU = range(0x1000_0000_0000, 0x5000_0000_0000)
# Asking which pages are resident takes a byte for each.
BYTES_AT_ONCE = 1 << 30

_libc = ctypes.CDLL(None)
_libc.mincore.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_char_p)


class _Entry:
    def __init__(self, storage: Any) -> None:
        self.address, self.size = storage.data_ptr(), storage.nbytes()
        self.is_mapped = hasattr(storage, "_memfit_in_file")
        self.kind = PINNED if self.address in NULL_GPU else OTHER
        self.written = self.resident = 0
        self.storage = weakref.ref(storage, lambda _: _freed.append(self))

    def measure(self) -> int:
        """A file's pages and the null GPU's are left out of the process's resident memory, so they are here too."""
        if self.is_mapped or self.kind == PINNED:
            return 0
        end, pages = self.address + self.size, 0
        for start in range(self.address - self.address % mmap.PAGESIZE, end, BYTES_AT_ONCE):
            size = min(end - start, BYTES_AT_ONCE)
            flags = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
            _libc.mincore(start, size, flags)
            pages += flags.raw.count(1)
        return int(min(pages * mmap.PAGESIZE, self.size))


lock = threading.RLock()
_taken: collections.Counter[str] = collections.Counter()
_resident = 0
# A storage may be freed at any moment, even while the totals change. So it is taken off them later.
_freed: list[_Entry] = []
# Those that real operations may write, and those that a deferred step may keep alive after the script has let go.
_exposed: set[_Entry] = set()
_held: set[_Entry] = set()
_mapped_weights: set[_Entry] = set()
_hooks: list[Any] = []
_listeners: list[Callable[[], None]] = []


def install(on_growth: Callable[[], None]) -> None:
    def name_state(optimizer: Any, *_: Any) -> None:
        states = (state for state in optimizer.state.values() if isinstance(state, dict))
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(value for state in states for value in state.values()):
                name(tensor, STATE)

    os.register_at_fork(after_in_child=_renew_lock)
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(name_state)
    _listeners.append(on_growth)


def _renew_lock() -> None:
    """The thread that held it is not in the fork."""
    global lock
    lock = threading.RLock()


def _entry(tensor: Any) -> Any:
    return has_mark(tensor, "_memfit_entry")


def _open(storage: Any) -> _Entry:
    if not hasattr(storage, "_memfit_entry"):
        storage._memfit_entry = _Entry(storage)
    entry: _Entry = storage._memfit_entry
    return entry


def _update(entry: _Entry, **changes: Any) -> None:
    global _resident
    with lock:
        _taken[entry.kind] -= max(entry.written, entry.resident)
        _resident -= entry.resident
        vars(entry).update(changes)
        _taken[entry.kind] += max(entry.written, entry.resident)
        _resident += entry.resident


def count(storage: Any, size: int, kind: str | None = None) -> None:
    """A real run would have written so many bytes of a storage by now."""
    entry = _open(storage)
    if entry.written < entry.size:
        resident = entry.resident if entry.written else entry.measure()
        kind = kind if kind and entry.kind == OTHER else entry.kind
        _update(entry, written=min(entry.written + size, entry.size), resident=resident, kind=kind)
        for listener in _listeners:
            listener()


def name(tensor: Any, kind: str) -> None:
    """Say what a tensor has turned out to be."""
    if kind == WEIGHTS and has_mark(tensor, "_memfit_in_file"):
        _count_when_a_model_runs(_open(tensor.untyped_storage()))
    if (entry := _entry(tensor)) and entry.kind not in (kind, PINNED):
        _update(entry, kind=kind)


def is_of_weights(tensor: Any) -> bool:
    entry = _entry(tensor)
    return isinstance(tensor, torch.nn.Parameter) or bool(entry and entry.kind == WEIGHTS)


def _count_when_a_model_runs(entry: _Entry) -> None:
    def count_them(module: Any, inputs: Any) -> None:
        with lock:
            while _hooks:
                _hooks.pop().remove()
            while _mapped_weights:
                if (storage := _mapped_weights.pop().storage()) is not None:
                    count(storage, storage.nbytes())

    with lock:
        if entry.written < entry.size and _listeners:
            _mapped_weights.add(entry)
            if not _hooks:
                _hooks.append(torch.nn.modules.module.register_module_forward_pre_hook(count_them))


def expose(storage: Any) -> None:
    """Real operations may write it from now on."""
    with lock:
        _exposed.add(_open(storage))


def hold(tensor: Any) -> None:
    """The rehearsal is keeping it for later."""
    if (entry := _entry(tensor)) and entry.written:
        with lock:
            _held.add(entry)


def refresh() -> None:
    """Look at what may have changed unseen."""
    with lock:
        for entry in list(_exposed):
            _update(entry, resident=entry.measure() if entry.storage() is not None else 0)
            if entry.resident == entry.size:
                _exposed.discard(entry)
        for entry in list(_held):
            storage = entry.storage()
            if storage is None or torch._C._storage_Use_Count(storage._cdata) == 1:  # No tensor is left on it.
                _update(entry, written=0)
                _held.discard(entry)


def totals() -> tuple[dict[str, int], int]:
    """The bytes that each kind takes in a real run, and how many of them all are resident here."""
    with lock:
        while _freed:
            entry = _freed.pop()
            _update(entry, written=0, resident=0)
            for entries in (_exposed, _held, _mapped_weights):
                entries.discard(entry)
        return dict(_taken), _resident
