"""A resumed step knows a call by all of its arguments, in this process and after a load."""

import enum
import shutil
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import pytest

import stepbox
from stepbox._host.session import driver_of


@dataclass
class Price:
    amount: int


@dataclass
class Refund:
    amount: int


Buy, Sell = enum.Enum("Buy", "NOW"), enum.Enum("Sell", "NOW")


@dataclass
class Receipt:
    """It is in no signature, so a new process has not sent it."""

    number: int


class Account:
    def empty(self):
        return Shop.pay(None, self)


class Shop:
    paid = []  # noqa: RUF012

    def __init__(self):
        self.made, self.accounts = [], {"a": Account(), "b": Account()}
        self.paid.clear()

    def options(self, order=1):
        """A later process numbers the classes and the handles in another `order`."""
        tools = [self.pay, self.buy, self.sell, self.note, self.receipt, self.account]
        variables = {name: stepbox.expose(each, ["empty"]) for name, each in self.accounts.items()}
        return {"tools": tools[::order], "variables": dict([*variables.items()][::order])}

    def pay(self, what):
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()
        Shop.paid.append(what)

    def buy(self, price: Price, when: Buy): ...

    def sell(self, price: Refund, when: Sell): ...

    def note(self, what=None):
        self.made.append(stepbox.current_call().id)

    def receipt(self):
        return Receipt(1)

    def account(self):
        return Account()


LARGE = "bytes(17 << 20)"
PAIRS = [
    ("300", "900"),
    ("1", "True"),
    ("0.0", "-0.0"),
    ("[1, 2]", "[2, 1]"),
    ("{'a': 1, 'b': 2}", "{'a': 2, 'b': 1}"),
    ("Price(1)", "Refund(1)"),
    ("Buy.NOW", "Sell.NOW"),
    ("a", "b"),
    (f"[300, {LARGE}]", f"[900, {LARGE}]"),
    (f"[a, Price(1), {LARGE}]", f"[a, Refund(1), {LARGE}]"),
]
CHOICES = [f"pay({new} if flipped else {old})" for old, new in PAIRS] + [
    "(b if flipped else a).empty()",
    f"note({LARGE}); pay(900 if flipped else 300)",
]


@pytest.mark.parametrize("is_loaded", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("choice", CHOICES)
def test_only_the_call_that_was_shown_is_made(make_session, load, path, choice, is_loaded):
    shop = Shop()
    for is_flipped in True, False:
        session = make_session(**shop.options())
        session.run(f"import os; flipped = os.path.exists('flip')\n{choice}")
        pending = session.pending
        if is_loaded:
            session.save(path)
            session = load(**shop.options(order=-1))
        assert session.pending.id == pending.id
        if is_flipped:
            session.write_file("flip", "")
        error = session.resume().error
        assert (error and error.kind) == ("diverged" if is_flipped else None)
        assert shop.paid == ([] if is_flipped else [*pending.args] or [shop.accounts["a"]])


def test_a_handle_from_before_a_load_is_never_taken_for_a_new_one(make_session, load, path):
    shop = Shop()
    session = make_session(tools=[shop.pay, shop.account])
    session.run("h = account(); pay(globals().get('other', h))")
    session.save(path)
    loaded = load(tools=[shop.pay, shop.account], variables={"other": stepbox.expose(shop, [])})
    assert loaded.resume().error.kind == "diverged" and shop.paid == []


def test_results_of_an_earlier_process_match_over_several_loads(make_session, load, path):
    shop = Shop()
    session = make_session(**shop.options())
    result = session.run("note([receipt(), account(), a]); pay(b); note(account()); pay(a); pay(1)")
    for order in -1, 1, -1:
        session.save(path)
        session = load(**shop.options(order))
        result = session.resume()
    assert result.ok and len(shop.made) == 2
    assert shop.paid == [shop.accounts["b"], shop.accounts["a"], 1]


def test_each_load_of_a_file_gives_the_later_calls_the_same_ids(make_session, load, path):
    shop = Shop()
    session = make_session(**shop.options())
    session.run("pay(1); note(); note()")
    session.save(path)
    for _ in range(2):
        load(**shop.options()).resume()
    assert shop.made[:2] == shop.made[2:] and shop.made[0] != shop.made[1]


def test_a_paused_step_that_is_put_back_makes_no_call_again(make_session, load, path):
    shop = Shop()
    session = make_session(**shop.options())
    session.run("pay(1); note(); pay(2)")
    driver = driver_of(session)
    first = driver.paused
    session.resume()
    second = session.pending.id
    driver.paused = first
    assert (session.resume().error.kind, session.pending.id, shop.paid) == ("paused", second, [1])
    assert session.resume().ok
    driver.paused = first
    session.save(path)
    for each in session, load(**shop.options()):
        assert "had been resumed before" in each.resume().warnings[-1]
    assert (shop.paid, len(shop.made)) == ([1, 2], 1)
    driver.paused = first
    assert "pay had been made already" in session.run("1").warnings[0]


def test_sets_have_one_order_in_every_pool_unless_the_policy_says_otherwise():
    def order(**env):
        with stepbox.Pool(policy=stepbox.Policy(env=env)) as pool, pool.session() as session:
            return session.run("import os; [*{*map(str, range(50))}], [*os.environ]").value

    (first, names), (second, _) = order(), order()
    assert first == second != order(PYTHONHASHSEED="7")[0]
    assert "PYTHONHASHSEED" not in names


def test_a_result_is_kept_for_a_pause_without_a_copy(make_session):
    data = bytes(8 << 20)
    session = make_session(tools={"read": lambda: data})
    tracemalloc.start()
    try:
        assert session.run("sum(len(read()) for _ in range(3))").value == 3 * len(data)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    finally:
        tracemalloc.stop()


def test_a_step_that_cannot_be_saved_leaves_no_file(make_session, path):
    def ask():
        payload = []
        payload.append(payload)
        raise stepbox.Pause(payload)

    session = make_session(tools=[ask])
    session.run("ask()")
    with pytest.raises(ValueError, match="ask has paused cannot be saved"):
        session.save(path)
    assert [*path.parent.iterdir()] == []


# Release 0.1.0 wrote the samples from these steps, with the tools of `Shop`.
OLD_STEPS = {
    "paused-1": "note({1, 2}); note(account()); pay([Price(5), a, 'flip' in os.listdir()])",
    "paused-1-large": f"note({LARGE}); pay('flip' in os.listdir())",
}


@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize("name", OLD_STEPS)
def test_a_step_that_the_first_release_paused(load, path, name, is_flipped):
    shutil.copy(Path(__file__).with_name(f"{name}.session"), path)
    shop = Shop()
    session = load(**shop.options())
    assert session.pending.id and session.pending.id == load(**shop.options()).pending.id
    if is_flipped:
        session.write_file("flip", "")
    error = session.resume().error
    # That release knew a call with large arguments only by their size, which proves nothing.
    if is_flipped or "large" in name:
        assert (error.kind, shop.paid) == ("diverged", [])
    else:
        assert (error, shop.paid) == (None, [[Price(5), shop.accounts["a"], False]])
    assert shop.made == []
