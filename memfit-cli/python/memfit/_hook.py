"""Starts memfit's parts inside each Python process of a job. No fault in them may reach the job.

Imports run one way, from this module down:

    _hook                          chooses what this job needs
    _servers, _trial, _rehearsal   only for trials and rehearsals
    _whole_run                     takes a script through its run in a few steps
    _poller, _training, _phases    watch memory, the training loop, and a trainer's phases
    _channel                       talks to memfit
    _frameworks, _imports          ask the frameworks, and wait for imports
"""

from __future__ import annotations

import atexit
import os
import sys

from . import _channel, _frameworks, _poller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRAINERS = frozenset({"transformers", "lightning", "pytorch_lightning"})

_is_watching = False


def install() -> None:
    """Called once, as Python starts. A process that uses no framework gets no thread."""
    if not _channel.events_files:
        return
    _watch_this_process()
    if _channel.cleanup_file:
        _poller.start()
    if os.environ.get("MEMFIT_TRIAL"):
        _install_trial()


def begin_block(events_file: str) -> None:
    """From now on, a tracker that this process has started hears from it too."""
    _watch_this_process()
    with _channel.lock:
        _channel.report()
        # A trial's peaks are being judged.
        if not os.environ.get("MEMFIT_TRIAL"):
            _frameworks.reset_peaks()
        _poller.report_before_resets()
        _channel.events_files.append(events_file)
        _channel.reported_stats = {}
        for name in _frameworks.PACKAGES.union(TRAINERS).intersection(sys.modules):
            _before_import(name)
    phases = sys.modules.get(f"{__package__}._phases")
    if phases:
        phases.begin_block()


def end_block(events_file: str) -> None:
    with _channel.lock:
        _channel.report()
        _channel.events_files.remove(events_file)


def _before_import(name: str) -> None:
    if name in _frameworks.PACKAGES:
        _poller.start()
    # A trial has no stages to show.
    elif name in TRAINERS and not os.environ.get("MEMFIT_TRIAL"):
        try:
            from . import _phases
        except ImportError:  # The tracker has gone, and its copy of this package with it.
            return
        _phases.install()


def _watch_this_process() -> None:
    global _is_watching
    if _is_watching:
        return
    _is_watching = True
    atexit.register(_at_exit)
    # Each fork makes a new lock, so it is looked up anew.
    os.register_at_fork(
        before=lambda: _channel.lock.acquire(),
        after_in_parent=lambda: _channel.lock.release(),
        after_in_child=_after_fork,
    )
    sys.meta_path.insert(0, _ImportWatcher())


def _install_trial() -> None:
    """These are imported late, so that a job that is only tracked does not pay for them."""
    from . import _servers

    _servers.install()
    _channel.report(work={})  # A process that starts shows that the job has outlived any earlier exception.
    if os.environ.get("MEMFIT_REHEARSAL"):
        from . import _rehearsal

        _rehearsal.install()
    elif os.environ.get("MEMFIT_STEPS") or os.environ.get("MEMFIT_WHOLE_RUN"):
        from . import _trial

        _trial.install()


class _ImportWatcher:
    """Watches frameworks and trainers as they are imported, and supplies `memfit` to a job that has no such module."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        _before_import(name)
        if name != "memfit":
            return None
        from importlib.machinery import PathFinder

        from ._imports import find_without

        theirs = find_without(self, name)
        # A folder of that name, as for logs, is found too, but has no code.
        if theirs is not None and (theirs.origin or any(map(_has_modules, theirs.submodule_search_locations or ()))):
            return theirs
        return PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(__file__))])

    def invalidate_caches(self) -> None:
        pass


def _has_modules(folder: str) -> bool:
    return os.access(folder, os.R_OK) and any(name.endswith(".py") for name in os.listdir(folder))


def _after_fork() -> None:
    _channel.reset_after_fork()
    _poller.restart_after_fork()


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)  # Python sets this when it prints an uncaught exception.
    is_interactive = hasattr(sys, "ps1")
    if error is not None and not isinstance(error, KeyboardInterrupt) and not is_interactive:
        _channel.report(exception=_channel.text_of(error))
    elif os.environ.get("MEMFIT_TRIAL"):
        _channel.report(work={})  # A script that ends well has outlived any exception of a helper that it ran.
    else:
        _channel.report()
    _channel.stop_reading_stats()
