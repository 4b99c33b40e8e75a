"""S3's REST API, which GCS also has as its XML API."""

from __future__ import annotations

import html
import re
from typing import Any, Iterator
from urllib.parse import quote, unquote

from .. import store, upstream, verbs
from ..messages import Request, Response, blocks
from ..wire import Dechunker
from . import objects

_DATE = "<LastModified>2000-01-01T00:00:00.000Z</LastModified>"
# Any other parameter names a part of an object or bucket, such as its tags.
_PLAIN = re.compile(r"x-.*|response-.*|awsaccesskeyid|googleaccessid|signature|expires", re.IGNORECASE)


def claims(request: Request) -> bool:
    is_signed = re.search(r"/s3[\w-]*/aws4_request|^AWS \S+:", request.header("authorization"))
    is_presigned = "/s3/" in request.query.get("X-Amz-Credential", "") or "AWSAccessKeyId" in request.query
    is_named = request.query.keys() & {"uploads", "uploadId", "list-type"}
    return bool(is_signed or is_presigned or is_named) or _is_form(request)


def _is_form(request: Request) -> bool:
    """An upload from a presigned form, whose path is the bucket's name."""
    return request.header("content-type").startswith("multipart/form-data") and b'name="policy"' in request.start()


def is_read(request: Request) -> bool:
    return request.method in verbs.READING_METHODS or (request.method == "POST" and "select-type" in request.query)


def mock_write(request: Request) -> Response:
    name, table = unquote(request.path), objects.table(request)
    if _is_form(request):
        return Response(status=204)
    if "uploads" in request.query:
        upload = store.new_id()
        store.Table(request, "uploads").put(upload, _own_headers(request))
        return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
    if "delete" in request.query:
        keys = re.findall("<Key>(.*?)</Key>", request.content().read().decode(), re.DOTALL)
        for key in keys:
            objects.delete(request, f"{name.rstrip('/')}/{html.unescape(key)}")
        return _xml("DeleteResult", "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys))
    if request.method == "DELETE":
        if _is_plain(request):
            objects.delete(request, name)
        return Response(status=204)
    if upload := request.query.get("uploadId", ""):
        parts = store.Table(request, f"parts of {upload}")
        if request.method == "POST":
            headers = store.Table(request, "uploads").get(upload) or {}
            pieces = [part for _, part in parts.items()]
            whole = objects.joined(pieces, headers=headers, hollow=any(part.get("hollow") for part in pieces))
            return _xml("CompleteMultipartUploadResult", f"<ETag>{table.put(name, whole)['etag']}</ETag>")
        name, table = f"{int(request.query['partNumber']):05}", parts
    elif not _is_plain(request):
        return Response()
    if "x-amz-copy-source" in request.headers:
        record = table.put(name, objects.copy_of(_source(request)))
        return _xml("CopyPartResult" if upload else "CopyObjectResult", f"<ETag>{record['etag']}</ETag>{_DATE}")
    record = table.put(name, objects.keep(_content(request), headers=_own_headers(request)))
    return Response(headers=objects.headers(record))


def mock_read(request: Request) -> Response | None:
    name = unquote(request.path)
    if request.query.keys() & {"list-type", "prefix", "delimiter", "encoding-type"}:
        return None if request.query.keys() & {"uploads", "versions"} else _list(request, name.rstrip("/"))
    if not _is_plain(request):
        return None
    if objects.is_deleted(request, name):
        return _xml("Error", "<Code>NoSuchKey</Code>", 404)
    record = objects.table(request).get(name)
    if record and (request.method == "HEAD" or not record.get("hollow")):
        return store.serve(request, record, objects.headers(record))
    return None


def _list(request: Request, root: str) -> Response | None:
    keys, folders = objects.listing(request, root)
    if not keys and not folders and not objects.table(request).get(root or "/"):
        return None
    real = upstream.repeat(request)
    if real.status not in (200, 404):
        return real
    text = (real if real.status == 200 else _xml("ListBucketResult", "<IsTruncated>false</IsTruncated>")).body.decode()

    def encoded(key: str) -> str:
        return quote(key) if "<EncodingType>url" in text else html.escape(key, quote=False)

    def unless_mocked(entry: re.Match[str]) -> str:
        key = html.unescape(entry[1])
        return "" if (unquote(key) if "<EncodingType>url" in text else key) in keys else entry[0]

    text = re.sub("<Contents>.*?<Key>(.*?)</Key>.*?</Contents>", unless_mocked, text, flags=re.DOTALL)
    added = [
        f"<Contents><Key>{encoded(key)}</Key>{_DATE}<ETag>{record['etag']}</ETag><Size>{record['size']}</Size>"
        "<StorageClass>STANDARD</StorageClass></Contents>"
        for key, record in keys.items()
        if record
    ]
    prefixes = (f"<CommonPrefixes><Prefix>{encoded(folder)}</Prefix></CommonPrefixes>" for folder in sorted(folders))
    added += [prefix for prefix in prefixes if prefix not in text]
    if request.query.keys() & {"continuation-token", "marker"}:  # They were on the first page.
        added = []
    count = text.count("<Contents>") + text.count("<CommonPrefixes>") + len(added)
    ending = f"{''.join(added)}<KeyCount>{count}</KeyCount></ListBucketResult>"
    return Response(re.sub(r"<KeyCount>\d+</KeyCount>", "", text).replace("</ListBucketResult>", ending))


def _is_plain(request: Request) -> bool:
    return all(_PLAIN.fullmatch(name) for name in request.query)


def _own_headers(request: Request) -> dict[str, str]:
    return {name: value for name, value in request.headers.items() if name.startswith(("x-amz-meta-", "content-type"))}


def _source(request: Request) -> Any:
    """Where the host names the bucket, the table has only the key."""
    source = unquote(request.header("x-amz-copy-source").partition("?")[0]).lstrip("/")
    bucket, _, key = source.partition("/")
    return objects.table(request).get("/" + (key if request.host.startswith(f"{bucket}.") else source))


def _content(request: Request) -> Iterator[bytes]:
    chunks = Dechunker() if "aws-chunked" in request.header("content-encoding") else None
    for block in blocks(request.content()):
        yield from chunks.feed(block) if chunks else [block]


def _xml(tag: str, inside: str, status: int = 200) -> Response:
    space = "" if tag == "Error" else ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
    return Response(f"<{tag}{space}>{inside}</{tag}>", status, {"content-type": "application/xml"})
