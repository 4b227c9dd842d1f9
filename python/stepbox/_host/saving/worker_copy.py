"""The worker that pickles a session, and what is done when that hangs or crashes."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

from stepbox._host.driver import Driver
from stepbox._host.saving import window
from stepbox._host.saving.session_file import CHUNK_SIZE, LARGE, has_shape
from stepbox._host.saving.worker_calls import (
    AMPLE,
    BRIEF,
    call,
    call_each,
    relaxed,
    with_room_for_pickle,
)
from stepbox._model.errors import SandboxError
from stepbox._model.result import Error, StepError

_MOST_STOPS = 10


def failure_of_save(reason: str) -> StepError:
    return StepError(Error(kind="crash", message=f"The session could not be saved: {reason}."))


class WorkerCopy:
    """A throwaway copy of the worker, or where none will do, the worker itself.

    The session's threads stay parked for as long as it gets no request, so all that comes from a
    copy is of one moment.
    """

    def __init__(self, session: Driver, optional: list[str]) -> None:
        self._session, self._driver, self._optional = session, session, optional
        self._limits = with_room_for_pickle(session.limits)
        self._needs_threads = False
        self.warnings: list[str] = []
        self.peak_memory = 0
        self.is_first_release = False

    def _renew(self) -> None:
        self._discard()
        session = self._session
        try:
            engine = (
                Error(kind="policy", message="Pickling them needs threads, which a copy lacks.")
                if self._needs_threads
                else session.engine.fork_to_read()
            )
        except SandboxError as fault:  # A server with no room for one more session.
            engine = Error(kind="policy", message=str(fault))
        if isinstance(engine, Error):
            self.warnings = [
                "The variables were pickled in the session itself, so their own pickling methods "
                f"and its threads may have changed them meanwhile. {engine.message}"
            ]
        else:
            self._driver = Driver(session.pool, engine, self._limits)
        try:
            self._call(BRIEF, "prepare", self._is_separate, self._optional)
        except StepError as failure:
            if failure.error.type != "AttributeError":
                raise
            self.is_first_release = True

    @property
    def _is_separate(self) -> bool:
        return self._driver is not self._session

    def _call(self, seconds: float, function: str, *arguments: object) -> Any:
        limits = relaxed(self._limits, seconds)
        value, usage = call(self._driver, limits, f"dumping.{function}", *arguments)
        self.peak_memory = max(self.peak_memory, usage.peak_memory)
        return value

    def begin(self, skipped: list[str], stoppers: dict[str, str]) -> Any:
        """Pickles all but the `stoppers`, and adds to them. Returns the worker's facts."""

        def attempt(seconds: float) -> Any:
            self._renew()
            arguments = list(stoppers), self._limits.disk, skipped, CHUNK_SIZE
            return self._call(seconds, "begin", self._is_separate, *arguments)

        try:
            return attempt(BRIEF)
        except StepError as failure:
            self._require_recoverable(failure)
        self._find_stoppers(stoppers)
        try:
            return attempt(AMPLE)
        except StepError as failure:
            if failure.error.type != "ThreadsNeeded" or not self._is_separate:
                raise
        self._needs_threads = True
        return attempt(AMPLE)

    def _require_recoverable(self, failure: StepError) -> None:
        error, result = failure.error, failure.result
        is_stop = error.kind not in ("exception", "cancelled") or error.type == "ThreadsNeeded"
        has_cost_session = not self._is_separate and result and result.state == "reset"
        if not is_stop or has_cost_session:
            raise failure

    def _find_stoppers(self, stoppers: dict[str, str]) -> None:
        """The variables whose pickling hangs, crashes or passes a limit."""
        self._renew()
        names = self._call(BRIEF, "names")
        if not has_shape(names, list, str):
            raise failure_of_save("its worker's answer is malformed")
        waits = 0
        for name in names:
            try:
                if name not in stoppers:
                    self._call(BRIEF, "probe", name)
            except StepError as failure:
                self._require_recoverable(failure)
                if failure.error.type != "ThreadsNeeded":
                    stoppers[name] = f"pickling it did not end well: {failure.error.message}"[:300]
                elif (waits := waits + 1) > _MOST_STOPS:
                    return
                if len(stoppers) > _MOST_STOPS:
                    raise
                self._renew()

    def chunks(self, total: int) -> Generator[bytes | memoryview, None, None]:
        """Each lasts until the one after the next is asked for."""
        shared = None
        if self._is_separate and total > LARGE:
            shared = window.open_window(self._driver, relaxed(self._limits, AMPLE), "dumping")
        if shared is not None:
            for start, size in window.turns(total):
                self._require_announced(self._call(AMPLE, "fill_window", start, size) == size)
                yield shared[start : start + size]
            return
        starts = range(0, total, CHUNK_SIZE)
        if self._is_separate:
            limits = relaxed(self._limits, AMPLE)
            answers = call_each(self._driver, limits, "dumping.next_chunk", (() for _ in starts))
        else:
            answers = (self._call(AMPLE, "next_chunk") for _ in starts)
        with closing(answers):
            for start, chunk in zip(starts, answers, strict=True):
                size = min(CHUNK_SIZE, total - start)
                self._require_announced(type(chunk) is bytes and len(chunk) == size)
                yield chunk

    def changed_files(self) -> list[str]:
        paths: list[str] = [] if self.is_first_release else self._call(AMPLE, "changed_files")
        self._require_announced(has_shape(paths, list, str))
        return paths

    @staticmethod
    def _require_announced(is_as_announced: bool) -> None:
        if not is_as_announced:
            raise failure_of_save("its worker sent other data than it had announced")

    def _discard(self) -> None:
        driver, self._driver = self._driver, self._session
        if driver is not self._session:
            driver.close()

    def close(self) -> None:
        if self.warnings and not self._is_separate:
            with suppress(StepError, SandboxError, ValueError):
                self._call(BRIEF, "end")
        self._discard()
