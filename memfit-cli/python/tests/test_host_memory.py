"""A rehearsal keeps large tensors out of the host's RAM and off its disk, and keeps data true."""

import subprocess
import textwrap

GIB = 1 << 30

# `free(what)` fails unless all that ran since its last call, temporaries too, stayed under 48 MiB of RAM.
MEASURED = """
    import copy, os, torch
    from torch import nn

    def kib(field):
        return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1])

    def start():
        global level
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        level = kib("VmRSS")

    def free(what, most_mib=48):
        taken = (kib("VmHWM") - level) >> 10
        assert taken < most_mib, f"{what} took {taken} MiB"
        start()

    def on_disk(path):
        files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
        return sum(os.stat(file).st_blocks * 512 for file in files)

    # What PyTorch imports and sets up on first use is not the tensors' doing.
    torch.optim.SGD(nn.Linear(1, 1).cuda().parameters())
    N = 16384
    start()
"""


def test_filling_casting_and_moving_take_no_ram(rehearse):
    script = """
    weight = nn.Linear(N, N).weight.detach()
    made = '''
        torch.zeros(N, N); torch.ones(N, N); torch.full((N, N), 2.0); torch.rand(N, N); torch.randn(N, N) * 0.02
        torch.randint(9, (N, N), dtype=torch.int8); torch.eye(N); torch.normal(0.0, 1.0, (N, N))
        torch.ones_like(weight); torch.randn_like(weight); weight.new_full((N, N), 3); weight.new_zeros(N, N)
        torch.empty(N, N).normal_().mul_(2).clamp_(-1, 1); torch.FloatTensor(N, N).uniform_()
        nn.init.trunc_normal_(torch.empty(N, N)); nn.init.kaiming_uniform_(torch.empty(N, N))
        torch.ones(N, N, pin_memory=True); torch.ones(N, N, dtype=torch.float8_e4m3fn)
    '''
    changed = '''
        x.half(); x.to(torch.float8_e4m3fn); x.type(torch.int8); x.type(torch.HalfTensor)
        x.type_as(torch.ones(1).half())
        x.clone(); copy.deepcopy(x); x.pin_memory(); x.t().contiguous(); x.t().reshape(-1); x / torch.ones(N, 1)
        torch.cat([x, x]); torch.stack([x, x]).transpose(1, 2).contiguous(); x[:, ::2].contiguous()
        torch.empty(2, N, N)[1].copy_(x); x.to("cuda", torch.half); x.t().cuda(); x[:, ::2].cuda()
        x.type(torch.cuda.HalfTensor); torch.as_tensor(x, dtype=torch.half, device="cuda"); card.copy_(x.t())
        card.__setitem__(slice(None), x); x.copy_(card); x.t().copy_(card, non_blocking=True); x.__setitem__(..., card)
        card.cpu().float(); card.to("cpu", torch.float); card[:, ::2].cpu().pin_memory()
    '''
    card = torch.empty(N, N, dtype=torch.half, device="cuda")
    for line in made.replace(";", "\\n").split("\\n"):
        if line.strip():
            nn.Parameter(eval(line.strip()), requires_grad=False)[0, 0].item(), eval(line.strip()).cuda()
            free(line)
    for line in changed.replace(";", "\\n").split("\\n"):
        for mode in (torch.no_grad, torch.inference_mode) if line.strip() else ():
            with mode():
                for x in (nn.Parameter(torch.empty(N, N)), torch.randn(N, N)):
                    eval(line.strip())
                    free(line)

    layer = nn.Conv1d(N, N, 1)
    for name in filter(lambda name: name.endswith("_"), nn.init.__all__):
        arguments = {"constant_": [1], "sparse_": [0.5]}.get(name, [])
        getattr(nn.init, name)(layer.weight if name == "dirac_" else layer.weight[..., 0], *arguments)
        free(name)
    layer.register_buffer("packed", torch.ones(N, N, dtype=torch.int32))
    other = copy.deepcopy(layer).bfloat16()
    other.load_state_dict(layer.state_dict())
    other.cuda().cpu().float().cuda()
    free("a module")

    # More than any host has, as one tensor and as many. Linux may refuse to fork a process with either.
    huge = [torch.zeros(1 << 39), *(torch.ones(1 << 28) for _ in range(512))]
    huge = nn.ParameterList(huge)
    rows = torch.utils.data.TensorDataset(torch.ones(2, 1 << 23))
    start()
    iter(torch.utils.data.DataLoader(torch.utils.data.Subset(rows, []), num_workers=1))
    assert 60 < (kib("VmRSS") - level) >> 10 < 128, "the data set, and no more, is filled for workers to share"
    """
    assert rehearse(MEASURED + script, "--limit", "4GiB", gpu="unlimited")["host_peak_bytes"] < 2 * GIB


