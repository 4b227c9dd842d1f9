"""The adapters on the pool of a real server."""

import shutil

import pytest

import stepbox
from integrations import agent_steps as steps
from server import Server
from skips import since_python

pytestmark = since_python(3, 11, why="these frameworks need Python 3.11")


@pytest.fixture(scope="module")
def pool():
    with Server() as server, stepbox.connect(server.url) as pool:
        yield pool


def test_a_smolagents_team_shares_files_reads_state_and_saves_its_answer(pool):
    from smolagents import FinalAnswerTool

    from integrations.scripted import code_agent, errors
    from stepbox.integrations.smolagents import protect

    class Answer(FinalAnswerTool):
        def forward(self, answer):
            return f"{answer} {agent.python_executor.state['rows']}"

    child = code_agent("open('a.csv', 'w').write('below')\nfinal_answer(1)", name="helper")
    step = "rows = [sqrt(4)]\nprint(helper('Go.'))\nfinal_answer('a.csv')"
    agent = code_agent(step, tools=[Answer()], managed_agents=[child])
    with protect(agent, pool=pool):
        assert (agent.run("Go."), errors(agent)) == ("a.csv [2.0]", [])
    saved = agent.python_executor.saved_files["a.csv"]
    assert saved.read_text() == "below"
    shutil.rmtree(saved.parent)


def test_the_tool_of_each_other_framework_keeps_its_variables(pool):
    from pydantic_ai import Agent

    from integrations import test_langchain, test_mcp, test_openai_agents, test_pydantic_ai
    from stepbox.integrations import dspy, langchain, openai_agents, pydantic_ai

    codes, options = ("x = price('ACME')", "2 * x"), {"tools": [steps.price], "pool": pool}

    async def conversation(caller, _):
        return [await caller.read(code) for code in codes]

    with dspy.StepboxInterpreter(**options) as interpreter:
        assert [interpreter.execute(code) for code in codes][-1] == "25.0"
    with test_langchain.tracing_context(enabled=False):
        assert test_langchain.run(langchain.StepboxTool(**options), *codes)[-1].text == "25.0"
    assert test_openai_agents.run(openai_agents.StepboxTool(**options), *codes)[-1] == "25.0"
    assert test_mcp.converse(conversation, **options)[-1] == "25.0"
    agent = Agent(tools=[steps.price], capabilities=[pydantic_ai.CodeMode(pool=pool)])
    assert test_pydantic_ai.Script(*codes).run(agent)[-1] == "25.0"
