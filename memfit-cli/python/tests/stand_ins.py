"""Loopback servers that record what reaches them, and a way to run a script against one."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

READS = ("GET", "HEAD", "OPTIONS")
COMMIT = "a" * 40
NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_XET_TELEMETRY_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}


class Server(http.server.ThreadingHTTPServer):
    """`answer` takes a request, and returns a body, or a body, a status and headers."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.seen = answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def beyond_reads(self):
        return [f"{request.method} {request.path}" for request in self.seen if request.method not in READS]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length") or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _serve(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(method=self.command, target=self.path, path=url.path, headers=self.headers)
        request.query, request.body, request.url = dict(parse_qsl(url.query)), self._body(), self.server.url
        request.client = self.client_address
        self.server.seen.append(request)
        answer = self.server.answer(request)
        body, status, headers = answer if isinstance(answer, tuple) else (answer, 200, {})
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **headers}
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = _serve

    def log_message(self, *arguments):
        pass


def self_signed(folder):
    """A server's TLS context, and the certificate that a client must trust."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject]
    subprocess.run(make, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, str(certificate)


def run(script, folder, server, env=(), memfit=None, python=(sys.executable,), until=lambda: False):
    """Runs a script with $URL set, under `memfit` with these words or else by itself. `until` can end it early."""
    (folder / "job.py").write_text(textwrap.dedent(script))
    start = [os.environ["MEMFIT"], *memfit, "--"] if memfit else []
    batch = "{batch}" if memfit and memfit[0] == "search" else "1"
    # Anything aimed at another host ends at this proxy.
    with Server(lambda request: (b"", 403, {})) as nowhere:
        proxies = {"http_proxy": nowhere.url, "https_proxy": nowhere.url, "no_proxy": "127.0.0.1"}
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "TMPDIR", "LANG") if name in os.environ}
        environment = {**kept, **NO_TELEMETRY, **proxies, "HOME": str(folder), "URL": server.url, **dict(env)}
        command = [*start, *python, "job.py", batch]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        job = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)
        for _ in range(3000):
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.communicate(timeout=0.1)
                break
            if until():
                break
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        stdout, stderr = job.communicate()
    assert job.returncode == 0 or until(), stdout + stderr
    return SimpleNamespace(stdout=stdout, output=" ".join((stdout + stderr).split()))


def trial(script, folder, server, env=(), flags=()):
    """Runs a script as a search's one trial, which must get to its end."""
    words = ["search", "--no-cache", "--max", "1", "--verbose", *flags]
    output = run(textwrap.dedent(script) + "\nprint('the end', 'of the job')", folder, server, env, words).output
    assert "the end of the job" in output, output
    return output


