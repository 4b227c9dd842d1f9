"""Pickles the code's classes by value."""

from __future__ import annotations

import dataclasses
import enum
from _abc import _get_dump  # type: ignore[import-not-found, unused-ignore]
from abc import ABCMeta
from types import FunctionType
from typing import Any

from stepbox import _worker
from stepbox._guest.saving import rebuild
from stepbox._guest.saving.calls import Call, Later, is_constant
from stepbox._guest.tools import registry

_NEEDED_TO_CREATE = ("__module__", "__slots__", "__orig_bases__")
_PLAIN_MEMBERS = vars(type("Plain", (), {}))
_LAZY_ANNOTATIONS = {"__annotate__", "__annotate_func__", "__annotations_cache__"}
# What other members may need in order to load, and what hashing or generating a dataclass does.
_NEEDED_FIRST = ("__parameters__", "__type_params__", "__orig_bases__")
_NEEDED_NEXT = ("__annotations__", "__hash__", "__eq__", "__setstate__", "__post_init__")
_TUPLE_METHODS = [
    "__new__",
    "__repr__",
    "__getnewargs__",
    "__replace__",
    "_asdict",
    "_make",
    "_replace",
]
_DATACLASS_METHODS = [
    "__init__",
    "__repr__",
    "__eq__",
    "__lt__",
    "__le__",
    "__gt__",
    "__ge__",
    "__hash__",
    "__setattr__",
    "__delattr__",
]
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


class Classes:
    """A class is filled in stages, since its data may hold instances that need its methods."""

    def __init__(self) -> None:
        # How many classes have been made and still lack methods, and the data that waits for them.
        self._unfinished = 0
        self._waiting: list[Call] = []

    def reduce(self, kind: Any) -> tuple[Any, ...]:
        make, arguments, state = _describe(kind)
        members = state["members"]
        listed = [name for name in members if not _is_special(name)]
        first = {
            name: members.pop(name)
            for name, value in list(members.items())
            if name in _NEEDED_FIRST or (is_constant(value) and name != "__abstractmethods__")
        }
        state["members"] = {name: members.pop(name) for name in _NEEDED_NEXT if name in members}
        stages: list[Any] = [Later(self._begin), _setting(kind, first)]
        if id(rebuild.namespace.get(name := kind.__name__)) == id(kind):
            stages.append(Call(rebuild.bind_class, kind, name))
        stages.append(Call(rebuild.fill_class, kind, state))
        ranks = {name: _rank(name, value) for name, value in members.items()}
        later = sorted(members, key=ranks.__getitem__)
        stages.append(_setting(kind, {name: members[name] for name in later if ranks[name] == 0}))
        stages += [_setting(kind, {name: members[name]}) for name in later if 0 < ranks[name] < 3]
        data = [_setting(kind, {name: members[name]}) for name in later if ranks[name] == 3]
        data.append(Call(rebuild.order_members, kind, listed))
        stages.append(Later(lambda: self._end(data)))
        return make, arguments, stages, None, None, rebuild.end_class

    def _begin(self) -> list[Call]:
        self._unfinished += 1
        return []

    def _end(self, data: list[Call]) -> list[Call]:
        self._unfinished -= 1
        self._waiting += data
        if self._unfinished:
            return []
        ready, self._waiting = self._waiting, []
        return ready


def _setting(kind: type, members: dict[str, Any]) -> Call:
    return Call(rebuild.fill_class, kind, {"members": members})


def _is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _rank(name: str, member: Any) -> int:
    """Methods that hold nothing, other methods and descriptors, special data, and other data."""
    function = member.fget if type(member) is property else member
    function = member.__func__ if type(member) in (classmethod, staticmethod) else function
    if type(function) is FunctionType:
        is_closure = bool(set(function.__code__.co_freevars) - {"__class__"})
        return int(is_closure or not is_constant(function.__defaults__))
    if name == "__abstractmethods__":
        return 0
    return 1 if hasattr(type(member), "__get__") else 2 if _is_special(name) else 3


