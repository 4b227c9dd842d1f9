"""Session.save."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from stepbox._host.driver import Driver
from stepbox._host.pausing.storing import store
from stepbox._host.saving import session_file
from stepbox._host.saving.session_file import CHUNK_SIZE, Writer, file_path, has_shape, is_header
from stepbox._host.saving.worker_calls import AMPLE, BRIEF, call, relaxed
from stepbox._model.errors import SandboxError
from stepbox._model.limits import Limits, overlay
from stepbox._model.result import Error, StepError
from stepbox._model.saving import SaveReport

_MOST_STOPS = 10
_MOST_NAMED = 1000
_SLACK = 64 << 20


def _failure(reason: str) -> StepError:
    return StepError(Error(kind="crash", message=f"The session could not be saved: {reason}."))


class _Copy:
    """A throwaway copy of the worker, or where there can be none, the worker itself."""

    def __init__(self, session: Driver) -> None:
        self._session, self._driver = session, session
        self.warnings: list[str] = []
        self._limits = session.limits
        self.renew()

    def renew(self) -> None:
        self._discard()
        session, limits = self._session, self._session.limits
        try:
            engine = session.engine.fork_to_read()
        except SandboxError as fault:  # A server with no room for one more session.
            engine = Error(kind="policy", message=str(fault))
        if isinstance(engine, Error):
            self._limits = limits
            self.warnings = [
                "The variables were pickled in the session itself, so their own pickling methods "
                f"and its threads may have changed them meanwhile. {engine.message}"
            ]
        else:
            # It holds the variables and their pickle.
            self._limits = overlay(limits, Limits(memory=limits.memory and 2 * limits.memory))
            self._driver = Driver(session.pool, engine, self._limits)

    @property
    def is_separate(self) -> bool:
        return self._driver is not self._session

    def call(self, seconds: float, function: str, *arguments: object) -> Any:
        limits = relaxed(self._limits, seconds)
        return call(self._driver, limits, f"dumping.{function}", *arguments)

    def chunks(self, size: int) -> Iterator[bytes]:
        limits = relaxed(self._limits, AMPLE)
        while size:
            chunk = call(self._driver, limits, "dumping.next_chunk")
            if type(chunk) is not bytes or len(chunk) != min(size, CHUNK_SIZE):
                raise _failure("its worker sent other data than it had announced")
            size -= len(chunk)
            yield chunk

    def _discard(self) -> None:
        driver, self._driver = self._driver, self._session
        if driver is not self._session:
            driver.close()

    def close(self) -> None:
        if not self.is_separate:
            with suppress(StepError, SandboxError, ValueError):
                self.call(BRIEF, "end")
        self._discard()


def _start_over(copy: _Copy, failure: StepError) -> None:
    is_stop = failure.error.kind not in ("exception", "cancelled")
    has_cost_session = not copy.is_separate and failure.result and failure.result.state == "reset"
    if not is_stop or has_cost_session:
        raise failure
    copy.renew()


def _find_stoppers(copy: _Copy) -> dict[str, str]:
    """The variables whose pickling hangs, crashes or passes a limit."""
    names = copy.call(BRIEF, "names")
    if not has_shape(names, list, str):
        raise _failure("its worker's answer is malformed")
    stoppers = {}
    for name in names:
        try:
            copy.call(BRIEF, "probe", name)
        except StepError as failure:
            stoppers[name] = f"pickling it did not end well: {failure.error.message}"[:300]
            if len(stoppers) > _MOST_STOPS:
                raise
            _start_over(copy, failure)
    copy.renew()
    return stoppers


def _begin(copy: _Copy, room: int | None, skipped: list[str]) -> tuple[Any, dict[str, str]]:
    try:
        return copy.call(BRIEF, "begin", copy.is_separate, [], room, skipped, CHUNK_SIZE), {}
    except StepError as failure:
        _start_over(copy, failure)
    lost = _find_stoppers(copy)
    return copy.call(AMPLE, "begin", copy.is_separate, list(lost), room, skipped, CHUNK_SIZE), lost


def _within(workspace: str, paths: list[str]) -> list[str]:
    """A file that is saved into the workspace must not come to hold its own earlier versions."""
    root = os.path.join(os.path.realpath(workspace), "")
    return [path.removeprefix(root) for path in paths if path.startswith(root)]


def save(driver: Driver, path: object) -> SaveReport:
    limits = driver.limits
    with closing(Writer(file_path(path))) as writer, closing(_Copy(driver)) as copy:
        skipped = _within(driver.engine.workspace(), [writer.path, writer.temporary])
        facts, stoppers = _begin(copy, limits.disk, skipped)
        pending, warnings = b"", list[str]()
        if driver.paused is not None:
            pending, warnings = store(driver.paused, driver)
        loaded_at, notes = driver.load_notes
        header: dict[str, Any] = {
            "step": driver.steps,
            "notes": notes if loaded_at == driver.steps else [],
            "pending": len(pending),
        }
        if type(facts) is dict:
            header |= {name: facts.get(name) for name in session_file.FIELDS if name not in header}
        if not is_header(header):
            raise _failure("its worker's answer is malformed")
        most = limits.memory and limits.disk is not None and 2 * limits.memory + limits.disk
        if most and header["state"] > most + _SLACK:
            raise _failure("it would take more than Limits.memory and Limits.disk account for")
        lost, lost_files = header["lost"] | stoppers, header["lost_files"]
        for field, every in ("lost", lost), ("lost_files", lost_files):
            header[field] = dict(islice(every.items(), _MOST_NAMED))
        size = writer.write(header, pending, copy.chunks(header["state"]))
        warnings += copy.warnings
    return SaveReport(lost=lost, lost_files=lost_files, warnings=warnings, size=size)
