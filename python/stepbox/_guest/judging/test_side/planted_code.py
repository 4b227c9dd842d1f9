"""Keeps the test's process from loading what the solution has left in a file or a pickle."""

from __future__ import annotations

import sys
from collections.abc import Callable
from errno import ENOENT
from importlib.machinery import ModuleSpec, PathFinder
from os import O_CREAT, O_RDWR, O_WRONLY, fsdecode, strerror
from os.path import abspath, isfile, join, lexists, realpath
from types import FrameType, ModuleType
from typing import Any

from stepbox._guest import startup
from stepbox._guest.judging.crossing.side import Side
from stepbox._guest.judging.test_side.rewriting import parse_helper
from stepbox._guest.step import sources

_LOADERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "zipimport", "runpy")
# What a pickle may name. It can set attributes, which these classes and their instances refuse.
_PICKLED_DATA = {
    "datetime": ("date", "time", "datetime", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "collections": ("defaultdict", "deque"),
    "builtins": ("set", "frozenset", "complex", "bytearray", "range", "slice", "int", "list"),
}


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
        exec(compile(parse_helper(text, path), path, "exec", dont_inherit=True), vars(module))


def audit(checks: dict[str, Callable[..., None]]) -> None:
    """By audit event. Each gets the frame that caused it, whichever library that is in."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in checks:
            checks[event](sys._getframe(1), *arguments)

    sys.addaudithook(hook)


def is_importing(side: Side, frame: FrameType | None) -> bool:
    """Whether a library is being imported."""
    while frame is not None and not side.is_test_frame(frame):
        if frame.f_globals.get("__name__") in _LOADERS:
            return True
        frame = frame.f_back
    return False


class Loading:
    def __init__(self, side: Side) -> None:
        self._side = side
        self._libraries = tuple(join(each, "") for each in sys.path if each)
        granted = [path for path, is_writable in startup.granted.items() if is_writable]
        folders = [startup.workspace, *granted]
        self._writable = tuple(join(each, "") for each in (*folders, *map(realpath, folders)))
        self.checks: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": self._import,
            "ctypes.dlopen": self._load_file,
            "pickle.find_class": self._unpickle,
        }

    def _open(self, frame: FrameType, path: Any, mode: object, flags: int) -> None:
        if frame.f_globals.get("__name__") in _LOADERS:
            self._load_file(frame, path)
            return
        is_read = type(path) is not int and not flags & (O_WRONLY | O_RDWR | O_CREAT)
        # Settings can hold code, as a matplotlibrc in the current folder does.
        if not is_read or not is_importing(self._side, frame):
            return
        if mode is None and not isfile(path):  # `os.open` also serves for folders.
            return
        if self._is_writable(place := abspath(fsdecode(path))) and not lexists(place):
            # The solution could still make it before the call goes on.
            raise FileNotFoundError(ENOENT, strerror(ENOENT), path)
        self._load_file(frame, place)

    def _import(self, frame: FrameType, name: object, path: object, *rest: object) -> None:
        self._load_file(frame, path)  # Only a native module has a path here.

    def _load_file(self, frame: FrameType, path: Any) -> None:
        if path is None or type(path) is int:
            return
        path = fsdecode(path)
        is_searched_for = "/" not in path and frame.f_globals.get("__name__") not in _LOADERS
        if not is_searched_for and self._is_writable(path):
            self._side.refuse(f"the test would load {path}, which the solution can write to")

    def _is_writable(self, path: str) -> bool:
        if path.startswith(self._libraries) and ".." not in path:
            return path.startswith(self._writable)
        # The solution can swap a link at any moment, and the test may have patched `os.path`.
        places = (path, abspath(path), realpath(path))
        return any(f"{each}/".startswith(self._writable) for each in places)

    def _unpickle(self, frame: FrameType, module: str, name: str) -> None:
        if name not in _PICKLED_DATA.get(module, ()):
            self._side.refuse(
                f"the test would unpickle {module:.80}.{name:.80}, and the solution can write "
                "pickles that run code"
            )
