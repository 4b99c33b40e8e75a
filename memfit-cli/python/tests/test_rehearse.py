"""`memfit rehearse` on unchanged PyTorch scripts."""

import json
import os
import pickle
import re
import resource
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MIB, GIB = 1 << 20, 1 << 30
RECIPE = Path(__file__).parents[3] / "xtask/python/rows.py"
# Measured on an independent null runtime, written in C.
REFERENCE = Path(__file__).with_name("reference.jsonl").read_text().splitlines()

PLAIN = """
    import os, sys, torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.eyes = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.AdaptiveAvgPool2d(8))
            self.memory = nn.LSTM(64, 256, 2, dropout=0.1, bidirectional=True, proj_size=32, batch_first=True)
            self.head = nn.GRU(64, 10, batch_first=True)

        def forward(self, images):
            features = self.eyes(images).flatten(2).transpose(1, 2)
            return self.head(self.memory(features)[0])[0].mean(1)

    data = [(torch.ones(3, 128, 128), 7)] * 10_000
    model = Net().cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
    for images, labels in torch.utils.data.DataLoader(data, 128, num_workers=2, pin_memory=True):
        assert images.is_pinned()
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda())
        assert torch.isfinite(loss)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
"""
TRAINER = """
    import os, sys, torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(4096, (4096, 64))]
    batch, steps = map(int, sys.argv[1:] or (512, 1000))
    arguments = TrainingArguments("out", per_device_train_batch_size=batch, max_steps=steps, save_steps=1,
                                  save_total_limit=1)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=4096, n_layer=1, n_embd=64, n_head=1))
    Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=os.path.isdir("out/checkpoint-1"))
"""
LIGHTNING = """
    import lightning, torch
    from torch import nn

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(16, 1 << 16), nn.GELU(), nn.Linear(1 << 16, 1))

        def training_step(self, batch):
            loss = self.layers(batch).mean()
            self.log("loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    data = torch.utils.data.DataLoader(torch.ones(4096, 16), 4096)
    lightning.Trainer(precision="16-mixed", gradient_clip_val=1, max_epochs=100).fit(Net(), data)
"""


@pytest.mark.parametrize("line", REFERENCE, ids=lambda line: json.loads(line)["model"])
def test_the_peaks_are_the_reference(rehearse, line):
    row = json.loads(line)
    found = rehearse(
        f"import runpy; runpy.run_path({str(RECIPE)!r}, run_name='__main__')", gpu="unlimited", arguments=[line]
    )
    assert found["peak_allocated_bytes"] == pytest.approx(row["peak_allocated"], rel=0.001)
    assert found["peak_reserved_bytes"] == pytest.approx(row["peak_reserved"], rel=0.001)


@pytest.mark.parametrize("script", [PLAIN, TRAINER, LIGHTNING], ids=["plain", "trainer", "lightning"])
def test_a_script_fits_one_card_and_not_a_smaller(rehearse, script):
    found = rehearse(script)
    assert (found["verdict"], found["skipped_ahead"], found["failed_request"]) == ("fits", True, None)
    assert sum(live["size_bytes"] for live in found["live"]) == pytest.approx(found["peak_allocated_bytes"], rel=0.02)
    assert {"weights", "optimizer state", "activations"} <= {live["kind"] for live in found["live"]}

    small = rehearse(script, gpu="1GiB", status=1)
    assert small["verdict"] == "does_not_fit" and MIB < small["failed_request"]["size_bytes"] <= GIB
    assert small["peak_allocated_bytes"] == found["peak_allocated_bytes"] and small["required_bytes"] > GIB
    assert found["smallest_gpus"] is None and small["required_bytes"] < small["smallest_gpus"][0]["capacity_bytes"]


