"""Maps checkpoints instead of reading them, so that a tensor takes RAM only if the host looks at its values."""

from __future__ import annotations

import contextlib
import functools
import os
import threading

from . import deferred, host_tensors, pages
from .memory import torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A smaller open file is just read. A mapped one would fail if the script then wrote it again.
FEWEST_OPEN_BYTES = 256 << 20

_mapped_paths: set[str] = set()
# The threads that are mapping a file which a real run reads into RAM.
_readers: set[int] = set()


def install() -> None:
    """Both `torch.load` and safetensors map a file as one storage, and slice each tensor's from that."""
    load, from_file, get = torch.load, torch.UntypedStorage.from_file, torch.UntypedStorage.__getitem__

    @functools.wraps(load)
    def load_by_mapping(f: Any, *args: Any, **kwargs: Any) -> Any:
        path = _path_of(f)
        if path and kwargs.get("mmap") is None and _can_be_mapped(path):
            _readers.add(threading.get_ident())
            try:
                return load(path, *args, **{**kwargs, "mmap": True})
            finally:
                _readers.discard(threading.get_ident())
        return load(f, *args, **kwargs)

    def map_file(filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
        if shared:
            return from_file(filename, shared, nbytes)
        try:
            storage = from_file(filename, shared, nbytes)
        except RuntimeError:
            with open(filename, "rb") as file:
                storage = pages.unreserved(nbytes, file.fileno())
        storage._memfit_file = True
        _mapped_paths.add(os.path.realpath(filename))
        return storage

    def get_part(storage: Any, index: Any) -> Any:
        part = get(storage, index)
        if isinstance(index, slice) and hasattr(storage, "_memfit_file"):
            part._memfit_in_file = True
            if part.nbytes() > deferred.MOST_BYTES_AT_ONCE:
                part._memfit_mapped = True
                deferred.begin(part)
            if threading.get_ident() in _readers:
                host_tensors.count(part, part.nbytes(), host_tensors.FILES)
        return part

    torch.load = load_by_mapping
    torch.UntypedStorage.from_file = staticmethod(map_file)
    torch.UntypedStorage.__getitem__ = get_part


def _path_of(file: Any) -> Any:
    if isinstance(file, (str, os.PathLike)):
        return os.fspath(file)
    with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):
        status = os.fstat(file.fileno())
        if status.st_size >= FEWEST_OPEN_BYTES and file.tell() == 0 and isinstance(file.name, str):
            return file.name if os.path.samestat(status, os.stat(file.name)) else None
    return None


def _can_be_mapped(path: str) -> bool:
    """PyTorch's old format and TorchScript's cannot."""
    import zipfile

    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return not any(name.endswith("/constants.pkl") for name in archive.namelist())


def unlink_if_mapped(path: Any) -> None:
    """Remove a mapped file that is about to be written again, so that the tensors from it keep their values."""
    if os.path.realpath(path) in _mapped_paths:
        with contextlib.suppress(OSError):
            os.remove(os.path.realpath(path))
