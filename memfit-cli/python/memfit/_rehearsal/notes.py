"""What the user must be told: where a rehearsal departs from a real run, and why it cannot go on."""

from __future__ import annotations

import functools
import os
import sys

from .. import _channel
from .._whole_run import course
from . import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Iterable, Iterator, NoReturn

MOST_PLACES = 3

_places: dict[str, list[str]] = {}


def note(text: str, place: str | None = None) -> None:
    """Each text is told once. A `{}` in it stands for the places that it is true of."""
    places = _places.setdefault(text, [])
    if "{}" in text and len(places) <= MOST_PLACES:
        place = place or here()
        if place not in places:
            places.append(place)


def all_notes() -> list[str]:
    def listed(places: list[str]) -> str:
        return ", ".join(places[:MOST_PLACES]) + (" and more" if len(places) > MOST_PLACES else "")

    return [text.replace("{}", listed(places)) for text, places in _places.items()]


def abort(reason: str) -> NoReturn:
    """End the rehearsal with no figures. An exception would not do, since the script might catch it."""
    if not settings.FOLDER:
        raise RuntimeError(reason)
    publish("refusal.txt", reason.encode(errors="replace"))
    _channel.end_trial()


def publish(name: str, content: bytes) -> None:
    """Hand memfit a file, whole or not at all."""
    draft = os.path.join(settings.FOLDER, f"draft-{os.getpid()}")
    with open(draft, "wb") as file:
        file.write(content)
    os.replace(draft, os.path.join(settings.FOLDER, name))


def hide_our_frames() -> None:
    """A traceback of the script's should read as it would without memfit."""
    show = sys.excepthook

    def show_without_ours(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        from traceback import walk_tb

        link = trace
        while link and link.tb_next:
            if link.tb_next.tb_frame.f_code.co_filename.startswith(course.OURS):
                link.tb_next = link.tb_next.tb_next
            else:
                link = link.tb_next
        show(kind, error, trace)
        # Only the end of the output is shown, which is mostly PyTorch's frames.
        frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(trace)]
        frames = [(file, line) for file, line in frames if file != "<string>"]  # Nobody could look that up.
        if place := own_line(reversed(frames)) or user_line(reversed(frames)):
            _channel.report(note=f"The error was raised at {place}.")

    sys.excepthook = show_without_ours


def here() -> str:
    """The line of the script, or of a library, that is calling PyTorch now."""
    return user_line(stack()) or "an unknown line"


def stack() -> Iterator[tuple[str, int]]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def user_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost frame that is not PyTorch's, Triton's, Python's or ours."""
    return next((course.place(file, line) for file, line in frames if _is_shown(file)), None)


def own_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost frame that is in no installed package either."""
    return next((course.place(file, line) for file, line in frames if _is_users(file)), None)


_is_users = functools.lru_cache(maxsize=None)(course.is_users)


@functools.lru_cache(maxsize=None)
def _is_shown(file: str) -> bool:
    files = (getattr(sys.modules.get(name), "__file__", None) for name in ("torch", "triton"))
    skipped = tuple(os.path.dirname(file) + os.sep for file in (*files, _channel.__file__) if file)
    return not (file.startswith(skipped) or course.is_standard_library(file))
