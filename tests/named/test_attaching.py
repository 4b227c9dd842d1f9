"""One name, from caller to caller."""

import asyncio
import dataclasses
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepbox
from named import Shop, run
from processes import PATIENCE
from stepbox import Limits, Policy, SessionLostError, UnavailableError


def test_the_live_session_goes_on_with_what_no_save_could_hold(pool):
    run(pool, "a", "numbers = (n for n in range(9)); next(numbers); open('f', 'w').write('x')")
    with pool.attach("a") as session:
        result = session.run("next(numbers), 1 / 0")
        assert result.error.frames[0].file == "<step 2>"
        assert (session.run("next(numbers)").value, session.read_file("f")) == (2, b"x")
        assert result.warnings == []
    assert run(pool, "b", "numbers").error.type == "NameError"
    pool.delete("b")


def test_tools_callbacks_and_limits_are_the_callers(pool):
    first, second = [], []
    run(pool, "a", "def f(): print(who())", tools={"who": lambda: 1}, on_output=first.append)
    run(pool, "a", "f()", tools={"who": lambda: 2}, on_output=second.append)
    assert (first, "".join(second)) == ([], "2\n")
    assert run(pool, "a", "f()").error.type == "NameError"
    assert run(pool, "a", "sum(range(10**13))", limits=Limits(timeout=0.1)).error.kind == "timeout"
    assert run(pool, "a", "import time; time.sleep(0.2)").ok


def test_the_same_tools_leave_the_codes_names_alone(pool):
    tools = {"price": lambda: 1}
    run(pool, "a", "price = price()", tools=tools)
    assert run(pool, "a", "price", tools=tools).value == 1


def test_the_sessions_own_variable_wins_as_in_a_load(pool):
    run(pool, "a", "x += 1", variables={"x": 1})
    assert run(pool, "a", "x, y", variables={"x": 1, "y": 5}).value == (2, 5)
    run(pool, "a", "del y")
    assert run(pool, "a", "y", variables={"y": 6}).value == 6


def test_a_session_that_has_let_go_reaches_nothing(pool):
    old = pool.attach("a")
    old.run("x = 1")
    old.close()
    with pool.attach("a", tools={"cancel": old.cancel, "close": old.close}) as new:
        for call in (
            lambda: old.run("x = 2"),
            lambda: old.set_variables({"x": 2}),
            lambda: old.write_file("f", ""),
            *(old.reset, old.fork, old.checkpoint, old.list_files),
        ):
            with pytest.raises(ValueError, match="closed"):
                call()
        assert new.run("cancel(), close(); x").value == 1


def test_a_second_caller_waits_for_a_bounded_time(pool):
    with ThreadPoolExecutor() as threads:
        with pool.attach("a") as session:
            with pytest.raises(UnavailableError, match="another caller"):
                pool.attach("a", wait=0.05)
            waiting = threads.submit(run, pool, "a", "x", wait=PATIENCE)
            session.run("x = 1")
        assert waiting.result().value == 1


def test_callers_take_turns(pool):
    def add_one(_):
        with pool.attach("a", variables={"n": 0}, wait=PATIENCE) as session:
            session.run(f"n = {session.run('n').value + 1}")

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add_one, range(30)))
    assert run(pool, "a", "n").value == 30


def test_letting_go_cancels_a_step_even_if_its_tool_hangs(pool):
    begun, may_end = threading.Event(), threading.Event()
    session = pool.attach("a", tools={"hang": lambda: (begun.set(), may_end.wait(PATIENCE))})
    session.run("x = 1")
    with ThreadPoolExecutor() as threads:
        step = threads.submit(session.run, "x = 2; hang()")
        assert begun.wait(PATIENCE)
        session.close()
        assert run(pool, "a", "x").value == 1
        may_end.set()
        assert step.result().error.kind == "cancelled"


def test_a_dropped_session_lets_go(pool):
    class Agent(Shop):
        def __init__(self):
            super().__init__()
            self.session = pool.attach("a", tools=self.tools)

    Agent().session.run("x = 1"), gc.collect()
    Agent().session.run("pay(x)"), gc.collect()
    with pool.attach("a") as session:
        assert session.pending.args == (1,)


def test_delete_ends_it_even_for_its_holder(pool):
    with pool.attach("a") as session:
        session.run("x = 1")
        pool.delete("a")
        with pytest.raises(SessionLostError, match="deleted"):
            session.run("x")
    result = run(pool, "a", "x")
    assert (result.error.type, result.warnings) == ("NameError", [])
    pool.delete("never used")


