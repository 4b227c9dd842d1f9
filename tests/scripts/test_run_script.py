"""run_script: its arguments, its limits, and what its result says."""

import sys

import pytest

import stepbox
from security.harness import NOT_READABLE
from stepbox import Limits, Policy
from stepbox._engine.messages import Script
from stepbox._host.runner import GradingRunner, ProgramRunner


def test_a_step_has_no_exit_code_and_a_script_has_no_value():
    assert stepbox.run("1").exit_code is None
    result = stepbox.run_script("print(int(input()) * 2)\n5", stdin="21")
    assert (result.ok, result.exit_code, result.stdout, result.value) == (True, 0, "42\n", None)
    assert result.to_dict()["exit_code"] == 0
    assert result.state == "kept"


@pytest.mark.parametrize(
    ("source", "exit_code", "kind", "error_type", "line"),
    [
        ("x = 1\n1 / 0", 1, "exception", "ZeroDivisionError", 2),
        ("x = 1\nx = (", 1, "syntax", "SyntaxError", 2),
        ("import sys\nsys.exit(3)", 3, "exception", "SystemExit", 2),
        ("import os\nos._exit(3)", 3, "exit", None, None),
        ("import os\nos.abort()", -6, "crash", None, None),
        ("1 << 10**9", 1, "int_size", "OverflowError", 1),
    ],
)
def test_the_error_says_how_it_ended(source, exit_code, kind, error_type, line):
    result = stepbox.run_script(source)
    error = result.error
    assert (result.exit_code, error.kind, error.type, error.line) == (
        exit_code,
        kind,
        error_type,
        line,
    )
    assert "variables" not in str(error)
    assert str(result).count("Traceback") <= 1


@pytest.mark.parametrize(
    ("source", "limits", "kind"),
    [
        ("while True: pass", Limits(cpu_time=0.1), "timeout"),
        ("import threading; threading.Timer(99, print).start()", Limits(timeout=0.5), "timeout"),
        ("import atexit, time; atexit.register(time.sleep, 99)", Limits(timeout=0.5), "timeout"),
        ("x = bytearray(10**9)", Limits(memory="100MiB"), "memory"),
        ("open('f', 'w').write('x' * 10**7)", Limits(disk="1MiB"), "disk"),
        ("for i in range(99): pass", Limits(operations=9), "operations"),
    ],
)
@pytest.mark.parametrize("rollback", [True, False])
def test_a_script_that_is_stopped_has_no_exit_code(source, limits, kind, rollback):
    result = stepbox.run_script(f"print('so far')\n{source}", limits=limits, rollback=rollback)
    assert (result.exit_code, result.error.kind, result.stdout) == (None, kind, "so far\n")


def test_output_is_whole_unless_a_limit_is_given():
    source = "print('x' * 200_000)"
    assert len(stepbox.run_script(source, limits=Limits(timeout=20)).stdout) == 200_001
    assert "omitted" in stepbox.run_script(source, limits=Limits(output=10)).stdout


def test_a_stop_names_the_scripts_line():
    error = stepbox.run_script(
        "def f():\n    while 1: pass\nf()", limits=Limits(cpu_time=0.1)
    ).error
    assert error.line == 2
    assert 'main.py", line 3, in <module>\n    f()' in str(error)
    assert error.message.startswith("The script was stopped at line 2")


@pytest.mark.parametrize("end", ["", "import decimal", "import os; os._exit(0)", "exit('why')"])
def test_usage_is_measured_however_it_exits(end):
    source = "import time\nx = b'x' * (30 << 20)\nwhile time.process_time() < 0.05: pass\n"
    result = stepbox.run_script(f"{source}print(time.process_time())\n{end}")
    assert float(result.stdout) - 0.02 < result.usage.cpu_time < float(result.stdout) + 0.1
    assert result.usage.peak_memory > 30 << 20


