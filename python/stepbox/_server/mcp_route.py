"""MCP over streamable HTTP."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from stepbox._model.limits import Limits
from stepbox._server import json_bodies, unread_bodies
from stepbox._server.service import STOPPING, Service


class McpRoute:
    def __init__(self, service: Service, app: Starlette | None) -> None:
        self._service, self._app = service, app

    @contextlib.asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        app = self._app
        async with app.router.lifespan_context(app) if app else contextlib.nullcontext():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None or self._service.is_draining:
            await unread_bodies.discard(receive)
        if self._app is None:
            text = "This server has no MCP SDK, which needs Python 3.11 or later."
            return await PlainTextResponse(text, 501)(scope, receive, send)
        if self._service.is_draining:
            refusal = PlainTextResponse(STOPPING.capitalize(), 503, {"Connection": "close"})
            return await refusal(scope, receive, send)
        if scope["method"] != "POST":  # A GET stays open, and a drain must not wait for it.
            return await self._app(scope, receive, send)
        with self._service.busy():
            await self._app(scope, _weighing(receive), send)


def _weighing(receive: Receive) -> Receive:
    """The SDK parses a body on the event loop, so it gets none with too many items."""
    body = bytearray()

    async def weigh_at_end() -> Message:
        message = await receive()
        body.extend(message.get("body", b""))
        if body and not message.get("more_body"):
            try:
                await asyncio.to_thread(json_bodies.weigh, body)
            except ValueError as fault:
                raise HTTPException(413, str(fault)) from None
            body.clear()
        return message

    return weigh_at_end


def mcp_app(service: Service) -> McpRoute:
    if sys.version_info < (3, 11):  # An SDK that another package brought there is too old.
        return McpRoute(service, None)
    try:
        from mcp.server.transport_security import TransportSecuritySettings
    except ImportError:
        return McpRoute(service, None)
    from stepbox.integrations.mcp import create_server

    settings, ceilings = service.settings, service.ceilings
    # MCP's clients choose no limits, so the flags are their limits. `output` keeps a model's size.
    limits, _ = ceilings.lower(Limits(**{**ceilings.limits._given, "output": Limits().output}))
    server = create_server(
        tools=service.mcp_tools,
        pool=service.pool,
        limits=limits,
        idle_timeout=settings.idle_timeout,
        max_sessions=settings.max_sessions,
    )
    # Access has checked Host and Origin already, and knows whether there is a token.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = server.streamable_http_app(
        max_request_body_size=settings.max_request, transport_security=unchecked
    )
    return McpRoute(service, app)
