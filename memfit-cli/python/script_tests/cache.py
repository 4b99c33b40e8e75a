"""Fetches public scripts with git, and keeps them, their data and their packages outside the repository."""

import hashlib
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("MEMFIT_SCRIPT_CACHE") or USER_CACHE / "memfit-script-tests").absolute()


def cached(name, version, make):
    """Returns the file or folder that `make(path)` writes. It is made once for each version."""
    path = CACHE / f"{name}-{hashlib.sha256(version.encode()).hexdigest()[:12]}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half an entry.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            make(Path(scratch, name))
            Path(scratch, name).rename(path)
    return path


def generated(recipe):
    """Returns what a recipe of stand_in_data.py writes. Any change to that file renews it."""
    return cached(recipe.__name__, inspect.getsource(inspect.getmodule(recipe)), recipe)


def virtual_environment(packages):
    def make(path):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--relocatable", "--python", sys.executable, path], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", path, *packages], check=True)

    return cached("venv", repr([sys.version, packages]), make)


@dataclass(frozen=True)
class Source:
    """The Python files under one folder of a GitHub repository."""

    repository: str
    commit: str
    folder: str = ""

    def fetched(self):
        return cached(self.repository.split("/")[1], repr(self), self._check_out) / self.folder

    def _check_out(self, path):
        def git(*words):
            subprocess.run(["git", *words], cwd=path, check=True, timeout=600)

        path.mkdir()
        git("init", "--quiet")
        git("remote", "add", "origin", f"https://github.com/{self.repository}")
        git("sparse-checkout", "set", "--no-cone", str(Path("/", self.folder, "**/*.py")))
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", self.commit)
        git("checkout", "--quiet", self.commit)
        shutil.rmtree(path / ".git")
