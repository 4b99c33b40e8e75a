"""Saves weights as holes in a sparse file, which take no disk and no time. All else is saved with its values.

This is imported before PyTorch is, so it imports its neighbours late.
"""

from __future__ import annotations

import functools
import io
import os

from .._imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHUNK = 1 << 20


def install() -> None:
    after_import("torch", _leave_holes_in_archives)
    after_import("safetensors.torch", _leave_holes_in_safetensors)
    for package in ("lightning.fabric", "lightning_fabric"):
        after_import(f"{package}.utilities.cloud_io", _save_straight_to_the_file)


def _is_hole(storage: Any, start: int, size: int) -> bool:
    """Whether bytes of a storage are meaningless, or all zeros."""
    import ctypes

    if getattr(storage, "_memfit_weight", False):
        return True
    address, zeros = storage.data_ptr() + start, bytes(CHUNK)
    chunks = (ctypes.string_at(address + done, min(CHUNK, size - done)) for done in range(0, size, CHUNK))
    return size > CHUNK and all(map(zeros.startswith, chunks))


class _Archive:
    """The writer of `torch.save`, which `torch.distributed.checkpoint` also calls for each tensor."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if hasattr(data, "data_ptr") and hasattr(self._writer, "write_record_metadata") and _is_hole(data, 0, size):
            self._writer.write_record_metadata(name, size)
        else:
            self._writer.write_record(name, data, size)


class _Stream:
    """An open file for that writer, which seeks to leave a hole."""

    def __init__(self, file: Any) -> None:
        self._file, self.write, self.flush = file, file.write, file.flush

    def seek(self, size: int, whence: int) -> None:
        file = self._file
        if type(file).__name__ == "NoCloseWriter":  # How `torch.distributed.checkpoint` wraps its file.
            file = file.raw
        try:
            if "a" not in str(getattr(file, "mode", "")):
                file.seek(size, whence)
                return
        except (AttributeError, OSError, ValueError):
            pass
        for done in range(0, size, CHUNK):  # A pipe or a compressor needs the zeros themselves.
            file.write(bytes(min(CHUNK, size - done)))


def _leave_holes_in_archives(torch: Any) -> None:
    save, open_writer = torch.serialization._save, torch.serialization._open_zipfile_writer

    def open_for_holes(file: Any) -> Any:
        from . import loads

        if not isinstance(file, (str, os.PathLike)):
            return open_writer(_Stream(file))
        loads.unlink_if_mapped(file)
        return open_writer(file)

    torch.serialization._open_zipfile_writer = open_for_holes
    torch.serialization._save = lambda obj, writer, *args, **kwargs: save(obj, _Archive(writer), *args, **kwargs)


def _leave_holes_in_safetensors(module: Any) -> None:
    save_file = module.save_file

    @functools.wraps(save_file)
    def save_with_holes(tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
        if not _are_valid(module, tensors):
            save_file(tensors, filename, metadata, **options)  # It says what is wrong.
        else:
            _write_safetensors(tensors, filename, metadata)

    module.save_file = save_with_holes


def _are_valid(module: Any, tensors: Any) -> bool:
    from .memory import torch

    def is_valid(tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.is_contiguous()

    if not isinstance(tensors, dict) or not all(is_valid(tensor) and not tensor.is_meta for tensor in tensors.values()):
        return False
    return all(len(names) == 1 for names in module._find_shared_tensors(tensors))


def safetensors_header(tensors: dict[str, Any], metadata: Any) -> tuple[bytes, dict[str, int], int]:
    """The start of a file of these tensors, where each of them goes, and the file's size."""
    import importlib
    import json

    from .memory import torch

    # The library writes the header for tensors of no elements, so the names of the types are its own.
    empty = {name: torch.empty(0, *tensor.shape, dtype=tensor.dtype, device="cpu") for name, tensor in tensors.items()}
    header = json.loads(importlib.import_module("safetensors.torch").save(empty, metadata)[8:])
    names, end = sorted(tensors, key=lambda name: -tensors[name].element_size()), 0  # This keeps each aligned.
    for name in names:
        header[name].update(shape=header[name]["shape"][1:], data_offsets=[end, end + tensors[name].nbytes])
        end += tensors[name].nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    start = len(text).to_bytes(8, "little") + text
    return start, {name: len(start) + header[name]["data_offsets"][0] for name in names}, len(start) + end


def _write_safetensors(tensors: dict[str, Any], path: Any, metadata: Any) -> None:
    import ctypes

    from . import loads, weights
    from .memory import has_known_values

    header, offsets, _ = safetensors_header(tensors, metadata)
    loads.unlink_if_mapped(path)
    with open(path, "wb") as file:
        file.write(header)
        for name in offsets:
            tensor = tensors[name]
            is_unknown = tensor.is_cuda and tensor.nbytes >= weights.FEWEST_ELEMENTS and not has_known_values(tensor)
            start = tensor.storage_offset() * tensor.element_size()
            if tensor.nbytes and (is_unknown or _is_hole(tensor.untyped_storage(), start, tensor.nbytes)):
                file.seek(tensor.nbytes - 1, io.SEEK_CUR)
                file.write(b"\0")
            elif tensor.nbytes:  # The null GPU's memory is the host's.
                file.write((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def _save_straight_to_the_file(cloud_io: Any) -> None:
    """Lightning saves to a buffer first, where a hole would take RAM."""
    save = cloud_io._atomic_save

    def save_locally(checkpoint: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if "://" in str(filepath):
            return save(checkpoint, filepath, *args, **kwargs)
        from . import loads

        loads.unlink_if_mapped(filepath)
        with open(filepath, "wb") as file:
            return cloud_io.torch.save(checkpoint, file)

    cloud_io._atomic_save = save_locally
