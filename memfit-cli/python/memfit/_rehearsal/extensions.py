"""DeepSpeed compiles its optimizers when they are first used, with a CUDA toolkit. Here they need none.

Their kernels only update tensors that Python has allocated, so leaving them out changes no figure.
"""

from __future__ import annotations

from .._imports import after_import
from .memory import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OPTIMIZERS = names("fused_adam fused_lion fused_lamb cpu_adam cpu_lion cpu_adagrad")


class _NoKernels:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _do_nothing


def _do_nothing(*args: Any, **kwargs: Any) -> int:
    return 0


def install() -> None:
    after_import("deepspeed.ops.op_builder.builder", _build_no_optimizers)


def _build_no_optimizers(builder: Any) -> None:
    load = builder.OpBuilder.load

    def load_unless_optimizer(op: Any, *args: Any, **kwargs: Any) -> Any:
        return _NoKernels() if op.name in OPTIMIZERS else load(op, *args, **kwargs)

    builder.OpBuilder.load = load_unless_optimizer
