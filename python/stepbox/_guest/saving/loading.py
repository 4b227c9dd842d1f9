"""What the host calls to load a session into a new worker. The state may be forged.

Clients of protocol 1 call only `begin`, `receive` and `finish`, so those three keep their forms.
"""

from __future__ import annotations

import importlib
import io
import json
import operator
import os
import pickle
import sys
from _frozen_importlib_external import MAGIC_NUMBER
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from stepbox import _worker
from stepbox._guest import startup
from stepbox._guest.saving import interpreter, rebuild, receiving, restoring, settings
from stepbox._guest.saving.outcomes import FAILURES, deep_recursion, reason_for, version_of
from stepbox._guest.saving.rebuild import namespace
from stepbox._guest.saving.rebuild_libraries import link_blocks_of_first_release
from stepbox._guest.saving.receiving import MalformedState, Pickles, Receiver
from stepbox._guest.step import sources
from stepbox._guest.tools import registry

# Unpickling does not recurse, and a method that does so without end must raise and not crash.
_DEPTH = 1500


class _Unpickler(pickle.Unpickler):
    persistent_load: Any = operator.itemgetter(0)


class _Load:
    def __init__(self, modules: list[str], has_same_bytecode: bool, room: int | None) -> None:
        self.modules, self.progress = modules, rebuild.Progress(has_same_bytecode)
        self.leaves_out_optional = False
        self.window: memoryview | None = None
        self.index: dict[str, Any] = {}
        self.pickles = Pickles(0)
        self.buffers: deque[bytearray] = deque()
        self.different_files: list[str] = []
        self.receiver = self._receive(room)
        self.wanted = next(self.receiver)

    def _receive(self, room: int | None) -> Receiver[None]:
        size, text = bytearray(), bytearray()
        yield from receiving.receive(8, size.extend)
        yield from receiving.receive(int.from_bytes(size, "little"), text.extend)
        index = self.index = json.loads(text)
        restoring.check(index, room)
        kept = index["required"] if self.leaves_out_optional else {}
        index["names"] = index["names"][: kept.get("names")]
        self.pickles = Pickles(length := kept.get("pickle", index["pickle"]))
        yield from self.pickles.receive()
        yield from receiving.receive(index["pickle"] - length, len)
        for number, length in enumerate(index["buffers"]):
            if number >= kept.get("buffers", number + 1):
                yield from receiving.receive(length, len)
            elif layout := index.get("arrays", {}).get(str(number)):
                self.progress.arrays[number] = yield from receiving.receive_array(length, *layout)
            else:  # It grows as the data comes, whatever size the index claims.
                self.buffers.append(bytearray())
                yield from receiving.receive(length, self.buffers[-1].extend)
        self.different_files = yield from restoring.restore(index)
        yield 0

    def has_moved_paths(self) -> bool:
        old = self.index["workspace"]
        return old != startup.workspace and self.pickles.mentions(os.fsencode(old))

    def _give_up_buffers(self) -> Iterator[bytearray]:
        while self.buffers:
            yield self.buffers.popleft()

    def bind(self, is_salvaging: bool) -> dict[str, str]:
        """Returns the names that are lost."""
        file, buffers = io.BufferedReader(self.pickles), self._give_up_buffers()
        if is_salvaging:
            from stepbox._guest.saving.salvage import Salvager

            unpickler: Any = Salvager(file, buffers)
        else:
            unpickler = _Unpickler(file, buffers=buffers)
        unpickler.load()
        lost = {}
        for name in self.index["names"]:
            value = _call_as_code(unpickler.load)
            if is_salvaging and (reason := unpickler.damage(value)):
                lost[name] = reason
            elif settings.is_library_state(name):
                try:
                    settings.set_library_state(name, value)
                except FAILURES as fault:
                    lost[name] = reason_for(fault)
            elif not registry.is_tool(name) or name in self.index["hidden_tools"]:
                namespace[name] = value
            elif namespace.get(name) is not value:
                lost[name] = "a tool has that name now"
        return lost


