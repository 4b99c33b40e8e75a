"""The Python API's commands. Each test is a script of its own, as a user's would be."""

import json
import subprocess


def test_importing_it_loads_next_to_nothing(script):
    done = script("""
        import sys
        before = set(sys.modules)
        import memfit
        print(sorted(set(sys.modules) - before - {"__future__"}))
    """)
    assert done.stdout == "['memfit', 'memfit._channel', 'memfit._frameworks']\n"


def test_it_has_the_commands_version(script, memfit):
    done = script("import memfit; print('memfit', memfit.__version__)")
    assert done.stdout == subprocess.check_output([memfit, "--version"], text=True)


def test_an_estimate_is_the_commands_own_and_needs_no_pytorch(script, memfit):
    done = script("""
        import json, sys, memfit
        found = memfit.estimate("gpt2", batch=64, gpu="t4", lora_rank=8, lora_targets=["c_attn", "c_fc"],
                                keep_outputs=False, advise=False, seq=None)
        assert (found.verdict, found.fits) == ("does_not_fit", False) and "torch" not in sys.modules
        print(json.dumps([found.json, str(found)]))
    """)
    flags = "--batch 64 --gpu t4 --lora-rank 8 --lora-targets c_attn,c_fc --no-keep-outputs".split()
    text, fields = (
        subprocess.run([memfit, "estimate", "gpt2", *flags, *more], capture_output=True, text=True).stdout
        for more in ([], ["--json"])
    )
    assert json.loads(done.stdout) == [json.loads(fields), text.rstrip("\n")]


def test_errors_have_the_commands_words_and_are_not_printed(script):
    done = script("""
        import memfit, pytest
        for flags, words in [
            ({"bach": 8}, "a similar argument exists: '--batch'"),
            ({"batch_size": 8}, "write --batch"),
            ({"quiet": True}, "no quiet="),
            ({"args": {}}, "come first"),
            ({"gpu": "a100"}, "a100-40gb"),
            ({"seq": 5000}, "--seq"),
            ({"batch": [1, 2]}, "--batch takes one value"),
            ({"gpu": "t4", "batch": 999, "sbatch": True}, "no #SBATCH lines"),
        ]:
            with pytest.raises(memfit.Error, match=words) as raised:
                memfit.estimate("gpt2", **flags)
            assert "Usage" not in str(raised.value) and "\\x1b" not in str(raised.value)
        uncut = memfit.estimate({"model_name_or_path": "gpt2", "max_length": None}, trainer="trl", gpu="t4")
        assert uncut.verdict == "unknown" and "-- python train.py" in str(uncut), uncut
        with pytest.raises(TypeError, match=".fits"):
            bool(memfit.estimate("gpt2", gpu="t4"))
        with pytest.raises(memfit.Error, match="cannot estimate a list"):
            memfit.estimate([])
        with pytest.raises(memfit.Error, match="ZeroDivisionError"):
            memfit.search(["python", "-c", "{batch} / 0"])
    """)
    assert "ZeroDivisionError" not in done.stderr and "bach" not in done.stderr


def test_objects_are_sized_as_the_same_job_in_flags(script):
    script("""
        import memfit, peft, pytest, timm, torch, transformers
        small = dict(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4, vocab_size=999)
        config = transformers.LlamaConfig(**small, architectures=["LlamaForCausalLM"])
        config.save_pretrained("small")

        def same(found, **flags):
            wanted = memfit.estimate("small", gpu="t4", **flags)
            assert found.peak_allocated_bytes == wanted.peak_allocated_bytes, (found, wanted)
            assert "memfit-" not in str(found) + str(found.json)

        same(memfit.estimate(config, gpu="t4"))
        same(memfit.estimate(config.to_dict(), gpu="t4"))
        same(memfit.estimate(config, gpu="t4", precision=torch.float16), precision="fp16")
        model = transformers.LlamaForCausalLM(config).half()
        model.gradient_checkpointing_enable()
        same(memfit.estimate(model, gpu="t4"), precision="fp16", checkpointing=True)
        same(memfit.estimate(model, gpu="t4", precision="fp32", checkpointing=False))
        same(memfit.estimate(model, gpu="t4", mode="infer"), precision="fp16", mode="infer")

        model = transformers.LlamaForCausalLM(config)
        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=3, gradient_checkpointing=True)
        as_trainer = dict(trainer="transformers", batch=3, checkpointing=True)
        same(memfit.estimate(arguments, model=config, gpu="t4"), **as_trainer)
        keys = {"base_model": "small", "micro_batch_size": 5, "sequence_len": 64}
        same(memfit.estimate(keys, gpu="t4"), trainer="axolotl", batch=5, seq=64)

        model.model.layers[0].requires_grad_(False)
        trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        assert memfit.estimate(model, gpu="t4").trainable_params == trained
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=4))
        same(memfit.estimate(adapted, gpu="t4"), lora_rank=4, lora_targets="q_proj,v_proj")

        changed = transformers.LlamaForCausalLM(config)
        changed.value_head = torch.nn.Linear(256, 1)
        with pytest.raises(memfit.Error, match="its config makes"):
            memfit.estimate(changed, gpu="t4")
        with pytest.raises(memfit.Error, match="memfit.rehearse"):
            memfit.estimate(torch.nn.Linear(2, 2))
        network = timm.create_model("resnet18", num_classes=7)
        assert memfit.estimate(network, gpu="t4").params == sum(weight.numel() for weight in network.parameters())
        for options in ({"output_stride": 8}, {"features_only": True}):
            with pytest.raises(memfit.Error, match="default arguments"):
                memfit.estimate(timm.create_model("resnet18", **options))
    """)


