"""One rank of a distributed job, with PyTorch's fake process group in place of the others."""

from __future__ import annotations

import functools
import os

from . import notes, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

has_started = False


def install(torch: Any) -> None:
    import inspect

    if not torch.distributed.is_available():
        return
    core = torch.distributed.distributed_c10d
    start, new_group = core.init_process_group, core._new_process_group_helper

    @functools.wraps(start)
    def start_alone(*args: Any, **kwargs: Any) -> None:
        global has_started
        from importlib import import_module

        given = inspect.signature(start).bind(*args, **kwargs).arguments
        rank, size = (
            given[name] if given.get(name, -1) >= 0 else int(os.environ.get(name.upper(), default))
            for name, default in (("rank", 0), ("world_size", 1))
        )
        if rank != settings.RANK and size > 1:
            os._exit(0)
        if size != settings.GPUS:
            notes.abort(f"the script starts {size} ranks at {notes.here()}; rehearse it with --gpus {size}")
        has_started = True
        store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
        start("fake", rank=rank, world_size=size, store=store)

    def new_fake_group(size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs = {key: None if key.endswith("_options") else value for key, value in kwargs.items()}
        return new_group(size, rank, ranks, core.Backend("fake"), *args, **kwargs)

    core.init_process_group = torch.distributed.init_process_group = start_alone
    core._new_process_group_helper = new_fake_group
    _average_in_place(torch)
    flatten_gathers(torch)


def flatten_gathers(torch: Any) -> None:
    """NCCL gathers into any shape of the right size, as SyncBatchNorm has it do. The fake group does not."""

    def flattening(gather: Any) -> Any:
        @functools.wraps(gather)
        def gather_flat(*args: Any, **kwargs: Any) -> Any:
            if len(args) >= 2 and args[0].is_contiguous() and args[1].is_contiguous():
                args = (args[0].view(-1), args[1].view(-1), *args[2:])
            return gather(*args, **kwargs)

        return gather_flat

    for name in ("all_gather_into_tensor", "all_gather_single"):
        if hasattr(torch.distributed, name):
            setattr(torch.distributed, name, flattening(getattr(torch.distributed, name)))


def _average_in_place(torch: Any) -> None:
    """DDP waits for each bucket's result, which the fake group does not give. A real one's is the bucket itself."""
    wrapper = torch.nn.parallel.DistributedDataParallel
    build, register = wrapper.__init__, wrapper.register_comm_hook

    def hand_back(state: object, bucket: Any) -> Any:
        future = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    def build_with_hook(model: Any, *args: Any, **kwargs: Any) -> None:
        build(model, *args, **kwargs)
        torch.distributed._register_comm_hook(model.reducer, None, hand_back)

    def skip_hook(model: Any, state: object, hook: Any) -> None:
        notes.note("The communication hook at {} was not run, so its buffers are not counted.")

    wrapper.__init__ = functools.wraps(build)(build_with_hook)
    wrapper.register_comm_hook = functools.wraps(register)(skip_hook)
