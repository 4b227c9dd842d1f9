"""An isolated test passes and fails as it does in one process."""

import re

import pytest

CHOICE = re.compile(r"«(.*?)\|(.*?)»")


def test_the_right_solution_is_accepted(pool, crossing):
    _, solution, test = crossing
    verdict = pool.judge(CHOICE.sub(r"\1", solution), [{"test": test}])
    assert verdict, str(verdict)


@pytest.mark.slow
def test_the_verdicts_are_those_of_one_process(pool, crossing):
    title, solution, test = crossing
    assert pool.judge(CHOICE.sub(r"\1", solution), [{"test": test}], isolated=False)
    shared, isolated = (
        pool.judge(CHOICE.sub(r"\2", solution), [{"test": test}], isolated=each).cases[0]
        for each in (False, True)
    )
    assert shared.verdict in ("wrong_answer", "runtime_error")
    expected = "unsupported" if "in doubt" in title else shared.verdict
    assert isolated.verdict == expected, isolated.message
