"""One connection to a server, from its start to its end. All of it runs on one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

import stepbox
from stepbox.integrations.mcp._upstream.settings import Entry
from stepbox.integrations.mcp._upstream.transports import Transport

# In seconds. A start may take a download or a person's sign-in, and no call waits for all of it.
_LONGEST_START = 330.0
_LONGEST_CHECK = 5.0
_MOST_PAGES = 10_000

_logger = logging.getLogger("stepbox.servers")
OnTools = Callable[[Client, list[types.Tool]], Awaitable[None]]


class Connection:
    """It starts once `previous` is gone. `on_tools` gets each new list of the server's tools."""

    client: Client

    def __init__(
        self,
        name: str,
        entry: Entry,
        auth: httpx2.Auth | None,
        timeout: float,
        on_tools: OnTools,
        previous: Connection | None,
    ) -> None:
        self._name, self._timeout, self._on_tools = name, timeout, on_tools
        self._transport = Transport(entry, auth, self._on_end)
        self.settled = asyncio.Event()
        """Set when it has started, or failed to."""
        self.failure: str | None = None
        """Why it did not start. This is for the code, so it has nothing from the settings."""
        self.has_started = self.is_over = False
        self.is_stale = False
        """Whether the list of tools may have changed."""
        self.is_doubted = False
        """Whether a call was left without an answer, so that the server may hang."""
        # Until then, by the loop's clock, the server may be at work on a call that was cancelled.
        self._excused_until = 0.0
        self.listing: asyncio.Task[None] | None = None
        self._calls = 0
        self._scope, self._done = anyio.CancelScope(), asyncio.Event()
        self._previous = previous
        self.task: asyncio.Task[None] = asyncio.create_task(self._run())

    async def _run(self) -> None:
        failure = "it did not answer"
        try:
            if self._previous is not None:
                await asyncio.wait([self._previous.task])
                self._previous = None
            self._scope.deadline = anyio.current_time() + max(_LONGEST_START, self._timeout)
            with self._scope:
                try:
                    await self._serve()
                except Exception as fault:
                    has_ended = isinstance(_innermost(fault), ConnectionClosedError)
                    if self.has_started or not self._transport.fall_back(has_ended=has_ended):
                        raise
                    await self._serve()
        except Exception as fault:
            failure = _reason(fault, self._transport.status)
            _logger.warning(
                "stepbox: the server %r failed: %s%s", self._name, failure, _said(fault)
            )
        finally:
            self.is_over = True
            self.failure = None if self.has_started else failure
            self.settled.set()

    async def _serve(self) -> None:
        self.client = Client(
            self._transport.open(),
            mode="legacy" if self._transport.is_older else "auto",
            client_info=types.Implementation(name="stepbox", version=stepbox.__version__),
            message_handler=self._on_message,
            cache=None,
            # The check of a large result would stall every server's calls for seconds.
            validate_tool_results=False,
        )
        async with self.client, anyio.create_task_group() as tasks:
            offer = self.client.server_capabilities.tools
            is_modern = self.client.protocol_version in MODERN_PROTOCOL_VERSIONS
            if is_modern and offer is not None and offer.list_changed:
                tasks.start_soon(self._listen)
            await self._list()
            self._scope.deadline, self.has_started = math.inf, True
            self.settled.set()
            await self._done.wait()
            tasks.cancel_scope.cancel()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.is_stale = True

    async def _listen(self) -> None:
        """Newer servers notify only those who have subscribed. No event is sent again."""
        pause = 0.5
        while True:
            with contextlib.suppress(Exception):
                async with self.client.listen(tools_list_changed=True) as events:
                    self.is_stale |= self.has_started
                    async for _ in events:
                        self.is_stale = True
            self.is_stale = True
            await asyncio.sleep(pause := min(2 * pause, 60))

    async def _list(self) -> None:
        self.is_stale = False
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        while self.client.server_capabilities.tools is not None:
            page = await self.client.list_tools(cursor=cursors[-1])
            tools += page.tools
            if not page.next_cursor:
                break
            if page.next_cursor in cursors or len(cursors) == _MOST_PAGES:
                raise _EndlessList
            cursors.append(page.next_cursor)
        await self._on_tools(self.client, tools)

    def renew(self) -> None:
        """Lists the tools again if they are stale or the server is doubted, which tests it too."""
        is_needed = self.has_started and not self.is_over and (self.is_stale or self.is_doubted)
        if is_needed and self.listing is None:
            self.listing = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        patience = min(_LONGEST_CHECK, self._timeout) if self.is_doubted else self._timeout
        self.is_doubted = False
        listing = asyncio.create_task(self._list())
        try:
            while not listing.done():
                # A server that takes one request at a time is only busy while it has a call.
                was_busy = self._calls > 0
                excused = self._excused_until - asyncio.get_running_loop().time()
                await asyncio.wait([listing], timeout=max(patience, excused))
                if not (listing.done() or was_busy):
                    raise TimeoutError
            listing.result()
        except Exception as fault:
            reason = _reason(fault, self._transport.status)
            _logger.warning("stepbox: the server %r did not list its tools: %s", self._name, reason)
            self.retire()
        finally:
            listing.cancel()
            self.listing = None

    @contextlib.contextmanager
    def calling(self) -> Iterator[Client]:
        self._calls += 1
        due = asyncio.get_running_loop().time() + self._timeout
        try:
            yield self.client
        except asyncio.CancelledError:
            self.is_doubted, self._excused_until = True, max(self._excused_until, due)
            raise
        finally:
            self._calls -= 1
            if self.is_over:
                self.retire()

    def retire(self) -> None:
        """It takes no new calls, and ends with the last one that it has."""
        self.is_over = True
        if not self._calls:
            self._done.set()

    def _on_end(self) -> None:
        if self.has_started and not self.is_over:
            _logger.warning("stepbox: the server %r has gone. Its next call starts it.", self._name)
            self.retire()

    def close(self) -> None:
        self.is_over = True
        self._scope.cancel()
        if self._previous is not None:
            self._previous.close()


class _EndlessList(Exception):
    pass


def _innermost(fault: BaseException) -> BaseException:
    while members := getattr(fault, "exceptions", None):
        fault = members[0]
    return fault


def _reason(fault: BaseException, status: int | None) -> str:
    """The messages of exceptions are left out: they may quote an address with a key in it."""
    match _innermost(fault):
        case OAuthError():
            return "signing in failed"
        case _EndlessList():
            return "its list of tools has no end"
        case TimeoutError():
            return "it did not answer"
        case OSError(strerror=str(text)):
            return f"its command cannot be run ({text})"
        case ConnectionClosedError(__cause__=None):
            return "it ended the connection"
        case ConnectionClosedError(__cause__=cause) | (httpx2.RequestError() as cause):
            return f"it cannot be reached ({type(cause).__name__})"
        case ValidationError() as mistakes:
            return f"its answer is malformed: {first_mistake(mistakes)}"
        case _ if status is not None:
            return f"it answered with HTTP status {status}"
        case other:
            return f"its answer cannot be used ({type(other).__name__})"


def first_mistake(mistakes: ValidationError) -> str:
    """Its place and its kind, without the value."""
    first = mistakes.errors(include_input=False)[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:200]


def _said(fault: BaseException) -> str:
    """For the operator alone: the server's or the SDK's own words."""
    fault = _innermost(fault)
    return (
        f" ({str(fault)[:500]!r})"
        if type(fault) is MCPError or isinstance(fault, OAuthError)
        else ""
    )
