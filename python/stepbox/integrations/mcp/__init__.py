"""An MCP server whose tools run Python in sessions. docs/guides/mcp.md is its manual."""

import asyncio
import base64
import contextlib
import os
import re
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ResourceError, ToolError
from mcp.server.request_state import RequestStateSecurity
from mcp.types import (
    CallToolResult,
    ContentBlock,
    ImageContent,
    InputRequiredResult,
    TextContent,
    Tool,
    ToolAnnotations,
)
from pydantic import BeforeValidator, Field

import stepbox
from stepbox.integrations._conversations.conversation import Reply, Unavailable
from stepbox.integrations._conversations.registry import IDLE_TIMEOUT, Conversations
from stepbox.integrations._session_factory import CODE_ARGUMENT, SessionFactory
from stepbox.integrations.mcp import _files
from stepbox.integrations.mcp._progress import reporting_progress, watch_output
from stepbox.integrations.mcp._questions import AskingCalls
from stepbox.integrations.mcp._upstream.servers import Servers
from stepbox.integrations.mcp._versions import fit_to_version

__all__ = ["Servers", "create_server"]

# In seconds. A question is good only while its step waits, so this needs to be no tighter.
_LONGEST_QUESTION = 24 * 3600


def _absent_as_none(value: object) -> object:
    """Some clients send every argument, and as text. No handle or list is spelt like these."""
    is_absent = isinstance(value, str) and value.lower() in ("", "null", "none", "undefined")
    return None if is_absent else value


_Handle = Annotated[str, Field(description="The handle that run_code returned.")]
_OptionalHandle = Annotated[
    str | None,
    Field(description="The handle from an earlier call. Leave it out to start a new session."),
    BeforeValidator(_absent_as_none),
]
_Files = Annotated[
    list[_files.File] | None,
    Field(description="Files to write before the code runs."),
    BeforeValidator(_absent_as_none),
]
# A model must not reach the other named sessions of a store by guessing their names.
_HANDLE = re.compile("s-[0-9a-f]{16}")
_INSTRUCTIONS = (
    "Each reply of run_code starts with the handle of its session. Pass that as `session` in later "
    "calls to keep your variables and files."
)


def create_server(
    *,
    idle_timeout: float | None = IDLE_TIMEOUT,
    max_sessions: int = 16,
    images: bool = True,
    notebook: bool = True,
    store: str | os.PathLike[str] | None = None,
    **options: Any,
) -> MCPServer[None]:
    """A server with the tools run_code, reset_session and close_session.

    `options` are those of `Session`, and `pool`. The sessions close when the server stops.
    With `images=False` the model is only told of pictures. With a `store` folder, sessions are
    saved there instead of expiring, and their handles still work after a restart.
    """
    options["on_output"] = watch_output(options.get("on_output"))
    factory = SessionFactory(notebook=notebook, **options)
    conversations = Conversations(factory, idle_timeout, max_sessions, store)
    tools = _Tools(conversations, images)
    expires = idle_timeout and not conversations.has_store
    expiry = f" A session expires after {idle_timeout:g} s without a call." if expires else ""
    server = _Server(
        "stepbox",
        version=stepbox.__version__,
        instructions=_INSTRUCTIONS,
        lifespan=tools.lifespan,
        # With a level, the SDK would configure the logging of the whole program.
        log_level=None,
        middleware=[fit_to_version],
        request_state_security=RequestStateSecurity.ephemeral(ttl=_LONGEST_QUESTION),
    )
    opening = f"Runs Python. {_INSTRUCTIONS}{expiry}"
    server.describe_code = lambda: f"{opening}\n\n{factory.describe(images=images)}"
    server.add_tool(
        tools.run_code,
        title="Run Python",
        annotations=_annotations(factory),
        structured_output=False,
    )
    clearing = ToolAnnotations(
        read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False
    )
    for tool, title in (tools.reset_session, "Reset session"), (tools.close_session, "End session"):
        server.add_tool(tool, title=title, annotations=clearing, structured_output=False)
    server.resource(_files.URI_TEMPLATE, name="file", mime_type="application/octet-stream")(
        tools.read_file
    )
    return server


class _Server(MCPServer[None]):
    describe_code: Callable[[], str]

    async def list_tools(self) -> list[Tool]:
        """Other servers' tools come and go, so `run_code` is described anew each time."""
        tools = await super().list_tools()
        for tool in tools:
            if tool.name == "run_code" and not tool.description:
                tool.description = await asyncio.to_thread(self.describe_code)
        return tools


def _annotations(factory: SessionFactory) -> ToolAnnotations:
    """What run_code can reach beyond its own session. Clients decide by this whether to ask."""
    policy, options = factory.policy, factory.options
    # A function of the host's may do anything, as may an exposed object among the variables.
    is_open = bool(
        policy.network
        or policy.confinement != "required"
        or factory.tools
        or options.get("variables")
    )
    can_overwrite = bool(policy.write) or options.get("workspace") is not None
    return ToolAnnotations(
        read_only_hint=False,
        destructive_hint=is_open or can_overwrite,
        idempotent_hint=False,
        open_world_hint=is_open,
    )


