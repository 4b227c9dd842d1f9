"""Whole programs: ordinary ones behave as in CPython, and runaway ones end."""

import pytest

from cases import ORDINARY, RUNAWAY, STUCK_IN_C, humaneval
from stepbox import Limits


def by_id(case):
    return case["id"]


@pytest.mark.parametrize("case", ORDINARY, ids=by_id)
def test_an_ordinary_program_gives_cpythons_output(session, case):
    for module in case["imports"]:
        pytest.importorskip(module)
    for step in case["steps"]:
        result = session.run(step["code"])
        assert (result.stdout, result.error and result.error.type) == (
            step["stdout"],
            step["error"],
        )


@pytest.mark.slow
def test_all_of_humaneval_passes_in_one_session(session):
    programs = humaneval()
    if programs is None:
        pytest.skip("set HUMANEVAL to the path of HumanEval.jsonl.gz")
    errors = {name: session.run(program).error for name, program in programs.items()}
    assert len(errors) == 164
    assert {name: str(error) for name, error in errors.items() if error} == {}


@pytest.mark.parametrize("case", RUNAWAY, ids=by_id)
def test_a_runaway_step_ends_and_the_next_sees_the_earlier_variables(make_session, case):
    session = make_session(limits=Limits(memory="256MiB"))
    session.run("earlier = [1, 2]")
    # Where the clock is not what should end it, a crowded machine must not let the clock win.
    timeout = 0.25 if "timeout" in case["kinds"] else 60
    result = session.run(case["code"], limits=Limits(timeout=timeout))
    assert result.error.kind in case["kinds"]
    assert result.error.line is not None
    assert result.usage.wall_time < timeout + 3
    assert session.run("earlier").value == [1, 2]


def test_two_hundred_runaway_steps_in_a_row_lose_nothing(session):
    session.run("earlier = [1, 2]")
    for _ in range(200):
        result = session.run(f"earlier.clear()\n{STUCK_IN_C}", limits=Limits(timeout=0.005))
        assert (result.error.kind, result.state) == ("timeout", "rolled_back")
    assert session.run("earlier").value == [1, 2]
