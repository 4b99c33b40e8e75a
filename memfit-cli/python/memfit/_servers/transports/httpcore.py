"""httpcore/_sync/connection_pool.py and its async twin, through which httpx sends. httpx2 has httpcore2.

The pools for proxies inherit these methods, and see the real URL.
"""

from __future__ import annotations

import itertools
from typing import Any, AsyncIterator, Iterable

from .. import policy, wire
from ..messages import PEEK_BYTES, Request, Response


def patch(core: Any) -> None:
    send, send_async = core.ConnectionPool.handle_request, core.AsyncConnectionPool.handle_async_request

    def handle_request(self: Any, request: Any) -> Any:
        ours, start, rest = _described(request), [], iter(request.stream)
        for chunk in rest:
            start.append(chunk)
            if not _peek(ours, chunk):
                break
        request.stream = _Replay(start, rest)
        answer = _mocked_read(ours) if not policy.is_blocked(ours) else _mocked_write(ours, request.stream)
        if answer is None:
            return send(self, request)
        return core.Response(answer.status, headers=list(answer.headers.items()), content=answer.chunks(ours.method))

    async def handle_async_request(self: Any, request: Any) -> Any:
        ours, start, rest = _described(request), [], request.stream.__aiter__()
        async for chunk in rest:
            start.append(chunk)
            if not _peek(ours, chunk):
                break
        request.stream = _Replay(start, rest)
        answer: Response | None
        if policy.is_blocked(ours):
            ours.content().truncate(0)
            async for chunk in request.stream:
                ours.body.write(chunk)
            answer = policy.mock_write(ours)
        else:
            answer = _mocked_read(ours)
        if answer is None:
            return await send_async(self, request)
        content = _one_by_one(answer.chunks(ours.method))
        return core.Response(answer.status, headers=list(answer.headers.items()), content=content)

    core.ConnectionPool.handle_request = handle_request
    core.AsyncConnectionPool.handle_async_request = handle_async_request


def _described(request: Any) -> Request:
    url = request.url
    whole = wire.origin(url.scheme.decode(), url.host.decode(), url.port) + url.target.decode("latin-1")
    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers]
    return Request(request.method.decode(), whole, headers)


def _peek(request: Request, chunk: bytes) -> bool:
    """Adds to the start of the body, and says whether the policy wants more."""
    request.body.write(chunk[:PEEK_BYTES])
    return request.body.tell() < PEEK_BYTES


def _mocked_write(request: Request, stream: Iterable[bytes]) -> Response:
    request.content().truncate(0)
    for chunk in stream:
        for at in range(0, len(chunk), PEEK_BYTES):
            request.body.write(chunk[at : at + PEEK_BYTES])
    return policy.mock_write(request)


def _mocked_read(request: Request) -> Response | None:
    with request.body:
        return policy.mock_read(request)


class _Replay:
    """A body of which the start has been read. The pool may go through it again on another connection."""

    def __init__(self, start: list[bytes], rest: Any) -> None:
        self._start, self._rest = start, rest

    def __iter__(self) -> Any:
        return itertools.chain(self._start, self._rest)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._start:
            yield chunk
        async for chunk in self._rest:
            yield chunk


async def _one_by_one(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
