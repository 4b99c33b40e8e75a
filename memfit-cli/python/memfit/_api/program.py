"""Finds and runs the `memfit` command. `src/cli/caller.rs` is the other side."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .flags import NEGATED, REPEATED
from .progress import show_progress

PRECISIONS = {"torch.float32": "fp32", "torch.bfloat16": "bf16", "torch.float16": "fp16"}


class Error(Exception):
    """What the command would print after `error:`. A job that does not fit is an answer, and no error."""

    __module__ = "memfit"


class Reply(NamedTuple):
    json: dict[str, Any]
    text: str
    html: str


def command_line(command: str, words: Sequence[str]) -> list[str]:
    return [_program(), "__python", command, *words]


@functools.lru_cache(maxsize=None)
def version() -> str:
    return subprocess.check_output([_program(), "--version"], text=True).split()[-1]


@functools.lru_cache(maxsize=None)
def _program() -> str:
    """The one from this package's own wheel, or else the memfit that is tracking us, or else any."""
    from importlib import metadata

    packages = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    files = [file for it in metadata.distributions(name="memfit", path=[packages]) for file in it.files or ()]
    places = [str(file.locate()) for file in files if file.name in ("memfit", "memfit.exe")]
    # `pip install --target` puts it beside the package.
    places += [os.path.join(packages, "bin", "memfit"), os.environ.get("MEMFIT_PROGRAM", ""), "memfit"]
    found = next(filter(None, map(shutil.which, places)), None)
    if found is None:
        raise Error("the memfit command is not beside this package or on the PATH; pip install memfit's wheel")
    return found


def as_words(flags: Mapping[str, object]) -> list[str]:
    """`lora_rank=16` is `--lora-rank=16`. `None` leaves a flag out."""
    return [word for keyword, value in flags.items() for word in _words(keyword, value)]


def _words(keyword: str, value: object) -> Iterator[str]:
    name = keyword.replace("_", "-")
    if keyword == "quiet" and value:
        raise Error("a call prints no answer, so there is no quiet=; read the field that you want")
    if value is True:
        yield f"--{name}"
    elif value is False and keyword in NEGATED:
        yield f"--no-{name}"
    elif keyword == "image" and isinstance(value, (list, tuple)):
        yield f"--image={'x'.join(map(str, value))}"
    elif isinstance(value, (list, tuple, set, frozenset)):
        if keyword not in REPEATED:
            raise Error(f"--{name} takes one value, and got {value!r}; call once for each")
        yield from (f"--{name}={_text(item)}" for item in value)
    elif value is not None and value is not False:
        yield f"--{name}={_text(value)}"


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else PRECISIONS.get(str(value), str(value))


def call(command: str, words: Sequence[str], stdin: bytes = b"", variables: Mapping[str, str] | None = None) -> Reply:
    """Runs a command to its end, and shows its progress."""
    # A notebook's kernel may be in an environment that was never activated, and `python` should still mean this one.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    environment = {**os.environ, "PATH": path, **(variables or {})}
    # Files, unlike pipes, cannot fill up while we read the progress.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(stdin)
        given.seek(0)
        line = command_line(command, words)
        with subprocess.Popen(line, stdin=given, stdout=printed, stderr=subprocess.PIPE, env=environment) as process:
            try:
                show_progress(process.stderr)
            except BaseException:
                process.terminate()  # It then ends its trials, and removes their files.
                process.communicate()
                raise
        printed.seek(0)
        return reply_in(printed.read(), process.returncode)


def message_in(line: bytes, status: int | None) -> dict[str, Any]:
    if not line.strip():
        raise Error(f"the memfit command ended with no answer (status {status}); see what it printed")
    message: dict[str, Any] = json.loads(line)
    if "error" in message:
        raise Error(message["error"])
    return message


def reply_in(line: bytes, status: int | None) -> Reply:
    return Reply(**message_in(line, status))
