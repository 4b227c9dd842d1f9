"""Ranges, the containers of `collections`, and subclasses of the built-in types."""

import builtins
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from functools import lru_cache
from numbers import Number
from types import MappingProxyType, SimpleNamespace
from typing import Any

from stepbox._values.formats import (
    NONE,
    Format,
    Reduced,
    all_are,
    check_attribute_names,
    named,
    require,
)

_FACTORIES: dict[str, Any] = {
    kind.__name__: kind for kind in (int, float, str, bool, list, dict, set, tuple, Counter, deque)
}
_FROZENDICT: Any = getattr(builtins, "frozendict", dict)  # Since Python 3.15.
_MOST_FIELDS = 2000
_MOST_RANGE_BITS = 4096  # Making a range divides its bounds, which is quadratic.

# Not int(value) and so on, which would call the subclass's own methods.
_AS_BASE: dict[type, Any] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    complex: complex,
    bytes: lambda value: bytes(memoryview(value)),
    bytearray: memoryview,
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    dict: lambda value: dict(value.items()),
    MappingProxyType: dict,
}


class _TupleType:
    """A named tuple's class. There is one of these for each, so that a value sends it once."""

    def __init__(self, name: str, fields: tuple[str, ...]) -> None:
        self.name = name
        self.fields = fields


_tuple_type = lru_cache(256)(_TupleType)


def reduce(value: Any, room: int) -> Reduced:
    kind = type(value)
    if kind is range:
        return named("builtins.range", value.start, value.stop, value.step)
    if kind is slice:
        return named("builtins.slice", value.start, value.stop, value.step)
    if kind is SimpleNamespace:
        return named("builtins.namespace", vars(value))
    if kind is _TupleType:
        return named("collections.namedtuple", value.name, list(value.fields))
    if isinstance(value, list | tuple | set | frozenset | dict | deque) and 8 * len(value) > room:
        return None
    if isinstance(value, tuple):
        # A struct sequence, such as time.struct_time, has only the second.
        fields = getattr(kind, "_fields", None) or getattr(kind, "__match_args__", None)
        if isinstance(fields, tuple) and len(fields) == len(value) <= _MOST_FIELDS:
            return named("collections.tuple", _tuple_type(kind.__name__, fields), list(value))
    if isinstance(value, deque):
        return named("collections.deque", list(value), value.maxlen)
    if isinstance(value, Counter) and _are_counts(value):
        return named("collections.Counter", dict(value))
    if isinstance(value, OrderedDict):
        return named("collections.OrderedDict", dict(value.items()))
    if isinstance(value, defaultdict):
        names = (name for name, factory in _FACTORIES.items() if factory is value.default_factory)
        return named("collections.defaultdict", next(names, None), dict(value))
    if isinstance(value, _FROZENDICT) and _FROZENDICT is not dict:
        return named("builtins.frozendict", dict(value.items()))
    for base in kind.__mro__:
        if base in _AS_BASE:
            return None, _AS_BASE[base](value)
    return NotImplemented  # type: ignore[no-any-return]


def _range(*bounds: int) -> range:
    require(max(map(int.bit_length, bounds)) <= _MOST_RANGE_BITS, "its bounds are too large")
    return range(*bounds)


def _namespace(fields: dict[str, Any]) -> SimpleNamespace:
    check_attribute_names(fields)
    return SimpleNamespace(**fields)


@lru_cache(256)
def _make_tuple_class(name: str, fields: tuple[str, ...]) -> type:
    kind = namedtuple("Row", fields, rename=True, module="__main__")  # type: ignore[misc]
    kind.__name__ = kind.__qualname__ = name
    return kind


def _tuple_class(name: str, fields: list[str]) -> type:
    require(len(fields) <= _MOST_FIELDS and all_are(str, fields), "its fields are not names")
    require(max(map(len, [name, *fields])) <= 1000, "a name is too long")
    return _make_tuple_class(name, tuple(fields))


def _tuple(kind: Any, items: list[Any]) -> Any:
    require(kind.__bases__ == (tuple,) and kind.__module__ == "__main__", "it has no fields")
    require(len(items) == len(kind._fields), "its items do not match its fields")
    return tuple.__new__(kind, items)


def _are_counts(items: dict[Any, Any]) -> bool:
    """Printing a Counter compares its counts, and comparing two arrays can take any memory."""
    return all(issubclass(kind, Number) for kind in set(map(type, items.values())))


def _counter(items: dict[Any, Any]) -> Counter[Any]:
    require(_are_counts(items), "its counts are not numbers")
    return Counter(items)


def _deque(items: list[Any], maxlen: int | None) -> deque[Any]:
    require(maxlen is None or len(items) <= maxlen, "it is longer than its maxlen")
    return deque(items, maxlen)


def _defaultdict(factory: str | None, items: dict[Any, Any]) -> defaultdict[Any, Any]:
    return defaultdict(None if factory is None else _FACTORIES[factory], items)


FORMATS = {
    "builtins.range": Format(_range, int, int, int),
    "builtins.slice": Format(slice, object, object, object),
    "builtins.namespace": Format(_namespace, dict),
    "builtins.frozendict": Format(_FROZENDICT, dict),
    "collections.namedtuple": Format(
        _tuple_class, str, list, weight=lambda name, fields: 16_000 + 1000 * len(fields)
    ),
    "collections.tuple": Format(_tuple, type, list),
    "collections.deque": Format(_deque, list, (int, NONE), weight=600),
    "collections.Counter": Format(_counter, dict),
    "collections.OrderedDict": Format(OrderedDict, dict, weight=lambda items: 56 * len(items)),
    "collections.defaultdict": Format(_defaultdict, (str, NONE), dict),
}
