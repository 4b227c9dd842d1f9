"""A loaded session goes on as the original does."""

import json
import random
import subprocess
import sys
from dataclasses import dataclass

import pytest

import stepbox
from saving import edit_header

# What is defined, and then an expression that has to give the same in both sessions.
CASES = {
    "aliases": ("a = [1]; b = {'a': a}; a.append(b)", "a[1] is b and b['a'] is a"),
    "globals": ("k = 1\ndef get(): return k\ng = globals()", "(k := 5), get(), g is globals()"),
    "cells": (
        "def pair():\n n = 0\n def up():\n  nonlocal n; n += 1\n return up, lambda: n\n"
        "up, read = pair(); up()",
        "up(), read()",
    ),
    "lambdas": ("fs = [lambda x: x + 1, lambda x: x - 1]", "[f(5) for f in fs]"),
    "decorators": (
        "import functools, contextlib\n"
        "def twice(f):\n @functools.wraps(f)\n def inner(x, *, n=2): return f(x) * n\n"
        " return inner\n"
        "@twice\ndef inc(x: int):\n 'Adds.'\n return x + 1\n"
        "@functools.lru_cache(None)\ndef fib(n): return n if n < 2 else fib(n-1) + fib(n-2)",
        "inc(1), inc.__name__, inc.__doc__, inc.__annotations__, fib(60)",
    ),
    "dataclasses": (
        "from dataclasses import *\nfrom typing import ClassVar\n"
        "@dataclass(order=True)\nclass P:\n x: int\n tags: list = field(default_factory=list)\n"
        " unit: ClassVar[str] = 'm'\n scale: InitVar[int] = 1\n"
        " def __post_init__(self, scale): self.x *= scale\n"
        "@dataclass\nclass Q(P):\n y: int = field(default=2, repr=False)\n"
        "@dataclass(frozen=True, slots=True)\nclass F:\n v: int = 3\np, seen = Q(1), {F(1)}",
        "p, Q(2, scale=3), P(1) < P(2), asdict(p), replace(p, x=4), F(1) in seen, F(), P.unit, "
        "fields(P)[0].default is MISSING, hasattr(F(), '__dict__'), P.__hash__",
    ),
    "enums": (
        "import enum\nclass C(enum.Enum):\n R = 1; G = 2; ALIAS = 1\n def up(self): return C(2)\n"
        "class Planet(enum.Enum):\n EARTH = (5, 6)\n def __init__(self, m, r): self.mass = m\n"
        "class B(enum.IntFlag):\n X = 1; Y = 2\nclass S(str, enum.Enum):\n A = 'a'\n"
        "held = {C.R: B.X | B.Y}",
        "held[C.ALIAS], C.R.up(), list(C), Planet.EARTH.mass, Planet((5, 6)), B(3), ~B.X, "
        "S.A + 'b', S('a') is S.A, C['G'].name",
    ),
    "classes": (
        "import abc\nclass Base(abc.ABC):\n kinds = []\n"
        " def __init_subclass__(cls, tag): Base.kinds.append(tag)\n"
        " @abc.abstractmethod\n def f(self): return 1\n"
        "class Sub(Base, tag='s'):\n def f(self): return super().f() + 1\n"
        " @classmethod\n def make(cls): return cls()\n @property\n def p(self): return 7\n"
        "class Slim:\n __slots__ = ('a',)\ns = Slim(); s.a = Sub(); method = s.a.f",
        "s.a.f(), method(), Sub.make().p, type('T', (Base,), {}, tag='t') and Base.kinds, "
        "Base.__abstractmethods__, isinstance(s.a, Base), hasattr(s, '__dict__')",
    ),
    "tuples": (
        "import collections, typing\nclass N(typing.NamedTuple):\n a: int\n b: int = 2\n"
        " def total(self): return self.a + self.b\nn = N(1)\n"
        "d = collections.defaultdict(lambda: 4)",
        "n, n._replace(a=5).total(), N(3), N._field_defaults, d[0]",
    ),
    "exceptions": (
        "class E(Exception):\n def __init__(self, a, b):\n  super().__init__(a + b); self.a = a\n"
        "e = E(1, 2)",
        "e, e.a",
    ),
    "imports": (
        "import xml.dom.minidom, os.path as osp\nfrom random import randint, random, seed\nseed(3)",
        "xml.dom.minidom.parseString('<a/>').toxml(), osp.basename('a/b'), randint(0, 10**9), "
        "random(), seed(1), random()",
    ),
    "exec": ("exec('def made(x): return x * k2'); k2 = 3", "made(2)"),
    "state": (
        "import math\nclass H:\n def __getstate__(self): return 9\n"
        " def __setstate__(self, v): self.v = math.sqrt(v)\nh = H(); h.v = 3.0",
        "h.v",
    ),
}
# These hold functions that a library made, which have no source in any step.
NEED_SAME_PYTHON = {
    "library closures": (
        "import contextlib, functools, typing\n@contextlib.contextmanager\ndef cm(): yield 4\n"
        "@functools.singledispatch\ndef show(x): return 'any'\n"
        "@show.register\ndef _(x: int): return 'int'\nT = typing.TypeVar('T')\n"
        "class Box(typing.Generic[T]):\n @functools.cached_property\n def v(self): return 1\n"
        "class TD(typing.TypedDict):\n a: int\nId = typing.NewType('Id', int)",
        "cm().__enter__(), show(1), show(''), Box[int]().v, TD(a=1), Id(3)",
    ),
}


