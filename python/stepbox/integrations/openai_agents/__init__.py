"""A `run_code` tool for the OpenAI Agents SDK. docs/guides/frameworks.md is its manual."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from typing import Any

from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from stepbox import Pending, Result
from stepbox.integrations._conversations.code_tool import CodeTool, ToolConversations
from stepbox.integrations._conversations.conversation import Reply, Unavailable
from stepbox.integrations._conversations.nested_calls import StillWaiting
from stepbox.integrations._conversations.registry import IDLE_TIMEOUT, MAX_SESSIONS
from stepbox.integrations._session_factory import CODE_SCHEMA
from stepbox.integrations._signatures.functions import as_functions
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.openai_agents._approvals import Approvals
from stepbox.integrations.openai_agents._calls import OpenAICalls, function_for, name_of
from stepbox.integrations.openai_agents._internals import agent_run, has_asked

__all__ = ["StepboxTool"]

_Tool = FunctionTool | Callable[..., Any]
_ApprovalPolicy = Callable[[RunContextWrapper[Any], dict[str, Any], str], Awaitable[bool]]


class StepboxTool(CodeTool, FunctionTool):
    """Runs the model's Python, with one session for each run of the agent.

    `conversation` gives the key under which runs share a session, or None for a run on its own.
    `tools` may hold the SDK's `FunctionTool`s, and `needs_approval` is as for one of those.
    `options` are those of `Session`, and `pool`.
    `on_result` gets the conversation's key, or None, and each step's result with its outputs.
    `store` is a folder in which conversations are saved, so that they outlast the process.
    """

    def __init__(
        self,
        *,
        name: str = "run_code",
        tools: Mapping[str, _Tool] | Iterable[_Tool] | None = None,
        needs_approval: bool | _ApprovalPolicy = False,
        conversation: Callable[[ToolContext[Any]], Hashable | None] | None = None,
        images: bool = True,
        notebook: bool = True,
        on_result: Callable[[Hashable | None, Result], object] | None = None,
        idle_timeout: float | None = IDLE_TIMEOUT,
        max_sessions: int = MAX_SESSIONS,
        store: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if not (isinstance(needs_approval, bool) or callable(needs_approval)):
            raise TypeError(f"needs_approval must be a bool or a function, not {needs_approval!r}")
        reader, converted = SchemaReader(), {}

        def convert(name: str, tool: FunctionTool) -> Callable[..., Any]:
            converted[name] = tool
            return function_for(name, tool, reader)

        functions = as_functions(tools, name_of, convert, options.get("variables") or ())
        options |= {"tools": functions, "notebook": notebook}
        self._conversations = ToolConversations(
            conversation, images, on_result, idle_timeout, max_sessions, store, options
        )
        description = self._conversations.description
        super().__init__(
            name, description, CODE_SCHEMA, self._invoke, needs_approval=needs_approval
        )
        self._converted = converted
        self._approvals = Approvals(self, [*(tool.name for tool in converted.values()), *functions])

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> str | list[Any]:
        try:
            code = json.loads(arguments)["code"]
        except (ValueError, LookupError, TypeError, RecursionError):
            code = None
        if not isinstance(code, str):
            return 'Nothing ran. The arguments must be JSON like {"code": "print(1)"}.'
        key = self._conversations.key_for(context)
        answer = None
        if has_asked(context) and (answer := await self._approvals.answer(context)) is None:
            return ""
        session = agent_run(context) if key is None else key
        while True:
            calls = OpenAICalls(context, self._converted, answer)
            try:
                reply = await calls.supervise(
                    self._conversations.run_async(session, code, calls=calls)
                )
            except Unavailable as refusal:
                return str(refusal)
            except StillWaiting as waiting:
                return await self._ask(context, calls, waiting.pending)
            if reply.pending is None:
                return self._output(key, calls, reply)
            if (answer := calls.standing_answer(reply.pending)) is None:
                return await self._ask(context, calls, reply.pending)

    async def _ask(self, context: ToolContext[Any], calls: OpenAICalls, pending: Pending) -> str:
        question_id = pending.payload.get("question_id")
        await self._approvals.ask(context, *calls.call_to_approve(pending), question_id)
        return ""

    def _output(self, key: Hashable | None, calls: OpenAICalls, reply: Reply) -> str | list[Any]:
        text, pictures = self._conversations.report(key, reply)
        urls = [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in pictures]
        content = [*calls.content, *(ToolOutputImage(image_url=url) for url in urls)]
        return [ToolOutputText(text=text), *content] if content else text
