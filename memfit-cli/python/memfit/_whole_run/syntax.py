"""The changes that `rewrite` makes to a syntax tree."""

from __future__ import annotations

import ast

from . import course

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Iterable, Iterator

COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
# A compiler reads the bytecode of a function with such a word in a decorator.
COMPILERS = ("jit", "vectorize", "compile", "script")
# `datasets` names its cache after the bytecode of a function that it is given.
HASHERS = ("map", "filter")
PATIENCE_WORDS = ("patience", "early_stop")
RANK_WORDS = ("rank", "stage", "process_index")


def compile_watched(source: bytes | str, path: str) -> CodeType | None:
    """None if there is nothing to watch."""
    tree = ast.parse(source, path)
    watcher = _Watcher(path, _hashed_names(tree))
    tree = watcher.visit(tree)
    return compile(tree, path, "exec", dont_inherit=True) if watcher.has_changed else None


def _hashed_names(tree: ast.AST) -> set[str]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _reads_bytecode(node.func))
    return {_name(part) for call in calls for given in (*call.args, *call.keywords) for part in ast.walk(given)}


def _reads_bytecode(function: ast.AST) -> bool:
    return _name(function) in HASHERS or any(word in _name(function) for word in COMPILERS)


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _mentions(nodes: Iterable[ast.AST], words: tuple[str, ...]) -> bool:
    return any(word in _name(part).lower() for node in nodes for part in ast.walk(node) for word in words)


def _within(nodes: Iterable[ast.AST], but: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """All that runs as part of these nodes, without what is inside the kinds in `but`."""
    for node in nodes:
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, *but)):
            yield from _within(ast.iter_child_nodes(node), but)


def _may_run_a_model(loop: ast.For | ast.While) -> bool:
    """A generator's loop is paced by whoever takes its items."""
    kinds = {type(node) for node in _within(loop.body)}
    return ast.Call in kinds and not kinds & {ast.Yield, ast.YieldFrom, ast.Await}


def _set_back(loop: ast.For | ast.While) -> set[str]:
    """The names that a branch of the loop sets to 0, as it does a count of epochs without progress."""
    branches = (node for node in _within(loop.body) if isinstance(node, ast.If))
    assignments = (node for node in _within(branches) if isinstance(node, ast.Assign))
    zeroed = (node for node in assignments if isinstance(node.value, ast.Constant) and node.value.value == 0)
    return {_name(target) for node in zeroed for target in node.targets} - {""}


def _counters(loop: ast.While) -> list[str]:
    """The names that each iteration counts up by 1."""
    sums = (node for node in loop.body if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add))
    by_one = (node for node in sums if isinstance(node.value, ast.Constant) and node.value.value == 1)
    return [node.target.id for node in by_one if isinstance(node.target, ast.Name)]


class _Watcher(ast.NodeTransformer):
    def __init__(self, path: str, hashed: set[str]) -> None:
        self._path, self._hashed = path, hashed
        self._loop_depth = 0
        # The names that the loop around this place sets back to 0.
        self._reset: set[str] = set()
        self.has_changed = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        if node.name in self._hashed or node.name == "forward" or _mentions(node.decorator_list, COMPILERS):
            return node
        depth, self._loop_depth = self._loop_depth, 0
        self.generic_visit(node)
        self._loop_depth = depth
        return node

    def visit_For(self, node: ast.For) -> Any:
        is_watched = _may_run_a_model(node)
        self._visit_loop(node)
        if is_watched:
            counts_epochs = _mentions([node.target], ("epoch",))
            node.iter = self._call("__memfit_for__", node.iter, counts_epochs, node.iter)
        return node

    def visit_While(self, node: ast.While) -> Any:
        is_watched = _may_run_a_model(node) and not node.orelse
        self._visit_loop(node)
        if not is_watched:
            return node
        rounds = self._call("__memfit_for__", node.test, _mentions([node.test], ("epoch",)))
        leave = ast.If(ast.UnaryOp(ast.Not(), self._test(node.test, "ends")), [ast.Break()], [])
        skipped = ast.Name("__memfit_skipped__", ast.Load())
        sums: list[ast.stmt] = [ast.AugAssign(ast.Name(it, ast.Store()), ast.Add(), skipped) for it in _counters(node)]
        skip = ast.If(skipped, sums or [ast.Break()], [])
        loop = ast.For(ast.Name(skipped.id, ast.Store()), rounds, [skip, leave], [], None)
        ast.fix_missing_locations(ast.copy_location(loop, node.test))
        loop.body += node.body
        return loop

    def _visit_loop(self, node: ast.For | ast.While) -> None:
        outer, self._reset = self._reset, _set_back(node)
        self._loop_depth += 1
        self.generic_visit(node)
        self._loop_depth -= 1
        self._reset = outer

    def visit_If(self, node: ast.If) -> Any:
        effect = self._effect([*node.body, *node.orelse])
        self.generic_visit(node)
        node.test = self._test(node.test, effect)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        node.test = self._test(node.test, "changes")
        return node

    def _effect(self, branches: list[ast.stmt]) -> str:
        """Whether the branches end a loop, would not bear an outcome that is not their own, or just change things."""
        for node in _within(branches, but=(ast.For, ast.While)):
            is_exit = isinstance(node, ast.Call) and _name(node.func) in ("exit", "_exit", "quit")
            if is_exit or isinstance(node, ast.Break) or (isinstance(node, ast.Return) and self._loop_depth):
                return "ends"
            if isinstance(node, (ast.Raise, ast.Assert)) or (isinstance(node, ast.Return) and node.value):
                return "checks"
        return "changes"

    def _test(self, test: ast.expr, effect: str) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            test.values = [self._test(value, effect) for value in test.values]
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._test(test.operand, effect)
        elif _is_remainder(test):
            return self._call("__memfit_if__", test, "ne", False, False, test.left, 0, test.right)  # type: ignore[attr-defined]
        elif isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in COMPARISONS:
            compare, left, right = COMPARISONS[type(test.ops[0])], test.left, test.comparators[0]
            if _is_remainder(left) and compare in ("eq", "ne"):
                return self._call("__memfit_if__", test, compare, False, False, left.left, right, left.right)  # type: ignore[attr-defined]
            is_text = any(isinstance(side, ast.Constant) and type(side.value) is not int for side in (left, right))
            is_patience = _mentions([test], PATIENCE_WORDS) or (effect == "ends" and _name(left) in self._reset)
            if is_patience and not is_text and effect != "checks":
                return self._call("__memfit_patience__", test, compare, left, right)
            if effect != "checks" and not is_text:
                names_a_rank = _mentions([left], RANK_WORDS)
                return self._call("__memfit_if__", test, compare, effect == "ends", names_a_rank, left, right)
        return test

    def _call(self, name: str, at: ast.expr, *arguments: Any) -> ast.expr:
        """Its first argument is the same whenever this place is reached."""
        self.has_changed = True
        key: Any = (course.place(self._path, at.lineno), self._path, at.col_offset)
        nodes = [part if isinstance(part, ast.expr) else ast.Constant(part) for part in (key, *arguments)]
        call = ast.Call(ast.Name(name, ast.Load()), nodes, [])
        for node in (call, call.func, *(node for node in nodes if not hasattr(node, "lineno"))):
            ast.copy_location(node, at)
        return call


def _is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and not isinstance(node.left, ast.Constant)
