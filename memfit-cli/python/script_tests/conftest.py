"""Slow rehearsals, under the memfit binary that $MEMFIT names. `cargo xtask test-scripts` sets it."""

import importlib.util
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))
TABLES = pytest.StashKey()


def pytest_configure(config):
    """Shares the fixtures of tests/conftest.py, whose module name is taken by this file."""
    spec = importlib.util.spec_from_file_location("shared_fixtures", TESTS / "conftest.py")
    fixtures = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fixtures)
    config.pluginmanager.register(fixtures)


@pytest.fixture
def table(pytestconfig):
    """Adds a row to a table that is printed at the end. The row is a dict, which the test can go on to fill."""

    def add(title, row):
        pytestconfig.stash.setdefault(TABLES, {}).setdefault(title, []).append(row)
        return row

    return add


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in config.stash.get(TABLES, {}).items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*lines)]
        terminalreporter.section(title)
        for line in lines:
            terminalreporter.line("  ".join(map(str.ljust, line, widths)).rstrip())
