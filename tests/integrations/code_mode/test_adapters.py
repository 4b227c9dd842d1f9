"""Many tools, and MCP servers, in the frameworks' adapters."""

import asyncio
import json

import pytest

from integrations.code_mode.upstreams import plain
from stepbox.integrations.mcp import Servers

CODE = "print(search_tools('bake a cake', limit=1))\nhelp(bake)\nbake(2), a.echo()['name']"


def bake(eggs: int) -> int:
    """Makes a cake."""
    return eggs


def numbered(number):
    def function() -> int:
        return number

    function.__name__, function.__doc__ = f"filler_{number}", "Says nothing of use. " * 10
    return function


MANY = [bake, *map(numbered, range(200))]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers({"servers": {"a": plain(tmp_path_factory.mktemp("a"))}}) as servers:
        yield servers


def check(description, reply):
    assert len(description) < 5000 and "201 functions are already defined: bake," in description
    assert "- a (1)" in description and description.count("search_tools(") == 1
    assert reply.count("def bake(eggs: int)") == 2 and reply.endswith("(2, 'echo')")


def test_langchain(servers):
    from langchain_core.tools import tool

    from stepbox.integrations.langchain import StepboxTool

    code_tool = StepboxTool(
        tools={"bake": tool(bake), **{f.__name__: f for f in MANY[1:]}, **servers}
    )
    check(
        code_tool.description,
        code_tool.invoke({"code": CODE}, {"configurable": {"thread_id": "1"}}),
    )
    code_tool.close()


def test_openai_agents(servers):
    from agents.tool_context import ToolContext

    from stepbox.integrations.openai_agents import StepboxTool

    code_tool = StepboxTool(tools={**{f.__name__: f for f in MANY}, **servers}, conversation=id)
    arguments = json.dumps({"code": CODE})
    context = ToolContext(None, tool_name="run_code", tool_call_id="1", tool_arguments=arguments)
    check(code_tool.description, asyncio.run(code_tool.on_invoke_tool(context, arguments)))
    code_tool.close()


def test_pydantic_ai(servers):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from stepbox.integrations.pydantic_ai import CodeMode

    def respond(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("run_code", {"code": CODE})])
        check(info.function_tools[0].description, messages[-1].parts[0].content)
        return ModelResponse([TextPart("checked")])

    agent = Agent(FunctionModel(respond), tools=MANY, capabilities=[CodeMode(tools=servers)])
    assert asyncio.run(agent.run("Bake.")).output == "checked"
