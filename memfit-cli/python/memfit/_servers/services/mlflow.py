"""MLflow's REST API (mlflow/protos/service.proto and model_registry.proto)."""

from __future__ import annotations

import re
from typing import Any

from .. import store, upstream, verbs
from ..messages import Request, Response
from . import other

_PATH = re.compile(r"/api/\d\.\d/(?:preview/)?mlflow(-artifacts)?/(.*)")
_LOGGED = {"runs/log-metric": "metrics", "runs/log-parameter": "params", "runs/set-tag": "tags"}
_NEW_VERSION = "999999"


def claims(request: Request) -> bool:
    return bool(_PATH.search(request.path))


def is_read(request: Request) -> bool:
    if request.method == "POST" and "/mlflow-artifacts/" in request.path:  # The path ends with a file's name.
        return False
    return verbs.is_read(request)


def mock_write(request: Request) -> Response:
    action, fields = _action(request), request.fields
    if "/mlflow-artifacts/" in request.path:
        if action.startswith("mpu/"):  # On this answer the client sends the file in one piece.
            message = "Multipart upload is not supported for the current artifact repository"
            return Response({"error_code": "NOT_IMPLEMENTED", "message": message}, 501)
        return other.mock_write(request)
    table = store.Table(request, action.partition("/")[0])
    if action == "experiments/create":
        number = str(int(store.new_id()[:12], 16))
        experiment = {**fields, "experiment_id": number, "lifecycle_stage": "active"}
        table.put(number, experiment)
        table.put(f"named {fields['name']}", experiment)
        return Response({"experiment_id": number})
    if action == "runs/create":
        run = store.new_id()
        info = {name: value for name, value in fields.items() if name != "tags"}
        info["run_name"] = fields.get("run_name") or f"memfit-{run[:8]}"
        info.update(run_id=run, run_uuid=run, status="RUNNING", lifecycle_stage="active", artifact_uri=_folder(run))
        return Response({"run": table.put(run, {"info": info, "data": {"tags": fields.get("tags", [])}})})
    if action.startswith("runs/"):
        return _change_run(table, action, fields)
    if action == "logged-models":
        model = f"m-{store.new_id()}"
        info = {**fields, "model_id": model, "artifact_uri": _folder(model), "status": "LOGGED_MODEL_PENDING"}
        return Response({"model": table.put(model, {"info": info, "data": {"params": info.pop("params", [])}})})
    if action.startswith("logged-models/") and (known := table.get(action.split("/")[1])):
        known["info"]["status"] = fields.get("status", known["info"]["status"])
        return Response({"model": table.put(known["info"]["model_id"], known)})
    if action == "registered-models/create":
        return Response({"registered_model": table.put(fields["name"], fields)})
    if action == "model-versions/create":
        version = {**fields, "version": _NEW_VERSION, "status": "READY", "current_stage": "None"}
        return Response({"model_version": table.put(fields["name"], version)})
    return Response({})


def mock_read(request: Request) -> Response | None:
    action, asked = _action(request), {**request.query, **request.fields}
    if "/mlflow-artifacts/" in request.path:
        return other.mock_read(request)
    kind, _, verb = action.partition("/")
    table, run_id = store.Table(request, kind), asked.get("run_id") or asked.get("run_uuid", "")
    if action in ("experiments/get", "experiments/get-by-name"):
        return _found("experiment", table.get(asked.get("experiment_id") or f"named {asked['experiment_name']}"))
    if action == "runs/get":
        return _found("run", table.get(run_id))
    if action == "metrics/get-history" and (run := store.Table(request, "runs").get(run_id)):
        return Response(
            {"metrics": [row for row in run["data"].get("metrics", []) if row["key"] == asked["metric_key"]]}
        )
    experiments = asked.get("experiment_ids")
    if verb == "search" and experiments and all(map(store.Table(request, "experiments").get, experiments)):
        runs = [run for _, run in table.items() if run["info"]["experiment_id"] in experiments]
        return Response({"runs": runs} if kind == "runs" and not asked.get("filter") else {})
    if kind == "logged-models":
        return _found("model", table.get(verb))
    if kind == "model-versions" and asked.get("version") == _NEW_VERSION and (version := table.get(asked["name"])):
        return Response({"model_version": version, "artifact_uri": version.get("source")})
    if action == "registered-models/get" and table.get(asked["name"]) and upstream.repeat(request).status == 404:
        return _found("registered_model", table.get(asked["name"]))
    return None


def _action(request: Request) -> str:
    found = _PATH.search(request.path)
    assert found
    return found[2]


def _folder(name: str) -> str:
    """The client keeps artifacts here itself, and so can list and read them."""
    return store.folder("artifacts", name)


def _change_run(runs: store.Table, action: str, fields: dict[str, Any]) -> Response:
    """Only the last value of each key is kept. A real run is left as the server has it."""
    run_id = fields.get("run_id") or fields.get("run_uuid", "")
    known = runs.get(run_id)
    run = known or {"info": {"run_id": run_id, "run_uuid": run_id, "lifecycle_stage": "active"}, "data": {}}
    if action == "runs/update":
        run["info"].update(fields)
    logged = {_LOGGED[action]: [fields]} if action in _LOGGED else fields
    for kind in _LOGGED.values():
        rows = [*run["data"].get(kind, []), *logged.get(kind, [])]
        run["data"][kind] = list({row["key"]: row for row in rows}.values())
    if known:
        runs.put(run_id, run)
    return Response({"run_info": run["info"]})


def _found(name: str, value: Any) -> Response | None:
    return Response({name: value}) if value else None
