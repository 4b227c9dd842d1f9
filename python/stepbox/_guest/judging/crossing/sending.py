"""Turns objects into a message of built-in types.

A term is a scalar as it is, or a tuple that starts with its kind. An object with an identity is
("#", number). Its record goes into the first message that names it, and its contents into that and
each later one before which they have changed. So a message is flat, and can hold cycles.
"""

from __future__ import annotations

import math
import sys
from collections import deque
from enum import Enum
from operator import eq
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from stepbox._guest.judging.crossing import classes, contents
from stepbox._guest.judging.crossing.classes import SCALARS, base_among, is_class, is_stand_in
from stepbox._guest.judging.crossing.contents import Contents
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.judging.crossing.stand_ins import SPECIAL_METHODS
from stepbox._guest.judging.crossing.table import Entry
from stepbox._values.converter import Converter
from stepbox._values.formats import Uncopyable

values = Converter({})
CONSTANTS = {"NotImplemented": NotImplemented, "Ellipsis": Ellipsis, "math.nan": math.nan}
_CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}
_MUTABLE_VALUES = ("ndarray", "NDFrame", "Image")
_HARMLESS_ANCESTORS = ("abc", "typing")
_ROOM = 1 << 40
_IMMUTABLE_TYPE = 1 << 8
_AS_BASE: dict[type, Any] = {
    int: int.__int__,
    float: float.__float__,
    complex: lambda value: complex.__add__(value, 0),
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
    tuple: lambda value: (*tuple.__iter__(value),),
    frozenset: lambda value: frozenset(frozenset.__iter__(value)),
}


def is_value(kind: type) -> bool:
    """Whether stepbox._values may copy it. Of other classes, that gives only a near relative."""
    is_image = (kind.__module__, kind.__name__) == ("PIL.Image", "Image")
    is_listed = classes.package_of(kind) in classes.VALUE_BASES and not issubclass(kind, tuple)
    return (is_listed or is_image or kind in (range, slice)) and not is_stand_in(kind)


def is_shared_whole(side: Side, kind: type) -> bool:
    """Whether each side has the class, and so can hold a complete copy of an instance."""
    if kind is SimpleNamespace:
        return True
    shared = side.setup_classes.values()
    return kind in shared and all(
        base in shared
        or base in classes.CONTAINERS
        or base is object
        or base.__module__ in _HARMLESS_ANCESTORS
        or (base.__bases__ == (tuple,) and "_fields" in vars(base))
        for base in kind.__mro__
    )


def contents_of(side: Side, kind: type, way: str) -> Contents | None:
    if way == "reference" or kind in classes.CONTAINERS:
        return contents.of_container(kind)
    return contents.of_instance(kind, is_private_too=way == "copy", check=side.check_attribute)


