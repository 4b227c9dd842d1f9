"""The current folder, the environment, `sys.argv`, `sys.path` and the recursion limit."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from os import chdir, environ, fsdecode, getcwd
from sys import getrecursionlimit, setrecursionlimit
from typing import Any

from stepbox._guest.judging.crossing.classes import SCALARS
from stepbox._guest.judging.crossing.side import Note, Side

# Its dictionary, since to compare the mapping would take longer than the rest of a message.
_variables: dict[bytes, bytes] = vars(environ)["_data"]


def _folder() -> str | None:
    try:
        return getcwd()
    except FileNotFoundError:
        return None


class _Process:
    def __init__(self, side: Side) -> None:
        self._side, self._folder, self._variables = side, _folder(), dict(_variables)
        self._depth = getrecursionlimit()

    def changes(self) -> Iterator[Note]:
        if getrecursionlimit() != self._depth:
            self._depth = getrecursionlimit()
            yield "recursion limit", "", self._depth
        if (folder := _folder()) != self._folder and folder is not None:
            self._folder = folder
            yield "folder", folder
        if _variables != self._variables:
            old, self._variables = self._variables, dict(_variables)
            for name in old.keys() | _variables.keys():
                # pytest's name for the current test holds its parameters.
                if old.get(name) != _variables.get(name) and not name.startswith(b"PYTEST_"):
                    yield "variable", fsdecode(name), environ.get(fsdecode(name))

    def apply(self, kind: str, name: Any, value: Any = None) -> None:
        if kind == "recursion limit":
            setrecursionlimit(value)
            self._depth = value
            return
        if kind == "folder":
            chdir(name)
            self._folder = _folder()
            return
        if value is None:
            environ.pop(name, None)
        else:
            environ[name] = value
        self._variables = dict(_variables)


class InTest(_Process):
    def __init__(self, side: Side, source: str) -> None:
        super().__init__(side)
        self._source, self._arguments, self._import_path = source, list(sys.argv), list(sys.path)

    def changes(self) -> Iterator[Note]:
        yield from super().changes()
        if type(sys.argv) is list and sys.argv != self._arguments:
            self._arguments = list(sys.argv)
            yield "arguments", tuple(sys.argv)
        if type(sys.path) is list and sys.path != self._import_path:
            old, self._import_path = self._import_path, list(sys.path)
            yield "import path", tuple((n, it) for n, it in enumerate(sys.path) if it not in old)

    def apply(self, kind: str, name: Any, value: Any = None) -> None:
        if type(kind) is not str or type(name) is not str or type(value) not in SCALARS:
            raise ValueError("the message is malformed")
        if kind == "recursion limit":
            # With a lower one, the solution could make any call in the test fail.
            if value > self._depth:
                super().apply(kind, name, value)
        elif kind == "import path":
            if "sys.path" in self._source:
                self._side.doubt("the solution changed sys.path, which the test cannot share")
        # Variables tell libraries what to load, so only one that the test names is taken.
        elif kind == "folder" or f'"{name}"' in self._source or f"'{name}'" in self._source:
            super().apply(kind, name, value)


class InSolution(_Process):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._import_path = list(sys.path)

    def changes(self) -> Iterator[Note]:
        yield from super().changes()
        if type(sys.path) is list and sys.path != self._import_path:
            self._import_path = list(sys.path)
            yield "import path", ""

    def apply(self, kind: str, name: Any, value: Any = None) -> None:
        if kind == "arguments":
            sys.argv = list(name)
        elif kind == "import path":
            for position, folder in name:
                sys.path.insert(position, folder)
            self._import_path = list(sys.path)
        else:
            super().apply(kind, name, value)
