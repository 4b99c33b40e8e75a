"""W&B sends through wandb-core, a Go program.

That program is told that every run is offline. The Python side still takes the run to be online, so
artifacts can be used. Its calls to the public API are passed on only if they read.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from typing import Any

from .. import hosts, store, verbs
from ..services.other import graphql_result

# The kinds of ApiRequest in wandb/proto/wandb_api.proto that change nothing.
_ASKING = ("read_", "download_", "features_", "auth_")


def keep_runs_offline(module: Any) -> None:
    """wandb/sdk/wandb_settings.py: all that wandb-core knows of a run comes from `to_proto`."""
    to_proto = module.Settings.to_proto

    def offline_proto(self: Any) -> Any:
        proto = to_proto(self)
        if not hosts.is_allowed_url(self.base_url):
            if not self._offline:
                hosts.note_blocked_url(self.base_url)
            proto._offline.value = True
            if hasattr(proto, "x_skip_transaction_log"):
                proto.x_skip_transaction_log.value = False
        return proto

    module.Settings.to_proto = offline_proto


def name_runs(module: Any) -> None:
    """wandb/sdk/wandb_run.py: scripts build paths from the name and entity that the server would give a run."""
    set_run = module.Run._set_run_obj

    def set_named_run(self: Any, record: Any) -> None:
        if not self._settings._offline and not hosts.is_allowed_url(self._settings.base_url):
            record.display_name = record.display_name or f"memfit-{record.run_id}"
            record.project = record.project or "uncategorized"
            with suppress(Exception):
                record.entity = record.entity or self._public_api().default_entity
            self._cached_public_api = None  # It was made without the entity.
        set_run(self, record)

    module.Run._set_run_obj = set_named_run


def block_api_writes(module: Any) -> None:
    """wandb/sdk/lib/service/service_connection.py. Older versions call the API through requests."""
    connection = module.ServiceConnection
    if not hasattr(connection, "api_init_request"):
        return
    start, send, send_async = connection.api_init_request, connection.api_request, connection.api_request_async
    open_apis = set()

    def is_blocked(request: Any) -> bool:
        kinds = [field.name for field, _ in request.ListFields() if field.name != "api_id"]
        if kinds == ["graphql_request"] and verbs.is_graphql_read(request.graphql_request.query):
            return False
        return getattr(request, "api_id", None) not in open_apis and not all(k.startswith(_ASKING) for k in kinds)

    def api_init_request(self: Any, settings: Any) -> Any:
        settings._offline.value = settings.mode.value in ("offline", "dryrun")
        response = start(self, settings)
        if hosts.is_allowed_url(settings.base_url.value):
            open_apis.add(getattr(response, "api_id", None))
        return response

    def api_request(self: Any, api_request: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_blocked(api_request):
            return send(self, api_request, *args, **kwargs)
        response = module.wandb_api_pb2.ApiResponse()
        if api_request.HasField("graphql_request"):
            response.graphql_response.data_json = json.dumps(graphql_result(api_request.graphql_request.query))
        return response

    async def api_request_async(self: Any, api_request: Any) -> Any:
        if is_blocked(api_request):
            raise module.WandbApiFailedError("memfit does not send this request in a trial")
        return await send_async(self, api_request)

    connection.api_request, connection.api_request_async = api_request, api_request_async
    if publish := getattr(connection, "api_publish", None):
        connection.api_publish = lambda self, api_request: (
            None if is_blocked(api_request) else publish(self, api_request)
        )
    connection.api_init_request = api_init_request  # Last, so that a fault above leaves the API offline.


def mock_artifacts(wandb: Any) -> None:
    """wandb/sdk/artifacts/artifact.py: an offline run never finishes logging an artifact, so we do."""
    artifact_class, run_class = wandb.Artifact, wandb.sdk.wandb_run.Run
    log, use = run_class._log_artifact, run_class.use_artifact
    wait, link, download = artifact_class.wait, artifact_class.link, artifact_class.download
    update = artifact_class._update
    logged: dict[str, Any] = {}

    def is_allowed() -> bool:
        return hosts.is_allowed_url((wandb.run or wandb.setup()).settings.base_url)

    def log_artifact(self: Any, *args: Any, **kwargs: Any) -> Any:
        artifact = log(self, *args, **kwargs)
        if not hosts.is_allowed_url(self.settings.base_url) and artifact.is_draft():
            logged[artifact.name] = artifact
            artifact._memfit_run = self.entity, self.project
        return artifact

    def use_artifact(self: Any, artifact_or_name: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(artifact_or_name, str):
            name, _, alias = artifact_or_name.rpartition("/")[2].partition(":")
            if name in logged and alias in ("", "latest"):
                return logged[name].wait()
        return use(self, artifact_or_name, *args, **kwargs)

    def finish_logging(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "_memfit_run"):
            return wait(self, *args, **kwargs)
        if self.is_draft():
            self._state, self._id = type(self._state).COMMITTED, store.new_id()
            self._entity, self._project = self._source_entity, self._source_project = self._memfit_run
            self._version = self._source_version = "v0"
            self._name = self._source_name = f"{self.name}:v0"
        return self

    def copy_files(self: Any, root: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "_memfit_run"):
            return download(self, root, *args, **kwargs)
        root = str(root or os.path.join("artifacts", self.name))
        for path, entry in self.manifest.entries.items():
            if entry.local_path:
                os.makedirs(os.path.dirname(os.path.join(root, path)), exist_ok=True)
                shutil.copyfile(entry.local_path, os.path.join(root, path))
        return root

    run_class._log_artifact, run_class.use_artifact = log_artifact, use_artifact
    artifact_class.wait, artifact_class.download = finish_logging, copy_files
    artifact_class.link = lambda self, *args, **kwargs: link(self, *args, **kwargs) if is_allowed() else self
    artifact_class._update = lambda self: update(self) if is_allowed() else None