def test_a_rehearsal_takes_at_most_twice_the_start_up(rehearse, project):
    def processor_seconds(action):
        """Unlike the clock's, these barely depend on what else the machine does."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        action()
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    start_up = [sys.executable, "-c", textwrap.dedent(TRAINER).partition("Trainer(model")[0] + "os._exit(0)"]
    alone = processor_seconds(lambda: subprocess.run(start_up, cwd=project, check=True))
    # The lower bound shows that the rehearsal's processes were counted.
    assert alone / 2 < processor_seconds(lambda: rehearse(TRAINER)) < 2 * alone


def test_expandable_segments_work_on_a_card_that_could_have_a_fabric(rehearse):
    script = "import torch; torch.empty(100 << 20, dtype=torch.uint8, device='cuda')"
    found = rehearse(script, gpu="h100", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    assert found["peak_allocated_bytes"] == 100 * MIB


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_the_verdict_is_what_a_card_of_that_size_does(memfit, rehearse, project, tmp_path, allocator):
    script = """
        import torch
        for mib in (100, 200, 300):
            torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        kept = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        torch.empty(260 << 20, dtype=torch.uint8, device="cuda")
        print(torch.cuda.max_memory_reserved())
    """
    env = {"PYTORCH_CUDA_ALLOC_CONF": allocator}

    def on_card(size):
        command = [memfit, "rehearse", "--gpu", f"{size}B", "--overhead", "0", "--bare", tmp_path, "--", sys.executable]
        return subprocess.run([*command, project / "job.py"], env={**os.environ, **env}, capture_output=True, text=True)

    found = rehearse(script, "--overhead", "0", "--headroom", "40%", gpu="570MiB", env=env)
    assert (found["verdict"], found["ended_by"]) == ("tight", "exit")
    assert int(on_card(570 * MIB).stdout) == found["peak_reserved_bytes"]
    assert "CUDA out of memory" in on_card(found["required_bytes"] - 2 * MIB).stderr


@pytest.mark.parametrize("protection", ["overlay", "landlock"])
def test_a_loop_that_resumes_and_rotates_checkpoints_leaves_them_as_they_were(rehearse, project, protection):
    script = """
        import glob, os, shutil, torch
        model = torch.nn.Linear(512, 512)
        optimizer = torch.optim.Adam(model.parameters())
        if os.path.exists("out"):
            model.load_state_dict(torch.load("out/step-0/model.pt"))
            model.cuda()
        for step in range(1, 100) if model.weight.is_cuda else [0]:
            model(torch.ones(512, device=model.weight.device)).sum().backward()
            optimizer.step()
            for old in glob.glob("out/step-*"):
                shutil.rmtree(old)
            os.makedirs(f"out/step-{step}")
            if step:
                os.makedirs("out/step-0")
            torch.save(model.state_dict(), "out/draft")
            os.replace("out/draft", f"out/step-{step}/model.pt")
            print(step, file=open("out/log.txt", "a"))
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=project, check=True)
    assert (project / "out/step-0/model.pt").stat().st_size > MIB
    assert rehearse(script, "--protect", protection)["steps"] >= 3


def test_a_trainer_that_resumes_and_keeps_one_checkpoint_leaves_it_as_it_was(rehearse, project):
    on_cpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", textwrap.dedent(TRAINER), "2", "1"], cwd=project, env=on_cpu, check=True)
    assert (project / "out/checkpoint-1/optimizer.pt").is_file()
    assert rehearse(TRAINER, arguments=["2", "1000"])["steps"] >= 3


def test_the_card_is_the_chosen_one_and_masks_keep_their_values(rehearse, tmp_path):
    script = """
        import torch
        card = torch.cuda.get_device_properties(0)
        assert (card.major, card.minor, card.multi_processor_count, card.total_memory) == (7, 5, 40, 14913 << 20)
        mask = (torch.arange(8, device="cuda") < torch.tensor([[8], [3]]).cuda()).long()
        assert mask.float().cumsum(1).long()[1].tolist() == [1, 2, 3, 3, 3, 3, 3, 3] and not mask.all()
        hidden = torch.nn.Linear(1, 1 << 20).cuda()(mask.float()[..., None])
        assert hidden[mask.bool()].shape == (11, 1 << 20)
        assert torch.unique(mask).tolist() == [0, 1] and mask.sum(1).repeat_interleave(mask.sum(1)).numel() == 11
        torch.cuda.reset_peak_memory_stats()
    """
    found = rehearse(script, "--snapshot", tmp_path / "s.pickle", "--summary", tmp_path / "s.json", gpu="t4")
    assert found["notes"] == [] and found == json.loads((tmp_path / "s.json").read_text())
    assert found["live"][0]["place"] == "job.py:7" and found["peak_allocated_bytes"] >= (64 + 44) * MIB
    events = pickle.loads((tmp_path / "s.pickle").read_bytes())["device_traces"][0]
    assert any(event["action"] == "alloc" and event["size"] == 44 * MIB for event in events)


