"""The classes that both processes have, and how they name them to each other."""

from __future__ import annotations

import _collections_abc
import builtins
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

# A module's name, and a qualified name in it.
Origin = tuple[str, str]

SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes))
IMMUTABLE_BASES: tuple[type, ...] = (int, float, complex, str, bytes, tuple, frozenset)
MUTABLE_BASES: tuple[type, ...] = (
    *(OrderedDict, defaultdict, Counter, dict, list, set, deque, bytearray),
)
CONTAINERS = frozenset((*IMMUTABLE_BASES, *MUTABLE_BASES))
_BUILT_IN_DATA = frozenset((*SCALARS, *CONTAINERS, range, slice, object, types.SimpleNamespace))
# By package, the classes that stepbox._values copies.
VALUE_BASES = {
    "numpy": ("generic", "ndarray", "dtype"),
    "pandas": ("NDFrame", "Index", "Timestamp", "Timedelta", "Period", "Interval", "Categorical"),
    "datetime": ("date", "time", "timedelta", "timezone"),
    "zoneinfo": ("ZoneInfo",),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "uuid": ("UUID",),
    "pathlib": ("PurePath",),
    "ipaddress": ("_IPAddressBase",),
}
# Such as the class of functions, which says that it is in `builtins` and is not.
_UNLISTED = {
    kind: (module.__name__, name)
    for module in (_collections_abc, types)
    for name, kind in reversed(vars(module).items())
    if type(kind) is type and kind.__module__ == "builtins" and not hasattr(builtins, kind.__name__)
}
_SENTINEL = vars(builtins).get("sentinel")  # Since Python 3.15.
_CODE_MODULES = ("__main__", "solution")
# Their classes have powers over a test, such as to skip it.
_RUNNERS = ("unittest", "pytest", "_pytest", "bdb", "stepbox")


class StandInType(type):
    """The metaclass of whatever stands in for an object of the other process."""


def is_stand_in(value: object) -> bool:
    return issubclass(type(type(value)), StandInType) or issubclass(type(value), StandInType)


def is_class(value: object) -> bool:
    """Unlike `isinstance`, this asks the object nothing."""
    return issubclass(type(value), type)


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_data_class(kind: type) -> bool:
    """Whether its instances are copied. To call such a class with any arguments does no harm."""
    if is_stand_in(kind):
        return False
    package = package_of(kind)
    names = VALUE_BASES.get(package, ())
    return kind in _BUILT_IN_DATA or any(
        base.__name__ in names and package_of(base) == package for base in kind.__mro__
    )


def has_only_own_attributes(kind: type) -> bool:
    """Whether it is data that cannot pose as another object. A Series has its labels too."""
    is_open = kind is types.SimpleNamespace or defining_class(kind, "__getattr__") is not None
    return is_data_class(kind) and not is_open


def is_built_in_error(kind: type) -> bool:
    return issubclass(kind, BaseException) and vars(builtins).get(kind.__name__) is kind


def is_time_zone_base(kind: type) -> bool:
    return not is_stand_in(kind) and (kind.__module__, kind.__name__) == ("datetime", "tzinfo")


def base_among(kind: type, bases: tuple[type, ...]) -> Any:
    return next((base for base in bases if type.__subclasscheck__(base, kind)), None)


def find(origin: Origin) -> Any:
    """What is loaded under that name, or None. No code of a library runs."""
    found: Any = sys.modules.get(origin[0])
    for name in filter(None, origin[1].split(".")):
        can_hold = issubclass(type(found), type | types.ModuleType)
        found = vars(found).get(name) if can_hold else None
    return found


def find_class(origin: Origin) -> Any:
    """A library's class by its own name. A variable that holds a class may be the test's secret."""
    found = find(origin)
    if not is_class(found) or is_stand_in(found) or origin_of(found) != origin:
        return None
    return None if any(package_of(base) in _RUNNERS for base in found.__mro__) else found


def marker_origin(value: object) -> Origin | None:
    """The name of a library's constant that has nothing but its identity, such as a `MISSING`."""
    if (module := _marker_module(value)) is None:
        return None
    names = (name for name, each in vars(sys.modules[module]).items() if each is value)
    return next(((module, name) for name in names), None)


def _marker_module(value: object) -> str | None:
    kind = type(value)
    if kind is _SENTINEL:
        module = value.__module__
        is_loaded = type(module) is str and sys.modules.get(module) is not None
        is_library = is_loaded and module.partition(".")[0] not in (*_CODE_MODULES, *_RUNNERS)
        return module if is_library else None
    methods = {name for name, member in vars(kind).items() if callable(member)}
    is_plain = kind.__bases__ == (object,) and methods <= {"__init__", "__repr__"}
    if not is_plain or (origin := origin_of(kind)) is None or find_class(origin) is None:
        return None
    return origin[0]


def load(origin: Origin) -> Any:
    __import__(origin[0])
    return find(origin)


def origin_of(value: Any) -> Origin | None:
    """The name of a library's module, class or function, by which another process finds its own."""
    kind = type(value)
    name: object
    if kind is type and value in _UNLISTED:
        return _UNLISTED[value]
    if issubclass(kind, types.ModuleType):
        module, name = vars(value).get("__name__"), ""
    else:
        owner = getattr(value, "__objclass__", value)
        module, name = getattr(owner, "__module__", None), getattr(value, "__qualname__", None)
    if type(module) is not str or type(name) is not str or module in _CODE_MODULES:
        return None
    if kind is types.FunctionType:  # A patch can bear the name of the function that it replaces.
        home = value.__globals__.get("__name__")
        if home in _CODE_MODULES or getattr(sys.modules.get(home), "__dict__", None) is not (
            value.__globals__
        ):
            return None
    return (module, name) if find((module, name)) is value else None


def special_method(value: object, name: str) -> Any:
    """Bound, and looked up as the interpreter does."""
    kind = type(value)
    for base in kind.__mro__:
        if name in vars(base):
            method = vars(base)[name]
            bind = getattr(type(method), "__get__", None)
            return method if bind is None else bind(method, value, kind)
    raise TypeError(f"'{kind.__name__}' object does not support {name}")


def defining_class(kind: type, name: str) -> type | None:
    return next((base for base in kind.__mro__ if name in vars(base)), None)


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def classes_defined_in(namespace: dict[str, Any]) -> dict[str, type]:
    """Right after a case's `setup`, these are the classes that both processes have defined."""
    module = namespace["__name__"]
    return {
        name: kind
        for name, kind in namespace.items()
        if is_class(kind) and kind.__module__ == module
    }
