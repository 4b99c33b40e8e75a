"""Runs Python scripts under the memfit binary that $MEMFIT names. `cargo xtask test-python` sets it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def memfit():
    return os.environ["MEMFIT"]


@pytest.fixture
def cuda_python(memfit, tmp_path_factory):
    """The words that start Python on a null GPU of 8 GiB."""
    folder = str(tmp_path_factory.mktemp("gpu"))
    return [memfit, "rehearse", "--gpu", "8GiB", "--overhead", "0", "--bare", folder, "--", sys.executable]


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    """Its ranks meet in a file, since a TCP store would listen on every interface."""
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'meeting'}"]
    return [os.path.join(os.path.dirname(sys.executable), "torchrun"), "--local-addr=127.0.0.1", *meeting]


@pytest.fixture
def track(memfit, tmp_path):
    """Tracks a script, and returns the finished process with its `summary`."""

    def track(script, *flags, python=(sys.executable,), env=None, status=0):
        (tmp_path / "job.py").write_text(textwrap.dedent(script))
        command = [memfit, "track", "--summary", "summary.json", *flags, "--", *python, "job.py"]
        environment = {**os.environ, **(env or {})}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        done.summary = json.loads((tmp_path / "summary.json").read_text())
        return done

    return track


@pytest.fixture
def package(memfit, tmp_path, monkeypatch):
    """The variables with which `import memfit` finds this checkout's package, and that finds the binary."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.setenv("MEMFIT_PROGRAM", memfit)
    monkeypatch.setenv("MEMFIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def script(package, tmp_path):
    """Runs a script that uses the API and asserts for itself, and returns the finished process."""

    def script(text, python=(sys.executable,)):
        (tmp_path / "job.py").write_text(textwrap.dedent(text))
        done = subprocess.run([*python, "job.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done

    return script


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def rehearse(memfit, project):
    """Returns the JSON, or for an error the message. No rehearsal may change the project."""

    def rehearse(script, *flags, gpu="a100-40gb", status=0, launcher=(sys.executable,), arguments=(), env=None):
        (project / "job.py").write_text(textwrap.dedent(script))
        command = [memfit, "rehearse", "--json", "--gpu", gpu, *flags, "--", *launcher, "job.py", *arguments]
        before, environment = contents(project), {**os.environ, "HF_HUB_OFFLINE": "1", **(env or {})}
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stderr + done.stdout
        assert contents(project) == before
        return json.loads(done.stdout) if status != 2 else " ".join(done.stderr.split())

    return rehearse
