"""Where the supported versions of Python differ."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

# Whether `__main__` starts with an `__annotations__` dict.
MAIN_HAS_ANNOTATIONS = sys.version_info < (3, 14)
# Whether a script has the name `__cached__`.
SCRIPT_HAS_CACHED = sys.version_info < (3, 15)


def missing_suggestion(error: BaseException) -> str:
    """The "Did you mean" that `traceback` leaves out: before 3.12 only the interpreter adds it."""
    if sys.version_info >= (3, 12) or not isinstance(error, NameError | AttributeError):
        return ""
    printed, stderr = io.StringIO(), sys.stderr
    sys.stderr = printed
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        sys.stderr = stderr
    _, found, rest = printed.getvalue().rpartition(f"{type(error).__name__}: {error}")
    line = rest.partition("\n")[0]
    return line if found and line.startswith(". Did you mean: ") else ""


def call_positions(statements: Iterable[ast.stmt]) -> list[tuple[object, ast.Call]]:
    """The calls in these statements, each with what `running_position` gives while it is made."""
    import ast

    nodes = [node for statement in statements for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if sys.version_info >= (3, 11):
        return [((call.end_lineno, call.end_col_offset), call) for call in calls]
    awaited = {node.value for node in nodes if isinstance(node, ast.Await)}
    return [((call.lineno, call in awaited), call) for call in calls]


def running_position(frame: FrameType, tables: dict[int, Any]) -> object:
    """Where the call that a frame is making stands. `tables` is a cache that the caller keeps."""
    code = frame.f_code
    if sys.version_info >= (3, 11):
        if id(code) not in tables:  # By id, since hashing a code object reads all of it.
            tables[id(code)] = code, [position[1::2] for position in code.co_positions()]
        return tables[id(code)][1][frame.f_lasti // 2]
    from opcode import opmap

    # With only a line to go by, the next instruction tells apart the calls awaited at once.
    return frame.f_lineno, code.co_code[frame.f_lasti + 2] == opmap["GET_AWAITABLE"]
