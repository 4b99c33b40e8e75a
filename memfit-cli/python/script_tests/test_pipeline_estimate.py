"""Holds `memfit estimate sdxl` against a rehearsal of diffusers' own example script, with the same settings."""

import json
import os
import subprocess
import sys

import pytest
import stand_in_data as data
from cache import generated
from catalogue import diffusers

JOB = "--lora-rank 16 --image 1024 --checkpointing --precision bf16 --gpu rtx-3060"
SCRIPT = "--rank 16 --resolution 1024 --gradient_checkpointing --mixed_precision bf16 --train_batch_size 1"


def test_the_estimate_is_the_scripts_peak_in_training(memfit, rehearse, table, tmp_path):
    folder = generated(data.sdxl)
    script = (diffusers("examples/text_to_image").fetched() / "train_text_to_image_lora_sdxl.py").read_text()
    inputs = [f"--pretrained_model_name_or_path={folder}", f"--train_data_dir={generated(data.captioned_photos)}"]
    arguments = [*inputs, *SCRIPT.split(), "--max_train_steps=4"]
    rehearsal = rehearse(script, "--limit=6GiB", gpu="rtx-3060", arguments=arguments, env={"HF_HOME": str(tmp_path)})
    real = next(phase["peak_allocated_bytes"] for phase in rehearsal["phases"] if phase["name"] == "training")

    for name, model in [("built in", "sdxl"), ("folder", folder)]:
        command = [memfit, "estimate", model, *JOB.split(), "--json", "--python", sys.executable]
        environment = {**os.environ, "MEMFIT_CACHE_DIR": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
        found = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
        errors = [found["peak_allocated_bytes"] / real - 1, found["required_bytes"] / rehearsal["required_bytes"] - 1]
        table("SDXL against its script", {"model": name, "allocated": f"{errors[0]:+.1%}", "need": f"{errors[1]:+.1%}"})

        assert found["verdict"] == rehearsal["verdict"] and found["max_batch"] and found["advice"]
        assert errors == pytest.approx([0, 0], abs=0.05)
