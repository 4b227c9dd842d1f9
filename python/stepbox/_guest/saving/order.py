"""The order in which variables are saved, and so are bound again."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from stepbox._guest.saving.calls import is_constant
from stepbox._guest.saving.rebuild import namespace

# What loading an instance may call.
_HOOKS = (
    *("__new__", "__setstate__", "__reduce__", "__reduce_ex__", "__hash__", "__eq__"),
    *("__getattr__", "__setattr__", "__setitem__", "append", "extend"),
)


def _rank(value: object) -> int:
    kind = type(value)
    if is_constant(value) or issubclass(kind, types.ModuleType):
        return 0
    return 1 if issubclass(kind, type) else 2 if kind is types.FunctionType else 3


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _names_in(constant)


def _names_used_to_load(kind: type) -> list[str]:
    """Those that the class's hooks mention, or any of the code's functions that they mention."""
    members = {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}
    has_own_reducer = type(members["__reduce__"]) is types.FunctionType
    names = [*_HOOKS, *["__init__"] * has_own_reducer]
    seen = set(names)
    for name in names:
        for found in (members.get(name), namespace.get(name)):
            if type(found) in (staticmethod, classmethod, property):
                found = getattr(found, "__func__", None) or getattr(found, "fget", None)
            if type(found) is types.FunctionType and found.__globals__ is namespace:
                names += [each for each in _names_in(found.__code__) if each not in seen]
                seen.update(_names_in(found.__code__))
    return names


def in_loading_order(names: list[str]) -> dict[str, Any]:
    """Constants, classes, functions and the rest. What a class's hooks use comes before it."""
    waiting = dict.fromkeys(sorted(names, key=lambda name: _rank(namespace[name])))
    values = {}

    def add(name: str) -> None:
        if name in waiting:
            del waiting[name]
            if issubclass(type(value := namespace[name]), type):
                for used in _names_used_to_load(value):
                    add(used)
            values[name] = value

    for name in list(waiting):
        add(name)
    return values
