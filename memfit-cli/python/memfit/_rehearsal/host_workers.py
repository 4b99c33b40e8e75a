"""The RAM of the processes that a script starts, and of the batches that its DataLoader workers have ready."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._wrapping import wrap
from .host_tensors import NULL_GPU
from .memory import torch

# How far into a batch its tensors are looked for.
MOST_DEPTH = 6

# The bytes of all the batches that each running loader has asked for ahead, and whether it pins them.
_queues: weakref.WeakKeyDictionary[Any, tuple[int, bool]] = weakref.WeakKeyDictionary()


class Children(NamedTuple):
    """The bytes that they add to this process's."""

    workers: int = 0
    others: int = 0
    shared: int = 0


def install() -> None:
    def registering(start: Any) -> Any:
        def start_workers(iterator: Any, *args: Any, **kwargs: Any) -> None:
            _queues[iterator] = (0, False)
            start(iterator, *args, **kwargs)

        return start_workers

    def watching(process: Any) -> Any:
        def process_batch(iterator: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
            result = process(iterator, batch, *args, **kwargs)
            # A real card is usually slower than the workers, so all that is asked for is waiting. Two more
            # batches are this one and the last, which the script still holds.
            batches = getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0) + 2
            is_pinned = bool(getattr(iterator, "_pin_memory", False))
            with torch._C.DisableTorchFunction():
                sizes = _sizes(batch, MOST_DEPTH).values()
            # PyTorch's allocator of pinned memory rounds up to a power of two.
            size = sum(1 << (size - 1).bit_length() if is_pinned else size for size in sizes if size)
            _queues[iterator] = (max(size * batches, _queues.get(iterator, (0,))[0]), is_pinned)
            return result

        return process_batch

    workers = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    wrap(workers, "__init__", registering)
    wrap(workers, "_process_data", watching)


def _sizes(batch: Any, depth: int) -> dict[int, int]:
    """The bytes of each storage in it, by address."""
    if isinstance(batch, torch.Tensor):
        with contextlib.suppress(RuntimeError, NotImplementedError):
            return {batch.untyped_storage().data_ptr(): batch.untyped_storage().nbytes()}
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, (list, tuple)) else None
    parts = getattr(batch, "__dict__", {}).values() if parts is None else parts
    return {key: size for part in (parts if depth else ()) for key, size in _sizes(part, depth - 1).items()}


def _running() -> list[tuple[Any, tuple[int, bool]]]:
    iterators = (reference() for reference in _queues.keyrefs())
    return [(it, _queues[it]) for it in iterators if it is not None and not getattr(it, "_shutdown", False)]


def queued(is_pinned: bool) -> int:
    return sum(size for _, (size, pins) in _running() if pins == is_pinned)


def kib_fields(path: str) -> dict[str, int]:
    """The sizes in a file of /proc, in bytes."""
    with open(path, errors="replace") as file:
        lines = (line.split() for line in file if line.endswith(" kB\n"))
        return {words[0].rstrip(":"): int(words[-2]) << 10 for words in lines}


def _descendants(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split())
    return [*found, *(descendant for child in found for descendant in _descendants(child))]


def null_gpu_bytes(pid: int | str) -> int | None:
    """What a process has resident on the null GPU. None if it has nothing there."""
    total, is_inside = None, False
    with open(f"/proc/{pid}/smaps", "rb") as file:
        for line in file:
            if not line[:1].isupper():
                address = int(line.partition(b"-")[0], 16)
                if address >= NULL_GPU.stop:
                    break
                is_inside = address in NULL_GPU
            elif is_inside and line.startswith(b"Anonymous:"):
                total = (total or 0) + (int(line.split()[1]) << 10)
    return total


def measure() -> Children:
    """A page that several processes share counts once, as in `memfit track`."""
    loaders = {worker.pid for iterator, _ in _running() for worker in getattr(iterator, "_workers", ())}
    pids = loaders.union(_descendants(os.getpid()))
    if not pids:
        return Children()
    workers = others = shared = 0
    for pid in pids:
        with contextlib.suppress(OSError, KeyError):  # It has ended.
            sizes = kib_fields(f"/proc/{pid}/smaps_rollup")
            if pid in loaders:
                workers += sizes["Pss_Anon"]
            elif not _has_its_own_card(pid):
                others += sizes["Pss_Anon"]
            shared += sizes["Pss_Shmem"]
    own = kib_fields("/proc/self/smaps_rollup")
    # This process counts in full the pages that it shares with its forks, so their shares of those are taken off.
    inherited = own["Anonymous"] - own.get("Pss_Anon", own["Anonymous"])
    kept = max(1 - inherited / max(workers + others, 1), 0)
    return Children(int(workers * kept), int(others * kept), shared)


def _has_its_own_card(pid: int) -> bool:
    """Then it reports for itself. A fork of a process that has started CUDA cannot use it, and only has the pages."""
    if null_gpu_bytes(pid) is None:
        return False
    with open(f"/proc/{pid}/auxv", "rb") as theirs, open("/proc/self/auxv", "rb") as ours:
        is_fork = theirs.read() == ours.read()
    return not (is_fork and torch.cuda.is_initialized())
