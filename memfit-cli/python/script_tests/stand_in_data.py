"""Recipes for the data and models that public scripts expect. Each writes one file or folder at the path it is given.

The data is random, in the real format. Models have their real shapes, and weights of zeros that take no disk space.
"""

import io
import json
import random
import shutil
import string
import struct
import wave
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def _write_rows(path, rows):
    _write(path, "".join(json.dumps(row) + "\n" for row in rows))


# Images


def _jpeg(rng, size):
    file = io.BytesIO()
    Image.new("RGB", size, tuple(rng.choices(range(256), k=3))).save(file, "JPEG")
    return file.getvalue()


def _photo_size(rng):
    return rng.choice([(640, 480), (640, 480), (640, 427), (480, 640), (500, 375), (640, 240)])


def _boxes(rng):
    """Centres and sizes, as shares of the image. Most images have a few objects, and some have a crowd."""
    count = min(round(rng.lognormvariate(1.5, 0.9)) + 1, 90)
    return [[rng.uniform(*span) for span in [(0.2, 0.8), (0.2, 0.8), (0.05, 0.3), (0.05, 0.3)]] for _ in range(count)]


def mnist(path):
    rng = np.random.default_rng(0)
    for split, count in [("train", 2560), ("t10k", 2000)]:
        images, labels = rng.bytes(count * 28 * 28), rng.integers(10, size=count, dtype=np.uint8).tobytes()
        _write(path / f"MNIST/raw/{split}-images-idx3-ubyte", struct.pack(">4I", 0x803, count, 28, 28) + images)
        _write(path / f"MNIST/raw/{split}-labels-idx1-ubyte", struct.pack(">2I", 0x801, count) + labels)


def imagenet(path):
    rng = random.Random(0)
    for split, count in [("train", 2100), ("val", 600)]:
        for index in range(count):
            _write(path / f"{split}/n{index % 10}/{index}.jpg", _jpeg(rng, (80, 64)))


def cats_and_dogs(path):
    rng = random.Random(0)
    with zipfile.ZipFile(path, "w") as archive:
        for split, count in [("train", 192), ("validation", 32)]:
            for index in range(count):
                name = f"cats_and_dogs_filtered/{split}/{['cats', 'dogs'][index % 2]}/{index}.jpg"
                archive.writestr(name, _jpeg(rng, (80, 64)))


def dog_photos(path):
    rng = random.Random(0)
    for index in range(5):
        _write(path / f"{index}.jpg", _jpeg(rng, (1200, 1024)))


def captioned_photos(path):
    dog_photos(path)
    _write_rows(path / "metadata.jsonl", [{"file_name": f"{index}.jpg", "text": "a dog"} for index in range(5)])


def coco(path):
    rng = random.Random(0)
    for split, count in [("train2017", 200), ("val2017", 20)]:
        images, objects = [], []
        for index in range(count):
            width, height = _photo_size(rng)
            _write(path / f"{split}/{index}.jpg", _jpeg(rng, (width, height)))
            images.append({"id": index, "file_name": f"{index}.jpg", "width": width, "height": height})
            for x, y, w, h in _boxes(rng):
                box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
                found = {"bbox": box, "area": box[2] * box[3], "category_id": rng.randint(1, 90), "iscrowd": 0}
                objects.append({"id": len(objects) + 1, "image_id": index, **found})
        categories = [{"id": index, "name": str(index)} for index in range(1, 91)]
        labels = {"info": {}, "images": images, "annotations": objects, "categories": categories}
        _write(path / f"annotations/instances_{split}.json", json.dumps(labels))


def yolo_images(path):
    rng = random.Random(0)
    for split, count in [("train", 256), ("val", 64)]:
        for index in range(count):
            _write(path / f"images/{split}/{index}.jpg", _jpeg(rng, _photo_size(rng)))
            lines = [" ".join(map(str, [rng.randrange(80), *box])) for box in _boxes(rng)]
            _write(path / f"labels/{split}/{index}.txt", "\n".join(lines))
    _write(path / "data.yaml", "train: images/train\nval: images/val\nnc: 80\n")


def font(path):
    import matplotlib

    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), path)


# Text and speech

