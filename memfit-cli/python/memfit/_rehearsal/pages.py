"""Host memory that takes no RAM: a page that nobody has written reads as zeros, and is not resident."""

from __future__ import annotations

import ctypes
import mmap

from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAP_FIXED, MAP_NORESERVE, PR_SET_THP_DISABLE = 0x10, 0x4000, 41
UNRESERVED = mmap.MAP_PRIVATE | MAP_NORESERVE

_libc = ctypes.CDLL(None)
_libc.madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
_libc.mmap.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


def install() -> None:
    """With huge pages, the few bytes that malloc writes in front of each tensor would take 2 MiB."""
    _libc.prctl(*map(ctypes.c_ulong, (PR_SET_THP_DISABLE, 1, 0, 0, 0)))


def zeros_like(like: Any, is_pinned: bool = False) -> Any:
    """Zeros on the host, with the shape, strides and type of `like`."""
    try:
        tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu", pin_memory=is_pinned)
    except RuntimeError:
        return view(unreserved(like.untyped_storage().nbytes()), like.dtype, 0, like.shape, like.stride())
    zero_pages(tensor.untyped_storage())
    return tensor


def unreserved(size: int, file: int = -1) -> Any:
    """A storage of zeros, or a private view of a file. Linux refuses PyTorch one that is larger than its RAM."""
    return torch.frombuffer(mmap.mmap(file, size, flags=UNRESERVED), dtype=torch.uint8).untyped_storage()


def zero_pages(storage: Any) -> None:
    """Make a storage from PyTorch's allocator all zeros, by giving its pages back."""
    address, size = storage.data_ptr(), storage.nbytes()
    start, end = _whole_pages(storage)
    if start >= end or _libc.madvise(start, end - start, mmap.MADV_DONTNEED) != 0:
        ctypes.memset(address, 0, size)
        return
    ctypes.memset(address, 0, start - address)
    ctypes.memset(end, 0, address + size - end)
    # Linux joins neighbouring blocks, and refuses to fork if one is larger than its RAM. So each GiB gets a break.
    if start >> 30 != end >> 30:
        flags = UNRESERVED | mmap.MAP_ANONYMOUS | MAP_FIXED
        _libc.mmap(start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)


def drop_file_pages(storage: Any) -> None:
    """Let go of the pages of a mapped file that have been read."""
    start, end = _whole_pages(storage)
    _libc.madvise(start, max(end - start, 0), mmap.MADV_DONTNEED)


def _whole_pages(storage: Any) -> tuple[int, int]:
    start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE


def view(storage: Any, dtype: Any, *place: Any) -> Any:
    """A tensor on a storage. `place` is its offset, shape and strides; without them it covers all."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)


def on_meta(tensor: Any) -> Any:
    """A tensor's shape, strides and type, without memory."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def is_dense(tensor: Any) -> bool:
    """Whether its elements lie side by side, in any order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def is_whole(tensor: Any) -> bool:
    """Whether it covers its storage."""
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes()) and is_dense(tensor)