def test_data_and_the_cards_allocations_are_as_without_the_rules(rehearse, cuda_python, tmp_path):
    script = """
    import copy, itertools, os, pickle, sys, torch, safetensors.torch
    from torch import nn
    N, found = 768, []
    torch.set_num_threads(1)
    CARD = "cuda" if sys.argv[1:] else "cpu"  # Without a rehearsal, the null GPU holds no values.

    def see(*tensors):
        found.extend(round((t.double().flatten() * torch.arange(t.numel())).sum().item(), 2) for t in tensors)

    for make in (torch.ones, torch.zeros, torch.rand, torch.randn, lambda *size: torch.randint(9, size).float()):
        def new():
            torch.manual_seed(0)
            return make(N, N)
        see(new(), (new() * 2).half().t().contiguous(), torch.cat([new(), new() + 1]), new()[3:5], new().tril())
        see(torch.from_numpy(new().numpy()), torch.tensor(new().tolist()[7]), pickle.loads(pickle.dumps(new())))
        see(copy.deepcopy(new()), new().share_memory_(), torch.vmap(torch.sum)(new()), torch.from_dlpack(new()))
        see(torch.from_dlpack(torch.to_dlpack(new())), new().pin_memory(), new()[:2].to(CARD).cpu())
        # What is made from a tensor does not follow later changes to it.
        first, scale = new(), torch.full((N,), 2.0)
        second = first * scale
        third = second + first
        scale.zero_(), first.add_(1)
        second[5] = 7
        first.numpy()[0] = 3
        see(third, second, first)
        factor = torch.ones(N, requires_grad=True)
        (new() * factor).sum().backward()
        see(factor.grad)

    # Data that meets what comes from the card.
    unknown, staging, table = torch.empty(N, N, device=CARD).cpu(), torch.empty(N, N), torch.ones(2, N, N)
    staging.copy_(torch.empty(N, N, device=CARD)).copy_(torch.ones(N, N))
    table[torch.tensor([1])] = unknown
    see(staging, table[0], torch.cat([torch.ones(1, N), unknown])[0])

    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.ones(4 * N, N, dtype=torch.bool).tril())
            self.table = nn.Parameter(torch.full((N, N), 5), requires_grad=False)

    see(Masked().to(CARD).mask.cpu(), Masked().table, torch.full((N, N), 3, dtype=torch.int32).to(CARD).cpu())
    torch.manual_seed(5)
    assert not torch.equal(torch.randn(N, N), torch.randn(N, N)) and torch.initial_seed() == 5
    see(torch.randn(N, N, generator=torch.Generator().manual_seed(1)))
    rows = torch.utils.data.TensorDataset(torch.full((N, N), 4.0))
    see(*next(iter(torch.utils.data.DataLoader(rows, 2, num_workers=1))))

    # Data beside weights in a file, which is then written again.
    for save, load in ((torch.save, torch.load), (safetensors.torch.save_file, safetensors.torch.load_file)):
        data = dict(features=torch.ones(N, N) * 3, labels=torch.arange(N * N).to(CARD), step=torch.tensor(7).to(CARD))
        save({**data, "none": torch.zeros(N, N), "weight": nn.Linear(N, N).weight.detach()}, "data")
        back = load("data", "cpu")
        doubled = back["features"].half() * 2
        save({"other": torch.ones(3)}, "data")
        os.remove("data")
        see(doubled, back["labels"], back["step"], back["none"])

    shapes = (lambda x: x[:N, :N].contiguous(), lambda x: x[:N, :N].contiguous().t(), lambda x: x[:N, :N])
    for on_host, on_card, dtype, lazily in itertools.product(shapes, shapes, (torch.float, torch.half), (False, True)):
        host, card = on_host(torch.ones(N, 2 * N)), on_card(torch.empty(N, 2 * N, dtype=dtype, device="cuda"))
        for move in (
            lambda: card.copy_(host, lazily), lambda: host.copy_(card, lazily), lambda: card.copy_(host[0], lazily),
            lambda: host.to("cuda", dtype, lazily), lambda: card.to("cpu", torch.float, lazily),
        ):
            torch.cuda.reset_accumulated_memory_stats()
            moved, counts = move(), torch.cuda.memory_stats()
            found.append((counts["requested_bytes.all.allocated"], moved.stride(), moved.dtype, moved.is_pinned()))

    if len(sys.argv) == 1:
        print(repr(found))
    else:
        wrong = [pair for pair in enumerate(zip(found, eval(open(sys.argv[1]).read()))) if pair[1][0] != pair[1][1]]
        assert not wrong, wrong
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    (tmp_path / "expected").write_bytes(subprocess.check_output([*cuda_python, "job.py"], cwd=tmp_path))
    rehearse(script, "--limit", "4GiB", arguments=[tmp_path / "expected"])


def test_the_many_small_weights_of_a_small_model_take_no_disk_either(rehearse):
    script = """
    import safetensors.torch
    state = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(64))).cuda().state_dict()
    state["positions"] = torch.arange(1 << 16, device="cuda")
    for save, load in (torch.save, torch.load), (safetensors.torch.save_file, safetensors.torch.load_file):
        save(state, "model")
        assert on_disk("model") < 2 << 20
        assert load("model")["positions"].tolist() == list(range(1 << 16))
    """
    rehearse(MEASURED + script, gpu="unlimited")


def test_checkpoints_are_saved_and_loaded_without_ram_or_disk(rehearse):
    script = """
    import safetensors.torch, torch.distributed.checkpoint as dcp
    from lightning.fabric.plugins import TorchCheckpointIO
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
    from transformers import MixtralConfig, MixtralForCausalLM
    config = MixtralConfig(vocab_size=8192, hidden_size=2048, intermediate_size=8192, num_hidden_layers=1)
    start()

    model = MixtralForCausalLM(config)
    model.save_pretrained("new")
    config.save_pretrained("old")
    torch.save(model.state_dict(), "old/pytorch_model.bin")
    for folder in ("new", "old"):
        model = MixtralForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).cuda()
        assert on_disk(folder) < 8 << 20
        free(folder, 200)

    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.empty_like(parameter)
    optimizer.step()
    with open("optimizer", "wb") as file:
        torch.save(optimizer.state_dict(), file)
    with open("optimizer", "rb") as file:
        optimizer.load_state_dict(torch.load(file, map_location="cpu"))
    safetensors.torch.save_model(model, "model")
    safetensors.torch.load_model(model, "model")
    dcp.save(model.state_dict(), checkpoint_id="shards")
    TorchCheckpointIO().save_checkpoint(model.state_dict(), "lightning")
    model.load_state_dict(TorchCheckpointIO().load_checkpoint("lightning"))
    assert all(on_disk(path) < 8 << 20 for path in ("optimizer", "model", "shards", "lightning"))
    free("saving", 200)
    dcp.load({"lm_head.weight": model.lm_head.weight.detach()}, checkpoint_id="shards")

    torch.distributed.init_process_group("nccl")
    start()
    sharded = fully_shard(nn.Linear(N, N), offload_policy=CPUOffloadPolicy())
    sharded(torch.ones(N, device="cuda")).sum().backward()
    torch.optim.AdamW(sharded.parameters()).step()
    free("an optimizer on the host", 200)

    packed = {str(number): torch.zeros(1 << 21, dtype=torch.int32) for number in range(64)}
    safetensors.torch.save_file({name: nn.Parameter(value, False) for name, value in packed.items()}, "packed")
    on_card = [value.cuda() for value in safetensors.torch.load_file("packed").values()]
    free("packed weights", 300)
    safetensors.torch.save_file({"huge": nn.Parameter(torch.zeros(1 << 36))}, "huge")
    assert safetensors.torch.load_file("huge")["huge"].half().shape == (1 << 36,)
    mapped = nn.ParameterList(nn.Parameter(value, False) for value in safetensors.torch.load_file("packed").values())
    assert not any(weight.any() for weight in mapped)
    free("reading mapped weights")
    """
    assert rehearse(MEASURED + script, "--limit", "4GiB", "--gpus", "2")["host_peak_bytes"] < 2 * GIB


def test_the_first_meaningless_result_leaves_a_file(rehearse):
    script = """
        import os, torch
        path = os.path.join(os.environ["MEMFIT_REHEARSAL"], "computed")
        model = torch.nn.Linear(4, 4)
        assert torch.nn.ReLU()(torch.ones(4, device="cuda")).sum().item() == 4 and not os.path.exists(path)
        if os.fork() == 0:
            model(torch.ones(4))
            os._exit(0)
        os.wait()
        os.remove(path)
        model.cuda().weight.sum().item()
        assert os.path.exists(path)
    """
    rehearse(script, "--limit", "4GiB")
