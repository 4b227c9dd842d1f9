"""A tool reads its executor's `state` while the step waits for it."""

import concurrent.futures
import contextlib

import pytest

import stepbox

local = pytest.importorskip("smolagents.local_python_executor")

from integrations.scripted import code_agent  # noqa: E402
from stepbox.integrations.smolagents import StepboxExecutor, protect  # noqa: E402


@pytest.fixture
def make():
    """An executor with the tools `peek`, `peek_later`, which is async, and `fail`."""

    def make(**options):
        executor = stack.enter_context(StepboxExecutor(["*"], **options))

        def peek(name):
            return executor.state.get(name, "absent")

        async def peek_later(name):
            return peek(name)

        def fail(name):
            raise KeyError(peek(name))

        executor.send_tools({"peek": peek, "peek_later": peek_later, "fail": fail})
        return executor

    with contextlib.ExitStack() as stack:
        yield make


@pytest.mark.parametrize("limits", [None, stepbox.Limits(tool_timeout=60)])
def test_a_tool_sees_the_variables_as_they_are_at_its_call(make, limits):
    executor = make(limits=limits)
    executor.send_variables({"given": 1})
    executor("rows = [1]")
    code = "rows.append(2)\nprint('a')\nseen = peek('rows')\nprint('b')\nrows = 3\n"
    output = executor(code + "seen, peek('rows'), peek('given'), peek('unknown')")
    assert (output.output, output.logs) == (([1, 2], 3, 1, "absent"), "a\nb\n")
    calls = executor.last_result.tool_calls
    assert [(call.name, call.error) for call in calls] == [("peek", None)] * 4


def test_the_tools_own_error_follows_its_reading(make):
    executor = make()
    with pytest.raises(local.InterpreterError, match="KeyError: 5") as caught:
        executor("x = 5\nfail('x')")
    assert "Query" not in str(caught.value)
    assert [call.error for call in executor.last_result.tool_calls] == ["KeyError: 5"]


def test_an_error_is_recorded_as_it_is_whatever_it_says(make):
    executor = make()

    def mimic():
        raise ValueError(executor.state["text"])

    executor.send_tools({"mimic": mimic})
    with pytest.raises(local.InterpreterError):
        executor("text = 'mimic.<query 1>'\nmimic()")
    calls = executor.last_result.tool_calls
    assert [(call.name, call.error) for call in calls] == [("mimic", "ValueError: mimic.<query 1>")]


def test_tools_that_are_awaited_or_on_threads_read_it_too(make):
    code = """
import asyncio, concurrent.futures
globals().update({f"v{n}": n for n in range(8)})
names = [f"v{n}" for n in range(8)]
with concurrent.futures.ThreadPoolExecutor(4) as threads:
    theirs = threads.map(peek, names)
    mine = [peek(name) for name in names]
[*theirs], mine, peek_later("v1"), await asyncio.gather(*[peek_later(name) for name in names])
"""
    numbers = list(range(8))
    assert make()(code).output == (numbers, numbers, 1, numbers)


def test_what_cannot_be_copied_is_opaque_and_nothing_can_be_written(make):
    executor, seen = make(), []
    executor.send_tools(
        {"look": lambda: seen.append(executor.state.copy()), "put": lambda: executor.state.clear()}
    )
    executor("import os\nnumbers = (n for n in [1])\nlook()")
    assert (seen[0]["os"].type_name, seen[0]["numbers"].type_name) == ("module", "generator")
    with pytest.raises(local.InterpreterError, match="but to read its state"):
        executor("put()")


SLOW_TO_COPY = """
import dataclasses
@dataclasses.dataclass
class Slow:
    field: int = 0
    def __getattribute__(self, name):
        return {} if name == "field" else object.__getattribute__(self, name)
slow = Slow()
pass
"""


def test_a_limit_that_is_passed_in_a_reading_ends_the_step(make):
    executor = make()
    executor("kept = 1" + SLOW_TO_COPY.format("sum(range(10**13))"))
    executor.timeout_seconds = 0.3
    with pytest.raises(local.ExecutionTimeoutError, match="rolled back"):
        executor("kept = 2\npeek('slow')")
    calls = [(call.name, call.error) for call in executor.last_result.tool_calls]
    assert calls == [("peek", "still running when the step ended")]
    executor.timeout_seconds = 30
    assert executor("peek('kept')").output == 1


def test_a_value_that_calls_a_tool_as_it_is_read_does_not_hang(make):
    executor, seen = make(), []
    executor.send_tools({"look": lambda: seen.append(executor.state["slow"]), "other": lambda: 1})
    executor(SLOW_TO_COPY.format("other()") + "look()")
    assert isinstance(seen[0], stepbox.Opaque)


def test_ctrl_c_in_a_tool_that_has_read_leaves_the_executor_usable(make):
    executor = make()

    def stop():
        assert executor.state["x"] == 2
        raise KeyboardInterrupt

    executor.send_tools({"stop": stop})
    executor("x = 1")
    with pytest.raises(KeyboardInterrupt):
        executor("x = 2\nstop()")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert executor.state["x"] == threads.submit(executor.state.get, "x").result(20) == 1


def test_the_answer_tool_of_a_managed_agent_reads_its_own_state_and_its_managers():
    from smolagents import FinalAnswerTool

    class Answer(FinalAnswerTool):
        def forward(self, answer):
            return [each.python_executor.state[answer] for each in (child, manager)]

    child = code_agent("x = 'below'\nfinal_answer('x')", name="helper", tools=[Answer()])
    manager = code_agent("x = 'above'\nfinal_answer(helper('Go.'))", managed_agents=[child])
    with protect(manager):
        assert "['below', 'above']" in manager.run("Go.")
