"""`from_pretrained` in a rehearsal needs no weights, and takes on the card just what it takes with them."""

import json
import shutil
import textwrap

import pytest
from model_hub import MEASURE, ModelHub, checkpoints_in, copy_without_weights, make
from stand_ins import Server, run

MAKE_MODELS = """
import os, peft, torch, transformers as t
sizes = dict(hidden_size=512, intermediate_size=1536, num_hidden_layers=2, num_attention_heads=8, vocab_size=4096)
llama = t.LlamaForCausalLM(t.LlamaConfig(**sizes, tie_word_embeddings=True)).bfloat16()
llama.save_pretrained("llama")
llama.save_pretrained("gated")
llama.save_pretrained("shards", max_shard_size="6MB")
t.MixtralForCausalLM(t.MixtralConfig(**sizes, num_local_experts=2)).half().save_pretrained("experts")
for name in ("zip", "twice", "legacy"):
    state = dict(llama.named_parameters()) if name == "zip" else llama.state_dict()
    llama.config.save_pretrained(name)
    torch.save(state, f"{name}/pytorch_model.bin", _use_new_zipfile_serialization=name != "legacy")
for name, how in (("nf4", dict(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)),
                  ("int8", dict(load_in_8bit=True))):
    quantized = t.BitsAndBytesConfig(**how)
    t.LlamaForCausalLM.from_pretrained("llama", quantization_config=quantized, device_map="cpu").save_pretrained(name)
llama.name_or_path = "me/llama"
peft.get_peft_model(llama, peft.LoraConfig(r=256, task_type="CAUSAL_LM")).save_pretrained("adapter")
"""

LLAMA_70B = {"model_type": "llama", "dtype": "bfloat16", "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B.update(num_hidden_layers=80, num_attention_heads=64, num_key_value_heads=8, vocab_size=128256)

LOADS = """
import peft, transformers as t
load = t.AutoModelForCausalLM.from_pretrained
loads = [
    lambda root: load(root + "llama").cuda(),
    lambda root: load(root + "shards", dtype=torch.float32, device_map="auto"),
    lambda root: load(root + "shards", device_map="auto", max_memory={0: 12 << 20, "cpu": 1 << 30}),
    lambda root: load(root + "llama", device_map=0, quantization_config=t.BitsAndBytesConfig(load_in_4bit=True)),
    lambda root: t.AutoModelForSequenceClassification.from_pretrained(root + "llama", device_map=0),
    *(lambda root, name=name: load(root + name, device_map=0) for name in ("experts", "zip", "nf4", "int8")),
]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    make(MAKE_MODELS, folder)
    return folder


def rehearsal(script, home, server, *flags, env=()):
    words = ["rehearse", "--gpu", "160GiB", *flags]
    script = MEASURE + LOADS + textwrap.dedent(script)
    return run(script, home, server, {**ModelHub.env(server), **dict(env)}, words).output


def test_a_load_takes_the_same_without_weights_and_leaves_nothing_false(models, tmp_path):
    home, bare = tmp_path / "home", tmp_path / "bare"
    home.mkdir()
    copy_without_weights(models, bare)
    (bare / "zip/pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    shutil.copy(next((models / "shards").glob("*-00001-*")), bare / "shards")
    before = sorted(bare.rglob("*"))
    hub = ModelHub(models)
    with Server(hub) as server:
        script = f"""
            for number, case in enumerate(loads):
                real, *others = (measure(case, root) for root in ("{models}/", "me/", "{bare}/"))
                assert others == [real, real], (number, real, others)
            # These files have the tied weight twice, which their configs cannot tell.
            names = ("{models}/twice", "me/twice", "me/legacy")
            assert len({{measure(lambda: load(name, device_map=0)) for name in names}}) == 1
            assert load("me/llama").name_or_path == "me/llama"
            assert load("{models}/llama").model.norm.weight.min() == 1, "weights on disk are used"
            adapt = lambda root: peft.PeftModel.from_pretrained(load("me/llama", device_map=0), root + "adapter")
            assert measure(adapt, "me/") == measure(adapt, "{models}/")

            fails("not a valid model identifier", load, "me/lama")
            fails("me/gated does not appear to have", load, "me/gated")
            fails("model.fp16", load, "me/llama", variant="fp16")
            fails("model.fp16", load, "{models}/llama", variant="fp16")
        """
        assert "No weights were downloaded for me/llama, " in rehearsal(script, home, server, "--protect", "none")
        assert hub.share_sent() < 0.1 and not server.beyond_reads()
        assert sorted(bare.rglob("*")) == before
        for path in checkpoints_in(home):  # The hub's own word that a file is not there may be kept.
            repository, marker, _, name = path.parts[-4:]
            assert marker == ".no_exist" and name not in hub.repos[repository.replace("--", "/")]

        # The configs are in the cache now, which is enough with no network. A 70B model needs no more.
        (home / "config.json").write_text(json.dumps(LLAMA_70B))
        script = f"""
            for case in loads[:2]:
                assert measure(case, "me/") == measure(case, "{models}/")
            fails("", load, "me/lama")
            model = load(".", device_map="cuda")
            assert model.num_parameters() == 70_553_706_496
            assert 0 <= torch.cuda.memory_allocated() - 2 * model.num_parameters() < 1 << 20
        """
        rehearsal(script, home, server, "--protect", "landlock", "--limit", "2GiB", env={"HF_HUB_OFFLINE": "1"})

        script = """
            from huggingface_hub import hf_hub_download
            print(hf_hub_download("me/llama", "model.safetensors"))
        """
        with open(run(script, home, server, ModelHub.env(server)).stdout.strip(), "rb") as file:
            assert file.read() == (models / "llama/model.safetensors").read_bytes()
