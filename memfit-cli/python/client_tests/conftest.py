"""Real clients against loopback servers, under the memfit binary that $MEMFIT names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from werkzeug.test import EnvironBuilder, run_wsgi_app

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))


@pytest.fixture
def wsgi():
    """Lets a WSGI application answer for a recording server."""

    def answering(application):
        def answer(request):
            headers = [(name, value) for name, value in request.headers.items() if name != "Transfer-Encoding"]
            builder = EnvironBuilder(
                request.target, request.url, method=request.method, headers=headers, data=request.body
            )
            body, status, headers = run_wsgi_app(application, builder.get_environ(), buffered=True)
            return b"".join(body), int(status.split()[0]), dict(headers)

        return answer

    return answering


@pytest.fixture
def older(tmp_path_factory):
    """Installs other versions of some packages, and returns the environment that puts them first."""

    def install(*packages):
        folder = tmp_path_factory.mktemp("older")
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--target", folder, *packages], check=True
        )
        return {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))}

    return install
