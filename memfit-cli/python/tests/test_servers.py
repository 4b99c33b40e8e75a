"""A trial or a rehearsal changes nothing on a server. ../client_tests has the clients that are not installed here."""

import json
import select
import socket
import textwrap

import pytest
from stand_ins import HUB_SCRIPT, Hub, Server, run, self_signed, trial

# Each defines send(method, path, body, headers), which returns the answer's body.
CLIENTS = {
    "urllib": """
        import os, urllib.request
        def send(method, path, body=None, headers={}):
            request = urllib.request.Request(os.environ["URL"] + path, body, headers, method=method)
            return urllib.request.urlopen(request).read()
    """,
    "http.client": """
        import http.client, os
        connection = http.client.HTTPConnection(os.environ["URL"].partition("//")[2])
        def send(method, path, body=None, headers={}):
            connection.request(method, path, body, headers)
            return connection.getresponse().read()
    """,
    "httpx": """
        import httpx2, os
        client = httpx2.Client(base_url=os.environ["URL"], follow_redirects=True)
        def send(method, path, body=None, headers={}):
            return client.request(method, path, content=body, headers=headers).content
    """,
    "async httpx": """
        import asyncio, httpx2, os
        loop, client = asyncio.new_event_loop(), httpx2.AsyncClient(base_url=os.environ["URL"])
        async def stream(chunks):
            for chunk in chunks:
                yield chunk
        def send(method, path, body=None, headers={}):
            body = body if isinstance(body, (bytes, type(None))) else stream(body)
            return loop.run_until_complete(client.request(method, path, content=body, headers=headers)).content
    """,
    "aiohttp": """
        import aiohttp, asyncio, os
        async def stream(chunks):
            for chunk in chunks:
                yield chunk
        async def request(method, path, body, headers):
            body = body if isinstance(body, (bytes, type(None))) else stream(body)
            async with aiohttp.request(method, os.environ["URL"] + path, data=body, headers=headers) as answer:
                return await answer.read()
        def send(method, path, body=None, headers={}):
            return asyncio.run(request(method, path, body, headers))
    """,
}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HUB = {"User-Agent": "hf_hub/1.0", **JSON}
S3 = {"Authorization": "AWS4-HMAC-SHA256 Credential=a/20300101/us-east-1/s3/aws4_request", **JSON}
ASKING = [
    ("POST", "/api/2.0/mlflow/runs/search", "{}", JSON),
    ("POST", "/api/2.0/mlflow/registered-models/get-latest-versions", "{}", JSON),
    ("POST", "/v2.23/tasks.get_all", "{}", JSON),
    ("POST", "/graphql", '{"query": "query A { run(name: \\"} mutation {\\") { id } }"}', JSON),
    ("POST", "/me/repo.git/info/lfs/objects/batch", '{"operation": "download"}', JSON),
    ("POST", "/me/repo.git/git-upload-pack", "0000", {"Content-Type": "application/x-git-upload-pack-request"}),
    ("POST", "/api/models/me/repo/paths-info/main", "paths=a", {**HUB, **FORM}),
    ("POST", "/models/me/repo", '{"inputs": "a"}', HUB),
    ("POST", "/", "Action=AssumeRoleWithWebIdentity&Version=2011-06-15", FORM),
    ("POST", "/", "{}", {"X-Amz-Target": "secretsmanager.GetSecretValue", **JSON}),
    ("POST", "/oauth2/token", "grant_type=refresh_token", FORM),
    ("PUT", "/latest/api/token", "", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}),
    ("POST", "/v1/chat/completions", "{}", JSON),
    ("POST", "/endpoints/a/invocations", "a", {"Content-Type": "image/png"}),
    ("POST", "/v1/messages", '{"model": "m"}', JSON),
    ("POST", "/v1/models/m:generateContent", "{}", JSON),
    ("POST", "/bucket/table.csv?select&select-type=2", "<a/>", S3),
]
CHANGING = [
    ("POST", "/api/2.0/mlflow/runs/create", "{}", JSON),
    ("POST", "/api/2.0/mlflow/review-queues/get-or-create-user", "{}", JSON),
    ("POST", "/api/2.0/mlflow-artifacts/mpu/complete/0/search", "{}", JSON),
    ("GET", "/v2.23/tasks.create", "{}", JSON),
    ("GET", "/v2.23/queues.get_next_task", "{}", JSON),
    ("GET", "/api/rest/v2/write/experiment/delete", "", {}),
    ("POST", "/graphql", '{"query": "# query\\nmutation Get { getRun { id } }"}', JSON),
    ("POST", "/query", '{"query": "fragment F on Run { id } mutation { stop { ...F } }"}', JSON),
    ("POST", "/me/search.git/info/lfs/objects/batch", '{"operation": "upload", "objects": []}', JSON),
    ("POST", "/me/list.git/git-receive-pack", "0000", {"Content-Type": "application/x-git-receive-pack-request"}),
    ("POST", "/api/models/me/repo/branch/search", "{}", HUB),
    ("POST", "/api/models/me/paths-info/commit/generate", "{}", HUB),
    ("POST", "/api/buckets/me/paths-info", "{}", HUB),
    ("POST", "/api/jobs/list", "{}", HUB),
    ("POST", "/", "Action=DeleteQueue&Version=2012-11-05", FORM),
    ("POST", "/", "{}", {"X-Amz-Target": "DynamoDB_20120810.PutItem", **JSON}),
    ("POST", "/bucket/search?uploads", "", {}),
    ("POST", "/search?delete", "<Delete/>", S3),
    ("PUT", "/bucket/latest/api/token", "a", S3),
    ("POST", "/storage/v1/b/a/o/a/rewriteTo/b/a/o/list", "{}", JSON),
    ("POST", "/files/search", "a", {"Content-Type": "application/octet-stream"}),
    ("POST", "/files/embeddings", "a", {"Content-Type": "application/octet-stream"}),
    ("POST", "/predict", 'name="policy"', {"Content-Type": "multipart/form-data; boundary=a"}),
    ("POST", "/query", '[{"query": "mutation { a }"}]', JSON),
    ("POST", "/v2/endpoint/search", '{"model": {}}', HUB),
    ("POST", "/upload/predict", "{}", JSON),
    ("POST", "/channels/1/messages", '{"content": "done"}', JSON),
    ("PATCH", "/search", "{}", JSON),
    ("DELETE", "/list", "", {}),
]


