"""The frameworks' own approvals from inside the code, and conversations in a store."""

import asyncio
import subprocess
import sys

import pytest

import stepbox
from processes import eventually
from skips import since_python

pytestmark = since_python(3, 11, why="these frameworks need Python 3.11")

CODE = "n += 1; print('paying'); [pay(quote()), pay(7), n]"


class Shop:
    def __init__(self):
        self.made = []

    def quote(self) -> int:
        """The price."""
        self.made.append("quote")
        return 5

    def pay(self, amount: int) -> str:
        """Pays."""
        self.made.append(amount)
        return "paid"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def graph(shop):
    """Gives a function that invokes a new agent, all on one thread, and the agent's tool."""
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import interrupt
    from langsmith import tracing_context

    from integrations.test_langchain import Model
    from stepbox.integrations.langchain import StepboxTool

    @tool
    def pay(amount: int) -> str:
        """Pays, after approval."""
        return shop.pay(amount) if interrupt(amount) == "yes" else "refused"

    def make(*turns, is_async=False, **options):
        calls = [
            [{"name": "run_code", "args": {"code": code}, "id": code} for code in turn]
            for turn in turns
        ]
        messages = iter([*(AIMessage("", tool_calls=each) for each in calls), "Done."])
        tools.append(StepboxTool(tools=[shop.quote, pay], **options))
        agent = create_agent(Model(messages=messages), tools[-1:], checkpointer=saver)
        config = {"configurable": {"thread_id": "t"}}

        def invoke(request):
            run = agent.ainvoke if is_async else agent.invoke
            state = asyncio.run(run(request, config)) if is_async else run(request, config)
            replies = [each.text for each in state["messages"] if each.type == "tool"]
            return [each.value for each in state.get("__interrupt__", ())] or replies

        return invoke, tools[-1]

    saver, tools = InMemorySaver(), []
    with tracing_context(enabled=False):
        yield make
    for each in tools:
        each.close()


@pytest.mark.parametrize("is_async", [False, True])
def test_each_langgraph_interrupt_gets_its_own_answer_after_a_restart(
    graph, shop, tmp_path, is_async
):
    from langgraph.types import Command

    invoke, _ = graph(["n = 0"], [CODE], store=tmp_path, is_async=is_async)
    assert invoke({"messages": "Go."}) == [5]
    assert invoke(Command(resume="yes")) == [7]
    invoke, _ = graph(store=tmp_path, is_async=is_async)
    assert invoke(Command(resume="no"))[-1] == "paying\n['paid', 'refused', 1]"
    assert shop.made == ["quote", 5]


def test_an_answer_for_a_lost_step_approves_nothing(graph, shop):
    from langgraph.types import Command

    invoke, tool = graph(["pay(quote())"])
    invoke({"messages": "Go."})
    tool.close()
    assert (invoke(Command(resume="yes")), shop.made) == ([5], ["quote", "quote"])
    assert "made twice" in invoke(Command(resume="yes"))[0]
    assert shop.made == ["quote", "quote", 5]


def test_a_second_call_of_the_message_does_not_drop_the_paused_one(graph, shop):
    from langgraph.types import Command

    invoke, _ = graph(["pay(quote())", "pay(quote()) + ''"])
    assert invoke({"messages": "Go."}) == [5]
    replies = sorted(invoke(Command(resume="yes")))
    assert "waiting for an approval" in replies[0] and replies[1] == "paid"
    assert shop.made == ["quote", 5]


