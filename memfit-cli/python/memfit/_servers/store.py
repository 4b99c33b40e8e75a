"""What was mocked, kept on disk so that every process of the job can read it back."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from typing import Any, Iterable

from .messages import Piece, Request, Response


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:40]


JOB_ID = _digest(os.environ.get("MEMFIT_EVENTS", ""))
# memfit removes its scratch folder when the trial ends.
_ROOT = os.path.join(os.environ.get("MEMFIT_SCRATCH") or tempfile.gettempdir(), f"pretended-{JOB_ID}")


def new_id() -> str:
    return os.urandom(16).hex()  # The job's own random numbers must not move.


def folder(*names: str) -> str:
    path = os.path.join(_ROOT, *names)
    os.makedirs(_ROOT, mode=0o700, exist_ok=True)
    os.makedirs(path, exist_ok=True)
    return path


def knows(request: Request) -> bool:
    """Whether anything was mocked on this request's server."""
    return os.path.isdir(os.path.join(_ROOT, _digest(request.origin)))


class Table:
    """JSON values by name, for one kind of thing on one server."""

    def __init__(self, request: Request, kind: str) -> None:
        self._names = _digest(request.origin), _digest(kind)
        self._folder = os.path.join(_ROOT, *self._names)

    def put(self, name: str, value: Any) -> Any:
        draft = os.path.join(folder("drafts"), new_id())
        with open(draft, "w") as file:
            json.dump([name, value], file)
        os.replace(draft, os.path.join(folder(*self._names), _digest(name)))
        return value

    def get(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return self._read(_digest(name))[1]

    def items(self) -> list[tuple[str, Any]]:
        files = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return sorted((self._read(file) for file in files), key=lambda item: item[0])

    def _read(self, file_name: str) -> tuple[str, Any]:
        with open(os.path.join(self._folder, file_name)) as file:
            name, value = json.load(file)
        return name, value


def keep(content: Iterable[bytes]) -> dict[str, Any]:
    """Stores a file's content under its SHA-256, and describes it."""
    draft, digest, size = os.path.join(folder("drafts"), new_id()), hashlib.sha256(), 0
    with open(draft, "wb") as file:
        for block in content:
            digest.update(block)
            size += file.write(block)
    os.replace(draft, os.path.join(folder("blobs"), digest.hexdigest()))
    return {"sha256": digest.hexdigest(), "size": size}


def path_of(sha256: str) -> str:
    return os.path.join(_ROOT, "blobs", os.path.basename(sha256))


def content_of(blob: dict[str, Any]) -> Piece:
    return Piece(path_of(blob["sha256"]), 0, blob["size"])


def serve(request: Request, blob: dict[str, Any], headers: dict[str, str]) -> Response:
    """Answers with stored content, or with the range of it that was asked for."""
    size, wanted = blob["size"], re.fullmatch(r"bytes=(\d*)-(\d*)", request.header("range"))
    if not wanted or not size:
        return Response(content_of(blob), headers=headers)
    first, last = wanted.groups()
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= size:
        return Response(status=416)
    headers = {**headers, "content-range": f"bytes {start}-{end - 1}/{size}"}
    return Response(Piece(path_of(blob["sha256"]), start, end - start), 206, headers)
