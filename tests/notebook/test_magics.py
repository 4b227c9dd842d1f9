import re
import zipfile

import pytest

from stepbox import Limits, Policy

TIMES = r"CPU times: user .+, sys: .+, total: .+\nWall time: [\d.]+ .?s\n"


@pytest.fixture
def shell(make_session):
    return make_session(notebook=True, policy=Policy(processes=True))


def test_magics_that_set_up_a_front_end_do_nothing(notebook):
    code = "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\nif 1:\n    %config A.b = 'c'"
    assert str(notebook.run(code)) == "(no output)"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("%time 6 * 7", 42),
        ("%time x = 6\nx * 7", 42),
        ("x = %time 6\nx * 7", 42),
        ("%time for x in range(43): pass\nx", 42),
        ("def f(n):\n    y = %time [n for _ in 'a']\n    return y\nf(42)", [42]),
        ("# timed\n%%time\nimport asyncio\n%matplotlib inline\nawait asyncio.sleep(0, 42)", 42),
    ],
)
def test_time_runs_the_code_and_reports(notebook, code, value):
    result = notebook.run(code)
    assert (result.error, result.value) == (None, value)
    assert re.fullmatch(TIMES, result.stdout)


def test_timeit_runs_the_code_as_often_as_it_says(notebook):
    result = notebook.run("calls = []\n%timeit -n 3 -r2 calls.append(1)\nlen(calls)")
    assert result.value == 6
    assert result.stdout.endswith("per loop (mean ± std. dev. of 2 runs, 3 loops each)\n")
    notebook.run("%%timeit -n2 -r2 calls.clear(); own = 5\nown += 1\ncalls.append(own)")
    assert notebook.run("calls, 'own' in globals()").value == ([6, 7], False)
    timed = notebook.run("import time\nt = %timeit -qo -r1 time.sleep(0.03)\nt.loops, t.best")
    assert timed.stdout == "" and timed.value[0] == 1 and timed.value[1] >= 0.03


def test_env_cd_and_pwd(notebook):
    notebook.run("import os\nos.mkdir('a b')\nname = 'a b'")
    assert notebook.run("%env COLOUR={name}").stdout == "env: COLOUR=a b\n"
    assert notebook.run("%env COLOUR").value == notebook.run("%env").value["COLOUR"] == "a b"
    assert notebook.run("%cd $name").stdout == f"{notebook.workspace}/a b\n"
    assert notebook.run("%pwd").value == f"{notebook.workspace}/a b"
    assert notebook.run("%cd -q -\nos.getcwd()").value == str(notebook.workspace)
    assert notebook.run("%cd nowhere").error.type == "FileNotFoundError"


def test_writefile_keeps_its_text_and_run_runs_it(notebook):
    text = "import sys\ntotal = int(sys.argv[1])\n'''\n%pwd\n```\n  é'''"
    assert notebook.run(f"%%writefile a.py\n{text}").stdout == "Writing a.py\n"
    assert notebook.run("%%writefile -a a.py\ntotal *= 7\n").stdout == "Appending to a.py\n"
    assert (notebook.workspace / "a.py").read_text() == f"{text}\ntotal *= 7\n"
    assert notebook.run("%run a.py 6\ntotal").value == 42


def test_capture_holds_what_the_cell_prints_even_if_it_fails(notebook):
    result = notebook.run("%%capture held\nprint('a')\ndisplay(1)\n1 / 0")
    assert (result.stdout, result.outputs, result.warnings, result.error.line) == ("", [], [], 4)
    assert str(notebook.run("held.show()")) == "a\n1"


