"""Any other server. A file that is PUT can be read back from the same URL."""

from __future__ import annotations

import re
from typing import Any

from .. import store, verbs
from ..messages import Request, Response, blocks

# GraphQL gives each mutation's result the shape that it asks for. These fields need a value of their type.
_GRAPHQL_VALUES = {"id": "memfit", "name": "memfit", "success": True}


def claims(request: Request) -> bool:
    return True


is_read = verbs.is_read


def mock_write(request: Request) -> Response:
    if verbs.is_graphql(request):
        return Response({"data": graphql_result(request.fields["query"])})
    if "x-ms-version" in request.headers:  # Azure's clients accept one status for each operation.
        sets = request.query.get("comp") in ("metadata", "properties", "tier")
        return Response(status=202 if request.method == "DELETE" else 200 if sets else 201)
    if request.method == "PUT" and "json" not in request.header("content-type"):
        store.Table(request, "puts").put(request.path, store.keep(blocks(request.content())))
    if request.path.endswith("/api/upload"):  # trackio/remote_client.py
        return Response({"paths": ["memfit"]})
    return Response({})


def mock_read(request: Request) -> Response | None:
    blob = request.method in ("GET", "HEAD") and store.Table(request, "puts").get(request.path)
    return store.serve(request, blob, {}) if blob else None


def graphql_result(document: str) -> dict[str, Any]:
    """The fields that a mutation selects, nested as it nests them."""
    text, count = verbs.bare_graphql(document), 1
    while count:
        text, count = re.subn(r"\([^()]*\)", "", text)
    text = re.sub(r"@\w+|:\s*\w+", "", re.split(r"(?:^|\})[\s,]*mutation\b[^{]*\{", text, maxsplit=1)[-1])
    levels: list[dict[str, Any]] = [{}]
    result, last = levels[0], ""
    for token in re.findall(r"\.\.\.\s*(?:on\s+)?\w*|\w+|[{}]", text):
        if token == "}":
            levels.pop()
            if not levels:
                break
        elif token == "{":
            inner = levels[-1] if last.startswith(".") else {}
            if not last.startswith("."):
                levels[-1][last] = inner
            levels.append(inner)
        elif not token.startswith("."):
            levels[-1][token] = _GRAPHQL_VALUES.get(token)
        last = token
    return result
