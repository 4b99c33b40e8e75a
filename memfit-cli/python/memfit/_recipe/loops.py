"""Training, inference and generation with one network."""

from __future__ import annotations

import contextlib
from importlib import import_module
from typing import Any, Callable

from . import losses
from .inputs import Batches
from .job import STEPS, Job, Refusal, autocast, autocast_dtype, optimizer_for, torch, without_values
from .models import config_in
from .trace import Marks

COMPARING_METHODS = ("dpo", "kto", "orpo", "simpo")
# A longer generation skips evenly between its steps, as the estimator's does.
MOST_DECODE_STEPS = 64


def optimize(model: Any, job: Job, marks: Marks, micro_batch: Callable[[], None], evaluate: Any = None) -> None:
    """The steps of any training. `micro_batch` runs one forward and one backward pass."""
    marks.phase("optimizer")
    optimizer = optimizer_for(model, job)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for _ in range(STEPS):
        marks.step()
        for _ in range(job["accumulate"]):
            marks.phase("forward")
            micro_batch()
        marks.label("gradients", [weight.grad for weight in trained])
        marks.phase("optimizer")
        # No value matters here, and a rehearsal would work out those of each small state.
        with without_values():
            if job["trainer"]:
                torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
        marks.label("optimizer_state", optimizer.state)
        optimizer.zero_grad()
        if evaluate:
            marks.phase("evaluation")
            evaluate()


