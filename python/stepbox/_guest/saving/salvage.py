"""A slow unpickler, in which an object that fails costs only the values that reach it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from typing import Any

from stepbox._guest.saving import rebuild, rebuild_libraries
from stepbox._guest.saving.outcomes import FAILURES, reason_for

_ATOMS = (int, float, str, bytes, bool, type(None))
# How many operands an instruction takes from the stack. None is all since the last mark.
_MAKING = {
    pickle.REDUCE: 2,
    pickle.NEWOBJ: 2,
    pickle.NEWOBJ_EX: 3,
    pickle.STACK_GLOBAL: 2,
    pickle.TUPLE1: 1,
    pickle.TUPLE2: 2,
    pickle.TUPLE3: 3,
    pickle.TUPLE: None,
    pickle.FROZENSET: None,
}
# These change the object below their operands.
_FILLING = {
    pickle.BUILD: 1,
    pickle.APPEND: 1,
    pickle.SETITEM: 2,
    pickle.APPENDS: None,
    pickle.SETITEMS: None,
    pickle.ADDITEMS: None,
}
_FILLERS = (*rebuild.FILLERS, *rebuild_libraries.FILLERS)
_TUPLES = (pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3, pickle.TUPLE)
_Unpickler: Any = pickle._Unpickler  # type: ignore[attr-defined, unused-ignore]


def _guarded(code: bytes, count: int | None) -> Callable[[Any], None]:
    """The instruction, which leaves the stack in its usual shape even if it fails."""
    plain = _Unpickler.dispatch[code[0]]

    def run(self: Salvager) -> None:
        below = self.metastack[-1] if count is None else self.stack
        height, marks = len(below) - (count or 0), len(self.metastack) - (count is None)
        operands = list(self.stack) if count is None else below[height:]
        target = below[height - 1] if code in _FILLING else None
        if code == pickle.REDUCE and any(operands[0] is each for each in _FILLERS):
            target = operands[1][0]
        reason = next(filter(None, map(self.damage, [*operands, target])), None)
        # A tuple is always made, so that a filler's target can be found in it.
        has_run = reason is None or code in _TUPLES
        if has_run:
            try:
                plain(self)
            except FAILURES as fault:
                reason, has_run = reason_for(fault), False
        if not has_run:
            del below[height:], self.metastack[marks:]
            self.stack, self.append = below, below.append
            if code in _MAKING:
                below.append(object())
        self.note(below[-1] if target is None else target, operands, reason)

    return run


class Salvager(_Unpickler):  # type: ignore[misc]
    dispatch = _Unpickler.dispatch | {
        code[0]: _guarded(code, count) for code, count in (_MAKING | _FILLING).items()
    }

    def __init__(self, file: object, buffers: Iterable[bytearray]) -> None:
        super().__init__(file, buffers=buffers)
        # By id. Each entry holds its object, so that the id stays its own.
        self._damaged: dict[int, tuple[object, str]] = {}
        self._holders: dict[int, list[object]] = {}

    def persistent_load(self, box: tuple[object]) -> object:
        return box[0]

    def damage(self, value: object) -> str | None:
        """Why `value`, or something within it, did not load."""
        entry = self._damaged.get(id(value))
        return None if entry is None else entry[1]

    def note(self, holder: object, parts: list[object], reason: str | None) -> None:
        if type(holder) in _ATOMS:
            return
        # A part that is in a cycle is not complete yet, and may still fail.
        for part in parts:
            if type(part) not in _ATOMS:
                self._holders.setdefault(id(part), [part]).append(holder)
        waiting = [holder]
        while reason is not None and waiting:
            if id(value := waiting.pop()) not in self._damaged:
                self._damaged[id(value)] = value, reason
                waiting += self._holders.get(id(value), ())
