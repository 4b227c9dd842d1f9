"""Other people's solutions and tests, and mutants of the solutions. All run confined."""

import ast
import copy
import os
import random
from collections import Counter

import pytest

import cases
import stepbox
from stepbox.integrations.datasets import cases_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

LIMITS = stepbox.Limits(timeout=10)
# Of each set's rows, every nth gets mutants. MUTANT_STRIDE=1 takes them all.
STRIDE = int(os.environ.get("MUTANT_STRIDE", "8"))
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.And: ast.Or}
SWAPS |= {ast.Or: ast.And, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
SWAPS |= {ast.LtE: ast.Gt, ast.GtE: ast.Lt, ast.In: ast.NotIn, ast.Is: ast.IsNot}
SPOIL = """
def spoiling(function):
    def spoiled(*args, **kwargs):
        result = function(*args, **kwargs)
        for each in (*args, *kwargs.values()):
            if type(each) in (list, dict, set): each.clear()
            elif hasattr(each, "val"): each.val = None
            elif hasattr(each, "iloc"): each.drop(each.index[:1], inplace=True)
            elif hasattr(each, "fill"): each.fill(0)
        return result
    return spoiled
"""


def problems(name):
    rows = cases.public(name) or pytest.skip(f"set {name.upper()} to its .jsonl.gz file")
    for row in rows:
        if name == "humaneval":
            yield row["task_id"], row["prompt"] + row["canonical_solution"], cases_of(row)
        elif name == "bigcodebench":
            yield row["id"], row["code"], [{"test": row["test"]}]
        else:
            yield row["id"], row["solution"], row["cases"]


def mutants(source, chooser):
    """One with a changed operator, one with a dropped line, and one that spoils its arguments."""
    for kind in ("operator", "line", "argument"):
        tree = ast.parse(source)
        definitions = [
            each for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)
        ]
        nodes = list(ast.walk(definitions[-1]))  # The earlier ones are often the test's helpers.
        if kind == "argument":
            functions = [each for each in nodes if isinstance(each, ast.FunctionDef)]
            for function in functions[:1]:
                function.decorator_list.append(ast.Name("spoiling"))
                yield kind, SPOIL + ast.unparse(tree)
        elif kind == "line":
            lines = [(each, n) for each in nodes for n in range(len(statements_of(each)))]
            holder, number = chooser.choice(lines)
            holder.body[number] = ast.Pass()
            yield kind, ast.unparse(tree)
        elif places := [each for each in nodes if type(operator_of(each)) in SWAPS]:
            place = chooser.choice(places)
            swapped = SWAPS[type(operator_of(place))]()
            place.op, place.ops = swapped, [swapped, *copy.copy(getattr(place, "ops", []))[1:]]
            yield kind, ast.unparse(tree)


def statements_of(node):
    body = getattr(node, "body", None)
    return body if isinstance(body, list) and not isinstance(node, ast.ClassDef) else []


def operator_of(node):
    return node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)


def verdict_of(pool, solution, given, isolated, limits=LIMITS):
    try:
        return pool.judge(solution, given, isolated=isolated, limits=limits).cases[0].verdict
    except ValueError:  # The test imports a library that is not installed.
        return "cannot run"


def is_flaky(pool, solution, given, limits):
    """Whether it both passes and fails in one process, as one that draws unseeded numbers may."""
    runs = (verdict_of(pool, solution, given, False, limits) for _ in range(40))
    return len({verdict == "accepted" for verdict in runs}) == 2


@pytest.fixture(scope="module")
def pool():
    with stepbox.Pool(preload=["unittest", "pandas", "matplotlib.pyplot"]) as pool:
        yield pool


@pytest.mark.parametrize(("name", "least"), [("judged", 0.97), ("bigcodebench", 0.9)])
def test_what_passes_in_one_process_is_accepted_or_unsupported(pool, name, least):
    counts, opposite = Counter(), {}
    for label, solution, given in problems(name):
        verdict = verdict_of(pool, solution, given, True)
        if verdict == "accepted" or verdict_of(pool, solution, given, False) == "accepted":
            counts[verdict] += 1
            if verdict not in ("accepted", "unsupported"):
                opposite[label] = verdict
    print(name, dict(counts))
    assert opposite == {} and counts["accepted"] >= least * counts.total() > 50


@pytest.mark.parametrize("name", ["judged", "bigcodebench", "humaneval"])
def test_a_mutant_passes_or_fails_as_in_one_process(pool, name):
    counts, opposite, limits = Counter(), {}, stepbox.Limits(timeout=5, memory="1GiB")
    for label, solution, given in list(problems(name))[::STRIDE]:
        for kind, mutant in mutants(solution, random.Random(label)):
            shared, isolated = (verdict_of(pool, mutant, given, it, limits) for it in (False, True))
            outcome = "pass" if shared == "accepted" else "fail"
            if isolated == "unsupported":
                counts[f"{outcome}, unsupported"] += 1
            elif (isolated == "accepted") == (shared == "accepted"):
                counts[outcome] += 1
            elif is_flaky(pool, mutant, given, limits):
                counts["passes by chance"] += 1
            else:
                opposite[label, kind] = shared, isolated
    print(name, dict(counts))
    assert opposite == {} and counts["pass"] and counts["fail"]
