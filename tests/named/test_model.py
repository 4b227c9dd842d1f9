"""Random calls by two clients on two servers with one store, against a model of each name."""

import contextlib
import os
from random import Random

import pytest

import stepbox
from named import Shop
from processes import PATIENCE
from server import Server

NAMES = "abc"


class World:
    """A name's model is its list of turns. A step writes its turn to memory and to a file."""

    def __init__(self, stack, store, random):
        self.stack, self.random, self.shop = stack, random, Shop()
        self.flags = ["--jobs=1", "--max-sessions=2", "--drain=0", "--store", store]
        self.servers = [stack.enter_context(Server(*self.flags)) for _ in range(2)]
        self.pools = [stepbox.connect(each.url) for each in self.servers for _ in range(2)]
        self.turns = {name: [] for name in NAMES}
        self.pending, self.may_have_lost, self.count = {}, set(), 0

    def step(self, name, pool):
        self.count += 1
        pauses = self.random.random() < 0.3
        code = f"turns.append({self.count}); open('turns', 'w').write(repr(turns))"
        with self.attach(name, pool) as session:
            self.pending.pop(name, None)
            result = session.run(f"pay({self.count})\n" * pauses + code)
            if pauses:
                self.pending[name] = self.count
            else:
                assert result.ok, result
                self.turns[name].append(self.count)

    def resume(self, name, pool):
        with self.attach(name, pool) as session:
            if session.pending is not None and name in self.pending:
                assert session.resume().ok
                self.turns[name].append(self.pending.pop(name))

    def delete(self, name, pool):
        pool.delete(name, wait=PATIENCE)
        self.turns[name] = []
        self.pending.pop(name, None), self.may_have_lost.discard(name)

    def restart(self, name, pool, signal=15):
        number = self.random.randrange(2)
        old = self.servers[number]
        old.process.send_signal(signal), old.process.wait()
        self.servers[number] = self.stack.enter_context(Server(*self.flags, "--port", old.port))

    def kill(self, name, pool):
        self.restart(name, pool, 9)
        self.may_have_lost = set(NAMES)

    @contextlib.contextmanager
    def attach(self, name, pool):
        options = {"tools": self.shop.tools, "variables": {"turns": []}, "wait": PATIENCE}
        with pool.attach(name, **options) as session:
            turns, expected = session.get_variable("turns"), self.turns[name]
            pending = session.pending and session.pending.args[0]
            if (turns, pending) != (expected, self.pending.get(name)):
                assert name in self.may_have_lost and turns == expected[: len(turns)]
                assert "gone" in " ".join(session.run("pass").warnings)
                self.turns[name] = turns
                self.pending.pop(name, None)
            self.may_have_lost.discard(name)
            assert not turns or session.read_file("turns") == repr(turns).encode()
            yield session


@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    ("seed", "length"), [(0, 40), *(pytest.param(n, 300, marks=pytest.mark.slow) for n in (1, 2))]
)
def test_each_name_is_its_model_or_the_loss_is_told(store, seed, length):
    random = Random(seed + int(os.environ.get("SEED", "0")))
    weights = {"step": 24, "resume": 10, "delete": 2, "restart": 1, "kill": 2}
    with contextlib.ExitStack() as stack:
        world = World(stack, store, random)
        for operation in random.choices([*weights], [*weights.values()], k=length):
            getattr(world, operation)(random.choice(NAMES), random.choice(world.pools))
    assert len(set(world.shop.made)) == len(world.shop.made) > 0
