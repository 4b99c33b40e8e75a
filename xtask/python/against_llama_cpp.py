"""Holds memfit against llama.cpp itself: the buffers of its server, and the sizes that `llama-quantize` makes.

Mesa's software Vulkan driver stands in for three cards. It serves `cargo xtask test-llama-cpp`, as
`against_llama_cpp.py MEMFIT PROGRAMS FOLDER [TEXT]`, where PROGRAMS is the folder of llama.cpp's programs.
"""

from __future__ import annotations

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import ggufs

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
# The log has two decimals for each buffer, and a device has up to three buffers of cache.
LOGGED_MIB = 0.02
MOST_QUANTIZED_ERROR = 0.01
SERVERS = [
    "--seq 8192",
    "--seq 3000 --batch 3 --n-gpu-layers 6 --gpus 2 --cache-dtype q8_0",
    "--seq 2048 --gpus 3 --attention eager --max-num-batched-tokens 256",
]
SERVERS_WITH_EXPERTS = ["--seq 1024 --n-cpu-moe 5 --gpus 2"]
FULL_SIZE = (
    "llama-3.1-8b llama-3.1-70b llama-3.2-1b smollm2-135m mistral-7b qwen2.5-0.5b qwen3-32b phi-4 olmo-2-7b gemma-2-9b "
    "gemma-3-4b gemma-4-26b-a4b pythia-160m mixtral-8x7b qwen3-30b-a3b qwen3.5-0.8b qwen3.5-35b-a3b"
).split()
TYPES = (
    "q8_0 q6_k q5_k_m q5_k_s q5_1 q5_0 q4_k_m q4_k_s q4_1 q4_0 mxfp4_moe iq4_nl iq4_xs q3_k_l q3_k_m q3_k_s iq3_m "
    "iq3_s iq3_xs q2_k q2_k_s iq2_m iq2_s iq2_xs iq2_xxs iq1_m iq1_s"
).split()


