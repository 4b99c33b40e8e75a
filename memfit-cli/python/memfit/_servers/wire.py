"""HTTP/1.1 as bytes: reads a request as a client writes it, and writes an answer."""

from __future__ import annotations

from http import HTTPStatus
from typing import Iterator

from .messages import Request, Response


class Dechunker:
    """Decodes a chunked body as it arrives. S3's aws-chunked has the same form."""

    def __init__(self) -> None:
        self.done = False
        self._pending, self._left, self._in_trailer = b"", 0, False

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._pending = self._pending + data, b""
        while data and not self.done:
            if self._left:
                block, data = data[: self._left], data[self._left :]
                self._left -= len(block)
                yield block
                continue
            line, ended, data = data.partition(b"\r\n")
            if not ended:
                self._pending = line
            elif self._in_trailer:
                self.done = not line
            elif line:
                self._left = int(line.partition(b";")[0], 16)
                self._in_trailer = not self._left


class Reader:
    """`request` is there once the head has arrived, and its body grows from then on."""

    def __init__(self, origin: str) -> None:
        self.request: Request | None = None
        self._origin, self._head = origin, b""
        self._chunks: Dechunker | None = None
        self._left = 0

    @property
    def done(self) -> bool:
        return self.request is not None and (self._chunks.done if self._chunks else self._left <= 0)

    def feed(self, data: bytes) -> None:
        if self.request is None:
            self._head += data
            head, ended, data = self._head.partition(b"\r\n\r\n")
            if not ended:
                return
            self.request = self._parse(head.decode("latin-1"))
        self._left -= len(data)
        for block in self._chunks.feed(data) if self._chunks else [data]:
            self.request.body.write(block)

    def _parse(self, head: str) -> Request:
        first, *lines = head.split("\r\n")
        method, target, _ = first.split(" ", 2)
        headers = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
        # A request to a proxy names the whole URL.
        is_whole = target.startswith(("http://", "https://"))
        request = Request(method, target if is_whole else self._origin + target * target.startswith("/"), headers)
        self._chunks = Dechunker() if "chunked" in request.header("transfer-encoding").lower() else None
        self._left = int(request.header("content-length") or 0)
        return request


def origin(scheme: str, host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return f"{scheme}://{name}:{port}" if port else f"{scheme}://{name}"


def serialize(answer: Response, method: str) -> Iterator[bytes]:
    reason = next((status.phrase for status in HTTPStatus if status == answer.status), "")
    lines = [f"HTTP/1.1 {answer.status} {reason}", *(f"{name}: {value}" for name, value in answer.headers.items())]
    yield "\r\n".join([*lines, "", ""]).encode("latin-1")
    yield from answer.chunks(method)
