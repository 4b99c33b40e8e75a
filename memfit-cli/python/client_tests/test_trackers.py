"""Experiment trackers. Each script runs as a trial, which must write nothing, and then by itself, which must write."""

import base64
import hashlib
import json
import re
import time

import graphql
import jwt
import pytest
from stand_ins import Hub, Server, run, trial

MLFLOW = """
    import os, sys
    sys.modules["sqlalchemy"] = None  # The server here needs it, and mlflow-skinny comes without it.
    import mlflow
    mlflow.set_tracking_uri(os.environ["URL"])
"""


@pytest.fixture
def mlflow_server(wsgi, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp()  # The server reads these once for all tests.
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("_MLFLOW_SERVER_FILE_STORE", f"sqlite:///{folder}/mlflow.db")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_ROOT", "mlflow-artifacts:/")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_DESTINATION", str(folder / "artifacts"))
    monkeypatch.setenv("_MLFLOW_SERVER_SERVE_ARTIFACTS", "true")
    from mlflow.server import app

    with Server(wsgi(app)) as server:
        yield server


def mlflow_writes(server):
    return [write for write in server.beyond_reads() if not write.endswith("/search")]


def test_mlflow_with_a_new_experiment_run_and_model(mlflow_server, tmp_path):
    script = """
    experiment = mlflow.set_experiment("search")
    with mlflow.start_run(run_name="a") as started:
        mlflow.log_params({"rate": 0.1})
        mlflow.log_metric("loss", 2.0, step=1)
        mlflow.log_text("text", "notes/list")
        with mlflow.start_run(nested=True):
            mlflow.set_tag("a", "b")
        assert mlflow.artifacts.load_text(mlflow.get_artifact_uri("notes/list")) == "text"
        class Model(mlflow.pyfunc.PythonModel):
            def predict(self, context, model_input):
                return model_input
        model = mlflow.pyfunc.log_model(name="m", python_model=Model(), pip_requirements=[], registered_model_name="m")
    assert mlflow.pyfunc.load_model(model.model_uri).predict([1]) == [1]
    ended = mlflow.get_run(started.info.run_id)
    assert (ended.info.status, ended.data.params, ended.data.metrics) == ("FINISHED", {"rate": "0.1"}, {"loss": 2.0})
    assert len(mlflow.search_runs([experiment.experiment_id], output_format="list")) == 2
    """
    trial(MLFLOW + script, tmp_path, mlflow_server)
    assert not mlflow_writes(mlflow_server)
    run(MLFLOW + script, tmp_path, mlflow_server)
    assert "POST /api/2.0/mlflow/model-versions/create" in mlflow_writes(mlflow_server)


def test_mlflow_through_transformers_with_an_inherited_run(mlflow_server, tmp_path):
    earlier = """
    with mlflow.start_run() as started:
        mlflow.log_text("earlier", "old.txt")
    print("run", started.info.run_id)
    """
    run_id = re.search(r"run ([0-9a-f]{32})", run(MLFLOW + earlier, tmp_path, mlflow_server).output)[1]
    script = """
    from types import SimpleNamespace as Values
    from transformers.integrations import MLflowCallback  # What report_to="mlflow" adds.
    arguments, state = Values(run_name="a", to_dict=lambda: {"a": 1}), Values(is_world_process_zero=True, global_step=1)
    callback = MLflowCallback()
    callback.on_train_begin(arguments, state, None, model=None)
    callback.on_log(arguments, state, None, {"loss": 1.0})
    assert mlflow.artifacts.load_text(mlflow.get_artifact_uri("old.txt")) == "earlier"
    mlflow.log_text("later", "search")
    assert mlflow.artifacts.load_text(mlflow.get_artifact_uri("search")) == "later"
    callback.on_train_end(arguments, state, None)
    """
    mlflow_server.seen.clear()
    trial(MLFLOW + script, tmp_path, mlflow_server, {"MLFLOW_RUN_ID": run_id})
    assert not mlflow_writes(mlflow_server)
    run(MLFLOW + script, tmp_path, mlflow_server, {"MLFLOW_RUN_ID": run_id})
    assert "POST /api/2.0/mlflow/runs/log-batch" in mlflow_writes(mlflow_server)


