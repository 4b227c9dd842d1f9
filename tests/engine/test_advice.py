"""An error that comes from not knowing where the code runs says what to do instead."""

import subprocess
import sys

import pytest

from stepbox import Policy


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("!pip install tabulate", "cannot be installed"),
        ("import no_such_package", "cannot be installed"),
        ("x = 1\n%matplotlib inline", "not a notebook"),
        ("display(1)", "Use print()"),
        ("```python\nx = 1\n```", "Send only the code"),
        ("await double(2)", "call it without await"),
        ("import asyncio\nawait asyncio.gather(double(1), double(2))", "asyncio.to_thread(double"),
    ],
)
def test_a_habit_from_elsewhere_gets_advice(make_session, code, advice):
    session = make_session(tools={"double": lambda n: 2 * n})
    assert advice in str(session.run(code).error)


@pytest.mark.parametrize("code", ["import json.nothing", "await abs(2)", "open('nowhere')", "% 2"])
def test_an_ordinary_mistake_gets_none(session, code):
    assert "variables are" in str(session.run(code).error).splitlines()[-1]


@pytest.mark.parametrize("grant", ["data", "data/sales.csv"])
def test_a_granted_file_that_is_sought_elsewhere_is_pointed_to(make_session, tmp_path, grant):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/sales.csv").touch()
    (tmp_path / "private.csv").touch()
    session = make_session(policy=Policy(read=[tmp_path / grant]))
    assert f"is at '{tmp_path}/data/sales.csv'" in str(session.run("open('sales.csv')").error)
    assert "is at" not in str(session.run("open('private.csv')").error)
    refused = session.run(f"open('{tmp_path}/private.csv')")
    assert f"Granted so far: '{tmp_path / grant}' (read)." in str(refused.error)


def test_a_warning_shows_nothing_of_stepbox_in_a_pools_first_session():
    code = "import warnings\nwarnings.warn('old', stacklevel=2)"
    script = f"""
import stepbox
for _ in range(2):
    with stepbox.Session() as session:
        session.write_file("noisy.py", {code!r})
        session.run("from stepbox._guest.saving.rebuild import module_globals as load")
        print(repr(session.run("load('noisy'); None").stderr))
"""
    first, second = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert first == second
    assert "<step 2>:1: UserWarning: old" in first
