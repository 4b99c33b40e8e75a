"""Shows what the command says on standard error while it works."""

from __future__ import annotations

import re
import sys
from typing import Any

# It stands in front of a line that replaces the one before it.
REDRAW = b"\r\x1b[K"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
WARNING = "memfit: "
# A script's own output can be endless, and a notebook keeps all that it is sent.
MOST_LINES = 30


def show_progress(pipe: Any) -> None:
    """Until the pipe ends."""
    in_notebook = hasattr(getattr(sys.modules.get("IPython"), "get_ipython", bool)(), "kernel")
    view = _Cell() if in_notebook else _Stream()
    unfinished = b""
    try:
        while chunk := pipe.read1():
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            view.update([_last_drawing(line) for line in lines], _last_drawing(unfinished))
            unfinished = unfinished[max(unfinished.rfind(REDRAW), 0) :]
    finally:
        view.close()


def _last_drawing(line: bytes) -> str:
    return COLOUR.sub("", line.rpartition(REDRAW)[2].decode(errors="replace"))


class _Stream:
    """As the command itself would: the line that changes shows only on a terminal."""

    def __init__(self) -> None:
        self._redraw = REDRAW.decode() if sys.stderr and sys.stderr.isatty() else ""

    def update(self, lines: list[str], changing: str) -> None:
        text = "".join(f"{line}\n" for line in lines)
        if sys.stderr:
            print(self._redraw + text + (changing if self._redraw else ""), end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        self.update([], "")


class _Cell:
    """An output that changes in place. It is emptied at the end, when the answer says it all, but warnings stay."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._display: Any = None

    def update(self, lines: list[str], changing: str) -> None:
        for line in lines:
            if line.startswith(WARNING):
                print(line, file=sys.stderr)
            else:
                self._lines.append(line)
        del self._lines[:-MOST_LINES]
        content = {"text/plain": "\n".join([*self._lines, changing]).strip("\n")}
        if self._display:
            self._display.update(content, raw=True)
        else:
            self._display = sys.modules["IPython.display"].display(content, raw=True, display_id=True)

    def close(self) -> None:
        if self._display:
            self._display.update({"text/plain": ""}, raw=True)
