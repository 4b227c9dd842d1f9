"""Classes whose instances pass on to the other process whatever is done to them.

A stand-in class has the names, the ancestors and the special methods of the real one. Where that
derives from a container, a number or an exception, so does the stand-in, which holds a copy.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from opcode import opmap
from types import MethodType
from typing import Any

from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.classes import Origin, is_dunder, is_stand_in
from stepbox._guest.judging.crossing.side import Side

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
OPERATORS = frozenset(f"__{how}{name}__" for name in _ARITHMETIC.split() for how in ("", "r", "i"))
COMPARISONS = frozenset(("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"))
_OTHERS = (
    "abs aenter aexit aiter anext array array_interface await bool bytes call ceil complex "
    "contains delete delitem enter exit float floor format fspath get getitem hash index "
    "instancecheck int invert iter len missing neg next pos repr reversed round set setitem str "
    "trunc"
)
SPECIAL_METHODS = OPERATORS | COMPARISONS | {f"__{name}__" for name in _OTHERS.split()}
# Under all other such names, libraries look for hooks, addresses and orders to skip a test.
_DESCRIPTIVE = (
    "annotations closure code dataclass_fields defaults func globals kwdefaults members name "
    "qualname self slots wrapped"
)
_PASSED_DUNDERS = frozenset(f"__{name}__" for name in _DESCRIPTIVE.split())
_LOADS_ATTRIBUTE = {opmap["LOAD_ATTR"], opmap.get("LOAD_METHOD")}
_FUNCTION = ("types", "FunctionType")
_ROUTINES = (_FUNCTION, ("types", "MethodType"), ("types", "BuiltinFunctionType"))


class StandInClass(classes.StandInType):
    _side_: Side
    _origin_: Origin | None

    def __new__(kind, name: str, bases: tuple[type, ...], *rest: Any, **options: Any) -> Any:
        base = next(each for each in bases if isinstance(each, StandInClass))
        base._side_.refuse(f"the class {name} derives from {base.__name__}, of the other process")

    def __call__(cls, /, *args: object, **kwargs: object) -> Any:
        return cls._side_.request("call", cls, args, tuple(kwargs.items()))

    def __getattr__(cls, name: str) -> Any:
        return _attribute(cls._side_, cls, name)

    def __setattr__(cls, name: str, value: object) -> None:
        cls._side_.request("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls._side_.request("delattr", cls, name)

    def __dir__(cls) -> Any:
        return cls._side_.request("dir", cls)

    def __eq__(cls, other: object) -> bool:
        is_namesake = classes.is_class(other) and getattr(other, "__name__", "") == cls.__name__
        return cls is other or (is_namesake and other is real_class(cls))

    def __hash__(cls) -> int:
        return id(cls) >> 4

    def __bool__(cls) -> bool:
        return True

    def __instancecheck__(cls, value: object) -> bool:
        if type.__instancecheck__(cls, value):
            return True
        if (real := real_class(cls)) is not None:
            return isinstance(value, real)
        is_abstract = vars(cls)["_has_own_check_"] and is_stand_in(value)
        return is_abstract and bool(cls._side_.request("isinstance", value, cls))

    def __subclasscheck__(cls, kind: type) -> bool:
        real = real_class(cls)
        return type.__subclasscheck__(cls, kind) or (real is not None and issubclass(kind, real))

    # An enum's class is a container.
    def __iter__(cls) -> Any:
        return cls._side_.apply_special(cls, "__iter__", ())

    def __len__(cls) -> Any:
        return cls._side_.apply_special(cls, "__len__", ())

    def __getitem__(cls, key: object) -> Any:
        return cls._side_.apply_special(cls, "__getitem__", (key,))


def real_class(kind: Any) -> Any:
    """This process's own class of a library that `kind` stands in for, if that is loaded."""
    real = None if kind._origin_ is None else classes.find_class(kind._origin_)
    data = filter(classes.is_data_class, () if real is None else real.__mro__)
    if not all(type.__subclasscheck__(each, kind) for each in data):
        # Assertions would take it for plain data, and hand it what they expect.
        kind._side_.refuse(f"a {kind.__name__} is a kind of data that cannot be copied")
    return real


