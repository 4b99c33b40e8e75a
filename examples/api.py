"""memfit from Python. It needs only the wheel: no GPU and no PyTorch."""

from __future__ import annotations

import memfit

# Will it fit?
answer = memfit.estimate("gpt2", batch=8, gpu="t4")
print(answer.verdict, answer.recommended_batch)

# What is the largest batch? This job takes 10 MiB of RAM for each sample.
job = [
    "python",
    "-c",
    "import time; held = b'x' * ({batch} * 10 << 20); time.sleep(0.2)",
]
print(memfit.search(job, limit="256MiB", tolerance=10, no_cache=True).batch)

# What did a block use?
with memfit.track() as run:
    memfit.stage("load")
    held = b"x" * (100 << 20)
print(run)

# What is here, and why did a job die?
print(memfit.probe().host["available_bytes"])
print(
    memfit.diagnose(
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
    ).cause
)
print(memfit.is_oom(MemoryError()))


@memfit.retry(batch=64)
def embed(texts: list[str], batch: int) -> list[int]:
    if batch > 16:
        raise MemoryError  # Where a real model would run out.
    return [len(text) for text in texts]


print(embed(["one", "three"]))
