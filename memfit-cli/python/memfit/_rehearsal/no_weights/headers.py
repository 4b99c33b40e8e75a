"""Copies a checkpoint on a server without its values, by reading only the parts that describe its tensors."""

from __future__ import annotations

import collections
import io
import json
import math
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Callable

from .. import pages
from ..memory import torch
from . import stand_ins

# Gives the bytes from a start up to an end.
Fetch = Callable[[int, int], bytes]

BLOCK = 1 << 16
# As in safetensors' `tensor.rs`.
LARGEST_HEADER = 100_000_000
# Integer tensors up to this size are fetched. They are indices or shapes, or the JSON of bitsandbytes' `QuantState`.
MOST_INTEGERS = 1024
# So are a few floats, which may be a flag or a scale.
MOST_FLOATS = 4
# Two of them with fewer bytes in between are fetched together.
MOST_GAP = 4096
THREADS = 8


def copy(fetch: Fetch, size: int, path: str) -> None:
    file = io.BufferedReader(_RemoteFile(fetch, size), BLOCK)
    if path.endswith(".safetensors"):
        stand_ins.write_sparse(path, size, _pieces_of_safetensors(file, fetch))
    else:
        with stand_ins.creating(path) as draft:
            torch.save(_unpickle(file), draft)


class _RemoteFile(io.RawIOBase):
    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._fetch(self._position, end) if self._position < end else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _pieces_of_safetensors(file: IO[bytes], fetch: Fetch) -> dict[int, bytes]:
    prefix = file.read(8)
    length = int.from_bytes(prefix, "little")
    if length > LARGEST_HEADER:
        raise ValueError(f"its header claims {length:,} bytes")
    header = file.read(length)
    entries = [entry for name, entry in json.loads(header).items() if name != "__metadata__"]
    spans: list[list[int]] = []
    for entry in sorted(entries, key=lambda entry: entry["data_offsets"]):
        if 0 < math.prod(entry["shape"]) <= (MOST_FLOATS if entry["dtype"].startswith(("F", "BF")) else MOST_INTEGERS):
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            if spans and start - spans[-1][1] < MOST_GAP:
                spans[-1][1] = end
            else:
                spans.append([start, end])
    with ThreadPoolExecutor(THREADS) as pool:
        return {0: prefix + header, **dict(pool.map(lambda span: (span[0], fetch(*span)), spans))}


def _unpickle(file: IO[bytes]) -> Any:
    """Either format of `torch/serialization.py`."""
    is_archive = file.read(2) == b"PK"
    file.seek(0)
    if is_archive:
        archive = zipfile.ZipFile(file)
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        return _Unpickler(io.BytesIO(archive.read(name))).load()
    magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != torch.serialization.MAGIC_NUMBER:
        raise ValueError("it is not a PyTorch checkpoint")
    return _Unpickler(file).load()


class _Unpickler(pickle.Unpickler):
    """Builds tensors of untouched pages, and runs none of the file's code."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages: dict[str, Any] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name).dtype
        known = {
            "collections.OrderedDict": collections.OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda storage, *place: pages.view(*storage, *place[:3]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }.get(f"{module}.{name}")
        if known is None:
            raise ValueError(f"it holds a {module}.{name}")
        return known

    def persistent_load(self, identity: Any) -> Any:
        _, dtype, key, _device, elements = identity[:5]
        if key not in self._storages:
            self._storages[key] = pages.unreserved(max(elements, 1) * dtype.itemsize)
            self._storages[key]._memfit_weight = True  # So it is saved as a hole.
        return self._storages[key], dtype
