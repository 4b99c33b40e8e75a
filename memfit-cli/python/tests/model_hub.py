"""A loopback hub that serves folders as models, in parts if asked, and records how much of each checkpoint it sent."""

import collections
import os
import re
import shutil
import subprocess
import sys

from stand_ins import Hub

CHECKPOINTS = (".safetensors", ".bin")


class ModelHub(Hub):
    """Each folder in `models` is me/FOLDER. me/gated shows its config and refuses its weights."""

    def __init__(self, models):
        super().__init__()
        self.sent = collections.Counter()
        for model in models.iterdir():
            files = (path for path in model.rglob("*") if path.is_file())
            self.repos[f"models/me/{model.name}"] = {str(path.relative_to(model)): path.read_bytes() for path in files}

    def _file(self, request, repo, name):
        if repo == "models/me/gated" and name.endswith(CHECKPOINTS):
            return b"", 403, {"X-Error-Code": "GatedRepo"}
        content, status, headers = super()._file(request, repo, name)
        if status == 200 and (part := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
            content, status = content[int(part[1]) : int(part[2]) + 1], 206
        if request.method == "GET" and name.endswith(CHECKPOINTS):
            self.sent[repo, name] += len(content)
        return content, status, {"X-Repo-Commit": "a" * 40, **headers}

    def share_sent(self):
        """Of the checkpoints that were read at all."""
        return sum(self.sent.values()) / sum(len(self.repos[repo][name]) for repo, name in self.sent)


def make(script, folder):
    """Runs a script that saves models."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def copy_without_weights(models, target):
    shutil.copytree(models, target, ignore=shutil.ignore_patterns(*(f"*{suffix}" for suffix in CHECKPOINTS)))


def checkpoints_in(folder):
    """Files of such a name, and blobs or drafts that are large enough to be one."""
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return [path for path in files if path.name.endswith(CHECKPOINTS) or path.lstat().st_size > 1 << 20]


# For scripts. It gives the allocator's figures for a load, from an empty card.
MEASURE = """
import gc, os, torch
os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # Threads would take their blocks in any order.

def measure(load, *arguments):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model = load(*arguments)
    assert torch.cuda.memory_allocated() and model is not None
    return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()

def fails(words, load, *arguments, **options):
    try:
        load(*arguments, **options)
    except Exception as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"{arguments} was loaded")
"""
