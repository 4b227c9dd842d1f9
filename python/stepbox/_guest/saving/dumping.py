"""What the host calls to save a session, as a rule in a throwaway copy of its worker."""

from __future__ import annotations

import gc
import json
import sys
import types
from _frozen_importlib_external import MAGIC_NUMBER
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from stepbox._guest import startup
from stepbox._guest.saving import files, settings
from stepbox._guest.saving.outcomes import FAILURES, deep_recursion, reason_for, version_of
from stepbox._guest.saving.pickler import Pickler, is_in_workspace
from stepbox._guest.saving.rebuild import namespace
from stepbox._guest.saving.views import find_views
from stepbox._guest.step import sources
from stepbox._guest.tools import registry

_INTERPRETERS = {
    "__builtins__",
    "__name__",
    "__loader__",
    "__spec__",
    "__package__",
    "__warningregistry__",
}

_chunks: Iterator[bytes] = iter(())
_prober: Pickler | None = None


def _rank(value: object) -> int:
    """Loading binds the names in this order, since a __setstate__ may use the earlier ones."""
    kind = type(value)
    if kind in (int, float, str, bytes, bool) or issubclass(kind, types.ModuleType):
        return 0
    return 1 if issubclass(kind, type | types.FunctionType) else 2


def names() -> list[str]:
    return [
        name
        for name, value in namespace.items()
        if type(name) is str
        and name not in _INTERPRETERS
        and not (registry.is_tool(name) and registry.installed(name) is value)
    ]


def probe(name: str) -> None:
    """Returns unless pickling this variable hangs or crashes."""
    global _prober
    gc.disable()
    _prober = _prober or Pickler({})
    try:
        with deep_recursion():
            _prober.dump(namespace[name])
    except FAILURES:
        _prober = None


def _pickle(values: dict[str, Any], lost: dict[str, str]) -> Pickler:
    """Moves what fails from `values` to `lost`."""
    while True:
        count, views = len(values), find_views(values.values())
        pickler = Pickler(views)
        for name, value in list(values.items()):
            try:
                pickler.dump(value)
            except FAILURES as fault:
                del values[name]
                lost[name] = reason_for(fault)
                pickler = Pickler(views)  # The memo has objects that were never written whole.
        if len(values) == count:
            return pickler


def _modules_for(pickler: Pickler) -> list[str]:
    """`import xml.dom` binds only `xml`, so a package brings all of its loaded submodules."""
    prefixes = tuple(f"{name}." for name in pickler.packages)
    submodules = [name for name in list(sys.modules) if name.startswith(prefixes)]
    needed = {*pickler.modules, *pickler.packages, *submodules}
    return sorted(name for name in needed if not name.endswith("__main__"))


def begin(
    is_copy: bool, left_out: list[str], room: int | None, skipped: list[str], chunk_size: int
) -> dict[str, Any]:
    """Describes the state, and has `next_chunk` give it. `room` and `skipped` are for files."""
    global _chunks
    if is_copy:
        gc.disable()  # A finaliser would close or remove a file that the session still has.
    order = [name for name in names() if name not in left_out]
    values = {name: namespace[name] for name in sorted(order, key=lambda n: _rank(namespace[n]))}
    values |= settings.library_states()
    interpreter = settings.interpreter_state()
    lost: dict[str, str] = {}
    with deep_recursion():
        pickler = _pickle(values, lost)
    lost.pop("__annotations__", None)
    workspace, lost_files = files.survey(room, skipped)
    pieces = [memoryview(piece).cast("B") for piece in pickler.pieces]
    index = {
        "names": list(values),
        "order": order,
        "hidden_tools": [name for name in values if registry.is_tool(name)],
        "sources": sources.kept(),
        "interpreter": interpreter,
        "workspace": startup.workspace,
        "pickle": sum(map(len, pieces)),
        "buffers": [len(buffer) for buffer in pickler.buffers],
        **workspace,
    }
    text = json.dumps(index).encode()
    parts: list[bytes | memoryview] = [len(text).to_bytes(8, "little"), text]
    parts += [*pieces, *pickler.buffers]
    _chunks = _in_chunks(chain(parts, files.contents(workspace)), chunk_size)
    modules = _modules_for(pickler)
    packages = {name.partition(".")[0] for name in modules if not is_in_workspace(name)}
    return {
        "stepbox": sys.modules["stepbox"].__version__,
        "python": sys.version.split()[0],
        "bytecode": MAGIC_NUMBER.hex(),
        "libraries": {name: version for name in sorted(packages) if (version := version_of(name))},
        "modules": modules,
        "lost": lost,
        "lost_files": lost_files,
        "state": sum(map(len, parts)) + sum(file[1] for file in workspace["files"]),
    }


def _in_chunks(parts: Iterable[bytes | memoryview], size: int) -> Iterator[bytes]:
    waiting: list[memoryview] = []
    room = size
    for part in parts:
        rest = memoryview(part)
        while len(rest) >= room:
            yield b"".join([*waiting, rest[:room]])
            waiting, room, rest = [], size, rest[room:]
        waiting.append(rest)
        room -= len(rest)
    yield b"".join(waiting)


def next_chunk() -> bytes:
    return next(_chunks, b"")


def end() -> None:
    """For a worker that lives on."""
    global _chunks
    _chunks = iter(())