def make_class(
    side: Side,
    names: tuple[str, str, str],
    doc: str | None,
    origin: Origin | None,
    bases: tuple[type, ...],
    members: dict[str, bool],
    has_own_check: bool,
) -> type:
    """`members` says of each that the real class defines whether it is other than None."""
    module, name, qualified_name = names
    space: dict[str, Any] = {"__module__": module, "__qualname__": qualified_name, "__doc__": doc}
    space |= {"_side_": side, "_origin_": origin, "_has_own_check_": has_own_check}
    space |= _shared_members(side)
    for member, is_defined in members.items():
        if member in SPECIAL_METHODS:
            member = "__array__" if member == "__array_interface__" else member
            space[member] = _special_method(side, member) if is_defined else None
        elif member[:1] != "_":
            space[member] = _forwarded_attribute(side, member)
    if any(issubclass(base, BaseException) for base in bases):
        space |= {each: _special_method(side, each) for each in ("__str__", "__repr__")}
    if origin == _FUNCTION:
        space["__get__"] = lambda self, owner, kind=None: (
            self if owner is None else MethodType(self, owner)
        )
    if origin in _ROUTINES:
        space |= {each: _forwarded_attribute(side, each) for each in ("__doc__", "__module__")}
    if origin is not None and bases == (object,) and "__eq__" not in space:
        space |= {"__eq__": _is_identical, "__hash__": space.get("__hash__", object.__hash__)}
    return type.__new__(StandInClass, name, bases, space)


def _is_identical(self: Any, other: object) -> Any:
    kind = type(self)
    if type(other) is real_class(kind):  # It may be a constant, of which each process has its own.
        kind._side_.doubt(f"a {kind.__name__} was compared with one of the other process")
    return self is other or NotImplemented


def _attribute(side: Side, target: object, name: str) -> Any:
    if is_dunder(name) and name not in _PASSED_DUNDERS:
        raise AttributeError(name)
    return side.request("getattr", target, name)


def _forwarded_attribute(side: Side, name: str) -> property:
    return property(lambda self: side.request("getattr", self, name))


def _special_method(side: Side, name: str) -> Callable[..., Any]:
    def call(self: object, /, *args: object, **kwargs: object) -> Any:
        return side.request("call", self, args, tuple(kwargs.items()))

    def as_array(self: object, dtype: object = None, copy: object = None) -> Any:
        return sys.modules["numpy"].asarray(side.apply_special(self, name, ()), dtype)

    def wait(self: object) -> Generator[None, None, Any]:
        yield from ()
        return side.request("await", self)

    def method(self: object, *arguments: object) -> Any:
        return side.apply_special(self, name, arguments)

    return {"__call__": call, "__array__": as_array, "__await__": wait}.get(name, method)  # type: ignore[return-value]


def _claimed_class(self: Any) -> type:
    """`isinstance` learns of a library's class. Code that asks outright could call the answer."""
    kind = type(self)
    frame = sys._getframe(1)
    if frame.f_code.co_code[frame.f_lasti] in _LOADS_ATTRIBUTE:
        return kind
    for base in filter(is_stand_in, kind.__mro__):
        if (real := real_class(base)) is not None and real is not object:
            return real  # type: ignore[no-any-return]
    return kind


def _shared_members(side: Side) -> dict[str, Any]:
    def has_copied_attributes(self: object) -> bool:
        entry = side.table.by_id.get(id(self))
        return entry is not None and entry.mark == "attributes"

    def set_attribute(self: object, name: str, value: object) -> None:
        is_copied = name[:1] != "_" and has_copied_attributes(self)
        if is_copied or is_dunder(name):
            object.__setattr__(self, name, value)
        else:
            side.request("setattr", self, name, value)

    def delete_attribute(self: object, name: str) -> None:
        if name[:1] != "_" and has_copied_attributes(self):
            object.__delattr__(self, name)
        else:
            side.request("delattr", self, name)

    def refuse_pickling(self: object, protocol: object) -> None:
        side.refuse(f"a {type(self).__name__} of the other process was pickled")

    members = {
        "__getattr__": lambda self, name: _attribute(side, self, name),
        "__setattr__": set_attribute,
        "__delattr__": delete_attribute,
        "__dir__": lambda self: side.request("dir", self),
        "__class__": property(_claimed_class),
        "__copy__": lambda self: side.request("copy", self),
        "__deepcopy__": lambda self, memo: side.request("deepcopy", self),
        "__reduce_ex__": refuse_pickling,
    }
    # A stand-in in the solution's process has the public attributes in a dictionary of its own.
    return members | ({"__dict__": _forwarded_attribute(side, "__dict__")} if side.is_test else {})
