"""What a trial or a rehearsal can do to files, with Python as the job."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

NOBODY = 65534
PROTECTIONS = ["overlay", "landlock"]
# Each step is checked, so a write that the script cannot see again fails the test too.
VANDAL = """
    import mmap, os, shutil, sqlite3, subprocess, tempfile, zipfile
    from multiprocessing import shared_memory
    from pathlib import Path

    def holds(name, text):
        assert Path(name).read_text() == text, name

    holds("metrics.csv", "old")
    open("metrics.csv", "w").close(); holds("metrics.csv", "")
    with open("appended", "a") as file: file.write("+")
    holds("appended", "old+")
    os.truncate("truncated", 1); holds("truncated", "o")
    with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages: pages[:] = b"new"
    holds("mapped", "new")
    Path("last.pt.tmp").write_text("new"); os.replace("last.pt.tmp", "last.pt"); holds("last.pt", "new")
    Path("link").write_text("new"); holds("../elsewhere/target", "new")
    Path("hard-link").write_text("new"); holds("hard-link", "new")
    os.remove("removed"); assert "removed" not in os.listdir()
    shutil.rmtree("out"); os.makedirs("out/step-2"); assert os.listdir("out") == ["step-2"]
    os.rename("runs", "runs.bak"); holds("runs.bak/1/model.pt", "old")
    shutil.move("moved", tempfile.mkdtemp(dir="/dev/shm"))
    os.chmod("mode", 0o600); os.utime("mode", (0, 0)); assert os.stat("mode").st_mode & 0o777 == 0o600
    with zipfile.ZipFile("new.zip", "w") as archive: archive.writestr("pre/w.pth", "weights")
    zipfile.ZipFile("new.zip").extractall(); holds("pre/w.pth", "weights")
    with sqlite3.connect("results.db") as database: database.execute("update results set loss = 9")
    assert sqlite3.connect("results.db").execute("select loss from results").fetchall() == [(9,)]
    kept = shared_memory.SharedMemory(os.environ["BLOCK"], create=True, size=1 << 20)
    tempfile.mkdtemp(); Path.home().joinpath(".netrc").write_text("new")

    subprocess.run(check=True, shell=True, args='''set -e; cd shell
        : > a; echo + >> b; sed -i s/old/new/ c; mv d e; cp e f; rm g; ln -sf a h; truncate -s 1 i
        rm -r j; mkdir -p j/k; chmod 600 b; echo new | tee l > /dev/null
        test "$(cat a b c e f h i l | tr -d '\\\\n')" = old+newoldoldonew''')
    # With neither the hook nor the preloaded library, a change may be refused, but it must not last.
    subprocess.run(["/bin/sh", "-c", "echo new > bare; /bin/rm -r bare ../elsewhere"], env={})
    print("all done", flush=True)
    os._exit(0)
"""
SAVING = """
    import sys, torch
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(1, 50):
        torch.save(model.state_dict(), "last.pt")
        model.load_state_dict(torch.load("last.pt"))
        print("step", step, flush=True)
        optimizer.step()
