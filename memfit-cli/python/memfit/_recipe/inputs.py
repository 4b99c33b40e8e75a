"""The batches that a network reads, and their targets."""

from __future__ import annotations

import inspect
from typing import Any

from . import media
from .job import Job, Refusal, torch
from .models import Source, config_in

# Any token that is not special.
TOKEN = 5
IMAGE_HEADS = ("image-classification", "object-detection", "image-segmentation")
SOUND_HEADS = ("speech-to-text", "audio-classification", "ctc")
PAIRED_METHODS = ("dpo", "orpo", "simpo", "reward")
# A detector's loss is small beside its activations, so the number of objects hardly matters.
OBJECTS = 20
LETTERS_PER_SECOND = 15


def reads(model: Any, head: str) -> set[str]:
    """Which of `text`, `image` and `sound` a network is given. A `tower` takes any number of images."""
    if config_in(model) is None or head in IMAGE_HEADS:
        return {"image"}
    if head in SOUND_HEADS:
        return {"sound", "text"} if head == "speech-to-text" else {"sound"}
    main = model.main_input_name
    if head == "contrastive" or head == "image-text-to-text" and main == "pixel_values":
        return {"image", "text"}
    if head == "none" and main != "input_ids":
        return {"image"} if main == "pixel_values" else {"sound"}
    has_tower = head == "image-text-to-text" or hasattr(model.base_model, "get_image_features")
    return {"text", "tower"} if has_tower else {"text"}


class Batches:
    """Makes batches for one network and job. The network is the plain one, under any wrappers."""

    def __init__(self, source: Source, model: Any, job: Job, image_tokens: int = 0) -> None:
        self._job, self._model, self._config = job, model, config_in(model)
        self._reads = reads(model, job["head"])
        self._takes = inspect.signature(model.forward).parameters
        self._image_tokens = image_tokens
        self._example: dict[str, Any] = {}
        if "image" in self._reads and not job["image"]:
            raise Refusal("is needed, since this model reads images", "image")
        if "sound" in self._reads:
            self._example = media.processed_sound(source, model, job)
        if job["images"]:
            self._example = media.processed_image(source, model, job["image"])
            # Each image has a token after it, which tells it from the next.
            least = job["images"] * (image_tokens + 1)
            if job["seq"] < least:
                problem = f"is {job['seq']}, and it includes the images, of {image_tokens} tokens each"
                raise Refusal(f"{problem}; use {least} or more, or smaller images", "seq")

    def _sequences(self, examples: int) -> int:
        return examples * (2 if self._job["method"] in PAIRED_METHODS else 1)

    def _shape(self, examples: int) -> tuple[int, int]:
        rows = self._sequences(examples)
        return (1, rows * self._job["seq"]) if self._job["padding_free"] else (rows, self._job["seq"])

    def inputs(self, examples: int) -> dict[str, Any]:
        rows, seq = self._shape(examples)
        dtype = next(weight.dtype for weight in self._model.parameters() if weight.is_floating_point())
        made = {}
        if "text" in self._reads and self._model.main_input_name == "input_ids":
            made = {name: tokens.cuda() for name, tokens in self._text(rows, seq).items()}
        if "image" in self._reads:
            made["pixel_values"] = torch.empty(rows, self._channels(), *self._job["image"], dtype=dtype, device="cuda")
        copies = self._sequences(examples) * (self._job["images"] or 1)
        for name, part in self._example.items():
            if part.is_floating_point():
                # An image processor gives fp32, which the tower casts. A model of sound leaves that to its caller.
                own = dtype if "sound" in self._reads else part.dtype
                made[name] = torch.empty(copies * len(part), *part.shape[1:], dtype=own, device="cuda")
            else:
                made[name] = torch.cat([part] * copies).cuda()
        return made

    def _channels(self) -> int:
        if self._config is None:
            return int(getattr(self._model, "in_chans", 3))
        parts = (getattr(self._config, name, None) for name in ("vision_config", "encoder"))
        return int(getattr(next(filter(None, parts), self._config), "num_channels", None) or 3)

    def _text(self, rows: int, seq: int) -> dict[str, Any]:
        tokens = torch.full((rows, seq), TOKEN)
        # An encoder-decoder classifies by its last end token.
        if self._job["head"] == "text-classification" and self._config.is_encoder_decoder:
            tokens[:, -1] = self._config.eos_token_id
        if not self._job["images"]:
            return {"input_ids": tokens}
        is_image = torch.zeros(rows, seq, dtype=torch.bool)
        for image in range(self._job["images"]):
            start = image * (self._image_tokens + 1)
            is_image.view(-1, self._job["seq"])[:, start : start + self._image_tokens] = True
        tokens[is_image] = self._config.image_token_id
        kinds = [name for name in ("mm_token_type_ids", "token_type_ids") if name in self._takes]
        return {"input_ids": tokens, **{name: is_image.long() for name in kinds}}

    def targets(self, examples: int) -> dict[str, Any]:
        """By their names in transformers."""
        (rows, seq), head = self._shape(examples), self._job["head"]
        classes = torch.zeros(rows, dtype=torch.long)
        if head == "none":
            return {}
        if head == "contrastive":
            return {"return_loss": True}
        if head == "question-answering":
            return {"start_positions": classes.cuda(), "end_positions": classes.cuda()}
        if head == "object-detection":
            labels, boxes = torch.zeros(OBJECTS, dtype=torch.long), torch.full((OBJECTS, 4), 0.5)
            return {"labels": [{"class_labels": labels.cuda(), "boxes": boxes.cuda()} for _ in range(rows)]}
        if head == "image-segmentation":
            return {"labels": torch.zeros(rows, *self._job["image"], dtype=torch.long, device="cuda")}
        if head == "ctc":
            return {"labels": torch.full((rows, self._job["audio_seconds"] * LETTERS_PER_SECOND), TOKEN).cuda()}
        if head == "token-classification":
            return {"labels": torch.zeros(rows, seq, dtype=torch.long).cuda()}
        if head.endswith("-classification"):
            is_score = getattr(self._config, "num_labels", 2) == 1
            return {"labels": (classes.float() if is_score else classes).cuda()}
        return {"labels": torch.full((rows, seq), TOKEN).cuda()}

    def padding(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """In a padded batch, the last sequence is half as long as the others, or else as long as its images."""
        if not self._job["padded"] or "input_ids" not in inputs:
            return {}
        mask = torch.ones(inputs["input_ids"].shape, dtype=torch.long)
        images = self._job["images"] * (self._image_tokens + 1)
        mask[-1, max(mask.shape[1] // 2, images) :] = 0
        return {"attention_mask": mask.cuda()}

    def for_the_decoder(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """With no labels to shift, an encoder-decoder is given its target."""
        if self._config is None or not self._config.is_encoder_decoder or "decoder_input_ids" not in self._takes:
            return {}
        if "input_ids" in inputs:
            return {"decoder_input_ids": inputs["input_ids"]} if self._job["head"] in ("seq2seq-lm", "none") else {}
        rows = len(next(iter(inputs.values())))
        return {"decoder_input_ids": torch.full((rows, self._job["seq"] if "text" in self._reads else 1), TOKEN).cuda()}
