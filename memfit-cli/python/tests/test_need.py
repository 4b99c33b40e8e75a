"""The verdict and the need, which a rehearsal works out on PyTorch's allocator and the estimator on its own."""

import json
from pathlib import Path

import pytest

MIB = 1 << 20
# Each case has requests to the allocator, numbered from 0, and a card with no overhead. Its verdict and need
# follow from the allocator's rules. They are kept with the estimator, which must give the same.
CASES_FILE = Path(__file__).parents[3] / "memfit-estimate/tests/estimate/data/needs.jsonl"
CASES = [json.loads(line) for line in CASES_FILE.read_text().splitlines()]

SCRIPT = """
    import json, sys, torch
    tensors = []
    for event in json.loads(sys.argv[1]):
        if "allocate" in event:
            tensors.append(torch.empty(event["allocate"], dtype=torch.uint8, device="cuda"))
        else:
            tensors[event["free"]] = None
"""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_shared_cases(rehearse, case):
    found = rehearse(
        SCRIPT,
        *("--overhead", "0", "--headroom", str(case["headroom_percent"])),
        gpu=f"{case['capacity_bytes']}B",
        arguments=[json.dumps(case["events"])],
        status=1 if case["verdict"] == "does_not_fit" else 0,
    )
    assert (found["verdict"], found["required_bytes"], found["notes"]) == (case["verdict"], case["required_bytes"], [])


def test_a_history_too_long_to_replay_gives_an_upper_bound_and_says_so(rehearse):
    script = """
        import sys, torch
        replay = sys.modules["_memfit._rehearsal.replay"]
        replay.MOST_ACTIONS = replay.FEWEST_REPLAYS = 0  # A truly long history would take minutes.
        torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
    """
    found = rehearse(script, "--overhead", "0")
    assert found["required_bytes"] == found["peak_reserved_bytes"] == 300 * MIB
    assert "up to 33% less" in found["notes"][0]