class Hub:
    """Enough of the Hugging Face Hub and its xet storage. It starts with one repository, me/base."""

    def __init__(self):
        self.repos = {"models/me/base": {"config.json": b"{}", "weights.xet": b"from xet"}}

    @staticmethod
    def env(server):
        return {"HF_ENDPOINT": server.url, "HF_TOKEN": "hf_test"}

    def __call__(self, request):
        path = request.path
        if path == "/api/whoami-v2":
            return {"name": "me", "orgs": [], "auth": {"accessToken": {"role": "write"}}}
        if path == "/api/repos/create":
            fields = json.loads(request.body)
            kind, name = f"{fields.get('type') or 'model'}s", f"me/{fields['name']}"
            self.repos.setdefault(f"{kind}/{name}", {})
            return {"url": f"{request.url}/{name if kind == 'models' else f'{kind}/{name}'}"}
        if found := re.fullmatch(r"/api/((?:model|dataset|space|bucket)s/me/[^/]+)/?([^/]*)/?(.*)", path):
            return self._api(request, *found.groups())
        if found := re.fullmatch(r"/(datasets/)?(me/[^/]+)/resolve/[^/]+/(.+)", path):
            return self._file(request, (found[1] or "models/") + found[2], unquote(found[3]))
        if path.startswith(("/v1/reconstructions/", "/reconstruction/")):
            chunks = {"start": 0, "end": 1}
            source = {"range": chunks, "url": f"{request.url}/xorb", "url_range": {"start": 0, "end": 15}}
            terms = [{"hash": "b" * 64, "unpacked_length": 8, "range": chunks}]
            if not request.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
                return b"", 416, {}
            return {"offset_into_first_range": 0, "terms": terms, "fetch_info": {"b" * 64: [source]}}
        if path == "/xorb":  # One chunk, not compressed.
            return b"\0\x08\0\0\0\x08\0\0from xet", 206, {}
        if path.endswith("/objects/batch"):
            return {"objects": json.loads(request.body)["objects"]}
        if request.method in READS or path.startswith("/v2/"):
            return {}, 404, {}
        return {"was_inserted": True, "result": 1}

    def _api(self, request, repo, action, rest):
        url = f"{request.url}/{repo.replace('models/', '')}"
        if repo.startswith("buckets/") and not action and request.method == "POST":
            self.repos[repo] = {}
            return {"url": url}
        if repo not in self.repos:
            return {}, 404, {"X-Error-Code": "RepoNotFound"}
        files = self.repos[repo]
        if action.startswith("xet-"):
            headers = {"X-Xet-Cas-Url": request.url, "X-Xet-Access-Token": "t", "X-Xet-Token-Expiration": "9999999999"}
            return {"casUrl": request.url, "accessToken": "t", "exp": 9999999999}, 200, headers
        if action == "preupload":
            names = [file["path"] for file in json.loads(request.body)["files"]]
            modes = {
                name: "lfs" if name.endswith((".bin", ".parquet", ".safetensors")) else "regular" for name in names
            }
            return {"files": [{"path": name, "uploadMode": modes[name], "shouldIgnore": False} for name in modes]}
        if action == "commit":
            for line in map(json.loads, request.body.splitlines()):
                if line["key"] in ("file", "lfsFile"):
                    files[line["value"]["path"]] = base64.b64decode(line["value"].get("content", ""))
            pull_request = f"{url}/discussions/1"
            return {"commitUrl": f"{url}/commit/{COMMIT}", "commitOid": COMMIT, "pullRequestUrl": pull_request}
        if action in ("tree", "paths-info"):
            wanted = [name for _, name in parse_qsl(request.body.decode())] if action == "paths-info" else files
            folder = unquote(rest.partition("/")[2])
            names = [name for name in files if name in wanted and name.startswith(folder)]
            if folder and not names:
                return {}, 404, {"X-Error-Code": "EntryNotFound"}
            return [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in names]
        siblings = [{"rfilename": name} for name in files]
        return {"id": repo.partition("/")[2], "sha": COMMIT, "xetEnabled": True, "siblings": siblings}

    def _file(self, request, repo, name):
        if name not in self.repos.get(repo, {}):
            return b"", 404, {"X-Error-Code": "EntryNotFound" if repo in self.repos else "RepoNotFound"}
        content = self.repos[repo][name]
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if name.endswith(".xet"):  # Only xet has the content.
            route = f"{request.url}/api/{repo}/xet-read-token/{COMMIT}"
            return b"not xet!", 200, {**headers, "X-Xet-Hash": "c" * 64, "X-Xet-Refresh-Route": route}
        return content, 200, headers


HUB_SCRIPT = """
    import os, pathlib
    from huggingface_hub import HfApi, hf_hub_download
    api, read = HfApi(), lambda *where, **how: pathlib.Path(hf_hub_download(*where, **how)).read_bytes()
    assert read("me/base", "config.json") == b"{}" and read("me/base", "weights.xet") == b"from xet"
    assert [file.path for file in api.get_paths_info("me/base", ["config.json"])] == ["config.json"]

    assert api.create_repo("search").repo_id == "me/search"
    assert api.list_repo_files("me/search") == [] and not api.file_exists("me/search", "small.txt")
    api.upload_file(path_or_fileobj=b"small", path_in_repo="small.txt", repo_id="me/search")
    os.makedirs("out", exist_ok=True)
    pathlib.Path("out/weights.bin").write_bytes(os.urandom(4 << 20))
    api.upload_folder(folder_path="out", path_in_repo="last", repo_id="me/search")
    assert sorted(api.list_repo_files("me/search")) == ["last/weights.bin", "small.txt"]
    assert api.repo_info("me/search").sha and read("me/search", "small.txt") == b"small"

    api.create_repo("me/base", exist_ok=True)
    api.create_branch("me/base", branch="list")
    api.upload_file(path_or_fileobj=b"new", path_in_repo="new.txt", repo_id="me/base", create_pr=True)
    assert {"config.json", "new.txt"} <= set(api.list_repo_files("me/base"))
    api.create_tag("me/base", tag="info")
    api.delete_branch("me/base", branch="list")
    api.delete_file("config.json", "me/base")
    if hasattr(api, "create_bucket"):
        assert api.create_bucket("search").bucket_id == "me/search"
        api.batch_bucket_files("me/search", add=[(b"data", "a.bin")], delete=["old.bin"])
    api.delete_repo("me/base")
"""
