"""Answers that are late, repeated, edited or invalid, and what asks within a tool."""

import asyncio
import contextlib
import json
import shutil
from pathlib import Path

import pytest

import stepbox
from integrations.approving import Bank, durable_saver, graph_model, program_of
from skips import since_python

pytestmark = since_python(3, 11, why="these frameworks need Python 3.11")

CODE = "[pay(quote()), pay(7)]"
KINDS = "pydantic", "openai", "tool"
THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def start(bank, tmp_path):
    """Starts one more process, as it were, on the test's store and checkpoints."""
    from langgraph.checkpoint.memory import InMemorySaver

    def make(kind, turns=(CODE,), **options):
        options = ({} if kind in ("pydantic", "openai") else {"saver": saver}) | options
        program = program_of(kind, bank, turns, store=tmp_path / "store", **options)
        return stack.enter_context(contextlib.closing(program))

    saver = InMemorySaver()
    with contextlib.ExitStack() as stack:
        yield make


@pytest.mark.parametrize("kind", [*KINDS, "per_call"])
def test_an_approval_that_is_sent_again_does_not_cover_the_next_call(start, bank, kind):
    program = start(kind)
    first = program.advance(None, None)
    for _ in range(3):
        second = program.advance(first, True)
        assert (second["question"], bank.made) == ({"amount": 7}, ["quote", 5])
    assert program.advance(second, True)["outputs"] == ["['paid 5', 'paid 7']"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_graph_that_goes_on_without_input_does_not_use_its_last_answer_again(
    start, bank, is_nested
):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    graph = start("tool").agent
    if is_nested:
        saver, graph.checkpointer = graph.checkpointer, None
        graph = StateGraph(MessagesState).add_node("a", graph).add_edge(START, "a").compile(saver)
    for request in {"messages": "Go."}, Command(resume=True), None, None:
        state = graph.invoke(request, THREAD)
    assert (state["__interrupt__"][0].value, bank.made) == ({"amount": 7}, ["quote", 5])
    assert graph.invoke(Command(resume=True), THREAD)["messages"][-2].text == "['paid 5', 'paid 7']"


@pytest.mark.parametrize("kind", KINDS)
def test_processes_may_take_turns_at_a_paused_step(start, bank, kind):
    one, other = start(kind), start(kind)
    state = other.advance(one.advance(None, None), True)
    assert one.advance(state, True)["outputs"] == ["['paid 5', 'paid 7']"]
    assert bank.made == ["quote", 5, 7]


@pytest.mark.parametrize("kind", ["pydantic", "openai"])
def test_two_processes_do_not_both_act_on_one_approval(start, bank, kind, monkeypatch):
    def pay(amount, call_id):
        monkeypatch.undo()
        monkeypatch.setattr(registry, "WAIT", 0.1)
        replies.extend(ThreadPoolExecutor().submit(other.advance, state, True).result()["outputs"])
        return bank.pay(amount, call_id)

    from concurrent.futures import ThreadPoolExecutor

    from stepbox.integrations._conversations import registry

    other, one, replies = start(kind, ["pay(1)"]), start(kind, ["pay(1)"]), []
    state = other.advance(None, None)
    monkeypatch.setattr(bank, "pay", pay)
    assert one.advance(state, True)["outputs"] == ["paid 1"]
    assert bank.made == [1] and "another process holds" in replies[0]


@pytest.mark.parametrize("kind", [*KINDS, "subgraph"])
def test_a_store_of_the_first_release_goes_on(start, bank, tmp_path, kind):
    """That release wrote each sample as it asked about the second of two payments."""
    shutil.copytree(Path(__file__).with_name("stores-1") / kind, tmp_path, dirs_exist_ok=True)
    options = {}
    if kind in ("tool", "subgraph"):
        options["saver"] = durable_saver(tmp_path / "graph", Path.write_text)
    program = start(kind, **options)
    state = program.advance(json.loads((tmp_path / "state").read_text()), True)
    if kind == "subgraph":  # It did not save where the subgraph's checkpoints are.
        assert (state["question"], bank.made) == ({"amount": 7}, ["quote"])
        state = program.advance(state, True)
    assert state["outputs"][0].endswith("', 'paid 7']")
    assert bank.made == ["quote"] * (kind == "subgraph") + [7]
    assert bank.ids != ["c0-1"]


def test_a_file_written_while_a_step_waits_does_not_spoil_its_save(start, bank):
    first = start("tool", ["pay(1), open('f').read()"])
    state = first.advance(None, None)
    first.tool.write_file("t", "f", "data")
    assert start("tool", ["1"]).advance(state, True)["outputs"] == ["('paid 1', 'data')"]


def test_a_run_of_openai_that_has_no_decision_asks_again(start, bank):
    program = start("openai")
    state = program.advance(program.advance(None, None), None)
    assert (state["question"], bank.made) == ({"amount": 5}, ["quote"])
    assert program.advance(state, "always")["outputs"] == ["['paid 5', 'paid 7']"]


@pytest.mark.parametrize(
    "turns", [["pay(1)", ("pay", {"amount": 2})], [("pay", {"amount": 1}), "pay(2)"]]
)
def test_always_approve_holds_in_and_out_of_the_code(start, bank, turns):
    assert start("openai", turns).run(lambda _: "always")[0] == [{"amount": 1}]
    assert bank.made == [1, 2]


def test_always_approve_covers_a_plain_function_but_no_other_tool_of_its_name():
    from agents import Runner, function_tool

    from integrations.test_openai_agents import NO_TRACING, scripted
    from stepbox.integrations.openai_agents import StepboxTool

    def helper(input: str):
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()
        made.append(input)

    async def main():
        result = await Runner.run(agent, "Go.", run_config=NO_TRACING)
        while result.interruptions:
            state = result.to_state()
            asked.append(state.get_interruptions()[0].arguments)
            state.approve(*state.get_interruptions(), always_approve=True)
            result = await Runner.run(agent, state, run_config=NO_TRACING)

    made, asked = [], []
    namesake = function_tool(
        lambda input: "", name_override="helper", needs_approval=True, strict_mode=False
    )
    tools = [StepboxTool(tools=[helper]), namesake]
    agent = scripted(tools, "helper('a'); helper('b')", "helper('c')", [{"input": "d"}])
    asyncio.run(main())
    assert made == ["a", "b", "c"] and len(asked) == 2 and '"d"' in asked[1]


class PydanticRuns:
    """Stores only each run's new messages, as a program with a database does."""

    def __init__(self, code, tools=(), **options):
        from pydantic_ai import Agent, DeferredToolRequests

        from integrations.test_pydantic_ai import FunctionModel, Script
        from stepbox.integrations.pydantic_ai import CodeMode

        def respond(messages, info):
            self.script.messages = messages
            return self.script.respond(messages, info)

        self.script, self.history = Script(code), []
        self.agent = Agent(
            FunctionModel(respond),
            tools=tools,
            output_type=[str, DeferredToolRequests],
            capabilities=[CodeMode(tools=options.get("functions"))],
        )
        self.run(user_prompt="Go.")

    def run(self, **request):
        result = asyncio.run(self.agent.run(message_history=self.history, **request))
        self.history, self.output = self.history + result.new_messages(), result.output
        return [each["args"] for each in getattr(self.output, "metadata", {}).values()]

    def approve(self, **edit):
        from pydantic_ai import ToolApproved

        answer = ToolApproved(override_args=edit or None)
        approvals = {call.tool_call_id: answer for call in self.output.approvals}
        return self.run(deferred_tool_results=self.output.build_results(approvals=approvals))


def test_an_edit_holds_when_its_call_asks_again_and_may_be_of_an_argument_named_code():
    from pydantic_ai import ApprovalRequired

    def redeem(code: str):
        seen.append(code)
        if len(seen) < 3:
            raise ApprovalRequired

    seen = []
    runs = PydanticRuns("redeem('ALL')", [redeem])
    assert runs.approve(code="SOME") == [{"code": "SOME"}]
    assert (runs.approve(), seen) == ([], ["ALL", "SOME", "SOME"])
    assert "SOME" in runs.script.parts[-1].content
    assert all(message.parts for message in runs.script.messages)


def test_an_edit_that_cannot_apply_is_refused_and_the_step_still_waits():
    from pydantic_ai import UserError

    def pay(amount):
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()
        paid.append(amount)

    paid = []
    runs = PydanticRuns("pay(500)", functions=[pay])
    with pytest.raises(UserError, match="cannot change a call of pay"):
        runs.approve(amount=50)
    assert (runs.approve(), paid) == ([], [500])
    runs = PydanticRuns("pay(1)", functions=[pay])
    assert (runs.approve(code="6 * 7"), paid) == ([], [500])
    assert "42" in runs.script.parts[-1].content


@pytest.fixture
def agent_with():
    """Makes an agent that runs `code`, and gives a function that invokes or answers it."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command
    from langsmith import tracing_context

    from stepbox.integrations.langchain import StepboxTool

    def make(code, tools, is_async=False, **options):
        stack.callback((tool := StepboxTool(tools=tools)).close)
        agent = create_agent(graph_model([code]), [tool], checkpointer=InMemorySaver(), **options)

        def invoke(*answer):
            request = Command(resume=answer[0]) if answer else {"messages": "Go."}
            run = agent.ainvoke if is_async else agent.invoke
            state = asyncio.run(run(request, THREAD)) if is_async else run(request, THREAD)
            return [each.value for each in state.get("__interrupt__", ())] or state["messages"][
                -2
            ].text

        return invoke

    with contextlib.ExitStack() as stack, tracing_context(enabled=False):
        yield make


def test_the_middleware_reviews_plain_functions_by_their_parameters(agent_with):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    async def pay(amount, /, tags, *, to="us", **more):
        return amount, tags, to, more

    def decide(**decision):
        return invoke({"decisions": [decision]})

    rule = {
        "allowed_decisions": ["edit", "approve"],
        "when": lambda r: r.tool_call["args"]["amount"] > 9,
    }
    invoke = agent_with(
        "print(pay(1, ()), pay(500, {1}, memo='x'), pay(10, ()))",
        [pay],
        middleware=[HumanInTheLoopMiddleware({"pay": rule})],
    )
    (request,) = invoke()[0]["action_requests"]
    assert request["args"] == {"amount": 500, "tags": [1], "memo": "x"}
    decide(type="edit", edited_action={"name": "pay", "args": request["args"] | {"amount": 50}})
    output = decide(type="approve")
    assert output.rstrip().endswith(
        "(1, (), 'us', {}) (50, {1}, 'us', {'memo': 'x'}) (10, (), 'us', {})"
    )


def test_no_call_runs_if_the_middleware_cannot_review_it(agent_with, bank, monkeypatch):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    from stepbox.integrations.langchain import _internals

    class OnlyAsync(HumanInTheLoopMiddleware):
        async def aafter_model(self, state, runtime): ...

    invoke = agent_with("quote()", [bank.quote], True, middleware=[OnlyAsync({"quote": True})])
    assert "cannot review" in invoke()
    monkeypatch.setattr(_internals, "task_scheduler", lambda settings: None)
    middleware = [HumanInTheLoopMiddleware({"quote": True})]
    assert "did not run" in agent_with("quote()", [bank.quote], middleware=middleware)()
    assert bank.made == []


@pytest.mark.parametrize("form", ["nodes", "tasks", "async tasks", "calls"])
def test_parallel_questions_each_get_their_own_answer(agent_with, form):
    from langgraph.func import task
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send, interrupt

    def ask(name):
        answers[name] = interrupt(f"{name}1"), interrupt(f"{name}2")

    async def ask_async(name):
        ask(name)

    async def await_tasks():
        await asyncio.gather(*map(task(ask_async), "ab"))

    def nested(name):
        return task(ask)(name).result()

    graph = StateGraph(dict).add_node(ask)
    graph = graph.add_conditional_edges(START, lambda _: [Send("ask", n) for n in "ab"]).compile()
    code, work = {
        "nodes": ("work()", lambda: graph.invoke({})),
        "tasks": ("work()", lambda: [each.result() for each in [*map(task(nested), "ab")]]),
        "async tasks": ("work()", await_tasks),
        "calls": ("import asyncio; await asyncio.gather(work('a'), work('b'))", ask_async),
    }[form]
    answers, invoke = {}, agent_with(code, {"work": work}, "async" in form)
    reply = invoke()
    for _ in range(4):
        (question,) = reply
        reply = invoke(question.upper())
    assert isinstance(reply, str) and answers == {"a": ("A1", "A2"), "b": ("B1", "B2")}


def test_an_invalid_answer_fails_the_run_and_can_be_given_again(agent_with, bank):
    from langgraph.types import interrupt
    from pydantic import ValidationError

    def ask():
        return interrupt("Sure?"), interrupt("How many?", response_schema=int)

    invoke = agent_with("quote(), ask()", [bank.quote, ask])
    assert (invoke(), invoke("yes")) == (["Sure?"], ["How many?"])
    with pytest.raises(ValidationError):
        invoke("many")
    assert (invoke("3"), bank.made) == ("(5, ('yes', 3))", ["quote"])


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_subgraph_with_its_own_memory_keeps_it_from_call_to_call(agent_with, is_reviewed):
    import operator
    from typing import Annotated, TypedDict

    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    state = TypedDict("State", {"seen": Annotated[list, operator.add]})  # noqa: UP013
    graph = StateGraph(state).add_node("n", lambda _: {"seen": [is_reviewed or interrupt("?")]})
    graph = graph.add_edge(START, "n").compile(checkpointer=True)
    invoke = agent_with(
        "add(1); add(2)",
        {"add": lambda n: graph.invoke({"seen": [n]})["seen"]},
        middleware=[HumanInTheLoopMiddleware({"add": is_reviewed}, interrupt_mode="per_call")],
    )
    answer = {"type": "approve"} if is_reviewed else True
    assert [invoke(), invoke(answer), invoke(answer)][-1] == "[1, True, 2, True]"
