"""What a saved pickle calls. Files name these functions, so their names and arguments must last."""

from __future__ import annotations

import builtins
import os
import sys
import types
from _abc import _abc_init  # type: ignore[import-not-found, unused-ignore]
from abc import ABCMeta
from collections.abc import Callable
from typing import Any

from stepbox import _worker
from stepbox._guest import startup
from stepbox._guest.tools import registry

Source = tuple[Any, str, int, int, int]

namespace: dict[str, Any] = vars(sys.modules["__main__"])
built_ins = vars(builtins)

_FILE_INPUT = 257
_HEAP_TYPE = 1 << 9
FIELD_TYPES = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Progress:
    """Of the load that is under way."""

    def __init__(self, has_same_bytecode: bool = True) -> None:
        self.has_same_bytecode = has_same_bytecode
        self.compiled: dict[Source, dict[tuple[str, int], list[types.CodeType]]] = {}
        self.arrays: dict[int, object] = {}
        """By the number of the buffer that each was received from."""
        self.groups: dict[int, Any] = {}
        """What pandas keeps for each group of objects that share data."""
        self.last_actions: list[Callable[[], object]] = []

    def finish(self) -> None:
        for action in self.last_actions:
            action()


progress = Progress()


def module(name: str) -> types.ModuleType:
    """As the code's own import would, so that Policy.imports holds."""
    statement = _worker.compile_own("__import__(name)", "<string>", _FILE_INPUT, 0, -1)[0]
    exec(statement, {"name": name})
    return sys.modules[name]


def module_globals(name: str) -> dict[str, Any]:
    __import__(name)
    return vars(sys.modules[name])


def module_member(name: str, attribute: str) -> object:
    return module_globals(name)[attribute]


def named_nan(name: str) -> object:
    """Any NaN will do where that module is missing, since nothing can then be compared with it."""
    try:
        return module_member(name, "nan")
    except ImportError:
        return float("nan")


def workspace_path(path: str) -> str:
    return os.path.join(startup.workspace, path)


def tool(name: str) -> object:
    if name == "final_answer":
        return built_ins[name]
    if not registry.is_tool(name):
        raise LookupError(f"this session has no tool {name}")
    return registry.installed(name)


def by_name_and_line(root: types.CodeType) -> dict[tuple[str, int], list[types.CodeType]]:
    """Depth first: that order is the same whether or not Python inlines comprehensions."""
    found: dict[tuple[str, int], list[types.CodeType]] = {}
    waiting = [root]
    while waiting:
        code = waiting.pop()
        found.setdefault((code.co_name, code.co_firstlineno), []).append(code)
        waiting += [each for each in reversed(code.co_consts) if type(each) is types.CodeType]
    return found


def own_code(source: Source, name: str, line: int, position: int, count: int) -> types.CodeType:
    if source not in progress.compiled:
        progress.compiled[source] = by_name_and_line(_worker.compile_own(*source)[0])
    found = progress.compiled[source].get((name, line), [])
    if len(found) != count:
        raise LookupError(f"this Python compiles line {line} of {source[1]} in another way")
    return found[position]


def bytecode(name: str, data: bytes) -> object:
    import marshal

    if not progress.has_same_bytecode:
        raise LookupError(f"the function {name} has no source, and another Python compiled it")
    return marshal.loads(data)


def cell() -> types.CellType:
    return types.CellType()


def fill_cell(target: types.CellType, contents: tuple[object]) -> None:
    target.cell_contents = contents[0]


def function(code: types.CodeType, scope: dict[str, Any], cells: dict[str, Any]) -> object:
    closure = tuple(cells[name] for name in code.co_freevars)
    return types.FunctionType(code, scope, closure=closure or None)


def fill_function(target: object, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, others = state
    for name, value in attributes.items():
        setattr(target, name, value)
    vars(target).update(others)


def cached_function(wrapped: Callable[..., Any], parameters: dict[str, Any]) -> object:
    from functools import lru_cache

    return lru_cache(**parameters)(wrapped)


def exception(kind: Any, arguments: tuple[object, ...]) -> object:
    """Only files of the first release call this."""
    error = kind.__new__(kind)
    error.args = arguments
    return error


def array_view(
    base: Any, shape: tuple[int, ...], dtype: object, offset: int, strides: tuple[int, ...]
) -> object:
    """Only files of the first release call this."""
    return type(base)(shape, dtype, base.ravel("K"), offset, strides)


def is_heap_type(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)


def built_in_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if not is_heap_type(base))


def bare_instance(kind: Any, arguments: tuple[object, ...]) -> object:
    """With no constructor run but the one that allocates it."""
    maker = kind
    while type(vars(maker).get("__new__")) is not types.BuiltinFunctionType:
        maker = maker.__base__
    return maker.__new__(kind, *arguments)


def primed_instance(
    kind: Any, arguments: tuple[object, ...], fields: dict[str, Any], attributes: dict[str, Any]
) -> object:
    fill_instance(made := bare_instance(kind, arguments), (fields, attributes or None, None))
    return made


def fill_instance(target: Any, state: tuple[dict[str, Any], dict[str, Any] | None, Any]) -> None:
    """By the built-in means, since the class may have put methods and properties in their place."""
    fields, attributes, contents = state
    if attributes is not None:
        fields = fields | {"__dict__": attributes}
    for name, value in fields.items():
        found = (vars(base).get(name) for base in type(target).__mro__)
        if descriptor := next((each for each in found if type(each) in FIELD_TYPES), None):
            descriptor.__set__(target, value)
    if contents is not None:
        base, *parts = contents
        if issubclass(base, dict):
            for key, value in zip(*parts, strict=True):
                base.__setitem__(target, key, value)
        else:
            base.__init__(target, *parts)


