"""The `%%memfit` cell magic."""

from __future__ import annotations

import ast
import shlex
import sys
from typing import Any

from .tracking import tracked


def run_tracked(shell: Any, line: str, cell: str) -> object:
    """Returns the value of the cell's last expression, and lets its errors through, as `%%time` does."""
    # The magic's own line counts, so that a traceback has the numbers that the cell shows.
    source = "\n" + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    has_value = tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";")
    last = ast.Expression(tree.body.pop().value) if has_value else None
    run = None
    try:
        with tracked(shlex.split(line, comments=True)) as run:
            exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
            return eval(shell.compile(last, name, "eval"), shell.user_global_ns, shell.user_ns) if last else None
    finally:
        if run is not None:
            sys.modules["IPython.display"].display(run)