def _call_as_code(function: Any) -> Any:
    """A formula, as in statsmodels, looks up its names in the frame that unpickles it."""
    return FunctionType((lambda call: call()).__code__, namespace)(function)


_load: _Load | None = None
# What `unpickle` has found, for `finish`. None if some value failed.
_facts: dict[str, Any] | None = None


def _current() -> _Load:
    assert _load is not None
    return _load


def _import(modules: list[str]) -> None:
    for name in modules:
        if name not in sys.modules and not name.endswith("__main__"):
            with suppress(*FAILURES):  # A value that needs it will say why it failed.
                __import__(name)


def begin(modules: list[str], bytecode: str, room: int | None) -> bool:
    """Imports the installed libraries. True, where the first release returns nothing."""
    global _load
    _load = _Load(modules, bytecode == MAGIC_NUMBER.hex(), room)
    _import(modules)
    return True


def additions(index: bytes) -> list[tuple[str, int | None]]:
    return restoring.additions(json.loads(index))


def leave_out_optional() -> None:
    """The variables at the end of the state, which did not fit the memory limit."""
    _current().leaves_out_optional = True


def receive(chunk: bytes | memoryview) -> None:
    load, rest = _current(), memoryview(chunk)
    while rest:
        if not (wanted := load.wanted):
            raise MalformedState("its state is longer than its index says")
        load.wanted, rest = load.receiver.send(rest[:wanted]), rest[wanted:]


def open_window() -> None:
    _current().window = receiving.map_window()


def receive_from_window(start: int, size: int) -> None:
    window = _current().window
    assert window is not None
    receive(window[start : start + size])


def unpickle(is_salvaging: bool) -> None:
    """Apart from `finish`, so that it can have more memory than the session keeps."""
    global _load, _facts
    load, _load = _current(), None
    if load.wanted:
        raise MalformedState("its state is shorter than its index says")
    _facts = _unpickle(load, is_salvaging)
    is_large = load.index["pickle"] > 1 << 20
    load.receiver.close()  # It refers to the load, whose memory must go now.
    del load
    if is_large:
        _worker.release_free_memory()


def _unpickle(load: _Load, is_salvaging: bool) -> dict[str, Any] | None:
    index, has_moved, before = load.index, load.has_moved_paths(), dict(namespace)
    lost = interpreter.restore(index["interpreter"], index["workspace"])
    lost |= restoring.missing_interpreters(index)
    importlib.invalidate_caches()
    _import(load.modules)
    for filename, text in index["sources"].items():
        sources.add(filename, text)
    rebuild.progress = load.progress
    try:
        with deep_recursion(_DEPTH):
            lost |= load.bind(is_salvaging)
        if "arrays" not in index:
            link_blocks_of_first_release()
        rebuild.progress.finish()
    except FAILURES:
        if is_salvaging:
            raise
        namespace.clear()
        namespace.update(before)
        return None
    finally:
        rebuild.progress = rebuild.Progress()
    for name in lost:  # A class is bound before it is complete.
        if name in before:
            namespace[name] = before[name]
        else:
            namespace.pop(name, None)
    lost.pop("__annotations__", None)
    for name in index["order"]:
        if name in namespace and name not in before:
            namespace[name] = namespace.pop(name)
    return {
        "lost": {
            name: why for name, why in lost.items() if name not in before or registry.is_tool(name)
        },
        "given": list(before),
        "sources": index["sources"],
        "python": sys.version.split()[0],
        "different_files": load.different_files,
        "old_workspace": index["workspace"] if has_moved else "",
    }


def finish(libraries: list[str], is_salvaging: bool) -> dict[str, Any] | None:
    """None if some value failed. The host then sends the state again, for salvaging."""
    global _facts
    if _load is not None:
        unpickle(is_salvaging)
    facts, _facts = _facts, None
    versions = {name: version for name in libraries if (version := version_of(name))}
    return facts and facts | {"libraries": versions}
