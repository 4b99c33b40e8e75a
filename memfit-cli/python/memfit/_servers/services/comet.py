"""Comet, as comet_ml/connection/connection_api.py uses it. Its REST API has writes that are GETs."""

from __future__ import annotations

from urllib.parse import urlencode

from .. import store, upstream, verbs
from ..messages import Request, Response

# comet_ml/handshake.py needs a run, and the heartbeat needs its intervals.
_ANSWER = {
    "runId": "memfit",
    "project_id": "memfit",
    "projectId": "memfit",
    "is_alive_beat_duration_millis": 10_000,
    "gpu_monitor_interval_millis": 60_000,
    "assetId": "memfit",
    "imageId": "memfit",
}


def claims(request: Request) -> bool:
    return "/clientlib/" in request.path or "/api/rest/v2/" in request.path


def is_read(request: Request) -> bool:
    if "/v2/write/" in request.path or request.path.endswith("/symlink/new"):
        return False
    return verbs.is_read(request) or request.path.endswith("/experiments/multi-metric-chart")


def mock_write(request: Request) -> Response:
    fields = request.fields
    store.Table(request, "comet").put("written", True)
    if request.path.endswith("/write/artifacts/upsert"):
        name, version = store.new_id(), fields.get("version") or "1.0.0"
        artifact = {**fields, "artifactId": name, "tags": [], "workspaceName": "memfit"}
        details = {"artifactVersion": version, "artifactVersionId": name, "alias": fields.get("alias") or []}
        rest: dict[str, object] = {
            "metadata": None,
            "sizeInBytes": 0,
            "experimentKey": fields.get("experimentKey"),
            "tags": [],
        }
        store.Table(request, "artifacts").put(name, {"artifact": artifact, **details, **rest})
        made = {"artifactId": name, "artifactVersionId": name, "currentVersion": version, "previousVersion": None}
        return Response(made)
    return Response({**_ANSWER, "experimentKey": fields.get("experimentKey") or store.new_id()})


def mock_read(request: Request) -> Response | None:
    if made := store.Table(request, "artifacts").get(request.query.get("versionId", "")):
        return Response({**made, "files": []})
    if request.path.endswith("/artifacts/version") and "consumerExperimentKey" in request.query:
        # With these, the server records that the experiment used the artifact.
        query = {name: value for name, value in request.query.items() if not name.lower().endswith("experimentkey")}
        return upstream.get(request, f"{request.path}?{urlencode(query)}")
    return None
