"""One function for each of memfit's commands."""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
import traceback
from typing import TYPE_CHECKING, Any, Iterator, Sequence, Union

from .program import Error, as_words, call
from .results import Diagnosis, Estimate, Machine, Rehearsal, Search
from .subjects import Question

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .flags import DiagnoseFlags, EstimateFlags, RehearseFlags, SearchFlags

Word = Union[str, int, float, "os.PathLike[str]"]


def estimate(subject: object, /, *, model: object = None, **flags: Unpack[EstimateFlags]) -> Estimate:
    """Whether a job fits a card, as `memfit estimate` says.

    `subject` is a name, a hub id or a path; a config or a model of transformers, peft or timm; a trainer's config, as a
    dict or as `TrainingArguments`; or a `Trainer`. `model` is the one that a trainer's config trains.
    """
    if "args" in flags:
        raise Error("a trainer's arguments come first, as in estimate(arguments, model=model)")
    with tempfile.TemporaryDirectory(prefix="memfit-") as folder:
        question = Question(folder, subject, model, dict(flags))
        try:
            # A model that must be recorded is recorded with this environment's libraries.
            reply = call("estimate", question.words, variables={"VIRTUAL_ENV": sys.prefix})
        except Error as error:
            raise question.refusal(error) from None
    return Estimate(question.checked(reply))


def rehearse(command: Sequence[Word] | os.PathLike[str], /, **flags: Unpack[RehearseFlags]) -> Rehearsal:
    """What a PyTorch script or a notebook would need on a card, as `memfit rehearse` says. It needs no GPU."""
    words = _words_of(command)
    if len(words) == 1 and words[0].lower().endswith(".ipynb"):
        flags["python"] = flags.get("python") or sys.executable
    return Rehearsal(call("rehearse", [*as_words(flags), "--", *words]))


def search(command: Sequence[Word], /, **flags: Unpack[SearchFlags]) -> Search:
    """The largest batch that a command can run with, as `memfit search` finds it. `{batch}` stands for it."""
    return Search(call("search", [*as_words(flags), "--", *_words_of(command)]))


def probe() -> Machine:
    """This machine's RAM and GPUs, as a job would see them."""
    return Machine(call("probe", []))


def diagnose(
    failure: str | bytes | BaseException | int | os.PathLike[str], /, **flags: Unpack[DiagnoseFlags]
) -> Diagnosis:
    """Whether a job ran out of memory, and what to try.

    `failure` is the text of its output, an exception, a log's `pathlib.Path`, or a Slurm job's id as an int.
    """
    if isinstance(failure, (int, os.PathLike)):
        return Diagnosis(call("diagnose", [*as_words(flags), "--", *_words_of([failure])]))
    if not isinstance(failure, (str, bytes, BaseException)):
        raise Error(
            f"cannot diagnose a {type(failure).__name__}; give text, an exception, a pathlib.Path or a job's id"
        )
    if isinstance(failure, str) and "\n" not in failure and (os.path.isfile(failure) or failure.isdigit()):
        raise Error(
            f"{failure!r} would be read as a job's output; give a file as a pathlib.Path, or a job's id as an int"
        )
    if isinstance(failure, BaseException):
        failure = "".join(traceback.format_exception(type(failure), failure, failure.__traceback__))
    text = failure.encode(errors="replace") if isinstance(failure, str) else failure
    return Diagnosis(call("diagnose", [*as_words(flags), "-"], stdin=text))


def is_oom(error: BaseException | str, /) -> bool:
    """Whether this error, or one that it was raised `from`, says that the GPU or the host is out of memory."""
    return diagnosis_of(error).cause in ("gpu_oom", "host_oom")


def diagnosis_of(error: BaseException | str) -> Diagnosis:
    """By the messages alone, as `Diagnoser::error` reads one in Rust."""
    text = error if isinstance(error, str) else "".join(_messages(error))
    return Diagnosis(call("diagnose", ["-"], stdin=f"{text}\n".encode(errors="replace")))


def _messages(error: BaseException | None) -> Iterator[str]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        # NumPy's and others' subclasses go by names of their own.
        yield "MemoryError: " if isinstance(error, MemoryError) else ""
        yield from traceback.format_exception_only(type(error), error)
        error = error.__cause__


def _words_of(command: Any) -> list[str]:
    if isinstance(command, os.PathLike) or isinstance(command, str) and os.path.isfile(command):
        command = [command]
    words = shlex.split(command) if isinstance(command, str) else command
    return [os.fsdecode(word) if isinstance(word, os.PathLike) else str(word) for word in words]