@pytest.mark.parametrize(
    ("policy", "source"),
    [
        (Policy(imports=["math"]), "import math\nimport os"),
        (Policy(imports=["math"]), "name = input()\n__import__(name)"),
        (Policy(deny=["while"]), "x = 1\nwhile x: x = 0"),
    ],
)
def test_the_policy_holds(policy, source):
    result = stepbox.run_script(source, stdin="os", policy=policy)
    assert (result.exit_code, result.error.kind, result.error.line) == (1, "policy", 2)
    assert result.error.message in result.stderr


def test_a_child_exits_by_itself_and_only_the_scripts_own_files_are_listed():
    source = "import os\nif os.fork() == 0: exit(5)\nopen('out', 'w')\nexit(os.wait()[1] >> 8)"
    result = stepbox.run_script(source, policy=Policy(processes=True))
    assert (result.exit_code, [file.path for file in result.files]) == (5, ["out"])


def test_it_is_confined(tmp_path):
    (secret := tmp_path / "secret").write_text("s")
    assert stepbox.run_script(f"open({str(secret)!r})").error.type == NOT_READABLE


def test_it_has_the_sessions_tools_variables_and_live_output():
    heard = []
    result = stepbox.run_script(
        "print(size(text))", tools={"size": len}, variables={"text": "abc"}, on_output=heard.append
    )
    assert "".join(heard) == result.stdout == "3\n"


def test_bytes_are_read_as_a_file_is():
    assert stepbox.run_script("# coding: latin-1\r\nprint('é')".encode("latin-1")).stdout == "é\n"


def test_the_callers_folder_keeps_its_own_files_and_gains_only_the_scripts(tmp_path):
    stepbox.run_script("open('out', 'w')", workspace=tmp_path).raise_for_error()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    (own := tmp_path / "main.py").write_text("print('mine')")
    with pytest.raises(ValueError, match="would overwrite"):
        stepbox.run_script("print('other')", workspace=tmp_path)
    assert stepbox.run_script(own.read_text(), workspace=tmp_path).stdout == "mine\n"
    assert own.read_text() == "print('mine')"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"args": "-v"}, TypeError, "args must be a list"),
        ({"args": [1]}, TypeError, "expected str"),
        ({"args": ["a\0"]}, ValueError, "null character"),
        ({"files": ["a"]}, TypeError, "files must be a mapping"),
        ({"files": {"./main.py": ""}}, ValueError, "the script itself"),
        ({"files": {"../out": ""}}, ValueError, "workspace"),
        ({"timeout": 1}, TypeError, "stepbox.Limits"),
    ],
)
def test_a_wrong_argument_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        stepbox.run_script("", **options)


def test_an_open_session_is_afterwards_as_before_but_for_its_files(session):
    session.run("x = 1")
    source = "x += 1\nopen('out', 'w').write(str(x))"
    assert ProgramRunner(session).run(source, script=Script(), is_last=False).ok
    assert (session.workspace / "out").read_text() == "2"
    result = session.run("x, final_answer.__name__")
    assert (result.value, result.warnings) == ((1, "final_answer"), [])


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(("count", "kind"), [(1000, None), (1001, "output"), (10**12, "output")])
def test_the_output_limit_can_stop_a_script(make_session, stream, count, kind):
    source = f"import sys\nfor _ in range({count}): sys.{stream}.write('é')"
    session = make_session(limits=Limits(output=1000))
    result = GradingRunner(session).run(source, script=Script(), is_last=False)
    assert (result.error and result.error.kind) == kind
    assert kind or getattr(result, stream) == "é" * 1000


@pytest.mark.parametrize("run", [stepbox.run, stepbox.run_script])
@pytest.mark.parametrize("call", ["f(n - 1)", "(lambda: f(n - 1))()"])
@pytest.mark.slow
def test_a_very_deep_exception_is_reported_as_itself(run, call):
    source = (
        "import sys\nsys.setrecursionlimit(10**6)\n"
        f"def f(n):\n    return {call} if n else 1 / n\nf(DEPTH)"
    )
    # Before 3.11, each Python call takes room on the C stack.
    depth = 100_000 if sys.version_info >= (3, 11) else 5000
    error = run(source.replace("DEPTH", str(depth)), limits=Limits(cpu_time=10)).error
    assert (error.type, error.line) == ("ZeroDivisionError", 4)
