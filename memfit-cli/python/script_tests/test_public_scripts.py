"""Rehearses each script of catalogue.py, and compares some with a rehearsal of their whole length."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cache import Source, generated, virtual_environment
from catalogue import SCRIPTS

COMPARED = [script for script in SCRIPTS if script.compared_with is not None]


@pytest.fixture
def folder(script, project):
    """A copy of the script's folder, with links to its inputs."""
    folder = project
    if script.source:
        folder = shutil.copytree(script.source.fetched(), project / script.source.folder, dirs_exist_ok=True)
    for path, given in script.inputs.items():
        link = Path(os.path.normpath(folder / path))
        if link.exists():  # It holds the script that would download the real data.
            shutil.rmtree(link)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(given.fetched() if isinstance(given, Source) else generated(given))
    return folder


@pytest.fixture
def run(memfit, script, folder, tmp_path):
    """Returns the JSON of a rehearsal, and its seconds. pytest shows the script's output if the test fails."""
    programs = virtual_environment(script.packages) / "bin" if script.packages else Path(sys.executable).parent
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
        # The libraries find their stand-ins here, and leave the user's caches and the network alone.
        "HF_HOME": str(tmp_path / "hf-home"),
        "HF_HUB_OFFLINE": "1",
        "TORCH_HOME": str(folder / "torch-home"),
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(folder),
        "YOLO_OFFLINE": "true",
    }

    def run(*flags, arguments=""):
        options = ["--json", "--verbose", "--gpu", script.gpu, "--limit", "6GiB", "--timeout", "10m", *flags]
        command = [memfit, "rehearse", *options, "--", *shlex.split(f"{script.command} {arguments}")]
        print("cd", folder, "&&", shlex.join(command))
        start = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
        assert done.stdout, f"memfit gave no report, and exited with {done.returncode}"
        (tmp_path / "report.json").write_text(done.stdout)
        return json.loads(done.stdout), time.monotonic() - start

    return run


def gib(size):
    return "unknown" if size is None else f"{size / 2**30:.2f} GiB"


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_verdict(script, run, table):
    row = table("Public scripts", {"script": script.name, "card": script.gpu, "verdict": "none"})
    report, seconds = run()
    phases = [phase["name"] for phase in report.get("phases", [])]
    row.update(verdict=report["verdict"], need=gib(report["required_bytes"]), seconds=round(seconds))
    row.update({"phases": ", ".join(phases), "not reached": "; ".join(report.get("not_reached", []))})

    assert report["verdict"] in ["fits", "tight", "does_not_fit"]
    assert {"training", *script.phases} <= set(phases)


@pytest.mark.parametrize("script", COMPARED, ids=lambda script: script.name)
def test_against_full_length(script, run, table):
    row = table("Shortened and full-length rehearsals", {"script": script.name})
    short, short_seconds = run(arguments=script.compared_with)
    full, full_seconds = run("--steps", "1000000", arguments=script.compared_with)
    difference = short["required_bytes"] / full["required_bytes"] - 1
    for name, report, seconds in [("shortened", short, short_seconds), ("full", full, full_seconds)]:
        row[name] = f"{gib(report['required_bytes'])}, {report['steps']} steps, {seconds:.0f} s"
    row["difference"] = f"{difference:+.1%}"

    assert short["skipped_ahead"] and not full["skipped_ahead"]
    assert difference >= -0.02
