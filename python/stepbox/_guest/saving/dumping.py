"""What the host calls to save a session, as a rule in a throwaway copy of its worker.

Clients of protocol 1 call `names`, `probe`, `begin`, `next_chunk` and `end`, in these forms.
"""

from __future__ import annotations

import gc
import json
import sys
from _frozen_importlib_external import MAGIC_NUMBER
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from stepbox import _worker
from stepbox._guest import startup
from stepbox._guest.saving import differences, files, interpreter, receiving, settings
from stepbox._guest.saving.order import in_loading_order
from stepbox._guest.saving.outcomes import FAILURES, deep_recursion, reason_for, version_of
from stepbox._guest.saving.pickler import Pickler, is_in_workspace
from stepbox._guest.saving.rebuild import namespace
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
_MOST_WEIGHED = 200


class _State:
    """What is still to be sent."""

    def __init__(self, parts: list[Any], survey: files.Survey, chunk_size: int) -> None:
        self.survey, self.chunk_size = survey, chunk_size
        self._parts = chain(parts, survey.contents())
        self._rest = memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._rest:
                if (part := next(self._parts, None)) is None:
                    return
                self._rest = memoryview(part)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield piece


_state: _State | None = None
_window: memoryview | None = None
_prober: Pickler | None = None
_optional: list[str] = []
_watches_for_deadlock = False


def names() -> list[str]:
    return [
        name
        for name, value in namespace.items()
        if type(name) is str
        and name not in _INTERPRETERS
        and not (registry.is_tool(name) and registry.installed(name) is value)
    ]


def prepare(is_copy: bool, optional: list[str]) -> None:
    """The `optional` variables go last, so that a load can do without them."""
    global _watches_for_deadlock, _optional
    _watches_for_deadlock, _optional = is_copy, optional


@contextmanager
def _pickling() -> Iterator[None]:
    if _watches_for_deadlock:
        _worker.watch_for_deadlock(True)
    try:
        with deep_recursion():
            yield
    finally:
        if _watches_for_deadlock:
            _worker.watch_for_deadlock(False)


def probe(name: str) -> None:
    """Returns unless pickling this variable hangs or crashes."""
    global _prober
    _prober, was_collecting = _prober or Pickler(), gc.isenabled()
    gc.disable()
    try:
        with _pickling():
            _prober.add(name, namespace[name])
    except FAILURES:
        _prober.discard()
        _prober = None
    finally:
        if was_collecting:
            gc.enable()


def _pickle(values: dict[str, Any], lost: dict[str, str]) -> Pickler:
    """Moves what fails from `values` to `lost`."""
    while True:
        count, pickler = len(values), Pickler()
        for name, value in list(values.items()):
            try:
                pickler.add(name, value)
            except FAILURES as fault:
                del values[name]
                lost[name] = reason_for(fault)
                pickler.discard()  # The memo has objects that were never written whole.
                pickler = Pickler()
        if len(values) == count:
            return pickler
        pickler.discard()


def _modules_for(pickler: Pickler) -> list[str]:
    """`import xml.dom` binds only `xml`, so a package brings all of its loaded submodules."""
    prefixes = tuple(f"{name}." for name in pickler.packages)
    submodules = [name for name in list(sys.modules) if name.startswith(prefixes)]
    with_settings = [name[1:-1] for name in pickler.ends if settings.is_library_state(name)]
    needed = {*pickler.modules, *pickler.packages, *submodules, *with_settings}
    return sorted(name for name in needed if not name.endswith("__main__"))


def _weights(pickler: Pickler) -> dict[str, int]:
    """The heaviest of the variables that are not optional, by their share of the file."""
    weights, before = {}, 0
    for name, end in pickler.ends.items():
        if name in namespace and name not in _optional:
            weights[name] = end.weight - before
        before = end.weight
    return dict(sorted(weights.items(), key=lambda item: -item[1])[:_MOST_WEIGHED])


def begin(
    is_copy: bool, left_out: list[str], room: int | None, skipped: list[str], chunk_size: int
) -> dict[str, Any]:
    """Describes the state, and has `next_chunk` give it. `room` and `skipped` are for files."""
    global _state
    interpreter_state = interpreter.state()
    if is_copy:
        gc.disable()  # A finaliser would close or remove a file that the session still has.
    order = [name for name in names() if name not in left_out]
    lost: dict[str, str] = {}
    with _pickling():
        values = in_loading_order([name for name in order if name not in _optional])
        values |= settings.library_states(lost)
        values |= in_loading_order([name for name in order if name in _optional])
        pickler = _pickle(values, lost)
    lost.pop("__annotations__", None)
    survey = files.Survey(room, skipped)
    required = [end for name, end in pickler.ends.items() if name not in _optional]
    index = {
        "names": list(values),
        "order": order,
        "hidden_tools": [name for name in values if registry.is_tool(name)],
        "sources": sources.kept(),
        "interpreter": interpreter_state,
        "workspace": startup.workspace,
        "pickle": pickler.pieces.size,
        "buffers": [len(buffer) for buffer in pickler.buffers.views],
        "arrays": pickler.buffers.arrays,
        **survey.index(),
    }
    if required:
        last = required[-1]
        index["required"] = {"names": len(required), "pickle": last.size, "buffers": last.buffers}
    text = json.JSONEncoder().encode(index).encode()  # The code may have replaced json.dumps.
    parts = [len(text).to_bytes(8, "little"), text, *pickler.pieces.views, *pickler.buffers.views]
    _state = _State(parts, survey, chunk_size)
    modules = _modules_for(pickler)
    packages = {name.partition(".")[0] for name in modules if not is_in_workspace(name)}
    facts = {
        "stepbox": sys.modules["stepbox"].__version__,
        "python": sys.version.split()[0],
        "bytecode": MAGIC_NUMBER.hex(),
        "libraries": {name: version for name in sorted(packages) if (version := version_of(name))},
        "modules": modules,
        "lost": lost,
        "lost_files": survey.lost,
        "state": sum(map(len, parts)) + survey.size,
        "differences": differences.describe(pickler.remarks, pickler.packages, pickler.mentioned),
        "growth": pickler.most_growth(),
        "weights": _weights(pickler),
    }
    if not is_copy:
        pickler.discard()
    return facts


def next_chunk() -> bytes:
    return b"".join(_state.take(_state.chunk_size)) if _state else b""


def open_window() -> None:
    global _window
    _window = receiving.map_window()


def fill_window(start: int, size: int) -> int:
    """Returns how much there was."""
    assert _state is not None and _window is not None
    end = start
    for piece in _state.take(size):
        _window[end : end + len(piece)] = piece
        end += len(piece)
    return end - start


def changed_files() -> list[str]:
    """After the last chunk."""
    assert _state is not None
    if any(_state.take(1)):
        raise ValueError("there is more state than was announced")
    return _state.survey.changed


def end() -> None:
    """For a worker that lives on."""
    global _state, _prober
    if _prober is not None:
        _prober.discard()
    _state = _prober = None
    prepare(False, [])
