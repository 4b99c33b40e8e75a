"""Compiles the user's own code with its loops and its comparisons of counters handed to `statements`.

Only the code in memory changes, and each line keeps its number. Nothing is written to `__pycache__`.

    for batch in loader:      for batch in __memfit_for__(KEY, loader):
    while step < most:        for _ in __memfit_for__(KEY): if not __memfit_if__(KEY, step, most): break
    if step % every == 0:     if __memfit_if__(KEY, step, 0, every):
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from .._imports import after_import
from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

# A module with none of these words runs no model in a loop. Most of a project's modules are left alone for that.
WORDS = (b"backward(", b".step(", b"epoch", b"global_step", b".eval()", b"inference_mode", b".generate(")
# The installed code that is read like the user's: diffusers' denoising loops, and Lightning's unfreezing.
LIBRARY_FILES = (("diffusers", "pipeline_"), ("lightning", "finetuning.py"))


def install() -> None:
    from . import cues, statements

    builtins.__memfit_for__ = statements.iterate  # type: ignore[attr-defined]
    builtins.__memfit_if__ = statements.compare  # type: ignore[attr-defined]
    builtins.__memfit_patience__ = cues.holds_as_at_first  # type: ignore[attr-defined]
    get_code = SourceFileLoader.get_code

    def get_watched_code(loader: Any, name: str) -> Any:
        path = loader.path
        if course.is_users(path) or _is_library_loop(path):
            source = loader.get_data(path)
            if any(word in source for word in WORDS) or _is_library_loop(path):
                return _compile(source, path) or get_code(loader, name)
        return get_code(loader, name)

    SourceFileLoader.get_code = get_watched_code  # type: ignore[method-assign, assignment]
    after_import("runpy", _watch_run_path)
    _run_the_script.__cantrace__ = True  # type: ignore[attr-defined]  # Or no profiler would work in the script.
    sys.addaudithook(_run_the_script)


def _watch_run_path(runpy: Any) -> None:
    """A process that `multiprocessing` spawns loads the script that way."""

    def compile_watched(source: bytes, path: str, mode: str) -> Any:
        return (course.is_users(path) and _compile(source, path)) or compile(source, path, mode, dont_inherit=True)

    runpy.compile = compile_watched


def _is_library_loop(path: str) -> bool:
    return any(f"{package}{os.sep}" in path and f"{os.sep}{name}" in path for package, name in LIBRARY_FILES)


def compiled(source: str, path: str) -> CodeType:
    """Code of the user's that is in no file of its own, as a notebook's cell is."""
    watched = _compile(source, path) if course.IS_WANTED else None
    return watched or compile(source, path, "exec", dont_inherit=True)


def _compile(source: bytes | str, path: str, is_script: bool = False) -> CodeType | None:
    """None for code that is better left to Python, which also says best what is wrong with it."""
    # A job that cannot have PyTorch has no loop to shorten.
    if "torch" not in sys.modules and not PathFinder.find_spec("torch"):
        return None
    from . import syntax

    try:
        watched = syntax.compile_watched(source, path)
        # A script with no loop is run from here too, since nothing else shows its exit status.
        return watched or (compile(source, path, "exec", dont_inherit=True) if is_script else None)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _run_the_script(event: str, arguments: Any) -> None:
    """Python has no hook for compiling its main program. So that is run from here, just before Python would."""
    if event == "cpython.run_command":
        _run_as_main(_compile(arguments[0], "<string>"))
    elif event == "cpython.run_file" and os.path.isfile(path := arguments[0]) and course.is_users(path):
        loader = SourceFileLoader("__main__", path)
        code = _compile(loader.get_data(path), path, is_script=True)
        _run_as_main(code, __file__=path, __cached__=None, __loader__=loader)


def _run_as_main(code: CodeType | None, **names: object) -> None:
    if code is None:
        return
    main = vars(sys.modules["__main__"])
    main.update(names)
    try:
        exec(code, main)
    except SystemExit as ending:
        course.exit_code = ending.code
        raise
    except Exception as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error.with_traceback(trace), trace
        sys.excepthook(type(error), error, trace)
        raise SystemExit(1) from None
    raise SystemExit
