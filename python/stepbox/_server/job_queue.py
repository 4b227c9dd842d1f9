"""Takes a stateless HTTP request from its body to its answer, within its client's deadline."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stepbox._host.programs import SessionGroup
from stepbox._server import json_bodies, unread_bodies
from stepbox._server.scheduler import Scheduler, Ticket
from stepbox._server.service import STOPPING, Service

_UPLOAD_SECONDS = 120
# The bodies that wait may take this many times the size of the largest.
_WAITING_BODIES = 4
_REQUEST_SIZE = 64 << 10
_LEAST_ROOM = 256 << 20
# A larger body is parsed on a thread.
_SMALL_BODY = 16 << 10
# Of the statuses for overload, verl tries only this one again. It scores the others as wrong.
TRY_AGAIN = 504
_CLIENT_HAS_GONE = 499
# The share of a client's deadline, and the seconds at most, that are left for the way back.
_MARGIN, _LONGEST_MARGIN = 0.15, 3.0
_PREFERRED_WAIT = re.compile(r"(?:^|,)\s*wait\s*=\s*(\d{1,9})\b")


def json_response(content: object, status: int = 200) -> Response:
    # The JSON is ASCII, since the code's text may hold lone surrogates.
    return Response(json.dumps(content), status, media_type="application/json")


@dataclass(frozen=True)
class Job:
    """`run` may be called more than once. It is stopped by closing its group of sessions."""

    run: Callable[[SessionGroup], Response]
    program: int
    """A hash of the code."""
    patience: float = math.inf
    """The seconds that its client is known to wait."""


# Gives the answer itself for a body that is malformed.
Parser = Callable[[bytearray], Job | Response]


class _GiveUp(Exception):
    def __init__(self, reason: str, text: str = "") -> None:
        self.reason, self.text = reason, text


class JobQueue:
    def __init__(self, service: Service) -> None:
        self._service = service
        settings, policy = service.settings, service.ceilings.policy
        self._threads = ThreadPoolExecutor(settings.jobs, "stepbox-job")
        self._helpers = ThreadPoolExecutor(2, "stepbox-parse")
        # A program that can act outside its workspace must not run twice for one request.
        is_contained = not (policy.write or policy.network) and policy.confinement == "required"
        self._scheduler = Scheduler(settings.jobs, may_restart=is_contained)
        service.metrics.queued.set_function(lambda: len(self._scheduler.waiting))
        self._room = max(_WAITING_BODIES * settings.max_request, _LEAST_ROOM)
        self._charges: dict[int, int] = {}

    def drain(self) -> None:
        self._scheduler.stop_restarting()
        for ticket in self._scheduler.waiting:
            ticket.turn.set()

    async def serve(self, request: Request, parse: Parser) -> Response:
        arrival = time.monotonic()
        if self._service.is_draining:
            await unread_bodies.discard(request.receive)
        try:
            with self._service.busy():
                self._require_serving()
                job = await self._parse(request, parse)
                if isinstance(job, Response):
                    return job
                wait = _PREFERRED_WAIT.search(request.headers.get("prefer", ""))
                patience = float(wait[1]) if wait else job.patience
                deadline = arrival + patience - min(_MARGIN * patience, _LONGEST_MARGIN)
                return await self._run_in_time(request, job, deadline)
        except ClientDisconnect:
            return Response(status_code=_CLIENT_HAS_GONE)
        except _GiveUp as refusal:
            self._service.note_refusal(refusal.reason, request.client)
            status = {"slow": 408, "size": 413}.get(refusal.reason, TRY_AGAIN)
            # So that the next try can reach another server.
            headers = {"Connection": "close"} if self._service.is_draining else None
            raise HTTPException(status, refusal.text, headers) from None
        finally:
            self._room += self._charges.pop(id(request), 0)

    def _require_serving(self) -> None:
        if self._service.is_draining:
            raise _GiveUp("stopping", STOPPING.capitalize())

    def _charge(self, request: Request, size: int) -> None:
        self._room -= size
        self._charges[id(request)] = self._charges.get(id(request), 0) + size
        if self._room < 0:
            raise _GiveUp("queue", "The queue is full. Try again.")

    async def _parse(self, request: Request, parse: Parser) -> Job | Response:
        self._charge(request, _REQUEST_SIZE)
        try:
            body = await asyncio.wait_for(self._read(request), _UPLOAD_SECONDS)
        except asyncio.TimeoutError:
            raise _GiveUp("slow", "The request came too slowly.") from None
        if len(body) <= _SMALL_BODY:
            return parse(body)
        loop = asyncio.get_running_loop()
        try:
            weight = await loop.run_in_executor(self._helpers, json_bodies.weigh, body)
        except ValueError as fault:
            return json_response({"detail": str(fault)}, 422)
        self._charge(request, weight * json_bodies.BYTES_PER_WEIGHT)
        return await loop.run_in_executor(self._helpers, parse, body)

    async def _read(self, request: Request) -> bytearray:
        body, most = bytearray(), self._service.settings.max_request
        announced = int(request.headers.get("content-length", 0))
        async for chunk in request.stream():
            body += chunk
            if max(announced, len(body)) > most:
                text = f"The request is larger than {most:,} bytes (stepbox serve --max-request)."
                raise _GiveUp("size", text)
            self._charge(request, len(chunk))
        return body

    async def _run_in_time(self, request: Request, job: Job, deadline: float) -> Response:
        work = asyncio.ensure_future(self._run(job))
        # The body has been read, so the next message is that the client has gone.
        departure = asyncio.ensure_future(request.receive())
        left = None if deadline == math.inf else max(deadline - time.monotonic(), 0)
        try:
            await asyncio.wait([work, departure], timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            if departure.done():
                raise ClientDisconnect
            raise _GiveUp("deadline", "The server is too busy to answer in time. Try again.")
        finally:
            work.cancel()
            departure.cancel()

    async def _run(self, job: Job) -> Response:
        service, loop, scheduler = self._service, asyncio.get_running_loop(), self._scheduler

        def stop() -> None:
            loop.run_in_executor(None, group.close)

        ticket = Ticket(job.program, stop)
        while True:
            group, since = SessionGroup(service.pool.session, service.settings.jobs), loop.time()
            try:
                scheduler.join(ticket)
                if not service.is_draining:
                    await ticket.turn.wait()
                self._require_serving()
            except BaseException:
                scheduler.leave(ticket)
                raise
            service.metrics.queue_seconds.observe(loop.time() - since)
            running = loop.run_in_executor(self._threads, self._attempt, job, group)
            # Its place is taken until its thread is free, even if nobody waits for that.
            running.add_done_callback(lambda _: scheduler.leave(ticket))
            try:
                response = await asyncio.shield(running)
            except asyncio.CancelledError:
                stop()
                raise
            if response is not None:
                return response
            service.metrics.restarts.inc(ticket.is_displaced)

    def _attempt(self, job: Job, group: SessionGroup) -> Response | None:
        """None if it was stopped. Whatever it then gave says nothing about the code."""
        try:
            response = job.run(group)
        except Exception:
            if not self._service.has_stopped(group):
                raise
            return None
        return None if self._service.has_stopped(group) else response
