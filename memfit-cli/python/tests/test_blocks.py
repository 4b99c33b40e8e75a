"""`with memfit.track()`, and trainers' phases as stages."""

TRAINER = """
    import contextlib, sys, memfit, torch, transformers
    config = transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=50_000)
    data = [{"input_ids": row, "labels": row} for row in torch.ones(64, 1024, dtype=torch.long)]

    def train(eval_batch):
        arguments = transformers.TrainingArguments(
            "out", per_device_train_batch_size=1, per_device_eval_batch_size=eval_batch, max_steps=3,
            save_steps=1, eval_strategy="steps", eval_steps=2, report_to=[], disable_tqdm=True,
        )
        model = transformers.GPT2LMHeadModel(config)
        transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data).train()
"""


def names(summary):
    return [stage["name"] for stage in summary["stages"]]


def test_a_block_has_its_own_peak_with_its_children_and_leaves_nothing_behind(script):
    script("""
        import os, subprocess, sys, memfit, pytest
        len(b"x" * (900 << 20))
        before = dict(os.environ)
        with memfit.track(log="run.jsonl") as run:
            with pytest.raises(memfit.Error, match="after the with"):
                run.seconds
            memfit.stage("own")
            held = b"x" * (200 << 20)
            child = "import memfit, time; memfit.stage('child'); held = b'x' * (300 << 20); time.sleep(0.5)"
            subprocess.run([sys.executable, "-c", child], check=True)
        assert 500 <= run.host_peak_bytes >> 20 < 700 and run.gpu_peak_bytes is None, run
        assert [stage["name"] for stage in run.stages] == ["(start)", "own", "child"]
        assert run.exit_code == 0 and "<svg" in run._repr_html_() and os.path.getsize("run.jsonl")
        assert dict(os.environ) == before
        with pytest.raises(ChildProcessError):
            os.wait()
        with pytest.raises(memfit.Error, match="--overwrite"), memfit.track(log="run.jsonl"):
            raise AssertionError("the block ran")
    """)


def test_an_error_passes_through_a_block_and_blocks_nest(script):
    script("""
        import memfit, pytest
        with memfit.track() as outer:
            with pytest.raises(MemoryError), memfit.track() as inner:
                memfit.stage("load")
                raise MemoryError
            memfit.stage("after")
        assert (inner.cause, inner.last_stage) == ("host_oom", "load")
        assert "It died in load" in " ".join(str(inner).split())
        assert (outer.cause, outer.exception, outer.last_stage) == (None, None, "after")
        with pytest.raises(KeyboardInterrupt), memfit.track() as run:
            raise KeyboardInterrupt
        assert run.exit_code == 130
    """)


def test_a_blocks_gpu_peak_is_its_own_and_an_outer_run_keeps_the_higher(track, cuda_python):
    job = """
        import memfit, torch
        torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
        with memfit.track() as run:
            torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
            torch.cuda.reset_peak_memory_stats()
        print(run.gpu_peak_bytes >> 30, run.gpus)
    """
    done = track(job, python=cuda_python)
    assert (done.stdout, done.summary["gpu_peak_bytes"] >> 30) == ("1 1\n", 3)


def test_the_trainers_oom_names_its_phase(track, cuda_python):
    done = track(TRAINER + "\n    train(eval_batch=64)", python=cuda_python, status=1)
    assert names(done.summary) == ["(start)", "train", "save", "validate"]
    assert (done.summary["cause"], done.summary["last_stage"]) == ("gpu_oom", "validate")
    said = " ".join(done.stderr.split())
    assert "It died in validate. Try Lower that loop's own batch" in said and "gradient accumulation" not in said


def test_a_block_sees_the_phases_unless_the_job_names_its_own_stages(script, cuda_python):
    blocks = """
    transformers.Trainer
    with memfit.track() as run:
        train(eval_batch=8)
    counts = {stage["name"]: stage["count"] for stage in run.stages}
    assert counts == {"(start)": 1, "train": 6, "save": 3, "validate": 2, "(other)": 1}, counts
    with memfit.track() as run:
        memfit.stage("mine")
        train(eval_batch=8)
    assert [stage["name"] for stage in run.stages] == ["(start)", "mine"]
    """
    script(TRAINER + blocks, python=cuda_python)


def test_lightnings_phases_are_stages(track):
    done = track("""
        import torch, lightning as L
        class Net(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def training_step(self, batch, index):
                return self.layer(batch).sum()
            validation_step = training_step
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
        loader = torch.utils.data.DataLoader(torch.ones(4, 2))
        L.Trainer(max_epochs=1, num_sanity_val_steps=0, logger=False, accelerator="cpu").fit(Net(), loader, loader)
    """)
    assert names(done.summary) == ["(start)", "train", "validate", "save", "(other)"]
