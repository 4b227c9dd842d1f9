"""JSON with comments and trailing commas, as editors write it, with the line of each key.

The JSON5 libraries give no lines, and would read the path "C:\\Users" as "C:Users".
"""

import json
import re
from collections.abc import Iterator
from typing import Any

Place = tuple[str | int, ...]

_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)\*/")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_KEY = re.compile(rf"{_STRING}(\s*:)?")


def parse(data: bytes) -> tuple[Any, dict[Place, int]]:
    """Raises JSONDecodeError, also for a key that is there twice."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as fault:
        start = data[: fault.start].decode(errors="replace")
        raise json.JSONDecodeError("Expecting UTF-8", start, len(start)) from None
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    keys = (found for found in _KEY.finditer(text) if found[1])
    lines: dict[Place, int] = {}
    line, counted = 1, 0
    for place, key in zip(
        _places(json.loads(text, object_pairs_hook=tuple), ()), keys, strict=True
    ):
        if place in lines:
            raise json.JSONDecodeError(f"The key {place[-1]!r} is there twice", text, key.start())
        line, counted = line + text.count("\n", counted, key.start()), key.start()
        lines[place] = line
    return json.loads(text), lines


def _places(value: object, place: Place) -> Iterator[Place]:
    """Of each key, in the order of the text. An object is a tuple of pairs."""
    if isinstance(value, tuple):
        for key, member in value:
            yield (*place, key)
            yield from _places(member, (*place, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _places(item, (*place, index))