class Loops:
    """`model` is as it is called, and `plain` is the network under its wrappers."""

    def __init__(self, model: Any, plain: Any, batches: Batches, job: Job, marks: Marks) -> None:
        self._model, self._plain, self._batches, self._job, self._marks = model, plain, batches, job, marks
        # The variables of a hand-written loop, which hold their tensors until they are assigned again.
        self._kept: tuple[Any, ...] = ()
        self.reference: Any = None
        head = plain.get_output_embeddings() if config_in(plain) else None
        if head is not None:
            head.register_forward_pre_hook(self._before_the_head)

    def _before_the_head(self, _: Any, inputs: tuple[Any, ...]) -> None:
        self._marks.making("logits")
        if inputs[0].requires_grad:
            inputs[0].register_hook(lambda _: self._marks.making(None))

    def train(self) -> None:
        evaluate = self._evaluate if self._job["eval_batch"] else None
        optimize(self._model, self._job, self._marks, self._micro_batch, evaluate)

    def _micro_batch(self) -> None:
        batch = self._batch(self._job["batch"])
        outputs, loss = self._loss(*batch)
        # The Trainer keeps only the loss, and only until the backward pass has ended.
        self._kept = (outputs, loss) if self._job["keep_outputs"] else ()
        del outputs
        self._marks.phase("backward")
        if config_in(self._plain) and self._plain.get_output_embeddings() is not None:
            self._marks.making("logits")
        loss.backward()

    def _evaluate(self) -> None:
        self._model.eval()
        with torch.no_grad():
            self._loss(*self._batch(self._job["eval_batch"]))
        self._model.train()

    def _batch(self, examples: int) -> tuple[dict[str, Any], dict[str, Any]]:
        self._marks.making("inputs")
        batch = self._batches.inputs(examples), self._batches.targets(examples)
        self._marks.making(None)
        return batch

    def _loss(self, inputs: dict[str, Any], targets: dict[str, Any]) -> tuple[Any, Any]:
        job = self._job
        offloading = _saving_elsewhere() if job["offload_activations"] else contextlib.nullcontext()
        with autocast(job), offloading:
            if config_in(self._plain) is None:
                logits = self._model(inputs["pixel_values"])
                return logits, torch.nn.functional.cross_entropy(logits, targets["labels"])
            if job["method"] in COMPARING_METHODS:
                return None, self._compare(inputs)
            if job["loss"] != "full":
                return None, self._forward(self._model, inputs).logits.sum()
            outputs = self._forward(self._model, {**inputs, **(targets or self._batches.for_the_decoder(inputs))})
            return outputs, losses.embedding_loss(outputs) if job["head"] == "none" else outputs.loss

    def _forward(self, model: Any, arguments: dict[str, Any]) -> Any:
        job, config = self._job, config_in(self._plain)
        options = self._batches.padding(arguments)
        # The Trainer turns the key-value cache off. A hand-written loop leaves it as the config has it.
        if hasattr(config.get_text_config(), "use_cache") and not job["keep_outputs"] and job["head"] != "contrastive":
            options["use_cache"] = False
        head_of = self._plain if model is self._model else model
        with losses.fused_head(head_of, job) if job["loss"] != "full" else contextlib.nullcontext():
            outputs = model(**arguments, **options)
        self._marks.label("kv_cache", _cache_in(outputs))
        # Under autocast, accelerate converts all that the model returns to fp32.
        if job["trainer"] and autocast_dtype(job) and isinstance(outputs.get("logits"), torch.Tensor):
            outputs.logits = outputs.logits.float()
        return outputs

    def _compare(self, inputs: dict[str, Any]) -> Any:
        """A loss on the answers' log-probabilities. All that follows those is small."""

        def scores(model: Any) -> tuple[Any, Any]:
            logits = self._forward(model, inputs).logits
            return logits, losses.log_probs(logits, inputs["input_ids"], self._job)

        # The trainers hold the logits until they have the loss, for their metrics.
        _logits, policy = scores(self._model)
        if self._job["method"] in ("dpo", "kto") and not self._job["precompute_reference"]:
            with torch.no_grad():
                scores(self.reference or self._model)
        return policy.sum()

    def infer(self) -> None:
        self._marks.step()
        self._marks.phase("forward")
        inputs = self._batches.inputs(self._job["batch"])
        self._marks.label("inputs", inputs)
        with torch.no_grad(), autocast(self._job):
            if config_in(self._plain) is None:
                self._model(inputs["pixel_values"])
            else:
                others = {**self._batches.for_the_decoder(inputs), **self._batches.padding(inputs)}
                self._marks.label("kv_cache", _cache_in(self._model(**inputs, **others)))

    def generate(self) -> None:
        """Greedy, and with no token that ends it early."""
        self._marks.step()
        self._marks.phase("prefill")
        inputs = self._batches.inputs(self._job["batch"])
        self._marks.label("inputs", inputs)

        new_tokens = self._job["new_tokens"]
        steps = min(new_tokens, MOST_DECODE_STEPS)
        # The last step grows the cache by a single token, as it really does.
        gaps = max(steps - 2, 1)
        skips = [(new_tokens - steps + gap) // gaps for gap in range(gaps)]

        def after_a_pass(_: Any, __: Any, outputs: Any) -> None:
            if skips and (skipped := skips.pop()):
                _lengthen(outputs.get("past_key_values"), skipped)
            self._marks.label("kv_cache", _cache_in(outputs))
            self._marks.phase("decode")

        self._plain.register_forward_hook(after_a_pass)
        options = {"max_new_tokens": steps, "do_sample": False, "num_beams": 1, "eos_token_id": None, "pad_token_id": 0}
        # Whisper's own `generate` steers by the text, which is not known here.
        generate = import_module("transformers").GenerationMixin.generate
        with torch.no_grad(), autocast(self._job):
            generate(self._plain, **inputs, **options, **self._batches.padding(inputs))


def _cache_in(outputs: Any) -> Any:
    return [getattr(outputs, name, None) for name in ("past_key_values", "cache_params", "cache")]


def _lengthen(cache: Any, tokens: int) -> None:
    """Makes a cache as long as so many more tokens would. A recurrence's state does not grow."""
    own = getattr(cache, "self_attention_cache", cache)
    if own is not None and not hasattr(own, "layers"):
        raise Refusal(
            f"cannot be recorded above {MOST_DECODE_STEPS} for this model; add the rest to the prompt", "new_tokens"
        )
    for layer in own.layers if own is not None else ():
        if getattr(layer, "keys", None) is not None and layer.keys.dim() == 4:
            window = getattr(layer, "sliding_window", None) or 1 << 62
            length = min(layer.keys.shape[2] + tokens, window - 1)
            for name in ("keys", "values"):
                old = getattr(layer, name)
                setattr(layer, name, old.new_empty(*old.shape[:2], length, old.shape[3]))
            if isinstance(getattr(layer, "cumulative_length", None), int):
                layer.cumulative_length += tokens


def _saving_elsewhere() -> Any:
    """Keeps the inputs of checkpointed layers off the card. Only their shapes need be kept."""

    def pack(tensor: Any) -> Any:
        is_weight = isinstance(tensor._base if tensor._is_view() else tensor, torch.nn.Parameter)
        is_hidden_state = tensor.dim() == 3 and tensor.is_floating_point() and not is_weight
        return torch.empty_like(tensor, device="meta") if is_hidden_state else tensor

    def unpack(tensor: Any) -> Any:
        return torch.empty_like(tensor, device="cuda") if tensor.is_meta else tensor

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
