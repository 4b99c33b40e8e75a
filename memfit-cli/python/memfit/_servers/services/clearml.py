"""ClearML's API (clearml/backend_api/services). By default its client sends every call as a GET with a body."""

from __future__ import annotations

import json
import re
from typing import Any

from .. import store, upstream
from ..messages import Request, Response

_CALL = re.compile(r"/(?:v\d+\.\d+/)?([a-z_]+)\.([a-z_]+)$")
_SERVICES = {
    *("auth", "datasets", "dataviews", "debug", "events", "frames", "models", "organization", "pipelines"),
    *("projects", "queues", "reports", "server", "serving", "tasks", "users", "workers"),
}
_ASKING = re.compile(r"(get|next|download|validate|peek)(_.*)?|.*_iter_.*|login|info|config|debug_images|plots")
_STATUSES = {"started": "in_progress", "reset": "created", "publish": "published", "enqueue": "queued"}
_STATUSES.update({name: name for name in ("stopped", "completed", "failed")})


def claims(request: Request) -> bool:
    call = _CALL.search(request.path)
    from_client = any(name.startswith(("x-clearml-", "x-trains-")) for name in request.headers)
    return bool(call and call[1] in _SERVICES and (from_client or re.search(r"/v\d+\.\d+/", request.path)))


def is_read(request: Request) -> bool:
    kind, action = _call(request)
    # get_next_task takes the task off its queue.
    return kind == "debug" or (bool(_ASKING.fullmatch(action)) and action != "get_next_task")


def mock_write(request: Request) -> Response:
    kind, action = _call(request)
    fields, table = request.fields, store.Table(request, kind)
    subject = kind[:-1]  # A call on tasks names its "task".
    if action in ("create", "clone"):
        record = {"status": "created", "tags": [], "system_tags": [], **fields, "id": store.new_id()}
        if kind == "tasks":
            record = {"execution": {}, "models": {"input": [], "output": []}, "script": {}, "runtime": {}, **record}
            record["output"] = {"destination": record.pop("output_dest", None)}
        return _answer(request, {"id": table.put(record["id"], record)["id"], "created": True})
    name = fields.get(subject)
    if isinstance(name, str) and (record := table.get(name) or _real(request, kind, name)):
        _change(record, action, {field: value for field, value in fields.items() if field not in (subject, "force")})
        table.put(name, record)
    return _answer(request, {"updated": 1, "added": 1, "deleted": 1, "queued": 1, "fields": {}})


def mock_read(request: Request) -> Response | None:
    kind, action = _call(request)
    fields, table = request.fields, store.Table(request, kind)
    if action == "get_by_id" and (record := table.get(fields[kind[:-1]])):
        return _answer(request, {kind[:-1]: record})
    if action == "get_all" and not fields.get("page"):
        names = fields.get("id") or []
        records = [table.get(name) for name in ([names] if isinstance(names, str) else names)]
        if records and all(records):
            return _answer(request, {kind: records})
        if kind == "projects" and fields.get("name"):
            records = [record for _, record in table.items() if re.search(fields["name"], record["name"])]
            return _answer(request, {kind: records}) if records else None
    if action in ("get_configurations", "get_configuration_names", "get_hyper_params"):
        if records := [record for record in map(table.get, fields.get("tasks", [])) if record]:
            return _answer(request, _settings(records, fields.get("names")))
    return None


def _call(request: Request) -> tuple[str, str]:
    call = _CALL.search(request.path)
    assert call
    return call[1], call[2]


def _real(request: Request, kind: str, name: str) -> Any:
    """A task that is reused or continued has to read back as it was changed."""
    if kind != "tasks":
        return None
    real = upstream.get(request, f"{request.path.rpartition('/')[0]}/tasks.get_by_id?task={name}")
    return json.loads(real.body)["data"]["task"] if real.status == 200 else None


def _change(record: dict[str, Any], action: str, fields: dict[str, Any]) -> None:
    if action in _STATUSES:
        record["status"] = _STATUSES[action]
    elif action in ("edit", "update"):
        record.update(fields)
        if "output_dest" in fields:
            record["output"] = {"destination": record.pop("output_dest")}
    elif action == "edit_hyper_params":
        for row in fields["hyperparams"]:
            record.setdefault("hyperparams", {}).setdefault(row["section"], {})[row["name"]] = row
    elif action == "edit_configuration":
        record.setdefault("configuration", {}).update({row["name"]: row for row in fields["configuration"]})
    elif action == "add_or_update_artifacts":
        rows = [*(record.setdefault("execution", {}).get("artifacts") or []), *fields["artifacts"]]
        record["execution"]["artifacts"] = list({row["key"]: row for row in rows}.values())


def _settings(tasks: list[dict[str, Any]], names: list[str] | None) -> dict[str, Any]:
    configurations, params = [], []
    for task in tasks:
        rows = {name: row for name, row in task.get("configuration", {}).items() if not names or name in names}
        configurations.append({"task": task["id"], "configuration": list(rows.values()), "names": list(rows)})
        sections = task.get("hyperparams", {}).values()
        params.append({"task": task["id"], "hyperparams": [row for section in sections for row in section.values()]})
    return {"configurations": configurations, "params": params}


def _answer(request: Request, data: dict[str, Any]) -> Response:
    endpoint = {"name": ".".join(_call(request)), "requested_version": "2.23", "actual_version": "1.0"}
    meta = {"id": "memfit", "trx": "memfit", "endpoint": endpoint, "result_code": 200, "result_subcode": 0}
    return Response({"meta": {**meta, "result_msg": "OK", "error_stack": ""}, "data": data})