WORDS = "the of and a to in is was that for on with as by at from it an be this which or are not one had".split()


def _sentence(rng, usual):
    """Most have about the usual number of words, and a few have several times as many."""
    return " ".join(rng.choices(WORDS, k=round(usual * rng.lognormvariate(0, 0.6)) + 1))


def wikitext(path):
    rng = random.Random(0)
    vocabulary = [f"w{index}" for index in range(33_000)]
    for split, lines in [("train", 280), ("valid", 60), ("test", 60)]:
        _write(path / f"{split}.txt", "\n".join(" ".join(rng.choices(vocabulary, k=100)) for _ in range(lines)))


def articles(path):
    rng = random.Random(0)
    for split, count in [("train", 2000), ("validation", 200)]:
        _write_rows(path / f"{split}.jsonl", ({"text": _sentence(rng, 100)} for _ in range(count)))


def gpt2_tokens(path):
    rng = np.random.default_rng(0)
    for split in ["train", "val"]:
        _write(path / f"{split}.bin", rng.integers(50257, size=200_000, dtype=np.uint16).tobytes())


def _pairs(path, label, counts):
    rng = random.Random(0)
    for split, count in counts.items():
        rows = ({"sentence1": _sentence(rng, 15), "sentence2": _sentence(rng, 15), **label(rng)} for _ in range(count))
        _write_rows(path / f"{split}.json", rows)


def paraphrases(path):
    _pairs(path, lambda rng: {"label": rng.randrange(2)}, {"train": 1280, "validation": 200})


def scored_pairs(path):
    _pairs(path, lambda rng: {"score": rng.random()}, {"train": 640, "validation": 100, "test": 100})


def _turn(rng, role, usual):
    return {"role": role, "content": _sentence(rng, usual)}


def chats(path):
    rng = random.Random(0)
    for split, count in [("train", 6000), ("test", 100)]:
        rows = ({"messages": [_turn(rng, "user", 50), _turn(rng, "assistant", 250)]} for _ in range(count))
        _write_rows(path / f"{split}.jsonl", rows)


def preferences(path):
    rng = random.Random(0)
    for split, count in [("train", 2000), ("test", 40)]:
        prompts = [_turn(rng, "user", 40) for _ in range(count)]
        rows = ({key: [prompt, _turn(rng, "assistant", 120)] for key in ["chosen", "rejected"]} for prompt in prompts)
        _write_rows(path / f"{split}.jsonl", rows)


def speech(path):
    rng = random.Random(0)
    for split, count in [("train", 128), ("test", 32)]:
        rows = [{"file_name": f"{index}.wav", "sentence": _sentence(rng, 15)} for index in range(count)]
        _write_rows(path / split / "metadata.jsonl", rows)
        for row in rows:
            with wave.open(str(path / split / row["file_name"]), "wb") as sound:
                sound.setparams((1, 2, 16_000, 0, "NONE", ""))
                sound.writeframes(rng.randbytes(2 * rng.randint(16_000, 80_000)))


# Models


def resnet50(path):
    import torch
    import torchvision

    torch.save(torchvision.models.resnet50().state_dict(), path)


def yolo26n(path):
    import torch

    # On import, ultralytics writes a settings file and looks for the internet.
    with mock.patch.dict("os.environ", YOLO_CONFIG_DIR=str(path.parent), YOLO_OFFLINE="true"):
        from ultralytics.nn.tasks import DetectionModel

    torch.save({"model": DetectionModel("yolo26n.yaml", verbose=False).half(), "train_args": {"task": "detect"}}, path)


def _write_zeros(file, model, dtype):
    """Writes a sparse safetensors file. As in a published one, tied weights appear once."""
    header, seen, end = {"__metadata__": {"format": "pt"}}, set(), 0
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            start, end = end, end + tensor.numel() * {"F32": 4, "BF16": 2}[dtype]
            header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(file, "wb") as weights:
        weights.write(struct.pack("<Q", len(text)) + text)
        weights.truncate(8 + len(text) + end)


