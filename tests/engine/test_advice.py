"""An error that comes from not knowing where the code runs says what to do instead."""

import re
import subprocess
import sys
import unicodedata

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


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        (unicodedata.normalize("NFD", "매출-été.csv"), "매출-été.csv"),
        ("été.csv", unicodedata.normalize("NFD", "été.csv")),
        (unicodedata.normalize("NFD", "données/été.csv"), "données/été.csv"),
        ("at 9\N{NARROW NO-BREAK SPACE}AM.csv", "at 9 AM.csv"),
    ],
)
@pytest.mark.parametrize("call", ["open({})", "os.stat(os.path.abspath({}))"])
def test_a_name_in_another_normal_form_is_spelled_out(session, stored, typed, call):
    session.write_file(stored, "n")
    text = str(session.run("import os\n" + call.format(repr(typed))).error)
    spelling = re.search("normal form.* Write it as ('.*')", text)[1]
    assert spelling.isascii()
    assert session.run(f"open({spelling}).read()").value == "n"
    assert "normal form" not in str(session.run(f"open({typed + 'x'!r})").error)


@pytest.mark.parametrize("call", ["numpy.loadtxt", "polars.read_csv", "duckdb.read_csv"])
def test_so_is_one_for_which_a_library_sets_no_filename(session, call):
    library = pytest.importorskip(call.partition(".")[0]).__name__
    session.write_file(unicodedata.normalize("NFD", "été.csv"), "1")
    assert "normal form" in str(session.run(f"import {library}\n{call}('été.csv')").error)


@pytest.mark.parametrize("call", ["pandas.DataFrame().to_csv", "numpy.loadtxt", "polars.read_csv"])
def test_a_library_that_misses_another_sandboxs_folder_gets_the_workspace_named(session, call):
    library = pytest.importorskip(call.partition(".")[0]).__name__
    session.run(f"import {library}\npath = '/mnt/data/no/such.csv'")
    assert str(session.workspace) in str(session.run(f"{call}(path)").error)
    assert "workspace" not in str(session.run("raise OSError(f'No such file: {path}')").error)


def test_a_file_that_a_tool_misses_is_not_sought_in_the_workspace(make_session):
    session = make_session(tools={"load": lambda: open("/mnt/data/no/such.csv")})  # noqa: SIM115
    assert "workspace" not in str(session.run("load()").error)


def test_a_type_error_that_only_speaks_of_await_gets_no_advice(make_session):
    session = make_session(tools={"double": lambda n: 2 * n})
    error = session.run("raise TypeError(f'an awaitable is required, not {double(1)}')").error
    assert "without await" not in str(error)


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