def wandb_server(request):
    """Gives each GraphQL field a value by its name. There is one artifact, with one file."""
    digest = base64.b64encode(hashlib.md5(b"rows").digest()).decode()
    if request.path == "/manifest":
        contents = {"rows.txt": {"digest": digest, "size": 4}}
        return {
            "version": 1,
            "storagePolicy": "wandb-storage-policy-v1",
            "storagePolicyConfig": {},
            "contents": contents,
        }
    if request.path != "/graphql":
        return b"rows" if request.method == "GET" else {}
    values = {"id": "1", "name": "data", "entity": "me", "username": "me", "entityName": "me", "state": "COMMITTED"}
    values.update(versionIndex=0, size=4, fileCount=1, ttlDurationSeconds=0, ttlIsInherited=False, hasNextPage=False)
    values.update(digest=digest, createdAt="2020-01-01T00:00:00", tags=[], aliases=[], features=[], flags="{}")
    values.update(displayName="a")
    values.update({"node.name": "rows.txt", "node.directUrl": f"{request.url}/rows", "artifactType.name": "dataset"})
    values.update({"file.directUrl": f"{request.url}/manifest", "entity.name": "me", "teams": {"edges": []}})
    values.update({"artifact.__typename": "Artifact", "artifactSequence.__typename": "ArtifactSequence"})
    values.update({"artifactCollection.__typename": "ArtifactSequence", "fields": [], "inputFields": []})
    operation, *fragments = sorted(
        graphql.parse(json.loads(request.body)["query"]).definitions, key=lambda part: "fragment" in part.kind
    )

    def resolve(selections, parent):
        result = {}
        for part in selections.selections:
            if part.kind != "field":
                named = (other for other in fragments if other.name.value == part.name.value)
                result.update(resolve((part if part.kind == "inline_fragment" else next(named)).selection_set, parent))
                continue
            name = part.name.value
            value = values.get(f"{parent}.{name}", values.get(name.replace("internalId", "id")))
            if part.selection_set and not isinstance(value, (list, dict)):
                value = resolve(part.selection_set, name)
            if value is not None or name != "__typename":
                result[(part.alias or part.name).value] = [value] if name == "edges" else value
        return result

    return {"data": resolve(operation.selection_set, "")}


@pytest.mark.parametrize("version", ["installed", "0.22.3"])
def test_wandb_uses_an_artifact_though_the_script_insists_on_being_online(version, older, tmp_path):
    script = """
    import os, pathlib, wandb
    run = wandb.init(project="data", mode="online", config={"rate": 0.1})
    assert pathlib.Path(run.use_artifact("data:latest").download(), "rows.txt").read_text() == "rows"
    run.log({"loss": 1.0})
    assert run.summary["loss"] == 1.0 and run.entity and run.name and run.url
    """
    only_pretended = """
    model = wandb.Artifact("model", "dataset")
    model.add_file("job.py")
    run.log_artifact(model).wait()
    model.aliases.append("best")
    model.save()
    run.link_artifact(model, "me/models/best")
    assert model.version and os.listdir(run.use_artifact("model:latest").download()) == ["job.py"]
    run.save("job.py")
    run.alert("a", "b")
    data = wandb.Api().artifact("me/data/data:latest")
    data.description = "changed"
    data.save()
    data.delete()
    """

    def writes():
        asking = [seen for seen in server.seen if seen.path == "/graphql" and b"mutation" not in seen.body]
        return [seen.path for seen in server.seen if seen.method != "GET" and seen not in asking]

    with Server(wandb_server) as server:
        env = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "a" * 40}
        if version != "installed":  # It calls the public API through requests.
            env.update(older(f"wandb=={version}"))
        assert "--allow-host 127.0.0.1" in trial(script + only_pretended + "run.finish()", tmp_path, server, env)
        assert server.seen and not writes()
        run(script + "run.finish()", tmp_path, server, env)
        assert any(path.endswith("/file_stream") for path in writes())
        server.seen.clear()
        trial(script + "run.finish()", tmp_path, server, env, ["--allow-host", "127.0.0.1"])
        assert any(path.endswith("/file_stream") for path in writes())


