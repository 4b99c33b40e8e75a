"""Runs a real trainer on a row's settings for three steps, under `memfit rehearse`.

Usage: run_trainer.py FOLDER. It reads `row.json` there, and writes its peaks and its timeline to `result.json`.
Only the model, the data, the output and the length of the run are replaced.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import events
import trainer_inputs as inputs
from trainer_inputs import torch, transformers

yaml: Any = import_module("yaml")

Settings = dict[str, Any]

STEPS = 3
EVAL_BATCHES = 2


class Finish(transformers.TrainerCallback):  # type: ignore[misc]
    """Evaluates before the last step, and ends the process after it, before anything is saved."""

    def __init__(self, result: Path, wants_timeline: bool) -> None:
        self.result, self.wants_timeline = result, wants_timeline

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = False
        control.should_evaluate = args.eval_strategy != "no" and state.global_step == STEPS - 1
        if state.global_step < STEPS:
            return
        peaks = {"peak_allocated": torch.cuda.max_memory_allocated(), "peak_reserved": torch.cuda.max_memory_reserved()}
        self.result.write_text(json.dumps(peaks | {"events": events.recorded() if self.wants_timeline else []}))
        os._exit(0)


def write_yaml(settings: Settings, folder: Path) -> str:
    if isinstance(settings.get("deepspeed"), dict):
        (folder / "deepspeed.json").write_text(json.dumps(settings["deepspeed"]))
        settings["deepspeed"] = str(folder / "deepspeed.json")
    (folder / "run.yaml").write_text(yaml.safe_dump(settings | {"output_dir": str(folder / "out")}))
    return str(folder / "run.yaml")


def split_lengths(settings: Settings, length: int, pads_lone_example: bool = False) -> dict[str, list[int]]:
    """For a trainer with the Trainer's own keys."""
    batches = (STEPS + 1) * settings.get("gradient_accumulation_steps", 1) * int(os.environ.get("WORLD_SIZE", 1))
    return {
        "train": inputs.lengths(settings.get("per_device_train_batch_size", 8), length, batches, pads_lone_example),
        "test": inputs.lengths(settings.get("per_device_eval_batch_size", 8), length, EVAL_BATCHES, pads_lone_example),
    }


def run_transformers(row: Settings, settings: Settings, folder: Path) -> None:
    """As the language modeling examples do it."""
    datasets: Any = import_module("datasets")
    splits = split_lengths(settings, settings.pop("max_length", 1024))
    train, test = (datasets.Dataset.from_list(list(map(inputs.tokens, lengths))) for lengths in splits.values())
    arguments = transformers.HfArgumentParser(transformers.TrainingArguments).parse_yaml_file(
        write_yaml(settings, folder)
    )[0]
    transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(folder / "model"),
        arguments,
        data_collator=transformers.DataCollatorForSeq2Seq(transformers.AutoTokenizer.from_pretrained(folder / "model")),
        train_dataset=train,
        eval_dataset=test,
        compute_metrics=(lambda _: {}) if row.get("job", {}).get("eval_samples") else None,
    ).train()