def test_a_trainer_is_sized_with_its_data_and_all_else_that_it_was_given(script):
    script("""
        import memfit, pytest, torch, transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2))
        arguments = transformers.TrainingArguments("out", eval_strategy="epoch", bf16=True, use_cpu=True)
        rows = [{"input_ids": [1] * length, "labels": [1] * length} for length in [9] * 99 + [700]]

        def estimate(kind=transformers.Trainer, data=rows, arguments=arguments, **options):
            return memfit.estimate(kind(model, arguments, train_dataset=data, eval_dataset=data, **options), gpu="t4")

        plain = estimate()
        assert plain.fits and (plain.job["seq"], plain.job["batch"]) == (700, 8), plain
        assert "accelerator_config" not in str(plain) and "compute_metrics" not in str(plain)
        assert estimate(compute_metrics=print).verdict == "does_not_fit"
        assert estimate(compute_metrics=print, preprocess_logits_for_metrics=lambda it, _: it.argmax(-1)).fits
        assert not estimate(compute_metrics=print, preprocess_logits_for_metrics=lambda it, _: it).fits
        for options, samples in [({}, 100), ({"eval_accumulation_steps": 5}, 40), ({"eval_accumulation_steps": 1}, 1)]:
            evaluated_by_hand = transformers.TrainingArguments("out", bf16=True, use_cpu=True, **options)
            assert estimate(arguments=evaluated_by_hand, compute_metrics=print).job["eval_samples"] == samples
        model.generation_config.num_beams = 5
        generating = transformers.Seq2SeqTrainingArguments("out", bf16=True, use_cpu=True, predict_with_generate=True)
        assert "with 5 beams" in str(estimate(transformers.Seq2SeqTrainer, arguments=generating))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        assert estimate(optimizers=(optimizer, None)).job["optimizer"] == "sgd-momentum"

        class Distilling(transformers.Trainer):
            def compute_loss(self, *args):
                pass

        for options, words in [
            ({"kind": Distilling}, "loss or a step of its own"),
            ({"optimizers": (torch.optim.AdamW(model.parameters(), amsgrad=True), None)}, "amsgrad"),
            ({"data": [{"text": "words"}]}, "seq="),
            ({"data_collator": lambda rows: rows}, "seq="),
        ]:
            with pytest.raises(memfit.Error, match=words):
                estimate(**options)
    """)


def test_a_trainers_images_and_targets_are_read_from_its_rows(script):
    script("""
        import memfit, pytest, torch, transformers
        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=64)

        def estimate(model, rows):
            return memfit.estimate(transformers.Trainer(model, arguments, train_dataset=rows), gpu="t4")

        t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(num_layers=1))
        for source, target, key in [(1024, 8, "max_target_length"), (8, 1024, "max_source_length")]:
            found = estimate(t5, [{"input_ids": [1] * source, "labels": [1] * target}])
            assert (found.verdict, found.not_modelled[0]["key"]) == ("unknown", key), found

        vit = transformers.ViTForImageClassification(transformers.ViTConfig(num_hidden_layers=1, image_size=64))
        images = [{"pixel_values": torch.zeros(3, side, side), "labels": 0} for side in (64, 64, 96)]
        assert "--image 64" in str(estimate(vit, images[:2]))
        with pytest.raises(memfit.Error, match="image="):
            estimate(vit, images)
        with pytest.raises(memfit.Error, match="memfit.rehearse"):
            estimate(transformers.ResNetForImageClassification(transformers.ResNetConfig()), images[:2])
    """)


def test_rehearse_and_search_run_this_environments_python(script, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, torch\n"
        "weight = torch.nn.Parameter(torch.empty(256, device='cuda'))\n"
        "optimizer = torch.optim.SGD([weight], lr=0.1)\n"
        "for _ in range(3):\n"
        "    (torch.empty(int(sys.argv[1]) << 20, 256, device='cuda') @ weight).sum().backward()\n"
        "    optimizer.step()\n"
    )
    done = script("""
        import memfit
        found = memfit.rehearse(["python", "train.py", 20], gpu="t4")
        assert found.verdict == "does_not_fit" and found.peak_allocated_bytes >> 30 == 20, found
        assert "<table" in found._repr_html_() and "<polyline" in found._repr_html_()
        found = memfit.search("python -c 'assert {batch} < 6, \\"CUDA out of memory\\"'", max=8, gpu="t4")
        assert found.batch == 5 and "BATCH 5" in str(found) and "out of GPU memory" in found._repr_html_(), found
    """)
    assert "out of GPU memory" in done.stderr and "Rehearsing for" not in done.stderr


def test_errors_and_logs_are_diagnosed(script):
    script("""
        import pathlib, memfit, numpy, pytest
        text = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB <b>"
        found = memfit.diagnose(text)
        assert (found.cause, found.requested_bytes) == ("gpu_oom", 2 << 30) and "<b>" not in found._repr_html_()
        pathlib.Path("job.out").write_text("epoch 1")
        assert memfit.diagnose(pathlib.Path("job.out"), exit_code="0:125").cause == "host_oom"
        with pytest.raises(memfit.Error, match="pathlib.Path"):
            memfit.diagnose("job.out")
        with pytest.raises(memfit.Error, match="cannot diagnose a TextIOWrapper"):
            memfit.diagnose(open("job.out"))

        with pytest.raises(MemoryError) as raised:
            numpy.empty(1 << 60, "u1")
        wrapped = RuntimeError("the batch failed")
        wrapped.__cause__ = RuntimeError(text)
        assert all(map(memfit.is_oom, [raised.value, MemoryError(), wrapped, text]))
        assert memfit.diagnose(raised.value).cause == "host_oom"
        assert not any(map(memfit.is_oom, [KeyError("memory"), RuntimeError("device-side assert triggered"), ""]))
        assert memfit.probe().host["total_bytes"] > 0
    """)