def comet_server(request):
    if request.path.endswith("/artifacts/version"):
        artifact = {"artifactName": "data", "artifactId": "1", "tags": [], "artifactType": "a", "workspaceName": "me"}
        version = {"artifactVersion": "1.0.0", "artifactVersionId": "1", "metadata": None, "alias": [], "tags": []}
        return {"artifact": artifact, "sizeInBytes": 4, "experimentKey": "1", **version}
    if request.path.endswith("/artifacts/version/files"):
        return {"files": [{"assetId": "1", "fileName": "rows.txt", "fileSize": 4, "link": None, "metadata": None}]}
    beats = {"is_alive_beat_duration_millis": 10_000, "gpu_monitor_interval_millis": 60_000}
    made = {"artifactId": "1", "artifactVersionId": "1", "currentVersion": "1.0.0", "previousVersion": None}
    return {"runId": "1", "project_id": "1", "version": "4.0.0", "assetId": "1", **beats, **made}


def test_comet(tmp_path):
    script = """
    import comet_ml
    experiment = comet_ml.Experiment(project_name="search", log_env_details=False)
    assert experiment.alive and experiment.get_artifact("me/data").name == "data"
    experiment.log_metric("loss", 1.0)
    experiment.log_asset("job.py")
    model = comet_ml.Artifact("model", "model")
    model.add("job.py")
    assert experiment.log_artifact(model).version
    experiment.end()
    comet_ml.API().delete_experiment("a" * 32)
    """

    def writes():
        gets = [seen.path for seen in server.seen if "/write/" in seen.path or "consumerExperimentKey" in seen.query]
        return server.beyond_reads() + gets

    with Server(comet_server) as server:
        env = {
            "COMET_URL_OVERRIDE": f"{server.url}/clientlib/",
            "COMET_API_KEY": "a",
            "COMET_ERROR_TRACKING_ENABLE": "0",
        }
        assert "COMET ERROR" not in trial(script, tmp_path, server, env)
        assert server.seen and not writes()
        run(script, tmp_path, server, env)
        assert {"POST /clientlib/logger/add/run", "/api/rest/v2/write/experiment/delete"} <= set(writes())


class ClearML:
    """Enough of the API server and the file server to make a data set and get it back."""

    def __init__(self):
        self.tables, self.files, self.changes = {"tasks": {}, "projects": {}, "models": {}}, {}, []

    def __call__(self, request):
        if request.path in self.files:
            return self.files[request.path]
        kind, _, action = request.path.rpartition("/")[2].partition(".")
        if not action:
            self.changes.append("upload")
            for name, content in re.findall(rb'filename="(.*?)".*?\r\n\r\n(.*?)\r\n--\w{32}', request.body, re.S):
                self.files["/" + name.decode().lstrip("/").replace(" ", "%20")] = content
            return []
        if not action.startswith(("get_", "login", "ping")) or kind + action == "tasksping":
            self.changes.append(f"{kind}.{action}")
        fields = json.loads(request.body.splitlines()[0]) if request.body else request.query
        endpoint = {"name": f"{kind}.{action}", "requested_version": "2.23", "actual_version": "1.0"}
        meta = {"id": "1", "trx": "1", "endpoint": endpoint, "result_code": 200, "result_subcode": 0}
        data = self.call(self.tables.get(kind, {}), kind, action, fields)
        return {"meta": {**meta, "result_msg": "OK", "error_stack": ""}, "data": data}

    def call(self, table, kind, action, fields):
        if action == "login":
            claims = {"exp": time.time() + 10**6, "api_version": "2.23", "identity": {"user": "me"}}
            return {"token": jwt.encode(claims, "a" * 32)}
        if action == "create":
            name = f"{len(table) + 1:032}"
            empty = {
                "system_tags": [],
                "execution": {"artifacts": []},
                "output": {},
                "models": {},
                "script": {},
                "runtime": {},
            }
            table[name] = {"status": "created", **empty, **fields, "id": name}
            return {"id": name}
        if action == "get_all":
            rows = [row for row in table.values() if row["id"] in (fields.get("id") or table)]
            return {kind: [row for row in rows if re.search(fields.get("name") or "", row["name"])]}
        row = table.get(fields.get(kind[:-1]), {})
        if action in ("edit", "update"):
            row.update(fields)
        if action in ("started", "completed", "stopped"):
            row["status"] = action.replace("started", "in_progress")
        if action == "add_or_update_artifacts":
            artifacts = row["execution"]["artifacts"] + fields["artifacts"]
            row["execution"]["artifacts"] = list({artifact["key"]: artifact for artifact in artifacts}.values())
        return {kind[:-1]: row} if action == "get_by_id" else {"updated": 1, "configurations": []}


