"""Reads of a hub repository that was written to. What is really there wins, and mocked files fill the gaps."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import parse_qs, unquote

from .. import store, upstream
from ..messages import Request, Response

# A mocked file never carries a real commit's hash, under which the client would cache it.
# This one starts with "memfit" in hex, so that its entries can be told from downloads.
COMMIT = ("6d656d666974" + store.JOB_ID)[:40]
PULL_REQUEST = 999_999
API = re.compile(
    r"/api/(?P<kind>models|datasets|spaces|kernels|buckets)/(?P<name>[^/]+/[^/]+)(?:/(?P<action>[^/]+)/?(?P<rest>.*))?$"
)
_FILE = re.compile(r"/(?:(?P<kind>datasets|spaces|kernels)/)?(?P<name>[^/]+/[^/]+)/(?P<action>resolve)/(?P<rest>.+)$")
_DATE = "2000-01-01T00:00:00.000Z"
_MISSING = (401, 404)  # Without a token, the hub does not say whether a repository exists.
SPACE_STATE = {"stage": "BUILDING", "hardware": {}}
# What a new repository answers.
_AT_FIRST: dict[str, Any] = {
    "commits": [{"id": COMMIT, "authors": [], "date": _DATE, "title": "", "message": ""}],
    "discussions": {"discussions": [], "count": 0, "start": 0},
    "auth-check": {},
    "runtime": SPACE_STATE,
    "variables": {},
}


def mock_read(request: Request) -> Response | None:
    found = API.search(request.path) or _FILE.search(request.path)
    if not found:
        return None
    kind, name, action, rest = found["kind"] or "models", found["name"], found["action"], found["rest"] or ""
    repo = f"{kind}/{name}"
    files = dict(store.Table(request, f"files of {repo}").items())
    revisions = dict(store.Table(request, f"revisions of {repo}").items())
    if not (files or revisions or store.Table(request, "repos").get(repo)):
        return None
    if action == "discussions" and rest == str(PULL_REQUEST):
        return Response(_pull_request(kind, name))
    if action in _AT_FIRST:
        return Response(_AT_FIRST[action]) if upstream.repeat(request).status in _MISSING else None
    if action not in (None, "revision", "resolve", "tree", "paths-info", "refs"):
        return None

    revision, _, path = ("", "", rest) if kind == "buckets" else rest.partition("/")
    path = unquote(path)
    real = upstream.repeat(request, "HEAD" if action == "resolve" else None)
    if action == "resolve" and real.status in _MISSING and files.get(path):
        return store.serve(request, files[path], {"etag": f'"{files[path]["sha256"]}"', "x-repo-commit": COMMIT})
    if real.status in _MISSING and revision != "main" and unquote(revision) in revisions:
        # A new branch or commit has what main has.
        at = found.start("rest")
        target = request.path[:at] + "main" + request.path[at + len(revision) :]
        return Response(status=307, headers={"location": target + "".join(request.url.partition("?")[1:])})
    if action == "resolve":
        is_empty = real.status in _MISSING and real.headers.get("x-error-code") != "EntryNotFound"
        return _no_entry() if is_empty else None
    if real.status not in (200, *_MISSING):
        return None

    value = json.loads(real.body) if real.status == 200 else None
    if action in ("tree", "paths-info"):
        value = [entry for entry in value or [] if files.get(entry["path"], True)]
        listed = {entry["path"] for entry in value}
        value += [entry for entry in _entries(request, files, path) if entry["path"] not in listed]
        if path and not value and real.status != 200 and kind != "buckets":
            return _no_entry()
    elif action == "refs":
        value = value or {"branches": [_ref("heads", "main")], "tags": [], "converts": [], "pullRequests": []}
        value["branches"] += [_ref("heads", ref) for ref, what in revisions.items() if what == "branch"]
        value["tags"] += [_ref("tags", ref) for ref, what in revisions.items() if what == "tag"]
    elif value is None:
        siblings = [{"rfilename": file} for file, blob in files.items() if blob]
        value = {"id": name, "sha": COMMIT, "private": True, "tags": [], "siblings": siblings, "lastModified": _DATE}
        value.update(createdAt=_DATE, size=0, totalFiles=len(siblings))
    return Response(value, headers={"link": real.headers["link"]} if "link" in real.headers else {})


def _entries(request: Request, files: dict[str, Any], folder: str) -> list[dict[str, Any]]:
    entries = {}
    for path, blob in files.items():
        if blob:
            hashes = {"oid": blob["sha256"], "xetHash": blob["sha256"] if "/buckets/" in request.path else None}
            entries[path] = {"type": "file", "path": path, "size": blob["size"], **hashes}
            while path := path.rpartition("/")[0]:
                entries[path] = {"type": "directory", "path": path, "oid": COMMIT}
    if request.method == "POST":
        wanted = parse_qs(request.start().decode()).get("paths") or request.fields["paths"]
        return [entry for path, entry in entries.items() if path in wanted]
    if "cursor" in request.query:  # They were on the first page.
        return []
    start, is_deep = f"{folder.rstrip('/')}/".lstrip("/"), request.query.get("recursive", "").lower() == "true"
    inside = ((path[len(start) :], entry) for path, entry in entries.items() if path.startswith(start))
    return [entry for path, entry in inside if is_deep or "/" not in path]


def _no_entry() -> Response:
    return Response({"error": "Entry not found"}, 404, {"x-error-code": "EntryNotFound", "x-repo-commit": COMMIT})


def _ref(kind: str, name: str) -> dict[str, str]:
    return {"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": COMMIT}


def _pull_request(kind: str, name: str) -> dict[str, Any]:
    return {
        "num": PULL_REQUEST,
        "title": "",
        "status": "draft",
        "createdAt": _DATE,
        "repo": {"name": name, "type": kind[:-1]},
        "isPullRequest": True,
        "changes": {"base": "refs/heads/main"},
        "filesWithConflicts": [],
        "events": [],
    }
