"""What the solution may do to an object that the test has handed over.

It may run the test's own code, use mocks, streams and iterators, and call what it was given to
call. It gets no private attribute, and cannot run a library's other methods here.
"""

from __future__ import annotations

import sys
import types
from _io import BytesIO, StringIO, _IOBase
from collections import UserDict, UserList
from collections.abc import MappingView
from functools import partial
from typing import Any

from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.classes import defining_class, is_class, is_dunder
from stepbox._guest.judging.crossing.operations import OPERATIONS
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.judging.crossing.stand_ins import SPECIAL_METHODS

_FILE_WRAPPER = ("tempfile", "_TemporaryFileWrapper")
# Their public methods only move data.
_USABLE_CLASSES = (
    ("tempfile", "SpooledTemporaryFile"),
    ("tempfile", "TemporaryDirectory"),
    ("random", "Random"),
    ("numpy.random", "RandomState"),
    ("numpy.random", "Generator"),
    ("queue", "Queue"),
    ("threading", "Event"),
    ("_thread", "LockType"),
    ("_thread", "RLock"),
    ("re", "Match"),
)
# Their classes add nothing that reaches beyond the instance, as `str.format` does.
_HARMLESS_MODULES = ("abc", "typing", "enum", "collections.abc")
_ROUTINES = (
    *(types.FunctionType, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
    partial,
)
_CLOSED = (
    *(types.FrameType, types.CodeType, types.TracebackType, types.CellType, types.ModuleType),
    AssertionError,  # It tells what was expected.
)
_ITERATOR_METHODS = (
    *("send", "throw", "close", "asend", "athrow", "aclose", "__iter__", "__next__", "__aiter__"),
    *("__anext__", "__len__", "__contains__", "__reversed__", "__enter__", "__exit__"),
)
# After the target. With one more, `deepcopy` would list all that it meets in the solution's memo.
_OPERAND_COUNTS = {
    "call": 2,
    "special": 2,
    "setattr": 2,
    "getattr": 1,
    "delattr": 1,
    "isinstance": 1,
}
_OPERAND_COUNTS |= {"dir": 0, "await": 0, "copy": 0, "deepcopy": 0}
_PRINTING = ("__repr__", "__str__", "__format__")
_NAMED_TUPLE_MEMBERS = ("_fields", "_asdict", "_replace", "_make")
_CODE_FIELDS = ("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_name")
_VARIADIC_FLAGS = (4, 8)
# Whatever their functions are given, they only compute or wait.
_SPIED_PACKAGES = ("datetime", "math", "time")
_MISSING = object()


def _is_a(kind: type, origin: classes.Origin) -> bool:
    base = classes.find(origin)
    return is_class(base) and type.__subclasscheck__(base, kind)


def _is_mock(value: object) -> bool:
    return _is_a(type(value), ("unittest.mock", "NonCallableMock"))


def _is_usable(value: object) -> bool:
    kind = type(value)
    if _is_a(kind, _FILE_WRAPPER):  # It has the attributes of whatever it wraps.
        return (file := vars(value).get("file")) is None or _is_usable(file)
    return issubclass(kind, _IOBase) or any(_is_a(kind, each) for each in _USABLE_CLASSES)


def _is_iterator(value: object) -> bool:
    kind = type(value)
    is_view = kind.__module__ == "builtins" and issubclass(kind, MappingView)
    return is_view or any(defining_class(kind, each) for each in ("__next__", "__anext__"))


def _is_closed(value: object) -> bool:
    kind: Any = value if is_class(value) else type(value)
    return (
        issubclass(kind, _CLOSED)
        or _is_a(kind, ("unittest.case", "TestCase"))
        or (classes.package_of(kind) in ("stepbox", "_pytest") and not issubclass(kind, _IOBase))
    )


class Exposure:
    def __init__(self, side: Side, own_modules: set[str]) -> None:
        self._side, self._own_modules = side, own_modules
        # The objects to which the solution itself has added a private attribute, by id and name.
        self._added: dict[tuple[int, str], object] = {}
        self._ways: dict[type, str] = {}

    def _is_own_class(self, kind: type) -> bool:
        return kind.__module__ in self._own_modules

    def _is_own(self, value: Any) -> bool:
        """An instance of the test's own class, or such a class."""
        return self._is_own_class(value if is_class(value) else type(value))

    def is_hidden(self, value: Any) -> bool:
        kind = type(value)
        if kind is dict:
            return "__builtins__" in value or value is sys.modules
        if issubclass(kind, types.ModuleType):
            return vars(value).get("__name__") in self._own_modules
        if issubclass(kind, _ROUTINES):
            is_bound = kind is types.MethodType or issubclass(kind, partial)
            return (is_bound or classes.origin_of(value) is None) or self._is_defined_here(value)
        return (
            self._is_own(value)
            or _is_closed(value)
            or _is_mock(value)
            or _is_usable(value)
            or _is_iterator(value)
            or (callable(value) and self._is_defined_here(value))
        )

    def _is_defined_here(self, function: object) -> bool:
        return getattr(function, "__module__", None) in self._own_modules

    def way_to_send(self, value: object) -> str:
        kind = type(value)
        if not self._is_own_class(kind):
            return "reference" if self.is_hidden(value) else "pickle"
        if kind not in self._ways:
            self._ways[kind] = "attributes" if self._has_plain_attributes(kind) else "reference"
        return self._ways[kind]

    def _has_plain_attributes(self, kind: type) -> bool:
        """Whether to read or set an attribute in the instance's dictionary runs no code."""
        return all(
            (self._is_own_class(base) or base.__module__ in ("abc", "typing"))
            and not any(
                name in ("__setattr__", "__delattr__", "__getattribute__")
                or (not is_dunder(name) and defining_class(type(member), "__set__"))
                for name, member in vars(base).items()
            )
            for base in kind.__mro__[:-1]
        )

    def perform(self, operation: str, target: Any, *operands: Any) -> object:
        # A subclass of str could equal one operation when checked, and another when run.
        if type(operation) is not str or _OPERAND_COUNTS.get(operation) != len(operands):
            self._side.refuse("the solution's request is malformed")
        entry = self._side.table.by_id.get(id(target))
        if entry is None or not entry.is_lent or entry.mark == "pickle":
            self._side.refuse("the solution asked for an object that the test had not handed over")
        name = operands[0] if operation in ("getattr", "setattr", "delattr", "special") else ""
        if type(name) is not str:
            raise TypeError("an attribute's name must be a string")
        if issubclass(type(target), _ROUTINES) and name:
            answer = _about_routine(operation, target, name)
            if answer is not _MISSING:
                return answer
        if operation == "dir" and not _is_closed(target):
            return [each for each in dir(target) if each[:1] != "_"]
        if operation == "isinstance" and self._is_own(operands[0]):
            return isinstance(target, operands[0])
        if operation == "getattr" and not _is_closed(target) and not _may_have(target, name):
            raise AttributeError(f"'{type(target).__name__}' object has no attribute {name!r}")
        if not self._allows(operation, target, name, operands[1:]):
            kind = (target if is_class(target) else type(target)).__name__
            use = {"call": "called", "getattr": f"read {name} of", "special": f"used {name} of"}
            self._side.refuse(
                f"the solution {use.get(operation, f'used {operation} {name}'.strip() + ' on')} "
                f"the test's {kind}, which isolation does not allow"
            )
        result = OPERATIONS[operation](target, *operands)
        if operation == "getattr" and name in ("throw", "athrow") and _is_iterator(target):
            return result if self._is_own(target) else partial(self._throw, result)
        if operation == "getattr" and not self._is_own(target) and _is_usable(target):
            is_method = getattr(result, "__self__", None) is target or hasattr(
                result, "__wrapped__"
            )
            if not (is_method or type(result) in classes.SCALARS or _is_usable(result)):
                self._side.refuse(f"the solution read {name} of the test's {type(target).__name__}")
        return result

    def _throw(self, throw: Any, kind: object, value: object = None, trace: None = None) -> object:
        """Given arguments, it would build any library's exception from them, in this process."""
        is_built_in = type(kind) is type and classes.is_built_in_error(kind)
        if not (value is None or is_built_in or type(value) is kind):
            self._side.refuse("the solution had the test's generator build an exception")
        return throw(kind) if value is None else throw(kind, value)

    def _allows(self, operation: str, target: Any, name: str, values: tuple[Any, ...]) -> bool:
        if _is_closed(target):
            return False
        if operation == "call":
            return self._is_own(target) or not (
                is_class(target) or _would_log_frames(target, values)
            )
        if operation in ("await", "copy", "deepcopy"):
            return True
        if operation == "special":
            return name in SPECIAL_METHODS and self._allows_special(target, name)
        if operation not in ("getattr", "setattr", "delattr"):
            return False
        if _is_mock(target):
            is_allowed = _allows_on_mock(operation, target, name, values)
            return is_allowed and (operation != "getattr" or self._allows_on_spy(target, name))
        if name[:1] == "_":
            return self._allows_private(operation, target, name)
        kind = target if is_class(target) else type(target)
        owner = defining_class(kind, name) or defining_class(type(target), name)
        if operation != "getattr":
            if values:
                self._side.check_attribute(target, name, values[0])
            return self._is_own(target) and not is_class(target) and self._is_harmless(owner)
        if _is_usable(target) or (_is_iterator(target) and name in _ITERATOR_METHODS):
            if name == "fileno" and not issubclass(kind, StringIO | BytesIO):
                self._side.doubt("a file's descriptor means nothing in the other process")
                raise AttributeError("the test's file has no descriptor in this process")
            return True
        if owner is None and name not in getattr(target, "__dict__", ()):
            owner = defining_class(type(target), "__getattr__")
        is_open = self._is_own(target) or issubclass(type(target), BaseException)
        return is_open and self._is_harmless(owner)

    def _allows_on_spy(self, mock: object, name: str) -> bool:
        """The child of a mock that wraps an object calls that object's attribute, here."""
        state = vars(mock)
        real = state.get("_mock_wraps")
        if real is None or name in state or name in state["_mock_children"]:
            return True
        if is_dunder(name) and state["_mock_methods"] is None:  # With no spec, it has none.
            return True
        if issubclass(type(real), types.ModuleType):
            is_module = issubclass(type(vars(real).get(name)), types.ModuleType)
            return real.__name__ in _SPIED_PACKAGES and name[:1] != "_" and not is_module
        kind = real if is_class(real) else type(real)
        if type(real) in classes.MUTABLE_BASES or classes.package_of(kind) in _SPIED_PACKAGES:
            return name[:1] != "_"
        return classes.is_stand_in(real) or self._allows("getattr", real, name, ())

    def _is_harmless(self, owner: type | None) -> bool:
        """`owner` is the class that defines an attribute, and None for an instance's own."""
        if owner is None or owner is object or self._is_own_class(owner):
            return True
        return owner.__module__ in _HARMLESS_MODULES or owner in (UserDict, UserList)

    def _allows_special(self, target: object, name: str) -> bool:
        if issubclass(type(target), BaseException):
            return name in ("__str__", "__repr__", "__eq__", "__hash__")
        fields = getattr(type(target), "__dataclass_fields__", ())
        if name in _PRINTING and any(each[:1] == "_" for each in fields):
            return False
        if name in ("__eq__", "__ne__", "__hash__") or _is_mock(target) or _is_usable(target):
            return True
        if _is_iterator(target) and name in _ITERATOR_METHODS:
            return True
        return self._is_own(target) and self._is_harmless(defining_class(type(target), name))

    def _allows_private(self, operation: str, target: object, name: str) -> bool:
        if is_dunder(name) or not self._is_own(target):
            return operation == "getattr" and name in ("__name__", "__qualname__")
        if operation == "setattr" and not is_class(target) and not _may_have(target, name):
            self._added[id(target), name] = target
        kind = target if isinstance(target, type) else type(target)
        is_for_tuples = issubclass(kind, tuple) and name in _NAMED_TUPLE_MEMBERS
        return (id(target), name) in self._added or (operation == "getattr" and is_for_tuples)


def _would_log_frames(target: object, values: tuple[Any, ...]) -> bool:
    """A logger would write the test's source where the solution can read it."""
    while isinstance(target, partial):
        target = target.func
    if _is_mock(target) or getattr(target, "__module__", None) != "logging":
        return False
    keywords = values[0]
    is_plain = type(keywords) in (dict, tuple)
    return not is_plain or any(
        type(name) is not str or name in ("stack_info", "exc_info") for name in dict(keywords)
    )


def _may_have(target: object, name: str) -> bool:
    """Libraries probe for private names. That one is missing is no secret."""
    kind = type(target)
    return (
        bool(defining_class(kind, name) or defining_class(kind, "__getattr__"))
        or name in getattr(target, "__dict__", ())
        or (isinstance(target, type) and defining_class(target, name) is not None)
        or (kind is types.MethodType and hasattr(target, name))
    )


def _allows_on_mock(operation: str, mock: object, name: str, values: tuple[Any, ...]) -> bool:
    """The solution may use what the mock imitates, and not what it has recorded."""
    is_inherited = any(name in vars(base) for base in type(mock).__mro__[1:])
    is_state = name == "method_calls" or name.startswith(("_mock_", "_spec_"))
    if is_inherited or is_state or (name[:1] == "_" and name in vars(mock) and name != "__name__"):
        return False
    # An object in place of a child mock could answer the test's questions about its calls.
    is_data = all(classes.has_only_own_attributes(type(each)) for each in values)
    return operation == "getattr" or (is_data and not is_dunder(name))


def _about_routine(operation: str, routine: Any, name: str) -> object:
    """The shape of a function's parameters, with none of its constants or bound arguments."""
    if operation == "special" and name in ("__repr__", "__str__"):
        return f"<function {getattr(routine, '__qualname__', 'of the test')}>"
    if operation != "getattr":
        return _MISSING
    if name in ("__name__", "__qualname__", "__doc__", "__module__"):
        return getattr(routine, name)
    if name == "__wrapped__":
        raise AttributeError(name)
    if type(routine) is not types.FunctionType:
        return _MISSING
    if name == "__code__":
        code = routine.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        count += len([flag for flag in _VARIADIC_FLAGS if code.co_flags & flag])
        fields = {field: getattr(code, field) for field in _CODE_FIELDS}
        return types.SimpleNamespace(**fields, co_varnames=code.co_varnames[:count])
    return {
        "__annotations__": {},
        "__globals__": {},
        "__defaults__": routine.__defaults__ and (...,) * len(routine.__defaults__),
        "__kwdefaults__": routine.__kwdefaults__ and dict.fromkeys(routine.__kwdefaults__, ...),
    }.get(name, _MISSING)
