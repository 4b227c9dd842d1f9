"""What the host calls to load a session into a new worker. The state may be forged."""

from __future__ import annotations

import importlib
import io
import json
import os
import pickle
import sys
from _frozen_importlib_external import MAGIC_NUMBER
from collections import deque
from contextlib import suppress
from typing import Any

from stepbox._guest import startup
from stepbox._guest.saving import files, rebuild, settings
from stepbox._guest.saving.outcomes import FAILURES, deep_recursion, reason_for, version_of
from stepbox._guest.saving.rebuild import namespace
from stepbox._guest.step import sources
from stepbox._guest.tools import registry


class _Pickles(io.RawIOBase):
    """Frees each piece as it is read, so that the data is in memory about once."""

    def __init__(self) -> None:
        self.pieces: deque[bytes | memoryview] = deque()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self.pieces:
            return 0
        piece = memoryview(self.pieces.popleft())
        count = min(len(piece), len(buffer))
        buffer[:count] = piece[:count]
        if count < len(piece):
            self.pieces.appendleft(piece[count:])
        return count


class _Load:
    def __init__(self, modules: list[str], has_same_bytecode: bool, room: int | None) -> None:
        self.modules, self.has_same_bytecode = modules, has_same_bytecode
        self.index: dict[str, Any] = {}
        self.pickles = _Pickles()
        self.buffers: list[bytearray] = []
        self.different_files: list[str] = []
        self.receiver = self._receive(room)
        self.wanted = next(self.receiver)

    def _receive(self, room: int | None) -> files.Receiver[None]:
        size, text = bytearray(), bytearray()
        yield from files.receive(8, size.extend)
        yield from files.receive(int.from_bytes(size, "little"), text.extend)
        index = self.index = json.loads(text)
        files.check(index, room)
        pieces = self.pickles.pieces
        yield from files.receive(index["pickle"], lambda block: pieces.append(bytes(block)))
        for length in index["buffers"]:
            # It grows as the data comes, whatever size the index claims.
            self.buffers.append(buffer := bytearray())
            yield from files.receive(length, buffer.extend)
        self.different_files = yield from files.restore(index)
        yield 0

    def has_moved_paths(self) -> bool:
        old = self.index["workspace"]
        return old != startup.workspace and any(
            os.fsencode(old) in piece for piece in self.pickles.pieces
        )

    def bind(self, is_salvaging: bool) -> dict[str, str]:
        """Returns the names that are lost."""
        file = io.BufferedReader(self.pickles)
        unpickler: Any = pickle.Unpickler(file, buffers=self.buffers)
        if is_salvaging:
            from stepbox._guest.saving.salvage import Salvager

            unpickler = Salvager(file, self.buffers)
        unpickler.load()
        lost = {}
        for name in self.index["names"]:
            value = unpickler.load()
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
        lost.pop("__annotations__", None)
        return lost


_load: _Load | None = None


def _import(modules: list[str]) -> None:
    for name in modules:
        if name not in sys.modules and not name.endswith("__main__"):
            with suppress(*FAILURES):  # A value that needs it will say why it failed.
                __import__(name)


def begin(modules: list[str], bytecode: str, room: int | None) -> None:
    """Imports the installed libraries. Nothing from the file is here yet."""
    global _load
    _load = _Load(modules, bytecode == MAGIC_NUMBER.hex(), room)
    _import(modules)


def receive(chunk: bytes) -> None:
    assert _load is not None
    rest = memoryview(chunk)
    while rest:
        if not (wanted := _load.wanted):
            raise ValueError("its state is longer than its index says")
        _load.wanted, rest = _load.receiver.send(rest[:wanted]), rest[wanted:]


def finish(libraries: list[str], is_salvaging: bool) -> dict[str, Any] | None:
    """None if some value failed. The host then sends the state again, for salvaging."""
    global _load
    load, _load = _load, None
    assert load is not None
    if load.wanted:
        raise ValueError("its state is shorter than its index says")
    index, has_moved, before = load.index, load.has_moved_paths(), dict(namespace)
    settings.set_interpreter_state(index["interpreter"])
    importlib.invalidate_caches()
    _import(load.modules)
    for filename, text in index["sources"].items():
        sources.add(filename, text)
    rebuild.progress = rebuild.Progress(load.has_same_bytecode)
    try:
        with deep_recursion():
            lost = load.bind(is_salvaging)
        rebuild.progress.finish()
    except FAILURES:
        if is_salvaging:
            raise
        namespace.clear()
        namespace.update(before)
        return None
    finally:
        rebuild.progress = rebuild.Progress()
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
        "libraries": {name: version for name in libraries if (version := version_of(name))},
        "different_files": load.different_files,
        "old_workspace": index["workspace"] if has_moved else "",
    }
