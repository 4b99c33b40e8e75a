"""`memfit estimate` on models that are recorded: real libraries, from small configs."""

import json
import os
import subprocess
import sys

import pytest

TEXT = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**TEXT, "num_key_value_heads": 2, "vocab_size": 32000, "max_position_embeddings": 2048}
LLAMA = {"model_type": "llama", **DECODER}
GRANITE = {"model_type": "granite", **DECODER}
TOWER = {**TEXT, "image_size": 112, "patch_size": 14}
LAYERS = {"encoder_layers": 1, "decoder_layers": 1}
SMALL_CARD = ["--gpu", "4GiB"]


@pytest.fixture
def estimate(memfit, tmp_path):
    """Returns the JSON with the `progress` beside it, or for an error the message."""

    def estimate(model, *flags, status=(0,)):
        if isinstance(model, dict):
            (tmp_path / "model").mkdir(exist_ok=True)
            (tmp_path / "model/config.json").write_text(json.dumps(model))
        command = [memfit, "estimate", "model" if isinstance(model, dict) else model, "--json", *flags]
        environment = {**os.environ, "MEMFIT_CACHE_DIR": str(tmp_path / "cache"), "VIRTUAL_ENV": sys.prefix}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode in status, done.stderr + done.stdout
        return done.stderr if done.returncode == 2 else {**json.loads(done.stdout), "progress": done.stderr}

    return estimate


def test_a_recording_agrees_with_the_description_and_is_remembered(estimate, tmp_path):
    job = [*SMALL_CARD, "--seq", "256", "--lora-rank", "8", "--precision", "bf16"]
    described, recorded = estimate(LLAMA, *job), estimate(LLAMA, *job, "--rehearse")
    assert described["recorded_with"] is None and recorded["recorded_with"][1].startswith("transformers 5.")
    assert "Recording" in recorded["progress"]
    assert recorded["required_bytes"] == pytest.approx(described["required_bytes"], rel=0.01)
    for field in ("max_batch", "recommended_batch", "params", "trainable_params", "peak_phase", "job"):
        assert recorded[field] == described[field]
    assert recorded["max_batch"] > 20

    assert estimate(LLAMA, *job, "--rehearse") == {**recorded, "progress": ""}
    largest = max((tmp_path / "cache/traces").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes().replace(b"0,", b"1,", 1))
    mended = estimate(LLAMA, *job, "--rehearse")
    assert mended["progress"].count("Recording the job") == 1
    assert {**mended, "progress": ""} == {**recorded, "progress": ""}
    assert estimate({**LLAMA, "vocab_size": 16000}, *job, "--rehearse")["params"] < recorded["params"]


def test_a_job_that_does_not_fit_gets_advice_that_does(estimate):
    job = [*SMALL_CARD, "--seq", "1024", "--no-keep-outputs"]
    found = estimate(GRANITE, *job, "--batch", "32", status=(1,))
    assert 0 < found["max_batch"] < 32 and found["smallest_gpus"]
    assert estimate(GRANITE, *job, *found["advice"][0]["flags"])["verdict"] == "fits"


def test_a_trainers_config(estimate, tmp_path):
    (tmp_path / "granite.json").write_text(json.dumps(GRANITE))
    (tmp_path / "sft.yml").write_text("base_model: granite.json\nadapter: qlora\nload_in_4bit: true\nlora_r: 8\n")
    found = estimate("sft.yml", *SMALL_CARD)
    assert (found["verdict"], found["trainer"], found["job"]["quantize"]) == ("fits", "axolotl", "nf4")
    assert 0 < found["trainable_params"] < found["params"] / 100


@pytest.mark.parametrize(
    ("head", "config", "flags"),
    [
        ("speech-to-text", {"model_type": "whisper", **LAYERS}, []),
        (
            "ctc",
            {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], "num_hidden_layers": 1},
            ["--audio-seconds", "5"],
        ),
        (
            "contrastive",
            {"model_type": "clip", "architectures": ["CLIPModel"], "text_config": TEXT, "vision_config": TOWER},
            [],
        ),
        ("none", {"model_type": "mpnet", "architectures": ["MPNetModel"], **TEXT}, []),
        ("token-classification", {"model_type": "bert", "architectures": ["BertForTokenClassification"], **TEXT}, []),
        ("object-detection", {"model_type": "detr", **LAYERS}, ["--image", "256"]),
        (
            "image-text-to-text",
            {"model_type": "llava", "text_config": LLAMA, "vision_config": TOWER, "image_token_index": 9},
            ["--images", "2"],
        ),
        ("image-classification", {"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {}}, []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_model_trains(estimate, head, config, flags):
    found = estimate(config, "--batch", "2", "--gpu", "unlimited", "--no-keep-outputs", *flags)
    assert found["job"]["head"] == head and not found["lower_bound"]
    # AdamW keeps two moments beside each fp32 weight.
    assert found["peak_allocated_bytes"] > 11 * found["trainable_params"] > 0


def test_a_pipeline_generates_in_less_with_offloading(estimate):
    found = estimate("sd-1.5", "--mode", "generate", "--precision", "fp16", "--gpu", "rtx-3060")
    assert (found["verdict"], found["job"]["image"], found["peak_phase"]) == ("fits", [512, 512], "vae")
    assert found["breakdown"]["weights_bytes"] == pytest.approx(2 * found["params"], rel=0.02)
    offloading = next(advice for advice in found["advice"] if advice["flags"] == ["--offload-models"])
    assert offloading["saving_bytes"] > 200 << 20


def test_a_models_own_code_runs_only_if_it_is_trusted(estimate, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/own.py").write_text(
        f"import transformers\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Own(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"}
    config = {**DECODER, "model_type": "own", "auto_map": auto_map}
    assert "--trust-remote-code" in estimate(config, *SMALL_CARD, status=(2,))
    assert estimate({**GRANITE, "auto_map": auto_map}, *SMALL_CARD, status=(3,))["verdict"] == "unknown"
    assert not (tmp_path / "ran").exists()
    assert estimate(config, *SMALL_CARD, "--trust-remote-code")["verdict"] == "fits"
    assert (tmp_path / "ran").exists()


def test_what_the_library_refuses_names_the_flag(estimate):
    said = estimate(GRANITE, "--lora-rank", "8", "--lora-targets", "query", status=(2,))
    assert "--lora-targets" in said and "q_proj" in said
    assert "upgrade transformers" in estimate({**DECODER, "model_type": "not_yet"}, status=(2,))
