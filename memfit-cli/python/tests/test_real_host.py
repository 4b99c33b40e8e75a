"""A rehearsal says how much RAM the real job takes, and what a device map leaves off the card."""

import json

import pytest

MIB, GIB = 1 << 20, 1 << 30

TRAIN = """
    head = torch.nn.Linear(224, 8).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.SGD(head.parameters(), 0.1)
    for _ in range(3):
        head(torch.ones(224, device=head.weight.device)).sum().backward()
        optimizer.step()
"""


def parts_of(report):
    parts = {part["kind"]: part["size_bytes"] for part in report["host_parts"]}
    assert sum(parts.values()) == report["host_bytes"]
    return parts


def test_the_peak_is_of_what_is_there_at_one_time(rehearse):
    script = """
    import safetensors.torch, torch
    build = lambda layers: torch.nn.Sequential(*(torch.nn.Linear(1 << 14, 1 << 14, False) for _ in range(layers)))
    safetensors.torch.save_model(build(10), "weights")
    first = build(10).cuda()
    with torch.device("meta"):
        second, kept = build(10), build(2)
    # Mapped pages that only pass through take no RAM. Those that a model runs from do.
    second.load_state_dict(safetensors.torch.load_file("weights"), assign=True)
    kept.load_state_dict(safetensors.torch.load_file("weights"), assign=True, strict=False)
    second.cuda()
    unwritten = torch.empty(16 << 30, dtype=torch.uint8)
    pinned = torch.empty(3 << 28, dtype=torch.uint8).pin_memory()
    masks = [torch.ones(1 << 22, dtype=torch.long, device="cuda") for _ in range(16)]  # Resident only in a rehearsal.
    data = torch.randn(1 << 28) * 2 + 1
    torch.save(build(3).state_dict(), "state")
    state = torch.load("state")
    average = build(4)
    """
    parts = parts_of(rehearse(script + TRAIN, "--limit", "3GiB"))
    assert parts.pop("Python and data") < GIB
    expected = {"weights": 6 * GIB, "loaded files": 3 * GIB, "other tensors": GIB, "pinned buffers": GIB}
    assert parts == pytest.approx(expected, abs=MIB)


def test_it_is_what_a_real_run_takes(rehearse, track):
    script = """
    import time, numpy, torch
    class Images(torch.utils.data.Dataset):
        pixels = numpy.ones((1000, 3, 224, 224), numpy.uint8)
        __len__ = lambda self: len(self.pixels)
        __getitem__ = lambda self, index: torch.from_numpy(self.pixels[index]).float()
    frozen = torch.nn.Embedding(1 << 16, 1 << 10)
    on_host = torch.nn.Linear(4096, 4096, False)
    adam = torch.optim.Adam(on_host.parameters())
    on_host(torch.ones(4096)).sum().backward()
    adam.step()
    batches = iter(torch.utils.data.DataLoader(Images(), 32, num_workers=2))
    held = next(batches), next(batches)
    time.sleep(2)
    """
    report = rehearse(script + TRAIN, "--steps", "4")
    parts = parts_of(report)
    assert parts["weights"] == pytest.approx(320 * MIB, abs=MIB)
    assert parts["optimizer state"] == pytest.approx(128 * MIB, abs=MIB)
    assert parts["prefetched batches"] == 6 * 32 * 3 * 224 * 224 * 4 and parts["loader workers"] > 0
    real = track(script + TRAIN, env={"CUDA_VISIBLE_DEVICES": ""}).summary["host_peak_bytes"]
    assert report["host_bytes"] == pytest.approx(real, rel=0.12)


@pytest.mark.parametrize("tokens", [16, 1 << 17])
def test_an_automatic_device_map(rehearse, project, tokens):
    """It offloads as on the card. If the job still does not fit, the need is that of all the weights."""
    sizes = {"hidden_size": 8192, "intermediate_size": 32768, "num_hidden_layers": 16, "num_attention_heads": 64}
    (project / "config.json").write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16", **sizes}))
    layer, embeddings = 2 * GIB, 2 * 32000 * 8192
    script = f"""
        import torch, transformers
        model = transformers.AutoModelForCausalLM.from_pretrained(".", device_map="auto")
        with torch.no_grad():
            model(torch.ones(1, {tokens}, dtype=torch.long, device="cuda"), use_cache=False, logits_to_keep=1)
    """
    report = rehearse(script, gpu="t4", status=0 if tokens == 16 else 1)
    if tokens == 16:
        # The map takes 90% of what is free: the embeddings, five layers, and room for the one that is brought in.
        assert report["offloaded_bytes"] == pytest.approx(11 * layer + embeddings, abs=MIB)
        assert parts_of(report)["weights"] == pytest.approx(report["offloaded_bytes"], abs=MIB)
    else:
        assert (
            report["offloaded_bytes"] == 0 and report["peak_allocated_bytes"] > 16 * layer + 2 * embeddings + 16 * GIB
        )
