"""The solution's end of the link. The solution can tamper with it, so nothing here is trusted."""

from __future__ import annotations

import sys
from collections import UserDict, UserList, UserString
from collections.abc import Callable, ItemsView, KeysView, Mapping, Sequence, Set
from importlib import import_module
from typing import Any, NoReturn

from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.classes import Origin
from stepbox._guest.judging.crossing.link import Exchange, Link
from stepbox._guest.judging.crossing.operations import OPERATIONS
from stepbox._guest.judging.crossing.side import Note
from stepbox._guest.judging.crossing.stand_ins import COMPARISONS
from stepbox._guest.judging.surroundings import process

_SURROUNDINGS = process.__name__.rpartition(".")[0]


class SolutionLink(Link):
    is_test = False

    def __init__(
        self,
        exchange: Exchange,
        setup_classes: dict[str, type],
        seconds: float | None,
        operations: dict[str, Callable[..., object]],
    ) -> None:
        super().__init__(exchange, setup_classes, seconds)
        self._operations = OPERATIONS | operations
        self._operations |= {"data": _as_data, "pyplot": _pyplot, "modules": _modules}
        self._doubts: dict[type[BaseException], str | None] = {}
        self.topics["process"] = process.InSolution(self)

    def perform(self, operation: str, *operands: Any) -> object:
        return self._operations[operation](*operands)

    def notes(self) -> list[Note]:
        notes = super().notes()
        for error, cause in list(self._doubts.items()):
            if cause is not None:
                self._doubts[error] = None
                notes.append(("doubt", cause, error is TypeError))
        return notes

    def take_notes(self, notes: Any) -> None:
        try:
            for name, *_ in notes:  # Before any patch is in force.
                if name not in self.topics:
                    topic = import_module(f"{_SURROUNDINGS}.{name}").InSolution(self)
                    self.topics = self.topics | {name: topic}
            for name, *change in notes:
                self.topics[name].apply(*change)
        except Exception as fault:
            self.refuse(f"what the test did around its call cannot be repeated: {fault!r}")

    def refuse(self, cause: str) -> NoReturn:
        if not self.refusal and not self.has_ended:
            self.refusal = cause
            self._exchange(("refusal", 0, cause))
        super().refuse(cause)

    def doubt(self, cause: str, error: type[BaseException] = BaseException) -> None:
        self._doubts.setdefault(error, cause)

    def real(self, origin: Origin) -> Any:
        try:
            return classes.load(origin)
        except ImportError:
            return None


def _modules() -> tuple[str, ...]:
    return tuple(sys.modules)


def _pyplot(name: str, args: tuple[object, ...], keywords: Any) -> object:
    return getattr(import_module("matplotlib.pyplot"), name)(*args, **dict(keywords))


def _as_data(value: Any, method: str) -> object:
    """Built-in data for which `method` gives what it does for `value`, or else None.

    NotImplemented if it gives that for every value of the test's.
    """
    owner = classes.defining_class(type(value), method)
    if owner is None:
        return NotImplemented
    code = getattr(vars(owner)[method], "__code__", None)
    is_generated = "__dataclass_fields__" in vars(owner) and code and code.co_filename == "<string>"
    if method in COMPARISONS and is_generated:
        return NotImplemented
    if owner in (UserDict, UserList, UserString):
        return value.data
    is_standard = owner.__module__ in ("builtins", "collections", "collections.abc")
    if is_standard or method == "__contains__":
        if isinstance(value, Mapping):
            return dict(value.items()) if is_standard else dict.fromkeys(value)
        if isinstance(value, Set | KeysView | ItemsView):
            return list(value) if method == "__contains__" else set(value)
        if method == "__contains__" and isinstance(value, Sequence) and not isinstance(value, str):
            return list(value)
    return None
