"""Rehearses published fine-tunes of FLUX.2, and compares each with the peak that it reached on a real L40S."""

import json
import os
import resource
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("MEMFIT_SHARED") or Path(__file__).parents[4] / "shared")
FILE = SHARED / "data/real/diffusion.jsonl"
ROWS = [json.loads(line) for line in FILE.read_text().splitlines()] if FILE.exists() else []
GIB = 1 << 30

pytestmark = pytest.mark.skipif(not ROWS, reason=f"{FILE} is missing; set MEMFIT_SHARED")


def processor_seconds():
    """Unlike the clock's, these barely depend on what else the machine does."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@pytest.mark.parametrize("row", [row for row in ROWS if "unscored" not in row], ids=lambda row: row["id"])
def test_the_peak_is_the_real_cards(rehearse, table, row):
    shown = table("FLUX.2 on an L40S", {"method": row["id"], "real": f"{row['peak_reserved_bytes'] / GIB:.2f} GiB"})
    script = Path(__file__).with_name("flux_adapters.py").read_text()
    start = processor_seconds()
    found = rehearse(script, "--limit", "6GiB", gpu="l40s", arguments=[json.dumps(row["peft_config"])])
    seconds = processor_seconds() - start
    error = found["peak_reserved_bytes"] / row["peak_reserved_bytes"] - 1
    shown.update(error=f"{error:+.1%}", seconds=round(seconds), host=f"{found['host_peak_bytes'] / GIB:.1f} GiB")

    assert seconds < 120
    if error < -0.05 and any("cuFFT's workspaces" in note for note in found["notes"]):
        pytest.xfail("only cuFFT knows the size of its workspaces")
    assert abs(error) <= 0.05
