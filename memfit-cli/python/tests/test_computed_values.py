"""Operators and values that a null GPU cannot compute. A rehearsal takes seconds, so each holds many cases."""

MIB, GIB = 1 << 20, 1 << 30

START = """
    import math, sys, torch
    from torch import nn
    guesses = sys.modules["_memfit._rehearsal.guesses"].report

    def computed(*shape):
        # It takes over memory that is full of NaN.
        torch.full(shape, math.nan).cuda()
        return nn.Parameter(torch.empty(shape, device="cuda")).detach()
"""

OPERATORS = """
    grid = torch.tensor([[1, 64, 48]]).cuda()
    assert grid.prod(-1).tolist() == [3072]
    computed(8).erfinv()

    assert torch.linalg.inv(2 * torch.eye(3, device="cuda")).diag().tolist() == [0.5] * 3
    matrices = nn.Parameter(computed(8, 3, 3))
    for function in (torch.linalg.svd, torch.linalg.qr, torch.linalg.eigh, torch.linalg.eig, torch.linalg.cholesky):
        function(matrices)
    (torch.linalg.solve(matrices[0], matrices[1]) + matrices.matrix_exp()).sum().backward()
    assert torch.isin(torch.arange(51865, device="cuda"), torch.arange(88, device="cuda")).sum() == 88
    assert guesses() == {"selections": [], "sizes": []}

    adjacency = torch.eye(3).to_sparse().cuda()
    torch.sparse.mm(adjacency, matrices[0]).sum().backward()
    table = nn.Embedding(1000, 8, sparse=True).cuda()
    table(grid).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()

    model = nn.Linear(8, 8).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
    scaler.scale(model(computed(8)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 65536
"""

CHECKS = """
    boxes = computed(100, 4).sigmoid()
    assert (boxes >= 0).all()
    assert (boxes[:, 2:] >= boxes[:, :2]).all().item() and boxes.max() <= 1, f"bad boxes: {boxes}"
    assert all((side > 0).all() for side in boxes.unbind(1))
    assert boxes.sum().item() > 0 and torch.equal(boxes, torch.ones(100, 4, device="cuda"))
    if not (boxes < 1).all() or (boxes < 0).any():
        raise ValueError("one" if len(boxes) == 1 else "many")
    torch._assert((boxes > 0).all(), "bad boxes")
    torch._check_tensor_all(boxes > 0)
    1 / boxes.norm().item()
    if not torch.isfinite(computed(1 << 23)).all() or (~computed(1 << 23).isfinite()).any():
        sys.exit("diverged")

    for cost in (computed(100, 7), computed(600, 600).half(), computed(600, 600), nn.Parameter(computed(9))):
        assert cost.cpu().detach().numpy().sum() == 0
    assert sum(computed(5000).tolist()) == 0
    # It is no special token, which would end a generation.
    assert 3 < computed(1, 1000).argmax(-1).tolist()[0] < 990

    from transformers import GPT2Config, GPT2LMHeadModel
    writer = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=99, eos_token_id=0)).cuda()
    passes = []
    writer.register_forward_hook(lambda *_: passes.append(1))
    for beams in (1, 2):
        assert writer.generate(grid, max_new_tokens=7, num_beams=beams).shape == (1, 10)
    assert len(passes) == 2 * 7, len(passes)

    try:
        assert (torch.arange(4, device="cuda") > 0).all()
    except AssertionError:
        pass
    else:
        sys.exit("a check on known values must still fail")
"""

SELECTIONS = """
    from torchvision.models.detection._utils import BalancedPositiveNegativeSampler
    labels = (computed(2000) > 0).long()
    (positive,), (negative,) = BalancedPositiveNegativeSampler(512, 0.25)([labels])
    sampled = torch.where(positive | negative)[0]
    kept = [len(sampled), len(torch.where(positive)[0]), len(torch.where(labels[sampled] > 0)[0])]
    classes = computed(5000, 10).argmax(-1)
    kept += [len(classes.unique()), len(computed(70).unique()), len(labels[labels > 0])]
    assert kept == eval(sys.argv[1]), kept

    picked = torch.zeros(1, 1 << 23).to("cuda", torch.bool).scatter_(1, torch.arange(9, device="cuda")[None], True)
    assert len(torch.where(picked == 1.0)[0]) == min(9, kept[0])
    assert nn.functional.one_hot(classes).shape == (5000, 10) and classes.bincount().shape == (10,)
    assert len(torch.repeat_interleave(classes.bincount(minlength=10))) == 5000
    correct = (computed(9) > 0).sum().item()
    torch.zeros(1, 3, device="cuda")[0]
    assert guesses()["selections"] and not guesses()["sizes"]
"""

