"""Makes GGUFs of any size from a config, with llama.cpp's own converter. The weights are a hole in the file."""

from __future__ import annotations

import json
import logging
import struct
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any


def write_checkpoint(config: dict[str, Any], folder: Path) -> None:
    """A `config.json`, and a `model.safetensors` with the names and shapes that transformers would save."""
    torch, transformers = import_module("torch"), import_module("transformers")
    described = transformers.AutoConfig.for_model(**config)
    has_tower = "vision_config" in config
    auto_class = transformers.AutoModelForImageTextToText if has_tower else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto_class.from_config(described, dtype=torch.bfloat16)
    tied = model.all_tied_weights_keys
    own = {name: tensor for name, tensor in model.state_dict().items() if name not in tied}
    model._weight_conversions = None
    saved = import_module("transformers.core_model_loading").revert_weight_conversion(model, own)

    header, end = {}, 0
    for name, tensor in saved.items():
        start, end = end, end + 2 * tensor.numel()
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    whole = merged(described.to_dict(), config) | {"architectures": [type(model).__name__]}
    (folder / "config.json").write_text(json.dumps(whole))
    # Gemma's converter cuts the embeddings down to the tokenizer's size.
    vocab = {str(number): number for number in range(described.get_text_config().vocab_size)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocab}, "added_tokens": []}))


def merged(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    parts = {key: merged(defaults.get(key) or {}, part) for key, part in given.items() if isinstance(part, dict)}
    return defaults | given | parts


def convert(config: dict[str, Any], path: Path) -> None:
    """Writes the model in 16 bits. llama.cpp's source must be on the path."""
    converter, gguf = import_module("convert_hf_to_gguf"), import_module("gguf")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(config, folder)
        fields = json.loads((folder / "config.json").read_text())
        architecture = converter.get_model_architecture(fields, converter.ModelType.TEXT)
        model_class = converter.ModelBase.from_model_architecture(architecture)
        model = model_class(folder, gguf.LlamaFileType.MOSTLY_F16, path, hparams=fields)
        writer = model.gguf_writer
        model.set_vocab = lambda: add_vocabulary(writer, model.hparams["vocab_size"])
        model.prepare_tensors()
        model.prepare_metadata(vocab_only=False)
        writer.write_header_to_file(path=path)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        file = writer.fout[0]
        sizes = [file.tell(), *(tensor.nbytes for tensor in writer.tensors[0].values())]
        file.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
        writer.close()


def add_vocabulary(writer: Any, size: int) -> None:
    """One that can spell any text, so that a server starts with it."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3, *[6] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"word{number}" for number in range(size - len(tokens))])
    writer.add_token_types(kinds + [1] * (size - len(kinds)))
