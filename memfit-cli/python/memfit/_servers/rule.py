"""The one rule: a request that only asks goes out, and any other gets a made-up success."""

from __future__ import annotations

from contextlib import suppress

from . import hosts, probe, services, store, verbs
from .messages import Answer, Request


def holds(request: Request) -> bool:
    """Whether to keep a request from its server. The start of its body is enough to tell."""
    try:
        if services.of(request).asks(request):
            return False
    except Exception:
        if request.method in verbs.READING_METHODS:
            return False
    return not hosts.is_open(request.host, request.port)


def pretend(request: Request) -> Answer:
    """The answer to a request that was held back, once all of its body is there."""
    hosts.tell(request.host, request.port)
    with request.body, suppress(Exception):
        return services.of(request).pretend(request)
    return Answer({})


def recall(request: Request) -> Answer | None:
    """The answer to a read of something that was only pretended. With None, the request goes out."""
    with suppress(Exception):
        if not probe.running() and store.knows(request):
            return services.of(request).recall(request)
    return None
