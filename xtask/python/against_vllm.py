"""Hands each vLLM command that memfit prints to vLLM's own parser, its checks of a config and its choice of attention.

It runs in an environment that has vLLM, with no GPU: vLLM is only told what card it is on. It serves
`cargo xtask test-vllm`, as `against_vllm.py MEMFIT MODELS_JSON`.
"""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

CARDS = {
    "t4": "Tesla T4",
    "rtx-3090": "NVIDIA GeForce RTX 3090",
    "rtx-4090": "NVIDIA GeForce RTX 4090",
    "a100-80gb": "NVIDIA A100-SXM4-80GB",
    "h100": "NVIDIA H100 80GB HBM3",
    "b200": "NVIDIA B200",
}
FP8_CACHE = {"kv_cache_scheme": {"type": "float", "num_bits": 8, "dynamic": False}}
# A built-in model, what its checkpoint's quantization_config has, and memfit's flags.
JOBS: list[tuple[str, dict[str, Any] | None, str]] = [
    ("qwen3-4b", None, ""),
    ("qwen3-4b", None, "--batch 300 --seq 512"),
    ("qwen3-4b", None, "--cache-dtype fp8"),
    ("qwen3-4b", None, "--precision fp16 --max-num-seqs 4096 --seq 1024"),
    ("qwen3-4b", None, "--max-num-batched-tokens 128 --gpu-memory-utilization 0.9"),
    ("qwen3-4b", {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}, ""),
    ("qwen3-4b", {"quant_method": "modelopt", "quant_algo": "FP8", **FP8_CACHE}, ""),
    ("qwen3-4b", {"quant_method": "modelopt", "quant_algo": "FP8", **FP8_CACHE}, "--cache-dtype 16-bit"),
    ("qwen3-4b", {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}, ""),
    ("qwen3-4b", {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0, "modules_to_not_convert": []}, ""),
    ("llama-3.1-8b", None, "--quantize fp8"),
    ("llama-3.1-70b", None, "--gpus 8"),
    ("gemma-2-2b", None, ""),
    ("gemma-2-2b", None, "--precision fp16 --cache-dtype fp8"),
    ("gemma-3-4b", None, "--text-only"),
    ("gemma-3-4b", None, "--cache-dtype fp8"),
    ("gemma-4-26b-a4b", None, "--text-only --cache-dtype fp8"),
    ("gpt-oss-20b", None, ""),
    ("gpt-oss-20b", None, "--cache-dtype fp8"),
    ("qwen3-30b-a3b", None, "--gpus 4 --cache-dtype fp8"),
    ("qwen3.5-0.8b", None, ""),
    ("qwen3.5-35b-a3b", None, "--quantize fp8 --gpus 2"),
    ("olmo-2-7b", None, ""),
    ("gpt2", None, ""),
]


def load_empty_driver(folder: Path) -> None:
    """vLLM's kernels link to CUDA's driver. None of them is called, so a library with only its name will do."""
    path = folder / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{path.name}", "-o", path], check=True)
    import_module("torch").cuda.is_available()
    ctypes.CDLL(str(path))
    sys.setdlopenflags(os.RTLD_LAZY)


def on_card(name: str, card: dict[str, Any]) -> Any:
    """A context in which vLLM takes itself to be on eight such cards."""
    platforms: Any = import_module("vllm.platforms")
    cuda = import_module("vllm.platforms.cuda")
    capability = import_module("vllm.platforms.interface").DeviceCapability(*card["compute_capability"])
    platforms._current_platform = platforms._current_platform or cuda.CudaPlatform()
    facts = {
        "get_device_capability": capability,
        "get_device_name": name,
        "get_device_total_memory": card["capacity_bytes"],
        "device_count": 8,
        "is_fully_connected": False,
    }
    methods: dict[str, Any] = {key: classmethod(lambda *_, fact=fact, **__: fact) for key, fact in facts.items()}
    return patch.multiple(cuda.CudaPlatform, **methods)


