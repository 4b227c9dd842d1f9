"""Guesses at the internals of the OpenAI Agents SDK. A name that has gone fails the import."""

from __future__ import annotations

import copy
import inspect
from typing import Any

from agents import FunctionTool, RunConfig, RunContextWrapper, agent_tool_state
from agents.agent_tool_state import (
    consume_agent_tool_run_result,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.run_internal.items import REJECTION_MESSAGE as REJECTION_MESSAGE
from agents.run_internal.tool_execution import resolve_approval_rejection_message
from agents.tool import (
    default_tool_timeout_error_message,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from stepbox.integrations._conversations.registry import Run

_MARK = "_stepbox_run"


class _RunMark:
    def __deepcopy__(self, memo: object) -> _RunMark:
        return self


def agent_run(context: ToolContext[Any]) -> Run:
    """The run that this call is part of.

    A run has no id. Assumes that it keeps a record of each of its calls, which an agent that it
    calls as a tool does not share, and which `to_state()` deep-copies. A mark on those records
    then lasts as long as the run or any state of it. Without records, the run's `usage` serves,
    which such an agent does share.
    """
    records = [vars(each) for each in getattr(context, "_tool_invocations", {}).values()]
    if not records:
        return Run(context.usage)
    mark = next((record[_MARK] for record in records if _MARK in record), None) or _RunMark()
    for record in records:
        record[_MARK] = mark
    return Run(mark)


async def needs_approval(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    """Applies the SDK's own rule, which also asks if validation would change the arguments."""
    arguments, call_id = context.tool_arguments, context.tool_call_id
    evaluation = await evaluate_function_tool_approval(tool, context, arguments, call_id)
    return evaluation.outcome != "invoke"


def was_interrupted(context: ToolContext[Any]) -> bool:
    """Whether the tool was an agent that stopped for an approval. It then returns None."""
    assert context.tool_call is not None
    scope = get_agent_tool_state_scope(context)
    return consume_agent_tool_run_result(context.tool_call, scope_id=scope) is not None


def has_asked(context: ToolContext[Any]) -> bool:
    """Whether the runner makes this call again, now that its nested run has had its answer."""
    if context.tool_call is None:
        return False
    scope = get_agent_tool_state_scope(context)
    earlier = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    return bool(getattr(earlier, "interruptions", None))


def nested_question(context: ToolContext[Any]) -> tuple[Any, RunContextWrapper[Any]]:
    """After `has_asked`: the nested run's one interruption, and what holds its decision."""
    assert context.tool_call is not None
    scope = get_agent_tool_state_scope(context)
    earlier: Any = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
    state_of = getattr(agent_tool_state, "_nested_decision_state", None)  # Not in version 0.28.
    state = earlier.to_state() if state_of is None else state_of(earlier)
    return earlier.interruptions[0], state._context


def allows_standing_decision(tool: FunctionTool | None) -> bool:
    """The SDK wants each call decided if an MCP server's policy covers the tool."""
    binding = getattr(tool, "_mcp_tool_binding", None)
    return not (isinstance(binding, tuple) and len(binding) == 4)


async def rejection_text(context: ToolContext[Any], name: str, call_id: str) -> str:
    """What the run would tell the model of a rejection that gave no reason."""
    return await resolve_approval_rejection_message(
        context_wrapper=context,
        run_config=context.run_config or RunConfig(),
        tool_type="function",
        tool_name=name,
        call_id=call_id,
    )


def declare_nested_agent(tool: FunctionTool, agent: object) -> None:
    """Mark `tool` as `Agent.as_tool` does, so that a state read from JSON finds `agent` again."""
    tool._is_agent_tool, tool._agent_instance = True, agent


class Failure(str):
    """What the SDK would tell the model in place of a tool's result."""


async def invoke(tool: FunctionTool, context: ToolContext[Any]) -> Any:
    """The tool's result or a `Failure`, which the SDK does not tell apart from other text."""

    async def on_error(context: Any, error: Exception) -> Any:
        text = await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )
        return None if text is None else Failure(text)

    async def on_timeout(context: Any, error: Any) -> str:
        if tool.timeout_error_function is None:
            seconds = error.timeout_seconds
            return Failure(
                default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=seconds)
            )
        text = tool.timeout_error_function(context, error)
        return Failure(await text if inspect.isawaitable(text) else text)

    marking = set_function_tool_failure_error_function(copy.copy(tool), on_error)
    marking.timeout_error_function = on_timeout
    arguments = context.tool_arguments
    return await invoke_function_tool(function_tool=marking, context=context, arguments=arguments)