@pytest.mark.parametrize(
    ("cases", "version"),
    [(CASES | NEED_SAME_PYTHON, {}), (CASES, {"python": "3.9.1", "bytecode": "610d0d0a"})],
    ids=["same Python", "another Python"],
)
def test_what_steps_define_acts_the_same(saved, load, path, cases, version):
    original, report = saved(*(steps for steps, _ in cases.values()))
    assert report.lost == {}
    edit_header(path, **version)
    loaded = load()
    warnings = loaded.run("").warnings
    assert ["Python 3.9.1 is now" in each for each in warnings] == [True] * bool(version)
    for name, (_, probe) in cases.items():
        expected, found = (each.run(f"repr(({probe}))") for each in (original, loaded))
        assert expected.ok, name
        assert (found.value, found.error) == (expected.value, None), name


def test_another_python_names_code_without_source_as_lost(saved, load, path):
    saved("import contextlib\n@contextlib.contextmanager\ndef cm(): yield\nheld = [cm]\nn = 1")
    edit_header(path, python="3.9.1", bytecode="610d0d0a")
    result = load().run("n, 'cm' in dir(), 'held' in dir()")
    assert result.value == (1, False, False)
    assert "cm (LookupError: the function helper has no source" in result.warnings[0]


def test_frames_models_and_files_go_on_in_a_new_process(saved, path):
    original, report = saved(
        "import os, numpy as np, pandas as pd, pydantic\n"
        "from sklearn.linear_model import LinearRegression\nnp.random.seed(1)\n"
        "df = pd.DataFrame({'x': np.arange(20_000.), 's': 'a'}); df['y'] = df.x * 2\n"
        "model = LinearRegression().fit(df[['x']], df.y)\n"
        "grid = np.zeros((200, 200)); row = grid[3, ::-1]\n"
        "class M(pydantic.BaseModel):\n a: int = 1\nm = M(a=2)\n"
        "os.makedirs('out/empty'); df.head().to_csv('out/a.csv'); os.chdir('out')",
        "open('../helper.py', 'w').write('def f(): return 8')\nfrom helper import f",
        limits=stepbox.Limits(timeout=120),
    )
    assert (report.lost, report.lost_files) == ({}, {})
    assert [each.rpartition(": ")[2] for each in report.warnings] == ["helper, pydantic, sklearn."]
    probe = (
        "df.loc[0, 'x'] = 5; row[0] = 1\n"
        "str((model.predict(df[['x']][:2]).round(), grid[3, -1], np.random.rand(), m, M(a='3'),"
        "open('a.csv').read(), sorted(os.listdir()), f()))"
    )
    program = (
        "import json, sys, stepbox\nresult = stepbox.Session.load(sys.argv[1]).run(sys.argv[2])\n"
        "print(json.dumps([result.value or str(result), result.warnings]))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, path, probe])
    value, (warning,) = json.loads(output)
    assert value == original.run(probe).value and "These modules start afresh" in warning


def _statement(rng):
    a, b, c = (f"v{rng.randrange(5)}" for _ in range(3))
    n = rng.randrange(9)
    return rng.choice(
        [
            f"{a} = [{n}, {b}]",
            f"{a} = {b}",
            f"{a}.append({b})",
            f"{a}.append(random.random())",
            f"{a}.append(Node({b}, Color({n % 2})))",
            f"{a}.append(counter({n}))",
            f"{a}.append(lambda: len({b}) + {n})",
            f"def f(x={b}):\n    global {c}\n    {c} = [len(x)]\n    return {n}\n{a}.append(f)",
            f"class K:\n held = {b}\n def __call__(self): return len(self.held)\n{a}.append(K())",
            f"open('log', 'a').write('{n}')",
            f"{a}.append({n}); 1 / 0",
        ]
    )


PRELUDE = """
import random, enum, dataclasses
random.seed(0)
v0, v1, v2, v3, v4 = [], [], [], [], []
open('log', 'w').close()
Color = enum.Enum('Color', [('A', 0), ('B', 1)])
@dataclasses.dataclass
class Node:
    items: list
    color: Color
def counter(n):
    def up():
        nonlocal n
        n += 1
        return n
    return up
def shape(x, seen):
    if type(x) is list:
        if id(x) in seen: return ('again', seen[id(x)])
        seen[id(x)] = len(seen)
        return [shape(each, seen) for each in x]
    if isinstance(x, Node): return (shape(x.items, seen), x.color is Color.A)
    return x() if callable(x) else x
"""


@pytest.mark.parametrize("seed", range(3))
def test_generated_programs_go_on_the_same_when_saved_after_each_step(saved, load, path, seed):
    rng = random.Random(seed)
    original, _ = saved(PRELUDE)
    for _ in range(10):
        step = (
            _statement(rng) + "\nheld = [v0, v1, v2, v3, v4]\nshape(held, {}), open('log').read()"
        )
        with load() as copy:
            assert copy.run(step) == original.run(step), step
            assert copy.save(path).lost == {}


def test_a_bad_object_costs_only_the_names_that_reach_it(saved, load):
    _, report = saved(
        "shared = [1]; gen = (x for x in 'ab'); holder = [shared, gen]; alias = [shared]\n"
        "def uses_gen(): return gen\nimport threading; lock = threading.Lock()"
    )
    assert set(report.lost) == {"gen", "holder", "lock"}
    assert "generator" in report.lost["holder"]
    loaded = load()
    first = loaded.run("alias[0] is shared, callable(uses_gen)")
    assert first.value == (True, True)
    assert all(f"{name} (TypeError" in str(first) for name in report.lost)
    assert loaded.run("1").warnings == []


def test_what_the_model_has_not_been_told_survives_another_save(saved, load, path):
    saved("gen = (x for x in 'ab')")
    load().save(path)
    assert "gen (TypeError" in load().run("1").warnings[0]


def test_a_value_that_fails_to_load_costs_only_the_names_that_reach_it(saved, load):
    saved(
        "class Bad:\n def __reduce__(self): return __import__, ('no_such_library',)\n"
        "class Holder: pass\nshared = [1]; first = {'shared': shared, 'ring': []}\n"
        "ring = first['ring']; ring.append(first); first['bad'] = Bad()\n"
        "h = Holder(); h.ring = ring\ndef f(x=ring): pass\nlater = (shared, Holder())"
    )
    result = load().run(
        "later[0] is shared, [n for n in ('first', 'ring', 'h', 'f') if n in globals()]"
    )
    assert result.value == (True, [])
    assert result.warnings[0].count("no_such_library") == 4


@pytest.mark.parametrize("fault", ["__import__('os')._exit(3)", "__import__('time').sleep(99)"])
def test_a_value_that_crashes_or_hangs_is_lost_alone(saved, load, fault):
    code = f"class Bad:\n def __reduce__(self): {fault}\nbad = Bad(); good = 1"
    original, report = saved(code, limits=stepbox.Limits(timeout=2))
    assert list(report.lost) == ["bad"]
    assert original.run("good, type(bad).__name__").value == (1, "Bad")
    assert load().run("good").value == 1


def test_a_method_that_recurses_without_end_while_loading_costs_only_its_value(saved, load):
    saved(
        "class Bad:\n def __getattr__(self, name): return getattr(self.inner, name)\n"
        " def __reduce__(self): return object.__new__, (Bad,), {'a': 1}\nbad = Bad(); good = 1"
    )
    result = load().run("good")
    assert result.value == 1 and "bad (RecursionError" in result.warnings[0]


def test_file_objects_are_lost_and_their_files_left_alone(saved, load):
    original, report = saved(
        "out = open('a.txt', 'w'); out.write('kept'); out.flush(); out.write(' late')\n"
        "source = open('a.txt'); gone = open('b.txt', 'wb'); import os; os.remove('b.txt')"
    )
    assert set(report.lost) == {"out", "source", "gone"}
    loaded = load()
    assert (loaded.list_files(), loaded.read_file("a.txt")) == (["a.txt"], b"kept")
    assert original.run("out.close(); source.read()").value == "kept late"


@pytest.mark.parametrize("rollback", [True, False])
def test_saving_changes_nothing_and_no_thread_acts_twice(saved, load, path, rollback):
    original, report = saved(
        "import threading, time\ncalls = []\n"
        "class Slow:\n def __getstate__(self): calls.append(1); time.sleep(0.2)\nslow = Slow()\n"
        "n, done = 0, False\ndef work():\n global n\n while not done:\n"
        "  with open('ticks', 'a') as file: file.write('x')\n  n += 1; time.sleep(0.005)\n"
        "thread = threading.Thread(target=work); thread.start()",
        rollback=rollback,
    )
    assert (list(report.lost), report.warnings) == (["thread"], [])
    result = original.run("done = True; thread.join(); calls, len(open('ticks').read()) - n")
    assert (result.value, result.warnings) == (([], 0), [])


def test_tracebacks_keep_their_source_and_steps_their_numbers(saved, load):
    saved("1", "def fail():\n    return 1 / 0\ndef spin():\n    while fail: pass")
    loaded = load()
    traceback = loaded.run("fail()").error.traceback
    assert '"<step 3>", line 1' in traceback
    assert '"<step 2>", line 2, in fail\n    return 1 / 0' in traceback
    stopped = loaded.run("spin()", limits=stepbox.Limits(timeout=0.2))
    assert "while fail: pass" in stopped.error.traceback
    assert loaded.run("spin()", limits=stepbox.Limits(operations=50)).error.kind == "operations"
    assert loaded.run("import inspect; inspect.getsource(fail)").value.startswith("def fail")


def test_the_policy_comes_from_the_options(saved, load):
    saved(
        "import os, math\ndef late(): import os",
        "def power(x): return x ** 2",
        "import json; half = __import__('fractions').Fraction(1, 2)",
    )
    loaded = load(policy=stepbox.Policy(imports=["math"], deny=["**"]))
    result = loaded.run("[name for name in ('os', 'math', 'power', 'half') if name in globals()]")
    assert result.value == ["math", "half"]
    assert loaded.run("late()").error.type == "ImportError"


def test_notebook_cells_and_future_imports_keep_their_meaning(saved, load):
    future, cell = "from __future__ import annotations", "%time x = 1\ndef f(a: Nope): return 2"
    saved(future, cell, notebook=True)
    assert load().run("def g(a: Missing): return f(a)\ng(1)").value == 2


@dataclass
class Order:
    amount: int


def test_tools_and_handles_come_from_the_options(saved, load):
    def fetch() -> Order:
        return Order(3)

    def total(order: Order):
        return isinstance(order, Order) and order.amount

    given = {"db": stepbox.expose([], ["append"]), "n": 1}
    _, report = saved(
        "order = fetch(); alias = total; other = fetch; n += 1",
        tools=[fetch, total],
        variables=given,
    )
    assert list(report.lost) == ["db"]
    result = load(tools=[total], variables=given).run(
        "alias(order), n, db.append(1), 'fetch' in dir()"
    )
    assert result.value == (3, 2, None, False)
    assert "other (LookupError: this session has no tool fetch)." in result.warnings[0]
    assert "db" not in result.warnings[0]
