"""Real PyTorch jobs."""

import json
import os
import subprocess
import sys

import pytest

MIB = 1 << 20


def test_dataloader_workers_share_the_data_set_and_the_hook_survives_them(track):
    script = """
        import time, torch, memfit
        from torch.utils.data import DataLoader, TensorDataset
        time.sleep(0.3)
        memfit.stage("data")
        data = TensorDataset(torch.ones(512, 1 << 18))
        time.sleep(0.3)
        memfit.stage("train")
        for epoch in range(3):
            total = 0
            for (batch,) in DataLoader(data, batch_size=4, num_workers=4):
                total += int(batch[:, 0].sum())
                time.sleep(0.005)
        print(total, torch.cuda.is_initialized())
    """
    done = track(script, "--interval", "50ms")
    peaks = {stage["name"]: stage["host_peak_bytes"] / MIB for stage in done.summary["stages"]}
    assert done.stdout == "512 False\n"
    assert 505 < peaks["data"] - peaks["(start)"] < 540
    # Counted in each worker, the data set alone would add 2,048 MiB.
    assert 0 < peaks["train"] - peaks["data"] < 300


def test_two_ranks_under_torchrun_are_logged_apart_and_compared(memfit, tmp_path, torchrun):
    script = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["RANK"]), world_size=2)
ballast = torch.ones((1 + 400 * dist.get_rank()) << 18)
dist.all_reduce(torch.ones(4))
time.sleep(0.5)
dist.destroy_process_group()
# Unloading a CUDA build of PyTorch pages in 100 MiB more, which would be the peak of rank 0.
os._exit(0)
"""
    tracked = [memfit, "track", "--log", "run-{host}-{rank}.jsonl", "--", sys.executable, "-c", script]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun, "--nproc-per-node=2", "--no-python", "--", *tracked]
    subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=300)

    report = json.loads(subprocess.check_output([memfit, "report", "--json", *tmp_path.glob("run-*.jsonl")]))
    first, second = report["runs"]
    assert [(run["rank"], run["exit_code"]) for run in (first, second)] == [(0, 0), (1, 0)]
    assert 380 < (second["host_peak_bytes"] - first["host_peak_bytes"]) / MIB < 420
    assert report["outliers"][0]["rank"] == 1


def test_the_cuda_marks_are_those_that_the_script_prints(track, cuda_python):
    script = """
        import torch, memfit
        model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for stage, batch in [("small", 16), ("large", 8192)]:
            memfit.stage(stage)
            for _ in torch.utils.data.DataLoader(range(2), num_workers=2):
                model(torch.empty(batch, 2048, device="cuda")).sum().backward()
                optimizer.step()
            print(torch.cuda.max_memory_allocated())
        print(torch.cuda.max_memory_reserved())
    """
    done = track(script, python=cuda_python)
    small, large, reserved = map(int, done.stdout.split())
    assert (done.summary["gpu_peak_bytes"], done.summary["gpu_reserved_peak_bytes"]) == (large, reserved)
    assert [stage["gpu_peak_bytes"] for stage in done.summary["stages"]][-2:] == [small, large]


@pytest.mark.parametrize("module", ["cuda", "accelerator"])
def test_a_peak_that_the_script_resets_is_kept(track, cuda_python, module):
    script = f"""
        import time, torch
        torch.cuda.init()
        time.sleep(1)
        torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
        torch.{module}.reset_peak_memory_stats()
        print(torch.cuda.max_memory_allocated())
    """
    done = track(script, python=cuda_python)
    assert (done.stdout, done.summary["gpu_peak_bytes"]) == ("0\n", 300 * MIB)


def test_a_cleanup_empties_the_cuda_cache(track, cuda_python):
    script = """
        import time, torch
        torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
        while torch.cuda.memory_reserved():
            time.sleep(0.01)
    """
    done = track(script, "--interval", "100ms", "--cleanup-at", "gpu=200MiB", python=cuda_python)
    assert "GPU memory at 300 MiB" in done.summary["notes"][0]["text"]


def test_importing_torch_does_not_start_cuda(track, cuda_python):
    done = track("import time, torch; time.sleep(1); print(torch.cuda.is_initialized())", python=cuda_python)
    assert (done.stdout, done.summary["gpu_peak_bytes"]) == ("False\n", None)
