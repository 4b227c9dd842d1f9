"""The SDK's transport for an entry of the settings, with its OAuth."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import httpx2
from mcp import StdioServerParameters
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from stepbox.integrations.mcp._upstream.settings import Entry, OAuth

# The SDK's default of 1 MiB is too small for results that are meant to stay in variables.
_LARGEST_EVENT = 256 << 20
# A call has its own timeout, and a stream of notifications may be quiet for any time.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None, pool=None)


def token_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path("stepbox") / "oauth"


def auth_for(entry: Entry) -> httpx2.Auth | None:
    """It does nothing until the server asks for a token. ValueError for settings that are wrong."""
    if not entry.may_sign_in or httpx2.URL(entry.url).userinfo:
        return None
    given = entry.oauth or OAuth.model_validate({})
    issuer, client_id, secret = given.issuer or "", given.client_id or "", given.client_secret
    if given.grant == "client_credentials":
        return oauth.ClientCredentialsAuth(
            entry.url,
            issuer=issuer,
            client_id=client_id,
            client_secret=secret,
            scopes=given.scopes or [],
        )
    client = None
    if client_id:
        client = oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)
    settings = oauth.ServerSettings(
        client=client,
        issuer=given.issuer,
        scopes=given.scopes,
        redirect_uri=given.redirect_uri,
        allow_fixed_redirect_uri=given.redirect_uri is not None,
    )
    # It is there from the start, so that a session can be checked against it.
    (folder := token_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    store = oauth.FileOAuthStore(folder, encryption_key=None)
    return oauth.BrowserAuth("stepbox", store=store, server_settings={entry.url: settings})


class Transport:
    """Tells `on_end` when the server's side has ended, which the SDK's client does not."""

    def __init__(self, entry: Entry, auth: httpx2.Auth | None, on_end: Callable[[], None]) -> None:
        self._entry, self._auth, self._on_end = entry, auth, on_end
        self._is_sse = self.is_older = entry.type == "sse"
        """Whether to begin with the handshake, and not ask for a newer version first."""
        self.status: int | None = None
        """Of the server's last HTTP response, if that was an error."""

    def fall_back(self, *, has_ended: bool) -> bool:
        """After a failed start: change to an older way, if the failure leaves one open."""
        if self._entry.command:
            # A server on an early SDK dies of any request that it does not know.
            self.is_older = has_ended
        elif self._entry.type is None and self.status in (400, 404, 405):
            self._is_sse = self.is_older = True
        return self.is_older and self._entry.type != "sse"

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as stack:
            entry = self._entry
            if entry.command:
                env = {name: value for name, value in entry.env.items() if value is not None}
                program = StdioServerParameters(
                    command=entry.command, args=entry.args, env=env, cwd=entry.cwd
                )
                # sys.stderr may have no descriptor, as in a notebook.
                streams: Any = stdio_client(program, sys.__stderr__ or sys.stderr)
            elif self._is_sse:
                streams = sse_client(
                    entry.url, httpx_client_factory=self._http, max_sse_event_size=_LARGEST_EVENT
                )
            else:
                streams = streamable_http_client(
                    entry.url,
                    http_client=await stack.enter_async_context(self._http()),
                    max_sse_event_size=_LARGEST_EVENT,
                    keep_open_on_network_error=True,
                )
            incoming, outgoing = await stack.enter_async_context(streams)
            yield _Watched(incoming, self._on_end), outgoing

    def _http(self, *_: object, **__: object) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.url == self._entry.url:
                self.status = response.status_code if response.is_error else None

        return httpx2.AsyncClient(
            headers=self._entry.headers,
            auth=self._auth,
            timeout=_HTTP_TIMEOUT,
            event_hooks={"response": [note]},
        )


class _Watched:
    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return self._stream.__aiter__()

    async def __aenter__(self) -> _Watched:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._on_end()
        await self._stream.__aexit__(*exception)
