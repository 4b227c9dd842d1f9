"""One server as a namespace of functions, which outlasts its connections."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import difflib
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from stepbox._host.extension import Namespace
from stepbox.integrations._signatures.functions import (
    Argument,
    Schema,
    as_function,
    python_name,
    python_names,
)
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.mcp._upstream import values
from stepbox.integrations.mcp._upstream.connection import Connection, first_mistake
from stepbox.integrations.mcp._upstream.consent import Consent, Need
from stepbox.integrations.mcp._upstream.settings import Entry

_T = TypeVar("_T")
_Function = Callable[..., Coroutine[Any, Any, Any]]

# In seconds: how long prompts and searches wait for a list of tools, counted from when it was
# asked for, and how seldom they start again a server that has never given one.
_SHORT_WAIT = 5.0
_RETRY_PERIOD = 30.0
_READING = "The content at a URI of this server's, such as a link's `uri`, as a File or a list."

_logger = logging.getLogger("stepbox.servers")


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """It never stops, so a call always gets an answer, and the program's tools cannot stall it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stepbox-mcp", daemon=True).start()
    return loop


def _member_names(tools: Collection[str]) -> dict[str, str]:
    """The code's namespace keeps for Python the names that begin and end with an underscore."""
    kept = [name for name in tools if python_name(name)[0] == python_name(name)[-1] == "_"]
    names = python_names(name for name in tools if name not in kept)
    for name in kept:
        [names[name]] = python_names([f"{name}tool"], names.values()).values()
    return names


@dataclass(frozen=True)
class Shared:
    """What is the same for all servers of one list."""

    consent: Consent
    timeout: float
    private_paths: Sequence[str]


