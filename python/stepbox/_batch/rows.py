"""What one line of the input asks for."""

import json
from typing import Any, NamedTuple

from stepbox._batch.extras import usable_extras
from stepbox._batch.source import LONGEST_ROW, Line
from stepbox._host.judging.json_cases import parse_integer

_ONE_A_LINE = "Each line must hold one whole object; jq -c '.[]' makes that of an array"
_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


class Row(NamedTuple):
    id: object
    steps: list[str]
    has_steps: bool
    """It gave `steps`, not `code`."""
    extras: dict[str, Any]
    warnings: list[str]
    fault: str | None = None
    """Why it cannot run."""


def parse(line: Line) -> Row:
    name = None
    try:
        fields = object_of(line.text)
        name = _id(fields)
        return Row(name, _steps(fields), fields.get("steps") is not None, *usable_extras(fields))
    except ValueError as fault:
        return Row(name, [], False, {}, [], str(fault))


def _kind(value: object) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name in ("code", "steps"):
            if sum(key == name for key, _ in pairs) > 1:
                raise ValueError(f'"{name}" is given twice')
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_doubles, parse_int=parse_integer)


def object_of(text: str | None) -> dict[str, Any]:
    if text is None:
        raise ValueError(f"the row is longer than {LONGEST_ROW:,} characters")
    try:
        text.encode()
        fields = _DECODER.decode(text)
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        raise ValueError(f"the byte 0x{byte:02x} is not UTF-8. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"not JSON: {cause} at column {error.colno}. {_ONE_A_LINE}") from None
    except RecursionError:
        raise ValueError("the row is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError(f"the row is {_kind(fields)}. {_ONE_A_LINE}")
    return fields


def _id(fields: dict[str, Any]) -> object:
    if isinstance(fields.get("id"), str | None):
        return fields.get("id")
    try:
        # The id is nested as deeply as in a result, so that writing the result cannot fail.
        json.dumps([[fields.get("id")]], allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError('"id" cannot be written as JSON') from None
    return fields.get("id")


def _steps(fields: dict[str, Any]) -> list[str]:
    # Tables are exported with null for the column that a row does not use.
    code, steps = fields.get("code"), fields.get("steps")
    if code is not None and steps is not None:
        raise ValueError('the row has both "code" and "steps". Give one')
    if code is not None:
        if not isinstance(code, str):
            raise ValueError(f'"code" must be a string, not {_kind(code)}')
        return [code]
    if steps is None:
        found = ", ".join(json.dumps(name[:40]) for name in list(fields)[:10]) or "none"
        raise ValueError(f'the row needs "code" or "steps". Its fields: {found}')
    if not isinstance(steps, list) or not steps:
        raise ValueError('"steps" must be an array of one or more steps')
    codes: list[Any] = [step.get("code") if isinstance(step, dict) else step for step in steps]
    for number, code in enumerate(codes, 1):
        if not isinstance(code, str):
            raise ValueError(f'step {number} must be a string, or an object with "code"')
    return codes
