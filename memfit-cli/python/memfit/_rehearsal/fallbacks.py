"""What cannot run without a GPU, and what happens instead."""

from __future__ import annotations

import os
import re

from .._imports import after_import
from .._wrapping import arguments, wrap
from . import extensions, flex, graphs, notes, runtime, settings, shapes
from .memory import has_values, on_host, set_known, tensors_in, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    torch.cuda._lazy_call(_choose_kernels)
    _run_compiled_code_eagerly()
    _prefer_flash_attention()
    after_import("triton", _skip_triton_kernels)
    after_import(flex.MODULE, flex.install)
    after_import("transformers.generation.utils", _let_beams_run_on)
    graphs.install()
    extensions.install()
    # The script may choose cards by their numbers on its own machine.
    torch.cuda._device_count_nvml = lambda: settings.GPUS
    # Its checks would fail on values that were never computed.
    torch.distributions.Distribution.set_default_validate_args(False)


def _choose_kernels() -> None:
    """A card runs the newest kernels that are no newer than itself."""
    major, minor = torch.cuda.get_device_capability()
    built = [int(number) for number in re.findall(r"\d+", torch._C._cuda_getArchFlags())]
    usable = [architecture for architecture in built if architecture <= major * 10 + minor]
    if not usable:
        notes.note(
            f"This PyTorch has no kernels for compute capability {major}.{minor}. The card needs an older build."
        )
    runtime.use_kernels_for(max(usable, default=min(built)))


def _run_compiled_code_eagerly() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = os.environ["TORCH_COMPILE_DISABLE"] = "1"
    compile = torch.compile

    def compile_nothing(*args: Any, **kwargs: Any) -> Any:
        flex.note_compiled(args[0] if args else kwargs.get("model"))
        # Libraries compile helpers as they are imported, whether or not the script will call them.
        if not _is_importing_a_library():
            notes.note(
                "torch.compile at {} was skipped. These are eager mode's figures; compiled code often needs less."
            )
        return compile(*args, **kwargs)

    torch.compile = compile_nothing


def _is_importing_a_library() -> bool:
    import traceback

    stack = (frame.f_code for frame, _ in traceback.walk_stack(None))
    module = next((code for code in stack if code.co_name == "<module>"), None)
    return module is not None and "-packages" + os.sep in module.co_filename and "__main__" not in module.co_filename


def _prefer_flash_attention() -> None:
    """cuDNN's attention sizes its own workspace. Flash attention has PyTorch allocate much the same."""
    choose = torch._C._set_sdp_use_cudnn
    choose(False)
    torch._C._set_sdp_use_cudnn = lambda is_wanted: choose(False)

    def attend(call: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.cuda.get_device_capability()[0] in (9, 10):
            notes.note(
                "On this card PyTorch may prefer cuDNN's attention. The rehearsal used its other fused kernels instead."
            )
        return call(*args, **kwargs)

    shapes.RULES["scaled_dot_product_attention"] = attend


def _skip_triton_kernels(triton: Any) -> None:
    """A Triton kernel allocates nothing, so it can be left out like any other."""

    def skip(kernel: Any, *args: Any, **kwargs: Any) -> None:
        for tensor in tensors_in((args, *kwargs.values())):
            if tensor.is_floating_point():
                set_known(tensor, False)
        if not getattr(kernel, "__module__", "").startswith("torch."):
            notes.note(
                "The Triton kernels at {} were skipped. Their inputs and outputs are counted, "
                "but the memory that autotuning takes is not."
            )

    triton.runtime.JITFunction.run = triton.runtime.Autotuner.run = skip


def _let_beams_run_on(generation: Any) -> None:
    """Beam search ends once its scores say that no beam can improve. Its cache is largest if that never happens."""

    def can_improve(is_early_stop_heuristic_unsatisfied: Any, *args: Any, **kwargs: Any) -> Any:
        return is_early_stop_heuristic_unsatisfied

    if hasattr(generation.GenerationMixin, "_check_early_stop_heuristic"):
        generation.GenerationMixin._check_early_stop_heuristic = staticmethod(can_improve)
    wrap(generation.GenerationMixin, "_update_finished_beams", _keeping_the_longest, "topk_running_beam_indices")


def _keeping_the_longest(update: Any) -> Any:
    """Placeholder scores could choose beams that are still empty, and the result would be cropped to the prompt."""

    def update_to_the_longest(*args: Any, **kwargs: Any) -> Any:
        sequences, _, indices, _ = finished = update(*args, **kwargs)
        given = arguments(update, args, kwargs)
        with torch._C.DisableTorchFunction():
            for kept, running in (sequences, "topk_running_sequences"), (indices, "topk_running_beam_indices"):
                if has_values(kept):
                    on_host(kept).copy_(on_host(given[running])[:, : kept.shape[1]])
        return finished

    return update_to_the_longest