SIZES = """
    edges = torch.randint(2_000_000, (2, 2_200_000))
    edges[1, -1] = 2_000_000
    on_card = edges.cuda()
    assert int(on_card.max()) == 2_000_000 and on_card[0, :9].tolist() == edges[0, :9].tolist()
    assert torch.equal(on_card.cpu(), edges)
    on_card[1, -1] = 0
    assert edges[1, -1] == 2_000_000 and not guesses()["sizes"]

    nn.Embedding(int((edges.cuda() + 1).max()) + 1, 8)
    computed(9)[: (computed(9) > 0).sum()]
    torch.zeros(computed(9).long().sum().item(), 8, device="cuda")
    computed(9).repeat_interleave(computed(9).long())
    assert len(guesses()["sizes"]) == 4, guesses()
"""

HOST_WORK = """
    import time
    start = time.process_time()
    # Each of these would take minutes.
    for _ in range(100):
        head = torch.randperm(1 << 27)[:1000]
    assert len(head.unique()) == 1000
    weight = nn.Linear(16384, 16384).weight.detach()
    assert torch.linalg.eigh(weight.T @ weight + torch.eye(16384)).eigenvectors.shape == weight.shape
    assert time.process_time() - start < 20

    order = torch.randperm(1 << 22)
    parts = order[:100], order[100:]
    assert torch.equal(torch.cat(parts), order) and torch.equal(order.sort().values, torch.arange(1 << 22))
    data = torch.ones(1024, 1024)
    assert (data @ data)[0, 0] == 1024
"""


def test_no_operator_and_no_check_ends_a_rehearsal(rehearse):
    script = (
        START
        + OPERATORS
        + CHECKS
        + HOST_WORK
        + "\n    for _ in range(3): model(computed(8)).sum().backward(); optimizer.step()"
    )
    notes = " ".join(rehearse(script)["notes"])
    assert "cuSOLVER's workspaces" in notes and "cuSPARSE's workspaces" in notes


def on_a_rehearsed_card(rehearse, script, **options):
    """These scripts judge the guesses themselves, and then take them back so that the verdict is plain."""
    forget = '\n    for places in sys.modules["_memfit._rehearsal.guesses"]._places.values(): places.clear()'
    return rehearse(START + script + forget, **options)


def test_guessed_sizes_keep_within_the_scripts_bounds_and_are_listed(rehearse):
    on_a_rehearsed_card(rehearse, SELECTIONS + SIZES, arguments=["[512, 128, 128, 10, 70, 2000]"])


def test_the_low_end_keeps_one_element(rehearse):
    least = '\n    sys.modules["_memfit._rehearsal.settings"].SELECTS_LEAST = True'
    on_a_rehearsed_card(rehearse, least + SELECTIONS, arguments=["[1] * 6"])


def test_flex_attention_builds_its_scores_only_when_it_is_not_compiled(rehearse):
    script = """
        import torch
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention
        query = torch.empty(1, 16, 16384, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        bias = torch.zeros(16, device="cuda", requires_grad=True)
        mask = torch.compile(create_block_mask)(lambda b, h, q, k: q >= k, None, None, 16384, 16384)

        @torch.compile(dynamic=False)
        def attend():
            return flex_attention(query, query, query, lambda score, b, h, q, k: score + bias[h], mask)

        attend().sum().backward()
        assert bias.grad is not None
        # The query, the output and three gradients.
        assert 5 * query.nbytes < torch.cuda.max_memory_allocated() < 6 * query.nbytes
        flex_attention(*[query.detach()[:, :, :4096]] * 3)
    """
    assert GIB < rehearse(script)["peak_allocated_bytes"] < 8 * GIB


def test_a_cuda_graph_keeps_the_memory_of_its_capture(rehearse):
    script = """
        import torch
        def take(mib):
            return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(first):
            take(600)
        with torch.cuda.graph(second, pool=first.pool()):
            take(500)
        first.replay()
        torch.cuda.empty_cache()
        take(400)
        layer = torch.cuda.make_graphed_callables(torch.nn.Linear(4, 4).cuda(), (torch.ones(4, device="cuda"),))
        layer(torch.ones(4, device="cuda")).sum().backward()
    """
    found = rehearse(script)
    assert 1000 * MIB <= found["peak_reserved_bytes"] < 1100 * MIB
