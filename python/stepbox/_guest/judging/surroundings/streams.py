"""Output that the test captures. The solution can add to it, and cannot read or erase it."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from typing import Any

from stepbox._guest.judging.crossing.side import Note, Side

NAMES = ("stdout", "stderr")


class InTest:
    def __init__(self, side: Side, source: str) -> None:
        self._originals = [getattr(sys, name) for name in NAMES]
        self._current = self._originals
        self._captures: list[Any] = []

    def changes(self) -> Iterator[Note]:
        if sys.stdout is self._current[0] and sys.stderr is self._current[1]:
            return
        before, self._current = self._current, [sys.stdout, sys.stderr]
        for name, old, new, original in zip(
            NAMES, before, self._current, self._originals, strict=True
        ):
            if new is not old:
                self._captures.append(new)
                yield name, None if new is original else len(self._captures) - 1

    def apply(self, number: int, pieces: tuple[str | bytes, ...]) -> None:
        stream = self._captures[number]
        for piece in pieces:
            (stream.write if type(piece) is str else stream.buffer.write)(piece)


class _Capture(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, number: int, written: list[tuple[int, list[Any]]]) -> None:
        self._number, self._written = number, written

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        return self._add(str.__str__(text))

    def _add(self, piece: str | bytes) -> int:
        if not self._written or self._written[-1][0] != self._number:
            self._written.append((self._number, []))
        self._written[-1][1].append(piece)
        return len(piece)

    @property
    def buffer(self) -> _BinaryCapture:
        return _BinaryCapture(self._number, self._written)


class _BinaryCapture(_Capture):
    def write(self, data: Any) -> int:
        return self._add(bytes(data))


class InSolution:
    def __init__(self, side: Side) -> None:
        self._originals = {name: getattr(sys, name) for name in NAMES}
        self._written: list[tuple[int, list[Any]]] = []

    def changes(self) -> Iterator[Note]:
        while self._written:
            number, pieces = self._written.pop(0)
            yield number, tuple(pieces)

    def apply(self, name: str, number: int | None) -> None:
        original = self._originals[name]
        setattr(sys, name, original if number is None else _Capture(number, self._written))