def script(client, text):
    return textwrap.dedent(CLIENTS[client]) + textwrap.dedent(text)


def echo(request):
    return (b"", 307, {"Location": "/runs"}) if request.path == "/moved/search" else b"real %d" % len(request.body)


@pytest.fixture
def server():
    with Server(echo) as server:
        yield server


@pytest.fixture
def hub():
    with Server(Hub()) as hub:
        yield hub


@pytest.mark.parametrize("client", CLIENTS)
def test_each_http_client_reads_and_asks_but_does_not_write(client, server, tmp_path):
    text = """
        as_json, large = {"Content-Type": "application/json"}, lambda: (bytes(1 << 19) for _ in range(6))
        assert send("GET", "/a") == b"real 0"
        send("POST", "/runs?key=secret", b"{}", as_json)
        send("PUT", "/files/a", large())
        send("PUT", "/files/b", bytes(1000), {"Expect": "100-continue"})
        send("DELETE", "/files/c")
        send("POST", "/graphql", b'{"query": "mutation { a }"}', as_json)
        assert send("POST", "/graphql", b'{"query": "{ a }"}', as_json) == b"real 18"
        assert send("POST", "/embeddings", large(), as_json) == b"real 3145728"
        print("read back", len(send("GET", "/files/a")))
    """
    output = trial(script(client, text), tmp_path, server)
    assert server.beyond_reads() == ["POST /graphql", "POST /embeddings"] and "read back 3145728" in output
    assert output.count(f"--allow-host 127.0.0.1:{server.server_port}.") == 1 and "secret" not in output
    if "http." in client or "httpx" in client:
        assert len({request.client for request in server.seen}) == 1  # The connection was kept alive.

    server.seen.clear()
    run(script(client, text), tmp_path, server)
    assert len(server.beyond_reads()) == 7


def test_only_a_verb_lets_a_request_out_and_never_a_name(server, tmp_path):
    text = f"""
        for method, path, body, headers in {ASKING + CHANGING}:
            send(method, path, body.encode(), headers)
    """
    trial(script("http.client", text), tmp_path, server)
    seen = [(request.method, request.target, request.body.decode()) for request in server.seen]
    assert seen == [
        *(request[:3] for request in ASKING),
        ("GET", "/api/whoami-v2", ""),
    ]  # A new bucket needs its owner.

    server.seen.clear()
    run(script("http.client", text), tmp_path, server)
    assert len(server.seen) == len(ASKING + CHANGING)


def test_a_redirect_or_a_worker_does_not_write_and_what_a_worker_wrote_is_read_back(server, tmp_path):
    text = """
        import multiprocessing
        if __name__ == "__main__":
            for way in "fork", "spawn":
                worker = multiprocessing.get_context(way).Process(target=send, args=("PUT", f"/{way}", b"kept"))
                worker.start()
                worker.join()
                print(way, send("GET", f"/{way}"))
            send("POST", "/moved/search", b"{}")
    """
    output = trial(script("httpx", text), tmp_path, server)
    assert server.beyond_reads() == ["POST /moved/search"] and "fork b'kept'" in output and "spawn b'kept'" in output
    run(script("httpx", text), tmp_path, server)
    assert server.beyond_reads()[1:] == ["PUT /fork", "PUT /spawn", "POST /moved/search", "POST /runs"]


