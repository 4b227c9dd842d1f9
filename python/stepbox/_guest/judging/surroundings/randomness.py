"""The global generators of `random` and numpy, once the test has seeded them.

A state never goes back to the test, or the solution could choose the test's random input.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib import import_module
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging.crossing.side import Note, Side

_SETTERS = {"random": ("seed", "setstate"), "numpy.random": ("seed", "set_state")}


def _state(name: str) -> tuple[Any, ...]:
    """From the generator itself, since the module's functions may be patched."""
    if name == "random":
        return sys.modules[name]._inst.getstate()  # type: ignore[no-any-return]
    algorithm, key, *rest = sys.modules["numpy.random.mtrand"]._rand.get_state()
    return algorithm, tuple(key.tolist()), *rest


def _before_seeding(notify: Callable[[str], object]) -> None:
    """From now on, `notify` gets the name of each generator that is about to be seeded."""

    def follow(name: str, module: Any) -> None:
        def followed(setter: Callable[..., object]) -> Callable[..., object]:
            @wraps(setter)
            def set_state(*args: object, **kwargs: object) -> object:
                notify(name)
                return setter(*args, **kwargs)

            return set_state

        vars(module).update({each: followed(vars(module)[each]) for each in _SETTERS[name]})

    for name in _SETTERS:
        when_imported(name, partial(follow, name))


class InTest:
    def __init__(self, side: Side, source: str) -> None:
        self._side, self._has_begun = side, False
        # For each seeded generator, the state that the solution knows of. None if it is new.
        self._sent: dict[str, object] = {}
        self._used_by_solution: set[str] = set()
        _before_seeding(self._start_anew)

    def _start_anew(self, name: str) -> None:
        if name in self._used_by_solution:
            self._check(name)
            self._used_by_solution.discard(name)
        self._sent[name] = None

    def _check(self, name: str) -> None:
        if _state(name) != self._sent[name]:
            self._side.doubt(f"the test drew from {name} after the solution had, with no new seed")

    def changes(self) -> Iterator[Note]:
        if not self._has_begun:
            self._has_begun = True
            yield ()
        for name, sent in list(self._sent.items()):
            if name in self._used_by_solution:
                self._check(name)
            elif (state := _state(name)) != sent:
                self._sent[name] = state
                yield name, state

    def apply(self, name: str) -> None:
        if type(name) is str and name in _SETTERS and name in sys.modules:
            self._sent.setdefault(name, _state(name))
            self._used_by_solution.add(name)


class InSolution:
    def __init__(self, side: Side) -> None:
        # The states that the test has given. None for a generator that the solution has seeded.
        self._given: dict[str, object] = {}
        _before_seeding(lambda name: self._given.update({name: None}))

    def changes(self) -> Iterator[Note]:
        for name, state in list(self._given.items()):
            if state is None or _state(name) != state:
                del self._given[name]
                yield (name,)

    def apply(self, name: str = "", state: object = None) -> None:
        if name:
            module = import_module(name)
            (module._inst.setstate if name == "random" else module.mtrand._rand.set_state)(state)
            self._given[name] = state
