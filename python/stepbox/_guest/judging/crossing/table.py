"""The objects that both processes know, each under one number."""

from __future__ import annotations

from sys import getrefcount
from typing import Any

from stepbox._guest.judging.crossing.contents import Contents

# Up to this many stand-ins are looked over at each message. More are when their number has doubled.
_FEW = 64


class Entry:
    """An object that has crossed.

    With `contents` or a `state`, each side has a copy, and sends its changes. An object that
    `is_lent` is the original of a stand-in, and is kept until the other side lets go of that.
    """

    __slots__ = ("contents", "is_lent", "mark", "number", "receipts", "state", "value")

    def __init__(self, number: int, value: Any, is_lent: bool, contents: Contents | None) -> None:
        self.number, self.value, self.is_lent, self.contents = number, value, is_lent, contents
        # What it held when the two sides last agreed.
        self.state: Any = None
        self.receipts = 0
        self.mark = ""


class Table:
    def __init__(self, first_number: int) -> None:
        self.by_number: dict[int, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self.copies: dict[int, Entry] = {}
        self._stand_ins: dict[int, Entry] = {}
        self._next_number, self._next_sweep = first_number, _FEW

    def new_number(self) -> int:
        """One side's are odd, and the other's even."""
        self._next_number += 2
        return self._next_number

    def is_own_number(self, number: int) -> bool:
        return (number - self._next_number) % 2 == 0

    def add(self, entry: Entry, *, is_copy: bool) -> Entry:
        self.by_number[entry.number] = self.by_id[id(entry.value)] = entry
        if is_copy:
            self.copies[entry.number] = entry
        elif not entry.is_lent:
            self._stand_ins[entry.number] = entry
        return entry

    def has_lent(self) -> bool:
        return any(entry.is_lent for entry in self.by_number.values())

    def remove(self, number: int) -> None:
        entry = self.by_number.pop(number)
        self.by_id.pop(id(entry.value), None)
        self.copies.pop(number, None)
        self._stand_ins.pop(number, None)
        entry.value = entry.state = None

    def remove_unused(self) -> list[int]:
        """Those that only this table holds. A container comes before what it has brought."""
        entries = [*self.copies.values()]
        is_due = not _FEW < len(self._stand_ins) < self._next_sweep
        if is_due:
            entries += self._stand_ins.values()
        numbers = []
        for entry in entries:
            if not entry.is_lent and _references(entry) <= _UNUSED:
                numbers.append(entry.number)
                self.remove(entry.number)
        if is_due:
            self._next_sweep = 2 * len(self._stand_ins)
        return numbers


def _references(entry: Entry) -> int:
    return getrefcount(entry.value)


_UNUSED = _references(Entry(0, object(), False, None))
