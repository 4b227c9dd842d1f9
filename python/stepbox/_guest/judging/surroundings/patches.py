"""What the test puts into a module or a library's class is put into the solution's too."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.side import Note, Side
from stepbox._guest.judging.surroundings import streams

_MISSING = object()
_SOLUTION = ("solution", "")
_OTHER_TOPICS = (*streams.NAMES, "argv", "path", "modules")


def _load_formats() -> None:
    """They would otherwise bind a mock, if first needed while `datetime.date` is patched."""
    for name in ("times", "numeric", "identifiers"):
        import_module(f"stepbox._values.{name}")


class _Watch:
    def __init__(self, target: object, name: str, place: object) -> None:
        self.target, self.name, self.place = target, name, place
        self.original = self.sent = vars(target).get(name, _MISSING)


class _Watched:
    """The target of one assignment in the test's code."""

    def __init__(self, target: object, change: Callable[..., None]) -> None:
        object.__setattr__(self, "parts", (target, change))

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "parts")[0], name)

    def __setattr__(self, name: str, value: object) -> None:
        target, change = object.__getattribute__(self, "parts")
        change(target, name, value)

    def __delattr__(self, name: str) -> None:
        target, change = object.__getattribute__(self, "parts")
        change(target, name)


class InTest:
    """It learns of `mock.patch`, `monkeypatch`, `setattr` and assignments."""

    def __init__(self, side: Side, source: str) -> None:
        self._side = side
        self._watches = {(id(sys), "stdin"): _Watch(sys, "stdin", ("sys", ""))}
        # The test has built-ins of its own, behind which are the solution's names.
        self.test_builtins: dict[str, Any] = {}
        for patcher in ("unittest.mock", "_pytest.monkeypatch"):
            when_imported(patcher, self._follow)

    def _follow(self, patcher: ModuleType) -> None:
        vars(patcher).update(setattr=self._patch, delattr=self._patch)

    def _patch(self, target: object, name: str, *value: object) -> None:
        kind = type(target)
        is_library_object = not (
            issubclass(kind, type | ModuleType)
            or classes.is_stand_in(target)
            or kind.__module__ in ("__main__", "unittest.mock", "builtins", "_pytest.config")
        )
        if is_library_object:
            self._side.doubt(f"the test patched a {kind.__name__}, and the solution has its own")
        self.change(target, name, *value)

    def change(self, target: object, name: str, *value: object) -> None:
        """`setattr`, or with no value `delattr`."""
        if (id(target), name) not in self._watches and (place := self._place(target, name)):
            _load_formats()
            self._watches[id(target), name] = _Watch(target, name, place)
        (setattr if value else delattr)(target, name, *value)
        if target is builtins:
            self.test_builtins.pop(name, None)
            self.test_builtins.update({name: value[0]} if value else {})

    def watched(self, target: object) -> object:
        is_shared = issubclass(type(target), type | ModuleType)
        return _Watched(target, self.change) if is_shared else target

    def _place(self, target: object, name: str) -> object:
        """How the solution finds the target, if it has one."""
        if classes.is_stand_in(target) or not issubclass(type(target), type | ModuleType):
            return None
        if any(target is each for each in self._side.setup_classes.values()):
            return target
        if target is sys.modules["__main__"] or target is sys.modules["solution"]:
            return _SOLUTION
        return None if target is sys and name in _OTHER_TOPICS else classes.origin_of(target)

    def changes(self) -> Iterator[Note]:
        changed: list[tuple[object, ...]] = []
        for watch in self._watches.values():
            value = vars(watch.target).get(watch.name, _MISSING)
            if value is not watch.sent:
                watch.sent = value
                patch = (
                    (() if value is _MISSING else (value,)) if value is not watch.original else None
                )
                changed.append((watch.place, watch.name, patch))
        if changed:
            yield tuple(changed)

    def apply(self) -> None:
        raise ValueError("the solution cannot patch the test")


class InSolution:
    def __init__(self, side: Side) -> None:
        self._originals: dict[tuple[object, str], object] = {}
        _load_formats()

    def changes(self) -> tuple[Note, ...]:
        return ()

    def apply(self, *changes: tuple[Any, str, tuple[object, ...] | None]) -> None:
        """A patch is (its value,), or () to remove the name. None undoes it."""
        # All imports come first, as they had in the test.
        targets = [
            classes.load(place) if type(place) is tuple else place for place, _, _ in changes
        ]
        for target, (_, name, patch) in zip(targets, changes, strict=True):
            present = vars(target).get(name, _MISSING)
            original = self._originals.setdefault((target, name), present)
            if patch is None:
                del self._originals[target, name]
                patch = () if original is _MISSING else (original,)
            if patch:
                setattr(target, name, patch[0])
            elif present is not _MISSING:
                delattr(target, name)
