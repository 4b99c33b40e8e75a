"""A request and a mock answer, in a form that no HTTP client owns."""

from __future__ import annotations

import io
import json
import tempfile
from functools import cached_property
from typing import IO, Any, Iterable, Iterator
from urllib.parse import parse_qsl, unquote, urlsplit

PEEK_BYTES = 1 << 20  # The policy sees this much of a body. The rest goes to disk, since host memory is being measured.


class Request:
    def __init__(self, method: str, url: str, headers: Iterable[tuple[str, str]]) -> None:
        parts = urlsplit(url)
        self.method, self.url = method.upper(), url
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if parts.scheme == "https" else 80)
        address = parts.netloc.rpartition("@")[2]
        if address.endswith(":443" if parts.scheme == "https" else ":80"):
            address = address.rpartition(":")[0]
        self.origin = f"{parts.scheme}://{address}"
        self.path = parts.path or "/"  # Still quoted, so a slash in a name does not look like a separator.
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.headers = {name.lower(): value for name, value in headers}
        self.body: IO[bytes] = tempfile.SpooledTemporaryFile(2 * PEEK_BYTES)  # type: ignore[assignment,unused-ignore]

    def header(self, name: str) -> str:
        return self.headers.get(name, "")

    @property
    def segments(self) -> list[str]:
        return [unquote(segment) for segment in self.path.split("/") if segment]

    def start(self, size: int = PEEK_BYTES) -> bytes:
        """The first bytes of the body. More can still be written after them."""
        self.body.seek(0)
        data = self.body.read(size)
        self.body.seek(0, io.SEEK_END)
        return data

    def content(self) -> IO[bytes]:
        self.body.seek(0)
        return self.body

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The body as a JSON object or a form. It is empty for any other body."""
        text = self.start().decode(errors="replace")
        try:
            value = json.loads(text)
        except ValueError:
            value = dict(parse_qsl(text)) if "x-www-form-urlencoded" in self.header("content-type") else {}
        return value if isinstance(value, dict) else {}


class Response:
    """`body` is bytes, text, a piece of a file, or a value to send as JSON."""

    def __init__(self, body: Any = b"", status: int = 200, headers: dict[str, str] | None = None) -> None:
        self.status, self.headers = status, {name.lower(): value for name, value in (headers or {}).items()}
        if isinstance(body, (dict, list)):
            body = json.dumps(body)
            self.headers["content-type"] = "application/json"
        self.body: Any = body.encode() if isinstance(body, str) else body
        self.headers["content-length"] = str(len(self.body))

    def chunks(self, method: str) -> Iterator[bytes]:
        if method != "HEAD":
            yield from [self.body] if isinstance(self.body, bytes) else self.body


class Piece:
    """Some bytes of a file, read as they are needed."""

    def __init__(self, path: str, start: int, size: int) -> None:
        self._path, self._start, self._size = path, start, size

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        with open(self._path, "rb") as file:
            file.seek(self._start)
            yield from blocks(file, self._size)


def blocks(file: IO[bytes], size: int = 1 << 62) -> Iterator[bytes]:
    while size > 0 and (block := file.read(min(size, PEEK_BYTES))):
        size -= len(block)
        yield block
