"""What a value may amount to. src/values/budget.h and keys.h give the reason for each figure."""

from collections.abc import Iterator
from time import thread_time
from typing import Any

UNBOUNDED = 2**64 - 1
_MAX_DEPTH = 200
_MOST_WITH_ONE_HASH = 512
_MOST_WORK = 3e7

BIGNUM, NEGATIVE_BIGNUM, OBJECT, SHAREABLE, REFERENCE = 2, 3, 27, 28, 29
SET, SURROGATE_TEXT, COMPLEX, TUPLE, FROZENSET, BYTEARRAY = 258, 273, 43000, 46000, 46001, 46002
TYPED_ARRAYS = range(64, 88)


class Refused(Exception):
    """A value is past a bound. Encoding makes it a TypeError, and decoding a ValueError."""


def _collision() -> Refused:
    return Refused(
        "too many keys of a dict or set have hashes that collide. Pass a list, or use strings as "
        "keys"
    )


class Budget:
    """Counts a value's size in memory, its size for whoever walks it, and its depth."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self.room = max_size
        self.walked = self.depth = self._deepest = 0
        self._has_references = False
        self._collision_work = 0.0
        self._insertion_allowance = 0.5

    def add(self, size: int, walked: int) -> None:
        self.walked += walked
        if self._max_size != UNBOUNDED:
            self.room -= size
        if self.room < 0 or self.walked > UNBOUNDED:
            raise self.too_large()

    def too_large(self) -> Refused:
        message = "the value is too large to copy"
        if (size := self._max_size) != UNBOUNDED:
            units = ["bytes", "KiB", "MiB", "GiB"]
            while size and size % 1024 == 0 and len(units) > 1:
                size, units = size // 1024, units[1:]
            message += f": it would take more than {size} {units[0]} (value_size)"
        if self._has_references:
            message += ", counting shared parts each time that they appear"
        return Refused(f"{message}. Pass a part or a summary of it, or write it to a file")

    def descend(self) -> None:
        """The caller takes one off `depth` afterwards."""
        self.depth += 1
        if self.depth > self._deepest:
            self._reach(self.depth)

    def _reach(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise Refused(
                f"the value is nested more than {_MAX_DEPTH} levels deep, which is the greatest "
                "depth that can be copied, or has a cycle. Pass a flatter one"
            )
        self._deepest = max(self._deepest, depth)

    def start(self) -> tuple[int, int]:
        started, self._deepest = (self.walked, self._deepest), self.depth
        return started

    def finish(self, started: tuple[int, int]) -> tuple[int, int]:
        """The size and height of what was counted since `start`."""
        extent = (self.walked - started[0], self._deepest - self.depth)
        self._deepest = max(self._deepest, started[1])
        return extent

    def reference(self, size: int, height: int) -> None:
        self._has_references = True
        self._reach(self.depth + height)
        self.add(size, size)

    def check_hashes(self, keys: list[Any], sizes: list[int]) -> None:
        """Find keys with equal hashes in one container, before any two are compared."""
        groups: dict[bytes, list[int]] = {}  # By bytes, whose own hashes are salted.
        for key, size in zip(keys, sizes, strict=True):
            kind = type(key)
            if kind is not str and kind is not bytes and not (kind is int and abs(key) < 2**60):
                groups.setdefault(hash(key).to_bytes(8, "big", signed=True), []).append(size)
        for group in groups.values():
            each_once = sum(1 + size / 64 + (size / 256) ** 2 for size in group)
            self._collision_work += each_once * (len(group) - 1) / 2
            if len(group) > _MOST_WITH_ONE_HASH or self._collision_work > _MOST_WORK:
                raise _collision()

    def timed_slices(self, sizes: list[int]) -> Iterator[slice]:
        """Slices of keys to insert, for as long as that takes time in proportion to their size."""
        if len(sizes) <= 512:
            yield slice(None)
            return
        for first in range(0, len(sizes), 512):
            part, started = slice(first, first + 512), thread_time()
            yield part
            explained = 40e-9 * (32 * 512 + sum(sizes[part]))
            self._insertion_allowance += explained - (thread_time() - started)
            if self._insertion_allowance < 0:
                raise _collision()
