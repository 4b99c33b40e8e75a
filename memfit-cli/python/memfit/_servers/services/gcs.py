"""The JSON API of Google Cloud Storage, as google-cloud-storage and gcsfs use it."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import quote, unquote

from .. import store, upstream, verbs
from ..messages import Request, Response, blocks
from . import objects

_PATH = re.compile(r"/storage/v1(?:/b(?:/(?P<bucket>[^/]+)(?P<objects>/o(?:/(?P<key>[^/]+))?)?(?P<rest>/.*)?)?)?/?$")
_DATE = "2000-01-01T00:00:00.000Z"


def claims(request: Request) -> bool:
    return bool(_PATH.search(request.path))


def is_read(request: Request) -> bool:
    if request.path.endswith("/batch/storage/v1"):
        calls = _calls(request)
        return bool(calls) and all(method == "GET" for method, _ in calls)
    return request.method in verbs.READING_METHODS


def mock_write(request: Request) -> Response:
    if request.path.endswith("/batch/storage/v1"):
        return _batch(request)
    bucket, key, rest = _names(request.path)
    table = objects.table(request)
    if request.method == "DELETE":
        if key and not rest:
            objects.delete(request, f"/{bucket}/{key}")
        return Response(status=204)
    if "upload_id" in request.query:
        return _resume(request, bucket)
    if "uploadType" in request.query:
        return _upload(request, bucket)
    if not bucket:
        return Response(store.Table(request, "buckets").put(request.fields["name"], request.fields))
    if not key:
        return Response({"name": bucket, **request.fields})
    record = table.get(f"/{bucket}/{key}")
    if copy := re.fullmatch(r"/(rewriteTo|copyTo|moveTo)(?:/b/([^/]+))?/o/(.+)", rest):
        if copy[1] == "moveTo":
            objects.delete(request, f"/{bucket}/{key}")
        made = _put(request, unquote(copy[2] or bucket), unquote(copy[3]), objects.copy_of(record))
        done = {"done": True, "totalBytesRewritten": made["size"], "objectSize": made["size"], "resource": made}
        return Response(done if copy[1] == "rewriteTo" else made)
    if rest == "/compose":
        parts = [objects.copy_of(table.get(f"/{bucket}/{part['name']}")) for part in request.fields["sourceObjects"]]
        whole = objects.joined(parts, hollow=any(part.get("hollow") for part in parts))
        return Response(_put(request, bucket, key, whole))
    return Response({**_resource(request, bucket, key, objects.copy_of(record)), **request.fields})


def mock_read(request: Request) -> Response | None:
    bucket, key, rest = _names(request.path)
    if rest:
        return None
    if not key and request.path.rstrip("/").endswith(f"/{bucket}/o"):
        return _list(request, bucket)
    if not key:
        made = store.Table(request, "buckets").get(bucket)
        return Response(made) if made else None
    if objects.is_deleted(request, f"/{bucket}/{key}"):
        return Response({"error": {"code": 404, "message": "No such object"}}, 404)
    record = objects.table(request).get(f"/{bucket}/{key}")
    if record and request.query.get("alt") != "media":
        return Response(_resource(request, bucket, key, record))
    return store.serve(request, record, objects.headers(record)) if record and not record.get("hollow") else None


def _names(path: str) -> tuple[str, str, str]:
    found = _PATH.search(path)
    assert found
    return unquote(found["bucket"] or ""), unquote(found["key"] or ""), (found["rest"] or "").rstrip("/")


def _upload(request: Request, bucket: str) -> Response:
    kind, body = request.query["uploadType"], request.content()
    if kind == "resumable":
        upload = store.new_id()
        store.Table(request, "uploads").put(upload, {"name": request.query.get("name"), **request.fields})
        return Response(headers={"location": f"{request.origin}{request.path}?uploadType=resumable&upload_id={upload}"})
    if kind != "multipart":
        return Response(_put(request, bucket, request.query["name"], objects.keep(blocks(body))))
    # The body is a part with JSON and a part with the content. gcsfs ends its lines with a bare \n.
    head = re.match(rb"\s*(--\S+)(\r?\n).*?\2\2(.*?)\2\1\2.*?\2\2", request.start(), re.DOTALL)
    assert head
    size = body.tell() - head.end() - len(head[2] + head[1] + b"--")
    body.seek(head.end())
    fields = {"name": request.query.get("name"), **json.loads(head[3])}
    return Response(_put(request, bucket, fields["name"], objects.keep(blocks(body, size), fields=fields)))


def _resume(request: Request, bucket: str) -> Response:
    upload = request.query["upload_id"]
    parts = store.Table(request, f"parts of {upload}")
    span = re.fullmatch(r"bytes (?:(\d+)--?\d+|\*)/(\d+|\*)", request.header("content-range"))
    if not span or span[1]:
        parts.put(f"{int(span[1]) if span else 0:020}", store.keep(blocks(request.content())))
    pieces = [part for _, part in parts.items()]
    size = sum(part["size"] for part in pieces)
    if span and span[2] != str(size):
        return Response(status=308, headers={"range": f"bytes=0-{size - 1}"} if size else {})
    fields = store.Table(request, "uploads").get(upload)
    return Response(_put(request, bucket, fields["name"], objects.joined(pieces, fields=fields)))


def _put(request: Request, bucket: str, key: str, record: dict[str, Any]) -> dict[str, Any]:
    return _resource(request, bucket, key, objects.table(request).put(f"/{bucket}/{key}", record))


def _resource(request: Request, bucket: str, key: str, record: dict[str, Any]) -> dict[str, Any]:
    return {
        **record.get("fields", {}),
        **{"md5Hash" if name == "md5" else name: value for name, value in record["sums"].items()},
        "kind": "storage#object",
        "bucket": bucket,
        "name": key,
        "size": str(record["size"]),
        "etag": record["etag"],
        "generation": "1",
        "metageneration": "1",
        "timeCreated": _DATE,
        "updated": _DATE,
        "mediaLink": f"{request.origin}/download/storage/v1/b/{bucket}/o/{quote(key, safe='')}?alt=media",
    }


def _list(request: Request, bucket: str) -> Response | None:
    keys, folders = objects.listing(request, f"/{bucket}")
    if not keys and not folders and not store.Table(request, "buckets").get(bucket):
        return None
    real = upstream.repeat(request)
    if real.status not in (200, 404):
        return real
    page: Any = json.loads(real.body) if real.status == 200 else {"kind": "storage#objects"}
    page["items"] = [item for item in page.get("items", []) if item["name"] not in keys]
    if "pageToken" not in request.query:
        page["items"] += [_resource(request, bucket, key, record) for key, record in keys.items() if record]
        page["prefixes"] = sorted({*page.get("prefixes", []), *folders})
    return Response(page)


def _calls(request: Request) -> list[tuple[str, str]]:
    return re.findall(r"^([A-Z]+) (\S+) HTTP/1\.1", request.start().decode(errors="replace"), re.MULTILINE)


def _batch(request: Request) -> Response:
    parts = []
    for number, (method, url) in enumerate(_calls(request), 1):
        bucket, key, _ = _names(url.partition("?")[0])
        if method == "DELETE":
            objects.delete(request, f"/{bucket}/{key}")
        head = f"Content-Type: application/http\r\nContent-ID: <response-memfit+{number}>"
        parts.append(f"--memfit\r\n{head}\r\n\r\nHTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{{}}\r\n")
    return Response("".join(parts) + "--memfit--\r\n", headers={"content-type": "multipart/mixed; boundary=memfit"})
