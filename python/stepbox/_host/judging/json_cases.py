"""Cases that were written as JSON, which can say less than Python."""

import json
from collections.abc import Mapping
from typing import Any

# Converting digits takes more than linear time, so it needs a bound, though not Python's 4,300.
_MOST_DIGITS = 100_000
_DIGITS_AT_ONCE = 600


class JsonObject(dict[str, Any]):
    """An expected dict whose keys JSON has turned into text."""


def parse_integer(text: str) -> int:
    """For `parse_int` of the json module."""
    if len(text) <= _DIGITS_AT_ONCE:
        return int(text)
    if len(text) > _MOST_DIGITS:
        raise ValueError(f"a number has more than {_MOST_DIGITS:,} digits")
    if text.startswith("-"):
        return -parse_integer(text[1:])
    half = len(text) // 2
    scale: int = 10**half
    return parse_integer(text[:-half]) * scale + parse_integer(text[-half:])


def loads(text: str | bytes | bytearray) -> Any:
    return json.loads(text, parse_int=parse_integer)


def with_json_keys(case: Any) -> Any:
    """The case, in whose expected result a key "3" also stands for 3."""
    if isinstance(case, Mapping) and "returns" in case:
        return {**case, "returns": _marked(case["returns"])}
    return case


def _marked(value: Any) -> Any:
    if type(value) is dict and all(type(key) is str for key in value):
        return JsonObject({key: _marked(each) for key, each in value.items()})
    return [_marked(each) for each in value] if type(value) is list else value


def spelled_as_json(key: object) -> object:
    is_spelled = key is None or isinstance(key, int | float)
    return json.dumps(key) if is_spelled else key
