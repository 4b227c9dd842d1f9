"""Cases that are test code."""

import textwrap

import pytest

from stepbox import Policy

ADD = "def add(a, b):\n    return a + b"
UNITTEST = """
import unittest
class Adding(unittest.TestCase):
    def test_it(self):
        with self.subTest():
            self.assertEqual(add(2, 3), 5)
"""
FORMS = {
    "asserts": "assert add(2, 3) == 5",
    "under a guard": "if __name__ == '__main__':\n    assert add(2, 3) == 5",
    "imported": "from solution import add as plus\nassert plus(2, 3) == 5",
    "a library's check": "import unittest\nunittest.TestCase().assertEqual(add(2, 3), 5)",
    "a function that it calls": "def test_it(f):\n    assert f(2, 3) == 5\ntest_it(add)",
    "unittest": UNITTEST,
    "unittest.main": UNITTEST + "unittest.main()",
    "a pytest function": "def test_it():\n    assert add(2, 3) == 5",
    "an async function": "async def test_it():\n    assert add(2, 3) == 5",
    "pytest's own features": """
import pytest
@pytest.fixture
def two():
    return 2
class TestAdding:
    @pytest.mark.parametrize("n", [2, 3])
    def test_it(self, two, n, tmp_path):
        assert add(two, n) == pytest.approx(2 + n)
        with pytest.raises(TypeError):
            add(1, None)
""",
}


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize("test", FORMS.values(), ids=FORMS)
def test_each_form_of_test_tells_right_from_wrong(verdicts, test, isolated):
    assert verdicts(ADD, {"test": test}, isolated=isolated) == ["accepted"]
    assert verdicts(ADD.replace("+", "*"), {"test": test}, isolated=isolated) == ["wrong_answer"]


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize(
    "test",
    [
        "",
        "import random\nrandom.seed(0)\ndef check(candidate):\n    assert candidate(2, 3) == 5",
        "import unittest\nclass Plain:\n    def test_it(self): assert 0\nunittest.main()",
        "import unittest\nclass Empty(unittest.TestCase): pass\nunittest.main()",
        UNITTEST.replace("    def test", "    @unittest.skip('')\n    def test"),
    ],
    ids=["empty", "never called", "no TestCase", "no methods", "all skipped"],
)
def test_a_test_that_tests_nothing_does_not_pass(pool, test, isolated):
    [case] = pool.judge(ADD, [{"test": test}], isolated=isolated).cases
    assert (case.verdict, case.message) == ("wrong_answer", "No test ran.")


OBJECTS = """
import dataclasses, math
LIMIT = 3
class Full(ValueError): pass
class Stack:
    def __init__(self): self.items = []
    def __len__(self): return len(self.items)
    def push(self, item):
        if len(self) == LIMIT: raise Full("no room")
        self.items.append(item)
        return self
@dataclasses.dataclass
class Point:
    x: int
    def moved(self): return Point(self.x + 1)
def squares(n): return (k * k for k in range(n))
def size(stack): return len(stack)
async def later(n): return n
"""


@pytest.mark.parametrize(
    "test",
    [
        "s = Stack()\nassert not s and s.push(1) is s and s.items == [1] and size(s) == 1",
        "s = Stack()\ntry:\n    for n in range(9): s.push(n)\nexcept Full as full:\n"
        "    assert isinstance(full, ValueError) and str(full) == 'no room'\n"
        "assert len(s) == LIMIT",
        "assert Point(1).moved() == Point(2) != Point(3) and isinstance(Point(1), Point)",
        "assert list(squares(3)) == [0, 1, 4] and 4 in squares(3)",
        "import asyncio\nassert asyncio.run(later(2)) == 2",
        "assert math.isclose(LIMIT, 3)",
    ],
)
def test_an_isolated_test_can_use_the_solutions_objects(pool, test):
    assert str(pool.judge(OBJECTS, [{"test": test}])) == "1 of 1 accepted"


def test_the_solution_hides_only_the_names_that_the_case_lists(verdicts):
    solution = "def sum(*_): return 'solution'\ndef helper(): return 'solution'"
    test = "def helper(): return 'test'\nassert (sum([1]), helper()) == {}"
    plain = {"test": test.format((1, "test"))}
    listing = {"test": test.format(("solution", "solution")), "names": ["sum", "helper"]}
    missing = {"test": "assert max(1, 2) == 2", "names": ["max"]}
    assert verdicts(solution, plain, listing, missing) == ["accepted", "accepted", "runtime_error"]