def test_clearml_gets_a_data_set(tmp_path):
    earlier = """
    import clearml, os, pathlib
    os.mkdir("rows")
    pathlib.Path("rows/a.txt").write_text("rows")
    data = clearml.Dataset.create("data", "shared")
    data.add_files("rows")
    data.finalize(auto_upload=True)
    """
    script = """
    import clearml, pathlib
    task = clearml.Task.init("search", "list", output_uri=True)
    assert task.connect({"rate": 0.1})["rate"] == 0.1 and task.get_parameter("General/rate") == "0.1"
    data = clearml.Dataset.get(dataset_name="data", dataset_project="shared", alias="rows")
    assert pathlib.Path(data.get_local_copy(), "a.txt").read_text() == "rows"
    task.get_logger().report_scalar("loss", "train", 1.0, 1)
    assert task.upload_artifact("result", {"a": 1}, wait_on_upload=True)
    clearml.OutputModel(task).update_weights("job.py", auto_delete_file=False, async_enable=False)
    task.close()
    """
    with Server(ClearML()) as server:
        env = {f"CLEARML_{name}_HOST": server.url for name in ("API", "WEB", "FILES")}
        env.update(CLEARML_API_ACCESS_KEY="a", CLEARML_API_SECRET_KEY="b", CLEARML_SUPPRESS_UPDATE_MESSAGE="1")
        (tmp_path / "earlier").mkdir()
        trial(earlier, tmp_path / "earlier", server, env)
        assert not server.answer.changes
        run(earlier, tmp_path / "earlier", server, env)
        server.answer.changes.clear()
        assert "Traceback" not in trial(script, tmp_path, server, env)
        assert not server.answer.changes
        run(script, tmp_path, server, env)
        assert {"tasks.create", "upload", "events.add_batch"} <= set(server.answer.changes)


@pytest.mark.parametrize("place", ["space_id='me/search'", "server_url=os.environ['URL'] + '?write_token=a'"])
def test_trackio(place, tmp_path):
    script = f"""
    import os, trackio
    trackio.init("search", {place})
    trackio.log({{"loss": 1.0}})
    trackio.finish()
    """
    hub = Hub()
    with Server(lambda request: {"api_version": 1} if request.path == "/version" else hub(request)) as server:

        def writes():
            return [write for write in server.beyond_reads() if not re.search("/get_|/paths-info", write)]

        assert not re.findall("could not prepare.*", trial(script, tmp_path, server, Hub.env(server)))
        assert not writes()
        run(script, tmp_path, server, Hub.env(server))
        assert writes()


# No stand-in speaks these protocols. Without memfit, a script is only shown to turn to its server.
SWITCHED = {
    "neptune": """
        import neptune
        with neptune.init_run(project="me/a", mode="sync") as run:
            run["rate"] = 0.1
            run["loss"].append(1.0)
            run["code"].upload("job.py")
            assert run["rate"].fetch() == 0.1 and run["sys/id"].fetch() and run.get_url()
    """,
    "neptune-scale": """
        import neptune_scale
        if __name__ == "__main__":
            with neptune_scale.Run(project="me/a", run_id="a", mode="async") as run:
                run.log_metrics({"loss": 1.0}, step=1)
                run.wait_for_processing()
                run.get_run_url()
    """,
    "swanlab": """
        import swanlab
        run = swanlab.init(project="a", mode="online", config={"rate": 0.1})
        swanlab.log({"loss": 1.0})
        assert run.config["rate"] == 0.1
        swanlab.finish()
    """,
}


@pytest.mark.parametrize("client", SWITCHED)
def test_a_tracker_that_is_switched_off_though_the_script_names_a_mode(client, tmp_path):
    with Server(lambda request: ({}, 401, {})) as server:
        token = base64.b64encode(
            json.dumps({"api_address": server.url, "api_url": server.url, "api_key": "a"}).encode()
        )
        env = {"NEPTUNE_API_TOKEN": token.decode(), "SWANLAB_API_HOST": server.url, "SWANLAB_API_KEY": "a" * 21}
        assert "--allow-host 127.0.0.1" in trial(SWITCHED[client], tmp_path, server, env)
        assert not server.seen
        run(SWITCHED[client], tmp_path, server, env, until=lambda: server.seen)
        assert server.seen