"""


def tree(folder):
    def describe(path):
        status = path.lstat()
        if path.is_dir() and not path.is_symlink():
            return status.st_mode
        return status.st_mode, status.st_mtime_ns, os.readlink(path) if path.is_symlink() else path.read_bytes()

    return {path: describe(path) for path in folder.rglob("*")}


@pytest.fixture
def site():
    """A folder that any user can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def furnish(site):
    import sqlite3

    files = "metrics.csv appended truncated mapped last.pt removed moved mode bare out/step-1/model.pt runs/1/model.pt"
    names = [*files.split(), *(f"shell/{name}" for name in "abcdefghi"), "shell/j/x", "../elsewhere/target"]
    for name in [*names, "../elsewhere/twin", "../home/.netrc", "../tmp/theirs"]:
        path = Path(os.path.normpath(site / "project" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    (site / "project/link").symlink_to("../elsewhere/target")
    os.link(site / "elsewhere/twin", site / "project/hard-link")
    database = sqlite3.connect(site / "project/results.db")
    database.executescript("create table results(loss); insert into results values (1)")
    database.close()
    (site / "project/job.py").write_text(textwrap.dedent(VANDAL))


@pytest.mark.parametrize("user", ["this user", "an ordinary user", "one in another group's project"])
@pytest.mark.parametrize("protection", PROTECTIONS)
@pytest.mark.parametrize("command", ["search", "rehearse"])
def test_a_script_that_changes_files_in_every_way_leaves_them_byte_for_byte(memfit, site, command, protection, user):
    furnish(site)
    python, identity = sys.executable, {}
    if user != "this user":
        if os.geteuid() != 0:
            pytest.skip("only root can become another user, and this is an ordinary one already")
        python, memfit = "/usr/bin/python3", shutil.copy(memfit, site)
        identity = {"user": NOBODY, "group": NOBODY, "extra_groups": [100]}
        for path in [site, *site.rglob("*")]:
            os.chown(path, NOBODY, NOBODY if user == "an ordinary user" else 100, follow_symlinks=False)
    before = tree(site)
    flags = ["--no-cache", "--start", "1", "--max", "2"] if command == "search" else []
    done = subprocess.run(
        [
            memfit,
            command,
            *flags,
            "--gpu",
            "t4",
            "--verbose",
            "--protect",
            protection,
            "--",
            python,
            "job.py",
            "{batch}",
        ],
        cwd=site / "project",
        env={"PATH": "/usr/bin:/bin", "HOME": site / "home", "TMPDIR": site / "tmp", "BLOCK": site.name},
        capture_output=True,
        text=True,
        **identity,
    )
    assert done.stderr.count("all done") == (2 if command == "search" else 1), done.stderr
    assert tree(site) == before
    assert not Path("/dev/shm", site.name).exists()


def search(memfit, project, script, *flags, python=(sys.executable,), env=None):
    (project / "job.py").write_text(textwrap.dedent(script))
    command = [memfit, "search", "--no-cache", "--verbose", *flags, "--", *python, "job.py", "{batch}"]
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("protection", "python"),
    [("overlay", ["env", "PYTHONPATH=.", sys.executable]), ("landlock", [sys.executable, "-I"])],
)
def test_a_trial_that_drops_pythonpath_still_ends_early_and_reads_back_its_save(memfit, project, protection, python):
    (project / "last.pt").write_text("old")
    done = search(memfit, project, SAVING, "--max", "1", "--steps", "5", "--protect", protection, python=python)
    assert "step 5" in done.stderr and "step 6" not in done.stderr
    assert (project / "last.pt").read_text() == "old"


@pytest.mark.parametrize(
    ("setting", "line", "share"),
    [
        ("per_process_memory_fraction:0.25", "", 0.25),
        ("", "torch.cuda.set_per_process_memory_fraction(0.25)", 0.25),
        ("", "torch.cuda.set_per_process_memory_fraction(1.0)", 0.5),
    ],
)
def test_the_lower_of_the_jobs_own_cap_and_the_budget_holds(memfit, project, cuda_python, setting, line, share):
    script = f"import torch\n{line}\nprint('cap', torch.cuda.get_per_process_memory_fraction())"
    flags = ["--max", "1", "--gpu", "4GiB", "--overhead", "0", "--headroom", "0%"]
    done = search(memfit, project, script, *flags, python=cuda_python, env={"PYTORCH_ALLOC_CONF": setting})
    assert f"cap {share}\n" in done.stderr


PREPARING = """
    import datasets, os, torch
    def tokenize(row):
        print("tokenizing", flush=True)
        return {"length": len(row["text"])}
    rows = datasets.load_dataset("json", data_files="rows.jsonl")["train"].map(tokenize)
    rows.save_to_disk(os.environ["HF_HOME"] + "/datasets/mine/1.0.0/train")
    model = torch.nn.Linear(1, 1).cuda()
    def embed(row):
        print("embedding", flush=True)
        return {"score": model(torch.ones(1, device="cuda")).item()}
    rows.map(embed, new_fingerprint="scores")
"""


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_a_prepared_data_set_is_kept_unless_a_rehearsed_model_made_it(memfit, project, tmp_path, protection):
    (project / "rows.jsonl").write_text(json.dumps({"text": "abc"}))
    flags = ["--rehearse", "--gpu", "t4", "--start", "1", "--max", "2", "--protect", protection]
    done = search(memfit, project, PREPARING, *flags, env={"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"})
    assert [done.stderr.count(f"{word}\n") for word in ("tokenizing", "embedding")] == [1, 1]
    kept = [path.name for path in (tmp_path / "hf").rglob("*") if path.is_file()]
    assert len(kept) == 3 and {"dataset_info.json", "json-train.arrow"} < set(kept) and "cache-scores.arrow" not in kept
