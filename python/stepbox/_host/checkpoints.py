"""Checkpoints: the engine keeps the worker's side of each, and this the front's."""

import weakref
from typing import Any

from stepbox._host.driver import Driver, HeldCheckpoints
from stepbox._model.result import Error, StepError


class Checkpoint:
    """A session's memory, threads and workspace as they were. `Session.checkpoint` makes one."""

    __module__ = "stepbox"

    def __init__(self, driver: Driver, number: int) -> None:
        _places[self] = session, _ = weakref.ref(driver.checkpoints), number
        self._discard = weakref.finalize(self, _discard, session, number)
        self._discard.atexit = False

    def discard(self) -> None:
        """Free it. So do closing its session and garbage collection. Safe from any thread."""
        self._discard()

    def __reduce__(self) -> Any:
        raise TypeError("a checkpoint lasts only as long as its session. Session.save makes a file")

    def __repr__(self) -> str:
        session, number = _places[self]
        is_held = (held := session()) is not None and number in held.ways_back
        return f"<Checkpoint {number if is_held else 'discarded'}>"


# Each one's session, which it does not keep alive, and the engine's number for it.
_places: weakref.WeakKeyDictionary[Checkpoint, tuple[weakref.ref[HeldCheckpoints], int]]
_places = weakref.WeakKeyDictionary()


def _discard(session: weakref.ref[HeldCheckpoints], number: int) -> None:
    if (held := session()) is not None and held.ways_back.pop(number, None) is not None:
        held.engine.discard(number)


def take(driver: Driver) -> Checkpoint:
    number = driver.engine.checkpoint()
    if isinstance(number, Error):
        raise StepError(number)
    tools, handles = driver.toolbox.tools, driver.converter.handles.copy()
    # The paused step is the very same, so that a call which has been made since is not made again.
    steps, paused, load_notes = driver.steps, driver.paused, driver.load_notes

    def go_back(driver: Driver) -> None:
        driver.toolbox.cancel_calls()
        driver.toolbox.replace(tools)
        driver.converter.handles.go_back_to(handles)
        driver.steps, driver.paused, driver.load_notes = steps, paused, load_notes

    driver.checkpoints.ways_back[number] = go_back
    return Checkpoint(driver, number)


def restore(driver: Driver, checkpoint: Checkpoint) -> list[str]:
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(f"restore takes a stepbox.Checkpoint, not {type(checkpoint).__name__}")
    session, number = _places[checkpoint]
    if session() is not driver.checkpoints:
        raise ValueError("the checkpoint is of another session, or of one that has ended")
    go_back = driver.checkpoints.ways_back.get(number)
    # The engine says whether it is the session that has gone, or the checkpoint.
    warnings = driver.engine.restore(0 if go_back is None else number)
    if isinstance(warnings, Error):
        raise StepError(warnings)
    assert go_back is not None
    go_back(driver)
    return warnings
