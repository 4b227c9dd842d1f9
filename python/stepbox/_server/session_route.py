"""The WebSocket of `stepbox.connect`: one session a connection (docs/reference/protocol.md)."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from starlette.responses import PlainTextResponse
from starlette.websockets import WebSocket, WebSocketDisconnect

import stepbox
from stepbox._engine.remote import records
from stepbox._engine.remote.fields import FROM_CLIENT, FROM_SERVER, REVISIONS
from stepbox._host.named.lease import LocalLease
from stepbox._server.request_runner import RequestRunner
from stepbox._server.service import Service, log
from stepbox._server.sessions import HeldSession, Sessions

_PROTOCOL_ERROR, _IDLE = 1002, 4000
# Seconds that a connection may last with no session.
_OPENING_TIME = 30.0
_UNSENT_EVENTS = 4
_OPEN_CALLS = 8
# A larger message is decoded on a thread, so that the loop goes on.
_SMALL_MESSAGE = 16 << 10
# What a message may take in memory, beyond twice its size. Its bulk is in byte strings.
_ROOM_FOR_ITEMS = 64 << 20
_WAIT_FOR_NAMES = ("attach", "delete", "rename")


class _Broken(Exception):
    """The client has broken the protocol."""


class SessionRoute:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.sessions = Sessions(service)
        self.codec = service.engines.codec
        self.records = {
            name: records.Records(FROM_SERVER, FROM_CLIENT, revision, self.codec.Encoded)
            for revision, name in enumerate(REVISIONS)
        }
        # Enough that sessions whose calls are slow cannot hold up the others.
        self.threads = ThreadPoolExecutor(4 + 2 * service.settings.max_sessions, "stepbox-call")
        self.waiting_threads = ThreadPoolExecutor(
            4 * service.settings.max_sessions + 64, "stepbox-name"
        )
        self.decoding_threads = ThreadPoolExecutor(2, "stepbox-decode")

    async def serve(self, socket: WebSocket) -> None:
        offered = [name for name in REVISIONS if name in socket.scope["subprotocols"]]
        if not offered:
            self.service.note_refusal("version", socket.client)
            text = (
                f"This is stepbox {stepbox.__version__}, which speaks {REVISIONS[0]}. Use a "
                "client that does."
            )
            return await socket.send_denial_response(PlainTextResponse(text, 426))
        await socket.accept(offered[-1])
        await _Client(self, socket, self.records[offered[-1]]).serve()

    def describe(self, revision: int) -> dict[str, object]:
        service = self.service
        service.require_serving()
        return ({"has_store": service.names.has_store} if revision else {}) | {
            "version": stepbox.__version__,
            "limits": service.ceilings.limits,
            "policy": service.ceilings.policy,
            "protections": service.engines.protections(),
            "max_request": service.settings.max_request,
            "cores": service.engines.cores,
            "spare": service.pool.spare,
        }


class _Client:
    """One connection. It lives on the event loop, but for `_send_from_thread` and `_done`."""

    def __init__(self, route: SessionRoute, socket: WebSocket, converter: records.Records) -> None:
        self._route, self._service, self._socket = route, route.service, socket
        self._records = converter
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[tuple[bytes, Callable[[], None]]] = asyncio.Queue()
        self._room = threading.Semaphore(_UNSENT_EVENTS)
        self._call_places = asyncio.Semaphore(_OPEN_CALLS)
        self._calls: set[asyncio.Task[None]] = set()
        self._session: HeldSession | None = None
        self._runner: RequestRunner | None = None
        self._requests = 0
        self._has_gone = False
        self._last_active = time.monotonic()

    async def serve(self) -> None:
        tasks = [asyncio.create_task(work()) for work in (self._read, self._write, self._expire)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            farewell = done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            self._has_gone = True
            if self._runner is not None:
                self._runner.has_lost_client = True
            self._room.release(_UNSENT_EVENTS)
            # A session that is being opened has to be closed too.
            await asyncio.gather(*self._calls, return_exceptions=True)
            await self._in_thread(self._close)
            while not self._outbox.empty():
                self._outbox.get_nowait()
        if farewell is not None:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError, asyncio.TimeoutError):
                await asyncio.wait_for(self._socket.close(*farewell), 1)

    async def _read(self) -> tuple[int, str] | None:
        route = self._route
        while (received := await self._socket.receive())["type"] == "websocket.receive":
            self._last_active = time.monotonic()
            data = received.pop("bytes", None) or b""
            try:
                if len(data) <= _SMALL_MESSAGE:
                    kind, *parts = self._decode(data)
                else:
                    threads = route.decoding_threads
                    kind, *parts = await self._loop.run_in_executor(threads, self._decode, data)
                del data
                await self._obey(kind, *parts)
                del parts
            except (_Broken, ValueError, TypeError) as fault:
                self._service.note_refusal("protocol", self._socket.client)
                # A close frame's reason has at most 123 bytes.
                return _PROTOCOL_ERROR, f"a message was malformed: {str(fault)!a}"[:120]
        return None

    def _decode(self, data: bytes) -> Any:
        codec = self._route.codec
        return codec.decode(codec.Encoded(data), self._records, 2 * len(data) + _ROOM_FOR_ITEMS)

    async def _obey(self, kind: object, *parts: Any) -> None:
        runner, session = self._runner, self._session
        if kind == "call":
            return await self._begin_call(*parts)
        if runner is None or session is None:
            raise _Broken("no session is open")
        if runner.backlog() > _OPEN_CALLS:
            raise _Broken("too many requests at once")
        if kind == "start":
            runner.start(*parts)
            self._count_request(1)
        elif kind == "reply":
            ticket, body, error, then_next = parts
            runner.reply(ticket, body, error)
            if then_next:
                runner.go_on()
        elif kind == "next":
            runner.go_on()
        elif kind == "cancel":
            session.engine.cancel(*parts)
        elif kind == "unseen":
            session.engine.mark_unseen(*parts)
        else:
            raise _Broken("its kind is unknown")

    async def _begin_call(self, number: int, method: str, arguments: list[Any]) -> None:
        if type(number) is not int:
            raise _Broken("a call has no number")
        if method == "abandon" and self._runner is not None:
            return self._runner.abandon(number)
        if self._session is None and self._calls:
            raise _Broken("a session is being opened")
        action = partial(self._method(method), *arguments)
        await self._call_places.acquire()
        threads = self._route.waiting_threads if method in _WAIT_FOR_NAMES else self._route.threads
        task = asyncio.create_task(self._call(number, action, threads))
        self._calls.add(task)

    def _method(self, name: str) -> Callable[..., object]:
        route, session = self._route, self._session
        methods: dict[str, Callable[..., object]]
        if session is None:
            methods = {
                "describe": partial(route.describe, self._records.revision),
                "open": lambda *given: self._hold(route.sessions.open(*given)),
                "adopt": lambda ticket: self._hold(route.sessions.adopt(ticket)),
                "attach": lambda *given: self._hold(route.sessions.attach(*given)),
                "has": route.sessions.has,
                "delete": route.sessions.delete,
                "rename": route.sessions.rename,
            }
        else:
            methods = {
                "fork": partial(route.sessions.fork, session),
                "fork_to_read": partial(route.sessions.fork_to_read, session),
                "continue_from": partial(route.sessions.continue_from, session),
                "checkpoint": session.engine.checkpoint,
                "restore": session.engine.restore,
                "discard": session.engine.discard,
                "reset": session.engine.reset,
                "progress": session.engine.progress,
                "write_file": session.engine.write_file,
                "read_file": session.engine.read_file,
                "list_files": session.engine.list_files,
                "close": self._close,
            }
            if isinstance(lease := session.engine, LocalLease):
                methods |= {"take_up": lease.take_up, "keep_paused": lease.keep_paused}
        if name not in methods:
            raise _Broken(f"there is no method {name[:30]!r} now")
        return methods[name]

    async def _call(
        self, number: int, action: Callable[[], object], threads: ThreadPoolExecutor
    ) -> None:
        with self._service.busy():
            reply = await self._loop.run_in_executor(threads, self._answer, number, action)
        self._calls.discard(asyncio.current_task())
        self._count_request(0)
        self._outbox.put_nowait((reply, self._call_places.release))

    def _answer(self, number: int, action: Callable[[], object]) -> bytes:
        try:
            return self._encode("return", number, action())
        except Exception as fault:
            return self._encode("raise", number, records.describe_fault(fault))

    def _in_thread(self, action: Callable[[], object]) -> asyncio.Future[object]:
        return self._loop.run_in_executor(self._route.threads, action)

    def _hold(self, session: HeldSession) -> dict[str, object]:
        self._session = session
        self._runner = RequestRunner(self._service, session, self._send_from_thread, self._done)
        log.info("stepbox: %r opened a session", self._socket.client)
        engine = session.engine
        facts: dict[str, object] = {
            "workspace": engine.workspace(),
            "workspace_key": session.workspace_key,
        }
        if isinstance(engine, LocalLease):
            facts |= {"is_live": engine.is_live, "was_last_caller": engine.was_last_caller}
            facts |= {"worker": engine.named.id, "limits": engine.limits}
        return facts

    def _close(self) -> None:
        if self._session is not None:
            self._route.sessions.close(self._session)
        if self._runner is not None and self._runner.thread.is_alive():
            self._runner.end()
            self._runner.thread.join(_OPENING_TIME)
            log.info("stepbox: the session of %r has ended", self._socket.client)
        if self._has_gone:
            # After any `_done` of the runner's. It has not begun the requests that are left.
            self._loop.call_soon_threadsafe(lambda: self._count_request(-self._requests))

    def _count_request(self, change: int) -> None:
        change = max(change, -self._requests)
        self._requests += change
        self._service.requests_under_way += change
        self._last_active = time.monotonic()
        if self._session is not None:
            self._service.last_active = self._last_active

    def _done(self) -> None:
        self._loop.call_soon_threadsafe(self._count_request, -1)

    def _encode(self, kind: str, number: int, content: object) -> bytes:
        return bytes(self._route.codec.encode([kind, number, content], self._records))

    def _send_from_thread(self, kind: str, number: int, content: object) -> None:
        if not self._has_gone:
            self._room.acquire()
            self._loop.call_soon_threadsafe(self._post, self._encode(kind, number, content))

    def _post(self, data: bytes) -> None:
        if not self._has_gone:
            self._outbox.put_nowait((data, self._room.release))

    async def _write(self) -> tuple[int, str] | None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            while True:
                data, on_sent = await self._outbox.get()
                await self._socket.send_bytes(data)
                del data
                on_sent()
        return None

    async def _expire(self) -> tuple[int, str] | None:
        settings, limits = self._service.settings, self._service.ceilings.limits
        while True:
            allowed = settings.idle_timeout or float("inf")
            if self._session is None:
                allowed = min(allowed, _OPENING_TIME)
            elif self._requests:
                allowed += limits.total_timeout or float("inf")
            left = self._last_active + allowed - time.monotonic()
            if left <= 0 and not self._calls:
                return _IDLE, f"it was idle for {allowed:g} s (stepbox serve --idle-timeout)"
            await asyncio.sleep(min(max(left, 0.05), settings.idle_timeout or 60, _OPENING_TIME))
