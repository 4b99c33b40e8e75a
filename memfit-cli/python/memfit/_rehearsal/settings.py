"""What memfit asks of this rehearsal."""

from __future__ import annotations

import os


def _number(name: str) -> int | None:
    text = os.environ.get(name)
    return int(text) if text else None


# Where the findings go.
FOLDER = os.environ.get("MEMFIT_REHEARSAL", "")
# None for the whole run.
STEPS = _number("MEMFIT_STEPS")
RANK = _number("MEMFIT_REHEARSAL_RANK") or 0
# When to report whatever has been seen, in seconds since 1970.
DEADLINE = _number("MEMFIT_REHEARSAL_DEADLINE")
GPUS = _number("MEMFIT_NULL_COUNT") or 1
# The most that the allocator can get, and the same less the headroom. None on an unlimited card.
LIMIT = _number("MEMFIT_REHEARSAL_LIMIT")
USABLE = _number("MEMFIT_REHEARSAL_USABLE")
WANTS_SNAPSHOT = "MEMFIT_REHEARSAL_SNAPSHOT" in os.environ
WANTS_TRACE = "MEMFIT_REHEARSAL_TRACE" in os.environ
# Whether a selection by computed values keeps as little as it can, and not as much. This finds the need's low end.
SELECTS_LEAST = "MEMFIT_REHEARSAL_SELECTS_LEAST" in os.environ
# Whether `device_map="auto"` is to find room for all the weights, as it would on a larger card.
OFFLOADS_NOTHING = "MEMFIT_REHEARSAL_OFFLOADS_NOTHING" in os.environ