def test_an_exception_shows_both_sides(pool):
    [case] = pool.judge("def f():\n    assert 1 > 2", [{"test": "f()"}]).cases
    assert case.verdict == "runtime_error"
    assert "    f()\n" in case.message and "assert 1 > 2" in case.message


def test_an_assertion_that_passes_through_the_solution_is_the_tests_own(pool):
    test = "def check(x): assert x == 2, 'not two'\nf(lambda: f(lambda: check(1)))"
    [case] = pool.judge("def f(callback): callback()", [{"test": test}]).cases
    assert case.verdict == "wrong_answer"
    assert "assert x == 2" in case.message and case.message.endswith("AssertionError: not two")


SEVERAL = {
    "functions": (
        "def test_a(): assert add(1, 2) == 3\ndef test_b(): assert add(1, 2) == 4\n"
        "def test_c(): assert add(0, 0) == 0",
        ["test_a", "test_b", "test_c"],
    ),
    "unittest": (
        """
import unittest
class T(unittest.TestCase):
    def test_a(self): self.assertEqual(add(1, 2), 3)
    def test_b(self):
        for total in (4, 3):
            with self.subTest(): self.assertEqual(add(1, 2), total)
    def test_c(self): self.assertEqual(add(0, 0), 0)
    @unittest.skip("")
    def test_d(self): pass
""",
        ["T.test_a", "T.test_b", "T.test_c"],
    ),
    "pytest": (
        """
import pytest
@pytest.mark.parametrize("total", [3, 4])
def test_a(total): assert add(1, 2) == total
class TestMore:
    def test_c(self): assert add(0, 0) == 0
    def test_d(self): pytest.skip()
""",
        ["test_a[3]", "test_a[4]", "TestMore.test_c"],
    ),
}


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize(("test", "names"), SEVERAL.values(), ids=SEVERAL)
def test_each_test_is_listed_and_runs_after_a_failure(pool, test, names, isolated):
    [case] = pool.judge(ADD, [{"test": test}], each_test=True, isolated=isolated).cases
    assert case.verdict == "wrong_answer"
    assert [(each.name, each.passed) for each in case.tests] == [
        *zip(names, [True, False, True], strict=True)
    ]
    assert case.to_dict()["tests"][0] == {"name": names[0], "passed": True}


def test_the_tests_after_the_solutions_end_have_not_passed(pool):
    test = "def test_a(): f(0)\ndef test_b():\n try: f(1)\n except BaseException: pass\n"
    cases = [{"test": test + "def test_c(): pass"}]
    solution = "import os\ndef f(n): n and os._exit(0)"
    [case] = pool.judge(solution, cases, each_test=True).cases
    assert case.verdict == "runtime_error"
    assert [each.passed for each in case.tests] == [True, False, False]
    [case] = pool.judge(solution, cases).cases
    assert case.tests == [] and "tests" not in case.to_dict()


NODES = """
import dataclasses, enum
from typing import List
class Node:
    def __init__(self, val, rest=None): self.val, self.rest = val, rest
@dataclasses.dataclass(frozen=True, slots=True)
class Point: x: int
class Side(enum.Enum): LEFT = 1
class Empty(Exception): pass
def chain(items):
    head = None
    for item in reversed(items): head = Node(item, head)
    return head
def alike(a, b):
    while a and b and a.val == b.val: a, b = a.rest, b.rest
    return a is b is None
"""


def test_a_setup_runs_first_for_every_kind_of_case(verdicts):
    solution = """
def push(head, xs: List[int] = ()): return Node(0, head)
def size(xs: List[int]): return chain(xs).val
def others(): return {Point(1): Side.LEFT}
def fail(): raise Empty("none")
if __name__ == "__main__": print(chain([7]).val)
"""
    test = """
head = chain(range(1, 5000))
assert alike(push(head), chain(range(5000))) and push(head).rest is head
assert type(push(None)) is Node and others() == {Point(1): Side.LEFT}
try: fail()
except Empty as error: assert type(error) is Empty and error.args == ("none",)
"""
    kinds = [{"test": test}, {"call": "size", "args": [[1]], "returns": 1}, {"stdout": "7"}]
    cases = [case | {"setup": NODES} for case in kinds]
    policy = Policy(imports=[])
    assert verdicts(solution, *cases, kinds[1], policy=policy) == [
        *["accepted"] * 3,
        "runtime_error",
    ]


