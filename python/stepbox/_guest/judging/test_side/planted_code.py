"""Keeps the test's process from running what the solution has left in a file or a value."""

from __future__ import annotations

import ast
import dis
import math
import re
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from os import O_RDWR, O_WRONLY, fsdecode
from os.path import abspath, isfile, join, realpath
from types import CodeType, FrameType, ModuleType
from typing import Any

from stepbox._guest import startup
from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.step import sources

_LOADERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "zipimport", "runpy")
# What a pickle may name. These classes are immutable, for a pickle can set a class's attributes.
_PICKLED_DATA = {
    "datetime": ("date", "time", "datetime", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "collections": ("OrderedDict", "defaultdict", "deque"),
    "builtins": ("set", "frozenset", "complex", "bytearray", "range", "slice", "int", "list"),
}
_PLAIN_FUNCTIONS = (abs, len, min, max, sum, round, sorted, pow, math.inf, math.nan)
# These evaluate the annotations or the docstring of whatever they are given.
_EVALUATORS = ("typing", "annotationlib", "inspect", "doctest")
_TYPE_EXPRESSION = re.compile(r"""[\w\s.,|*\[\]'"-]*""", re.ASCII)
# A field of a format that would lead from an object to a frame or a namespace.
_PRYING_FIELD = re.compile(r"\{[^{}]*\.(_|[a-z]{1,2}_(frame|globals|locals|back|code))")
_READS_NAME = ("LOAD_NAME", "LOAD_GLOBAL")


class HelperModules:
    """Imports the modules among the case's `files` from the caller's text, not from the folder."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files
        self._library_path = list(sys.path)
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem, top = name.replace(".", "/"), name.partition(".")[0]
        is_package = any(each.startswith(f"{stem}/") for each in self._files)
        if not is_package and f"{stem}.py" not in self._files:
            return None
        if top in sys.builtin_module_names or PathFinder.find_spec(top, self._library_path):
            return None
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return ModuleSpec(name, self, origin=file, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None and module.__spec__.origin is not None
        text = self._files.get(module.__spec__.origin, b"")
        path = module.__file__ = join(startup.workspace, module.__spec__.origin)
        self.names.add(module.__name__)
        sources.add(path, text.decode(errors="replace"))
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))


def _only_names_types(annotation: str) -> bool:
    """It has no call, no private name, and none of the test's variables that hold data."""
    variables = vars(sys.modules["__main__"])
    for word in re.findall(r"\w+", annotation):
        value = variables.get(word, type)
        is_type = isinstance(value, type | ModuleType) or type(value).__module__ in (
            "typing",
            "types",
        )
        if word.startswith("_") or not is_type:
            return False
    return bool(_TYPE_EXPRESSION.fullmatch(annotation))


class Guard:
    """An audit hook, so that it holds whichever library does the loading."""

    def __init__(self, side: Side, *sources: str) -> None:
        self._side, self._sources = side, sources
        self._libraries = tuple(join(each, "") for each in sys.path if each)
        granted = [path for path, is_writable in startup.granted.items() if is_writable]
        self._workspace = join(startup.workspace, "")
        folders = [startup.workspace, *granted]
        self._writable = tuple(join(each, "") for each in (*folders, *map(realpath, folders)))
        self._trusted_text = False
        checks: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": self._import,
            "ctypes.dlopen": self._load_file,
            "pickle.find_class": self._unpickle,
            "compile": self._compile,
            "exec": self._execute,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in checks:
                checks[event](sys._getframe(1), *arguments)

        sys.addaudithook(hook)

    def _open(self, frame: FrameType, path: Any, mode: object, flags: int) -> None:
        if frame.f_globals.get("__name__") in _LOADERS:
            self._load_file(frame, path)
            return
        is_read = type(path) is not int and not flags & (O_WRONLY | O_RDWR)
        # Settings can hold code, as a matplotlibrc in the current folder does.
        if is_read and self._is_importing(frame) and isfile(path):
            self._load_file(frame, abspath(path))

    def _is_importing(self, frame: FrameType | None) -> bool:
        """Whether a library is being imported."""
        while frame is not None and not self._side.is_test_frame(frame):
            if frame.f_globals.get("__name__") in _LOADERS:
                return True
            frame = frame.f_back
        return False

    def _import(self, frame: FrameType, name: object, path: object, *rest: object) -> None:
        self._load_file(frame, path)  # Only a native module has a path here.

    def _load_file(self, frame: FrameType, path: Any) -> None:
        if path is None or type(path) is int:
            return
        path = fsdecode(path)
        is_library = path.startswith(self._libraries) and ".." not in path
        if is_library and not path.startswith(self._workspace):
            return
        # Both, since the solution can swap a link at any moment.
        places = (f"{abspath(path)}/", f"{realpath(path)}/") if "/" in path else ()
        if any(place.startswith(self._writable) for place in places):
            self._side.refuse(f"the test would load {path}, which the solution can write to")
        if "/" not in path and frame.f_globals.get("__name__") in _LOADERS:
            self._load_file(frame, f"./{path}")

    def _unpickle(self, frame: FrameType, module: str, name: str) -> None:
        if name not in _PICKLED_DATA.get(module, ()):
            self._side.refuse(
                f"the test would unpickle {module:.80}.{name:.80}, and the solution can write "
                "pickles that run code"
            )

    def _compile(self, frame: FrameType, text: object, filename: object) -> None:
        found = text.decode(errors="replace") if type(text) is bytes else text
        if self._side.is_test_frame(frame):
            self._trusted_text = type(found) is str and self._is_literal(found)
        elif (module := frame.f_globals.get("__name__")) in _EVALUATORS and type(found) is str:
            is_tests = any(found.strip() in source for source in self._sources)
            is_type = module != "doctest" and _only_names_types(found)
            if not (
                is_type
                or (is_tests and module == "doctest")
                or self._is_literal(found)
                or self._is_importing(frame)
            ):
                self._side.refuse(f"{module} would run text that the solution may have made")

    def checked_format(self, value: object) -> object:
        """`value` is about to have its `format` or `format_map` called."""
        if type(value) is str and _PRYING_FIELD.search(value) and not self._is_literal(value):
            self._side.refuse("the test would fill in a format that reads private attributes")
        return value

    def _is_literal(self, text: str) -> bool:
        """Whether the test has it as a string. A lone name could be chosen to read a variable."""
        return not text.strip().isidentifier() and text in self._literals

    @cached_property
    def _literals(self) -> set[object]:
        nodes = (node for source in self._sources for node in ast.walk(ast.parse(source)))
        return {node.value for node in nodes if type(node) is ast.Constant}

    def _execute(self, frame: FrameType, code: object) -> None:
        if not self._side.is_test_frame(frame) or type(code) is not CodeType:
            return
        is_trusted, self._trusted_text = self._trusted_text, False
        if not is_trusted and not self._only_computes(code, frame):
            self._side.refuse("the test would run text as code, and the solution may have made it")

    def _only_computes(self, code: CodeType, frame: FrameType) -> bool:
        """Whether it has only literals, operators, and calls of data types or of the solution."""
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if type(name) is CodeType:
                return False
            if instruction.opcode not in dis.hasname:
                continue
            if instruction.opname not in _READS_NAME:
                return False
            scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
            for value in [scope[name] for scope in scopes if name in scope][:1]:
                is_data = classes.is_class(value) and classes.is_data_class(value)
                is_solutions = classes.is_stand_in(value) and callable(value)
                if not (is_data or is_solutions or any(value is it for it in _PLAIN_FUNCTIONS)):
                    return False
        return True
