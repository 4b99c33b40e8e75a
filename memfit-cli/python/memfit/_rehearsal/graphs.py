"""CUDA graphs. A capture runs like other code, on its own stream, and a replay allocates nothing.

A graph keeps all the memory that its capture took, for its replays. So at the end of a capture, placeholders take the
blocks that have become free. They last until the graph goes, or another capture shares its pool.
"""

from __future__ import annotations

import weakref

from . import notes
from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CAPTURED = (
    "The CUDA graph at {} holds the memory of its capture, which is counted as tensors. "
    "The driver's own memory for the graph is not counted."
)


class _Pool:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.placeholders: list[Any] = []


_pools: weakref.WeakValueDictionary[Any, _Pool] = weakref.WeakValueDictionary()


def install() -> None:
    graph = torch.cuda.CUDAGraph
    graph.capture_begin, graph.capture_end = _begin, _end
    graph.pool = lambda self: self._memfit_pool.handle
    graph.reset = lambda self: setattr(self, "_memfit_pool", None)
    graph.replay = graph.instantiate = graph.register_generator_state = lambda *args: None


def _begin(graph: Any, pool: Any = None, *args: Any, **kwargs: Any) -> None:
    notes.note(CAPTURED)
    handle = pool or torch.cuda.graph_pool_handle()
    graph._memfit_pool = _pools.setdefault(handle, _Pool(handle))
    graph._memfit_pool.placeholders.clear()


def _end(graph: Any) -> None:
    stream = torch.cuda.current_stream()
    place = (stream.device_index, stream.cuda_stream)
    segments = [found for found in torch.cuda.memory_snapshot() if (found["device"], found["stream"]) == place]
    free = [block["size"] for segment in segments for block in segment["blocks"] if block["state"] == "inactive"]
    # A smaller request would go to the pool of small blocks, whichever pool the block is in.
    sizes = sorted((size for size in free if size > 1 << 20), reverse=True)
    graph._memfit_pool.placeholders += [torch.empty(size, dtype=torch.uint8, device=stream.device) for size in sizes]
