"""The calls that one step makes to a Pydantic AI agent's tools."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, RunContext, ToolDenied, ToolReturn
from pydantic_ai.exceptions import AgentRunError, ApprovalRequired, CallDeferred, UserError
from pydantic_ai.messages import ToolCallPart, is_multi_modal_content
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import to_jsonable_python

from stepbox import Pause, Pending, current_call
from stepbox.integrations._conversations.nested_calls import (
    NestedCalls,
    StillWaiting,
    current_calls,
)
from stepbox.integrations._signatures.functions import as_function
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.pydantic_ai._questions import asked_questions, mark_question

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_logger = logging.getLogger("stepbox")


def function_for(name: str, tool: ToolsetTool[Any], reader: SchemaReader) -> Callable[..., Any]:
    async def call(arguments: dict[str, Any]) -> Any:
        return await current_calls.get().call(tool, arguments)

    definition = tool.tool_def
    schema = reader.read(name, definition.parameters_json_schema, definition.return_schema)
    return as_function(name, definition.description, schema, call)


def can_defer(ctx: RunContext[Any]) -> bool:
    """Whether the agent may end a run with a request for approval."""

    def accepts(spec: Any) -> bool:
        parts = spec if isinstance(spec, list | tuple) else get_args(spec)
        return spec is DeferredToolRequests or any(map(accepts, parts))

    return accepts(getattr(ctx.agent, "output_type", None))


class PydanticCalls(NestedCalls):
    """Sends each call through a `ToolManager`, so that validation, hooks and traces apply.

    `arguments` are those of `run_code`, or whatever an approver has put in their place.
    """

    def __init__(
        self,
        ctx: RunContext[Any],
        toolset: AbstractToolset[Any],
        tools: Collection[ToolsetTool[Any]],
        deferring: set[str],
        arguments: dict[str, Any],
    ) -> None:
        super().__init__(ctx.tool_call_id, f"{ctx.run_id}:{ctx.run_step}")
        self.can_ask, self.has_answer = can_defer(ctx), ctx.tool_call_approved
        self._ctx, self._arguments = ctx, arguments
        self._edit: dict[str, Any] | None = None
        self._with_code_parameter = {
            tool.tool_def.name
            for tool in tools
            if "code" in tool.tool_def.parameters_json_schema.get("properties", ())
        }
        self._deferring = deferring
        self._manager = ToolManager(
            toolset,
            root_capability=ctx.root_capability,
            ctx=ctx,
            tools={tool.tool_def.name: tool for tool in tools},
        )
        self._running = 0
        self._alone = asyncio.Lock()
        self._all_done = asyncio.Event()

    async def call(self, tool: ToolsetTool[Any], arguments: dict[str, Any]) -> Any:
        self.require_running()
        name = tool.tool_def.name
        is_approved = current_call().is_resumed
        if is_approved and self._edit is not None:
            self.facts["edit"] = self._edit
            self.note_edit(name, self._edit)
        # A call that asks once more shows the edited arguments, and so has to keep them.
        arguments = self.facts.get("edit", arguments)
        call = ToolCallPart(name, arguments, self.call_id())
        try:
            async with self._slot(tool):
                value = await self._manager.handle_call(
                    call,
                    approved=is_approved,
                    metadata=self._ctx.tool_call_metadata if is_approved else None,
                    wrap_validation_errors=False,
                )
        except (ApprovalRequired, CallDeferred) as wait:
            if isinstance(wait, ApprovalRequired) and self.can_ask:
                raise Pause({"tool": name, "args": arguments, "metadata": wait.metadata}) from None
            self._deferring.add(name)
            self.refuse_to_wait(name)
        except (AgentRunError, UserError) as error:
            self.end_run(error)
        if isinstance(value, ToolDenied):
            raise PermissionError(value.message)
        if isinstance(value, ToolReturn):
            extra = value.content or []
            self.content += [extra] if isinstance(extra, str) else extra
            value = value.return_value
        return _as_declared(self._without_media(value))

    def code_to_run(self, code: str, pending: Pending | None) -> str:
        """`override_args` are for the call that waits, unless they can only be for `run_code`."""
        arguments, rivals = self._arguments, self._with_code_parameter
        has_code = isinstance(arguments.get("code"), str)
        if pending is None or not self.repeats(pending):
            # Any step is lost, and what may have been an edit of its call does not apply.
            is_doubtful = self.has_answer and rivals and asked_questions(self._ctx)
            return arguments["code"] if has_code and not is_doubtful else code
        if arguments.get("code") == pending.code:
            return pending.code
        tool = pending.payload["question"]["tool"] if _is_agents_tool(pending) else None
        if has_code and len(arguments) == 1 and tool not in rivals:
            return str(arguments["code"])
        self._edit = arguments
        return pending.code

    def take_answer(self, pending: Pending) -> None:
        asked, question_id = asked_questions(self._ctx), pending.payload.get("question_id")
        if asked and question_id is not None and question_id not in asked:
            _logger.warning(
                "stepbox: an approval came with the messages of an earlier question, so the "
                "latest one is asked again. Give each run the messages of the run before it."
            )
            raise StillWaiting(pending)
        if self._edit is not None and not _is_agents_tool(pending):
            raise UserError(
                f"override_args cannot change a call of {pending.tool}, which is no tool of the "
                "agent. Approve or deny the call as it is."
            )
        super().take_answer(pending)

    def approval_request(self, pending: Pending) -> ApprovalRequired:
        """The request is for `run_code`, so its metadata says which call within it is meant."""
        question = pending.payload["question"]
        mark_question(self._ctx, pending.payload["question_id"])
        if _is_agents_tool(pending):
            return ApprovalRequired(question)
        arguments = {str(n): each for n, each in enumerate(pending.args)} | pending.kwargs
        return ApprovalRequired({"tool": pending.tool, "args": arguments, "metadata": question})

    @contextlib.asynccontextmanager
    async def _slot(self, tool: ToolsetTool[Any]) -> Any:
        """Counts a call against the run's limit. A sequential tool runs with no other."""
        mode = self._manager.get_parallel_execution_mode()
        async with contextlib.AsyncExitStack() as barrier:
            await barrier.enter_async_context(self._alone)
            if tool.tool_def.sequential or mode == "sequential":
                while self._running:
                    self._all_done.clear()
                    await self._all_done.wait()
            else:
                await barrier.aclose()
            self._check_usage()
            self._running += 1
            try:
                yield
            finally:
                self._running -= 1
                self._all_done.set()

    def _check_usage(self) -> None:
        usage, limits = self._ctx.usage, self._ctx.usage_limits
        if limits is not None:
            # Calls are counted when they end, so add this one and the run_code around it.
            projected = usage.tool_calls + self._running + 2
            limits.check_before_tool_call(replace(usage, tool_calls=projected))

    def _without_media(self, value: Any) -> Any:
        if is_multi_modal_content(value):
            return self.show_later(value)
        if type(value) is list and any(map(is_multi_modal_content, value)):
            return [self._without_media(item) for item in value]
        return value


def _is_agents_tool(pending: Pending) -> bool:
    question = pending.payload["question"]
    return type(question) is dict and question.keys() == {"tool", "args", "metadata"}


def _as_declared(value: Any) -> Any:
    """The signatures come from JSON schemas, so they promise dicts where a tool returns models."""
    try:
        return to_jsonable_python(value)
    except ValueError:
        # A frame, an array or the like, which no schema describes and a session can take whole.
        return _ANYTHING.dump_python(value, by_alias=True)
