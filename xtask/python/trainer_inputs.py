"""A checkpoint with empty weights, and made-up data, for a real trainer to read."""

from __future__ import annotations

import json
import struct
from importlib import import_module
from pathlib import Path
from typing import Any

tokenizers: Any = import_module("tokenizers")
torch: Any = import_module("torch")
transformers: Any = import_module("transformers")

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "the", "of", "to"]
# So many tokens are missing from the last example of a batch.
SHORTER_BY = 3


def write_model(config: dict[str, Any], folder: Path) -> None:
    """The weights are a hole in a sparse file."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [type(model).__name__]}))
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, weight in model.named_parameters():
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [end, end + 2 * weight.numel()]}
        end += 2 * weight.numel()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


def write_tokenizer(folder: Path) -> None:
    """One token for each word."""
    vocabulary = {f"Ġ{word}" if word.isalpha() else word: index for index, word in enumerate(WORDS)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    special = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token"], WORDS[:4], strict=True))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(folder)
    # For some families, transformers picks a class by the model's type, which would build another tokenizer.
    load = transformers.PreTrainedTokenizerFast.from_pretrained
    transformers.AutoTokenizer.from_pretrained = lambda *_, **__: load(folder)


def write_toolkit(folder: Path) -> str:
    """As it is imported, DeepSpeed 0.18 asks the CUDA compiler for its version."""
    compiler = folder / "bin/nvcc"
    compiler.parent.mkdir(parents=True)
    compiler.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {torch.version.cuda}, V0'\n")
    compiler.chmod(0o755)
    return str(folder)


def lengths(batch: int, tokens: int, batches: int, pads_lone_example: bool) -> list[int]:
    """Each batch is the largest that has a mask: all its examples are full, but for the last."""
    is_last = [(batch > 1 or pads_lone_example) and index % batch == batch - 1 for index in range(batches * batch)]
    return [tokens - SHORTER_BY * last for last in is_last]


def tokens(length: int) -> dict[str, list[int]]:
    ids = [WORDS.index("the")] * length
    return {"input_ids": ids, "attention_mask": [1] * length, "labels": ids}


def texts(length: int) -> dict[str, str]:
    """A prompt with two answers. The trainer adds the token that ends each."""
    return {"prompt": " the", "chosen": " of" * (length - 2), "rejected": " to" * (length - 2)}


def write_rows(rows: list[Any], file: Path) -> str:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)
