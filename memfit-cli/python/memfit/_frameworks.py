"""Ask the frameworks that the job has started about their GPU allocators.

Nothing here imports a framework or starts a device: either would cost the job time and memory.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    # For one card: the allocated peak, the reserved peak, and what is reserved now.
    CardStats = tuple[int | None, int | None, int | None]

PACKAGES = frozenset({"torch", "tensorflow", "jax"})
FIELDS = ("gpu_peak_bytes", "gpu_reserved_peak_bytes", "gpu_reserved_bytes")
# The functions of `torch._C` that reset the peaks.
TORCH_PEAK_RESETS = ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")


def started_cuda() -> Any:
    """`torch.cuda` if this process has started it, and otherwise None."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if getattr(cuda, "is_initialized", bool)() else None


def _torch() -> Iterator[CardStats]:
    cuda = started_cuda()
    for device in range(cuda.device_count() if cuda else 0):
        stats = cuda.memory_stats_as_nested_dict(device)
        reserved = stats["reserved_bytes"]["all"]
        yield stats["allocated_bytes"]["all"]["peak"], reserved["peak"], reserved["current"]


def _tensorflow() -> Iterator[CardStats]:
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module else None
    if context is not None and context._initialized:
        for device in context.list_logical_devices("GPU"):
            yield context.get_memory_info(device.name)["peak"], None, None


def _jax() -> Iterator[CardStats]:
    bridge = sys.modules.get("jax._src.xla_bridge")
    for platform, backend in list(bridge._backends.items()) if bridge else []:
        for device in backend.local_devices() if platform != "cpu" else []:
            stats = device.memory_stats() or {}
            yield stats.get("peak_bytes_in_use"), stats.get("peak_pool_bytes"), stats.get("pool_bytes")


READERS: tuple[Callable[[], Iterator[CardStats]], ...] = (_torch, _tensorflow, _jax)


def memory_stats() -> dict[str, int]:
    """Each figure's highest value on any card, by its name in an event, and the number of cards in use."""
    found: dict[str, int] = {}
    for reader in READERS:
        try:
            cards = list(reader())
        except Exception:  # Half imported, or a release that keeps these elsewhere.
            continue
        for card in cards:
            for field, value in zip(FIELDS, card):
                if value is not None:
                    found[field] = max(found.get(field, 0), int(value))
        used = sum(bool(allocated) for allocated, _, _ in cards)
        if used:
            rank = os.environ.get("LOCAL_RANK", "")
            # Each rank before this one has a card too.
            found["gpus"] = max(found.get("gpus", 0), used, int(rank) + 1 if rank.isdecimal() else 0)
    return found


def reset_peaks() -> None:
    """Only PyTorch's can be, without starting a device."""
    cuda = started_cuda()
    for device in range(cuda.device_count() if cuda else 0):
        if cuda.max_memory_reserved(device):
            cuda.reset_peak_memory_stats(device)
