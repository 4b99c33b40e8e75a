"""The `%%memfit` cell magic."""

from __future__ import annotations

import ast
import contextlib
import shlex
import sys
from typing import Any

from .program import Error
from .tracking import tracked


def run_tracked(shell: Any, line: str, cell: str) -> object:
    """Returns the value of the cell's last expression, and lets its errors through, as `%%time` does."""
    # The magic's own line counts, so that a traceback has the numbers that the cell shows.
    source = "\n" + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    has_value = tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";")
    last = ast.Expression(tree.body.pop().value) if has_value else None
    block = contextlib.ExitStack()
    try:
        run = block.enter_context(tracked(shlex.split(line, comments=True)))
    except Error as error:
        raise sys.modules["IPython.core.error"].UsageError(str(error)) from None  # It is shown with no traceback.
    try:
        with block:
            exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
            return eval(shell.compile(last, name, "eval"), shell.user_global_ns, shell.user_ns) if last else None
    finally:
        sys.modules["IPython.display"].display(run)