@pytest.mark.parametrize("client", ["urllib", "httpx"])
def test_nothing_is_written_through_a_proxy_or_its_tunnel(client, tmp_path):
    tls, certificate = self_signed(tmp_path)
    text = """
        send("POST", "/runs", b"{}")
        assert send("POST", "/search", b"a=b", {"Content-Type": "application/x-www-form-urlencoded"}) == b"real 3"
    """
    with Server(echo, tls) as secure, Server(echo) as plain, Server(echo) as proxy:

        class Tunneling(proxy.RequestHandlerClass):
            def do_CONNECT(self):
                self.close_connection = True
                with socket.create_connection(secure.server_address) as far:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    ends = {far: self.connection, self.connection: far}
                    while data := (end := select.select(list(ends), [], [])[0][0]).recv(65536):
                        ends[end].sendall(data)

        proxy.RequestHandlerClass = Tunneling
        env = {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "", "SSL_CERT_FILE": certificate}
        for target, recorder in (secure, secure), (plain, proxy):
            trial(script(client, text), tmp_path, target, env)
            assert recorder.beyond_reads() == ["POST /search"]
            run(script(client, text), tmp_path, target, env)
            assert recorder.beyond_reads()[1:] == ["POST /runs", "POST /search"]


def test_an_allowed_host_is_written_to_on_the_allowed_port_alone(server, tmp_path):
    text = script("urllib", 'send("POST", "/runs", b"{}")')
    trial(text, tmp_path, server, flags=["--allow-host", f"127.0.0.1:{server.server_port + 1}"])
    assert not server.seen
    for allowed in "127.0.0.1", f"127.0.0.1:{server.server_port}":
        assert "were not sent" not in trial(text, tmp_path, server, flags=["--allow-host", allowed])
    assert server.beyond_reads() == ["POST /runs"] * 2


def test_a_server_that_the_job_started_is_left_alone(server, tmp_path):
    text = """
        import subprocess, sys
        send("POST", "/runs", b"{}")
        own = subprocess.Popen([sys.executable, "-c", '''if True:
            import http.server
            class Handler(http.server.BaseHTTPRequestHandler):
                def do_DELETE(self):
                    self.wfile.write(b"HTTP/1.0 200 OK\\\\r\\\\n\\\\r\\\\nown")
            server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
            server.timeout = 5
            print(server.server_port, flush=True)
            server.handle_request()
        '''], stdout=subprocess.PIPE)
        os.environ["URL"] = f"http://127.0.0.1:{int(own.stdout.readline())}"
        assert send("DELETE", "/runs") == b"own"
        own.wait()
    """
    trial(script("urllib", text), tmp_path, server)
    assert not server.seen


def test_nothing_is_loaded_before_a_client_and_an_unknown_client_still_imports(server, tmp_path):
    (tmp_path / "httpcore.py").write_text("version = 99")
    text = """
        import sys
        assert not [name for name in sys.modules if name.startswith("_memfit._servers.")]
        import httpcore
    """
    assert "this version of httpcore may write to its server" in trial(text, tmp_path, server)


def test_the_hub_is_read_and_what_was_pretended_is_read_back(hub, tmp_path):
    more = """
    assert read("me/search", "last/weights.bin") == pathlib.Path("out/weights.bin").read_bytes()
    assert [file.path for file in api.list_bucket_tree("me/search")] == ["a.bin"]
    api.add_collection_item(api.create_collection("a").slug, "me/search", "model")
    assert api.upload_folder(folder_path="out", repo_id="me/search", create_pr=True).pr_url
    """
    trial(HUB_SCRIPT + more, tmp_path, hub, Hub.env(hub))
    assert hub.beyond_reads() == ["POST /api/models/me/base/paths-info/main"]
    cache = tmp_path / ".cache/huggingface/hub"
    assert [path.name for path in cache.glob("models--*")] == ["models--me--base"]
    assert [path.read_bytes() for path in cache.glob("*/snapshots/*/weights.xet")] == [b"from xet"]

    run(HUB_SCRIPT, tmp_path, hub, Hub.env(hub))
    writes = " ".join(hub.beyond_reads())
    for part in "/repos/create", "/shards", "/commit/", "/branch/list", "/batch", "DELETE":
        assert part in writes


def test_a_trainer_that_pushes_its_checkpoints_is_searched_and_rehearsed(hub, tmp_path, cuda_python):
    text = """
        import os, sys, torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(50_000, (4096, 512))]
        arguments = TrainingArguments("out", per_device_train_batch_size=int(sys.argv[1]), save_steps=1,
                                      max_steps=int(os.environ.get("STEPS", 10_000)), push_to_hub=True, report_to=[])
        trainer = Trainer(GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=64, n_head=1)), arguments, train_dataset=rows)
        trainer.train()
        trainer.push_to_hub()
    """
    flags = ["--json", "--gpu", "8GiB", "--overhead", "0"]
    search = ["search", "--no-cache", *flags, "--headroom", "0%", "--start", "16", "--tolerance", "50%"]
    found = json.loads(run(text, tmp_path, hub, Hub.env(hub), search, cuda_python).stdout)
    assert 16 <= found["batch"] < 32
    run(text, tmp_path, hub, Hub.env(hub), ["rehearse", *flags])
    assert hub.seen and not hub.beyond_reads() and not (tmp_path / "out").exists()

    run(text, tmp_path, hub, {**Hub.env(hub), "STEPS": "1", "CUDA_VISIBLE_DEVICES": ""})
    assert "model.safetensors" in hub.answer.repos["models/me/out"]
