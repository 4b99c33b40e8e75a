"""The policy: a request that only reads goes out, and any other gets a mock success."""

from __future__ import annotations

from contextlib import suppress

from . import hosts, services, store, upstream, verbs
from .messages import Request, Response


def is_blocked(request: Request) -> bool:
    """Whether to keep a request from its server. The start of its body is enough to tell."""
    try:
        if services.of(request).is_read(request):
            return False
    except Exception:
        if request.method in verbs.READING_METHODS:
            return False
    return not hosts.is_allowed(request.host, request.port)


def mock_write(request: Request) -> Response:
    """The answer to a request that was blocked, once all of its body is there."""
    hosts.note_blocked(request.host, request.port)
    with request.body, suppress(Exception):
        return services.of(request).mock_write(request)
    return Response({})


def mock_read(request: Request) -> Response | None:
    """The answer to a read of something that was only mocked. With None, the request goes out."""
    with suppress(Exception):
        if not upstream.running() and store.knows(request):
            return services.of(request).mock_read(request)
    return None
