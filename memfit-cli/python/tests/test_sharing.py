"""Rehearsals of jobs that have less than a card to themselves, or more than one."""

import pytest

MIB, GIB = 1 << 20, 1 << 30


@pytest.mark.parametrize(("together", "status"), [("together", 1), ("in turn", 0)])
def test_processes_on_one_card_add_up(rehearse, together, status):
    script = """
        import os, subprocess, sys, time
        if sys.argv[1] != "child":
            children = (subprocess.Popen([sys.executable, __file__, "child", sys.argv[1]]) for _ in range(2))
            sys.exit(max(child.wait() for child in (list(children) if sys.argv[1] == "together" else children)))
        import torch
        held = torch.empty(10 << 30, dtype=torch.uint8, device="cuda")
        open(f"ready-{os.getpid()}", "w")
        while sys.argv[2] == "together" and sum(name.startswith("ready") for name in os.listdir()) < 2:
            time.sleep(0.1)
    """
    found = rehearse(script, gpu="t4", arguments=[together], status=status)
    assert found["required_bytes"] == (1 + status) * (10 * GIB + 142 * MIB)


def test_forked_workers_that_skip_ahead_all_report(rehearse):
    script = """
        import multiprocessing, time, torch
        def train(size):
            time.sleep(size / 2)
            weight = torch.nn.Parameter(torch.empty(size << 28, device="cuda"))
            while True:
                weight[:1].sum().backward()
        workers = [multiprocessing.get_context("fork").Process(target=train, args=(size,)) for size in (1, 4)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
    """
    found = rehearse(script, "--overhead", "0", gpu="14GiB", status=1)
    assert found["required_bytes"] == pytest.approx(3 * 5 * GIB, rel=0.01)


def test_the_scripts_own_cap_is_its_card(rehearse):
    script = """
        import torch
        torch.cuda.set_per_process_memory_fraction(0.25)
        torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
    """
    found = rehearse(script, gpu="16GiB", status=1)
    assert (found["own_cap_bytes"], found["peak_allocated_bytes"], found["smallest_gpus"]) == (4 * GIB, 5 * GIB, None)


@pytest.mark.parametrize(
    ("size", "rank", "rehearsed"),
    [("20 if rank == 1 else 1", 1, [0, 1, 2]), ("[1, 20, 3][rank]", 1, [0, 1, 2]), ("20", 0, [0, 2])],
    ids=["named", "pipeline", "alike"],
)
def test_the_busiest_rank_decides(rehearse, size, rank, rehearsed):
    script = f"""
        import torch
        torch.distributed.init_process_group("nccl")
        rank = torch.distributed.get_rank()
        torch.empty(({size}) << 30, dtype=torch.uint8, device=f"cuda:{{rank}}")
    """
    found = rehearse(script, "--gpus", "3", gpu="t4", status=1)
    assert (found["rank"], found["rehearsed_ranks"], found["peak_allocated_bytes"]) == (rank, rehearsed, 20 * GIB)


@pytest.mark.parametrize(("weights", "status"), [(1, 3), (20, 1)])
def test_a_verdict_that_hangs_on_a_selection_has_both_ends(rehearse, weights, status):
    script = f"""
        import torch
        weights = torch.empty({weights} << 30, dtype=torch.uint8, device="cuda")
        scores = torch.nn.Linear(1, 20 << 10).cuda()(torch.ones(1, device="cuda"))
        scores[scores > 0][:, None] * torch.ones(1 << 18, device="cuda")
    """
    found = rehearse(script, gpu="t4", status=status)
    if status == 3:
        assert found["doubt"]["places"] == ["job.py:5"]
        assert found["doubt"]["least_required_bytes"] < 3 * GIB and found["required_bytes"] > 21 * GIB
