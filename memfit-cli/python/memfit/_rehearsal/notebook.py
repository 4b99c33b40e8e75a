"""Runs a Jupyter notebook's code cells in order, in this process, as its kernel would.

IPython turns magics into Python, and runs them. Each cell is compiled here, so that its loops can be shortened and
its lines have names such as `train.ipynb cell 3:7`.
"""

from __future__ import annotations

import contextlib
import json
import linecache
import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from typing import Any

from .. import _channel
from .._whole_run import outside, rewrite
from . import failures, notes

# These only time or hide their cell, which is run without them.
WRAPPING_MAGIC = re.compile(r"\A(\s*)%%(time|timeit|capture|memfit|prun)\b.*")
# The same for one statement, with the magic's options. Thousands of repeats would show nothing new.
TIMING_MAGIC = re.compile(r"^([ \t]*)%(?:timeit|time)[ \t]+(?:-[nrp][ \t]*\d+[ \t]+|-[qotc]+[ \t]+)*", re.MULTILINE)
# These show plots, help with editing, or install packages.
IDLE_MAGICS = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload", "aimport", "tensorboard")
INSTALLERS = ("pip", "conda", "mamba", "micromamba", "uv")
INSTALLATION = re.compile(
    r"\b(pip3?|conda|mamba|micromamba|uv|apt|apt-get)\s+(\S+\s+)*?(install|uninstall|add|update)\b"
)
SEPARATORS = (";", "&", "&&", "|", "||", "(")
# Notebooks look at the machine, fetch data and log in with these. Their failure hides no work on the GPU.
BYSTANDERS = outside.HARMLESS | frozenset(
    """cd chmod conda curl export find gdown git grep head hf huggingface-cli kaggle lscpu module nvcc pip pwd sed
    tail tee tensorboard tree true uname wandb wc wget which""".split()
)
# Bash keeps the status of a command that fails, unless that is a bystander and no pipeline. A file that is sourced
# sets up the environment, or else its own commands come here too.
ON_FAILURE = (
    "status=$? count=${#PIPESTATUS[@]}; case $count:${BASH_COMMAND%% *} in "
    + "|".join(f"1:{program}" for program in sorted(BYSTANDERS | {"source", "."}))
    + ") ;; *) failure=$status;; esac"
)


def run() -> None:
    """The notebook is the one argument."""
    path = sys.argv[1]
    os.chdir(os.path.dirname(path))
    sys.argv[:] = [path]
    os.environ["MPLBACKEND"] = "agg"
    # In a shell line, `python` is the kernel's.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    output: Any = sys.stdout
    output.reconfigure(errors="replace")  # A notebook can print any text, whatever the locale.
    shell = _shell()
    for number, cell in enumerate(_code_cells(path), start=1):
        name = f"{path} cell {number}"
        text = WRAPPING_MAGIC.sub(r"\1pass", "".join(cell["source"]))
        source = shell.transform_cell(TIMING_MAGIC.sub(r"\1", text))
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        is_meant_to_fail = "raises-exception" in cell.get("metadata", {}).get("tags", ())
        with failures.passed_over() if is_meant_to_fail else contextlib.nullcontext():
            exec(rewrite.compiled(source, name), shell.user_global_ns)


def _code_cells(path: str) -> list[dict[str, Any]]:
    """Those that "Run all" gives a number."""
    with open(path, "rb") as file:
        cells = json.load(file)["cells"]
    return [cell for cell in cells if cell.get("cell_type") == "code" and "".join(cell.get("source", "")).strip()]


def _shell() -> Any:
    config = import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    shell = import_module("IPython.core.interactiveshell").InteractiveShell.instance(config=config)
    del sys.ps1  # With IPython's prompt, the hook would take an uncaught error for a typing mistake.
    lines, cells = (shell.magics_manager.magics[kind] for kind in ("line", "cell"))
    lines.update(dict.fromkeys(IDLE_MAGICS, lambda line: None))
    lines.update(dict.fromkeys(INSTALLERS, _skip_installation))
    cells.update(dict.fromkeys(("bash", "sh"), lambda line, cell: _run_in_shell(cell)))
    shell.system = lambda line: _run_in_shell(shell.var_expand(line, depth=1))
    return shell


def _skip_installation(line: str = "") -> None:
    note = f"The notebook's installations were skipped, so it ran with the packages of {sys.executable}."
    _channel.report(note=note)


def _run_in_shell(lines: str) -> None:
    """In a notebook a failure goes unnoticed, but here it may mean that the training never ran."""
    if INSTALLATION.search(lines):
        _skip_installation()
        # Such a line may go on to fetch data.
        parts = re.split(r"(&&|;|\n)", lines.replace("\\\n", " "))
        lines = "".join("true" if INSTALLATION.search(part) else part for part in parts)
    place = notes.own_line(notes.stack()) or "an unknown line"
    outside.end_before(lines, place)
    # The last command's status would hide an earlier one's, as in `python train.py | tee log`.
    script = f"set -o pipefail; trap {shlex.quote(ON_FAILURE)} ERR; {lines}\nexit ${{failure:-$?}}"
    status = subprocess.run(["bash", "-c", script]).returncode
    if status == 0:
        return
    failure = f"The shell command at {place} failed with status {status}."
    if not _programs_in(lines) <= BYSTANDERS:
        raise ChildProcessError(f"{failure} If the job does not need it, give its cell the tag raises-exception.")
    _channel.report(note=failure)


def _programs_in(lines: str) -> set[str]:
    words = shlex.shlex(lines.replace("\\\n", " ").replace("\n", "\n;"), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        line = [";", *words]
    except ValueError:
        return {lines}  # A quote is left open.
    return {word for sign, word in zip(line, line[1:]) if sign in SEPARATORS and word not in SEPARATORS}
