"""Makes a network of transformers, timm or torchvision on the meta device, from its config."""

from __future__ import annotations

import json
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .job import Job, Refusal, dtype_of, on_meta, torch

# Each head's tables of classes in `modeling_auto.py`. A class that is in several has the first of them.
HEADS = {
    "speech-to-text": ["MODEL_FOR_SPEECH_SEQ_2_SEQ"],
    "image-text-to-text": ["MODEL_FOR_IMAGE_TEXT_TO_TEXT", "MODEL_FOR_VISION_2_SEQ"],
    "seq2seq-lm": ["MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM"],
    "causal-lm": ["MODEL_FOR_CAUSAL_LM"],
    "masked-lm": ["MODEL_FOR_MASKED_LM"],
    "text-classification": ["MODEL_FOR_SEQUENCE_CLASSIFICATION"],
    "token-classification": ["MODEL_FOR_TOKEN_CLASSIFICATION"],
    "question-answering": ["MODEL_FOR_QUESTION_ANSWERING"],
    "image-classification": ["MODEL_FOR_IMAGE_CLASSIFICATION"],
    "object-detection": ["MODEL_FOR_OBJECT_DETECTION"],
    "image-segmentation": ["MODEL_FOR_SEMANTIC_SEGMENTATION"],
    "audio-classification": ["MODEL_FOR_AUDIO_CLASSIFICATION"],
    "ctc": ["MODEL_FOR_CTC"],
    "contrastive": ["MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION"],
    "none": ["MODEL"],
}
# The same for a repository's own code, in its config's `auto_map`.
REMOTE_HEADS = {
    "image-text-to-text": "AutoModelForImageTextToText",
    "seq2seq-lm": "AutoModelForSeq2SeqLM",
    "causal-lm": "AutoModelForCausalLM",
    "masked-lm": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "image-classification": "AutoModelForImageClassification",
    "none": "AutoModel",
}
MASKLESS = "memfit_maskless"


class Source(NamedTuple):
    """Where a model's configs are."""

    # A folder, or `torchvision:NAME`.
    place: str
    trust_remote_code: bool = False

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file of the folder. It is empty if there is none."""
        path = Path(self.place, name)
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def library_of(source: Source) -> str:
    if source.place.startswith("torchvision:"):
        return "torchvision"
    if source.read("model_index.json"):
        return "diffusers"
    fields = source.read("config.json")
    return "timm" if "architecture" in fields and "model_type" not in fields else "transformers"


def config_in(model: Any) -> Any:
    """None for the networks of timm and torchvision."""
    config = getattr(getattr(model, "module", model), "config", None)
    return config if hasattr(config, "model_type") else None


def build(source: Source, job: Job) -> Any:
    """It also fills in the job's head."""
    with on_meta():
        if library_of(source) == "transformers":
            return _from_transformers(source, job)
        if job["head"] not in (None, "image-classification"):
            raise Refusal("can only be image-classification for this model; leave it out", "head")
        job["head"] = "image-classification"
        options = {"num_classes": job["classes"]} if job["classes"] else {}
        if library_of(source) == "torchvision":
            models = import_module("torchvision").models
            return models.get_model(source.place.split(":")[1], **options).to(dtype_of(job))
    return _from_timm(source.read("config.json"), options).to(dtype_of(job))


def _from_timm(fields: dict[str, Any], options: dict[str, Any]) -> Any:
    timm = import_module("timm")
    # A name with a source in front, as in `hf-hub:`, would be downloaded.
    if ":" in fields["architecture"] or not timm.is_model(fields["architecture"]):
        raise Refusal(f"timm {timm.__version__} has no {fields['architecture']!r}; check the name, or upgrade timm")
    given = {**fields.get("model_args", {}), "pretrained": False}
    # A backbone has 0 classes, and a head with one is as good as none.
    if "num_classes" in fields:
        given["num_classes"] = max(fields["num_classes"], 1)
    overlay = {"input_size": tuple(size)} if (size := fields.get("pretrained_cfg", {}).get("input_size")) else None
    with on_meta():
        return timm.create_model(fields["architecture"], pretrained_cfg_overlay=overlay, **{**given, **options})


def read_config(source: Source) -> Any:
    transformers = import_module("transformers")
    fields = source.read("config.json")
    for path in fields["auto_map"].values() if _uses_own_code(source) else ():
        # A path with two dashes is in another repository.
        module = f"{path.split('.')[0]}.py" if isinstance(path, str) and "--" not in path else None
        if module and not Path(source.place, module).is_file():
            raise Refusal(f"its own code is missing; put {module} beside config.json, or give the hub id")
    if fields.get("model_type") not in transformers.CONFIG_MAPPING and not _uses_own_code(source):
        missing = f"transformers {transformers.__version__} has no family {fields.get('model_type')!r}"
        if "auto_map" in fields:
            raise Refusal(f"{missing}, and the model brings code of its own. To run that, add --trust-remote-code")
        raise Refusal(f'{missing}; check "model_type", or upgrade transformers')
    return transformers.AutoConfig.from_pretrained(source.place, trust_remote_code=source.trust_remote_code)


def _uses_own_code(source: Source) -> bool:
    return source.trust_remote_code and "auto_map" in source.read("config.json")


def classes_for(config: Any) -> dict[str, list[str]]:
    """The names of the classes that transformers has for this family, by their heads."""
    auto = import_module("transformers.models.auto.modeling_auto")
    found: dict[str, list[str]] = {}
    for head, tables in HEADS.items():
        for table in tables:
            names = getattr(auto, f"{table}_MAPPING_NAMES", {}).get(config.model_type, ())
            if names:
                found.setdefault(head, [names] if isinstance(names, str) else list(names))
    return found


