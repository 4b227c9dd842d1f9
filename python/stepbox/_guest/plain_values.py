"""Preloaded by a C++ host, which can take only built-in values.

Other types are sent as their nearest built-in relative, or not at all. That is decided here, where
a last value can still be printed and a call can still be refused in the code's own terms.
"""

from __future__ import annotations

import sys
from collections import deque

from stepbox._guest.tools.registry import converter
from stepbox._guest.values import nearest
from stepbox._values.containers import _AS_BASE
from stepbox._values.formats import Reduced, named
from stepbox._values.opaque import Opaque
from stepbox._values.shapes import fields_of, shape_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The most that an array's element takes in a list.
_ELEMENT_SIZE = 40


def _readable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_plain_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray | numpy.generic):
        return False
    # Times would become bare counts, and a long double stays a numpy scalar.
    return value.dtype.kind in "biufcSUO" and value.dtype.char not in "gG"


def _reduce(value: Any, room: int) -> Reduced:
    kind = type(value)
    if kind is Opaque:
        return named("opaque", _readable(value.type_name), _readable(value.text))
    if _is_plain_array(value):
        return None if _ELEMENT_SIZE * value.size > room else (None, value.tolist())
    if isinstance(value, deque):
        return None, list(value)
    for base in kind.__mro__:
        if base in _AS_BASE:
            return None, _AS_BASE[base](value)
    if (shape := shape_of(kind)) in ("dataclass", "model"):
        return None, fields_of(value, shape)
    # Not Fraction or Decimal, which this host has no type for, and which a float would round.
    reduced = NotImplemented if kind.__module__ == "decimal" else nearest.reduce(value, room)
    if reduced is None or (reduced is not NotImplemented and type(reduced[1]) in _AS_BASE):
        return reduced
    raise TypeError(
        f"a '{kind.__name__}' cannot be copied to this host. Pass built-in values instead: "
        "numbers, strings, bytes, lists, tuples, sets and dicts"
    )


converter.__dict__["reduce"] = _reduce
converter.__dict__["with_own_text"] = lambda value: None
