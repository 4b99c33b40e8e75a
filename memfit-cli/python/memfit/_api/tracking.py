"""Tracks a block of this process, with the same tracker as `memfit track`, in a process beside it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, ContextManager, Iterator, Mapping, Sequence

from .program import Error, as_words, command_line, message_in, reply_in
from .results import Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .flags import TrackFlags

# A block is often over in seconds.
INTERVAL = "100ms"


def track(**flags: Unpack[TrackFlags]) -> ContextManager[Run]:
    """Measures a block's peak host and GPU memory, in this process and its children, by stage.

    The run has its figures when the block has ended, even by an exception. PyTorch's own peak statistics are reset as
    the block begins, or its earlier peaks would count.
    """
    return tracked(as_words(flags))


@contextlib.contextmanager
def tracked(words: Sequence[str]) -> Iterator[Run]:
    if sys.platform != "linux":
        raise Error("tracking needs Linux; run this there, or under WSL")
    has_interval = any(word.startswith("--interval") for word in words)
    line = command_line(
        "track", [f"--pid={os.getpid()}", *words, *([] if has_interval else [f"--interval={INTERVAL}"])]
    )
    pipe = subprocess.PIPE
    # In a session of its own, it outlasts the Ctrl-C that ends the block.
    tracker: Any = subprocess.Popen(line, stdin=pipe, stdout=pipe, start_new_session=True)
    run, status, owner = Run(None), 1, os.getpid()
    try:
        variables = message_in(tracker.stdout.readline(), tracker.poll())["variables"]
    except BaseException:
        tracker.communicate()
        raise
    try:
        with _reporting(variables):
            yield run
        status = 0
    except KeyboardInterrupt:
        status = 130  # As a shell has it.
        raise
    except SystemExit as ending:
        status = int(ending.code not in (None, 0))
        raise
    finally:
        # A fork that leaves the block must not end its parent's run.
        if os.getpid() == owner:
            printed = tracker.communicate(f"{status}\n".encode())[0]
            # The block's own error matters more than a tracker that was killed.
            with contextlib.suppress(Error) if status else contextlib.nullcontext():
                run._reply = reply_in(printed, tracker.returncode)


@contextlib.contextmanager
def _reporting(variables: Mapping[str, str]) -> Iterator[None]:
    """Sends this process's events to the tracker, and its children's too unless an outer tracker has those."""
    # Under `memfit track`, the hook is a private copy of this package, and has the thread and the wrappers.
    package = "_memfit" if "_memfit._hook" in sys.modules else __name__.rpartition("._api")[0]
    hook, channel = (import_module(f"{package}.{name}") for name in ("_hook", "_channel"))
    for_children = {} if "MEMFIT_EVENTS" in os.environ else variables
    before = {name: os.environ.get(name) for name in for_children}
    events = variables["MEMFIT_EVENTS"]
    os.environ.update(for_children)
    hook.begin_block(events)
    try:
        yield
    except Exception as error:
        channel.report_to(events, exception=channel.text_of(error))
        raise
    finally:
        hook.end_block(events)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
