"""Makes objects from a message, whose form stepbox._guest.judging.crossing.sending gives.

The test's side runs this on hostile input. It never calls what a message names, and a message can
change only the copies that the two sides share.
"""

from __future__ import annotations

from collections import deque
from enum import Enum
from types import SimpleNamespace
from typing import Any

from stepbox._guest.judging.crossing import classes, contents, sending
from stepbox._guest.judging.crossing.classes import base_among, is_class, is_stand_in
from stepbox._guest.judging.crossing.contents import Contents
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.judging.crossing.stand_ins import make_class
from stepbox._guest.judging.crossing.table import Entry

_COROUTINE = ("types", "CoroutineType")


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the message is malformed")


class Receiver:
    def __init__(self, side: Side, sender: sending.Sender) -> None:
        self._side, self._table, self._sender = side, side.table, sender
        self._records: dict[int, Any] = {}
        self._node_classes: dict[tuple[object, str], type] = {}
        self._contents: dict[tuple[type, str], Contents | None] = {}
        # Those of the stand-ins that are keys in the message being read, by number.
        self.hashes: dict[int, int] = {}

    def payload(self, message: Any) -> Any:
        term, self._records, changes, self.hashes, unused = message
        entries = [(self._entry(number), state) for number, state in changes]
        for is_keyed in (False, True):
            # The last are the innermost, which those before them may hash.
            for entry, state in reversed(entries):
                if (entry.contents is not None and entry.contents.is_keyed) is is_keyed:
                    self._update(entry, state)
        payload = self._object(term)
        while self._records:
            self._entry(next(iter(self._records)))
        for number in unused:
            entry = self._table.by_number[number]
            _require(not is_stand_in(entry.value) and not is_class(entry.value))
            _require(entry.is_lent or number in self._table.copies or type(entry.value) is float)
            self._table.remove(number)
        return payload

    def _update(self, entry: Entry, state: Any) -> None:
        _require(entry.number in self._table.copies and entry.mark != "pickle")
        if entry.contents is None:
            contents.overwrite(entry.value, self._object(state))
            entry.state = self._sender.state_of(entry)
        else:
            entry.contents.write(entry.value, self._objects(state))
            entry.state = entry.contents.read(entry.value)

    def _objects(self, terms: Any) -> list[Any]:
        if tuple not in set(map(type, terms)):
            return list(terms)
        return [self._object(term) for term in terms]

    def _object(self, term: Any) -> Any:
        if type(term) is not tuple:
            return term
        match term:
            case ("#", number):
                entry = self._entry(number)
                entry.receipts += 1
                is_coroutine = is_stand_in(entry.value) and entry.mark == "coroutine"
                return self._awaiting(entry.value) if is_coroutine else entry.value
            case ("tuple", *items):
                return tuple(self._objects(items))
            case ("named", str(module), str(name)):
                found = self._side.real((module, name))
                _require(found is not None)
                return found
            case ("setup", str(name)):
                return self._side.setup_classes[name]
            case ("class", described):
                kind = self._stand_in_class(described)
                real = None if kind._origin_ is None else self._side.real(kind._origin_)
                return real if is_class(real) else kind
            case ("value", int(tag), content):
                value = sending.values.build(tag, self._object(content))
                _require(sending.is_value(type(value)))
                return value
        return self._rare_object(term)

    def _rare_object(self, term: Any) -> Any:
        match term:
            case ("list", items):
                return self._objects(items)
            case ("dict", items):
                return dict(contents.pairs(self._objects(items)))
            case ("bytearray", bytes(data)):
                return bytearray(data)
            case ("frozenset", *items):
                return frozenset(self._objects(items))
            case ("constant", name):
                return sending.CONSTANTS[name]
            case ("nan",):
                return float("nan")
            case ("marker", (str(module), str(name)), reference):
                found, stand_in = self._side.real((module, name)), self._object(reference)
                return stand_in if found is None else found
            case ("zoned", ("value", *_) as naive, zone):
                return self._object(naive).replace(tzinfo=self._object(zone))
            case ("member", named_kind, str(name), reference):
                kind, stand_in = self._object(named_kind), self._object(reference)
                if is_stand_in(kind):
                    kind = kind._origin_ and classes.find_class(kind._origin_)
                is_enum = is_class(kind) and not is_stand_in(kind) and issubclass(kind, Enum)
                return kind.__members__[name] if is_enum else stand_in
        raise ValueError("the message is malformed")

    def _awaiting(self, coroutine: object) -> object:
        """Event loops want a real coroutine."""

        async def result() -> object:
            return self._side.request("await", coroutine)

        return result()

    def _entry(self, number: int) -> Entry:
        if (entry := self._table.by_number.get(number)) is not None:
            _require(number not in self._records)
            return entry
        _require(type(number) is int and not self._table.is_own_number(number))
        held, mark, has_state = None, "", False
        value: Any
        match self._records.pop(number):
            case "list":
                value, held = [], contents.PLAIN[list]
            case "dict":
                value, held = {}, contents.PLAIN[dict]
            case ("instance", named_kind, "copy" | "reference" | "attributes" as way, seed):
                value, held = self._instance(named_kind, way, self._object(seed))
                mark = "attributes" if way == "attributes" else ""
                if way == "reference" and type(value)._origin_ == _COROUTINE:
                    mark = "coroutine"
            case ("class", *description):
                value = self._class(*description)
            case ("error", named_kind, parts):
                value = self._error(named_kind, *self._object(parts))
            case ("value", *_) as term:
                value, has_state = self._object(term), True
                _require(classes.package_of(type(value)) in ("numpy", "pandas", "PIL"))
            case ("nan",):
                value = float("nan")
            case ("pickle", bytes(data), parts) if not self._side.is_test:
                from stepbox._guest.judging.crossing import pickles

                value, mark, has_state = pickles.load(data, self._objects(parts)), "pickle", True
            case _:
                raise ValueError("the message is malformed")
        entry = Entry(number, value, False, held)
        entry.mark = mark
        if has_state:
            entry.state = self._sender.state_of(entry)
        return self._table.add(entry, is_copy=has_state or held is not None)

    def _stand_in_class(self, term: Any) -> Any:
        _require(term[0] == "#")
        kind = self._entry(term[1]).value
        _require(is_class(kind) and is_stand_in(kind))
        return kind

    def _instance(self, named_kind: Any, way: str, seed: Any) -> tuple[Any, Contents | None]:
        if (node := self._node_classes.get((named_kind, way))) is not None:
            return object.__new__(node), self._contents[node, way]
        if way == "copy":
            kind = self._object(named_kind)
            _require(kind in classes.MUTABLE_BASES or sending.is_shared_whole(self._side, kind))
        else:
            kind = self._stand_in_class(named_kind)
            _require(way == "reference" or not self._side.is_test)
        if (kind, way) not in self._contents:
            self._contents[kind, way] = sending.contents_of(self._side, kind, way)
        if (base := base_among(kind, classes.IMMUTABLE_BASES)) is not None:
            _require(type(seed) is base)
            return base.__new__(kind, seed), self._contents[kind, way]
        base = base_among(kind, classes.MUTABLE_BASES) or next(
            each
            for each in kind.__mro__
            if each is object or each is SimpleNamespace or classes.is_time_zone_base(each)
        )
        value = base.__new__(kind)
        if base is object:
            self._node_classes[named_kind, way] = kind
        if base is deque:
            deque.__init__(value, (), seed)
        return value, self._contents[kind, way]

    def _class(
        self, names: Any, doc: Any, origin: Any, named_bases: Any, members: Any, has_own_check: Any
    ) -> type:
        side = self._side
        _require(all(type(each) is str for each in (*names, *members, *(origin or ()), doc or "")))
        _require(origin is None or (type(origin) is tuple and len(origin) == 2))
        bases = []
        for term in named_bases:
            base = self._object(term)
            _require(is_class(base) and (is_stand_in(base) or sending.can_be_real_base(side, base)))
            bases.append(base)
        if origin is not None and any(issubclass(base, BaseException) for base in bases):
            real = side.real(origin)
            if type(real) is type and issubclass(real, BaseException):
                bases = [real]
        return make_class(side, names, doc, origin, tuple(bases), members, bool(has_own_check))

    def _error(self, named_kind: Any, arguments: Any, fields: Any, cause: Any) -> BaseException:
        kind = self._object(named_kind)
        _require(
            is_class(kind) and (is_stand_in(kind) or sending.can_be_real_base(self._side, kind))
        )
        base: Any = next(filter(classes.is_built_in_error, kind.__mro__))
        is_group = base.__name__.endswith("ExceptionGroup")
        error: BaseException = base.__new__(kind, *(arguments if is_group else ()))
        put = BaseException.__setattr__
        put(error, "args", arguments)
        if cause is not None:
            put(error, "__cause__", cause)
        for name, value in () if is_group else fields:
            _require(type(name) is str and name[:1] != "_")
            self._side.check_attribute(error, name, value)
            if not isinstance(vars(kind).get(name), property):
                put(error, name, value)
        return error
