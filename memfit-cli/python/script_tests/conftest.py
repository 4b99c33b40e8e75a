"""Slow rehearsals, under the memfit binary that $MEMFIT names. `cargo xtask test-scripts` sets it."""

import importlib.util
import sys
from pathlib import Path

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))


def pytest_configure(config):
    """Shares the fixtures of tests/conftest.py, whose module name is taken by this file."""
    spec = importlib.util.spec_from_file_location("shared_fixtures", TESTS / "conftest.py")
    fixtures = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fixtures)
    config.pluginmanager.register(fixtures)
