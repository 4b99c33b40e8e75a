"""Writes a config for each causal language model that transformers has, as `FOLDER/FAMILY.json`.

Each has its class's default sizes and a few layers. It serves `cargo xtask architectures`.
"""

from __future__ import annotations

import json
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

# Enough for one of each kind of layer in most hybrids.
LAYERS = 4
DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "decoder_layers", "encoder_layers", "depth")
# Some classes have no default for a size that each of their checkpoints states.
USUAL = {"num_experts_per_tok": 2, "n_routed_experts": 8, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}


def fill(fields: dict[str, Any]) -> None:
    usual: dict[str, Any] = dict(USUAL)
    if isinstance(heads := fields.get("num_attention_heads"), int) and fields.get("hidden_size"):
        usual |= {"head_dim": fields["hidden_size"] // heads, "num_key_value_heads": heads}
    if isinstance(layers := fields.get("num_hidden_layers"), int):
        usual["layer_types"] = ["full_attention"] * layers
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(value)
        elif value is None and name in usual:
            fields[name] = usual[name]


def cut(fields: dict[str, Any]) -> None:
    """Lowers each count of layers, and shortens the lists that have an entry for each layer."""
    depths = {fields[name] for name in DEPTHS if isinstance(fields.get(name), int) and fields[name] > LAYERS}
    for name, value in fields.items():
        if isinstance(value, dict):
            cut(value)
        elif name in DEPTHS and value in depths:
            fields[name] = LAYERS
        elif name == "num_kv_shared_layers":
            fields[name] = 0
        elif isinstance(value, list) and len(value) in depths:
            fields[name] = value[:LAYERS]


def small_config(family: str, architecture: str) -> dict[str, Any]:
    transformers = import_module("transformers")
    kind = transformers.CONFIG_MAPPING[family]
    named = {"model_type": family, "architectures": [architecture], "is_decoder": True}
    try:
        whole: dict[str, Any] = json.loads(kind().to_json_string(use_diff=False)) | named
    except Exception:
        return named  # The class has no usable defaults, and memfit should say so.
    fill(whole)
    small = json.loads(json.dumps(whole))
    cut(small)
    try:
        kind.from_dict(json.loads(json.dumps(small)))
    except Exception:
        return whole
    return dict(small)


def main() -> None:
    warnings.simplefilter("ignore")
    import_module("transformers").logging.set_verbosity(100)
    classes = import_module("transformers.models.auto.modeling_auto").MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    for family, architecture in classes.items():
        Path(sys.argv[1], f"{family}.json").write_text(json.dumps(small_config(family, architecture)))


if __name__ == "__main__":
    main()