class ServerNamespace(Namespace):
    """`name` is the code's for it, and `key` the settings'. Its state changes only on its loop."""

    def __init__(
        self, name: str, key: str, entry: Entry, auth: httpx2.Auth | None, shared: Shared
    ) -> None:
        self._name, self._key, self._entry, self._auth = name, key, entry, auth
        self._consent, self._timeout = shared.consent, shared.timeout
        self.private_paths = shared.private_paths
        self._pid, self._loop = os.getpid(), _loop_of(os.getpid())
        self._tools: list[types.Tool] | None = None
        self._functions: dict[str, _Function] = {}
        self._about = ""
        self._is_closed = False
        self._started_at = self._listed_at = time.monotonic()
        self._connection = self.submit(self._first_connection()).result()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:  # type: ignore[override]
        if os.getpid() != self._pid:
            raise RuntimeError("these servers belong to the process that this one was forked from")
        return self._loop

    def submit(self, work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def __repr__(self) -> str:
        return f"<the MCP server {self._key!r}>"

    async def _first_connection(self) -> Connection:
        return self._connect(None)

    def _connect(self, previous: Connection | None) -> Connection:
        self._started_at = time.monotonic()
        arguments = (self._key, self._entry, self._auth, self._timeout, self._take_tools, previous)
        # It outlasts the call that needs it, whose context it must not keep.
        return Context().run(Connection, *arguments)

    async def close(self) -> None:
        self._is_closed = True
        self._connection.close()
        await self._connection.task

    async def _ready(self) -> Connection:
        """A connection whose list of tools is current. Nothing has been sent if this raises."""
        connection = self._connection
        is_well = not (connection.is_over or connection.is_stale or connection.is_doubted)
        if connection.has_started and is_well and connection.listing is None:
            return connection
        try:
            async with asyncio.timeout(self._timeout):
                connection.renew()
                if connection.listing is not None:
                    await asyncio.wait([connection.listing])
                if self._is_closed:
                    raise ConnectionError(f"the server {self._name} has been closed")
                if self._connection.is_over:
                    self._connection = self._connect(self._connection)
                connection = self._connection
                await connection.settled.wait()
        except TimeoutError:
            raise TimeoutError(
                f"the server {self._name} was not ready within {self._timeout:g} s, so nothing was "
                "sent to it. Try again later."
            ) from None
        if connection.failure is not None:
            raise ConnectionError(f"the server {self._name} is not available: {connection.failure}")
        return connection

    async def members(self) -> Mapping[str, _Function]:
        await self._ready()
        return self._functions

    def member(self, name: str) -> _Function:
        async def call(*args: Any, **kwargs: Any) -> Any:
            connection = await self._ready()
            if name not in self._functions:  # Not every server says when its list changes.
                connection.is_stale = True
                await self._ready()
            if (function := self._functions.get(name)) is None:
                near = difflib.get_close_matches(name[:200], self._functions)
                advice = f"Did you mean {' or '.join(near)}?" if near else "Search for one."
                if self._name in sys.stdlib_module_names:
                    advice += f" For the module, write `import {self._name} as module`."
                raise AttributeError(
                    f"the server {self._name} has no function {name[:200]!r}. {advice}"
                )
            return await function(*args, **kwargs)

        if (known := self._functions.get(name)) is not None:
            # A framework's reviewer is shown the arguments by name.
            call.__dict__.update(known.__dict__)
        return call

    def listing(self) -> tuple[str, Mapping[str, _Function]]:
        return self.submit(self._listing()).result()

    async def _listing(self) -> tuple[str, Mapping[str, _Function]]:
        connection, now = self._connection, time.monotonic()
        if connection.is_stale and connection.listing is None:
            self._listed_at = now
            connection.renew()
        if connection.listing is not None:
            await asyncio.wait([connection.listing], timeout=self._listed_at + _SHORT_WAIT - now)
        elif self._tools is None:
            if (
                connection.is_over
                and now > self._started_at + _RETRY_PERIOD
                and not self._is_closed
            ):
                self._connection = self._connect(connection)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._started_at + _SHORT_WAIT - now):
                    await self._connection.settled.wait()
        if self._tools is not None:
            return self._entry.description or self._about, self._functions
        if (failure := self._connection.failure) is not None:
            return f"It is not available: {failure}.", {}
        return "It is still starting, so its functions are not known yet.", {}

    async def _take_tools(self, client: Client, tools: list[types.Tool]) -> None:
        info = client.server_info
        self._about = client.instructions or (info and (info.description or info.title)) or ""
        if tools != self._tools:
            has_resources = client.server_capabilities.resources is not None
            self._functions = await asyncio.to_thread(self._functions_for, tools, has_resources)
            self._tools = tools

    def _functions_for(self, tools: list[types.Tool], has_resources: bool) -> dict[str, _Function]:
        by_name = {tool.name: tool for tool in tools if tool.name not in self._entry.disabled_tools}
        names = _member_names(by_name)
        reader, spellings = SchemaReader(), {*names, *names.values()}
        functions = {
            names[name]: self._function(names[name], tool, reader) for name, tool in by_name.items()
        }
        if has_resources and "read_resource" not in {*functions, *self._entry.disabled_tools}:
            spellings.add("read_resource")
            functions["read_resource"] = self._resource_reader()
        for pattern in (*self._consent.ask, *self._consent.allow):
            if pattern.servers == {self._name} and not pattern.matches(self._name, spellings):
                _logger.warning(
                    "stepbox: the pattern %r matches no tool of its server.", pattern.text
                )
        offered = {"read_resource", *(tool.name for tool in tools)}
        for name in sorted({*self._entry.disabled_tools} - offered):
            _logger.warning("stepbox: the server %r has no tool %r to disable.", self._key, name)
        return functions

    def _function(self, name: str, tool: types.Tool, reader: SchemaReader) -> _Function:
        returns = tool.output_schema
        is_wrapped = returns is not None and returns.get(values.WRAPPED) is True
        need = self._consent.need(self._name, (name, tool.name), tool.annotations)

        async def call(arguments: dict[str, Any]) -> Any:
            result = await self._send(
                name, arguments, need, lambda client, plain: client.call_tool(tool.name, plain)
            )
            return values.value_of(f"{self._name}.{name}", result, is_wrapped)

        text = tool.description or tool.title or ""
        text = inspect.cleandoc(text) + "\n\nIt needs the user's approval." * (need is Need.ALWAYS)
        try:
            if returns is not None and is_wrapped:
                returns = {**returns, "$ref": "#/properties/result"}
            schema = reader.read(name, tool.input_schema, returns)
            return as_function(
                name, text, replace(schema, returns=str) if returns is None else schema, call
            )
        except Exception as fault:  # A schema may be anything, and its tool still of use.
            _logger.warning(
                "stepbox: the schema of %s.%s cannot be read: %r", self._name, name, fault
            )
            return as_function(name, text, Schema([], is_open=True), call)

    def _resource_reader(self) -> _Function:
        need = self._consent.need(self._name, ["read_resource"], None)

        async def call(arguments: dict[str, Any]) -> Any:
            result = await self._send(
                "read_resource",
                arguments,
                need,
                lambda client, plain: client.read_resource(**plain),
            )
            return values.contents_of(f"{self._name}.read_resource", result)

        return as_function("read_resource", _READING, Schema([Argument("uri", str, True)]), call)

    async def _send(
        self,
        function: str,
        arguments: dict[str, Any],
        need: Need,
        request: Callable[[Client, dict[str, Any]], Awaitable[_T]],
    ) -> _T:
        name = f"{self._name}.{function}"
        arguments = values.as_json(name, arguments)
        if need is not Need.NONE:
            await self._consent.require(name, arguments, need)
        try:
            try:
                return await self._attempt(name, arguments, request)
            except SessionNotFoundError:
                # The server has refused it unread, so it is safe to repeat.
                return await self._attempt(name, arguments, request)
        except MCPError as fault:
            text = str(fault)
            # The SDK's text quotes the address, which may have a key in it.
            if fault.code == types.INVALID_REQUEST and text.startswith("Redirect to "):
                text = "its server has moved to another address"
            raise RuntimeError(f"{name} failed: {text}") from None
        except ValidationError as fault:
            raise values.unreadable(name, first_mistake(fault)) from None

    async def _attempt(
        self,
        name: str,
        arguments: dict[str, Any],
        request: Callable[[Client, dict[str, Any]], Awaitable[_T]],
    ) -> _T:
        connection = self._connection
        if connection.is_over or not connection.has_started:
            connection = await self._ready()
        try:
            async with asyncio.timeout(self._timeout):
                with connection.calling() as client:
                    return await request(client, arguments)
        except TimeoutError:
            _logger.warning("stepbox: %s gave no answer within %g s.", name, self._timeout)
            raise TimeoutError(
                f"{name} gave no answer within {self._timeout:g} s. It may have acted all the same."
            ) from None
        except ConnectionClosedError:
            connection.retire()
            raise ConnectionError(
                f"the connection to the server was lost during {name}, which may have acted. The "
                "next call connects again."
            ) from None
        except SessionNotFoundError:
            connection.retire()
            raise
        except OAuthError as fault:
            _logger.warning("stepbox: signing in to the server %r failed: %s", self._key, fault)
            raise PermissionError(f"{name} was refused: signing in to its server failed.") from None