def test_markup_help_and_variables(notebook):
    assert notebook.run("%%html\n<b>a</b>").outputs[0]["text/html"] == "<b>a</b>"
    assert "number of items" in notebook.run("len?").stdout
    assert notebook.run("x = [1]\n%who\n%whos").stdout == "x\nx: list = [1]\n"


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        ("x = 1\n%sql select 1", 2, "there is no magic %sql here. These work: "),
        ("%%sql\nselect * from t", 1, "there is no magic %%sql here"),
        ("%%writefile\ntext", 1, "%%writefile takes one file name"),
        ("%env NOT_SET", 1, "no environment variable NOT_SET"),
        ("%timeit -n1", 1, "needs code"),
        ("%timeit -c pass", 1, "%timeit takes -n, -r, -p, -q, -o, -v here: option -c"),
        ("%time --no-raise-error 1", 1, "%time takes no options here"),
        ("%%time --no-raise-error\n1", 1, "%%time takes no options here"),
        ("%%bash --bg\ntrue", 1, "%%bash takes --no-raise-error here: option --bg"),
        ("%run book.ipynb", 1, "%run takes a plain Python file"),
        ("%cd -", 1, "no previous folder"),
        ("%set_env HOME", 1, "NAME=value"),
    ],
)
def test_a_wrong_magic_is_a_clear_error(notebook, code, line, message):
    error = notebook.run(code).error
    assert (error.type, error.line) == ("UsageError", line)
    assert message in error.message


@pytest.mark.parametrize(
    ("options", "code", "kind"),
    [
        ({"policy": Policy(imports=[])}, "%time import os", "policy"),
        ({"policy": Policy(imports=[])}, "%env A={__import__('os')}", "policy"),
        ({"policy": Policy(deny=["while"])}, "%%timeit -n1\nwhile False: pass", "policy"),
        ({"limits": Limits(operations=1000)}, "%time for i in range(9999): pass", "operations"),
    ],
)
def test_guards_apply_inside_magics(make_session, options, code, kind):
    session = make_session(notebook=True, **options)
    assert session.run("%matplotlib inline\n%time 1").value == 1
    assert session.run(code).error.kind == kind


@pytest.mark.parametrize(
    ("magic", "advice"),
    [
        ("!ls", "starting processes"),
        ("names = !ls", "starting processes"),
        ("%ls", "starting processes"),
        ("!pip install tabulate", "cannot be installed"),
        ("%pip install tabulate", "cannot be installed"),
    ],
)
def test_a_command_fails_on_its_own_line_without_processes(notebook, magic, advice):
    error = notebook.run(f"before = 1\n{magic}\nafter = 1").error
    assert (error.type, error.line) == ("PermissionError", 2)
    assert magic in error.traceback and advice in str(error)
    assert notebook.run("'before' in dir(), 'after' in dir()").value == (True, False)


def test_a_script_fails_without_processes(notebook):
    error = notebook.run("%%bash\necho it's no Python").error
    assert (error.type, error.line) == ("PermissionError", 1)


def test_commands_run_where_processes_may(shell):
    result = shell.run(
        "print(1)\nfor n in 2, 3:\n    !echo $n {n * 2} '$n' $$0 >/dev/null; echo $n"
    )
    assert result.stdout == "1\n2\n3\n"
    assert shell.run("!echo {n * 2} '$n' ${NO:-a} | awk '{print $1 $2 $3}'").stdout == "6$na\n"
    assert shell.run("rows = !echo a; echo b >&2\nlist(rows), rows.s").value == (["a", "b"], "a b")
    failed = shell.run("!exit 3\n'on'")
    assert (failed.value, failed.warnings) == ("on", ["Line 1: the command ended with status 3."])
    assert shell.run("%%capture held\n!echo a").stdout == ""
    assert shell.run("held.stdout").value == "a\n"


def test_a_script_runs_where_processes_may_and_raises_if_it_fails(shell):
    result = shell.run('%%bash\ncat\nx=$((6 * 7))\necho "$x"\necho bad >&2\nexit 2')
    assert (result.stdout, result.stderr) == ("42\n", "bad\n")
    assert result.error.type == "CalledProcessError"


