"""A rehearsal's verdict is about the whole run: its later phases, its longest batch, and what it keeps."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

MIB, GIB = 1 << 20, 1 << 30
# A row of input takes 1 MiB on the card.
MODEL = """
    import os, sys, torch
    from torch.utils.data import DataLoader
    model = torch.nn.Linear(1, 1 << 18, bias=False).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    def forward(rows):
        return model(torch.ones(rows, 1, device="cuda"))
    def step(rows=1):
        forward(rows).sum().backward()
        optimizer.step()
"""


def peaks(found):
    """Each part's peak in whole hundreds of MiB, which is the hundreds of rows that it has had."""
    return {part["name"]: part["peak_allocated_bytes"] // (100 * MIB) for part in found["phases"]}


def test_a_plain_loop_reaches_validation_saving_and_later_epochs(rehearse):
    script = """
    for epoch in range(1000):
        model.train()
        for _ in range(100_000):
            step(300 if epoch == 700 else 100)
        if epoch % 50 == 49:
            with torch.no_grad():
                model.eval()
                for rows in DataLoader(torch.ones(1_000_000, 1), 2000):
                    model(rows.cuda())
            torch.save(model.state_dict(), "model.pt")
    """
    found = rehearse(MODEL + script, gpu="2GiB", status=1)
    assert peaks(found) == {"loading": 0, "training": 1, "later epochs": 3, "validation": 20, "saving": 0}
    assert (found["failed_request"]["part"], found["failed_request"]["line"]) == ("validation", "job.py:20")
    assert found["skipped_ahead"] and found["steps"] < 2000 and found["not_reached"] == []
    assert found["advice"][0]["change"] == "validation_batch"

    first = rehearse(MODEL + script, "--steps", "3", gpu="2GiB")
    assert (first["steps"], first["ended_by"], list(peaks(first))) == (3, "steps", ["loading", "training"])


def test_counters_are_brought_forward_only_if_the_run_would_reach_them(rehearse):
    script = """
    def rate(count):
        if count < 100:
            return 0.1
        assert count >= 100
    count = 0
    while True:
        rate(count)
        step(200 if count >= 40_000 else 1)
        count += 1
        if count % 5000 == 0:
            with torch.no_grad():
                model.eval(), forward(900), model.train()
        if count % 1_000_000 == 0 or count == 60_000:
            forward(50_000)
        if count >= 50_000:
            break
    """
    found = rehearse(MODEL + script)
    assert peaks(found) == {"loading": 0, "training": 0, "validation": 9, "later steps": 2} and found["steps"] < 40


def test_every_optimizer_steps_and_what_follows_another_program_is_left_out(rehearse, tmp_path):
    script = """
    maker = torch.nn.Linear(1, 1 << 24, bias=False).cuda()
    second = torch.optim.Adam(maker.parameters())
    for _ in range(100_000):
        for _ in range(5):
            step()
        maker(torch.ones(1, device="cuda")).sum().backward()
        second.step()
    os.system("mkdir out"), os.system("sync")
    forward(50_000)
    """
    found = rehearse(MODEL + script)
    assert sum(live["size_bytes"] for live in found["live"] if live["kind"] == "optimizer state") == 128 * MIB
    assert found["peak_allocated_bytes"] < GIB and "job.py:19, where the script starts" in found["not_reached"][0]


LEAK = """
    import itertools
    kept = []
    for epoch in range(100) if sys.argv[1] == "ends" else itertools.count():
        for _ in range(10_000):
            step()
            kept.append(torch.empty(64 << 10, dtype=torch.uint8, device="cuda"))
"""
# A real loop runs on for longer while it grows.
IMPATIENT = """
    sys.modules["_memfit._whole_run.plan"].RUN_ON_ALLOCATIONS = 300
"""


def test_what_each_step_keeps_is_carried_to_the_end_of_the_run(rehearse):
    found = rehearse(MODEL + IMPATIENT + LEAK, "--overhead", "0", gpu="16GiB", arguments=["ends"], status=1)
    assert found["peak_allocated_bytes"] == pytest.approx(1_000_000 * (64 << 10), rel=0.02)
    assert found["failed_request"]["filling_step"] == pytest.approx(16 * GIB / (64 << 10), rel=0.03)
    assert (found["advice"][0]["change"], found["advice"][0]["line"]) == ("free", "job.py:19")

    endless = rehearse(MODEL + IMPATIENT + LEAK, gpu="16GiB", arguments=["never"], status=3)
    assert endless["doubt"]["kind"] == "endless_growth"


@pytest.mark.parametrize(
    ("keep", "join"),
    [("kept.append(scores)", "torch.cat(kept)"), ("kept = [torch.cat([*kept, scores])]", "")],
    ids=["joined at the end", "joined each time"],
)
def test_what_an_evaluation_keeps_is_carried_to_its_real_length(rehearse, keep, join):
    script = f"""
    step(), step(), model.eval()
    kept = []
    with torch.no_grad():
        for rows in DataLoader(torch.ones(20_000, 1), 2):
            scores = model(rows.cuda())
            {keep}
        {join}
    """
    found = rehearse(MODEL + IMPATIENT + script, gpu="unlimited")
    assert found["skipped_ahead"] and found["peak_allocated_bytes"] == pytest.approx(40_000 * MIB, rel=0.01)


def test_a_queue_that_fills_up_is_no_leak_and_a_counted_validation_stays_whole(rehearse):
    script = """
    import collections
    queue = collections.deque(maxlen=20)
    for _ in range(100_000):
        step()
        queue.append(forward(10).detach())
    with torch.no_grad():
        model.eval()
        count = 0
        for rows in DataLoader(torch.ones(2000, 1), 1):
            count += len(model(rows.cuda()))
        assert count == 2000
        forward(500)
    """
    found = rehearse(MODEL + script)
    assert (peaks(found)["training"], peaks(found)["validation"], found["not_reached"]) == (2, 7, [])


def test_each_setting_of_a_sweep_is_run(rehearse):
    script = """
    for name in ("a", "b", "c", "d", "e", "f"):
        for batch in DataLoader(torch.ones(100_000, 1)):
            for _ in range(500):
                step(900 if name == "e" else 1)
    """
    assert max(peaks(rehearse(MODEL + script)).values()) == 9


def test_a_batchs_number_is_not_taken_beyond_its_epoch(rehearse):
    script = """
    for epoch in range(300):
        for number, batch in enumerate(DataLoader(torch.ones(1000, 1))):
            if number >= 1000:
                forward(900)
            step()
    """
    assert max(peaks(rehearse(MODEL + script)).values()) == 0


@pytest.mark.parametrize(
    ("script", "rows"),
    [
        (
            """
    count = 0
    while count < 100_000:
        step(1 + count // 1000 * 10)
        count += 1
    """,
            991,
        ),
        (
            """
    rows = 100
    for epoch in range(40):
        if epoch > 0 and epoch % 10 == 0:
            rows *= 2
        for batch in DataLoader(torch.ones(100_000, 1)):
            step(rows)
    """,
            800,
        ),
        (
            """
    kept = []
    for number, batch in enumerate(DataLoader(torch.ones(100_000, 1))):
        step()
        if number % 1000 == 999:
            kept.append(forward(10).detach())
    """,
            1000,
        ),
        (
            """
    best = waited = 0
    for epoch in range(100_000):
        step(), step(900 if epoch >= 5000 else 1)
        if forward(1).sum().item() > best:
            waited = 0
        else:
            waited += 1
        if waited >= 2:
            break
    """,
            900,
        ),
        (
            """
    step(), step()
    with torch.no_grad():
        found = [model(rows.cuda())[:, :1].cpu() for rows in DataLoader(torch.ones(1000, 1))]
        model(torch.cat(found).cuda())
    """,
            1000,
        ),
    ],
    ids=["a size from a counter", "a size that doubles", "a leak now and then", "early stopping", "gathered results"],
)
def test_a_hand_written_run_has_its_real_peak(rehearse, script, rows):
    found = rehearse(MODEL + script)
    assert found["peak_allocated_bytes"] == pytest.approx(rows * MIB, rel=0.03)


def test_generation_is_carried_to_its_last_token(rehearse):
    script = """
        import sys, torch, transformers as t
        sys.modules["_memfit._whole_run.plan"].RUN_ON_ALLOCATIONS = 3000
        config = t.LlamaConfig(vocab_size=64, hidden_size=512, intermediate_size=8, num_hidden_layers=16)
        t.LlamaForCausalLM(config).cuda().generate(torch.ones(8, 4).long().cuda(), max_new_tokens=20_000)
    """
    found = rehearse(script)
    cache = 16 * 2 * 8 * 20_000 * 512 * 4
    assert found["skipped_ahead"] and cache < found["peak_allocated_bytes"] < 1.1 * cache


def test_a_loop_that_only_loads_is_left_whole(rehearse):
    script = """
        import torch
        weights = [torch.empty(8 << 30, dtype=torch.uint8, device="cuda")]
        for layer in range(3000):
            weights.append(torch.empty(GIB if layer == 2000 else 512, dtype=torch.uint8, device="cuda"))
    """
    found = rehearse(script.replace("GIB", str(GIB)))
    assert not found["skipped_ahead"] and found["peak_allocated_bytes"] == 9 * GIB + 2999 * 512


PADDED = """
    import random, time
    random.seed(0)
    class Texts(torch.utils.data.Dataset):
        lengths = [{length} for row in range({rows})]
        def __len__(self):
            return len(self.lengths)
        def __getitem__(self, row):
            return torch.ones(self.lengths[row], 1)
    pad = torch.nn.utils.rnn.pad_sequence
    for epoch in range(10):
        for batch in DataLoader(Texts(), int(sys.argv[1]), shuffle=True, collate_fn=pad):
            model(batch.cuda()).sum().backward()
            optimizer.step()
"""
ONE_LONG = MODEL + PADDED.format(length="400 if row == 1234 else random.randint(30, 90)", rows=20_000)


def test_the_longest_batch_is_rehearsed(rehearse):
    found = rehearse(ONE_LONG, gpu="t4", arguments=["64"], status=1)
    assert found["peak_allocated_bytes"] == pytest.approx(64 * 400 * MIB, rel=0.01)
    assert found["failed_request"]["longest"] and peaks(found)["training"] < 60 and found["samples"] == []
    batch = next(advice for advice in found["advice"] if advice["change"] == "batch")
    assert batch["batch"] == 35 and batch["is_enough"]


def test_data_that_was_not_all_seen_needs_a_margin(rehearse):
    script = MODEL + '\n    sys.modules["_memfit._whole_run.longest"].VARIED_SECONDS = 0.2\n'
    script += PADDED.format(length="int(random.lognormvariate(4, 0.4))", rows=1_000_000)
    thin = rehearse(script, gpu="t4", arguments=["32"], status=3)
    assert thin["doubt"]["kind"] == "thin_margin" and thin["samples"][0]["seen"] < 1_000_000
    wide = rehearse(script, gpu="h200", arguments=["4"])["samples"][0]
    assert 2 * wide["longest"] < wide["longest"] * wide["margin"] < 140 * GIB / (4 * MIB)


def test_a_loop_with_no_loader_finds_its_largest_item_or_has_a_margin(rehearse):
    script = """
    import random
    random.seed(0)
    for rows in [torch.ones(700 if row == 54_321 else 10, 1) for row in range(60_000)]:
        step(len(rows))
    for _ in range(1_000_000):
        step(int(random.lognormvariate(5, 0.3)))
    """
    found = rehearse(MODEL + IMPATIENT + script, "--overhead", "0", gpu="1GiB", status=3)
    assert (peaks(found)["training"], found["doubt"]["kind"], found["doubt"]["unit"]) == (7, "thin_margin", "rounds")


def test_real_ranks_skip_the_same_rounds(memfit, project, torchrun):
    """Rank 0 has other data and counters of its own. If it ran a round more or less, the ranks would hang."""
    script = """
        import sys, torch
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters())
        rows = [torch.ones(1 if rank else 1 + row % 7, 1) for row in range(20_000)]
        for epoch in range(1000):
            for step, batch in enumerate(torch.utils.data.DataLoader(rows, shuffle=True)):
                model(batch).sum().backward()
                optimizer.step()
                if rank == 0 and step % 500 == 499:
                    print("logged")
            seen = torch.tensor([step, -step])
            torch.distributed.all_reduce(seen, torch.distributed.ReduceOp.MAX)
            assert seen.sum() == 0
    """
    flags = ["--max", "1", "--timeout", "2m", "--limit", "4GiB"]
    found = search(
        memfit, project, script, *flags, python=["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, "--nproc-per-node=2"]
    )
    assert found["batch"] == 1 and 3 < found["trials"][0]["steps"] < 100


def search(memfit, project, script, *flags, python=(sys.executable,)):
    (project / "job.py").write_text(textwrap.dedent(script))
    command = [memfit, "search", "--json", "--no-cache", *flags, "--", *python, "job.py", "{batch}"]
    return json.loads(subprocess.check_output(command, cwd=project))


def test_a_rehearsed_search_takes_three_rehearsals(memfit, project, rehearse):
    found = search(memfit, project, ONE_LONG, "--rehearse", "--gpu", "h100")
    outcomes = {trial["batch"]: trial["outcome"] for trial in found["trials"]}
    assert len(outcomes) <= 3 and outcomes[found["batch"]] == "fits" and os.listdir(project) == ["job.py"]
    assert rehearse(ONE_LONG, gpu="h100", arguments=[str(found["batch"] + 1)])["verdict"] == "tight"


def test_real_trials_try_the_longest_batch_and_validation(memfit, project, cuda_python):
    flags = ["--gpu", "8GiB", "--overhead", "0", "--start", "16", "--max", "32", "--multiple-of", "16"]
    assert search(memfit, project, ONE_LONG, *flags, python=cuda_python)["batch"] == 16
    validates = MODEL + "\n    for _ in range(100_000): step()\n    forward(int(sys.argv[1]) * 400)"
    assert search(memfit, project, validates, *flags, python=cuda_python)["batch"] == 16


def test_a_timeout_keeps_what_was_seen_and_a_late_error_is_unknown(rehearse):
    script = "\n    import time\n    step(500)\n    time.sleep(600)"
    found = rehearse(MODEL + script, "--timeout", "20s", status=3)
    assert (found["doubt"]["kind"], found["ended_by"], peaks(found)["training"]) == ("timed_out", "timeout", 5)

    failed = rehearse(MODEL + "\n    for _ in range(100_000): step()\n    open('validation.csv')", status=3)
    assert failed["doubt"]["kind"] == "failed" and "validation.csv" in failed["doubt"]["error"]


def test_steps_by_hand_count(rehearse):
    script = """
        import torch
        model = torch.nn.Linear(64, 64).cuda()
        while True:
            model.zero_grad()
            model(torch.ones(64, device="cuda")).sum().backward()
            for weight in model.parameters():
                weight.data.add_(weight.grad, alpha=-0.1)
    """
    assert rehearse(script, "--steps", "5")["steps"] == 5
    assert rehearse(script)["steps"] < 20


def test_the_trainer_reaches_its_longest_batch_evaluation_and_checkpoint(rehearse):
    script = """
        import datasets, torch, transformers as t
        def rows(count, length):
            return datasets.Dataset.from_dict({"input_ids": [[1] * length(row) for row in range(count)]})
        def collate(rows):
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
            return {"input_ids": ids, "labels": ids}
        model = t.GPT2LMHeadModel(t.GPT2Config(vocab_size=1 << 16, n_layer=1, n_embd=8, n_head=1))
        arguments = t.TrainingArguments("out", eval_strategy="steps", eval_steps=5000, save_steps=5000, report_to=[],
                                        load_best_model_at_end=True)
        t.Trainer(model, arguments, collate, rows(20_000, lambda row: 1024 if row == 777 else 16 + row % 16),
                  rows(400, lambda row: 128), compute_metrics=lambda found: {"score": 0}).train()
    """
    found = rehearse(script, gpu="t4", status=1)
    assert set(peaks(found)) == {"loading", "training", "longest batch", "validation", "saving", "later epochs"}
    logits = (1 << 16) * 4 / (100 * MIB)
    assert peaks(found)["longest batch"] > 2 * 8 * 1024 * logits > 20 * peaks(found)["training"]
    # The Trainer joins all logits so far with each batch's.
    assert peaks(found)["validation"] == pytest.approx(2 * 400 * 128 * logits, rel=0.02) and found["steps"] < 20


LIGHTNING = """
    import sys, lightning, torch
    from torch import nn

    class Net(lightning.LightningModule):
        batch_size = 100

        def __init__(self):
            super().__init__()
            self.backbone = nn.Sequential(nn.Linear(1, 1 << 18), *(nn.GELU() for _ in range(9))).requires_grad_(False)
            self.head = nn.Linear(1 << 18, 1)

        def on_train_epoch_start(self):
            if self.current_epoch == 40:
                self.backbone.requires_grad_(True)

        def training_step(self, batch):
            return self.head(self.backbone(batch)).mean()

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.ones(1_000_000, 1), self.batch_size)

        def val_dataloader(self):
            return torch.utils.data.DataLoader(torch.ones(100_000, 1), 200)

    stopping = lightning.pytorch.callbacks.EarlyStopping("loss")
    trainer = lightning.Trainer(max_epochs=int(sys.argv[1]), check_val_every_n_epoch=5, callbacks=[stopping],
                                num_sanity_val_steps=0, devices=int(sys.argv[2]))
    model = Net()
    if "tune" in sys.argv:
        lightning.pytorch.tuner.Tuner(trainer).scale_batch_size(model, init_val=100, mode="power")
    trainer.fit(model)
"""


def test_lightning_reaches_validation_and_the_epoch_that_unfreezes(rehearse):
    found = rehearse(LIGHTNING, arguments=["100", "1"])
    assert (peaks(found)["training"], peaks(found)["validation"], peaks(found)["later epochs"]) == (2, 4, 11)
    largest = found["live"][0]
    assert (largest["kind"], largest["module"], largest["line"]) == ("activations", "Sequential.*.GELU", "job.py:18")


def test_lightnings_tuner_picks_the_batch_of_the_named_card(rehearse):
    found = rehearse(LIGHTNING, gpu="6GiB", arguments=["10", "1", "tune"])
    assert "picks a batch of 1600" in " ".join(found["notes"]) and peaks(found)["training"] == 32


def test_lightning_on_two_devices_is_told_the_flag(rehearse):
    assert "Rehearse it with --gpus 2" in rehearse(LIGHTNING, arguments=["1", "2"], status=2)