class Bench:
    def __init__(self, memfit: str, programs: str, folder: str) -> None:
        self.memfit, self.programs, self.folder = memfit, Path(programs), Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def estimate(self, model: Path | str, flags: str) -> dict[str, Any]:
        line = [self.memfit, "estimate", str(model), "--engine", "llama.cpp", "--engine-version", "b9222", "--json"]
        done = subprocess.run([*line, "--gpu", "unlimited", *flags.split()], capture_output=True, text=True)
        answer: dict[str, Any] = json.loads(done.stdout or "null") or sys.exit(f"{model} {flags}: {done.stderr}")
        return answer

    def run(self, program: str, *arguments: Path | str) -> str:
        line = [self.programs / program, *arguments]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def converted(self, name: str, config: dict[str, Any]) -> Path:
        path = self.folder / f"{name}.gguf"
        if not path.exists():
            ggufs.convert(config, path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def buffers(self, command: list[str], cards: int) -> Counter[tuple[str, str]]:
        """Starts a server, and returns the MiB that it logged for each device and kind of buffer."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        # Mapped weights are logged as one range, with whatever lies between them.
        line = [str(self.programs / command[0]), *command[1:], "--port", port, "--no-mmap", "--no-warmup", "--verbose"]
        environment = os.environ | {"GGML_VK_VISIBLE_DEVICES": ",".join("0" * cards)}
        log = ""
        with subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True, errors="replace") as server:
            for text in server.stderr or ():
                # Its own dry run comes first.
                log = "" if "loading model tensors" in text else log + text
                # All is allocated by then. What follows is a first token, which can take this driver minutes.
                if "initializing slots" in text:
                    server.kill()
                    break
            else:
                sys.exit(f"{' '.join(line)} did not start:\n{log[-2000:]}")
        sizes: Counter[tuple[str, str]] = Counter()
        for device, kind, size in re.findall(r"(\w+) (model|KV|RS|compute) buffer size = +([\d.]+) MiB", log):
            kind = {"model": "weights", "KV": "cache", "RS": "cache"}.get(kind, kind)
            sizes[device if device[-1].isdigit() else "host", kind] += round(float(size) * MIB)
        return sizes

    def small_files(self, text: str) -> int:
        """Returns how many buffers of weights or cache differ."""
        models = json.loads((ROOT / "xtask/llama_cpp_models.json").read_text())
        wrong, starts, compute_errors = 0, 0, []
        for family, own in models["each"].items():
            if text not in family:
                continue
            path = self.folder / f"{family}-Q4_K_M.gguf"
            self.run(
                "llama-quantize", self.converted(family, models["all"] | own | {"model_type": family}), path, "q4_k_m"
            )
            has_experts = any("experts" in key for key in own)
            for flags in SERVERS + SERVERS_WITH_EXPERTS * has_experts:
                answer = self.estimate(path, flags)
                ours = answer["serving"]["llama_cpp"]
                theirs = self.buffers(answer["command"], len(ours["cards"]))
                starts += 1
                devices = {f"Vulkan{index}": card for index, card in enumerate(ours["cards"])}
                compute_errors += [card["compute_bytes"] - theirs[name, "compute"] for name, card in devices.items()]
                for name, buffers in (devices | {"host": ours["host"]}).items():
                    for kind in ("weights", "cache"):
                        mine, logged = buffers[f"{kind}_bytes"] / MIB, theirs[name, kind] / MIB
                        if abs(mine - logged) > LOGGED_MIB:
                            wrong += 1
                            print(f"{family} {flags}: {name} has {logged:.2f} MiB of {kind}, not {mine:.2f}")
        if starts:
            print(f"{starts} servers load, and {wrong} of their buffers of weights and cache differ.")
            print(
                f"Compute buffers are off by {min(compute_errors) / MIB:+.0f} to {max(compute_errors) / MIB:+.0f} MiB."
            )
        return wrong

    def full_size(self, text: str) -> int:
        """Returns how many sizes from a config are too far from `llama-quantize`'s."""
        builtins = json.loads((ROOT / "memfit-estimate/data/models.json").read_text())
        errors, rows = {}, []
        for entry in builtins:
            name = entry["name"]
            if name not in FULL_SIZE or text not in name:
                continue
            path = self.converted(name, entry["config"])
            for kind in TYPES:
                found = re.search(r"quant size += +([\d.]+) MiB", self.run("llama-quantize", "--dry-run", path, kind))
                ours = self.estimate(name, f"--seq 512 --quantize {kind} --n-gpu-layers 0")["serving"]["llama_cpp"]
                errors[name, kind] = ours["host"]["weights_bytes"] / MIB / float(found[1] if found else "nan") - 1
            rows.append(self.beside_fit_params(name, path))
        wrong = {key: error for key, error in errors.items() if not abs(error) <= MOST_QUANTIZED_ERROR}
        for (name, kind), error in wrong.items():
            print(f"{name} as {kind}: {error:+.2%}")
        if errors:
            worst = max(errors, key=lambda key: abs(errors[key]))
            print(f"Of {len(errors)} sizes from a config, the worst is {' as '.join(worst)}: {errors[worst]:+.2%}\n")
            print("| file | weights and cache | compute buffer | memfit | llama-fit-params |\n|---|--:|--:|--:|--:|")
            print("\n".join(rows))
        return len(wrong)

    def beside_fit_params(self, name: str, path: Path) -> str:
        """The software driver takes no tensor above 128 MiB, so llama.cpp plans these for the CPU."""
        times: list[list[float]] = [[], []]
        for _ in range(5):
            start = time.perf_counter()
            answer = self.estimate(path, "--seq 8192")
            middle = time.perf_counter()
            flags = [*answer["command"][1:], "--device", "none", "--fit-print", "on"]
            self.run("llama-fit-params", *flags)
            times[0].append(middle - start)
            times[1].append(time.perf_counter() - middle)
        log = self.run("llama-fit-params", *flags, "--verbose")
        weights, cache = map(int, re.findall(r"^Host (\d+) (\d+)", log, re.MULTILINE)[0])
        # Its table counts the CPU's one compute buffer twice.
        compute = float(re.findall(r"CPU compute buffer size = +([\d.]+)", log)[0])
        held = self.estimate(path, "--seq 8192 --n-gpu-layers 0")["host_bytes"] / MIB
        our_compute = answer["serving"]["llama_cpp"]["cards"][0]["compute_bytes"] / MIB
        errors = [f"{held / (weights + cache) - 1:+.2%}", f"{our_compute - compute:+.0f} MiB"]
        return f"| {' | '.join([name, *errors, *(f'{statistics.median(it) * 1000:.0f} ms' for it in times)])} |"


def main(memfit: str, programs: str, folder: str, text: str = "") -> int:
    bench = Bench(memfit, programs, folder)
    return int(bench.small_files(text) + bench.full_size(text) > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