@pytest.mark.parametrize("gpu", ["v100-16gb", "rtx-4090", "b200"])
def test_kernels_from_cub_run_on_a_card_that_the_wheel_was_not_built_for(rehearse, gpu):
    script = """
        import torch
        torch.nn.Embedding(10, 8).cuda()(torch.ones(10_000, dtype=torch.long, device="cuda")).sum().backward()
        torch.empty(1 << 24, device="cuda").cumsum(0).sort()
    """
    found = rehearse(script, gpu=gpu)
    is_dropped = gpu.startswith("v100") and found["cuda"].startswith("13")
    assert ("no kernels for" in " ".join(found["notes"])) == is_dropped


def test_a_backward_pass_counts_what_an_expanded_mask_keeps(rehearse):
    script = """
        import torch
        mask = (torch.arange(4096, device="cuda") < 100)[:, None].expand(4096, 2048)
        image = torch.nn.Parameter(torch.empty(100, 2048, device="cuda"))
        text = torch.empty(4096, 2048, device="cuda")
        assert text[mask].numel() == image.numel()
        text.masked_scatter(mask, image).sum().backward()
    """
    assert rehearse(script)["notes"] == []


def test_each_stream_has_a_pool_of_its_own(rehearse):
    script = """
        import torch
        streams = [torch.cuda.Stream(priority=priority) for priority in (0, 0, -1)]
        for stream in (torch.cuda.current_stream(), *streams):
            with torch.cuda.stream(stream):
                torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
    """
    found = rehearse(script)
    assert (found["peak_allocated_bytes"], found["peak_reserved_bytes"]) == (100 * MIB, 400 * MIB)


def test_what_cannot_be_computed_falls_back_with_a_note(rehearse):
    script = """
        import torch, triton
        @triton.jit
        def kernel(pointer):
            pass
        scores = torch.compile(torch.nn.Linear(4, 1000).cuda())(torch.ones(4, device="cuda"))
        assert scores[scores > 0].shape == (1000,)
        if scores.argmax() == 3:
            pass
        kernel[(1,)](scores)
        torch.fft.rfft(scores)
    """
    notes = " ".join(rehearse(script)["notes"])
    for words in ("compile at job.py:6", "mask at job.py:7", "value at job.py:8", "kernels at job.py:10", "cuFFT"):
        assert words in notes


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torch.distributed.init_process_group('nccl', rank=0, world_size=2)", "rehearse it with --gpus 2"),
    ],
)
def test_what_cannot_work_ends_with_its_cause(rehearse, line, words):
    assert words in rehearse(f"import torch\nscores = torch.nn.Linear(4, 4).cuda().weight\n{line}", status=2)


LOOP = """
    import sys, torch
    model, kept = torch.nn.Linear(1024, 1024).cuda(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(int(sys.argv[1])):
        hidden = model(torch.ones(1024, int(sys.argv[2]), device="cuda"))
        hidden.sum().backward()
        kept += [hidden.detach()] * int(sys.argv[3])
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("steps", "keeps", "words"),
    [("0", "0", ["never stepped"]), ("1", "0", ["Only one step"]), ("9", "1", ["4.0 MiB more"]), ("9", "0", [])],
)
def test_signs_that_a_whole_run_needs_more_get_a_note(rehearse, steps, keeps, words):
    notes = rehearse(LOOP, "--steps", "3", arguments=[steps, "1024", keeps], status=3 if steps == "0" else 0)["notes"]
    assert len(notes) == len(words) and all(word in note for word, note in zip(words, notes))


def test_a_bug_is_shown_with_the_scripts_own_line(rehearse):
    message = rehearse(LOOP, arguments=["1", "7", "0"], status=2)
    assert "raised at job.py:6" in message and "never stepped" not in message


def test_a_cpu_only_pytorch_is_named(rehearse, project):
    (project / "torch").mkdir()
    (project / "torch/__init__.py").write_text("__version__ = '2.16.0+cpu'\nclass version: cuda = hip = None")
    assert "CPU-only build of PyTorch (2.16.0+cpu)" in rehearse("import torch", status=2)


def test_a_70b_model_that_is_built_on_the_cpu_takes_little_host_memory(rehearse):
    script = """
        import torch
        model = torch.nn.Sequential(*(torch.nn.Linear(16384, 16384, bias=False) for _ in range(261)))
        model.bfloat16().cuda()(torch.ones(1, 16384, device="cuda", dtype=torch.bfloat16))
    """
    found = rehearse(script, gpu="h200")
    assert found["peak_allocated_bytes"] > 140e9 and found["host_peak_bytes"] < 2 * GIB
    assert 0 < found["host_limit_bytes"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2


DISTRIBUTED = """
    import os, sys, torch
    from torch.distributed.fsdp import fully_shard
    torch.distributed.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False) for _ in range(16)))
    if sys.argv[1] == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model.cuda())
    else:
        for part in [*model, model]:
            fully_shard(part)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        loss = model(torch.ones(1, 2048, device="cuda")).sum()
        loss.backward()
        torch.distributed.all_reduce(loss.detach())
        optimizer.step()
        optimizer.zero_grad()