def _choose_head(classes: dict[str, list[str]], config: Any, asked: str | None) -> str:
    heads = ", ".join(classes)
    if not classes:
        raise Refusal(f"transformers has no model for {config.model_type!r} alone; give the whole model's config")
    # The language model of a checkpoint with a tower is loaded with that tower.
    if asked == "causal-lm" and "image-text-to-text" in classes and hasattr(config, "vision_config"):
        return "image-text-to-text"
    if asked:
        if asked not in classes:
            raise Refusal(f"{asked} is not supported for {config.model_type}; use {heads}", "head")
        return asked
    named = (config.architectures or [None])[0]
    head = next((head for head, names in classes.items() if named is None or named in names), None)
    if head is None:
        problem = f'is needed, since the config\'s "architectures" names {named}, whose head is not supported'
        raise Refusal(f"{problem}; use one of {heads}", "head")
    return head


def own_classes(source: Source) -> dict[str, list[str]]:
    """Those in the model's own repository, if it is trusted."""
    own_code = source.read("config.json")["auto_map"] if _uses_own_code(source) else {}
    return {head: [own_code[auto].split(".")[-1]] for head, auto in REMOTE_HEADS.items() if auto in own_code}


def _from_transformers(source: Source, job: Job) -> Any:
    transformers = import_module("transformers")
    config = read_config(source)
    remote = own_classes(source)
    classes = remote or classes_for(config)
    job["head"] = _choose_head(classes, config, job["head"])
    _prepare_config(config, source.read("config.json"), job)
    _quantize_as_stored(config, job)

    # Left to itself, transformers takes sdpa for each part that has it.
    attention = "eager" if job["attention"] == "eager" else None
    # transformers 4.56 renamed this.
    dtype_key = "dtype" if "dtype" in config.to_dict() else "torch_dtype"
    options = {dtype_key: dtype_of(job), "attn_implementation": attention}
    if remote:
        auto = getattr(transformers, REMOTE_HEADS[job["head"]])
        model = auto.from_config(config, trust_remote_code=True, **options)
    else:
        names = classes[job["head"]]
        name = next((name for name in config.architectures or () if name in names), names[0])
        builder = getattr(transformers, name)
        # The text model of a composite family takes its own part of the config.
        if builder.config_class is type(getattr(config, "text_config", None)):
            config = config.text_config
        model = builder._from_config(config, **options)
    if job["attention"] == "flash":
        _attend_without_masks(model)
    _as_loading_does(model, source, job)
    return model


def quantization_of(fields: dict[str, Any]) -> str | None:
    """The method that a checkpoint is quantized by."""
    stated = fields.get("quantization_config") or {}
    is_bitsandbytes = stated.get("load_in_4bit") or stated.get("load_in_8bit")
    return "bitsandbytes" if is_bitsandbytes else str(stated.get("quant_method")) if stated else None


def _quantize_as_stored(config: Any, job: Job) -> None:
    """A checkpoint of bitsandbytes overrules the job, unless all is trained. Any other is taken as unquantized."""
    stated = vars(config).pop("quantization_config", None)
    if quantization_of({"quantization_config": stated}) == "bitsandbytes" and (
        job["lora_rank"] or job["mode"] != "train"
    ):
        job["quantize"] = "nf4" if stated.get("load_in_4bit") else "int8"
        job["double_quant"] = bool(stated.get("bnb_4bit_use_double_quant"))
        # A checkpoint may spell the path of its language model in an older way.
        names = stated.get("llm_int8_skip_modules") or ()
        job["unquantized"] = [name[max(name.find("layers."), 0) :] for name in names]


def _prepare_config(config: Any, fields: dict[str, Any], job: Job) -> None:
    # `from_pretrained` does not tie weights that differ in the checkpoint, as they do if its text model says so.
    if (fields.get("text_config") or {}).get("tie_word_embeddings") is False and "tie_word_embeddings" not in fields:
        config.tie_word_embeddings = False
    if job["classes"]:
        config.num_labels = job["classes"]
    # A decoder finds its last token by it, and an encoder-decoder starts from these.
    needed = {"text-classification": ["pad_token_id"]}.get(job["head"], [])
    if config.is_encoder_decoder:
        needed = ["pad_token_id", "decoder_start_token_id"]
    for field in needed:
        for part in (config, config.get_text_config()):
            if getattr(part, field, None) is None:
                setattr(part, field, 0)
    if getattr(config, "use_pretrained_backbone", False):
        config.use_pretrained_backbone = False
    # Training would skip layers at random, and the step that needs the most skips none.
    for field in [field for field in vars(config) if field.endswith("layerdrop")]:
        setattr(config, field, 0.0)


def _attend_without_masks(model: Any) -> None:
    """Stands in for the flash-attn package. PyTorch has a copy of its kernel, and transformers makes it no mask."""
    attend = import_module("transformers.integrations.sdpa_attention").sdpa_attention_forward

    def without_mask(module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any) -> Any:
        return attend(module, query, key, value, None, dropout=options.get("dropout", 0.0))

    import_module("transformers").AttentionInterface.register(MASKLESS, without_mask)
    model.set_attn_implementation(MASKLESS)


def _as_loading_does(model: Any, source: Source, job: Job) -> None:
    """What `from_pretrained` does beside making the model."""
    if model.config.model_type == "t5" and source.read("config.json").get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))
    kept = set(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    if dtype_of(job) == torch.float16:
        kept.update(model._keep_in_fp32_modules or ())
    for name, weight in model.named_parameters():
        if any(f".{part}." in f".{name}." for part in kept):
            weight.data = weight.data.float()