def new_instance(kind: Any, arguments: tuple[object, ...], options: dict[str, object]) -> object:
    return kind.__new__(kind, *arguments, **options)


def with_set_tables(value: object, tables: list[tuple[object, bytes]]) -> object:
    if progress.has_same_bytecode:
        for items, table in tables:
            _worker.arrange_set(items, table)
    return value


def items_of(array: Any) -> Any:
    """All of a numpy array that is one block, as a flat view in the order of its memory."""
    ndarray = sys.modules["numpy"].ndarray
    return ndarray.view(array, ndarray).ravel("K")


def memory_view(
    owner: Any, offset: int, code: Any, shape: tuple[int, ...], step: int, is_read_only: bool
) -> object:
    is_array = isinstance(owner, getattr(sys.modules.get("numpy"), "ndarray", ()))
    whole = memoryview(items_of(owner).view("u1") if is_array else owner).cast("B")
    size, count = memoryview(bytes(16)).cast(code).itemsize, __import__("math").prod(shape)
    reach = (count - 1) * step * size
    span = whole[offset + min(reach, 0) : offset + max(reach, 0) + size * bool(count)]
    view = span.cast(code)[::step] if len(shape) == 1 else span.cast(code, shape)
    return view.toreadonly() if is_read_only else view


def logging_handler(kind: Any) -> object:
    handler = kind.__new__(kind)
    __import__("logging").Handler.__init__(handler)
    return handler


def plain_class(meta: type, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    """Without the metaclass's own code, whose work is among the members that follow."""
    kind: type = type.__new__(meta, name, bases, members)  # type: ignore[type-var, unused-ignore]
    if isinstance(kind, ABCMeta):
        _abc_init(kind)
    return kind


def tuple_class(name: str, fields: tuple[str, ...], defaults: tuple[object, ...] | None) -> type:
    from collections import namedtuple

    return namedtuple(name, fields, defaults=defaults, rename=True)


def enum_class(
    meta: Any, name: str, bases: tuple[type, ...], values: dict[str, tuple[object, object]]
) -> type:
    """Each member has its value, and the arguments that make its int, str or the like."""
    members = meta.__prepare__(name, bases)
    waiting = iter(values.values())

    def make_member(kind: Any, *_: object) -> object:
        value, arguments = next(waiting)
        member = kind._member_type_.__new__(kind, *arguments)  # type: ignore[misc, unused-ignore]
        member._value_ = value
        return member

    members["__new__"] = make_member
    members["__init__"] = lambda *_: None
    for member, (value, _) in values.items():
        members[member] = value
    kind: type = meta(name, bases, members)
    for temporary in ("__init__", "__new_member__"):
        type.__delattr__(kind, temporary)
    return kind


def hosts_class(name: str, make: Callable[..., type], arguments: tuple[object, ...]) -> type:
    """The class that this session's host has sent under that name, or else a copy."""
    sent = [kind for kind in registry.converter.received_classes() if kind.__name__ == name]
    return sent[0] if len(sent) == 1 else make(*arguments)


def fill_class(target: Any, state: dict[str, Any]) -> None:
    if target in registry.converter.received_classes():
        return
    members = dict(state["members"])
    if "__init_subclass__" in members:
        # Last, since what it did for each subclass has been loaded already.
        hook = {"__init_subclass__": members.pop("__init_subclass__")}
        progress.last_actions.append(lambda: _set_members(target, hook))
    _set_members(target, members)
    for name, attributes in state.get("enum", {}).items():
        vars(target[name]).update(attributes)
    for subclass in state.get("virtual", ()):
        target.register(subclass)
    if "dataclass" in state:
        _generate_dataclass_methods(target, *state["dataclass"])


def bind_class(kind: type, name: str) -> None:
    """Its methods may use its name while instances that it holds are loaded."""
    if not registry.is_tool(name):
        namespace[name] = kind


def order_members(kind: type, names: list[str]) -> None:
    if kind not in registry.converter.received_classes():
        for name in names:
            value = vars(kind)[name]
            type.__delattr__(kind, name)
            type.__setattr__(kind, name, value)


def end_class(kind: type, results: object) -> None:
    """The calls that gave `results` have done all the work."""


def _set_members(kind: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        type.__setattr__(kind, name, value)


def _generate_dataclass_methods(
    kind: Any, options: dict[str, bool], fields: list[tuple[str, Any, str, dict[str, Any]]]
) -> None:
    import dataclasses
    import typing

    markers = {"_FIELD_CLASSVAR": typing.ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}
    before, annotations = dict(vars(kind)), kind.__annotations__
    # Inherited fields too: in a cycle, a base may be filled after its subclass.
    temporary: dict[str, Any] = {name: dataclasses.field(**given) for name, _, _, given in fields}
    temporary["__annotations__"] = {name: markers.get(role, hint) for name, hint, role, _ in fields}
    _set_members(kind, temporary)
    dataclasses.dataclass(kind, **options)
    for name, hint, _, _ in fields:
        kind.__dataclass_fields__[name].type = hint
        if name in before:
            type.__setattr__(kind, name, before[name])
        elif name in vars(kind):
            type.__delattr__(kind, name)
    type.__setattr__(kind, "__annotations__", annotations)


# Each changes its first argument.
FILLERS = (fill_cell, fill_function, fill_class, fill_instance, order_members, end_class)
