"""What is built on huggingface_hub, and a version of it that still sends through requests."""

import pytest
from stand_ins import HUB_SCRIPT, Hub, Server, run, trial

OLD_HUB = ["huggingface_hub==0.34.4", "hf_xet==1.1.9"]


def writes(hub):
    return [write for write in hub.beyond_reads() if "/paths-info/" not in write]


@pytest.mark.parametrize("storage", ["xet", "lfs"])
def test_an_old_hub_client(storage, older, tmp_path):
    script = HUB_SCRIPT + "    assert __import__('huggingface_hub').__version__ == '0.34.4'"
    with Server(Hub()) as hub:
        env = {**Hub.env(hub), **older(*OLD_HUB)}
        if storage == "lfs":
            script, env["HF_HUB_DISABLE_XET"] = script.replace("from xet", "not xet!"), "1"
        trial(script + "\n    assert len(read('me/search', 'last/weights.bin')) == 4 << 20", tmp_path, hub, env)
        assert not writes(hub)
        run(script, tmp_path, hub, env)
        assert ("/xorb" if storage == "xet" else "/objects/batch") in " ".join(writes(hub))


def test_a_data_set_is_pushed_and_loaded_again(tmp_path):
    script = """
        import datasets
        datasets.Dataset.from_dict({"a": [1, 2]}).push_to_hub("me/list")
    """
    with Server(Hub()) as hub:
        trial(
            script + "    assert datasets.load_dataset('me/list')['train'][1] == {'a': 2}", tmp_path, hub, Hub.env(hub)
        )
        assert not writes(hub)
        run(script, tmp_path, hub, Hub.env(hub))
        assert "README.md" in hub.answer.repos["datasets/me/list"]
