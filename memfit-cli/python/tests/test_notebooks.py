"""The API in a real kernel, and notebooks as jobs to rehearse."""

import json
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

EXAMPLE = Path(__file__).parents[3] / "examples/memfit.ipynb"
STEP = "    weight.sum().backward()\n    optimizer.step()"


def notebook(*cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def executed(book, folder, **options):
    """The code cells, with their outputs. The kernel listens on files, and so on no port."""
    client = nbclient.NotebookClient(book, timeout=300, resources={"metadata": {"path": folder}}, **options)
    manager = client.create_kernel_manager()
    manager.transport, manager.ip = "ipc", str(folder / "kernel")
    return [cell for cell in client.execute().cells if cell.cell_type == "code"]


def pages(cell):
    return [output.data["text/html"] for output in cell.outputs if "text/html" in output.get("data", ())]


def test_the_example_runs_and_shows_tables_and_plots(package, tmp_path):
    cells = executed(nbformat.read(EXAMPLE, as_version=4), tmp_path)
    shown = [page for cell in cells for page in pages(cell)]
    headlines = ["DOES NOT FIT", "FITS", "DOES NOT FIT", "BATCH ", "succeeded", "The GPU ran out"]
    assert len(shown) == len(headlines) and all(words in page for words, page in zip(headlines, shown))
    assert all("<table" in page and "<svg" in page for page in shown[:5])


def test_the_magic_tracks_a_cell_and_changes_nothing_else(package, tmp_path):
    book = notebook(
        "%load_ext memfit",
        "%%memfit --log cell.jsonl\nheld = b'x' * (300 << 20)\nlen(held) >> 20",
        "%%memfit\nprint(len(held) >> 20)\nraise MemoryError('<b>')",
        "%%memfit --intervall 1s\nprint('ran')",
    )
    _, good, bad, misspelt = executed(book, tmp_path, allow_errors=True)
    assert good.outputs[-1].data["text/plain"] == "300" and "succeeded" in pages(good)[0]
    assert (tmp_path / "cell.jsonl").exists()
    assert (bad.outputs[0].text, bad.outputs[-1].ename) == ("300\n", "MemoryError")
    assert "failed" in pages(bad)[0] and "&lt;b&gt;" in pages(bad)[0]
    assert [output.name for output in misspelt.outputs] == ["stderr"] and "--interval" in misspelt.outputs[0].text


def test_a_notebook_is_rehearsed_with_its_magics_and_a_long_loop(memfit, project):
    book = notebook(
        "!pip install no-such-package && echo 5 > size.txt\n%pip install nor-this\n%matplotlib inline",
        "import memfit, torch\nweight = torch.nn.Parameter(torch.empty(256, device='cuda'))\n"
        "optimizer = torch.optim.SGD([weight], lr=0.1)\n%timeit -n 999999999 display(weight + 1)\n!python misspelt.py",
        "%%memfit\nfor step in range(10**9):\n"
        "    rows = torch.empty(int(open('size.txt').read()) << 20, 256, device='cuda')\n"
        "    (rows @ weight).sum().backward()\n    optimizer.step()",
        "!curl localhost:1",
    )
    book.cells[1].metadata.tags = ["raises-exception"]
    nbformat.write(book, project / "my run.ipynb")
    command = [memfit, "rehearse", "project/my run.ipynb", "--gpu", "8GiB", "--json", "--python", sys.executable]
    done = subprocess.run(command, cwd=project.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stderr
    found = json.loads(done.stdout)
    assert (found["peak_allocated_bytes"] >> 30, found["failed_request"]["line"]) == (10, "my run.ipynb cell 3:3")
    assert "installations were skipped" in " ".join(found["notes"]) and "cell 4:1" in found["not_reached"][0]
    assert [path.name for path in project.iterdir()] == ["my run.ipynb"]


def test_a_notebook_that_is_ended_inside_its_training_loop_is_unknown(memfit, project):
    book = notebook(
        "import torch\nweight = torch.nn.Parameter(torch.empty(256, device='cuda'))\n"
        "optimizer = torch.optim.SGD([weight], lr=0.1)",
        "for epoch in range(50):\n    for step in range(10**9):\n"
        "        weight.sum().backward()\n        optimizer.step()\n    !python -c pass",
    )
    (project / "run.ipynb").write_text(nbformat.writes(book), encoding="utf-16")  # As PowerShell's > saves it.
    command = [memfit, "rehearse", "run.ipynb", "--gpu", "8GiB", "--json", "--python", sys.executable]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=300)
    assert done.returncode == 3 and json.loads(done.stdout)["doubt"]["kind"] == "stopped", done.stdout + done.stderr


@pytest.mark.parametrize(
    "cell, status, words",
    [
        ("!python crash.py", 2, "no_such_package"),
        ("!python crash.py 2>&1 | tee log", 2, "cell 2:1 failed with status 1"),
        ("%%bash\nno-such-trainer config.yml\necho done", 2, "status 127"),
        ("lines = !python leave.py", 2, "leave.py ended with exit(2)"),
        ("import os; os.system('python misspelt.py')", 2, "There is no misspelt.py"),
        ("%%bash\nsource activate nowhere\nmodule load cuda\npython -c pass", 0, "FITS"),
        (f"for _ in range(10**9):\n{STEP}\n!python leave.py", 3, "more to come"),
        ("%run crash.py", 2, "no_such_package"),
        ("!python -c 'import no_such_package'", 2, "raised at run.ipynb cell 2:1"),
        ("!ls missing 2>&1 | head -1  # It's not there.\n!cat 'a;b'", 0, "cell 2:2 failed with status 1"),
        (f"for _ in range(9):\n{STEP}\nnope", 3, "(NameError: name 'nope'"),
    ],
)
def test_a_failure_in_a_notebook_that_may_hide_work_is_no_fit(memfit, project, cell, status, words):
    (project / "crash.py").write_text("import no_such_package")
    (project / "leave.py").write_text("raise SystemExit(2)")
    first = "import torch\nweight = torch.nn.Parameter(torch.empty(256, device='cuda'))"
    first += "\noptimizer = torch.optim.SGD([weight], lr=0.1)" if "optimizer" in cell else ""
    nbformat.write(notebook(first, cell), project / "run.ipynb")
    command = [memfit, "rehearse", "run.ipynb", "--gpu", "8GiB", "--python", sys.executable]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=300)
    shown = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == status and words in shown and "at <string>" not in shown, shown
