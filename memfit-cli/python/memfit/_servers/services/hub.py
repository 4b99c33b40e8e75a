"""The Hugging Face Hub, as huggingface_hub/hf_api.py and _commit_api.py use it."""

from __future__ import annotations

import base64
import json
import os
import re
from contextlib import suppress
from urllib.parse import unquote

from .. import store, upstream, verbs
from ..messages import Request, Response, blocks
from . import hub_reads, other
from .hub_reads import API, COMMIT, PULL_REQUEST

XET_SERVER = "http://xet.memfit.invalid"
_LFS_PATH = "/memfit-lfs/"
_COLLECTION: dict[str, object] = {
    **{"slug": "memfit/pretended", "title": "", "owner": {}, "items": [], "lastUpdated": "2000-01-01T00:00:00.000Z"},
    **{"position": 0, "private": True, "theme": "", "upvotes": 0},
}
_FIXED = re.compile(r"/api/(repos/create|(models|datasets|spaces|kernels|buckets)/)|\.git/info/lfs/|^/memfit-lfs/")


def claims(request: Request) -> bool:
    return "hf_hub/" in request.header("user-agent") or bool(_FIXED.search(request.path) and _is_ours(request))


def _is_ours(request: Request) -> bool:
    """Without the client's name, only the hub's token or a URL that we gave out says so."""
    return request.header("authorization").startswith("Bearer hf_") or request.path.startswith(_LFS_PATH)


def is_read(request: Request) -> bool:
    if request.method != "POST":
        return request.method in verbs.READING_METHODS and not _wants_to_upload(request)
    if "/paths-info" in request.path and "paths" in request.fields:
        return True
    # Most other paths of the API end with a name: of a repository, a branch, a bucket or a user.
    if re.search(r"/api/|^/v2/endpoint/", request.path) and "messages" not in request.fields:
        return False
    # InferenceClient posts to a model's name, or to the root of an endpoint.
    is_inference = "inputs" in request.fields or re.match("/(hf-inference|models|pipeline)/|/$", request.path)
    return bool(is_inference and ".git/" not in request.path) or verbs.is_read(request)


def _wants_to_upload(request: Request) -> bool:
    found = API.search(request.path)
    return bool(found and found["action"] == "xet-write-token")


def mock_write(request: Request) -> Response:
    fields = request.fields
    if request.path.startswith(_LFS_PATH):
        store.keep(blocks(request.content()))
        return Response()
    if request.path.endswith("/objects/batch"):
        upload = {"upload": {"href": request.origin + _LFS_PATH}}
        return Response({"objects": [{**item, "actions": upload} for item in fields["objects"]]})
    root = request.path.partition("/api/")[0]
    if request.path.endswith("/api/repos/create"):
        return _create(request, root, f"{fields.get('type') or 'model'}s", fields.get("organization"), fields["name"])
    if "/api/collections" in request.path:
        return Response({**_COLLECTION, "data": _COLLECTION})
    found = API.search(request.path)
    if not found:
        return other.mock_write(request)
    kind, name, action = found["kind"], found["name"], found["action"]
    repo, url = f"{kind}/{name}", _url(request, root, kind, name)
    revisions = store.Table(request, f"revisions of {repo}")
    if kind == "buckets" and not action and request.method == "POST":
        owner, _, bucket = name.partition("/")
        return _create(request, root, kind, None if owner == "me" else owner, bucket)
    if action == "preupload":
        # A regular file would be held in memory until the commit, and datasets deletes its shards before then.
        files = json.load(request.content())["files"]
        return Response(
            {"files": [{"path": file["path"], "uploadMode": "lfs", "shouldIgnore": False} for file in files]}
        )
    if action == "xet-write-token":
        headers = {"x-xet-cas-url": XET_SERVER, "x-xet-access-token": "memfit", "x-xet-token-expiration": "9999999999"}
        return Response({"casUrl": XET_SERVER, "accessToken": "memfit", "exp": 9999999999}, headers=headers)
    if action in ("branch", "tag") and request.method == "POST":
        revisions.put(fields.get("tag") or unquote(found["rest"]), action)
    if action in ("commit", "batch"):
        _commit(request, repo)
    if action in ("commit", "discussions"):
        revisions.put(COMMIT, "commit")
        revisions.put(f"refs/pr/{PULL_REQUEST}", "pull request")
        pull_request = {"num": PULL_REQUEST, "pullRequestUrl": f"{url}/discussions/{PULL_REQUEST}"}
        return Response({"commitUrl": f"{url}/commit/{COMMIT}", "commitOid": COMMIT, **pull_request})
    if action in ("variables", "secrets"):
        return Response({})
    return Response({"url": url, **hub_reads.SPACE_STATE})  # Calls on a Space return its state.


mock_read = hub_reads.mock_read


def _create(request: Request, root: str, kind: str, owner: str | None, name: str) -> Response:
    """The repository may be there already, and be read next, so its owner has to be the real one."""
    if not owner:
        with suppress(Exception):
            owner = json.loads(upstream.get(request, f"{root}/api/whoami-v2").body)["name"]
    name = f"{owner or 'user'}/{name}"
    store.Table(request, "repos").put(f"{kind}/{name}", True)
    return Response({"url": _url(request, root, kind, name), "name": name})


def _url(request: Request, root: str, kind: str, name: str) -> str:
    return f"{request.origin}{root}/{name}" if kind == "models" else f"{request.origin}{root}/{kind}/{name}"


def _commit(request: Request, repo: str) -> None:
    """A commit, and a bucket's batch, have a line of JSON for each change."""
    files = store.Table(request, f"files of {repo}")
    for line in map(json.loads, request.content()):
        change, file = line.get("key") or line["type"], line.get("value", line)
        content = store.path_of(file.get("oid") or file.get("xetHash") or "none")
        if change == "file":
            files.put(file["path"], store.keep([base64.b64decode(file["content"])]))
        elif change.startswith("delete"):
            files.put(file["path"], None)
        elif os.path.isfile(content):
            files.put(file["path"], {"sha256": os.path.basename(content), "size": os.path.getsize(content)})
