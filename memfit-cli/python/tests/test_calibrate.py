"""`memfit calibrate`, with the null runtime as CUDA and the probe's stand-in as NVML."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

NVML = Path(__file__).parents[3] / "memfit-probe/tests/probe/nvml.c"
# PyTorch sees 24,080 MiB of it, as memfit's table has it, and so nothing is taken.
NAMES = '.name = "NVIDIA GeForce RTX 4090", .uuid = "GPU-ab22"'
CARD = f"{NAMES}, .major = 8, .minor = 9, .total = MIB(24564), .reserved = MIB(484)"


@pytest.fixture
def on_card(memfit, tmp_path):
    """Runs memfit's words on a machine whose card loses 700 MiB to each process."""
    source = tmp_path / "nvml.c"
    source.write_text(f'#define CARDS {{{CARD}}}\n#define DRIVER "580.1"\n{NVML.read_text()}')
    for folder in ("driver", "cuda"):
        (tmp_path / folder).mkdir()
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", tmp_path / "driver/libnvidia-ml.so.1", source], check=True)
    null_gpu = [memfit, "rehearse", "--gpu", "rtx-4090", "--overhead", "700MiB", "--bare", tmp_path / "cuda", "--"]
    variables = [
        f"LD_LIBRARY_PATH={tmp_path / 'driver'}:{tmp_path / 'cuda'}",
        f"MEMFIT_NULL_BYTES={24080 << 20}",
        f"MEMFIT_CACHE_DIR={tmp_path / 'cache'}",
        f"VIRTUAL_ENV={sys.prefix}",
        "VK_ICD_FILENAMES=none",
    ]

    def on_card(*words):
        done = subprocess.run([*null_gpu, "env", *variables, memfit, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return on_card


def test_it_measures_the_overhead_and_later_answers_use_it(on_card, tmp_path):
    text = on_card("calibrate")
    assert text.startswith("OVERHEAD 700 MiB on NVIDIA GeForce RTX 4090, where the default is 476 MiB"), text
    (file,) = (tmp_path / "cache").iterdir()
    assert str(file) in "".join(text.split())
    stored = json.loads(file.read_text())
    assert len(stored["rows"]) == 5
    # With no values, transformers takes a batch of text for a packed one, and makes a mask for it.
    for row in stored["rows"]:
        assert row["estimated_allocated"] == pytest.approx(row["peak_allocated"], rel=0.05), row
    personal = ("GPU-ab22", os.uname().nodename, "/")
    assert not any(word in file.read_text() for word in personal)

    found = json.loads(on_card("estimate", "gpt2", "--json"))
    assert found["overhead_bytes"] == 700 << 20 and "measured on this card" in " ".join(found["notes"])
