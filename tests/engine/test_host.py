"""Whatever happens to the host, limits hold and nothing is left behind."""

import contextvars
import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from cases import STUCK_IN_C
from processes import descendants_of, eventually, is_alive, run_host, start_host
from stepbox import Limits


def test_a_limit_fires_while_another_thread_holds_the_gil(make_session):
    def hold_gil():
        ctypes.PyDLL(None).sleep(2)

    holder = threading.Thread(target=hold_gil)
    session = make_session(on_output=lambda text: holder.start())
    code = "import time\nlog = open('log', 'wb', 0)\nprint(end='.')\nwhile log.write(b'.'):\n"
    result = session.run(code + "    time.sleep(0.01)", limits=Limits(timeout=0.3))
    returned = time.time()
    holder.join()
    assert result.error.kind == "timeout"
    assert (session.workspace / "log").stat().st_mtime < returned - 0.7


def test_a_session_outlives_the_thread_that_made_it():
    program = f"""
        import threading
        made = []
        thread = threading.Thread(target=lambda: made.append(stepbox.Session()))
        thread.start()
        thread.join()
        time.sleep(0.1)
        made[0].run("x = 1")
        print(made[0].run({STUCK_IN_C!r}, limits=stepbox.Limits(timeout=0.05)).state)
        print(made[0].run("x").value)
    """
    assert run_host(program) == ["rolled_back", "1"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
def test_a_killed_host_leaves_no_process_and_no_folder(number):
    program = f"""
        idle, busy = stepbox.Session(), stepbox.Session(on_output=print)
        for session in idle, busy:
            session.run("open('file', 'w').close()")
        branch = idle.fork()
        busy.run("import os; print(os.getcwd()); {STUCK_IN_C}")
    """
    with start_host(program) as host:
        workspace = Path(host.stdout.readline().strip())
        family = descendants_of(host.pid)
        host.send_signal(number)
    assert len(family) >= 7
    assert workspace.is_absolute()
    assert eventually(lambda: not any(map(is_alive, family)) and not workspace.parent.exists())


def test_a_host_that_forgets_to_close_exits_quietly_and_leaves_no_folder():
    program = """
        import threading
        session = stepbox.Pool().session()
        step = "import time; time.sleep(20)"
        threading.Thread(target=session.run, args=[step], daemon=True).start()
        time.sleep(0.1)
        print(session.workspace)
    """
    (workspace,) = run_host(program)
    assert eventually(lambda: not os.path.exists(workspace))


@pytest.mark.parametrize("code", [f"print(end='.'); {STUCK_IN_C}", "wait()"], ids=["code", "tool"])
def test_ctrl_c_cancels_the_step_and_then_propagates(code):
    program = f"""
        import threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def press_soon(text=""):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        session = stepbox.Session(
            on_output=press_soon, tools={{"wait": lambda: press_soon() or time.sleep(30)}}
        )
        session.run("kept = [1]")
        try:
            session.run("kept.clear(); " + {code!r})
        except KeyboardInterrupt:
            print(session.run("kept").value)
    """
    assert run_host(program) == ["[1]"]


def test_a_forked_host_cannot_use_or_harm_what_it_inherited():
    program = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        pool = stepbox.Pool()
        session = stepbox.Session(variables={"x": 1})
        if os.fork() == 0:
            for use in pool.session, session.cancel, session.reset, lambda: session.run("x"):
                try:
                    use()
                except stepbox.SandboxError:
                    print("refused")
            session.close()
            pool.close()
            print(stepbox.run("2").value)
            sys.exit()
        print(os.wait()[1], session.run("x").value, session.workspace.exists())
        print(pool.session().run("3").value)
    """
    assert run_host(program) == [*["refused"] * 4, "2", "0 1 True", "3"]


def test_the_hosts_signal_handlers_are_left_alone():
    program = """
        def caught():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            return int(status["SigCgt"], 16) & 0x7FFFFFFF  # The C library takes 32 and 33.
        before = caught()
        stepbox.run("import time; time.sleep(9)", limits=stepbox.Limits(timeout=0.05))
        print(caught() == before)
    """
    assert run_host(program) == ["True"]


@pytest.mark.parametrize(
    "setup",
    [
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
        "os.close(0)",
        "import tempfile; os.chdir(gone := tempfile.mkdtemp()); os.rmdir(gone)",
    ],
)
def test_an_unusual_host_is_served_like_any_other(setup):
    program = f"""
        sys.path.remove("")
        {setup}
        session = stepbox.Session()
        session.run("import os")
        print(session.run("os._exit(5)").error.message[-9:])
        print(session.run({STUCK_IN_C!r}, limits=stepbox.Limits(timeout=0.3)).error.line)
    """
    assert run_host(program) == ["status 5.", "1"]


FORK_DURING_AN_IMPORT = """
import threading, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.

class Stall:
    def find_spec(self, name, *_):
        if name == "stepbox._values.plain":
            sys.meta_path.remove(self)
            spec = __import__("importlib.util").util.find_spec(name)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (began.set(), forked.wait(), load(module))
            return spec

began, forked = threading.Event(), threading.Event()
result = stepbox.run("6 * 7")
sys.meta_path.insert(0, Stall())
threading.Thread(target=result.to_dict).start()
began.wait()
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(result.to_dict()["value"])
forked.set()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_host_may_fork_while_another_thread_imports_a_part_of_stepbox():
    assert run_host(FORK_DURING_AN_IMPORT) == ["42"]


def test_ctrl_c_at_any_line_of_the_session_leaves_it_usable(session):
    def run_interrupted(countdown):
        def trace(frame, event, argument):
            nonlocal countdown
            if not frame.f_code.co_filename.endswith(
                ("_host/session.py", "_host/steps.py", "_host/turns.py", "_host/driver.py")
            ):
                return None
            # A signal is handled on entering a function, among other places.
            countdown -= event == "call" or frame.f_code.co_name in ("__enter__", "__exit__")
            if countdown == 0:
                raise KeyboardInterrupt
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            session.run("1")
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(earlier)
        return False

    countdown = 1
    while contextvars.copy_context().run(run_interrupted, countdown):
        assert not session._turns._lock.locked()
        assert session.run("2").value == 2
        countdown += 1
    assert countdown > 10
