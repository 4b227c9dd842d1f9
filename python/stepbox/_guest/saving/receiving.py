"""Takes the parts of a saved state as they come, in blocks of any size."""

from __future__ import annotations

import io
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from stepbox import _worker
from stepbox._guest.saving import rebuild

T = TypeVar("T")
# It yields how many bytes it wants at most, and is sent at least one.
Receiver = Generator[int, memoryview, T]

_MIB = 1 << 20
_PEEK = 64


class MalformedState(ValueError):
    """No release of stepbox wrote this. The host knows the class by its name."""


def receive(size: int, take: Callable[[memoryview], object]) -> Receiver[None]:
    while size > 0:
        block = yield min(size, _MIB)
        take(block)
        size -= len(block)


def _receive_into(memory: Any) -> Receiver[None]:
    """`memory` is fresh. Zeros are not written, so that they take no room, as they may not have."""
    filled = 0
    while filled < len(memory):
        block = yield min(len(memory) - filled, _MIB)
        if any(block[:_PEEK]) or bytes(block) != bytes(len(block)):
            memory[filled : filled + len(block)] = block
        filled += len(block)


def receive_array(size: int, dtype: str, shape: list[int], order: str) -> Receiver[object]:
    """Straight into the array's own memory. None if numpy is missing."""
    try:
        numpy = __import__("numpy")
    except ImportError:
        yield from receive(size, len)
        return None
    array = numpy.zeros(shape, dtype, order)
    if array.nbytes != size or array.dtype.hasobject:
        raise MalformedState("an array does not match its data")
    yield from _receive_into(memoryview(rebuild.items_of(array).view("u1")))
    return array


class Pickles(io.RawIOBase):
    """Gives back its memory as it is read, so that the data is in memory about once."""

    def __init__(self, size: int) -> None:
        self._size, self._position, self._freed = size, 0, 0
        self._memory: Any = bytearray(size) if size <= _MIB else self._map(size)

    @staticmethod
    def _map(size: int) -> object:
        import mmap

        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        return memory

    def receive(self) -> Receiver[None]:
        """The memo would keep every passing tuple and dictionary to the end, so it is trimmed."""
        yield from _receive_into(self._memory)
        self._size = _worker.trim_memo(self._memory)

    def mentions(self, text: bytes) -> bool:
        return bool(self._memory.find(text, 0, self._size) >= 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        start = self._position
        self._position = min(self._size, start + len(buffer), start + 2 * _MIB)
        buffer[: self._position - start] = memoryview(self._memory)[start : self._position]
        if count := (self._position - self._freed) // (2 * _MIB) * (2 * _MIB):
            self._memory.madvise(__import__("mmap").MADV_DONTNEED, self._freed, count)
            self._freed += count
        return self._position - start


def map_window() -> memoryview:
    """The memory that the host has sent with this call, for the state to pass through."""
    import mmap

    with open(_worker.take_file(), "r+b", 0) as file:
        return memoryview(mmap.mmap(file.fileno(), 0))
