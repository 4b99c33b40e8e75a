"""The share of PyTorch's own operator database that runs in a rehearsal."""

import json
import re
import subprocess
import sys
from pathlib import Path

LEAST_SHARE = 0.99


def test_nearly_every_operator_runs(memfit, project, table):
    sweep = Path(__file__).with_name("operator_sweep.py")
    command = [memfit, "rehearse", "--verbose", "--gpu", "a100-40gb", "--timeout", "30m", "--", sys.executable, sweep]
    done = subprocess.run(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert "The sweep is complete" in done.stdout, done.stdout[-2000:]

    results = [json.loads(line) for line in re.findall(r'^\{"op".*', done.stdout, re.MULTILINE)]
    failures = [result for result in results if result["error"]]
    table("Operators", {"operator": "all", "result": f"{len(results) - len(failures)} of {len(results)} run"})
    for failure in failures:
        table("Operators", {"operator": failure["op"], "result": failure["error"][:100]})
    assert len(results) > 600 and len(failures) <= (1 - LEAST_SHARE) * len(results)
