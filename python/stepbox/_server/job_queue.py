"""Runs stateless HTTP requests a few at a time, and lets the rest wait."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stepbox._host.jobs import jobs_at_once
from stepbox._server.service import Service

_UPLOAD_SECONDS = 120
# The bodies that wait may take this many times the size of the largest.
_WAITING_BODIES = 4
_REQUEST_SIZE = 64 << 10
_LEAST_ROOM = 256 << 20
# Of the statuses for overload, verl tries only this one again. It scores the others as wrong.
TRY_AGAIN = 504
_CLIENT_HAS_GONE = 499


def json_response(content: object, status: int = 200) -> Response:
    # The JSON is ASCII, since the code's text may hold lone surrogates.
    return Response(json.dumps(content), status, media_type="application/json")


class JobQueue:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._threads = ThreadPoolExecutor(
            service.settings.jobs, "stepbox-job", jobs_at_once.set, (service.settings.jobs,)
        )
        self._jobs = asyncio.Semaphore(service.settings.jobs)
        self._room = max(_WAITING_BODIES * service.settings.max_request, _LEAST_ROOM)

    async def serve(self, request: Request, work: Callable[[bytearray], Response]) -> Response:
        """`work` gets the body, on a thread of its own."""
        body = bytearray()
        self._room -= _REQUEST_SIZE
        try:
            with self._service.busy():
                await asyncio.wait_for(self._read(request, body), _UPLOAD_SECONDS)
                has_waited = self._jobs.locked()
                with self._service.metrics.queued.track_inprogress():
                    await self._jobs.acquire()
                try:
                    if has_waited and await request.is_disconnected():
                        return Response(status_code=_CLIENT_HAS_GONE)
                    loop = asyncio.get_running_loop()
                    return await loop.run_in_executor(self._threads, work, body)
                finally:
                    self._jobs.release()
        except ClientDisconnect:
            return Response(status_code=_CLIENT_HAS_GONE)
        except asyncio.TimeoutError:
            raise self._refusal(request, 408, "slow", "The request came too slowly.") from None
        finally:
            self._room += _REQUEST_SIZE + len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        most = self._service.settings.max_request
        announced = int(request.headers.get("content-length", 0))
        async for chunk in request.stream():
            body += chunk
            self._room -= len(chunk)
            if max(announced, len(body)) > most:
                text = f"The request is larger than {most:,} bytes (stepbox serve --max-request)."
                raise self._refusal(request, 413, "size", text)
            if self._room < 0:
                raise self._refusal(request, TRY_AGAIN, "queue", "The queue is full. Try again.")

    def _refusal(self, request: Request, status: int, reason: str, text: str) -> HTTPException:
        self._service.note_refusal(reason, request.client)
        return HTTPException(status, text)
