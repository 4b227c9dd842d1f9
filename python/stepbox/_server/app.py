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
from stepbox._server.job_queue import JobQueue
from stepbox._server.judge_route import JudgeRoute
from stepbox._server.mcp_route import mcp_app
from stepbox._server.sandbox_fusion import SandboxFusion
from stepbox._server.service import Service, log
from stepbox._server.session_route import SessionRoute


def make_app(service: Service) -> ASGIApp:
    async def health(request: Request) -> Response:
        status = "draining" if service.is_draining else "ok"
        facts = {"status": status, "version": stepbox.__version__}
        return JSONResponse(facts, 503 if service.is_draining else 200)

    async def ping(request: Request) -> Response:
        return JSONResponse("pong")

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    queue = JobQueue(service)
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
        config = uvicorn.Config(
            make_app(service),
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
        service, deadline = self._service, time.monotonic() + self._drain
        service.is_draining = True
        for listener in self.servers:
            listener.close()
        log.warning("stepbox: stopping, with %d requests under way", service.requests_under_way)
        while service.requests_under_way and time.monotonic() < deadline and not self.force_exit:
            await asyncio.sleep(0.02)
        if service.requests_under_way:
            log.warning("stepbox: cancelling %d requests", service.requests_under_way)
            await asyncio.to_thread(service.pool.close)
        await asyncio.sleep(0.05)  # The last replies need time to go out.
        await super().shutdown(sockets)
