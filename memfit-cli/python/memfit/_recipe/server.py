"""Answers memfit's questions about one model: `python -m memfit._recipe.server FOLDER PLACE`.

Importing the libraries takes longer than a recording, so it is done once. Each line of standard input is then a
question, which a forked process answers on an allocator of its own, in a file of FOLDER.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import select
import shutil
import signal
import sys
import time
import traceback
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from . import models, pipelines, run
from .job import Refusal, torch, with_defaults
from .models import Source
from .trace import Trace

POLL_SECONDS = 0.02
LONGEST_SECONDS = 600
# Each takes a core, and about a gigabyte.
MOST_CHILDREN = 4
# As pip names them, where that differs.
PACKAGES = {"PIL": "pillow", "sklearn": "scikit-learn"}


class Running(NamedTuple):
    answer: Path
    deadline: float
    most_host_bytes: int | None


def stand_in_for_values() -> None:
    """What a rehearsal does so that a model runs though no kernel does."""
    for part in ("fallbacks", "kernels", "values"):
        import_module(f"memfit._rehearsal.{part}").install()
    import_module("memfit._rehearsal.ranks").flatten_gathers(torch)


def import_ahead(source: Source) -> None:
    """None of this may start CUDA, or read which card there is: each forked process does that for itself."""
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_capability": (8, 0)}
    stand_ins = {name: mock.Mock(return_value=answer) for name, answer in answers.items()}
    library = models.library_of(source)

    def import_its_classes() -> None:
        if library == "diffusers":
            pipelines.build(source)
        elif library == "transformers" and not source.trust_remote_code:
            for names in models.classes_for(models.read_config(source)).values():
                getattr(import_module(library), names[0])

    with mock.patch.multiple(torch.cuda, **stand_ins, _lazy_init=mock.Mock(side_effect=RuntimeError)):
        # A question that needs one of these meets the same error, and reports it.
        for name in (library, "peft"):
            with contextlib.suppress(Exception):
                import_module(name)
        with contextlib.suppress(Exception):
            import_its_classes()


def _answer(source: Source, question: dict[str, Any]) -> dict[str, Any]:
    if "job" not in question:
        return {"profile": run.profile(source, question["head"])}
    stand_in_for_values()
    if question.get("wants_image_tokens"):
        return {"image_tokens": run.image_tokens(source, with_defaults(question["job"]))}
    traces = []

    def start() -> Trace:
        traces.append(Trace())
        return traces[0]

    counts = run.run(source, question["job"], start)
    guesses = import_module("memfit._rehearsal.guesses").report()
    unmeasured = import_module("memfit._rehearsal.runtime").unmeasured()
    return {"recording": {**counts, **traces[0].finish(), **guesses, "notes": unmeasured}}


def _refusal(error: Exception) -> dict[str, Any]:
    if isinstance(error, Refusal):
        return {"field": error.field, "problem": str(error)}
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.split(".")[0]
        return {"problem": f"this needs {package}: {sys.executable} -m pip install {PACKAGES.get(package, package)}"}
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if "/memfit/_rehearsal/" not in frame.filename
    ]
    frame = next((frame for frame in reversed(frames) if "/torch/" not in frame.filename), frames[-1])
    words = " ".join(str(error).split())[:300]
    if isinstance(error, ValueError) and "image size" in words.lower():
        return {"field": "image", "problem": f"is refused by the model ({words}); leave it out"}
    cause = f"{Path(frame.filename).name}:{frame.lineno} ({type(error).__name__}: {words})"
    return {"problem": f"the model fails in {cause}. Check its config, or size your own script with memfit rehearse"}


def _write(path: Path, answer: dict[str, Any]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(answer, separators=(",", ":")))
    draft.rename(path)


def _fork(source: Source, question: dict[str, Any], path: Path) -> int:
    process = os.fork()
    if process == 0:
        try:
            os.environ.update(question["environment"])
            try:
                answer = _answer(source, question)
            except Exception as error:
                traceback.print_exc()
                answer = {"refusal": _refusal(error)}
            _write(path, answer)
        finally:
            os._exit(0)
    return process


def _resident_bytes(process: int) -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _has_ended(process: int, running: Running) -> bool:
    """Ends one that takes too long or too much RAM. Such a failure says nothing lasting about the job."""
    problem = "the recording crashed"
    if os.waitpid(process, os.WNOHANG)[0] == 0:
        if time.monotonic() > running.deadline:
            problem = f"the recording took over {LONGEST_SECONDS // 60} minutes; try a smaller job"
        elif running.most_host_bytes and _resident_bytes(process) > running.most_host_bytes:
            problem = "the recording took over half of this machine's free RAM; try a smaller job"
        else:
            return False
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
    if not running.answer.exists():
        _write(running.answer, {"failure": problem})
    return True


def serve(folder: Path, source: Source) -> None:
    """Until standard input ends, as it does however memfit ends."""
    children: dict[int, Running] = {}
    waiting: list[dict[str, Any]] = []
    most_children = min(len(os.sched_getaffinity(0)), MOST_CHILDREN)
    unread = b""
    try:
        import_ahead(source)
        gc.freeze()  # Each child's collector would walk all that was imported, and so copy it.
        while True:
            if select.select([0], [], [], POLL_SECONDS)[0]:
                more = os.read(0, 1 << 16)
                if not more:
                    return
                *lines, unread = (unread + more).split(b"\n")
                waiting += map(json.loads, lines)
            children = {process: running for process, running in children.items() if not _has_ended(process, running)}
            while waiting and len(children) < most_children:
                question = waiting.pop(0)
                path = folder / question["answer"]
                running = Running(path, time.monotonic() + LONGEST_SECONDS, question["most_host_bytes"])
                children[_fork(source, question, path)] = running
    finally:
        for process in children:
            os.kill(process, signal.SIGKILL)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with contextlib.suppress(KeyboardInterrupt):
        serve(Path(sys.argv[1]), Source(sys.argv[2], trust_remote_code=sys.argv[3:] == ["--trust-remote-code"]))
    os._exit(0)
