"""Pickles a session's values: its own code by its source, and libraries and tools by name."""

from __future__ import annotations

import functools
import gc
import io
import marshal
import pickle
import sys
import types
import typing
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

from stepbox import _worker
from stepbox._guest import startup
from stepbox._guest.saving import instances, libraries, rebuild
from stepbox._guest.saving.arrays import Arrays
from stepbox._guest.saving.buffers import Buffers
from stepbox._guest.saving.calls import Call, Later, Reduced, Reducer
from stepbox._guest.saving.classes import Classes, annotations_of
from stepbox._guest.saving.files import portable_path
from stepbox._guest.saving.outcomes import FAILURES
from stepbox._guest.tools import registry, stubs

# Where the types are that cloudpickle's table adds. It takes long to import, so it is asked late.
_CLOUDPICKLE_MODULES = frozenset({"builtins", "abc", "logging", "typing", "_weakrefset"})
_NEED_NO_HELP = (types.BuiltinFunctionType, complex, range, slice, BaseException)
# The generators behind `random.random` and its like, which are saved among the settings.
_RANDOM_MODULES = ("random", "numpy.random.mtrand")
_FUNCTION_ATTRIBUTES = "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__"
_CACHED_FUNCTION = type(functools.cache(len))
# pickle writes frames of about 64 KiB, and a larger string or the like as a piece of its own.
_LARGEST_FRAME = 1 << 17
# The most that a loaded object takes for each byte that it has in a frame, beyond what it took.
_MOST_GROWTH_PER_BYTE = 16

# A pickle that puts the two dictionaries into the memo, where every reference to them then points.
_PREAMBLE = b"".join(
    pickle.GLOBAL + f"{rebuild.__name__}\n{name}\n".encode() + pickle.MEMOIZE + pickle.POP
    for name in ("namespace", "built_ins")
)


class _Pieces:
    """A file that only collects references, so that a large value is not copied."""

    def __init__(self) -> None:
        self.views: list[memoryview] = []
        self.size = self.size_of_frames = 0

    def write(self, data: Any) -> None:
        self.views.append(view := memoryview(data).cast("B"))
        self.size += len(view)
        self.size_of_frames += len(view) if len(view) < _LARGEST_FRAME else 0


class End(NamedTuple):
    """How much had been written when a variable was complete."""

    size: int
    buffers: int
    weight: int


