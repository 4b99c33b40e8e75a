"""Clients with a switch of their own: to Python's HTTP, or to a mode that writes nothing."""

from __future__ import annotations

import base64
import functools
import json
import os
from contextlib import suppress
from typing import Any, Callable

from .. import hosts


def boto3_without_crt(transfer: Any) -> None:
    """boto3/s3/transfer.py picks the native awscrt on the large GPU instances."""
    transfer._should_use_crt = lambda config: False


def gcsfs_without_grpc(core: Any) -> None:
    """gcsfs/__init__.py reads this right after it has imported its core."""
    os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"


def neptune(containers: Any) -> None:
    """Its client is built from a schema that the server sends, so no answer can be made up."""

    def mode(kind: str, given: dict[str, Any]) -> str | None:
        if (given.get("mode") or os.environ.get("NEPTUNE_MODE")) in ("offline", "debug", "read-only"):
            return None
        # A debug run lives in memory, where it can be read back.
        return "read-only" if given.get("with_id") or kind == "Project" else "debug"

    for kind in ("Run", "Model", "ModelVersion", "Project"):
        if container := getattr(containers, kind, None):
            container.__init__ = _in_mode(container.__init__, functools.partial(mode, kind), _neptune_url)


def neptune_scale(module: Any) -> None:
    """It waits until the server confirms each operation."""
    module.Run.__init__ = _in_mode(module.Run.__init__, lambda given: "disabled", _neptune_url)


def swanlab(module: Any) -> None:
    def mode(given: dict[str, Any]) -> str:
        return "disabled"

    def url(given: dict[str, Any]) -> str:
        return os.environ.get("SWANLAB_API_HOST") or "https://api.swanlab.cn"

    module.init = _in_mode(module.init, mode, url)


def _in_mode(
    start: Callable[..., Any], mode: Callable[[dict[str, Any]], str | None], url: Callable[[dict[str, Any]], str]
) -> Callable[..., Any]:
    @functools.wraps(start)
    def start_in_mode(*args: Any, **given: Any) -> Any:
        if (harmless := mode(given)) and not hosts.is_allowed_url(url(given)):
            if given.get("mode") not in ("offline", "disabled", "local"):
                hosts.note_blocked_url(url(given))
            given["mode"] = harmless
        return start(*args, **given)

    return start_in_mode


def _neptune_url(given: dict[str, Any]) -> str:
    """The token is JSON in base64, and names the server."""
    with suppress(Exception):
        token = json.loads(base64.b64decode(given.get("api_token") or os.environ["NEPTUNE_API_TOKEN"]))
        return str(token.get("api_url") or token["api_address"])
    return "https://app.neptune.ai"
