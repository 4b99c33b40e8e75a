"""The mocked objects of S3 and GCS, by "/bucket/key". A deleted one is kept as None."""

from __future__ import annotations

import base64
import hashlib
import sys
from typing import Any, Iterable

from .. import store
from ..messages import Request


def table(request: Request) -> store.Table:
    return store.Table(request, "objects")


def is_deleted(request: Request, name: str) -> bool:
    return table(request).get(name) is None and bool(store.Table(request, "deleted").get(name))


def delete(request: Request, name: str) -> None:
    table(request).put(name, None)
    store.Table(request, "deleted").put(name, True)


def keep(content: Iterable[bytes], **fields: Any) -> dict[str, Any]:
    """Stores an object's content, with the checksums that clients compare with their own."""
    md5 = hashlib.md5(usedforsecurity=False) if sys.version_info >= (3, 9) else hashlib.md5()
    # A client that checks a CRC32C has imported this package to compute it.
    crc = sys.modules["google_crc32c"].Checksum() if "google_crc32c" in sys.modules else None
    blob = store.keep(content)
    for block in store.content_of(blob):
        md5.update(block)
        if crc:
            crc.update(block)
    sums = {"md5": _text(md5.digest()), **({"crc32c": _text(crc.digest())} if crc else {})}
    return {**blob, "etag": f'"{md5.hexdigest()}"', "sums": sums, **fields}


def joined(parts: Iterable[dict[str, Any]], **fields: Any) -> dict[str, Any]:
    return keep((block for part in parts for block in store.content_of(part)), **fields)


def copy_of(source: dict[str, Any] | None) -> dict[str, Any]:
    """The content of a real object is not fetched. Its copy is there to see, but not to download."""
    return source or keep([], hollow=True)


def headers(record: dict[str, Any]) -> dict[str, str]:
    hashes = ",".join(f"{name}={value}" for name, value in record["sums"].items())
    common = {"etag": record["etag"], "x-goog-hash": hashes, "last-modified": "Sat, 01 Jan 2000 00:00:00 GMT"}
    return {**common, **record.get("headers", {})}


def listing(request: Request, root: str) -> tuple[dict[str, Any], set[str]]:
    """The mocked keys and folders of a bucket that a request with a prefix and a delimiter lists."""
    prefix, delimiter = request.query.get("prefix", ""), request.query.get("delimiter")
    keys, folders = {}, set()
    for name, record in table(request).items():
        if name.startswith(f"{root}/{prefix}"):
            key = name[len(root) + 1 :]
            if not delimiter or delimiter not in key[len(prefix) :]:
                keys[key] = record
            elif record:
                folders.add(key[: key.index(delimiter, len(prefix)) + len(delimiter)])
    return keys, folders


def _text(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
