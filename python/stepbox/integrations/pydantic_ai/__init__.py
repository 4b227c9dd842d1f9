"""Folds a Pydantic AI agent's tools into one `run_code`. See docs/guides/frameworks.md."""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from typing_extensions import TypedDict

from stepbox import Result
from stepbox.integrations._conversations.code_tool import CodeTool, ToolConversations
from stepbox.integrations._conversations.conversation import Unavailable
from stepbox.integrations._conversations.nested_calls import StillWaiting
from stepbox.integrations._conversations.registry import IDLE_TIMEOUT, MAX_SESSIONS
from stepbox.integrations._session_factory import CODE_SCHEMA
from stepbox.integrations._signatures.catalog import searchable
from stepbox.integrations._signatures.functions import python_names
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.pydantic_ai._calls import PydanticCalls, can_defer, function_for
from stepbox.integrations.pydantic_ai._questions import original_arguments
from stepbox.integrations.pydantic_ai._workspace import StepboxWorkspace

__all__ = ["CodeMode", "CodeModeToolset", "StepboxWorkspace"]


class _Arguments(TypedDict):
    code: str


# Pydantic AI answers a denial by itself, so the model has to know beforehand what one means.
_IF_DENIED = (
    "A function may need a person's approval. If this tool's call is denied, the code has stopped "
    "at such a function: the calls that it had made until then are not undone."
)
_ARGUMENTS = TypeAdapter(_Arguments)
# An approver's `override_args` are those of a call within the code.
_ANY_ARGUMENTS: Any = TypeAdapter(dict[str, Any]).validator


def _check_arguments(ctx: RunContext[Any], /, **arguments: Any) -> None:
    if not ctx.tool_call_approved:
        _ARGUMENTS.validate_python(arguments)


