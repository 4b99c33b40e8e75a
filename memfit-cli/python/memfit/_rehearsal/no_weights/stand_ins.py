"""Checkpoints that hold no values: sparse files in the rehearsal's own folder, which memfit removes."""

from __future__ import annotations

import contextlib
import os

from .. import notes, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
# What a clone without Git LFS has in place of a large file.
POINTER = b"version https://git-lfs"


def folder(*names: str) -> str:
    path = os.path.join(settings.FOLDER, "stand-ins", *names)
    os.makedirs(path, exist_ok=True)
    return path


def announce(model: object) -> None:
    notes.note("No weights were downloaded for {}. A rehearsal needs only their shapes.", str(model))


def is_on_disk(path: Any) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(POINTER)) != POINTER
    except OSError:
        return os.path.exists(path)  # The library will say why it cannot be read.


@contextlib.contextmanager
def creating(path: str) -> Iterator[str]:
    """Gives a name to write to. Other threads and processes see the file whole or not at all."""
    import tempfile

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as drafts:
        draft = os.path.join(drafts, "draft")
        yield draft
        os.replace(draft, path)


def write_sparse(path: str, size: int, pieces: dict[int, bytes]) -> None:
    """A file of zeros, but for some pieces by their offsets."""
    with creating(path) as draft, open(draft, "wb") as file:
        for offset, piece in pieces.items():
            file.seek(offset)
            file.write(piece)
        file.truncate(size)
