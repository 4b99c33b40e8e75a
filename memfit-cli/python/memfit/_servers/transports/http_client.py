"""Lib/http/client.py, through which urllib, urllib3, requests, botocore and httplib2 send.

Its subclasses override most methods, but all write to `sock`. So a gate stands in for the socket
from the end of the headers until the policy has decided.
"""

from __future__ import annotations

import io
from typing import Any, Iterator

from .. import policy, wire
from ..messages import PEEK_BYTES, Response


def patch(client: Any) -> None:
    base = client.HTTPConnection
    endheaders, getresponse, send = base.endheaders, base.getresponse, base.send

    def gated_endheaders(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.sock = _Gate(self, send)
        if hasattr(self, "_expect_header_set"):
            self._expect_header_set = False  # botocore/awsrequest.py would wait on the socket for "100 Continue".
        return endheaders(self, *args, **kwargs)

    def gated_getresponse(self: Any, *args: Any, **kwargs: Any) -> Any:
        gate = self.sock
        if not isinstance(gate, _Gate) or not gate.is_blocked():
            return getresponse(self, *args, **kwargs)
        # If this raises, the gate stays: urllib3 1 first calls it with an argument that only Python 2 takes.
        response = getresponse(self, *args, **kwargs)
        if self.sock is gate:
            self.sock = gate.real  # The server saw nothing, so the connection can be used again.
        return response

    base.endheaders, base.getresponse = gated_endheaders, gated_getresponse


class _Gate:
    def __init__(self, connection: Any, send: Any) -> None:
        self.real: Any = connection.sock.real if isinstance(connection.sock, _Gate) else connection.sock
        self._connection, self._send = connection, send
        tunneled = getattr(connection, "_tunnel_host", None)
        host, port = (tunneled, connection._tunnel_port) if tunneled else (connection.host, connection.port)
        self._reader = wire.Reader(wire.origin("https" if connection.default_port == 443 else "http", host, port))
        self._unsent = bytearray()
        self._is_blocked: bool | None = None
        self._mocked_read: Response | None = None

    def sendall(self, data: Any) -> None:
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        for at in range(0, len(view), PEEK_BYTES):  # In pieces, so that a large body is never copied whole.
            if self._is_blocked is False:
                self._send(self._connection, view[at:])
                return
            piece = bytes(view[at : at + PEEK_BYTES])
            self._reader.feed(piece)
            if self._is_blocked is None:
                self._unsent += piece
                if self._reader.done or len(self._unsent) > PEEK_BYTES:
                    self.is_blocked()

    def is_blocked(self) -> bool:
        """Decides once. A request that may go out gets its socket back, and what it wrote so far is sent."""
        if self._is_blocked is None:
            request = self._reader.request
            self._is_blocked = request is not None and policy.is_blocked(request)
            if request is not None and not self._is_blocked:
                self._mocked_read = policy.mock_read(request) if self._reader.done else None
                self._is_blocked = self._mocked_read is not None
                request.body.close()
            if not self._is_blocked:
                self._connection.sock = self.real
                self._send(self._connection, bytes(self._unsent))
        return self._is_blocked

    def makefile(self, *args: Any, **kwargs: Any) -> io.BufferedReader:
        request = self._reader.request
        assert request is not None
        return io.BufferedReader(
            _Stream(wire.serialize(self._mocked_read or policy.mock_write(request), request.method))
        )

    def settimeout(self, seconds: float | None) -> None:
        if self.real is not None:
            self.real.settimeout(seconds)

    def close(self) -> None:
        if self.real is not None:
            self.real.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("send"):
            raise AttributeError(name)
        return getattr(self.real, name)


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._current.readinto(buffer):
            return count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)