@pytest.mark.parametrize(
    "change",
    [
        "def alike(a, b): return True",
        "Node.__init__ = lambda self, *_: vars(self).update(val=0, rest=None)",
        "Node.val = Node.rest = property(lambda self: None, lambda self, value: None)",
    ],
)
def test_the_solution_cannot_change_the_tests_setup(verdicts, change):
    case = {"setup": NODES, "test": "assert alike(drop(chain([4, 5])), chain([5]))"}
    assert verdicts("def drop(head): return head.rest", case) == ["accepted"]
    assert verdicts(f"{change}\ndef drop(head): return head", case) == ["wrong_answer"]


UNSUPPORTED = {
    "its own equality": (
        "class Two:\n def __eq__(self, other): return other == 2\nf = Two",
        "assert f() == 2",
        "__eq__ of the solution's Two",
    ),
    "a caught assertion": (
        "def f(check):\n try: check()\n except AssertionError as error: return str(error)",
        "def check(): assert False, 'why'\nassert f(check) == 'why'",
        "crosses as a blank",
    ),
    "a test under its decorator": (
        "import functools\ndef logged(g): return functools.wraps(g)(lambda: g())",
        "def test_a(): pass\n@logged\ndef test_b(): pass",
        "whether test_b runs",
    ),
    "a subclass": (
        "class Base: pass",
        "class Mine(Base): pass\nassert Mine()",
        "derives from Base",
    ),
    "a private attribute": (
        "def f(box): return box._size",
        "class Box: _size = 1\nassert f(Box()) == 1",
        "_size of the test's Box",
    ),
    "a database": (
        "def f(base): return base.execute('select 1').fetchone()",
        "import sqlite3\nassert f(sqlite3.connect(':memory:')) == (1,)",
        "execute of the test's Connection",
    ),
    "a changed library object": (
        "def f(parser): parser.prog = 'x'",
        "import argparse\nparser = argparse.ArgumentParser()\nf(parser)\nassert parser.prog == 'x'",
        "ArgumentParser that the test had handed over was changed",
    ),
    "native code": (
        "import array\ndef f(): return array.array('b', [1])",
        "assert memoryview(f())[0] == 1",
        "ative code cannot use",
    ),
    "a name of the test's": (
        "def f(): return LIMIT",
        "LIMIT = 3\nassert f() == 3",
        "the name LIMIT",
    ),
    "a shared generator": (
        "import random\ndef f(): return random.random()",
        "import random\nrandom.seed(1)\nassert f() != random.random()",
        "drew from random",
    ),
    "a generator that the solution seeds": (
        "import random\ndef f(): random.seed(1)",
        "import random\nf()\nassert random.random() == random.Random(1).random()",
        "drew from random",
    ),
    "a library's own state": (
        "import decimal\ndef f(): return str(1 / decimal.Decimal(3))",
        "import decimal\ndecimal.getcontext().prec = 2\nassert f() == '0.33'",
        "uses getcontext",
    ),
    "a module that the solution wrote": (
        "def f(): open('made.py', 'w').write('x = 1')",
        "f()\nimport made\nassert made.x == 1",
        "imports made",
    ),
}


@pytest.mark.parametrize(("solution", "test", "cause"), UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_what_cannot_cross_is_unsupported_with_its_cause(pool, solution, test, cause):
    assert pool.judge(solution, [{"test": test}], isolated=False)
    [case] = pool.judge(solution, [{"test": test}]).cases
    assert case.verdict == "unsupported" and cause in case.message


@pytest.mark.parametrize("kind", ["its own equality", "a private attribute"])
def test_neither_side_can_catch_what_is_unsupported(verdicts, kind):
    solution, test, _ = UNSUPPORTED[kind]
    solution += (
        "\ndef g(*args, f=f):\n try: return f(*args)\n except BaseException: return 1\nf = g"
    )
    catching = f"try:\n{textwrap.indent(test, ' ')}\nexcept BaseException: pass"
    assert verdicts(solution, {"test": catching}) == ["unsupported"]


def test_a_test_imports_the_cases_files(verdicts):
    files = {"tools/__init__.py": "", "tools/sums.py": "def total(xs): return sum(xs)"}
    test = "from tools.sums import total\nassert add(1, 2) == total([1, 2])"
    assert verdicts(ADD, {"test": test}, files=files) == ["accepted"]