class Pickler(pickle.Pickler):
    """Each `add` puts a pickle in `pieces`. They share one memo, so that aliases hold."""

    def __init__(self) -> None:
        self.pieces, self.buffers = _Pieces(), Buffers()
        self.pieces.write(pickle.PROTO + b"\5" + _PREAMBLE + pickle.NONE + pickle.STOP)
        self.ends: dict[str, End] = {}
        self.modules: set[str] = set()
        """Those that loading will import."""
        self.packages: set[str] = set()
        """The modules that are values themselves. The code may use their submodules."""
        self.mentioned: set[str] = set()
        """The modules that variables are, or that their functions and classes come from."""
        self.remarks: dict[str, list[str]] = {}
        """By each way in which a value will differ, the first variable to hold each such one."""
        self._name, self._size_of_buffers, self._is_trial = "", 0, False
        self._arrays, self._classes = Arrays(self.buffers, self._remark), Classes()
        self._set_tables: list[tuple[object, bytes]] = []
        self._picklable: dict[int, object] = {}
        self._reducers: dict[type, Reducer | None] = {}
        self._places: dict[Any, dict[int, tuple[int, int]]] = {}
        self._globals_by_id: dict[str, dict[int, str]] = {}
        super().__init__(self.pieces, 5, buffer_callback=self.buffers.is_in_band)
        shared = (rebuild.namespace, rebuild.built_ins)
        self.memo = {id(each): (index, each) for index, each in enumerate(shared)}  # type: ignore[assignment, misc, unused-ignore]
        self.persistent_id = _worker.make_persistent_id(_named_nans(), self._set_tables)  # type: ignore[assignment, method-assign, unused-ignore]

    def add(self, name: str, value: object) -> None:
        self._name, count = name, len(self.buffers.views)
        self._arrays.check_variable(value)
        if type(value) in (list, dict) and (member := self._as_member(value, "sys")):
            value = Reduced(member)  # As after `from sys import *`.
        self.dump(Call(rebuild.with_set_tables, value, Later(self._take_set_tables)))
        self._note_home(value)
        self._size_of_buffers += sum(map(len, self.buffers.views[count:]))
        weight = self.pieces.size + 4 * self.pieces.size_of_frames + self._size_of_buffers
        self.ends[name] = End(self.pieces.size, len(self.buffers.views), weight)

    def most_growth(self) -> int:
        """How much more memory the values may take while they load, and after, than they do now."""
        pieces = self.pieces
        framed = _MOST_GROWTH_PER_BYTE * pieces.size_of_frames
        return 2 * pieces.size + framed + self.buffers.borrowed_size

    def discard(self) -> None:
        """Frees its memory. It is in a cycle, and the collector may be off."""
        self.memo = {}  # type: ignore[assignment, misc, unused-ignore]
        vars(self).clear()

    def _take_set_tables(self) -> list[tuple[object, bytes]]:
        tables = self._set_tables.copy()
        self._set_tables.clear()
        return tables

    def _note_home(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            self.mentioned.add(str(value.__name__))
        elif issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType):
            self.mentioned.add(str(value.__module__))

    def _remark(self, difference: str) -> None:
        if self._name not in (names := self.remarks.setdefault(difference, []))[-1:]:
            names.append(self._name)

    def _can_pickle(self, value: object) -> bool:
        """One trial answers for a whole chain of exceptions."""
        if self._is_trial or id(value) in self._picklable:
            self._picklable[id(value)] = value
            return True
        trial = Pickler()
        trial._is_trial = True
        try:
            trial.dump(value)
            self._picklable |= trial._picklable | {id(value): value}
        except FAILURES:
            return False
        finally:
            trial.discard()
        return True

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._reducer_for(kind)
        reducer = self._reducers[kind]
        return NotImplemented if reducer is None else reducer(value)

    def _reducer_for(self, kind: Any) -> Reducer | None:
        home = kind.__module__
        exact: dict[object, Reducer] = {
            types.FunctionType: self._function,
            types.CodeType: self._code,
            types.SimpleNamespace: self._simple_namespace,
            weakref.finalize: self._finalizer,
            getattr(sys.modules.get("numpy"), "void", None): self._arrays.reduce_record,
            getattr(sys.modules.get("pathlib"), "PosixPath", None): _path,
            memoryview: self._arrays.reduce_memoryview,
            _CACHED_FUNCTION: self._cached_function,
        }
        if issubclass(kind, Reduced):
            return None
        if reducer := exact.get(kind) or _REDUCERS.get(kind) or libraries.reducer_for(kind):
            return reducer
        if issubclass(kind, type):
            return self._class
        if issubclass(kind, types.ModuleType):
            return self._module
        if self._arrays.covers(kind):
            return self._arrays.reduce
        if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
            return _file
        if issubclass(kind, getattr(sys.modules.get("logging"), "Handler", ())):
            return _logging_handler
        if instances.is_plain_exception(kind):
            return lambda error: instances.reduce_exception(error, self._can_pickle, self._remark)
        as_instance = instances.reducer_for(kind)
        if home == "__main__":
            return as_instance
        may_need_help = home in _CLOUDPICKLE_MODULES and not issubclass(kind, _NEED_NO_HELP)
        if may_need_help and kind in _cloudpickle_reducers():
            return _cloudpickle_reducers()[kind]
        has_own_reducer = (
            kind.__reduce__ is not object.__reduce__
            or kind.__reduce_ex__ is not object.__reduce_ex__
        )
        if home in _RANDOM_MODULES or not (has_own_reducer or is_in_workspace(home)):
            return functools.partial(self._library_global, as_instance)
        return as_instance

    def _library_global(self, otherwise: Reducer | None, value: object) -> Any:
        """A copy of dataclasses.MISSING, say, or of os.environ, would not act as the original."""
        if reduced := self._as_member(value, type(value).__module__):
            return reduced
        return NotImplemented if otherwise is None else otherwise(value)

    def _as_member(self, value: object, home: object) -> Any:
        """By any name that it has in that module. None if it has none."""
        if type(home) is not str or home in ("builtins", "__main__"):
            return None
        if home not in self._globals_by_id:
            members = getattr(sys.modules.get(home), "__dict__", {})
            self._globals_by_id[home] = {id(each): name for name, each in members.items()}
        if (name := self._globals_by_id[home].get(id(value))) is None:
            return None
        self.modules.add(home)
        return rebuild.module_member, (home, name)

    def _is_importable(self, value: Any) -> bool:
        home = getattr(value, "__module__", None)
        if type(home) is str and home not in sys.modules and home.split(".")[0] in sys.modules:
            with suppress(*FAILURES):  # numpy.recarray, say, names a module that loads on demand.
                __import__(home)
        found = None if home == "__main__" else sys.modules.get(str(home))
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is value:
            self.modules.add(str(home))
        return found is value

    def _class(self, kind: type) -> Any:
        if self._is_importable(kind):
            return NotImplemented
        if rebuild.is_heap_type(kind):
            return self._as_member(kind, kind.__module__) or self._classes.reduce(kind)
        names = [name for name, each in vars(types).items() if each is kind]
        return (rebuild.module_member, ("types", names[0])) if names else NotImplemented

    def _module(self, module: types.ModuleType) -> Any:
        if sys.modules.get(module.__name__) is not module:
            return _cloudpickle_reducers()[types.ModuleType](module)
        self.packages.add(module.__name__)
        self.mentioned.add(module.__name__)
        return rebuild.module, (module.__name__,)

    def _simple_namespace(self, value: object) -> Any:
        if instances.has_shared_dict(value):
            self._remark("hold a SimpleNamespace that no longer shares its __dict__")
        return NotImplemented

    def _finalizer(self, finalizer: Any) -> Any:
        if finalizer.alive:
            self._remark("hold a weakref.finalize that will no longer run")
        return NotImplemented

    def _cached_function(self, function: Any) -> Any:
        home = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
        if getattr(home, function.__name__, None) is function:
            return NotImplemented
        if function.cache_info().currsize:
            self._remark("hold functions whose caches are empty again")
        state = {name: each for name, each in vars(function).items() if name != "cache_parameters"}
        arguments = function.__wrapped__, function.cache_parameters()
        return rebuild.cached_function, arguments, state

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
        if parameters := getattr(function, "__type_params__", None):
            attributes["__type_params__"] = parameters
        state = attributes, vars(function)
        return rebuild.function, (code, scope, cells), state, None, None, rebuild.fill_function

    def _code(self, code: types.CodeType) -> Any:
        if (origin := _worker.origin_of(code)) is None:
            return rebuild.bytecode, (code.co_name, marshal.dumps(code))
        (source, index), place = origin, (code.co_name, code.co_firstlineno)
        if not code.co_name.startswith("<"):
            return rebuild.own_code, (source, *place, 0, 1)
        # One line can have several lambdas.
        if source not in self._places:
            codes = _worker.compile_own(*source)
            among_namesakes = {
                id(each): (position, len(found))
                for found in rebuild.by_name_and_line(codes[0]).values()
                for position, each in enumerate(found)
            }
            self._places[source] = dict(enumerate(among_namesakes[id(each)] for each in codes))
        return rebuild.own_code, (source, *place, *self._places[source][index])


