"""Errors are CPython's own."""

import re
import subprocess
import sys

import pytest

import stepbox


def printed_by_cpython(code, folder):
    script = folder / "script.py"
    script.write_text(code + "\n")
    stderr = subprocess.run([sys.executable, "-IS", script], capture_output=True, text=True).stderr
    return stderr.replace(str(script), "<step 1>")


def without_carets(text):
    """The interpreter's printer and the traceback module differ in how far they underline.

    On 3.10 the first also names a class's module if that is __main__. On 3.12.1 the second ends
    its hint about an import with no question mark.
    """
    if sys.version_info[:2] == (3, 12):
        text = re.sub(r"(forget to import '\w+')\?", r"\1", text)
    return re.sub(r"(?m)^[ ~^]+\n|^__main__\.", "", text)


@pytest.mark.parametrize(
    "code",
    [
        "a, b = 'abc'",
        "a, b, c = 'ab'",
        "a, *b, c = [1]",
        "total = 1\nprint(totl)",
        "import math\nmath.sqr(2)",
        "math.pi",
        "from collections import OrderDict",
        "'a'.uper()",
        "def f(width): pass\nf(widht=1)",
        "def f():\n    return 1 / 0\nf()",
        "try:\n    {}[1]\nexcept KeyError as error:\n    raise ValueError('no') from error",
        "try:\n    nmae\nfinally:\n    [].apend",
        "class Mine(Exception): pass\nraise Mine('x', 2)",
        "assert 1 > 2, 'too small'",
        "x = (1,\n2",
        "def f():\nreturn 1",
        "print 'hello'",
        "x = 1\nreturn x",
        "if x = 1: pass",
        "improt os",
    ],
)
def test_the_traceback_is_what_cpython_prints(code, tmp_path):
    error = stepbox.run(code).error
    assert without_carets(error.traceback) == without_carets(printed_by_cpython(code, tmp_path))
    assert str(error).startswith(error.traceback)


def test_an_exception_has_its_parts_and_keeps_the_work_before_it(session):
    result = session.run("done = 1\nprint('so far')\nint('x')\ndone = 2")
    error = result.error
    assert (error.kind, error.type, error.line, error.repeats) == ("exception", "ValueError", 3, 1)
    assert error.message == "invalid literal for int() with base 10: 'x'"
    assert (result.ok, result.state, result.stdout) == (False, "kept", "so far\n")
    assert session.run("done").value == 1


def test_a_syntax_error_runs_nothing(session):
    result = session.run("print('ran')\nx = = 1")
    assert (result.error.kind, result.error.line, result.stdout) == ("syntax", 2, "")
    assert "None of this step ran" in str(result.error)


def test_a_syntax_error_at_run_time_is_an_exception(session):
    error = session.run("x = 1\neval('1 +')").error
    assert (error.kind, error.type, error.line) == ("exception", "SyntaxError", 2)


@pytest.mark.parametrize(
    "code", ["a\0b", "'\ud800'", "(" * 5000, "x = " + "-" * 100_000 + "1"], ids=len
)
def test_source_that_cannot_be_compiled_is_a_syntax_error(session, code):
    session.run("earlier = 1")
    assert session.run(code).error.kind == "syntax"
    assert session.run("earlier").value == 1


def test_a_traceback_quotes_the_functions_of_earlier_steps(session):
    session.run("def mean(xs):\n    return sum(xs) / len(xs)")
    session.run("import linecache\nlinecache.clearcache()")
    error = session.run("x = 1\ny = 2\nmean([])").error
    assert error.line == 3
    assert 'File "<step 1>", line 2, in mean\n    return sum(xs) / len(xs)\n' in error.traceback


def test_a_traceback_shows_the_frames_of_a_module_that_the_code_wrote(session):
    (session.workspace / "helper.py").write_text("def fail():\n    1 / 0\n")
    error = session.run("import helper, sys\nsys.path.append('lib')\nhelper.fail()").error
    assert 'helper.py", line 2, in fail\n    1 / 0\n' in error.traceback