def _from_hub(path, name, dtype="F32"):
    """Downloads only the configuration and the tokenizer."""
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    snapshot_download(name, local_dir=path, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*")
    config = transformers.AutoConfig.from_pretrained(path)
    with torch.device("meta"):
        _write_zeros(path / "model.safetensors", getattr(transformers, config.architectures[0])(config), dtype)


def bert(path):
    _from_hub(path, "google-bert/bert-base-cased")


def distilbert(path):
    _from_hub(path, "distilbert/distilbert-base-uncased")


def gpt2(path):
    _from_hub(path, "openai-community/gpt2")


def smollm2(path):
    _from_hub(path, "HuggingFaceTB/SmolLM2-135M-Instruct", "BF16")


def whisper_small(path):
    _from_hub(path, "openai/whisper-small")


def _write_pipeline(path, name, dtype, models, others):
    index = {"_class_name": name}
    for folder, part in {**models, **others}.items():
        library = type(part).__module__.split(".")[0]
        index[folder] = [library, type(part).__name__]
        if folder in others:
            part.save_pretrained(path / folder)
        elif library == "diffusers":
            part.save_config(path / folder)
            _write_zeros(path / folder / "diffusion_pytorch_model.safetensors", part, dtype)
        else:
            part.config.architectures = [type(part).__name__]
            part.config.save_pretrained(path / folder)
            _write_zeros(path / folder / "model.safetensors", part, dtype)
    _write(path / "model_index.json", json.dumps(index))


def _clip_tokenizer():
    """Prompts are padded to a fixed length, so a vocabulary of single letters will do."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[], model_max_length=77)


def _clip_config(width, layers):
    from transformers import CLIPTextConfig

    sizes = {"hidden_size": width, "projection_dim": width, "intermediate_size": 4 * width}
    return CLIPTextConfig(**sizes, num_hidden_layers=layers, num_attention_heads=width // 64, eos_token_id=2)


def _vae(**options):
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    widths = [128, 256, 512, 512]
    return AutoencoderKL(**blocks, block_out_channels=widths, layers_per_block=2, sample_size=1024, **options)


def sdxl(path):
    """The shapes of stabilityai/stable-diffusion-xl-base-1.0."""
    import diffusers
    import torch
    import transformers

    with torch.device("meta"):
        models = {
            "text_encoder": transformers.CLIPTextModel(_clip_config(768, 12)),
            "text_encoder_2": transformers.CLIPTextModelWithProjection(_clip_config(1280, 32)),
            "vae": _vae(scaling_factor=0.13025),
            "unet": diffusers.UNet2DConditionModel(
                sample_size=128,
                block_out_channels=[320, 640, 1280],
                down_block_types=["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
                up_block_types=["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
                attention_head_dim=[5, 10, 20],
                transformer_layers_per_block=[1, 2, 10],
                cross_attention_dim=2048,
                use_linear_projection=True,
                addition_embed_type="text_time",
                addition_time_embed_dim=256,
                projection_class_embeddings_input_dim=2816,
            ),
        }
    scheduler = diffusers.EulerDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1, timestep_spacing="leading"
    )
    others = {"scheduler": scheduler, "tokenizer": _clip_tokenizer(), "tokenizer_2": _clip_tokenizer()}
    _write_pipeline(path, "StableDiffusionXLPipeline", "F32", models, others)


def flux(path):
    """The shapes of black-forest-labs/FLUX.1-dev."""
    import diffusers
    import torch
    import transformers

    t5 = transformers.T5Config(d_model=4096, d_ff=10240, num_layers=24, num_heads=64, feed_forward_proj="gated-gelu")
    latents = {"latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159}
    with torch.device("meta"):
        models = {
            "text_encoder": transformers.CLIPTextModel(_clip_config(768, 12)),
            "text_encoder_2": transformers.T5EncoderModel(t5),
            "vae": _vae(**latents, use_quant_conv=False, use_post_quant_conv=False),
            "transformer": diffusers.FluxTransformer2DModel(guidance_embeds=True),
        }
    pieces = [(piece, 0.0) for piece in ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters]]
    others = {
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True),
        "tokenizer": _clip_tokenizer(),
        "tokenizer_2": transformers.T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=512),
    }
    _write_pipeline(path, "FluxPipeline", "BF16", models, others)
