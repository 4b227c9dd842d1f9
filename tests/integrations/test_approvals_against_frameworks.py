"""Calls from the code get the questions, effects and results that the agent's own calls get."""

import ast
import contextlib
import random

import pytest

from integrations.approving import Bank, program_of
from skips import since_python

pytestmark = since_python(3, 11, why="these frameworks need Python 3.11")

EDIT = {"amount": 50}
DECISIONS = {
    "pydantic": [True, EDIT],  # A denial is the framework's to answer, and ends the step.
    "openai": [True, False, "Too much.", "always", "never"],
    "tool": [True, False, EDIT],
    "subgraph": [True, False, EDIT],
    "task": [True, False, EDIT],
    "batched": [True, False, EDIT, "Done by hand."],
    "per_call": [True, False, EDIT, "Done by hand."],
}
CODE = """
results = []
for name, arguments in {calls}:
    try:
        results.append(str(globals()[name](**arguments)))
    except PermissionError as refusal:
        results.append(str(refusal))
results
"""


def outcome(kind, turns, decisions, **options):
    bank, decisions = Bank(), iter(decisions)
    with contextlib.closing(program_of(kind, bank, turns, **options)) as program:
        questions, outputs = program.run(lambda _: next(decisions))
    assert len(set(bank.ids)) == len(bank.ids)
    return questions, bank.made, outputs


def compare(kind, calls, decisions, **options):
    *expected, results = outcome(kind, calls, decisions, **options)
    *got, (output,) = outcome(kind, [CODE.format(calls=calls)], decisions, **options)
    assert got == expected
    *notes, value = output.splitlines()
    assert ast.literal_eval(value) == [each.rpartition("\n")[2] for each in results]
    is_edited = 50 in got[1] and kind in ("pydantic", "batched", "per_call")
    assert ["changed a call of pay" in note for note in notes] == [True] * is_edited


@pytest.mark.parametrize("kind", DECISIONS)
def test_each_kind_of_decision(kind):
    decisions = [each for each in DECISIONS[kind] if each != "never"]
    calls = [("pay", {"amount": n}) for n in (1, 1, 2, 3)]
    compare(kind, [("quote", {}), *calls, calls[0]], decisions * 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", DECISIONS)
def test_generated_calls_and_decisions(kind, seed):
    choose = random.Random(seed)
    menu = [("quote", {}), *(("pay", {"amount": n}) for n in (1, 2, 3))]
    options = {} if kind in ("pydantic", "openai") else {"is_async": seed % 2 == 1}
    compare(kind, choose.choices(menu, k=6), choose.choices(DECISIONS[kind], k=6), **options)
