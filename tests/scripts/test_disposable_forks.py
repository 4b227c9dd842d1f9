"""A clean process and a clean workspace for each run of one program."""

import pytest

import stepbox
from cases import STUCK_IN_C
from stepbox import Limits
from stepbox._engine.messages import Script
from stepbox._host.options import input_bytes
from stepbox._host.runner import GradingRunner, ProgramRunner

LITTERS = """
import builtins, os, sys
print(input(), sorted(os.listdir()), open('given').read(), hasattr(builtins, 'left'))
builtins.left = 1
os.makedirs('made/deep')
open('given', 'a').write('more')
os.remove(__file__)
"""


def compile_script(session, source):
    return ProgramRunner(session).run(source, script=Script(compile_only=True), is_last=False)


def fork_for_a_case(session):
    return GradingRunner(session).fork().session


def run_case(session, source, stdin=None, **options):
    with ProgramRunner(fork_for_a_case(session)) as case:
        return case.run(source, script=Script(), stdin=input_bytes(stdin), is_last=False, **options)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    ("end", "exit_code"),
    [
        ("", 0),
        ("os.abort()", -6),
        ("import ctypes; ctypes.CDLL(None)._exit(4)", 4),
        (STUCK_IN_C, None),
    ],
)
def test_each_run_starts_clean_however_the_last_one_ended(session, is_compiled, end, exit_code):
    session.write_file("given", "text")
    if is_compiled:
        compile_script(session, LITTERS + end).raise_for_error()
    for number in "123":
        result = run_case(session, LITTERS + end, stdin=number, limits=Limits(cpu_time=0.1))
        assert result.stdout == f"{number} ['given', 'main.py'] text False\n"
        assert (result.exit_code, result.warnings) == (exit_code, [])


def test_a_thread_that_writes_until_the_kill_leaves_nothing(session):
    source = """
import itertools, os, threading
print(os.listdir())
def litter():
    for n in itertools.count(): os.mkdir(str(n))
threading.Thread(target=litter).start()
while not os.path.exists('9'): pass
os._exit(0)
"""
    assert {run_case(session, source).stdout for _ in range(10)} == {"['main.py']\n"}


def test_a_child_that_writes_until_the_kill_leaves_nothing(make_session):
    session = make_session(policy=stepbox.Policy(processes=True))
    source = """
import itertools, os
print(os.listdir(), input())
if os.fork() == 0:
    for n in itertools.count(): os.mkdir(str(n))
while not os.path.exists('9'): pass
"""
    outputs = {run_case(session, source, stdin="a").stdout for _ in range(10)}
    assert outputs == {"['main.py'] a\n"}


def test_the_source_is_compiled_once(session):
    session.run(
        "import sys\nsys.addaudithook(lambda event, _: event == 'compile' and print(event))"
    )
    assert compile_script(session, "print('ran')").stdout == "compile\n"
    assert run_case(session, "print('ran')").stdout == "ran\n"
    assert run_case(session, "print('other')").stdout == "compile\nother\n"
    assert session.read_file("main.py") == b"print('ran')"


def test_compiling_finds_a_syntax_error_and_leaves_a_warning_to_each_run(session):
    error = compile_script(session, "x = 1\nreturn").error
    assert (error.kind, error.line) == ("syntax", 2)
    assert compile_script(session, "x = 1\nx is 1").stderr == ""
    for _ in range(2):
        assert "SyntaxWarning" in run_case(session, "x = 1\nx is 1").stderr


def test_steps_in_such_a_fork_share_its_state_and_no_other(session):
    session.run("calls = []")
    for _ in range(2):
        with fork_for_a_case(session) as case:
            case.run("calls.append(1)")
            assert case.run("calls").value == [1]
            with pytest.raises(stepbox.StepError, match="still open"):
                fork_for_a_case(session)
