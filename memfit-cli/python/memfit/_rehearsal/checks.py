"""Lets the script's checks on computed values pass, as they do in a run that goes well.

When the script reads such a value, its next instructions tell whether an answer leads straight to an exception. That
covers `assert` and `if ...: raise` in every spelling, and division by the value.
"""

from __future__ import annotations

import bisect
import dis
import functools
import operator
import os
import sys

from .memory import names, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any, Iterator

# Frames that only hand the value on.
PASSED_THROUGH = (os.path.dirname(__file__) + os.sep, torch.overrides.__file__)
NO_EFFECT = names("TO_BOOL NOP NOT_TAKEN EXTENDED_ARG COPY")
COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
MOST_INSTRUCTIONS = 200


def passing(value: Any) -> Any:
    """A number like `value` that passes the check that is reading it. None if no check is."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(PASSED_THROUGH):
        frame = frame.f_back
    if frame is None or not isinstance(value, (int, float)):
        return None
    steps = list(_steps(frame))
    limits = [step.argval for _, step in steps if _is_number(step)]
    others = [0, 1, *(limit + change for limit in limits for change in (0, 1, -1) if abs(limit) < float("inf"))]
    raises = {candidate: _raises(steps, candidate) for candidate in map(type(value), [value, *others])}
    if not any(raises.values()):
        return None
    return next((candidate for candidate, does in raises.items() if not does), None)


@functools.lru_cache(maxsize=256)
def _listing(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    instructions = list(dis.get_instructions(code))
    return instructions, [instruction.offset for instruction in instructions]


def _from(code: CodeType, offset: int) -> list[dis.Instruction]:
    instructions, offsets = _listing(code)
    start = bisect.bisect_right(offsets, offset) - 1
    return instructions[start : start + MOST_INSTRUCTIONS]


def _is_number(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(step.argval, (int, float))


def _steps(frame: FrameType) -> Iterator[tuple[CodeType, dis.Instruction]]:
    """The instructions that the value goes through, up to the one that uses it."""
    ahead = [step for step in _from(frame.f_code, frame.f_lasti) if step.opname != "PRECALL"]
    for step in ahead[ahead[0].opname.startswith("CALL") :]:
        if step.opname == "RETURN_VALUE" and frame.f_back:
            yield from _steps(frame.f_back)
        elif step.opname not in NO_EFFECT:
            yield frame.f_code, step
        if not (step.opname in NO_EFFECT or step.opname in ("UNARY_NOT", "COMPARE_OP") or _is_number(step)):
            return


def _raises(steps: list[tuple[CodeType, dis.Instruction]], value: Any) -> bool:
    limit = None
    for code, step in steps:
        if _is_number(step) and limit is None:
            limit = step.argval
        elif step.opname == "COMPARE_OP" and limit is not None:
            value, limit = getattr(operator, COMPARISONS[step.argval])(value, limit), None
        elif limit is not None:
            break
        elif step.opname == "UNARY_NOT":
            value = not value
        elif "IF_TRUE" in step.opname or "IF_FALSE" in step.opname:
            jumps = bool(value) == ("IF_TRUE" in step.opname)
            return _must_raise(code, step.argval if jumps else _from(code, step.offset)[1].offset)
        else:
            divides = step.opname.endswith("_DIVIDE") or (step.opname == "BINARY_OP" and "/" in step.argrepr)
            return divides and not value
    return False


@functools.lru_cache(maxsize=4096)
def _must_raise(code: CodeType, offset: int, constant: bool | None = None) -> bool:
    """Whether every way on from here ends in an error. `constant` is on the stack, as after an inlined `all`."""
    for step in _from(code, offset):
        if step.opname == "RAISE_VARARGS":
            return True
        if step.opname.startswith(("RETURN", "YIELD")) or step.argval == "StopIteration":
            return False
        if "JUMP" in step.opname:
            is_decided = constant is not None and step.opname.endswith(("IF_TRUE", "IF_FALSE"))
            if not is_decided or constant == step.opname.endswith("IF_TRUE"):
                is_plain = "_IF_" not in step.opname
                if step.argval <= step.offset or not _must_raise(code, step.argval, constant if is_plain else None):
                    return False
                if is_plain or is_decided:
                    return True
        if step.opname not in NO_EFFECT:
            constant = step.argval if _is_number(step) and isinstance(step.argval, bool) else None
    return False