@pytest.mark.slow
def test_pip_installs_for_this_session_alone(shell):
    pytest.importorskip("pip")
    name = "tiny_for_a_test"
    with zipfile.ZipFile(shell.workspace / f"{name}-1-py3-none-any.whl", "w") as wheel:
        about = f"{name}-1.dist-info"
        wheel.writestr(f"{name}.py", "answer = 42")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{about}/RECORD", "")
    code = f"%pip install -q --no-index -f . {name}\nimport {name}\n{name}.__file__"
    result = shell.run(code, limits=Limits(timeout=120))
    assert result.ok, str(result)
    assert result.value.startswith(str(shell.workspace))
    assert shell.run(f"!python -c 'import {name} as m; print(m.answer)'").stdout == "42\n"


@pytest.mark.parametrize(
    "magic",
    [
        "%precision 2",
        "%matplotlib widget",
        "%load_ext dotenv",
        "%config InlineBackend.figure_format = 'svg'",
        "%aimport json",
        "%autoreload",
        "%pdb on",
    ],
)
def test_a_setting_that_would_show_in_ipython_warns(notebook, magic):
    result = notebook.run(f"x = 1\n{magic}\nx")
    assert result.value == 1
    assert result.warnings == [f"Line 2: `{magic}` does nothing here, unlike in IPython."]


def test_autoreload_warns_of_each_edit_that_it_does_not_load(notebook):
    def edit(number):
        return f"open('shapes.py', 'w').write('x = {number}'); os.utime('shapes.py', (0, {number}))"

    notebook.run(f"import importlib, os\n{edit(1)}\nimport shapes")
    assert notebook.run("%autoreload 2\n%autoreload 2").warnings == []
    (warning,) = notebook.run(edit(2)).warnings
    assert "importlib.reload(shapes)" in warning
    assert notebook.run("shapes.x").warnings == []
    reloaded = notebook.run(f"{edit(3)}\nimportlib.reload(shapes).x")
    assert (reloaded.value, reloaded.warnings) == (3, [])
    assert notebook.run(edit(4)).warnings == [warning]
    assert notebook.run(f"%autoreload 0\n{edit(5)}").warnings == []


def test_a_field_that_fails_leaves_only_itself_and_warns(shell):
    result = shell.run("n = 3\n!echo $n b | awk '{print $1}' | grep -E '3{1}'")
    assert result.stdout == "3\n"
    assert result.warnings == [
        "Line 2: {print $1} has no value in Python. Unlike IPython, the rest is filled in."
    ]


def test_quotes_count_as_in_the_shell_with_a_warning(shell):
    result = shell.run("n = 3\n!echo $n b | awk '{{print $2}}'\n!echo $n '{n}'")
    assert result.stdout == "b\n3 3\n"
    assert [warning.partition(". IPython miscounts")[0] for warning in result.warnings] == [
        "Line 2: $n is filled in",
        "Line 2: $2 is left to the shell",
        "Line 3: $n is filled in",
    ]


def test_a_script_that_fails_under_run_leaves_the_session_as_it_was(notebook):
    notebook.write_file("app/a.py", "first = 1\n1 / 0")
    state = "(sys.path[:], sys.argv, sys.modules['__main__'])"
    error = notebook.run(f"import sys\nbefore = {state}\n%run app/a.py").error
    assert (error.type, error.line) == ("ZeroDivisionError", 3)
    assert notebook.run(f"first, before == {state}").value == (1, True)


def test_help_is_about_the_object_and_two_marks_give_its_source(notebook):
    notebook.run("name = 'os'\ndef f(a, b=2):\n    'Adds.'\n    return a + b")
    assert notebook.run("name?").stdout.startswith("Type: str\nString form: os\n")
    assert notebook.run("f?").stdout.endswith("Signature: f(a, b=2)\nDocstring:\nAdds.\n")
    assert notebook.run("f??").stdout.endswith("    return a + b\n")
    assert "number of items" in notebook.run("??len").stdout
    assert notebook.run("%who str\n%whos int").stdout == "name\nThere are no such variables.\n"


def test_ls_marks_folders(shell):
    assert shell.run("%mkdir a\n%ls").stdout == "a/\n"
