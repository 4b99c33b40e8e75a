"""diffusers, timm, torchvision, sentence-transformers and TRL need no weights in a rehearsal."""

import textwrap

import pytest
from model_hub import MEASURE, ModelHub, checkpoints_in, copy_without_weights, make
from stand_ins import Server, run

MAKE_MODELS = """
import diffusers as d, sentence_transformers as st, tempfile, timm, torch, transformers as t
from tokenizers.pre_tokenizers import ByteLevel
letters = sorted(ByteLevel.alphabet())
words = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
tokenizer = t.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[], model_max_length=77)
sizes = dict(hidden_size=512, intermediate_size=2048, num_hidden_layers=2, num_attention_heads=8, vocab_size=1024)
blocks = dict(down_block_types=["CrossAttnDownBlock2D"] * 2, up_block_types=["CrossAttnUpBlock2D"] * 2)
unet = d.UNet2DConditionModel(16, block_out_channels=[64, 256], layers_per_block=1, cross_attention_dim=512, **blocks)
pipeline = d.StableDiffusionPipeline(
    d.AutoencoderKL(block_out_channels=[128]), t.CLIPTextModel(t.CLIPTextConfig(**sizes)), tokenizer, unet,
    d.DDIMScheduler(), None, None, requires_safety_checker=False)
pipeline.save_pretrained("pipeline", max_shard_size="30MB")
pipeline.to(torch.float16).save_pretrained("pipeline", variant="fp16")

timm.models._hub.save_for_hf(timm.create_model("resnet18"), "resnet", safe_serialization=True)
for part in (t.LlamaForCausalLM(t.LlamaConfig(**sizes)), tokenizer):
    part.save_pretrained("llama")
with tempfile.TemporaryDirectory() as folder:
    for part in (t.BertModel(t.BertConfig(**sizes)), tokenizer):
        part.save_pretrained(folder)
    embedder = st.SentenceTransformer(folder)
    embedder.append(st.base.modules.Dense(512, 2048))
    embedder.save("embedder", create_model_card=False)
"""

LOADS = """
import diffusers as d, sentence_transformers as st, timm, torchvision
pipeline, unet = d.DiffusionPipeline.from_pretrained, d.UNet2DConditionModel.from_pretrained
nf4 = lambda: d.BitsAndBytesConfig(load_in_4bit=True)
source = lambda root: "hf-hub:" if root == "me/" else "local-dir:"
loads = [
    lambda root: pipeline(root + "pipeline").to("cuda"),
    lambda root: pipeline(root + "pipeline", variant="fp16", torch_dtype=torch.float16, device_map="balanced"),
    lambda root: pipeline(root + "pipeline", variant="fp16").to("cuda"),
    lambda root: unet(root + "pipeline", subfolder="unet", device_map="auto", torch_dtype=torch.bfloat16),
    lambda root: unet(root + "pipeline", subfolder="unet", variant="fp16", low_cpu_mem_usage=False).cuda(),
    lambda root: unet(root + "pipeline", subfolder="unet", quantization_config=nf4()),
    lambda root: timm.create_model(source(root) + root + "resnet", pretrained=True, num_classes=3).cuda(),
    lambda root: st.SentenceTransformer(root + "embedder"),
]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    make(MAKE_MODELS, folder)
    return folder


def rehearsal(script, home, server, *flags, env=()):
    words = ["rehearse", "--gpu", "a100-40gb", *flags]
    script = MEASURE + LOADS + textwrap.dedent(script)
    return run(script, home, server, {**ModelHub.env(server), **dict(env)}, words).output


def test_loads_take_the_same_without_weights(models, tmp_path):
    home, bare = tmp_path / "home", tmp_path / "bare"
    home.mkdir()
    copy_without_weights(models, bare)
    hub = ModelHub(models)
    with Server(hub) as server:
        script = f"""
            for number, case in enumerate(loads):
                real, *others = (measure(case, root) for root in ("{models}/", "me/", "{bare}/"))
                assert others == [real, real], (number, real, others)
            for name in ("resnet50", "densenet121", "fasterrcnn_resnet50_fpn_v2"):
                build = lambda weights: torchvision.models.get_model(name, weights=weights).cuda()
                assert measure(build, "DEFAULT") == measure(build, None)
            loads[1]("me/")("a dog", num_inference_steps=1)

            fails("me/pipelin", pipeline, "me/pipelin")
            fails("variant=bf16", pipeline, "me/pipeline", variant="bf16")
            fails("404", timm.create_model, "hf-hub:me/resnt", pretrained=True)

            import datasets, peft, trl
            data = datasets.Dataset.from_dict({{"text": ["a dog"] * 8}})
            how = trl.SFTConfig("out", max_steps=3, report_to=[])
            trl.SFTTrainer("me/llama", how, train_dataset=data, peft_config=peft.LoraConfig()).train()
        """
        assert "No weights were downloaded" in rehearsal(script, home, server)
        assert hub.share_sent() < 0.1
        assert all(".no_exist" in path.parts for path in checkpoints_in(home))

        script = f"""
            for number, case in enumerate(loads):
                assert measure(case, "me/") == measure(case, "{models}/"), number
            timm.create_model("convnext_tiny", pretrained=True)
        """
        rehearsal(script, home, server, env={"HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize("offloads_nothing", [False, True])
def test_a_pipelines_device_map(rehearse, models, offloads_nothing):
    script = f"""
        import diffusers, torch
        from _memfit._rehearsal import device_maps
        pipe = diffusers.DiffusionPipeline.from_pretrained(
            "{models}/pipeline", device_map="balanced", max_memory={{0: 45 << 20}}, torch_dtype=torch.float32)
        models = (pipe.unet, pipe.text_encoder, pipe.vae)
        away = sum(4 * model.num_parameters() for model in models if not next(model.parameters()).is_cuda)
        assert bool(away) != {offloads_nothing} and abs(device_maps.offloaded_bytes() - away) < 1 << 12
    """
    rehearse(script, env={"MEMFIT_REHEARSAL_OFFLOADS_NOTHING": "1"} if offloads_nothing else {})
