"""Prints memfit's error and time beside hf-mem's, for the unquantized models whose vLLM logs are published.

Both read the same headers from a hub on loopback, whose weights are holes. It serves `cargo xtask bench-serving`, as
`beside_hf_mem.py MEMFIT`.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import ggufs

ROOT = Path(__file__).parents[2]
RUNS = 5
# hf-mem knows no other address than the real hub's.
HF_MEM = """
import os, httpx2, hf_mem.cli
send = httpx2.AsyncClient.send
def to_endpoint(client, request, **options):
    request.url = httpx2.URL(str(request.url).replace("https://huggingface.co", os.environ["HF_ENDPOINT"]))
    return send(client, request, **options)
httpx2.AsyncClient.send = to_endpoint
hf_mem.cli.main()
"""


def hub_of(folder: Path) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = folder / self.path.rsplit("/", 1)[-1]
            if self.path.startswith("/api/"):
                files = [{"type": "file", "path": name} for name in ("config.json", "model.safetensors")]
                self.reply(200, json.dumps(files).encode())
            elif not path.exists():
                self.reply(404, b"")
            elif wanted := self.headers["Range"]:
                start, last = map(int, wanted.removeprefix("bytes=").split("-"))
                with path.open("rb") as file:
                    file.seek(start)
                    self.reply(206, file.read(last + 1 - start), f"bytes {start}-{last}/{path.stat().st_size}")
            else:
                self.reply(200, path.read_bytes())

        def reply(self, status: int, body: bytes, content_range: str = "") -> None:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if content_range:
                self.send_header("Content-Range", content_range)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def timed(line: list[str]) -> tuple[dict[str, Any], str]:
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = subprocess.run(line, capture_output=True, text=True)
        seconds.append(time.perf_counter() - start)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout), f"{statistics.median(seconds) * 1000:.0f} ms"


def row(memfit: str, log: dict[str, Any]) -> str:
    flags = (
        f"--engine-version {log['job']['engine_version']} --gpu-memory-utilization 0.95 --seq 8192 --gpu h100 --json"
    )
    ours, our_time = timed([memfit, "estimate", "org/model", *flags.split()])
    flags = "--model-id org/model --experimental --max-model-len 8192 --json-output --hf-token none"
    theirs, their_time = timed([sys.executable, "-c", HF_MEM, *flags.split()])

    held = log["weights"] + log["pool"] / log["concurrency"]
    our_held = ours["serving"]["weights_bytes"] + ours["cache_bytes"]
    our_sequences = ours["serving"]["pool_bytes"] / ours["cache_bytes"]
    # hf-mem has no pool, so this is what its user would work out.
    their_sequences = (0.95 * ours["gpu"]["capacity_bytes"] - theirs["memory"]) / theirs["kv_cache"]
    ratios = [our_held / held, theirs["total_memory"] / held]
    ratios += [our_sequences / log["concurrency"], their_sequences / log["concurrency"]]
    return f"| {' | '.join([log['model'], *(f'{ratio - 1:+.1%}' for ratio in ratios), our_time, their_time])} |"


def main(memfit: str) -> None:
    configs = {it["name"]: it["config"] for it in json.loads((ROOT / "memfit-estimate/data/models.json").read_text())}
    lines = (ROOT / "memfit-estimate/tests/estimate/data/published/vllm.jsonl").read_text().splitlines()
    is_plain = {"mode", "engine_version", "seq", "gpu_memory_utilization"}.__eq__
    logs = {log["model"]: log for log in map(json.loads, lines) if is_plain(set(log["job"])) and "override" not in log}
    print("| model | weights and one sequence: memfit | hf-mem | sequences: memfit | hf-mem | time: memfit | hf-mem |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, hub_of(Path(scratch)) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        os.environ |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": scratch, "HF_HUB_OFFLINE": "0"}
        for name, log in logs.items():
            config = log.get("config") or configs[name]
            if "quantization_config" not in config:
                ggufs.write_checkpoint(config, Path(scratch))
                print(row(memfit, log))


if __name__ == "__main__":
    main(*sys.argv[1:])
