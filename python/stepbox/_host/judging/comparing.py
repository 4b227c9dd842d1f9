"""Comparing what a solution gave with what was expected. Each function says how they differ.

The work is bounded by the expected side, so a huge output costs no more than reading it.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import zip_longest
from numbers import Number
from typing import Any

from stepbox._host.judging.json_cases import JsonObject, spelled_as_json
from stepbox._values.preview import preview

MODES = ("lines", "exact", "tokens")

_SPACE = " \t\r\n\f\v"
_LINE = re.compile(r"^.*$", re.MULTILINE)
_TOKEN = re.compile(r"\S+", re.ASCII)
_INTEGER = re.compile(r"[-+]?[0-9]+")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 2000
_SHOWN = 200


def text_difference(expected: str, output: str, mode: str, tolerance: float | None) -> str | None:
    if expected == output:
        return None
    split = {"lines": _trimmed_lines, "exact": _lines, "tokens": _tokens}[mode]
    for number, (wanted, found) in enumerate(zip_longest(split(expected), split(output)), 1):
        if wanted != found and not (tolerance is not None and _agree(wanted, found, tolerance)):
            place = f"{'token' if mode == 'tokens' else 'line'} {number}"
            return f"{place}: expected {_quoted(wanted)}, got {_quoted(found)}"
    return None


def value_difference(expected: object, value: object, tolerance: float | None) -> str | None:
    if _equal(expected, value, tolerance):
        return None
    wanted, found = (preview([each], _SHOWN)[1:].removesuffix("]") for each in (expected, value))
    return f"expected {wanted}, got {found}"


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _trimmed_lines(text: str) -> Iterator[str]:
    text = text.rstrip(_SPACE)
    return (line.rstrip(_SPACE) for line in _lines(text) if text)


def _tokens(text: str) -> Iterator[str]:
    return (token[0] for token in _TOKEN.finditer(text))


def _quoted(text: str | None) -> str:
    if text is None:
        return "the end of the output"
    return repr(text[:_SHOWN]) + "..." * (len(text) > _SHOWN)


def _agree(wanted: str | None, found: str | None, tolerance: float) -> bool:
    if wanted is None or found is None:
        return False
    pairs = zip_longest(_tokens(wanted), _tokens(found), fillvalue="")
    return all(one == other or _are_close_tokens(one, other, tolerance) for one, other in pairs)


def _are_close_tokens(wanted: str, found: str, tolerance: float) -> bool:
    both = (wanted, found)
    if not all(len(each) <= _LONGEST_NUMBER and _DECIMAL.fullmatch(each) for each in both):
        return False
    if all(map(_INTEGER.fullmatch, both)):
        return int(wanted) == int(found)
    if _INTEGER.fullmatch(wanted):
        return _is_that_integer(int(wanted), float(found), tolerance) or Decimal(found) == int(
            wanted
        )
    return _is_close(float(wanted), float(found), tolerance)


def _is_that_integer(expected: int, value: float, tolerance: float) -> bool:
    """Close, and not another integer or nearer to one."""
    is_nearest = math.isfinite(value) and round(value) == expected
    return is_nearest and _is_close(float(expected), value, tolerance)


def _is_close(expected: Any, value: Any, tolerance: float) -> bool:
    return math.isfinite(expected) and abs(value - expected) <= tolerance * max(abs(expected), 1)


def _without_numpy(value: Any) -> Any:
    return value.tolist() if type(value).__module__.partition(".")[0] == "numpy" else value


def _equal(expected: Any, value: Any, tolerance: float | None) -> bool:
    """`value` is a copy, so none of the solution's own methods take part."""
    expected, value = _without_numpy(expected), _without_numpy(value)
    if isinstance(expected, list | tuple):  # JSON has only one of the two.
        is_alike = isinstance(value, list | tuple) and len(value) == len(expected)
        return is_alike and all(map(_equal, expected, value, [tolerance] * len(expected)))
    if isinstance(expected, JsonObject) and isinstance(value, dict) and len(value) == len(expected):
        try:
            value = {spelled_as_json(_without_numpy(key)): each for key, each in value.items()}
        except ValueError:  # An integer with too many digits to spell.
            return False
    if isinstance(expected, dict):
        is_alike = isinstance(value, dict) and value.keys() == expected.keys()
        return is_alike and all(_equal(expected[key], value[key], tolerance) for key in expected)
    if type(expected).__module__.partition(".")[0] == "pandas" and hasattr(expected, "equals"):
        return type(value) is type(expected) and bool(expected.equals(value))
    try:
        if (expected == value) is True:
            return True
        if not isinstance(expected, Number) or not isinstance(value, Number):
            return False
        if expected != expected:
            return value != value
        if tolerance is None or (isinstance(expected, int) and isinstance(value, int)):
            return False
        if isinstance(expected, int):
            return _is_that_integer(expected, float(value), tolerance)  # type: ignore[arg-type]
        return _is_close(float(expected), float(value), tolerance)  # type: ignore[arg-type]
    except (ArithmeticError, TypeError, ValueError):  # A signalling NaN, or an int beyond floats.
        return False
