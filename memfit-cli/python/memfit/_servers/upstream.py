"""Asks the real server a question, for an answer that mixes what is there with what was mocked."""

from __future__ import annotations

import os
import sys
import threading

from .messages import Request, Response

TIMEOUT_SECONDS = 30
_thread = threading.local()


def running() -> bool:
    return getattr(_thread, "running", False)


def repeat(request: Request, method: str | None = None) -> Response:
    """Sends a request that only reads as it is, so that its signature still holds."""
    body = request.start() or None
    return _send(method or request.method, request.url, request.headers, body)


def get(request: Request, path: str) -> Response:
    """Reads another path of the same server, with the same credentials."""
    headers = {name: value for name, value in request.headers.items() if name in ("authorization", "user-agent")}
    return _send("GET", request.origin + path, headers, None)


def _send(method: str, url: str, headers: dict[str, str], body: bytes | None) -> Response:
    import ssl
    import urllib.request

    # This opener follows no redirect, and raises for no status.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if url.startswith("https:"):
        context = ssl.create_default_context()
        for bundle in _bundles():
            context.load_verify_locations(bundle)
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
    dropped = ("accept-encoding", "transfer-encoding", "proxy-authorization")
    headers = {name: value for name, value in headers.items() if name not in dropped}
    _thread.running = True
    try:
        with opener.open(urllib.request.Request(url, body, headers, method=method), timeout=TIMEOUT_SECONDS) as real:
            kept = {name: value for name, value in real.headers.items() if name.lower() not in (*dropped, "connection")}
            return Response(real.read(), real.status, kept)
    finally:
        _thread.running = False


def _bundles() -> list[str]:
    """The certificates that the job's clients trust, beyond the system's."""
    named = [os.environ.get(name, "") for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")]
    if "certifi" in sys.modules:
        named.append(sys.modules["certifi"].where())
    return [path for path in named if os.path.isfile(path)]
