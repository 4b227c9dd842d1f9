"""Asks the OpenAI Agents SDK for the approval of a call that the code has made.

A running tool can interrupt its run in one way only: as an agent that is called as a tool. So an
agent with a scripted model repeats the call, to a stand-in that does nothing but need approval.
"""

import json
import uuid
from collections.abc import Iterable
from typing import Any, NoReturn

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Usage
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
            name, arguments = json.loads(last["content"])
            item = ResponseFunctionToolCall(
                type="function_call", name=name, arguments=arguments, call_id=f"call_{mark}"
            )
        return ModelResponse([item], Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("an agent that is called as a tool does not stream")


async def _confirm(context: object, arguments: str) -> str:
    return _APPROVED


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

    async def ask(self, context: ToolContext[Any], name: str, arguments: str) -> None:
        """The run is interrupted once the tool that `context` belongs to has returned."""
        request = json.dumps({"input": json.dumps([name, arguments])})
        await self._tool.on_invoke_tool(context, request)

    async def rejection(self, context: ToolContext[Any]) -> str | None:
        """The message with which the question of `ask` was rejected, or None if it was approved."""
        answer = await self._tool.on_invoke_tool(context, json.dumps({"input": ""}))
        internals.was_interrupted(context)  # This makes the SDK forget the nested run.
        return None if answer == _APPROVED else str(answer)
