"""Result.outputs: what is kept beside each, and their JSON."""

from __future__ import annotations

import json
import math
from binascii import b2a_base64

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class OutputNote(Frozen):
    """What a model's view of an output is made from; see Display in include/stepbox/report.h."""

    text: str
    position: int
    is_last_value: bool
    small_png: bytes

    def __init__(self, *, text: str, position: int, is_last_value: bool, small_png: bytes) -> None:
        self.__dict__.update(
            text=text, position=position, is_last_value=is_last_value, small_png=small_png
        )


def parse_json_forms(output: dict[str, Any]) -> int:
    """In place. The engine has bounded them. Returns how many were invalid, and are gone."""
    broken = 0
    for mime_type in [name for name in output if name.endswith(("/json", "+json"))]:
        try:
            output[mime_type] = json.loads(
                output[mime_type], parse_constant=_finite, parse_float=_finite
            )
        except (ValueError, RecursionError):
            del output[mime_type]
            broken += 1
    return broken


def _finite(text: str) -> float | None:
    """What is not finite becomes None, so that the result is JSON for any reader."""
    return number if math.isfinite(number := float(text)) else None


def as_json(output: dict[str, Any]) -> dict[str, Any]:
    """As in a notebook's file: binary contents are in base64."""
    return {
        mime_type: b2a_base64(content, newline=False).decode()
        if type(content) is bytes
        else content
        for mime_type, content in output.items()
    }
