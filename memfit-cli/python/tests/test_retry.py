"""`@memfit.retry`."""

OOM = """
    import memfit, pytest
    tried = []

    @memfit.retry(batch=64, min=2)
    def work(most, batch, error=None):
        tried.append(batch)
        if batch > most:
            raise error or RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return batch
"""


def test_each_attempt_starts_with_the_failed_ones_memory_free(script, cuda_python):
    job = """
        import gc, memfit, torch
        gc.disable()
        starts, logged = [], []

        def gibibytes(count):
            return torch.empty(count << 30, dtype=torch.uint8, device="cuda")

        @memfit.retry(batch=8)
        def embed(batch):
            starts.append((batch, torch.cuda.memory_allocated(), torch.cuda.memory_reserved() >> 30))
            held, cycle = gibibytes(2), [gibibytes(1)]
            cycle.append(cycle)
            try:
                return gibibytes(batch).numel() >> 30
            except torch.OutOfMemoryError as error:
                logged.append(error)  # As a logger that keeps its records does.
                raise
            finally:
                if batch <= 4:
                    cycle.clear()

        def call():
            return embed()

        model = torch.empty(512, dtype=torch.uint8, device="cuda")
        assert call() == 4 and memfit.is_oom(logged[0])
        assert starts == [(8, 512, 0), (4, 512, 0)], starts
        assert call() == 4 and [start[0] for start in starts[2:]] == [4], "it remembers"
        torch.cuda.empty_cache()
        other = gibibytes(3)
        assert call() == 1 and [start[0] for start in starts[3:]] == [8, 4, 2, 1], "less is free now"
    """
    assert "embed ran out of memory with 8; trying 4" in script(job, python=cuda_python).stderr


def test_it_remembers_for_each_call_site(script):
    calls = """
    assert [work(16) for _ in range(2)] == [16, 16] and tried == [64, 32, 16, 16]
    assert work(32) == 32 and work(64, 5) == 5 and work(6, batch=12) == 6
    assert tried[4:] == [64, 32, 5, 12, 6]
    """
    script(OOM + calls)


def test_no_error_is_hidden(script):
    calls = """
    for error in (KeyError("text"), KeyboardInterrupt("out of memory"), RuntimeError("device-side assert triggered")):
        with pytest.raises(type(error)) as raised:
            work(0, error=error)
        assert raised.value is error
    with pytest.raises(RuntimeError, match="CUDA out of memory"):
        work(0)
    assert tried == [64, 64, 64, 64, 32, 16, 8, 4, 2]

    @memfit.retry(batch=8)
    def cleans_up_badly(batch):
        try:
            raise MemoryError
        finally:
            {}[batch]

    with pytest.raises(KeyError, match="8"):
        cleans_up_badly()
    """
    script(OOM + calls)


def test_it_refuses_what_it_cannot_do_safely(script):
    calls = """
    @memfit.retry(batch=8, argument="size")
    def consume(items, size):
        next(items)
        raise MemoryError

    with pytest.raises(memfit.Error, match="iterator") as raised:
        consume(iter("ab"))
    assert memfit.is_oom(raised.value)
    with pytest.raises(memfit.Error, match="no parameter batch"):
        memfit.retry(batch=8)(lambda size: size)
    with pytest.raises(memfit.Error, match="batch's size"):
        work(8, ["the", "data"])
    with pytest.raises(memfit.Error, match="plain function"):
        memfit.retry(batch=8)(lambda batch: (yield))

    import torch.distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def call(most):
        return work(most)

    assert call(16) == 16
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    assert call(64) == 64, "the other rank remembers nothing"
    with pytest.raises(memfit.Error, match="other ranks"):
        call(32)
    """
    script(OOM + calls)
