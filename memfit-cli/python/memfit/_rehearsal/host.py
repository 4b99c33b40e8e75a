"""Works out the most RAM that the real job takes at one time.

That is what this process and its children have resident, less what only a rehearsal needs, plus the tensors that it
has left untouched (`host_tensors`). As in `memfit track`, the pages of files do not count, such as the libraries' code.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import time
from typing import Any, Iterator

from .. import _channel
from . import device_maps, host_tensors, host_workers
from .memory import torch

# What the allocator's history takes for an allocation: 770 bytes, and 19 for each Python frame. A forward pass has a
# few dozen frames, and a backward pass none.
HISTORY_BYTES = 1024
POLL_SECONDS = 0.1
# A poll walks page tables, which takes a while in a large job. It gets at most this share of the time.
MOST_BUSY = 0.05


class _Watch:
    def __init__(self) -> None:
        self.peak: dict[str, int] = {}
        self._started_in: int | None = None
        # The latest readings.
        self._rest = self._shared = self._own = 0
        self._pinned = 0
        # The allocations that have left PyTorch's record, the most that it has held, and the RAM that they take now.
        self.moved = self.longest_history = self.moved_bytes = 0
        self._children = host_workers.Children()

    def start(self) -> None:
        """Once in each process. The thread takes no signals, and the job does not wait for it, as in `_poller`."""
        if self._started_in != os.getpid():
            self._started_in = os.getpid()
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            _thread.start_new_thread(self._keep_polling, ())
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def stop(self) -> None:
        self._started_in = None

    def _keep_polling(self) -> None:
        while True:
            start = time.thread_time()
            with _channel.lock:  # Python must not exit, nor fork, while this thread is inside PyTorch.
                if not self._started_in or not _channel.is_reading_stats:
                    return
                with contextlib.suppress(Exception):  # No fault here may reach the job.
                    self.poll()
            time.sleep(max(POLL_SECONDS, (time.thread_time() - start) / MOST_BUSY))

    def poll(self) -> None:
        allocations, self._pinned = _allocator_readings()
        self._children = host_workers.measure()
        history = max(allocations - self.moved, self.longest_history)
        self._own = history * HISTORY_BYTES + self.moved_bytes + (host_workers.null_gpu_bytes("self") or 0)
        self._look()

    def on_growth(self) -> None:
        """A tensor may be gone again before the next poll."""
        if sum(self._parts().values()) > sum(self.peak.values()):
            with contextlib.suppress(OSError, KeyError):
                self._look()

    def _look(self) -> None:
        with host_tensors.lock:
            # A tensor that is filled or freed meanwhile must not count twice, so the lower reading stands.
            before = host_workers.kib_fields("/proc/self/status")
            host_tensors.refresh()
            resident = host_tensors.totals()[1]
            after = host_workers.kib_fields("/proc/self/status")
            self._rest = max(min(before["RssAnon"], after["RssAnon"]) - resident - self._own, 0)
            self._shared = after["RssShmem"]
            self.peak = max(self._parts(), self.peak, key=lambda parts: sum(parts.values()))

    def _parts(self) -> dict[str, int]:
        parts, _ = host_tensors.totals()
        pinned = max(parts.get(host_tensors.PINNED, 0), self._pinned, host_workers.queued(is_pinned=True))
        batches = host_workers.queued(is_pinned=False)
        return {
            **parts,
            host_tensors.PINNED: pinned,
            "Python and data": self._rest + max(self._shared + self._children.shared - batches, 0),
            "loader workers": self._children.workers,
            "prefetched batches": batches,
            "other processes": self._children.others,
        }


def _allocator_readings() -> tuple[int, int]:
    """How many allocations the cards have had, and the pinned bytes that PyTorch holds, which it tells from 2.7 on."""
    if not torch.cuda.is_initialized():
        return 0, 0
    cards = map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count()))
    pinned: dict[str, int] = getattr(torch.cuda, "host_memory_stats", dict)()
    held = max(pinned.get(f"{name}_bytes.current", 0) for name in ("reserved", "allocated"))
    return sum(stats["allocation"]["all"]["allocated"] for stats in cards), held


_watch = _Watch()


def install() -> None:
    """Called once PyTorch is imported."""
    host_tensors.install(_watch.on_growth)
    host_workers.install()
    _watch.start()
    torch.cuda._lazy_call(_watch.start)  # A fork has lost the thread, and needs one only if it starts CUDA.


@contextlib.contextmanager
def own_work(history: int) -> Iterator[None]:
    """memfit moves so many allocations out of PyTorch's record. The RAM that this takes is not the job's."""

    def resident() -> int:
        return host_workers.kib_fields("/proc/self/status").get("RssAnon", 0)

    with _channel.lock:
        before = resident()
        yield
        _watch.moved += history
        _watch.longest_history = max(_watch.longest_history, history)
        _watch.moved_bytes += resident() - before
        with contextlib.suppress(OSError, KeyError):
            _watch.poll()


def report() -> dict[str, Any]:
    """Called once, as the script ends and before the allocator's history is read."""
    with _channel.lock, contextlib.suppress(OSError, KeyError):  # gVisor's /proc says too little for an answer.
        _watch.stop()
        _watch.poll()
    parts = sorted(_watch.peak.items(), key=lambda part: -part[1])
    return {
        "host_bytes": sum(size for _, size in parts) if parts else None,
        "host_parts": [{"kind": kind, "size_bytes": size} for kind, size in parts if size],
        "offloaded_bytes": device_maps.offloaded_bytes(),
    }
