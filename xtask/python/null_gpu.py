"""Runs a function on the null GPU of `memfit rehearse --bare`, with an allocator that starts empty."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")

UNLIMITED = 1 << 50


def run(measure: Callable[[], Any], card_bytes: int = UNLIMITED) -> Any:
    """What `measure` returns in a process of its own, through JSON. None if it runs out of GPU memory."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            import_module("memfit._rehearsal.runtime").leave_room(card_bytes)
            import_module("memfit._recipe.server").stand_in_for_values()
            try:
                answer = measure()
            except torch.OutOfMemoryError:
                answer = None
            with open(writer, "w") as pipe:
                json.dump(answer, pipe)
        except Exception:
            traceback.print_exc(limit=-4)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.wait()
    if not text:
        sys.exit("PyTorch cannot run this job")
    return json.loads(text)
