"""Pickles a session's values: its own code by its source, and libraries and tools by name."""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from stepbox import _worker
from stepbox._guest.saving import rebuild
from stepbox._guest.saving.classes import annotations_of, reduce_class
from stepbox._guest.tools import registry, stubs

# A smaller buffer is copied into the pickle.
_LEAST_APART = 1 << 16
# Where the types are that cloudpickle's table adds. It takes long to import, so it is asked late.
_CLOUDPICKLE_MODULES = frozenset({"builtins", "abc", "logging", "typing", "_weakrefset"})
_NEED_NO_HELP = (types.BuiltinFunctionType, complex, range, slice, BaseException)
# The generators behind `random.random` and its like, which are saved among the settings.
_RANDOM_MODULES = ("random", "numpy.random.mtrand")
_FUNCTION_ATTRIBUTES = "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__"
_CACHED_FUNCTION = type(functools.cache(len))

# A pickle that puts the two dictionaries into the memo, where every reference to them then points.
_PREAMBLE = b"".join(
    pickle.GLOBAL + f"{rebuild.__name__}\n{name}\n".encode() + pickle.MEMOIZE + pickle.POP
    for name in ("namespace", "built_ins")
)


class Call:
    """Pickles as the result of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _Pieces(list[bytes]):
    """A file that only collects references, so that a large value is not copied."""

    write = list.append


class Pickler(pickle.Pickler):
    """Each `dump` adds a pickle to `pieces`. They share one memo, so that aliases hold."""

    def __init__(self, views: dict[int, tuple[Any, ...]]) -> None:
        self.pieces = _Pieces([pickle.PROTO + b"\5" + _PREAMBLE + pickle.NONE + pickle.STOP])
        self.buffers: list[memoryview] = []
        self.modules: set[str] = set()
        """Those that loading will import."""
        self.packages: set[str] = set()
        """The modules that are values themselves. The code may use their submodules."""
        self._views = views
        self._reducers: dict[type, Callable[[Any], Any] | None] = {}
        self._compiled: dict[Any, list[types.CodeType]] = {}
        self._globals_by_id: dict[str, dict[int, str]] = {}
        super().__init__(self.pieces, 5, buffer_callback=self._is_in_band)
        shared = (rebuild.namespace, rebuild.built_ins)
        self.memo = {id(each): (index, each) for index, each in enumerate(shared)}  # type: ignore[assignment, misc, unused-ignore]

    def _is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if len(view := buffer.raw()) < _LEAST_APART:
            return True
        self.buffers.append(view)
        return False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._reducer_for(kind)
        reducer = self._reducers[kind]
        return NotImplemented if reducer is None else reducer(value)

    def _reducer_for(self, kind: Any) -> Callable[[Any], Any] | None:
        home = kind.__module__
        exact: dict[object, Callable[[Any], Any]] = {
            types.FunctionType: self._function,
            types.CodeType: self._code,
            getattr(sys.modules.get("numpy"), "ndarray", None): self._array,
        }
        if reducer := exact.get(kind) or _REDUCERS.get(kind):
            return reducer
        if issubclass(kind, type):
            return self._class
        if issubclass(kind, types.ModuleType):
            return self._module
        if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
            return _file
        if home == "__main__":
            return _exception if kind.__reduce__ is BaseException.__reduce__ else None
        may_need_help = home in _CLOUDPICKLE_MODULES and not issubclass(kind, _NEED_NO_HELP)
        if may_need_help and kind in _cloudpickle_reducers():
            return _cloudpickle_reducers()[kind]
        has_own_reducer = (
            kind.__reduce__ is not object.__reduce__
            or kind.__reduce_ex__ is not object.__reduce_ex__
        )
        if home in _RANDOM_MODULES or not (has_own_reducer or is_in_workspace(home)):
            return self._library_global
        return None

    def _library_global(self, value: object) -> Any:
        """A copy of dataclasses.MISSING, say, or of os.environ, would not act as the original."""
        home = type(value).__module__
        if home not in self._globals_by_id:
            members = getattr(sys.modules.get(home), "__dict__", {}) if home != "builtins" else {}
            self._globals_by_id[home] = {id(each): name for name, each in members.items()}
        name = self._globals_by_id[home].get(id(value))
        return NotImplemented if name is None else (rebuild.module_member, (home, name))

    def _is_importable(self, value: Any) -> bool:
        home = getattr(value, "__module__", None)
        found = None if home == "__main__" else sys.modules.get(str(home))
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is value:
            self.modules.add(str(home))
        return found is value

    def _class(self, kind: type) -> Any:
        if self._is_importable(kind):
            return NotImplemented
        if kind.__flags__ & 1 << 9:  # Py_TPFLAGS_HEAPTYPE
            return reduce_class(kind)
        names = [name for name, each in vars(types).items() if each is kind]
        return (rebuild.module_member, ("types", names[0])) if names else NotImplemented

    def _module(self, module: types.ModuleType) -> Any:
        if sys.modules.get(module.__name__) is not module:
            return _cloudpickle_reducers()[types.ModuleType](module)
        self.packages.add(module.__name__)
        return rebuild.module, (module.__name__,)

    def _array(self, array: object) -> Any:
        view = self._views.get(id(array))
        return NotImplemented if view is None else (rebuild.array_view, view)

    def _function(self, function: Any) -> Any:
        scope = function.__globals__
        if function is rebuild.built_ins.get("final_answer"):
            return rebuild.tool, ("final_answer",)
        if scope is vars(stubs) or scope is vars(registry):
            if "." in function.__qualname__:
                raise TypeError("it is a method of an object that stays in the host")
            return rebuild.tool, (function.__qualname__,)
        if self._is_importable(function):
            return NotImplemented
        home = scope.get("__name__")
        if home != "__main__" and getattr(sys.modules.get(home), "__dict__", None) is scope:
            self.modules.add(home)
            scope = Call(rebuild.module_globals, home)
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES.split()}
        attributes["__annotations__"] = annotations_of(function)
        state = attributes, vars(function)
        return rebuild.function, (code, scope, cells), state, None, None, rebuild.fill_function

    def _code(self, code: types.CodeType) -> Any:
        if (origin := _worker.origin_of(code)) is None:
            return rebuild.bytecode, (code.co_name, marshal.dumps(code))
        (source, index), place = origin, (code.co_name, code.co_firstlineno)
        if not code.co_name.startswith("<"):
            return rebuild.own_code, (source, *place, 0, 1)
        # One line can have several lambdas.
        if source not in self._compiled:
            self._compiled[source] = _worker.compile_own(*source)
        codes = self._compiled[source]
        found = [id(each) for each in rebuild.namesakes(codes[0], *place)]
        return rebuild.own_code, (source, *place, found.index(id(codes[index])), len(found))


def is_in_workspace(module: str) -> bool:
    from stepbox._guest import startup

    path = getattr(sys.modules.get(module), "__file__", None)
    return isinstance(path, str) and path.startswith(startup.workspace + "/")


def _cloudpickle_reducers() -> dict[type, Callable[[Any], Any]]:
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    return dict(cloudpickle.Pickler.dispatch_table)


def _file(file: object) -> Any:
    for name in ("stdin", "stdout", "stderr"):
        if file is getattr(sys, name):
            return rebuild.module_member, ("sys", name)
    raise TypeError("a file object cannot be saved, nor what it has not flushed. Open it again")


def _cell(cell: types.CellType) -> Any:
    try:
        return rebuild.cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:
        return rebuild.cell, ()


def _exception(error: BaseException) -> Any:
    return rebuild.exception, (type(error), error.args), vars(error)


def _cached_function(function: Any) -> Any:
    home = sys.modules.get(function.__module__)
    if function.__module__ != "__main__" and getattr(home, function.__name__, None) is function:
        return NotImplemented
    state = {name: each for name, each in vars(function).items() if name != "cache_parameters"}
    arguments = function.__wrapped__, function.cache_parameters()
    return rebuild.cached_function, arguments, state


def _weak_reference(reference: weakref.ref[Any]) -> Any:
    target = reference()
    return weakref.ref, (set() if target is None else target,)


def _weak_mapping(mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


_REDUCERS: dict[object, Callable[[Any], Any]] = {
    types.CellType: _cell,
    _CACHED_FUNCTION: _cached_function,
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
    typing.NewType: lambda each: (type(each), (each.__name__, each.__supertype__), vars(each)),
    typing.ParamSpec: lambda each: (type(each), (each.__name__,)),
    weakref.ref: _weak_reference,
    weakref.WeakKeyDictionary: _weak_mapping,
    weakref.WeakValueDictionary: _weak_mapping,
}
