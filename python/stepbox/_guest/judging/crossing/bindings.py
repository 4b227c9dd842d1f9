"""Finds the global names on which a test and a solution disagree.

Data sets run both in one namespace, where the test's definition would replace the solution's. The
test's cannot cross, since it might be an expected value. So a failure is then in doubt.
"""

from __future__ import annotations

import ast
import builtins
import dis
from types import CodeType, FunctionType
from typing import Any

from stepbox._guest.judging.crossing import classes

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def globals_read_by(code: CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return names.union(*map(globals_read_by, inner))


def describe(names: set[str], namespace: dict[str, Any], source: str) -> dict[str, str]:
    """For each name, a text that is the same in another process if its meaning is."""
    definitions = {
        each.name: each for each in ast.parse(source).body if isinstance(each, _DEFINITIONS)
    }
    texts = {}
    for name in names:
        value = namespace.get(name, vars(builtins).get(name, namespace))
        if value is namespace:
            texts[name] = "undefined"
        elif _is_plain(value):
            texts[name] = repr(value)[:1000]
        elif (origin := classes.origin_of(value)) is not None:
            texts[name] = str(origin)
        elif name in definitions and (type(value) is FunctionType or classes.is_class(value)):
            texts[name] = ast.dump(definitions[name])
        else:
            texts[name] = type(value).__name__
    return texts


def _is_plain(value: Any) -> bool:
    if type(value) is int:  # A long one has no repr.
        return value.bit_length() < 4000
    if type(value) in (list, tuple, set, frozenset, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return all(type(item) in classes.SCALARS and _is_plain(item) for item in items)
    return type(value) in classes.SCALARS
