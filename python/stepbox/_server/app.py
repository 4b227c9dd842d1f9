"""The routes, and the process that serves them."""

from __future__ import annotations

import asyncio
import socket
import time

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp

import stepbox
from stepbox._engine.remote import records
from stepbox._server.access import Access
from stepbox._server.http_protocol import KEEP_ALIVE_SECONDS, HttpProtocol
from stepbox._server.job_queue import JobQueue
from stepbox._server.judge_route import JudgeRoute
from stepbox._server.mcp_route import mcp_app
from stepbox._server.sandbox_fusion import SandboxFusion
from stepbox._server.service import STOPPING, Service, log
from stepbox._server.session_route import SessionRoute

# Seconds for which a drain waits for the next call of a client that still has a session.
_QUIET_PERIOD = 5.0


def make_app(service: Service, queue: JobQueue) -> ASGIApp:
    async def health(request: Request) -> Response:
        status = "draining" if service.is_draining else "ok"
        facts = {"status": status, "version": stepbox.__version__}
        return JSONResponse(facts, 503 if service.is_draining else 200)

    async def ping(request: Request) -> Response:
        return JSONResponse("pong")

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    fusion, mcp = SandboxFusion(service, queue), mcp_app(service)
    routes: list[BaseRoute] = [
        Route("/run_code", fusion.run_code, methods=["POST"]),
        Route("/run_jupyter", fusion.run_jupyter, methods=["POST"]),
        Route("/judge", JudgeRoute(service, queue).serve, methods=["POST"]),
        WebSocketRoute(records.PATH, SessionRoute(service).serve),
        Route("/mcp", mcp),
        Route("/v1/ping", ping),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    return Access(Starlette(routes=routes, lifespan=mcp.lifespan), service)


class Server(uvicorn.Server):
    """uvicorn closes WebSockets at once when it is told to stop. This first lets steps end."""

    def __init__(
        self, service: Service, drain: float, certfile: str | None, keyfile: str | None
    ) -> None:
        self._queue = JobQueue(service)
        config = uvicorn.Config(
            make_app(service, self._queue),
            http=HttpProtocol,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws_max_size=service.settings.max_request,
            ws_ping_timeout=60,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=1,
            ssl_certfile=certfile,
            ssl_keyfile=keyfile,
        )
        super().__init__(config)
        self._service, self._drain = service, drain

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It listens until the end, for /health and for the second connection that a save takes."""
        service, deadline = self._service, time.monotonic() + self._drain
        service.is_draining, service.last_active = True, time.monotonic()
        service.names.drain(STOPPING)
        self._queue.drain()
        log.warning("stepbox: stopping, with %d requests under way", service.requests_under_way)
        while self._is_in_use() and time.monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.02)
        if service.requests_under_way:
            log.warning("stepbox: cancelling %d requests", service.requests_under_way)
        service.is_past_drain = True
        await asyncio.to_thread(service.pool.close)
        await asyncio.sleep(0.05)  # The last replies need time to go out.
        await super().shutdown(sockets)

    def _is_in_use(self) -> bool:
        service = self._service
        is_recent = time.monotonic() < service.last_active + _QUIET_PERIOD
        return bool(service.requests_under_way or (service.open_sessions and is_recent))
