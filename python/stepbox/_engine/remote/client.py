"""The Engine and EnginePool that stand for a server's."""

from __future__ import annotations

import _thread
import contextlib
import errno
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

from stepbox._engine.messages import Outcome, Progress, SessionSettings, StepRequest, ToolRequest
from stepbox._engine.remote.connection import Address, Connection
from stepbox._engine.remote.records import EVENTS
from stepbox._model.errors import SandboxError
from stepbox._model.limits import Limits
from stepbox._model.policy import Policy, Protection
from stepbox._model.result import Error
from stepbox._values import portable
from stepbox._values.portable.bounds import UNBOUNDED

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded, Event, Request
    from stepbox._engine.protocol import Codec


# Room for the rest of a message that holds one value.
_ENVELOPE = 4096


class _PortableCodec:
    Encoded = portable.Encoded
    decode = staticmethod(portable.decode)

    def __init__(self, max_request: int) -> None:
        self._max_size = max_request - _ENVELOPE

    def encode(self, value: object, converter: object, /) -> portable.Encoded:
        encoded = portable.encode(value, converter)
        if len(encoded) > self._max_size:
            raise TypeError(
                f"it is larger than the {self._max_size:,} bytes that the server takes at once "
                "(stepbox serve --max-request)"
            )
        return encoded


class RemoteEngine:
    """One session on a server. It lasts as long as its connection."""

    def __init__(self, pool: RemotePool, method: str, *arguments: object) -> None:
        self._pool = pool
        self._connection = pool.connection_for(method)
        try:
            opened = self.opened = self._connection.call(method, *arguments)
        except BaseException:
            self._connection.close()
            raise
        self._connection.holds = "named session" if method == "attach" else "session"
        self._workspace: str = opened["workspace"]
        self.workspace_key: str = opened["workspace_key"]
        self._is_closed = False
        self._request: Request | None = None
        self._last_sent = 0
        # The server holds the step at a tool's call, as the local engine's caller would.
        self._server_waits = False
        self._discarded: list[int] = []
        self._discarding = threading.Lock()
        pool.enrol(self)

    def start(self, number: int, request: Request, /) -> Event:
        self._require_open()
        self._request = request
        if number > self._last_sent:
            self.send_ahead(number, request)
        return self.next()

    def send_ahead(self, number: int, request: Request, /) -> None:
        """The server begins it when those before it have ended. `start` then only waits for it."""
        if getattr(request, "live_displays", False) and self._connection.revision < 1:
            raise SandboxError("the server's stepbox is too old to have on_display")
        self._connection.send("start", number, request)
        self._last_sent = number

    def next(self) -> Event:
        if self._server_waits:
            self._server_waits = False
            self._connection.send("next")
        try:
            event: Event = self._connection.receive(EVENTS)
        except Exception:
            self._request = None
            raise
        if isinstance(event, ToolRequest):
            self._server_waits = not event.detached
        elif isinstance(event, Outcome):
            self._request = None
        return event

    def reply_then_next(self, ticket: int, body: Encoded, error: str | None, /) -> Event:
        self._connection.send("reply", ticket, body, error, self._server_waits)
        self._server_waits = False
        return self.next()

    def reply(self, ticket: int, body: Encoded, error: str | None, /) -> None:
        self.require_own()
        self._connection.send("reply", ticket, body, error, False)

    def abandon(self) -> Outcome | None:
        request, self._request, self._server_waits = self._request, None, False
        if request is None or not self._pool.is_own():
            return None
        with contextlib.suppress(SandboxError):
            if (outcome := self._connection.call("abandon")) is not None:
                self._connection.take_all(EVENTS)
                return outcome  # type: ignore[no-any-return]
        # The request had ended first.
        for event in self._connection.take_all(EVENTS):
            if isinstance(event, Outcome):
                if isinstance(request, StepRequest):
                    self.mark_unseen(event.step, event.result.state)
                return event
        return None

    def fork(self, disposable: bool = False) -> RemoteEngine | Error:
        return self._adopt(self._call("fork", disposable))

    def fork_to_read(self) -> RemoteEngine | Error:
        ticket = self._call("fork_to_read")
        try:
            return self._adopt(ticket)
        except ValueError as fault:  # A load balancer has chosen another server.
            raise SandboxError(str(fault)) from None

    def continue_from(self, step: int, sources: dict[int, str], warnings: list[str], /) -> None:
        self._call("continue_from", step, sources, warnings)

    def _adopt(self, ticket: str | Error) -> RemoteEngine | Error:
        return ticket if isinstance(ticket, Error) else RemoteEngine(self._pool, "adopt", ticket)

    def checkpoint(self) -> int | Error:
        if self._connection.revision < 1:
            raise SandboxError("the server's stepbox is too old to have checkpoints")
        self._send_discards()
        number: int | Error = self._call("checkpoint")
        return number

    def restore(self, number: int, /) -> list[str] | Error:
        warnings: list[str] | Error = self._call("restore", number)
        return warnings

    def discard(self, number: int, /) -> None:
        """The collector may call this on a thread that holds the connection's lock."""
        if self._pool.is_own():
            self._discarded.append(number)
            with contextlib.suppress(RuntimeError):  # The next checkpoint sends it.
                _thread.start_new_thread(self._send_discards, ())

    def _send_discards(self) -> None:
        with self._discarding, contextlib.suppress(SandboxError, ValueError):
            while self._discarded:
                self._call("discard", self._discarded.pop())

    def reset(self) -> None:
        self._call("reset")

    def cancel(self, number: int, /) -> None:
        self.require_own()
        self._connection.send("cancel", number)

    def mark_unseen(self, step: int, state: str, /) -> None:
        if self._pool.is_own():
            self._connection.send("unseen", step, state)

    def progress(self) -> Progress | None:
        progress: Progress | None = self._call("progress")
        return progress

    def write_file(self, path: bytes, data: bytes, /) -> None:
        if len(data) > (most := self._pool.max_request - _ENVELOPE - len(path)):
            reason = (
                f"The server takes at most {most:,} bytes at once (stepbox serve --max-request)"
            )
            raise OSError(errno.EFBIG, reason, path.decode(errors="surrogateescape"))
        self._call("write_file", path, data)

    def read_file(self, path: bytes, /) -> bytes:
        data: bytes = self._call("read_file", path)
        return data

    def list_files(self) -> list[bytes]:
        paths: list[bytes] = self._call("list_files")
        return paths

    def workspace(self) -> str:
        return self._workspace

    def has_workspace(self, path: str | None) -> bool:
        """`path` has been made absolute by this machine's rules, which may be those of Windows."""
        return not self._is_closed and path == os.path.abspath(self._workspace)

    def require_own(self) -> None:
        self._pool.require_own()

    def close(self) -> None:
        if self._is_closed or not self._pool.is_own():
            return
        self._is_closed = True
        try:
            with contextlib.suppress(SandboxError):
                self._connection.call("close")
        finally:
            self._connection.close()

    def _require_open(self) -> None:
        self.require_own()
        if self._is_closed:
            raise ValueError("the session is closed")

    def _call(self, method: str, *arguments: object) -> Any:
        self._require_open()
        return self._connection.call(method, *arguments)


