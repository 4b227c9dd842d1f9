"""A call's id, and which call an approval covers."""

import asyncio

import pytest

import stepbox


class Gate:
    """Its tools act only when they are resumed."""

    def __init__(self):
        self.seen, self.paid = [], []
        self.tools = [self.pay, self.refund, self.log]

    def log(self):
        self.seen.append(stepbox.current_call().id)

    def pay(self, amount):
        self.log()
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()
        self.paid.append(stepbox.current_call().id)

    async def refund(self, amount):
        await asyncio.sleep(0.01)
        self.pay(amount)


@pytest.mark.parametrize(
    "code",
    [
        "pay(1); log(); pay(1); pay(1)",
        "import asyncio; await asyncio.gather(refund(1), refund(1), refund(2))",
        "from concurrent.futures import *; list(ThreadPoolExecutor(3).map(pay, [1, 1, 2]))",
    ],
)
def test_each_resume_lets_just_the_pending_call_act(make_session, code):
    gate, asked = Gate(), []
    session = make_session(tools=gate.tools)
    result = session.run(code)
    while session.pending:
        assert gate.paid == asked
        asked.append(session.pending.id)
        result = session.resume()
    assert result.ok and gate.paid == asked and len(set(asked)) == 3
    assert len(set(gate.seen)) == 3 + ("log" in code)


def test_an_async_session_has_the_same_ids():
    async def main():
        async with stepbox.AsyncSession(tools=gate.tools) as session:
            await session.run("await refund(1)")
            asked = session.pending.id
            assert (await session.resume()).ok and gate.paid == [asked]

    gate = Gate()
    asyncio.run(main())


def test_no_two_steps_sessions_or_forks_share_an_id(make_session):
    gate = Gate()
    first, second = (make_session(tools=gate.tools) for _ in range(2))
    with first.fork() as fork:
        for session in first, first, second, fork:
            session.run("log(); log()")
    assert len(set(gate.seen)) == 8


def test_only_a_tool_has_a_current_call_and_a_nested_one_has_its_own(make_session):
    def outer():
        gate.log()
        inner.run("log()")
        gate.log()

    gate = Gate()
    inner = make_session(tools=gate.tools)
    assert make_session(tools=[outer]).run("outer()").ok
    assert gate.seen[0] == gate.seen[2] != gate.seen[1]
    with pytest.raises(RuntimeError, match="only within a tool"):
        stepbox.current_call()


def test_the_pending_arguments_are_those_that_the_tool_will_get(make_session):
    def pay(amounts):
        amounts.pop()
        raise stepbox.Pause()

    session = make_session(tools=[pay])
    session.run("pay([1, 900])")
    assert session.pending.args == ([1, 900],)