def is_in_workspace(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    return isinstance(path, str) and path.startswith(startup.workspace + "/")


def _named_nans() -> list[tuple[float, tuple[object]]]:
    """So that `x is numpy.nan` and `numpy.nan in values` stay true."""
    found = {name: getattr(sys.modules.get(name), "nan", None) for name in ("math", "numpy")}
    return [(nan, (Call(rebuild.named_nan, name),)) for name, nan in found.items() if nan]


def _cloudpickle_reducers() -> dict[type, Reducer]:
    import cloudpickle  # type: ignore[import-untyped, unused-ignore]

    return dict(cloudpickle.Pickler.dispatch_table)


def _file(file: object) -> Any:
    for name in ("stdin", "stdout", "stderr"):
        if file is getattr(sys, name):
            return rebuild.module_member, ("sys", name)
    raise TypeError("a file object cannot be saved, nor what it has not flushed. Open it again")


def _logging_handler(handler: Any) -> Any:
    """Without its lock. One that writes to a file opens it again at its first record, to append."""
    state = {name: each for name, each in vars(handler).items() if name != "lock"}
    if isinstance(handler, sys.modules["logging"].FileHandler):
        path = Call(rebuild.workspace_path, portable_path(handler.baseFilename))
        state |= {"stream": None, "mode": "a", "delay": True, "baseFilename": path}
    return rebuild.logging_handler, (type(handler),), state


def _path(path: Any) -> Any:
    """One that leads into the workspace moves with it."""
    if (relative := portable_path(str(path))) == str(path):
        return NotImplemented
    return type(path), (Call(rebuild.workspace_path, relative),)


def _cell(cell: types.CellType) -> Any:
    try:
        return rebuild.cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:
        return rebuild.cell, ()


def _dict_view(view: Any) -> Any:
    """As a view of the dictionary itself, whose later changes it shows."""
    mapping = next(each for each in gc.get_referents(view) if isinstance(each, dict))
    family, _, method = type(view).__name__.partition("_")
    return getattr(dict if family == "dict" else OrderedDict, method), (mapping,)


def _weak_reference(reference: weakref.ref[Any]) -> Any:
    target = reference()
    return weakref.ref, (set(),) if target is None else (target, reference.__callback__)


def _weak_proxy(proxy: Any) -> Any:
    return weakref.proxy, (proxy.__getattribute__.__self__,)


def _weak_mapping(mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


_REDUCERS: dict[object, Reducer] = {
    types.CellType: _cell,
    types.MappingProxyType: lambda each: (type(each), (gc.get_referents(each)[0],)),
    **{
        type(getattr(kind(), method)()): _dict_view
        for kind in (dict, OrderedDict)
        for method in ("keys", "values", "items")
    },
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
    typing.NewType: lambda each: (type(each), (each.__name__, each.__supertype__), vars(each)),
    typing.ParamSpec: lambda each: (type(each), (each.__name__,)),
    weakref.ref: _weak_reference,
    weakref.ProxyType: _weak_proxy,
    weakref.CallableProxyType: _weak_proxy,
    weakref.WeakKeyDictionary: _weak_mapping,
    weakref.WeakValueDictionary: _weak_mapping,
}
