"""`memfit search` and `memfit run` on unchanged PyTorch scripts."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

GIB = 1 << 30
TRAINER = """
    import sys, torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50_000, (4096, 512))]
    batch, steps = map(int, sys.argv[1:])
    arguments = TrainingArguments("out", per_device_train_batch_size=batch, max_steps=steps, save_steps=1,
                                  save_total_limit=1, save_only_model=True, report_to=[])
    Trainer(GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=64, n_head=1)), arguments, train_dataset=rows).train()
"""


@pytest.fixture
def ask(memfit, tmp_path):
    def ask(script, *flags, python=(sys.executable,), arguments=()):
        (tmp_path / "job.py").write_text(textwrap.dedent(script))
        env = {**os.environ, "MEMFIT_CACHE_DIR": str(tmp_path / "cache")}
        command = [memfit, *flags, "--", *python, "job.py", "{batch}", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done

    return ask


def test_a_trainers_batch_is_found_from_real_ooms_and_run_recovers_from_one(ask, tmp_path, cuda_python):
    (tmp_path / "out/checkpoint-7").mkdir(parents=True)
    flags = ["--json", "--gpu", "8GiB", "--overhead", "0", "--headroom", "0%"]
    found = json.loads(ask(TRAINER, "search", *flags, arguments=["10000"], python=cuda_python).stdout)
    above = next(trial for trial in found["trials"] if trial["batch"] == found["batch"] + 1)
    assert "CUDA out of memory" in above["diagnosis"]["line"] and len(found["trials"]) <= 7
    assert [path.name for path in (tmp_path / "out").rglob("*")] == ["checkpoint-7"]

    start = 2 * found["batch"]
    done = ask(TRAINER, "run", "--start", str(start), arguments=["3"], python=cuda_python)
    assert f"batch {start} ran out of memory; starting again with batch {found['batch']}" in done.stderr
    assert done.stderr.count("starting again") == 1 and (tmp_path / "out/checkpoint-3").is_dir()


def test_a_cpu_job_is_searched_under_a_limit_and_its_checkpoint_is_left_alone(ask, tmp_path):
    script = """
        import sys, torch
        model = torch.nn.Linear(1, 1 << 22)
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.ones(int(sys.argv[1]), 1)).relu().sum().backward()
            optimizer.step()
            with open("model.pt", "wb") as file:
                torch.save(model.state_dict(), file)
    """
    (tmp_path / "model.pt").write_text("earlier")
    found = json.loads(ask(script, "search", "--json", "--limit", "1.5GiB", "--tolerance", "5%").stdout)
    best = next(trial for trial in found["trials"] if trial["batch"] == found["batch"])
    assert 0.85 * 1.5 * GIB < best["host_peak_bytes"] <= 0.95 * 1.5 * GIB
    assert (tmp_path / "model.pt").read_text() == "earlier"


# Its loop is `train(batch)`. A sample takes 64 MiB, so a card of 8 GiB holds about 60.
LOOP = """
    import sys, torch
    model = torch.nn.Linear(1, 1 << 24, bias=False, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())
    def train(batch):
        for _ in range(9):
            model(torch.ones(batch, 1, device="cuda")).relu().sum().backward()
            optimizer.step()
"""


def test_a_trainer_that_halves_its_own_batch_in_silence_is_found_out(ask, cuda_python):
    script = (
        LOOP
        + """
    from accelerate import find_executable_batch_size
    find_executable_batch_size(train, starting_batch_size=int(sys.argv[1]))()
    """
    )
    flags = ["--json", "--gpu", "8GiB", "--start", "100", "--max", "100", "--multiple-of", "25"]
    found = json.loads(ask(script, "search", *flags, python=cuda_python).stdout)
    assert (found["trials"][0]["doubt"], found["batch"], found["trials"][-1]["steps"]) == ("caught_oom", 25, 3)


def test_every_card_is_capped_before_the_first_step(ask, cuda_python):
    script = """
        import torch
        torch.cuda.set_device(1)
        assert all(torch.cuda.get_per_process_memory_fraction(card) == 0.5 for card in range(3))
    """
    flags = ["--max", "1", "--gpu", "4GiB", "--overhead", "0", "--headroom", "0%"]
    assert ask(script, "search", *flags, python=[*cuda_python[:2], "--gpus", "3", *cuda_python[2:]]).stdout == "1\n"


def test_several_calls_of_the_optimizer_on_one_gradient_are_one_step(ask):
    script = """
        import os, torch
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(1, 9):
            model(torch.ones(4)).sum().backward()
            print("backward", step, flush=True)
            for part in range(5):
                optimizer.step()
    """
    done = ask(script, "search", "--max", "1", "--steps", "3", "--verbose")
    assert "backward 3" in done.stderr and "backward 4" not in done.stderr


def test_a_loader_that_drops_a_batch_larger_than_its_data_bounds_the_search(ask):
    script = """
        import sys, torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        optimizer = torch.optim.SGD(model.parameters())
        for rows in torch.utils.data.DataLoader(torch.ones(2, 4), batch_size=int(sys.argv[1]), drop_last=True):
            model(rows).sum().backward()
            optimizer.step()
    """
    found = json.loads(ask(script, "search", "--json", "--start", "3", "--max", "3").stdout)
    assert [(trial["batch"], trial["outcome"], trial["doubt"]) for trial in found["trials"]] == [
        (3, "doubtful", "no_step"),
        (1, "too_small", None),
        (2, "fits", None),
    ]