"""


def test_ddp_adds_its_buckets_and_fsdp_divides_the_state(rehearse, torchrun):
    weights = 256 * MIB
    ddp = rehearse(DISTRIBUTED, "--gpus", "8", arguments=["ddp"])
    assert ddp["peak_allocated_bytes"] == pytest.approx(5 * weights, rel=0.02)
    assert ddp["overhead_bytes"] == 496 * MIB + GIB
    fsdp = rehearse(DISTRIBUTED, "--gpus", "4", launcher=[*torchrun, "--nproc-per-node=4"], arguments=["fsdp"])
    assert sum(live["size_bytes"] for live in fsdp["live"] if live["kind"] == "optimizer state") // MIB == 128
    assert weights < fsdp["peak_allocated_bytes"] < 1.5 * weights


def test_batch_norms_are_synchronized_with_imaginary_ranks(rehearse):
    script = """
        import torch
        torch.distributed.init_process_group("nccl")
        torch.nn.SyncBatchNorm(8).cuda()(torch.ones(4, 8, device="cuda")).sum().backward()
    """
    assert rehearse(script, "--gpus", "2")["verdict"] == "fits"


def test_a_search_finds_the_batch_for_a_card_that_is_not_there(memfit, project):
    script = """
        import sys, torch
        model = torch.nn.Linear(1, 1 << 22, bias=False).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.ones(int(sys.argv[1]), 1, device="cuda")).sum().backward()
            optimizer.step()
            open("log.txt", "w").close()
    """
    (project / "job.py").write_text(textwrap.dedent(script))
    command = [memfit, "search", "--rehearse", "--gpu", "h100", "--json", "--no-cache", "--", sys.executable]
    found = json.loads(subprocess.check_output([*command, "job.py", "{batch}"], cwd=project))
    outcomes = {trial["batch"]: trial["outcome"] for trial in found["trials"]}
    assert outcomes[found["batch"]] == "fits" and len(outcomes) <= 3
    assert 0.99 < found["batch"] * 16 * MIB / found["gpu_budget_bytes"] < 1
    assert os.listdir(project) == ["job.py"]


def test_every_entry_point_that_pytorch_imports_is_answered(memfit, tmp_path):
    def symbols(which, *files):
        lines = subprocess.check_output(["nm", "--dynamic", which, *files], text=True)
        return set(re.findall(r" ((?:__)?cu(?:da|blas|dnn|fft)?[A-Z]\w*)", lines))

    subprocess.run([memfit, "rehearse", "--gpu", "t4", "--bare", tmp_path, "--", "true"], check=True)
    folder = next(Path(entry, "torch/lib") for entry in sys.path if Path(entry, "torch/lib").is_dir())
    missing = symbols("--undefined-only", *folder.glob("*.so")) - symbols("--defined-only", tmp_path / "libcuda.so.1")
    # The wheel's own libraries give their versions and messages, for which they need no GPU.
    assert "cudnnGetVersion" in missing
    assert [name for name in missing if not re.search("Version|Error|GetProperty|^cuFile", name)] == []


@pytest.mark.parametrize(
    "lines",
    [
        '"$0" "$1"; echo done',
        '"$0" "$1"; "$0" -c pass',
        '"$0" -c "import torch; torch.ones(1).cuda()"; "$0" -c "import no_such_package"; true',
    ],
)
def test_a_shell_script_that_hides_a_crash_gets_no_verdict(rehearse, lines):
    script = "import torch\ntorch.ones(1, device='cuda')\nimport no_such_package"
    message = rehearse(script, launcher=("bash", "-c", lines, sys.executable), status=2)
    assert "went on after one of its programs had failed" in message and "no_such_package" in message
