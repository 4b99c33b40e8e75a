"""aiohttp/connector.py, through which s3fs, gcsfs and fsspec send.

A request that is held back gets a connection to one end of a socket pair, and the other end answers.
"""

from __future__ import annotations

import asyncio
import io
import socket
from contextlib import suppress
from typing import Any

from .. import rule
from ..messages import PEEK_BYTES, Answer, Request
from . import wire

_answering: set[asyncio.Task[None]] = set()  # The loop keeps only weak references to its tasks.


def patch(aiohttp: Any) -> None:
    connect = aiohttp.BaseConnector.connect

    async def gated_connect(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        request = Request(req.method, str(req.url), req.headers.items())
        with request.body:
            request.body.write(_start(req.body))
            held = rule.holds(request)
            recalled = None if held else rule.recall(request)
        if not held and recalled is None:
            return await connect(self, req, *args, **kwargs)
        loop = asyncio.get_running_loop()
        theirs, ours = socket.socketpair()
        ours.setblocking(False)
        task = loop.create_task(_answer(ours, request.origin, recalled))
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


async def _answer(end: socket.socket, origin: str, recalled: Answer | None) -> None:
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
        for chunk in wire.written(recalled or rule.pretend(reader.request), reader.request.method):
            await loop.sock_sendall(end, chunk)
