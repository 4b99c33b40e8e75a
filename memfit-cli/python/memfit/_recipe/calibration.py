"""Runs jobs on a real card, for `memfit calibrate`: `python -m memfit._recipe.calibration FOLDER JOBS`.

JOBS is a list in JSON of each model's name in FOLDER, with its job. Each has a forked process, and so a CUDA context
and an allocator of its own. It prints one line of JSON.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import traceback
import warnings

from . import run
from .job import Job, torch
from .models import Source
from .server import import_ahead


def _measure(source: Source, job: Job) -> dict[str, int]:
    run.run(source, job)
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return {
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
        "reserved_bytes": torch.cuda.memory_reserved(),
        "free_bytes": free,
        "total_bytes": total,
    }


def _succeeds_in_a_fork(source: Source, job: Job) -> bool:
    process = os.fork()
    if process == 0:
        try:
            print(json.dumps(_measure(source, job)), flush=True)
            os._exit(0)
        except Exception as error:
            # memfit shows the last line, and the later lines of CUDA's errors are all alike.
            print(traceback.format_exception_only(type(error), error)[-1].splitlines()[0], file=sys.stderr, flush=True)
        finally:
            os._exit(1)
    return os.waitpid(process, 0)[1] == 0


def main() -> int:
    warnings.simplefilter("ignore")
    jobs = [(Source(folder), job) for folder, job in json.loads(sys.argv[2])]
    for source, _ in jobs:
        import_ahead(source)
    return 0 if all(_succeeds_in_a_fork(source, job) for source, job in jobs) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        shutil.rmtree(sys.argv[1], ignore_errors=True)  # The same Ctrl-C has ended memfit, which would have done this.
