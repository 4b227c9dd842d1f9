"""Asks the OpenAI Agents SDK for the approval of a call that the code has made.

A running tool can interrupt its run in one way only: as an agent that is called as a tool. So an
agent with a scripted model repeats the call, to a stand-in that does nothing but need approval.
"""

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, ToolApprovalItem, Usage
from agents.tool_context import ToolContext
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from stepbox.integrations.openai_agents import _internals as internals

# What an approved stand-in returns. It is random, so that no rejection's message can equal it.
_APPROVED = uuid.uuid4().hex


class _Repeater(Model):
    """Makes the call that its input describes, and then answers with that call's output."""

    async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> Any:
        last, mark = input[-1], uuid.uuid4().hex
        item: Any
        if last.get("type") == "function_call_output":
            text = ResponseOutputText(type="output_text", text=last["output"], annotations=[])
            item = ResponseOutputMessage(
                id=mark, type="message", role="assistant", status="completed", content=[text]
            )
        else:
            name, arguments, question_id = json.loads(last["content"])
            item = ResponseFunctionToolCall(
                type="function_call", name=name, arguments=arguments, call_id=f"call_{question_id}"
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("an agent that is called as a tool does not stream")


async def _confirm(context: object, arguments: str) -> str:
    return _APPROVED


@dataclass(frozen=True)
class Answer:
    """A decision, with the call that it was made about."""

    name: str
    arguments: str
    question_id: str
    is_approved: bool
    is_standing: bool
    """Whether it holds for the tool's later calls too."""
    message: str | None
    """What a rejection gave as its reason, if anything."""


class Approvals:
    """Asks for the approval of calls to the tools in `names`, on behalf of the tool `owner`."""

    def __init__(self, owner: FunctionTool, names: Iterable[str]) -> None:
        model, schema = _Repeater(), {"type": "object", "properties": {}}
        stand_ins: list[Any] = [
            FunctionTool(name, "", schema, _confirm, strict_json_schema=False, needs_approval=True)
            for name in dict.fromkeys(names)
        ]
        agent = Agent[Any](name=f"{owner.name} approvals", model=model, tools=stand_ins)
        config = RunConfig(model=model, tracing_disabled=True)
        self._tool = agent.as_tool(owner.name, "", run_config=config, failure_error_function=None)
        if stand_ins:
            internals.declare_nested_agent(owner, agent)

    async def ask(
        self, context: ToolContext[Any], name: str, arguments: str, question_id: str | None
    ) -> None:
        """The run is interrupted once the tool that `context` belongs to has returned."""
        question = json.dumps([name, arguments, question_id or uuid.uuid4().hex])
        await self._tool.on_invoke_tool(context, json.dumps({"input": question}))

    async def answer(self, context: ToolContext[Any]) -> Answer | None:
        """To the question of `ask`. None while that is open, and the run then stops again."""
        item, decisions = internals.nested_question(context)
        name, call_id = item.name, item.raw_item.call_id
        if decisions.get_approval_status(name, call_id, existing_pending=item) is None:
            return None
        is_standing = decisions.is_tool_approved(name, "any other call") is not None
        message = decisions.get_rejection_message(name, call_id, existing_pending=item)
        output = await self._tool.on_invoke_tool(context, json.dumps({"input": ""}))
        internals.was_interrupted(context)  # This makes the SDK forget the nested run.
        question_id = call_id.removeprefix("call_")
        return Answer(name, item.arguments, question_id, output == _APPROVED, is_standing, message)


class StandingDecision:
    """A tool's "always approve" or "always reject", in the run's own record of those.

    The agent's own calls of a tool share it, and those of another tool with that name do not.
    """

    def __init__(self, context: ToolContext[Any], name: str, tool: FunctionTool | None) -> None:
        own = getattr(context.agent, "tools", ())
        is_shared = any(each is tool for each in own) and getattr(tool, "name", None) == name
        self._context, self._name = context, name if is_shared else f"{context.tool_name}:{name}"

    def _item(self, purpose: str) -> ToolApprovalItem:
        call_id = f"stepbox {purpose} {self._name}"
        call = ResponseFunctionToolCall(
            type="function_call", name=self._name, arguments="{}", call_id=call_id
        )
        agent: Any = self._context.agent
        return ToolApprovalItem(agent, call, tool_name=self._name)

    def make(self, answer: Answer) -> None:
        if answer.is_approved:
            self._context.approve_tool(self._item("decision"), always_approve=True)
        else:
            item = self._item("decision")
            self._context.reject_tool(item, always_reject=True, rejection_message=answer.message)

    def read(self) -> tuple[bool | None, str | None]:
        """Whether calls are approved, if that is decided, and any reason for a rejection."""
        item = self._item("query")
        call = self._name, str(item.call_id)
        status = self._context.get_approval_status(*call, current_invocation=item)
        if status is not False:
            return status, None
        return False, self._context.get_rejection_message(*call, existing_pending=item)