class Sender:
    def __init__(self, side: Side) -> None:
        self._side, self._table = side, side.table
        self._records: dict[int, object] = {}
        self._hashes: dict[int, int] = {}
        self._unsent: deque[Entry] = deque()
        # The instances of a plain class all have one record, and may be very many.
        self._node_records: dict[type, tuple[tuple[Any, ...], Contents | None]] = {}
        self._contents: dict[tuple[type, str], Contents | None] = {}

    def message(self, payload: tuple[object, ...]) -> tuple[Any, ...]:
        """The payload's term, new records, changed contents, hashes, and what is let go of."""
        changes = []
        for entry in [*self._table.copies.values()]:
            if (held := entry.contents) is not None:
                if entry.state is not None and not held.holds(entry.value, entry.state):
                    self._unsent.append(entry)
            elif (state := self.state_of(entry)) != entry.state:
                if entry.mark == "pickle":
                    self._side.refuse(
                        f"a {type(entry.value).__name__} that the test had handed over was "
                        "changed, and its class allows no safe way to carry that across"
                    )
                entry.state = state
                changes.append((entry.number, state))
        term = self.term(payload)
        while self._unsent:
            changes.append(self._change(self._unsent.popleft()))
        records, hashes, self._records, self._hashes = self._records, self._hashes, {}, {}
        return term, records, changes, hashes, self._table.remove_unused()

    def state_of(self, entry: Entry) -> Any:
        """Of a copy that has no `contents`. It is equal for as long as the object is unchanged."""
        if entry.mark == "pickle":
            return self._pickled(entry.value)[0]
        return self._value(entry.value)

    def _change(self, entry: Entry) -> tuple[int, list[Any]]:
        assert entry.contents is not None
        items = entry.state = entry.contents.read(entry.value)
        terms = self._terms(items)
        if entry.contents.is_keyed and terms is not items:
            keys = dict.keys(entry.value) if issubclass(type(entry.value), dict) else items
            self._note_hashes(keys)
        return entry.number, terms

    def _note_hashes(self, keys: Any) -> None:
        """The other side cannot ask for them while it is building the container."""
        for key in keys:
            if type(key) in SCALARS:
                continue
            if issubclass(type(key), tuple):
                self._note_hashes(tuple.__iter__(key))
            if (entry := self._table.by_id.get(id(key))) is not None and entry.is_lent:
                self._hashes[entry.number] = hash(key)

    def _terms(self, items: Any, is_inline: bool = False) -> Any:
        kinds = set(map(type, items))
        if kinds <= SCALARS and (float not in kinds or all(map(eq, items, items))):
            return items
        return [self.term(item, is_inline) for item in items]

    def term(self, value: Any, is_inline: bool = False) -> Any:
        """What `is_inline` is part of an array or a table, and has no identity of its own."""
        kind = type(value)
        if kind in SCALARS and (kind is not float or value == value):
            return value
        if kind is tuple:
            return ("tuple", *self._terms(value, is_inline))
        if (entry := self._table.by_id.get(id(value))) is not None:
            return "#", entry.number
        if is_inline and kind in (list, dict, bytearray, memoryview):
            return self._inline(value)
        if kind is list or kind is dict:
            if kind is dict and self._side.is_hidden(value):
                self._side.refuse("the test's own variables would be handed over")
            entry = Entry(self._table.new_number(), value, False, contents.PLAIN[kind])
            self._unsent.append(self._table.add(entry, is_copy=True))
            self._records[entry.number] = kind.__name__
            return "#", entry.number
        if kind in self._node_records:
            record, held = self._node_records[kind]
            return self._add(value, record, is_lent=record[2] != "copy", held=held)
        if kind in classes.MUTABLE_BASES:
            return self._instance(value, "copy")
        if kind is frozenset:
            term = ("frozenset", *self._terms(value, is_inline))
            self._note_hashes(value)
            return term
        if id(value) in _CONSTANT_NAMES:
            return "constant", _CONSTANT_NAMES[id(value)]
        if kind is float:  # Containers find a NaN equal only to the very same object.
            if value is getattr(sys.modules.get("numpy"), "nan", None):
                return "named", "numpy", "nan"
            return ("nan",) if is_inline else self._add(value, ("nan",), is_lent=False)
        if is_class(value):
            return self._class(value)
        return self._other(value, is_inline)

    def _inline(self, value: Any) -> tuple[Any, ...]:
        if type(value) is list:
            return "list", self._terms(value.copy(), True)
        if type(value) is dict:
            return "dict", self._terms([*value, *value.values()], True)
        return "bytearray", bytes(value)

    def _other(self, value: Any, is_inline: bool) -> Any:
        side, kind = self._side, type(value)
        if (term := self._value(value)) is not None:
            if is_inline or not any(base.__name__ in _MUTABLE_VALUES for base in kind.__mro__):
                return term
            return self._add(value, term, is_lent=False, state=term)
        if issubclass(kind, Enum) and any(value is it for it in kind.__members__.values()):
            if kind in side.setup_classes.values() or (side.is_test and classes.origin_of(kind)):
                return "member", self._class(kind), value._name_, None
            if classes.origin_of(kind):  # The test's process may not have loaded it.
                return "member", self._class(kind), value._name_, self._instance(value, "reference")
        elif issubclass(kind, BaseException):
            return self._error(value)
        elif is_shared_whole(side, kind):
            return self._instance(value, "copy")
        if (origin := classes.marker_origin(value)) is not None and not side.is_hidden(value):
            return "marker", origin, None if side.is_test else self._instance(value, "reference")
        can_be_named = side.is_test and (issubclass(kind, ModuleType) or callable(value))
        if can_be_named and not side.is_hidden(value) and (origin := classes.origin_of(value)):
            return "named", *origin
        if (way := side.way_to_send(value)) == "pickle":
            try:
                data, parts = self._pickled(value)
            except Exception:
                way = "reference"
            else:
                record = ("pickle", data, [self.term(part) for part in parts])
                return self._add(value, record, is_lent=True, state=data, mark="pickle")
        return self._instance(value, way)

    def _value(self, value: Any) -> tuple[Any, ...] | None:
        """The term for a type that stepbox._values copies with no loss."""
        if not is_value(kind := type(value)):
            return None
        zone = getattr(value, "tzinfo", None) if kind.__module__ == "datetime" else None
        if zone is not None and not classes.is_data_class(type(zone)):
            return "zoned", self._value(value.replace(tzinfo=None)), self.term(zone)
        try:
            tag, content = values.reduce(value, _ROOM) or (None, None)
        except Uncopyable:
            return None
        return None if tag is None else ("value", tag, self.term(content, True))

    def _add(
        self,
        value: object,
        record: tuple[Any, ...],
        *,
        is_lent: bool,
        held: Contents | None = None,
        state: object = None,
        mark: str = "",
    ) -> tuple[str, int]:
        if (entry := self._table.by_id.get(id(value))) is None:
            entry = Entry(self._table.new_number(), value, is_lent, held)
            entry.state, entry.mark = state, mark
            self._table.add(entry, is_copy=held is not None or state is not None)
            self._records[entry.number] = record
            if held is not None:
                self._unsent.append(entry)
        return "#", entry.number

    def _instance(self, value: Any, way: str) -> tuple[str, int]:
        kind, seed = type(value), None
        if (kind, way) not in self._contents:
            self._contents[kind, way] = contents_of(self._side, kind, way)
        if (base := base_among(kind, classes.IMMUTABLE_BASES)) is not None:
            seed = self.term(_AS_BASE[base](value))
        elif issubclass(kind, deque):
            seed = vars(deque)["maxlen"].__get__(value)
        named_kind = self._class(kind) if way == "copy" else self._described_class(kind)
        if way == "reference" and self._is_native(kind):
            self._side.doubt(
                f"native code cannot use a {kind.__name__} of the other process", TypeError
            )
        record = ("instance", named_kind, way, seed)
        if way != "reference" and kind.__base__ is object:
            self._node_records[kind] = record, self._contents[kind, way]
        return self._add(value, record, is_lent=way != "copy", held=self._contents[kind, way])

    def _is_native(self, kind: type) -> bool:
        """Whether native code may want more of it than to call it or to iterate over it."""
        if classes.defining_class(kind, "__call__") or kind.__module__ == "builtins":
            return kind is memoryview
        return any(
            base.__flags__ & _IMMUTABLE_TYPE and not can_be_real_base(self._side, base)
            for base in kind.__mro__
        )

    def _error(self, error: BaseException) -> tuple[str, int]:
        kind = type(error)
        is_shared = can_be_real_base(self._side, kind)
        fields = {
            name: getattr(error, name, None)
            for base in filter(classes.is_built_in_error, kind.__mro__)
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType and name[:1] != "_" and name != "obj"
        }
        if is_shared:
            fields |= {name: value for name, value in vars(error).items() if name[:1] != "_"}
        arguments, cause = error.args, error.__cause__
        if self._side.is_test and isinstance(error, AssertionError):  # It tells what was expected.
            arguments, fields, cause, error = (), {}, None, self._side.withheld(error)
        given = tuple((name, value) for name, value in fields.items() if value is not None)
        named_kind = self._class(kind) if is_shared else self._described_class(kind)
        parts = self.term((arguments, given, None if cause is error else cause))
        return self._add(error, ("error", named_kind, parts), is_lent=True)

    def _class(self, kind: type) -> Any:
        if is_stand_in(kind):
            return "#", self._table.by_id[id(kind)].number
        for name, shared in self._side.setup_classes.items():
            if shared is kind:
                return "setup", name
        if can_be_real_base(self._side, kind):
            return "named", kind.__module__, kind.__name__
        return "class", self._described_class(kind)

    def _described_class(self, kind: type) -> tuple[str, int]:
        """A class of which the other side makes a stand-in, even if it has the class itself."""
        if (entry := self._table.by_id.get(id(kind))) is not None:
            return "#", entry.number
        side = self._side
        shared = [base for base in kind.__mro__[1:-1] if can_be_real_base(side, base)]
        members = {
            name: member is not None
            for name, member in vars(kind).items()
            if name in SPECIAL_METHODS or any(hasattr(base, str(name)) for base in shared)
        }
        bases = [
            self._class(base) if can_be_real_base(side, base) else self._described_class(base)
            for base in kind.__bases__
        ]
        if can_be_real_base(side, kind):
            bases, members = [self._class(kind)], {}
        doc = kind.__doc__ if type(kind.__doc__) is str and not self._side.is_test else None
        names = (str(kind.__module__), kind.__name__, kind.__qualname__)
        has_own_check = classes.defining_class(type(kind), "__instancecheck__") is not type
        record = ("class", names, doc, classes.origin_of(kind), bases, members, has_own_check)
        return self._add(kind, record, is_lent=True)

    def _pickled(self, root: object) -> tuple[bytes, list[object]]:
        from stepbox._guest.judging.crossing import pickles

        return pickles.dump(self._side, root)


def can_be_real_base(side: Side, base: type) -> bool:
    """Whether a stand-in class may derive from it."""
    return (
        base is object
        or base in classes.CONTAINERS
        or classes.is_built_in_error(base)
        or classes.is_time_zone_base(base)
        or (type(base) is type and base in side.setup_classes.values())
    )
