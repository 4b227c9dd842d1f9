"""Guards never change valid Python. `make differential` is the long mode."""

import ast
from importlib.util import find_spec

import pytest

import stepbox
from cases import ORDINARY, humaneval
from guards import differential
from guards.generator import Program, generate
from guards.helpers import every_guard, value_of

_FEATURES = (
    "AnnAssign Assert AsyncFor AsyncFunctionDef AsyncWith AugAssign Await Break ClassDef Continue "
    "Delete DictComp For GeneratorExp Global JoinedStr Lambda ListComp MatchClass MatchMapping "
    "MatchStar NamedExpr Nonlocal Raise Return SetComp Starred Try While With Yield YieldFrom"
)


def differences(seeds, options):
    return [
        differential.describe(seed, expected, actual)
        for seed, expected, actual in differential.compare(seeds, options)
        if actual != expected
    ]


def test_generated_programs_run_as_in_cpython_with_every_guard_on():
    assert differences(range(400), differential.guarded()) == []


def test_generated_programs_run_as_in_cpython_by_default():
    assert differences(range(400, 700), {}) == []


def test_a_seed_always_gives_the_same_program():
    assert generate(7) == generate(7) != generate(8)


def test_the_generator_covers_the_language():
    trees = [ast.parse(generate(seed).text) for seed in range(200)]
    seen = {type(node).__name__ for tree in trees for node in ast.walk(tree)}
    assert set(_FEATURES.split()) - seen == set()


@pytest.mark.parametrize(
    "options",
    [
        {"limits": stepbox.Limits(int_bits=40)},
        {"limits": stepbox.Limits(while_iterations=1)},
        {"policy": stepbox.Policy(deny=["math.comb"])},
    ],
)
def test_the_comparison_notices_a_guard_that_acts_on_ordinary_code(options):
    outcomes = differential.compare(range(200), options)
    assert any(actual != expected for _, expected, actual in outcomes)


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        ("stdout", ("print(1)", "0"), ("print(2)", "0")),
        ("value", ("pass", "1"), ("pass", "True")),
        ("type", ("raise OSError", "0"), ("raise EOFError", "0")),
        ("message", ("raise OSError('a')", "0"), ("raise OSError('b')", "0")),
        ("line", ("raise OSError", "0"), ("\nraise OSError", "0")),
    ],
)
def test_the_comparison_notices_each_kind_of_difference(session, field, one, other):
    expected = differential.in_cpython(Program(*one), {})
    assert differential.in_session(Program(*one), session) == expected
    actual = differential.in_session(Program(*other), session)
    assert [n for n in expected._fields if getattr(expected, n) != getattr(actual, n)] == [field]


@pytest.mark.parametrize("case", ORDINARY, ids=lambda case: case["id"])
def test_ordinary_programs_pass_with_every_guard_on(make_session, case):
    for name in {"numpy", "pandas"}.intersection(case["imports"]):
        if find_spec(name) is None:
            pytest.skip(f"{name} is not installed")
    session = make_session(rollback=False, **every_guard(case["imports"]))
    # One case has a `while` loop of over a million turns.
    limits = stepbox.Limits(while_iterations=10_000_000)
    for step in case["steps"]:
        result = session.run(step["code"], limits=limits)
        assert result.stdout == step["stdout"]
        assert (result.error and result.error.type) == step["error"]
        assert not result.warnings


@pytest.mark.slow
def test_humaneval_passes_with_every_guard_on(make_session):
    programs = humaneval()
    if programs is None:
        pytest.skip("HumanEval is not here: set HUMANEVAL to its .jsonl.gz")
    imports = ["collections", "copy", "hashlib", "math", "random", "re", "string", "typing"]
    troubled = {}
    for name, program in programs.items():
        with stepbox.Session(rollback=False, **every_guard(imports)) as session:
            result = session.run(program)
        if not result.ok or result.warnings:
            troubled[name] = str(result)
    assert (len(programs), troubled) == (164, {})


def test_docstrings_locals_and_lines_are_unchanged(make_session):
    session = make_session(**every_guard(["sys"]))
    code = (
        "'Module.'\n"
        "import sys\n"
        "def f(a):\n"
        "    'Function.'\n"
        "    while a:\n"
        "        for b in 'x': a = len([])\n"
        "    return locals(), sys._getframe().f_lineno\n"
        "names = [name for name in globals() if not name.startswith('__')]\n"
        "__doc__, f.__doc__, f(1), f.__code__.co_varnames, names"
    )
    expected = ("Module.", "Function.", ({"a": 0, "b": "x"}, 7), ("a", "b"), ["sys", "f"])
    assert value_of(session.run(code)) == expected
