"""Will this job fit on the GPU, what is its largest batch, and what did it use?

    memfit.estimate("gpt2", batch=8, gpu="t4").verdict
    memfit.rehearse(["python", "train.py"], gpu="h100")
    memfit.search(["python", "train.py", "--batch", "{batch}"]).batch
    with memfit.track() as run: ...

Each call runs the `memfit` command, and its keywords are that command's flags. All but `stage` and `on_cleanup` is
imported at its first use, so that `import memfit` costs next to nothing.
"""

from __future__ import annotations

import sys

from . import _channel

TYPE_CHECKING = False  # Importing typing would slow the start of every Python process.
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    from ._api import (
        Diagnosis,
        Error,
        Estimate,
        Machine,
        Rehearsal,
        Run,
        Search,
        diagnose,
        estimate,
        is_oom,
        probe,
        rehearse,
        retry,
        search,
        track,
    )

    Callback = TypeVar("Callback", bound=Callable[[], object])
    __version__: str

__all__ = [
    "Diagnosis",
    "Error",
    "Estimate",
    "Machine",
    "Rehearsal",
    "Run",
    "Search",
    "diagnose",
    "estimate",
    "is_oom",
    "on_cleanup",
    "probe",
    "rehearse",
    "retry",
    "search",
    "stage",
    "track",
]


def stage(name: str) -> None:
    """End the current stage, and begin one called `name`. It does nothing where nothing is tracked."""
    _live_channel().report(stage=str(name))


def on_cleanup(callback: Callback) -> Callback:
    """Call `callback` when `--cleanup-at` asks for memory back. Works as a decorator.

    It runs on a background thread, before garbage is collected and the CUDA cache emptied.
    """
    _live_channel().cleanup_callbacks.append(callback)
    return callback


def load_ipython_extension(shell: Any) -> None:
    """Adds the `%%memfit` cell magic. `import memfit` does so too."""

    def memfit(line: str, cell: str) -> object:
        """Run this cell, and show the memory that it used. It takes the flags of `memfit track`."""
        from ._api.magic import run_tracked

        return run_tracked(shell, line, cell)

    shell.register_magic_function(memfit, "cell")


def _live_channel() -> Any:
    """The hook in this process is a private copy of the package. Its channel has the lock and the thread."""
    return sys.modules.get("_memfit._channel", _channel)


# A type checker that saw this would take any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from ._api.program import version

            return version()
        if name not in __all__:
            raise AttributeError(f"module 'memfit' has no attribute {name!r}")
        from . import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return __all__


_shell = getattr(sys.modules.get("IPython"), "get_ipython", bool)()
if _shell:
    load_ipython_extension(_shell)