class RemotePool:
    """A server's pool. It holds no connection of its own."""

    is_local = False

    def __init__(self, address: Address) -> None:
        self.address, self.max_request = address, UNBOUNDED
        self._pid = os.getpid()
        self._is_closed = False
        facts = self.call("describe")
        self.limits: Limits = facts["limits"]
        self.has_store: bool = facts.get("has_store", False)
        self.policy: Policy = facts["policy"]
        self.max_request = facts["max_request"]
        self.codec: Codec = _PortableCodec(self.max_request)
        self.cores: int = facts["cores"]
        self.spare: int = facts["spare"]
        self._protections: list[Protection] = facts["protections"]
        self._lock = threading.Lock()
        self._engines: weakref.WeakSet[RemoteEngine] = weakref.WeakSet()

    def connection_for(self, method: str) -> Connection:
        self.require_own()
        self._require_open()
        connection = Connection(self.address, self.max_request)
        if connection.revision < 1 and method not in ("describe", "open", "adopt"):
            connection.close()
            raise SandboxError("the server's stepbox is too old to have named sessions")
        return connection

    def call(self, method: str, *arguments: object) -> Any:
        """A method that needs no session."""
        connection = self.connection_for(method)
        try:
            return connection.call(method, *arguments)
        finally:
            connection.close()

    def open(self, settings: SessionSettings, /) -> RemoteEngine:
        self.require_own()
        with self._lock:
            self._require_open()
            engines = list(self._engines) if settings.workspace else []
        # Sessions of this pool may share a workspace, by a key that only its users know.
        keys = [each.workspace_key for each in engines if each.has_workspace(settings.workspace)]
        return RemoteEngine(self, "open", settings, keys[0] if keys else None)

    def enrol(self, engine: RemoteEngine) -> None:
        with self._lock:
            self._engines.add(engine)
        if self._is_closed:
            engine.close()
            self._require_open()

    def preload_judge(self) -> None:
        """The protocol has no word for this, so the server's workers import what they need."""

    def protections(self) -> list[Protection]:
        return list(self._protections)

    def is_own(self) -> bool:
        return os.getpid() == self._pid

    def require_own(self) -> None:
        if not self.is_own():
            raise SandboxError(
                "this session or pool belongs to the process that made it, and this process is a "
                "fork of that one. Make a new one here."
            )

    def close(self) -> None:
        if not self.is_own():
            return
        with self._lock:
            self._is_closed, engines = True, list(self._engines)
        for engine in engines:
            engine.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise ValueError("the pool is closed")