def _describe(kind: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Methods that the standard library generated are left out, and generated again on loading."""
    members = _members(kind)
    state: dict[str, Any] = {"members": members}
    make: Any
    arguments: tuple[Any, ...]
    if issubclass(kind, enum.Enum) and kind.__members__:
        make, arguments = rebuild.enum_class, _take_enum(kind, state)
    elif kind.__bases__ == (tuple,) and "_fields" in members and "_field_defaults" in members:
        make = rebuild.tuple_class
        arguments = (kind.__name__, kind._fields, kind.__new__.__defaults__)
        for name in (*_TUPLE_METHODS, *kind._fields):
            if name in members and not _is_own(members[name]):
                del members[name]
    else:
        first = {name: members[name] for name in _NEEDED_TO_CREATE if name in members}
        make, arguments = rebuild.plain_class, (type(kind), kind.__name__, kind.__bases__, first)
    if "__dataclass_params__" in members:
        state["dataclass"] = _take_dataclass(members)
    if isinstance(kind, ABCMeta):
        state["virtual"] = [each for reference in _get_dump(kind)[0] if (each := reference())]
    if kind in registry.converter.received_classes():
        make, arguments = rebuild.hosts_class, (kind.__name__, make, arguments)
    return make, arguments, state


def _is_made_with_class(kind: type, name: str, member: Any) -> bool:
    """From Python 3.15 on, all classes share the descriptors of `__dict__` and `__weakref__`."""
    return type(member) in rebuild.FIELD_TYPES and (
        member.__objclass__ is kind or member is _PLAIN_MEMBERS.get(name)
    )


def _members(kind: Any) -> dict[str, Any]:
    members = {
        name: value
        for name, value in vars(kind).items()
        if name != "_abc_impl"
        and name not in _LAZY_ANNOTATIONS
        and not _is_made_with_class(kind, name, value)
    }
    if not _LAZY_ANNOTATIONS.isdisjoint(vars(kind)):
        members["__annotations__"] = annotations_of(kind)
    return members | {"__qualname__": kind.__qualname__}


def annotations_of(holder: Any) -> dict[str, Any]:
    try:
        return dict(holder.__annotations__)
    except NameError:  # From Python 3.14 on, they are evaluated only now.
        return {}


def _is_own(member: Any) -> bool:
    code = getattr(getattr(member, "__func__", member), "__code__", None)
    return code is not None and _worker.origin_of(code) is not None


def _take_enum(kind: Any, state: dict[str, Any]) -> tuple[Any, ...]:
    members, mixin = state["members"], kind._member_type_
    for name in list(members):
        is_reserved = name[0] == name[-1] == "_" and not name.startswith("__")
        is_made_by_enum = is_reserved or (name.startswith("__") and callable(members[name]))
        if name in kind.__members__ or (is_made_by_enum and not _is_own(members[name])):
            del members[name]
    members.pop("__new__", None)
    state["enum"] = {
        name: {key: value for key, value in vars(member).items() if not key[0] == key[-1] == "_"}
        for name, member in kind.__members__.items()
    }
    values = {
        name: (member._value_, _mixin_arguments(mixin, member))
        for name, member in kind.__members__.items()
    }
    return type(kind), kind.__name__, kind.__bases__, values


def _mixin_arguments(mixin: Any, member: Any) -> tuple[object, ...]:
    if hasattr(mixin, "__getnewargs__"):
        return tuple(mixin.__getnewargs__(member))
    return () if mixin.__new__ is object.__new__ else tuple(mixin.__reduce__(member)[1])


def _take_dataclass(members: dict[str, Any]) -> tuple[Any, ...]:
    parameters = members.pop("__dataclass_params__")
    for name in _DATACLASS_METHODS:
        method = members.get(name)
        code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
        if code is not None and code.co_filename == "<string>" and not _worker.origin_of(code):
            del members[name]
    fields = []
    for name, field in members.pop("__dataclass_fields__").items():
        given = {option: getattr(field, option) for option in _FIELD_OPTIONS}
        given = {key: value for key, value in given.items() if value is not dataclasses.MISSING}
        given["metadata"] = dict(field.metadata)
        fields.append((name, field.type, field._field_type.name, given))
    return {option: getattr(parameters, option) for option in _DATACLASS_OPTIONS}, fields