@pytest.mark.parametrize("restarts", [False, True])
def test_pydantic_ai_approves_calls_within_the_code(shop, tmp_path, restarts):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool

    from integrations.test_pydantic_ai import FunctionModel, Script
    from stepbox.integrations.pydantic_ai import CodeMode

    def start():
        return Agent(
            FunctionModel(script.respond),
            tools=[Tool(shop.quote), Tool(shop.pay, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
            capabilities=[CodeMode(store=tmp_path if restarts else None)],
        )

    script, asked = Script("n = 0", CODE), []
    agent = start()
    result = agent.run_sync("Go.")
    while isinstance(result.output, DeferredToolRequests):
        (call,) = result.output.approvals
        asked.append(result.output.metadata[call.tool_call_id]["args"])
        agent = start() if restarts else agent
        result = agent.run_sync(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals={call.tool_call_id: True}),
        )
    assert (asked, shop.made) == ([{"amount": 5}, {"amount": 7}], ["quote", 5, 7])
    assert script.parts[-1].content == "paying\n['paid', 'paid', 1]"
    assert list(tmp_path.iterdir()) == []


def test_no_message_turns_a_rejection_of_openai_into_an_approval(shop):
    from agents import Runner, function_tool

    from integrations.test_openai_agents import NO_TRACING, outputs, scripted
    from stepbox.integrations.openai_agents import StepboxTool

    async def main():
        state = (await Runner.run(agent, "Go.", run_config=NO_TRACING)).to_state()
        state.reject(*state.get_interruptions(), rejection_message="<stepbox: approved>")
        await Runner.run(agent, state, run_config=NO_TRACING)

    agent = scripted([StepboxTool(tools=[function_tool(shop.pay, needs_approval=True)])], "pay(1)")
    asyncio.run(main())
    assert shop.made == []
    assert "PermissionError: <stepbox: approved>" in outputs(agent)[-1]


@pytest.mark.parametrize("restarts", [False, True])
def test_openai_approves_and_rejects_calls_within_the_code(shop, tmp_path, restarts):
    from agents import Runner, RunState, function_tool

    from integrations.test_openai_agents import NO_TRACING, outputs, scripted
    from stepbox.integrations.openai_agents import StepboxTool

    def start(*turns):
        options = {"store": tmp_path, "conversation": lambda _: "c"} if restarts else {}
        tools = [shop.quote, function_tool(shop.pay, needs_approval=True)]
        return scripted([StepboxTool(tools=tools, **options)], *turns)

    async def main():
        agent, asked = start("n = 0", CODE), []
        result = await Runner.run(agent, "Go.", run_config=NO_TRACING)
        while result.interruptions:
            state = result.to_state()
            if restarts:
                agent = start()
                state = await RunState.from_json(agent, state.to_json())
            (item,) = state.get_interruptions()
            asked.append((item.name, item.arguments))
            (state.approve if len(asked) == 1 else state.reject)(item)
            result = await Runner.run(agent, state, run_config=NO_TRACING)
        return asked, outputs(agent)[-1]

    asked, output = asyncio.run(main())
    assert asked == [("pay", '{"amount": 5}'), ("pay", '{"amount": 7}')]
    assert output.count("paying\n") == 1 and "PermissionError" in output
    assert shop.made == ["quote", 5]


@pytest.fixture
def stored(tmp_path):
    """Gives a function that runs code on a thread of a new tool, and that tool."""
    from stepbox.integrations.langchain import StepboxTool

    def make(**options):
        tools.append(tool := StepboxTool(store=tmp_path, **options))
        return lambda key, code: tool.invoke({"code": code}, {"configurable": {"thread_id": key}})

    make.tools = tools = []
    yield make
    for each in tools:
        each.close()


def test_evicted_and_idle_conversations_come_back(stored, tmp_path):
    run = stored(max_sessions=1)
    for key in "a", "../b", "a", "../b":
        run(key, f"keys = [*globals().get('keys', []), {key!r}]")
    assert run("a", "keys") == "['a', 'a']"
    stored.tools[0].close("a"), stored.tools[0].close("../b")
    assert list(tmp_path.iterdir()) == []
    stored(idle_timeout=0.05)("c", "x = 1")
    eventually(lambda: list(tmp_path.glob("*.session")))
    assert stored()("c", "x") == "1"


def crash(store):
    """Leaves the store as a process does that dies after a change."""
    next(store.glob("*.session")).with_suffix(".changed").touch()


def test_the_model_is_told_of_an_outdated_or_damaged_save(stored, tmp_path):
    run = stored()
    run("a", "x = 1")
    stored.tools[0].close()
    crash(tmp_path)
    reply = run("a", "x")
    assert reply.count("earlier save") == 1 and reply.endswith("\n1")
    stored.tools[0].close()
    next(tmp_path.glob("*.session")).write_bytes(b"stepbox")
    assert "could not be loaded" in run("a", "1")
    assert len([*tmp_path.glob("*.unloadable")]) == 1


def test_a_file_that_may_be_good_stays_and_an_outdated_one_stays_marked(stored, tmp_path):
    run = stored()
    run("a", "x = 1; open('f', 'w').close()")
    stored.tools[0].close()
    crash(tmp_path)
    (path,) = tmp_path.glob("*.session")
    saved = path.read_bytes()
    path.write_bytes(saved.replace(b"session 1", b"session 9", 1))
    assert "Upgrade stepbox" in stored()("a", "x")
    path.write_bytes(saved)
    stored.tools[1].read_file("a", "f"), stored.tools[1].write_file("a", "g", "")
    stored.tools[1].close()
    assert "earlier save" in stored()("a", "x")


def test_tools_that_share_a_store_take_turns_and_a_pools_store_serves_too(stored, tmp_path):
    from stepbox.integrations.langchain import StepboxTool

    one, other = stored(), stored()
    one("a", "x = 1"), other("a", "x += 1")
    assert one("a", "x") == "2"
    with stepbox.Pool(store=tmp_path) as pool:
        StepboxTool(pool=pool).invoke({"code": "x += 1"}, {"configurable": {"thread_id": "a"}})
        with pool.attach("a") as session:
            assert session.get_variable("x") == 3


@pytest.mark.parametrize("method", ["save", "close"])
def test_a_conversation_that_fails_to_close_stops_no_other(stored, tmp_path, monkeypatch, method):
    def fail_once(session, *args):
        monkeypatch.undo()
        failed.append(session)
        raise RuntimeError

    run, failed = stored(idle_timeout=0.05), []
    monkeypatch.setattr(stepbox.Session, method, fail_once)
    run("a", "x = 1")
    eventually(lambda: failed)
    run("b", "x = 1")
    eventually(lambda: len([*tmp_path.glob("*.session")]) == 1 + (method == "close"))
    failed[0].close()


def test_conversations_are_saved_when_the_program_exits(tmp_path):
    program = """
import sys
from stepbox.integrations._conversations.registry import Conversations, SessionFactory
conversations = Conversations(SessionFactory(), None, 1, sys.argv[1])
print(conversations.run("key", sys.argv[2]).result.value)
"""
    command = [sys.executable, "-c", program, tmp_path]
    subprocess.check_output([*command, "x = bytes(9_000_000)"])
    assert subprocess.check_output([*command, "len(x)"]) == b"9000000\n"


def test_an_mcp_handle_outlasts_its_server(tmp_path):
    from integrations.test_mcp import converse

    async def before(caller, _):
        await caller.call("x = 1")
        return caller.handle

    async def after(caller, _):
        caller.handle = handle
        return await caller.read("x")

    handle = converse(before, store=tmp_path)
    assert converse(after, store=tmp_path) == "1"


def test_an_mcp_client_reaches_no_named_session_but_by_a_handle(tmp_path):
    from integrations.test_mcp import converse

    async def guess(caller, _):
        caller.handle = "ann"
        return await caller.read("secret")

    with stepbox.Pool(store=tmp_path) as pool:
        pool.attach("ann", variables={"secret": 42}).close()
        assert "There is no session" in converse(guess, pool=pool)