def problems(answer: dict[str, Any]) -> list[str]:
    """Raises what vLLM would. Otherwise, returns each setting that vLLM fills in differently than memfit did."""
    parser = import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
    cli_args = import_module("vllm.entrypoints.common.cli_args")
    _, _, folder, *flags = answer["command"]
    arguments = cli_args.make_arg_parser(parser).parse_args(["--model", folder, "--skip-tokenizer-init", *flags])
    engine = import_module("vllm.engine.arg_utils").AsyncEngineArgs.from_cli_args(arguments)
    config = engine.create_engine_config(import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER)
    check_attention(config)

    ours = answer["serving"]["vllm"]
    theirs = {
        "max_num_seqs": config.scheduler_config.max_num_seqs,
        "max_num_batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "gpu_memory_utilization": config.cache_config.resolved_gpu_memory_utilization,
        "has_fp8_cache": config.cache_config.cache_dtype.startswith("fp8"),
    }
    return [f"{key} is {value}, not {ours[key]}" for key, value in theirs.items() if ours[key] != value]


def check_attention(config: Any) -> None:
    model, cache_dtype = config.model_config, config.cache_config.cache_dtype
    platform = import_module("vllm.platforms").current_platform
    selector = import_module("vllm.v1.attention.selector")
    selector._cached_get_attn_backend.cache_clear()
    with import_module("vllm.config").set_current_vllm_config(config):
        backend = selector.get_attn_backend(
            model.get_head_size(),
            model.dtype,
            cache_dtype,
            use_mla=model.use_mla,
            has_sink=model.hf_config.model_type == "gpt_oss",
            use_mm_prefix=model.is_mm_prefix_lm,
            num_heads=model.get_num_attention_heads(config.parallel_config),
        )
    # These backends only find out when they are built.
    if backend.get_name().startswith("TRITON") and cache_dtype.startswith("fp8"):
        if not platform.has_device_capability(89):
            raise ValueError(f"{backend.get_name()} has no fp8 cache on this card")


def write_config(config: dict[str, Any], quantization: dict[str, Any] | None, folder: Path) -> None:
    classes = import_module("transformers.models.auto.modeling_auto").MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    named = {"architectures": config.get("architectures") or [classes[config["model_type"]]]}
    quantized = {"quantization_config": quantization} if quantization else {}
    (folder / "config.json").write_text(json.dumps(config | named | quantized))


def main(memfit: str, models: str) -> int:
    os.environ |= {"HF_HUB_OFFLINE": "1", "VLLM_LOGGING_LEVEL": "CRITICAL", "VLLM_NO_USAGE_STATS": "1"}
    configs = {entry["name"]: entry["config"] for entry in json.loads(Path(models).read_text())}
    counts = dict.fromkeys(["start", "have no command", "fail"], 0)
    with tempfile.TemporaryDirectory() as scratch:
        load_empty_driver(Path(scratch))
        for place, (name, quantization, flags) in enumerate(JOBS):
            folder = Path(scratch, str(place))
            folder.mkdir()
            write_config(configs[name], quantization, folder)
            for card, card_name in CARDS.items():
                line = [memfit, "estimate", str(folder), "--engine", "vllm", "--gpu", card, "--json", *flags.split()]
                answer = json.loads(subprocess.run(line, capture_output=True, text=True).stdout or "{}")
                if not answer.get("command"):
                    counts["have no command"] += 1
                    continue
                try:
                    with on_card(card_name, answer["gpu"]):
                        found = problems(answer)
                except (Exception, SystemExit) as error:
                    found = [f"{type(error).__name__}: {error}"[:400]]
                counts["fail" if found else "start"] += 1
                for problem in found:
                    print(f"Job {place}, {name} on {card} with {' '.join(answer['command'][3:])}: {problem}")
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    return int(counts["fail"] > 0 or counts["start"] == 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