class _Tools:
    def __init__(self, conversations: Conversations, images: bool) -> None:
        self._images = images
        self._conversations = conversations
        self._lifespans = 0
        self._lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def lifespan(self, _: MCPServer[None]) -> AsyncIterator[None]:
        """Some transports enter this once for the server, and others once for each client."""
        with self._lock:
            self._lifespans += 1
        try:
            yield
        finally:
            with self._lock:
                self._lifespans -= 1
                if not self._lifespans:
                    self._conversations.close()

    async def run_code(
        self,
        context: Context[None, Any],
        code: Annotated[str, Field(description=CODE_ARGUMENT)],
        session: _OptionalHandle = None,
        files: _Files = None,
    ) -> CallToolResult | InputRequiredResult:
        contents, calls = _files.decoded(files or ()), AskingCalls.of_request(context)
        if calls.question is not None:
            session, contents = calls.question.session, {}
        # Handles cannot be guessed, so clients that share a server cannot reach each other's.
        handle = await self._known(session) if session else f"s-{secrets.token_hex(8)}"
        try:
            with reporting_progress(context):
                return await self._run(handle, code, contents, calls)
        except (Unavailable, stepbox.SandboxError) as refusal:
            if not session:
                await asyncio.to_thread(self._conversations.forget, handle)
            raise ToolError(str(refusal)) from None
        except asyncio.CancelledError:
            if not session:
                # The client never learns the new session's handle, so the session is closed.
                asyncio.get_running_loop().run_in_executor(None, self._conversations.forget, handle)
            raise

    async def _run(
        self, handle: str, code: str, files: dict[str, str | bytes], calls: AskingCalls
    ) -> CallToolResult | InputRequiredResult:
        while True:
            with calls.as_current():
                reply = await self._conversations.run_async(handle, code, files=files, calls=calls)
            if reply.pending is None:
                return _result(handle, reply, self._images)
            asked = await calls.ask(handle, reply.pending)
            if isinstance(asked, InputRequiredResult):
                return asked
            calls, files = asked, {}

    async def read_file(self, session: str, path: str) -> bytes:
        """A file in a session's working directory."""
        try:
            if not _HANDLE.fullmatch(session):
                raise ValueError("there is no such session")
            return await asyncio.to_thread(self._conversations.read_file, session, path)
        except (OSError, ValueError, Unavailable, stepbox.SandboxError) as fault:
            raise ResourceError(f"{path!r} cannot be read: {fault}") from None

    async def reset_session(self, session: _Handle) -> str:
        """Clears a session's variables and imports. Its files and its handle stay."""
        try:
            note = await self._conversations.reset(await self._known(session))
        except (Unavailable, stepbox.SandboxError) as refusal:
            raise ToolError(str(refusal)) from None
        return f"Session {session} was reset. {note}".rstrip()

    async def close_session(self, session: _Handle) -> str:
        """Ends a session that is no longer needed, with its variables and temporary files."""
        await asyncio.to_thread(self._conversations.close, await self._known(session))
        return f"Session {session} was closed."

    async def _known(self, handle: str) -> str:
        try:
            has = self._conversations.__contains__
            is_known = bool(_HANDLE.fullmatch(handle)) and await asyncio.to_thread(has, handle)
        except Unavailable as refusal:
            raise ToolError(str(refusal)) from None
        if not is_known:
            raise ToolError(
                f"There is no session {handle[:40]!r}; the server may have restarted. "
                "Call run_code without `session` to start a new one."
            )
        return handle


def _result(handle: str, reply: Reply, images: bool) -> CallToolResult:
    result = reply.result
    text, pngs = reply.observation(images=images)
    links = [_files.link(handle, file) for file in result.files]
    content: list[ContentBlock] = [
        TextContent(text=f"session: {handle}\n{text}"),
        *(ImageContent(data=base64.b64encode(png).decode(), mime_type="image/png") for png in pngs),
        *[link for link in links if link][: _files.MOST_LINKS],
    ]
    files = [
        {
            "path": _files.readable(file.path),
            "change": file.change,
            "size": file.size,
            "uri": link and link.uri,
        }
        for file, link in zip(result.files, links, strict=True)
    ]
    facts = {"session": handle, "error": result.error and result.error.kind, "state": result.state}
    # Some clients give the model structured content in place of all the rest. So it has the text
    # too, and a reply with pictures has none.
    structured = {**facts, "text": text, "files": files[: _files.MOST_LINKS]}
    return CallToolResult(
        content=content,
        structured_content=None if pngs else structured,
        is_error=not result.ok,
        _meta={"stepbox": {**facts, "files": files}},
    )