def test_a_traceback_leaves_out_the_frames_of_libraries(session):
    traceback = session.run("import json\njson.loads('{')").error.traceback
    assert re.findall('File "(.*)"', traceback) == ["<step 1>"]


@pytest.mark.parametrize(
    "code",
    [
        "class E(Exception):\n    def __str__(self): raise OSError\nraise E",
        "class E(BaseException): pass\nraise E('\\ud800' + 'x' * 10**7)",
        "import sys\nclass E(Exception): pass\nsys.stderr = sys.stdout = None\nraise E",
        "import sys\nclass E(Exception): pass\nsys.setrecursionlimit(30)\nraise E",
        "class E(Exception): pass\ne = E()\ne.__cause__ = e\nraise e",
    ],
)
def test_an_awkward_exception_is_still_reported_briefly(session, code):
    error = session.run(code).error
    assert (error.kind, error.type, error.line) == ("exception", "E", code.count("\n") + 1)
    assert len(str(error).encode()) < 30_000


@pytest.mark.parametrize(
    ("code", "close"),
    [
        ("row['Price']", "'price'"),
        ("row['prise']", "'price'"),
        ("row.pop('pric')", "'price'"),
        ("del row['price ']", "'price'"),
        ("key = 'nmae'\nrow[key]", "'name'"),
        ("rows[-1]['prices']", "'price'"),
        ("{'a': row}['a']['prise']", "'price'"),
        ("[r['prise'] for r in rows]", "'price'"),
        ("sorted(rows, key=lambda r: r['prise'])", "'price'"),
        ("'{prise}'.format(**row)", "'price'"),
        ("def f(d):\n    return d['prise']\nf(row)", "'price'"),
        ("years[2024]", "'2024'"),
        ("years['2025']", None),
        ("row['colour']", None),
        ("raise KeyError()", None),
        ("row[1, 2]", None),
    ],
)
def test_a_key_error_names_the_close_keys(session, code, close):
    session.run("row = {'name': 'x', 'price': 2}\nrows = [row]\nyears = {'2024': 1}")
    error = session.run(code).error
    assert error.type == "KeyError"
    assert "Close keys" not in error.message
    assert re.findall(r"Close keys: (.*)\.", str(error)) == ([close] if close else [])


def test_a_key_error_names_the_close_columns(session):
    pytest.importorskip("pandas")
    session.run("import pandas\nframe = pandas.DataFrame({'price': [1], 'name': ['x']})")
    for code in (
        "frame['Price']",
        "frame[['name', 'prise']]",
        "frame[['prise']]",
        "frame.groupby('prise')",
        "frame.groupby('name')['prise']",
        "frame.loc[0, 'prise']",
        "frame.drop(columns='prise')",
        "frame.drop(columns=['name', 'pri' + 'se'])",
        "frame.set_index(['name', 'prise'])",
        "frame.groupby('name')[['prise']]",
    ):
        assert "Close keys: 'price'." in str(session.run(code).error), code


def test_looking_for_close_keys_runs_none_of_the_code(session):
    session.run("def load():\n    print('loaded')\n    return {'price': 1}")
    assert session.run("load()['prise']").stdout == "loaded\n"


def test_the_same_failure_is_counted_and_the_model_is_told(session):
    errors = [session.run(code).error for code in ("1 / 0", "[][0]", "1 / 0", "x = 1\n1 / 0")]
    assert [error.repeats for error in errors] == [1, 1, 2, 3]
    assert "failed 2 times" in str(errors[2])
    assert "failed" not in str(errors[1])


def test_a_huge_message_does_not_turn_an_exception_into_a_memory_stop(session):
    result = session.run(
        "raise ValueError('z'.rjust(40_000_000, 'a'))", limits=stepbox.Limits(memory="80MiB")
    )
    assert (result.error.type, result.state) == ("ValueError", "kept")
    assert "characters omitted" in result.error.message and result.error.message.endswith("az")
