"""A named session's engine, for as long as one caller holds it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from stepbox._engine import messages
from stepbox._engine.messages import History, Outcome, Progress, StepRequest
from stepbox._host.named.named_session import NamedSession
from stepbox._model.errors import SandboxError, UnavailableError
from stepbox._model.result import Error

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded, Event, Request
    from stepbox._engine.protocol import Engine


def _is_change(request: Request) -> bool:
    """Tools are no part of a saved session, and nor is a "setup" call."""
    if isinstance(request, messages.CallRequest):
        return request.effect == "change"
    return isinstance(request, StepRequest | messages.SetVariablesRequest)


def _displaces_pause(request: Request | None) -> bool:
    return isinstance(request, StepRequest) and request.command is None


class LocalLease:
    """The `Lease` of _engine/protocol.py. Once it has ended, nothing gets through it."""

    def __init__(self, named: NamedSession, caller: str, on_end: Callable[[], None]) -> None:
        self.named, self._on_end = named, on_end
        self._driver, self._engine = named.driver, named.driver.engine
        self.pool, self.policy, self.is_live = self._driver.pool, self._driver.policy, named.is_live
        self.was_last_caller, named.caller = named.is_live and named.caller == caller, caller
        self.kept: Any = named.kept if self.was_last_caller else None
        named.kept, self.limits = None, named.worker_limits
        # Held within each call that takes the engine's turn, and within each that writes a file.
        # They are reentrant for a signal's handler that closes the pool.
        self._driving, self._writing = threading.RLock(), threading.RLock()
        self._lock = threading.RLock()
        self._refusal: tuple[type[Exception], str] | None = None
        # Each caller numbers its requests from 1: its latest number, and the engine's for that.
        self._numbers, self._cancelled = (0, 0), 0
        self._request: Request | None = None
        self._missed: Outcome | None = None

    def take_up(self, checkpoints: list[int], was_known: bool = False) -> History | None:
        with self._turn():
            for number in self.named.checkpoints.keys() - set(checkpoints):
                self.discard(number)
            return self.named.history(was_known)

    def keep_paused(self, data: bytes | None, /) -> None:
        if not isinstance(data, bytes | None):
            raise TypeError("a paused step must be bytes")
        with self._turn(is_change=True):
            self.named.set_paused(data)
            self._save_if_paused()

    def _save_if_paused(self) -> None:
        if self._driver.paused_bytes:
            with self._writing:
                self.named.save()

    def start(self, number: int, request: Request, /) -> Event:
        driver = self._driver
        with self._turn(_is_change(request)):
            with self._lock:
                own, driver.next_request = driver.next_request, driver.next_request + 1
                self._numbers, self._request = (number, own), request
                if self._refusal or self._cancelled == number:
                    self._engine.cancel(own)
            if _displaces_pause(request):
                self.named.is_pause_doubtful = bool(driver.paused_bytes)
            try:
                return self._noted(self._engine.start(own, request))
            except Exception as fault:
                self.named.is_leaving_server |= isinstance(fault, UnavailableError)
                self._request = None
                raise

    def next(self) -> Event:
        return self._go_on(self._engine.next)

    def reply_then_next(self, ticket: int, body: Encoded, error: str | None, /) -> Event:
        return self._go_on(lambda: self._engine.reply_then_next(ticket, body, error))

    def _go_on(self, wait: Callable[[], Event]) -> Event:
        with self._driving:
            if self._refusal and (outcome := self._abandon()):
                return outcome
            self._require_open()
            return self._noted(wait())

    def abandon(self) -> Outcome | None:
        with self._driving:
            return self._abandon()

    def _abandon(self) -> Outcome | None:
        if self._request is not None:
            try:
                self._noted(outcome := self._engine.abandon())
                return outcome
            finally:
                self._request = None
        missed, self._missed = self._missed, None
        return missed

    def _noted(self, event: Event) -> Event:
        if isinstance(event, Outcome):
            request, self._request, error = self._request, None, event.result.error
            self._driver.steps, self.named.last_used = event.step, time.monotonic()
            if _displaces_pause(request) and not (error and error.kind == "cancelled"):
                self.named.set_paused(b"")
        return event

    def fork(self, disposable: bool = False) -> Engine | Error:
        with self._turn(is_change=True):  # The two share a workspace.
            return self._engine.fork(disposable)

    def fork_to_read(self) -> Engine | Error:
        with self._turn():
            return self._engine.fork_to_read()

    def continue_from(self, step: int, sources: dict[int, str], warnings: list[str], /) -> None:
        raise ValueError("a named session has a history of its own")

    def checkpoint(self) -> int | Error:
        with self._turn():
            if not isinstance(number := self._engine.checkpoint(), Error):
                self.named.checkpoints[number] = self._driver.steps, self._driver.load_notes
            return number

    def restore(self, number: int, /) -> list[str] | Error:
        with self._turn(is_change=True):
            then = self.named.checkpoints.get(number)
            warnings = self._engine.restore(number)
            if then is not None and not isinstance(warnings, Error):
                self._driver.steps, self._driver.load_notes = then
                self.named.set_paused(b"")
            return warnings

    def discard(self, number: int, /) -> None:
        if self.named.checkpoints.pop(number, None) is not None:
            self._engine.discard(number)

    def reset(self) -> None:
        with self._turn(is_change=True):
            self._driver.reset()
            self.named.set_paused(b"")

    def reply(self, ticket: int, body: Encoded, error: str | None, /) -> None:
        """Even after the end, since the engine counts a call as under way until it is answered."""
        self._engine.reply(ticket, body, error)

    def cancel(self, number: int, /) -> None:
        self._engine.require_own()
        with self._lock:
            self._cancelled = max(self._cancelled, number)
            if number == self._numbers[0] and self._request is not None:
                self._engine.cancel(self._numbers[1])

    def mark_unseen(self, step: int, state: str, /) -> None:
        self._engine.mark_unseen(step, state)

    def progress(self) -> Progress | None:
        return None if self._refusal else self._engine.progress()

    def write_file(self, path: bytes, data: bytes, /) -> None:
        with self._writing:
            self._require_open()
            self.named.will_change()
            self._engine.write_file(path, data)

    def read_file(self, path: bytes, /) -> bytes:
        self._require_open()
        return self._engine.read_file(path)

    def list_files(self) -> list[bytes]:
        self._require_open()
        return self._engine.list_files()

    def workspace(self) -> str:
        return self._engine.workspace()

    def require_own(self) -> None:
        self._engine.require_own()

    def close(self) -> None:
        self.end(ValueError, "the session is closed")

    def end(self, kind: type[Exception], reason: str) -> None:
        """Cancels any step, even one whose tool never returns. Later calls raise a `kind`."""
        try:
            self._engine.require_own()
        except SandboxError:
            return
        with self._lock:
            if self._refusal is not None:
                return
            self._refusal = kind, reason
            if self._request is not None:
                self._engine.cancel(self._numbers[1])
        try:
            with self._driving:
                with self._writing, suppress(SandboxError, ValueError):
                    self._missed = self._abandon()
                self.named.kept, self.kept = self.kept, None
                if kind is ValueError:
                    self._save_if_paused()
        finally:
            self._on_end()

    @contextmanager
    def _turn(self, is_change: bool = False) -> Iterator[None]:
        self._engine.require_own()
        with self._driving:
            self._require_open()
            if self._request is not None:
                raise ValueError("the session is already in use")
            if is_change:
                self.named.will_change()
            yield

    def _require_open(self) -> None:
        if self._refusal is not None:
            raise self._refusal[0](self._refusal[1])
        self.named.last_used = time.monotonic()
