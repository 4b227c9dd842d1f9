"""The shapes in which data sets hold a list of tests."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from stepbox._host.judging.cases import DECIDING_FIELDS
from stepbox._host.judging.json_cases import loads, with_json_keys

Cases: TypeAlias = list[dict[str, Any]]

_ASSERTION = re.compile(r"\bassert")
# The harnesses of APPS and LiveCodeBench import these before a solution, and many rely on that.
_STARRED = (
    "string, re, datetime, collections, heapq, bisect, copy, math, random, statistics, itertools, "
    "functools, operator, io, sys, json, builtins, typing"
)
_IMPORTS = (
    "".join(f"from {module} import *\n" for module in _STARRED.split(", "))
    + f"import {_STARRED}, fractions, time\nsys.setrecursionlimit(50_000)\n"
)
# They take `fn_name` for a method if the solution has a class `Solution`.
_ENTRY = """\
def __entry__(*args):
    names = __import__("sys").modules["solution"].__dict__
    if "Solution" in names:
        return getattr(names["Solution"](), {name!r})(*args)
    if {name!r} not in names or names[{name!r}] is __imported__:
        raise NameError("the solution defines no " + {name!r})
    return names[{name!r}](*args)
__imported__ = globals().get({name!r})
"""
# APPS wraps most expected results in a list, and not all. Its harness accepts either reading.
_EITHER_READING = """\
getattr(sys, "set_int_max_str_digits", id)(0)
args, wrapped = {args}, {wrapped}
found = json.loads(json.dumps(__entry__(*args), default=lambda array: array.tolist()))
assert found in (wrapped, wrapped[0]), f"expected {{wrapped[0]!r:.200}}, got {{found!r:.200}}"
"""


def looks_like_tests(value: object) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{")) or bool(_ASSERTION.search(value))
    if isinstance(value, list):
        return not value or not all(isinstance(each, int | float) for each in value)
    return isinstance(value, Mapping)


def cases_in(value: Any, function: str | None = None) -> Cases:
    """`function` is the one to call, if a list of inputs and outputs is not for a script."""
    if isinstance(value, str):
        value = parsed(value) if value.lstrip().startswith(("[", "{")) else [value]
    if hasattr(value, "tolist"):  # pandas gives a list's cell as an array.
        value = value.tolist()
    match value:
        case {"assert_case": [_, *_] as assertions}:
            return cases_in(assertions)
        case {"inputs": [*inputs], "outputs": [*outputs]}:
            if len(inputs) != len(outputs):
                raise ValueError(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
            pairs = zip(inputs, outputs, strict=True)
            cases = [_of_pair(*pair, value.get("fn_name")) for pair in pairs]
        case [*items]:
            cases = [_of_item(item, function) for item in items]
        case Mapping() if value.keys() & DECIDING_FIELDS:
            return cases_in([value])
        case _:
            raise ValueError(f"these tests are in no known shape: {value!r:.80}")
    if not cases:
        raise ValueError("there must be at least one case")
    return cases


def parsed(text: str) -> Any:
    try:
        return loads(text)
    except (json.JSONDecodeError, RecursionError) as fault:
        raise ValueError(f"{text!r:.60} is not JSON: {fault}") from None


def _of_item(item: Any, function: str | None) -> dict[str, Any]:
    match item:
        case str() if _ASSERTION.search(item):
            return {"test": item}
        case {"input": given, "output": expected}:
            if isinstance(metadata := item.get("metadata"), Mapping):
                function = function or metadata.get("func_name")
            if item.get("testtype") == "functional" and not function:
                raise ValueError("its tests call a function, and nothing names that function")
            return _of_pair(given, expected, function)
        case Mapping():
            return dict(with_json_keys(item))  # The judge says what is wrong with it.
    raise ValueError(f"a case must be an object, or code that asserts, not {item!r:.80}")


def _of_pair(given: Any, expected: Any, function: str | None) -> dict[str, Any]:
    if not function:
        return {"setup": _IMPORTS, "stdin": _text(given), "stdout": _text(expected)}
    setup = _IMPORTS + _ENTRY.format(name=function)
    if isinstance(given, str):  # LiveCodeBench has a line of JSON for each argument.
        given = [parsed(line) for line in given.split("\n") if line.strip()]
        expected = parsed(expected)
    else:
        given = _with_integer_keys(given)
        if isinstance(expected, list) and len(expected) == 1:
            test = _EITHER_READING.format(args=_source(given), wrapped=_source(expected))
            return {"setup": setup, "test": test, "names": ["__entry__"]}
    case = {"setup": setup, "call": "__entry__", "args": given, "returns": expected}
    return dict(with_json_keys(case))


def _text(value: object) -> str:
    lines: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(line, str) for line in lines):
        raise ValueError(f'without "fn_name", inputs and outputs are text, not {value!r:.80}')
    return "\n".join(lines)


def _with_integer_keys(args: Any) -> Any:
    """APPS means a lone dict whose keys are all digits to have integer keys."""
    match args:
        case [dict(only)] if all(re.fullmatch(r"-?[0-9]+", str(key)) for key in only):
            return [{int(key): each for key, each in only.items()}]
    return args


def _source(value: object) -> str:
    """Unlike a repr, it also holds for long integers and infinities."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_source(k)}: {_source(v)}" for k, v in value.items()) + "}"
    if type(value) is int and value.bit_length() > 1000:
        return hex(value)
    return f"float('{value}')" if isinstance(value, float) else repr(value)