def run_trl(row: Settings, settings: Settings, folder: Path) -> None:
    method = row.get("job", {}).get("method", "sft")

    def example(index: int, length: int) -> Any:
        texts = inputs.texts(length)
        if method == "kto":
            return {"prompt": texts["prompt"], "completion": texts["chosen"], "label": index % 2 == 0}
        return {"input_ids": inputs.tokens(length)["input_ids"]} if method == "sft" else texts

    for split, lengths in split_lengths(settings, settings.get("max_length", 1024)).items():
        if settings.get("packing"):
            lengths = [max(lengths) // 2] * 2 * len(lengths)
        inputs.write_rows([example(*pair) for pair in enumerate(lengths)], folder / f"data/{split}.jsonl")
    settings |= {"model_name_or_path": str(folder / "model"), "dataset_name": str(folder / "data")}
    script = import_module(f"trl.scripts.{method}")
    script.main(*script.make_parser().parse_args_and_config(["--config", write_yaml(settings, folder)]))


def run_axolotl(row: Settings, settings: Settings, folder: Path) -> None:
    batch, length = settings.get("micro_batch_size", 1), settings.get("sequence_len", 512)
    has_pairs = settings.get("rl") or settings.get("reward_model")

    def example(index: int, length: int) -> Any:
        texts = inputs.texts(length)
        if settings.get("rl") == "kto":
            return {"prompt": texts["prompt"], "completion": texts["chosen"], "label": index % 2 == 0}
        return texts if has_pairs else inputs.tokens(length)

    def dataset(name: str, batch: int, batches: int) -> list[Settings]:
        is_packed = settings.get("sample_packing") and (name == "train" or settings.get("eval_sample_packing", True))
        lengths = [length // 2] * 2 * batch * batches if is_packed else inputs.lengths(batch, length, batches, True)
        path = inputs.write_rows([example(*pair) for pair in enumerate(lengths)], folder / f"data/{name}.jsonl")
        return [{"path": path, "ds_type": "json", "split": "train", "type": None}]

    rounds = settings.get("gradient_accumulation_steps", 1) * int(os.environ.get("WORLD_SIZE", 1))
    settings["datasets"] = dataset("train", batch, (STEPS + 2) * rounds)
    if settings.pop("val_set_size", 0) or settings.get("test_datasets"):
        settings["test_datasets"] = dataset("test", settings.get("eval_batch_size") or batch, EVAL_BATCHES * rounds)
    for key in ["special_tokens", "tokenizer_type", "chat_template", "eot_tokens", "pretraining_dataset"]:
        settings.pop(key, None)
    settings |= {"base_model": str(folder / "model"), "dataset_prepared_path": str(folder / "prepared")}
    settings |= {"curriculum_sampling": True, "shuffle_merged_datasets": False, "dataset_num_proc": 1}
    settings.setdefault("learning_rate", 1e-5)
    os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"
    # The `axolotl` command does this before it starts the module below.
    import_module("axolotl.utils").set_pytorch_cuda_alloc_conf()
    import_module("axolotl.cli.train").do_cli(write_yaml(settings, folder))


def run_llama_factory(row: Settings, settings: Settings, folder: Path) -> None:
    stage = settings.get("stage", "sft")
    columns = {"prompt": "prompt", "query": None, "response": "chosen"}
    info: Settings = {"columns": columns}
    if stage in ("dpo", "rm"):
        info = {"ranking": True, "columns": columns | {"chosen": "chosen", "rejected": "rejected"}}
    elif stage == "kto":
        info = {"columns": columns | {"kto_tag": "label"}}
    elif stage == "pt":
        info = {"columns": {"prompt": "chosen", "query": None}}
    splits = split_lengths(settings, settings.get("cutoff_len", 2048), pads_lone_example=True)
    for split, lengths in splits.items():
        rows = [inputs.texts(length) | {"label": index % 2 == 0} for index, length in enumerate(lengths)]
        inputs.write_rows(rows, folder / f"data/{split}.jsonl")
    (folder / "data/dataset_info.json").write_text(
        json.dumps({split: info | {"file_name": f"{split}.jsonl"} for split in splits})
    )
    if settings.pop("val_size", 0) or settings.get("eval_dataset"):
        settings["eval_dataset"] = "test"
    settings |= {"model_name_or_path": str(folder / "model"), "dataset_dir": str(folder / "data"), "dataset": "train"}
    settings |= {"template": "empty", "disable_shuffling": True, "do_train": True, "preprocessing_num_workers": 1}
    sys.argv[1:] = [write_yaml(settings, folder)]
    import_module("llamafactory.train.tuner").run_exp()


TRAINERS: dict[str, Callable[[Settings, Settings, Path], None]] = {
    "transformers": run_transformers,
    "trl": run_trl,
    "axolotl": run_axolotl,
    "llama-factory": run_llama_factory,
}


def main() -> None:
    folder = Path(sys.argv[1])
    row = json.loads((folder / "row.json").read_text())
    settings = row["settings"] if "settings" in row else yaml.safe_load(Path(row["file"]).read_text())
    os.environ["CUDA_HOME"] = inputs.write_toolkit(folder / "cuda")
    inputs.write_model(row["config"], folder / "model")
    train = transformers.Trainer.train

    def train_briefly(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        trainer.add_callback(Finish(folder / "result.json", row.get("timeline", False)))
        if row.get("timeline"):
            events.record()
        return train(trainer, *args, **kwargs)

    transformers.Trainer.train = train_briefly
    transformers.Trainer._get_train_sampler = lambda trainer, *_: torch.utils.data.SequentialSampler(
        trainer.train_dataset
    )
    TRAINERS[row["trainer"]](row, settings, folder)


if __name__ == "__main__":
    main()
