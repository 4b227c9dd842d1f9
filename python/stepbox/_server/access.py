"""Who may use the server."""

import base64
import hmac
import ipaddress

from starlette.datastructures import URL, Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from stepbox._server.service import Service

# Load balancers ask these, and have no token.
_OPEN_PATHS = ("/health", "/v1/ping")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _token_in(authorization: str) -> bytes:
    """Basic is for clients that take only a URL, which can then hold the token as its password."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode("latin-1")
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(URL(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _is_own_origin(headers: Headers) -> bool:
    return headers["origin"].partition("://")[2].lower() == headers.get("host", "/").lower()


class Access:
    """ASGI middleware in front of every route."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        if refusal is None:
            return await self._app(scope, receive, send)
        status, reason, advice = refusal
        self._service.note_refusal(reason, scope.get("client"))
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        response = PlainTextResponse(advice, status, headers)
        if scope["type"] == "websocket":
            await WebSocket(scope, receive, send).send_denial_response(response)
        else:
            await response(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str, str] | None:
        headers, settings = Headers(scope=scope), self._service.settings
        # A browser names the page's origin in every POST and WebSocket. Some libraries name the
        # server itself, which serves no page.
        may_name_us = settings.token is not None or (
            settings.is_loopback and scope["type"] == "websocket"
        )
        if "origin" in headers and not (may_name_us and _is_own_origin(headers)):
            return 403, "origin", "This server takes no requests from web pages."
        if settings.token is None:
            # A page whose own name has been pointed at this machine sends that name.
            if settings.is_loopback and not _names_loopback(headers.get("host", "localhost")):
                return 403, "host", "Without a token, this server answers only as localhost."
        elif "authorization" in headers:
            if not hmac.compare_digest(
                _token_in(headers["authorization"]), settings.token.encode()
            ):
                return 401, "token", "The token is wrong."
        elif scope["path"] not in _OPEN_PATHS:
            return 401, "token", "This server needs its token."
        return None
