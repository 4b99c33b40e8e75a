"""What memfit asks of this rehearsal."""

from __future__ import annotations

import os


def _number(name: str) -> int | None:
    text = os.environ.get(name)
    return int(text) if text else None


# Where the findings go.
FOLDER = os.environ.get("MEMFIT_REHEARSAL", "")
STEPS = _number("MEMFIT_REHEARSAL_STEPS") or 3
GPUS = _number("MEMFIT_NULL_COUNT") or 1
# The most that the allocator can get, and the same less the headroom. None on an unlimited card.
LIMIT = _number("MEMFIT_REHEARSAL_LIMIT")
USABLE = _number("MEMFIT_REHEARSAL_USABLE")
WANTS_SNAPSHOT = "MEMFIT_REHEARSAL_SNAPSHOT" in os.environ