def test_checkpoints_and_handles_last_from_attach_to_attach(pool):
    class Cursor:
        def fetch(self):
            return 7

    with pool.attach("a", tools={"get": lambda: stepbox.expose(Cursor(), ["fetch"])}) as session:
        session.run("cursor, x = get(), 1")
        checkpoint = session.checkpoint()
        session.run("x = 2")
    with pool.attach("a", tools={"get": lambda: "new"}) as session:
        session.restore(checkpoint)
        assert session.run("x, cursor.fetch(), get()").value == (1, 7, "new")
    del checkpoint
    with pool.attach("a", limits=Limits(checkpoints=32)) as session:
        assert len([session.checkpoint() for _ in range(32)]) == 32


def test_a_paused_step_waits_for_the_next_caller(pool):
    shop = Shop()
    with pool.attach("a", tools=shop.tools) as session:
        session.run("pay(quote())")
        asked = session.pending
    with pool.attach("a", tools=shop.tools) as session:
        assert (session.pending.id, session.resume().value) == (asked.id, "paid")
    with pool.attach("a", tools=shop.tools) as session:
        assert (session.pending, shop.made) == (None, ["quote", 5])


def test_another_policy_is_never_ignored(start, tmp_path):
    pool, narrow = start(), Policy(imports=["math"])
    run(pool, "a", "x = 1")
    assert run(pool, "a", "import os", policy=narrow).error.kind == "policy"
    assert run(pool, "a", "x").value == 1
    run(pool := start(store=None), "a", "x = 1")
    with pytest.raises(ValueError, match="another policy"):
        pool.attach("a", policy=narrow)
    with pytest.raises(ValueError, match=r"another Limits\.memory"):
        run(pool, "b", "x = 1", limits=Limits(memory="64MiB"))
        pool.attach("b", limits=Limits(memory="65MiB"))
    assert run(pool, "a", "x").value == 1


def test_async(pool):
    async def turn(code):
        async with pool.async_attach("a", wait=PATIENCE, variables={"n": 0}) as session:
            return await session.run(code)

    async def main():
        await asyncio.gather(*(turn("n += 1") for _ in range(5)))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(turn("n = -1; sum(range(10**13))"), 0.5)
        async with pool.async_attach("a", wait=PATIENCE) as holder:
            waiting = asyncio.ensure_future(turn("n = -1"))
            await asyncio.sleep(0.1)
            waiting.cancel()
            assert (await asyncio.wait([waiting], timeout=PATIENCE / 2))[0]
            await holder.run("pass")
        return (await turn("n")).value

    assert asyncio.run(main()) == 5


@pytest.mark.parametrize("name", ["../up", "/etc/passwd", ".", "a\0b", "\ud800", "é" * 1024, "A"])
def test_a_name_is_only_text(store, name):
    with stepbox.Pool(store=store) as pool:
        run(pool, name, "x = 1"), run(pool, "a", "x = 2")
    assert [len(path.name) for path in store.parent.glob("*/*")] == [72, 72]
    with stepbox.Pool(store=store) as pool:
        assert run(pool, name, "x").value == 1


def test_bad_arguments_leave_the_name_free(pool):
    for name, error in (("", ValueError), ("n" * 1025, ValueError), (1, TypeError)):
        with pytest.raises(error, match="name"):
            pool.attach(name)
    for options in {"timeout": 1}, {"wait": -1}, {"variables": {"x": (n for n in ())}}:
        with pytest.raises((TypeError, ValueError)):
            pool.attach("a", **options)
    assert run(pool, "a", "1", wait=0).value == 1


@dataclasses.dataclass
class Order:
    amount: int


@dataclasses.dataclass
class Refund:
    amount: int


def test_one_clients_numbers_mean_nothing_to_the_next(shared_server):
    def kind_of(refund: Refund, order: Order):
        return type(refund).__name__, type(order).__name__

    def give(secret):
        return lambda: stepbox.expose([secret], ["pop"])

    one, other = (stepbox.connect(shared_server.url) for _ in range(2))
    given = {"db": give("old")()}
    with one.attach("c", tools={"get": give(1), "make": lambda: Order(3)}, variables=given) as s:
        s.run("order, handle, live = make(), get(), (n for n in range(3))")
        checkpoint = s.checkpoint()
    tools, given = {"get": give(2), "kind_of": kind_of}, {"db": give("new")()}
    with other.attach("c", tools=tools, variables=given) as session:
        assert session.run("fresh = get(); next(live), db.pop()").value == (0, "new")
        assert "no longer holds" in session.run("handle.pop()").error.message
        assert session.run("del handle; fresh.pop()").value == 2
        assert session.run("kind_of(Refund(1), order)").value == ("Refund", "Order")
        session.reset()
        assert session.run("kind_of(Refund(1), Order(2))").value == ("Refund", "Order")
    with one.attach("c") as session, pytest.raises(ValueError, match="another session"):
        session.restore(checkpoint)
