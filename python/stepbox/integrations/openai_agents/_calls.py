"""The calls that one step makes to the OpenAI Agents SDK's `FunctionTool`s."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from agents import (
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputFileContent,
    ToolOutputGuardrailData,
    ToolOutputGuardrailTripwireTriggered,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from pydantic_core import to_jsonable_python

from stepbox import Pause, Pending, current_call
from stepbox.integrations._conversations.nested_calls import (
    Function,
    NestedCalls,
    StillWaiting,
    current_calls,
)
from stepbox.integrations._signatures.functions import Schema, as_function
from stepbox.integrations._signatures.json_schemas import SchemaReader
from stepbox.integrations.openai_agents import _internals as internals
from stepbox.integrations.openai_agents._approvals import Answer, StandingDecision


def name_of(tool: object) -> str | None:
    return tool.qualified_name if isinstance(tool, FunctionTool) else None


def function_for(name: str, tool: FunctionTool, reader: SchemaReader) -> Callable[..., Any]:
    async def call(arguments: dict[str, Any]) -> Any:
        return await current_calls.get().call(tool, arguments)

    schema = reader.read(name, tool.params_json_schema)
    if tool.strict_json_schema:
        schema = _with_null_defaults(schema)
    return as_function(name, tool.description, schema, call)


def _with_null_defaults(schema: Schema) -> Schema:
    """A strict schema requires every argument, and writes an optional one as one that may be null.

    Only the last arguments become optional again, so that the order stays the function's.
    """
    arguments = list(schema.arguments)
    for index, argument in reversed(list(enumerate(arguments))):
        if argument.is_optional:
            continue
        if not argument.annotation.is_nullable:
            break
        arguments[index] = replace(argument, default=None)
    return replace(schema, arguments=arguments)


class _Refused(Exception):
    """The call failed in a way that the SDK tells the model of. Any other error ends the run."""


class OpenAICalls(NestedCalls):
    """Takes each call through the checks that the SDK's runner makes around a tool.

    `converted` has the SDK's own tools, by their names in the code.
    """

    def __init__(
        self,
        context: ToolContext[Any],
        converted: Mapping[str, FunctionTool],
        answer: Answer | None,
    ) -> None:
        super().__init__(context.tool_call_id)
        self._context, self._converted, self._answer = context, converted, answer
        self._agent: Any = context.agent
        self.can_ask, self.has_answer = context.tool_call is not None, answer is not None

    def take_answer(self, pending: Pending) -> None:
        answer = self._answer
        assert answer is not None
        is_same_question = pending.payload.get("question_id") in (None, answer.question_id)
        if not is_same_question or (answer.name, answer.arguments) != self.call_to_approve(pending):
            raise StillWaiting(pending)
        if answer.is_standing and (standing := self._standing(pending.tool)):
            standing.make(answer)
        super().take_answer(pending)

    def standing_answer(self, pending: Pending) -> Answer | None:
        """For a plain function's `Pause`. A call that pauses twice has something new to ask."""
        is_first_pause = not pending.payload["calls"].get(pending.id, {}).get("was_answered")
        if pending.tool in self._converted or not is_first_pause:
            return None
        status, message = self._read_standing(pending.tool)
        if status is None:
            return None
        question = (*self.call_to_approve(pending), pending.payload["question_id"])
        return Answer(*question, status, False, message)

    def _standing(self, name: str) -> StandingDecision | None:
        tool = self._converted.get(name)
        if self._agent is None or not internals.allows_standing_decision(tool):
            return None
        return StandingDecision(self._context, name if tool is None else tool.qualified_name, tool)

    def _read_standing(self, name: str) -> tuple[bool | None, str | None]:
        standing = self._standing(name)
        return (None, None) if standing is None else standing.read()

    def within_call(self, name: str, tool: Function) -> contextlib.AbstractContextManager[Function]:
        """Notes the decision about this call, if there is one."""
        status: bool | None
        if self._answer is not None and current_call().is_resumed:
            status, message = self._answer.is_approved, self._answer.message
            self.facts["was_answered"] = True
        else:
            status, message = self._read_standing(name)
        self.facts["decision"] = status, message
        if status is False and name not in self._converted:
            raise PermissionError(internals.REJECTION_MESSAGE if message is None else message)
        return super().within_call(name, tool)

    async def call(self, tool: FunctionTool, arguments: dict[str, Any]) -> Any:
        self.require_running()
        try:
            text = json.dumps(to_jsonable_python(arguments))
        except ValueError as fault:
            raise TypeError(f"{tool.name} takes only what JSON can hold: {fault}") from None
        call_id = self.call_id()
        call = ResponseFunctionToolCall(
            type="function_call", name=tool.name, arguments=text, call_id=call_id
        )
        context = ToolContext.from_agent_context(self._context, call_id, call)
        try:
            is_waiting, value = await self._checked(tool, context)
        except _Refused as refusal:
            raise PermissionError(str(refusal)) from None
        except Exception as error:
            self.end_run(error)
        if is_waiting:
            self.refuse_to_wait(tool.name)
        if isinstance(value, internals.Failure):
            raise RuntimeError(str(value))
        return self._without_media(value)

    def call_to_approve(self, pending: Pending) -> tuple[str, str]:
        """The name of the tool that paused, and its arguments as JSON."""
        question = pending.payload["question"]
        if type(question) is dict and question.keys() == {"function_tool", "arguments"}:
            return question["function_tool"], question["arguments"]
        call = {"args": pending.args, "kwargs": pending.kwargs, "payload": question}
        return pending.tool, json.dumps(to_jsonable_python(call, serialize_unknown=True))

    async def _checked(self, tool: FunctionTool, context: ToolContext[Any]) -> tuple[bool, Any]:
        """Whether the call waits for an approval, and if not, its value."""
        agent = self._agent
        is_enabled = (
            tool.is_enabled(context, agent) if callable(tool.is_enabled) else tool.is_enabled
        )
        if not (await is_enabled if inspect.isawaitable(is_enabled) else is_enabled):
            raise _Refused(f"{tool.name} is not enabled now")
        status, message = self.facts["decision"]
        if status is False:
            if message is None:
                message = await internals.rejection_text(context, tool.name, context.tool_call_id)
            raise _Refused(message)
        if status is None and await internals.needs_approval(tool, context):
            if self.can_ask:
                raise Pause({"function_tool": tool.name, "arguments": context.tool_arguments})
            return True, None
        for before in tool.tool_input_guardrails or ():
            verdict = await before.run(ToolInputGuardrailData(context, agent))
            _obey(verdict, ToolInputGuardrailTripwireTriggered, before)
        if hooks := getattr(agent, "hooks", None):
            await hooks.on_tool_start(context, agent, tool)
        value = await internals.invoke(tool, context)
        if internals.was_interrupted(context):
            return True, None
        for after in tool.tool_output_guardrails or ():
            verdict = await after.run(ToolOutputGuardrailData(context, agent, value))
            _obey(verdict, ToolOutputGuardrailTripwireTriggered, after)
        if hooks:
            await hooks.on_tool_end(context, agent, tool, value)
        return False, value

    def _without_media(self, value: Any) -> Any:
        if isinstance(value, ToolOutputText):
            return value.text
        if isinstance(value, ToolOutputImage | ToolOutputFileContent):
            return self.show_later(value)
        return [self._without_media(item) for item in value] if type(value) is list else value


def _obey(
    verdict: ToolGuardrailFunctionOutput, tripwire: Callable[..., Exception], guardrail: object
) -> None:
    if verdict.behavior["type"] == "raise_exception":
        raise tripwire(guardrail, verdict)
    if verdict.behavior["type"] == "reject_content":
        raise _Refused(verdict.behavior["message"])
