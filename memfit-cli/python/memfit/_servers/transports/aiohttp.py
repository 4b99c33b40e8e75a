"""aiohttp/connector.py, through which s3fs, gcsfs and fsspec send.

A request that is blocked gets a connection to one end of a socket pair, and the other end answers.
"""

from __future__ import annotations

import asyncio
import io
import socket
from contextlib import suppress
from typing import Any

from .. import policy, wire
from ..messages import PEEK_BYTES, Request, Response

_answering: set[asyncio.Task[None]] = set()  # The loop keeps only weak references to its tasks.


def patch(aiohttp: Any) -> None:
    connect = aiohttp.BaseConnector.connect

    async def gated_connect(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        request = Request(req.method, str(req.url), req.headers.items())
        with request.body:
            request.body.write(_start(req.body))
            is_blocked = policy.is_blocked(request)
            mocked_read = None if is_blocked else policy.mock_read(request)
        if not is_blocked and mocked_read is None:
            return await connect(self, req, *args, **kwargs)
        loop = asyncio.get_running_loop()
        theirs, ours = socket.socketpair()
        ours.setblocking(False)
        task = loop.create_task(_answer(ours, request.origin, mocked_read))
        _answering.add(task)
        task.add_done_callback(_answering.discard)
        _, protocol = await loop.create_connection(self._factory, sock=theirs)
        protocol.force_close()  # It must not go back to the pool.
        return aiohttp.connector.Connection(self, req.connection_key, protocol, loop)

    aiohttp.BaseConnector.connect = gated_connect


def _start(payload: Any) -> bytes:
    """The start of a body that is in memory. A stream cannot be read twice, and is judged without its body."""
    value = getattr(payload, "_value", payload)
    value = getattr(value, "_stream", value)  # aiobotocore wraps its bodies.
    if isinstance(value, io.BytesIO) and not value.closed:
        with value.getbuffer() as view:
            return bytes(view[:PEEK_BYTES])
    return bytes(value[:PEEK_BYTES]) if isinstance(value, (bytes, bytearray, memoryview)) else b""


async def _answer(end: socket.socket, origin: str, mocked_read: Response | None) -> None:
    loop, reader, invited = asyncio.get_running_loop(), wire.Reader(origin), False
    with end, suppress(OSError):
        while not reader.done:
            data = await loop.sock_recv(end, PEEK_BYTES)
            if not data:
                return
            reader.feed(data)
            if reader.request and reader.request.header("expect") and not invited:
                invited = True
                await loop.sock_sendall(end, b"HTTP/1.1 100 Continue\r\n\r\n")
        assert reader.request is not None
        for chunk in wire.serialize(mocked_read or policy.mock_write(reader.request), reader.request.method):
            await loop.sock_sendall(end, chunk)