class CodeMode(CodeTool, AbstractCapability[Any]):
    """Folds an agent's tools into one that runs Python, with one session for each run.

    Tools named in `direct` stay as they are. `conversation` gives the key under which runs share
    a session, or None for a run on its own. `options` are those of `Session`, and `pool`.
    `on_result` gets the conversation's key, or None, and each step's result with its outputs.
    `store` is a folder in which conversations are saved, so that they outlast the process.
    """

    def __init__(
        self,
        *,
        name: str = "run_code",
        direct: Collection[str] = (),
        conversation: Callable[[RunContext[Any]], Hashable | None] | None = None,
        images: bool = True,
        notebook: bool = True,
        on_result: Callable[[Hashable | None, Result], object] | None = None,
        idle_timeout: float | None = IDLE_TIMEOUT,
        max_sessions: int = MAX_SESSIONS,
        store: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        options |= {"notebook": notebook}
        self._conversations = ToolConversations(
            conversation, images, on_result, idle_timeout, max_sessions, store, options
        )
        self._name = name
        self._direct = frozenset([direct] if isinstance(direct, str) else direct)
        self._images, self._variables = images, options.get("variables") or ()
        self._taken = {"final_answer", *self._conversations.factory.tools, *self._variables}

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Folded(toolset, self)


@dataclass(kw_only=True)
class _RunCode(ToolsetTool[Any]):
    folded: list[ToolsetTool[Any]]
    functions: dict[str, Callable[..., Any]]
    """The same tools as the code has them."""


@dataclass(eq=False)
class _RunState:
    """What one run of the agent has learnt. The object is also the key of the run's session."""

    deferring: set[str] = field(default_factory=set)
    """Tools that turned out to need an answer from outside the run."""
    inherited: Hashable | None = None
    """The key of the session taken over from a run that had stopped for an approval."""
    is_paused: bool = False


@dataclass
class _Folded(WrapperToolset[Any]):
    _mode: CodeMode
    _run: _RunState = field(default_factory=_RunState)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        return _Folded(await self.wrapped.for_run(ctx), self._mode)

    async def __aexit__(self, *args: Any) -> bool | None:
        try:
            return await super().__aexit__(*args)
        finally:
            key = self._run.inherited or self._run
            is_open = self._run.inherited or self._run in self._mode._conversations
            if is_open and not self._run.is_paused:
                closing = asyncio.to_thread(self._mode._conversations.forget, key)
                await asyncio.shield(closing)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        mode, tools = self._mode, await self.wrapped.get_tools(ctx)
        if mode._name in tools:
            raise UserError(
                f"The agent has a tool named {mode._name!r}. Give CodeMode another name."
            )
        folded = {
            name: tool
            for name, tool in tools.items()
            if name not in mode._direct
            and name not in mode._taken
            and _can_fold(tool.tool_def, ctx)
        }
        direct = {
            name: tool
            for name, tool in tools.items()
            if name not in folded or name in self._run.deferring or tool.tool_def.defer
        }
        names, reader = python_names(folded, mode._taken), SchemaReader()
        functions = {
            names[name]: function_for(names[name], tool, reader) for name, tool in folded.items()
        }
        factory = mode._conversations.factory
        functions = searchable(factory.tools | functions, mode._variables)
        # Of MCP servers, this waits a moment for those that are starting.
        text = await asyncio.to_thread(factory.describe, images=mode._images, tools=functions)
        description = "\n\n".join(filter(None, [text, _IF_DENIED * can_defer(ctx)]))
        definition = ToolDefinition(
            name=mode._name,
            description=description.rstrip(),
            parameters_json_schema=copy.deepcopy(CODE_SCHEMA),
            sequential=True,
            metadata={"code_arg_name": "code", "code_arg_language": "python"},
        )
        direct[mode._name] = _RunCode(
            toolset=self,
            tool_def=definition,
            max_retries=max(ctx.max_retries, 1),
            args_validator=_ANY_ARGUMENTS,
            args_validator_func=_check_arguments,
            folded=list(folded.values()),
            functions=functions,
        )
        return direct

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _RunCode) or name != self._mode._name:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        conversations = self._mode._conversations
        key = conversations.key_for(ctx)
        models = original_arguments(ctx) if ctx.tool_call_approved else None
        code = _ARGUMENTS.validate_python(models or tool_args)["code"]
        calls = PydanticCalls(ctx, self.wrapped, tool.folded, self._run.deferring, tool_args)
        # An approval ends the run, and a new run with the same messages goes on.
        parked = ("paused run", ctx.conversation_id or ctx.tool_call_id)
        try:
            is_first = key is None and self._run not in conversations
            if is_first and await asyncio.to_thread(conversations.__contains__, parked):
                # Until a step has ended, the session must outlast this run too.
                self._run.inherited, self._run.is_paused = parked, True
            session = (self._run.inherited or self._run) if key is None else key
            step = conversations.run_async(session, code, tool.functions, calls=calls)
            reply = await calls.supervise(step)
        except Unavailable as refusal:
            raise ToolFailed(str(refusal)) from None
        except StillWaiting as waiting:
            raise calls.approval_request(waiting.pending) from None
        if reply.pending is not None:
            if session is self._run:
                await asyncio.to_thread(conversations.rename, session, parked)
                self._run.inherited = parked
            self._run.is_paused = True
            raise calls.approval_request(reply.pending)
        self._run.is_paused = False
        # ToolFailed can carry only text.
        text, pictures = conversations.report(key, reply, images=reply.result.ok)
        if not reply.result.ok:
            # ModelRetry has a small budget, and would end the run at the second mistake.
            raise ToolFailed(text)
        content = calls.content + [BinaryContent(png, media_type="image/png") for png in pictures]
        return ToolReturn(text, content=content) if content else text


class CodeModeToolset(CodeTool, _Folded):
    """Folds the tools of `wrapped` alone. `options` are those of `CodeMode`."""

    def __init__(self, wrapped: AbstractToolset[Any], **options: Any) -> None:
        super().__init__(wrapped, CodeMode(**options))
        self._conversations = self._mode._conversations

    def visit_and_replace(
        self, visitor: Callable[[AbstractToolset[Any]], AbstractToolset[Any]]
    ) -> AbstractToolset[Any]:
        return _Folded(self.wrapped.visit_and_replace(visitor), self._mode)


def _can_fold(tool: ToolDefinition, ctx: RunContext[Any]) -> bool:
    """False for a tool whose call the framework or the provider must see in the messages."""
    is_special = tool.defer_loading or tool.tool_kind or tool.unless_native or tool.with_native
    is_callable = tool.kind == "function" or (tool.kind == "unapproved" and can_defer(ctx))
    return is_callable and not is_special
