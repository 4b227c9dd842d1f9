"""Programs run twice, with and without a save and a load after each step."""

import ast
import contextlib
import re

import pytest

import stepbox
from cases import ORDINARY
from guards import generator, grammar
from saving import programs, sharing

LIMITS = stepbox.Limits(timeout=120)
slow = pytest.mark.slow


def _seen(result):
    error = result.error and (result.error.kind, result.error.type, result.error.message)
    text = repr((result.stdout, result.value, error, len(result.images), result.is_final_answer))
    return re.sub(r"0x[0-9a-f]{6,}", "0x", text)


class Twice:
    """`plain` only runs the steps. `reloaded` is saved, and replaced by its load, after each."""

    def __init__(self, path, stack):
        self.path, self.reports, self.told = path, [], ""
        self.plain = stack.enter_context(stepbox.Session(limits=LIMITS))
        self.reloaded = stepbox.Session(limits=LIMITS)
        stack.callback(lambda: self.reloaded.close())

    def run(self, step):
        expected, found = self.plain.run(step), self.reloaded.run(step)
        self.told += "\n".join(found.warnings)
        self.reports.append(self.reloaded.save(self.path))
        self.reloaded.close()
        self.reloaded = stepbox.Session.load(self.path, limits=LIMITS)
        return expected, found

    def assert_agree(self, steps):
        """All steps do, or the first that does not uses a name that both were told is lost."""
        for step in steps:
            expected, found = self.run(step)
            if _seen(found) != _seen(expected):
                used = set(re.findall(r"\w+", step + (found.error.message if found.error else "")))
                lost = {name for report in self.reports[:-1] for name in report.lost} & used
                if not any(f"{name} (" in self.told for name in lost):
                    assert _seen(found) == _seen(expected), f"{step}\n{found}\n{self.told}"
                return print("ended by the loss of", *lost)


@pytest.fixture
def twice(path):
    with contextlib.ExitStack() as stack:
        yield Twice(path, stack)


def _statements(source):
    try:
        return [ast.unparse(statement) for statement in ast.parse(source).body]
    except SyntaxError:
        return [source]


def _named(cases, *marks):
    return [pytest.param(case, id=name, marks=marks) for name, case in cases.items()]


@pytest.mark.parametrize(
    "steps",
    [
        *_named(programs.PLAIN | programs.NUMPY),
        *_named(programs.PANDAS | programs.ANALYSES, slow),
    ],
)
def test_nothing_is_lost_and_every_step_gives_the_same(twice, steps):
    for step in steps:
        expected, found = twice.run(step)
        assert expected.ok or step is steps[-1], str(expected)
        assert expected.error is None or expected.error.type in _MEANT_ERRORS, str(expected)
        assert twice.reports[-1].lost == twice.reports[-1].lost_files == {}
        assert "lost" not in twice.told and "These variables" not in twice.told
        assert found.stdout == expected.stdout, str(found)
        assert _seen(found) == _seen(expected)


_MEANT_ERRORS = ("Odd", "BufferError", "FloatingPointError")


@pytest.mark.parametrize(
    "case", [*_named(programs.WITH_LOSS), *_named(programs.WITH_LOSS_IN_LIBRARIES, slow)]
)
def test_the_report_and_the_model_are_told_of_a_difference(twice, case):
    setup, probe, told = case
    twice.run(setup)[0].raise_for_error()
    expected, found = twice.run(probe)
    assert _seen(found) != _seen(expected)
    assert told in str(found) and any(told in each for each in twice.reports[0].warnings)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case["id"], marks=[slow] * (number % 18 > 0))
        for number, case in enumerate(ORDINARY)
    ],
)
def test_ordinary_cases_agree_statement_by_statement(twice, case):
    twice.assert_agree(each for step in case["steps"] for each in _statements(step["code"]))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 60))])
def test_generated_programs_agree_statement_by_statement(twice, seed):
    statements = _statements(generator.generate(seed).text)
    twice.assert_agree([grammar.PRELUDE, *statements])


@pytest.mark.parametrize("seed", [pytest.param(n, marks=slow) for n in range(8)])
@pytest.mark.parametrize("library", sharing.PRELUDES)
def test_generated_views_and_copies_share_what_they_did(twice, library, seed):
    twice.assert_agree(sharing.generate(library, seed))
    assert not any(report.lost or report.warnings for report in twice.reports)
