"""What becomes of a session when a step has to be stopped."""

import os
import signal

import pytest

import stepbox
from cases import LONG_SLEEP, STUCK_IN_C
from processes import children_of, eventually, is_alive, state_of, worker_of
from rollback.unparkable import BLOCK_PARKING
from stepbox import Limits

SHORT = Limits(timeout=0.2)
START_THREAD = """
import threading
release = threading.Event()
thread = threading.Thread(target=release.wait)
thread.start()
"""


def test_a_rollback_restores_objects_that_cannot_be_copied(session):
    session.run("numbers = (n for n in range(9))\nnext(numbers)\nimport math\nalias = shared = []")
    session.run(f"list(numbers)\nmath.pi = 3\ndel shared\n{STUCK_IN_C}", limits=SHORT)
    assert session.run("next(numbers), math.pi > 3, alias is shared").value == (1, True, True)


def test_a_stop_in_the_first_step_keeps_the_hosts_variables_and_tools(make_session):
    session = make_session(variables={"given": [1]}, tools={"size": len})
    assert session.run(f"given.clear()\n{STUCK_IN_C}", limits=SHORT).state == "rolled_back"
    assert session.run("size(given)").value == 1


def test_a_rollback_keeps_what_the_host_set_since_the_last_step(session):
    session.run("own = 1")
    session.set_variables({"given": "ab"})
    session.set_tools({"size": len})
    session.run(STUCK_IN_C, limits=SHORT)
    assert session.run("own, size(given)").value == (1, 2)


@pytest.mark.parametrize("setup", ["", START_THREAD], ids=["alone", "with a thread"])
def test_a_rollback_restores_the_state_of_random(session, setup):
    session.run(f"import random\n{setup}")
    drawn = session.run(f"print(random.random())\n{STUCK_IN_C}", limits=SHORT).stdout
    assert session.run("print(random.random())").stdout == drawn


def test_new_sessions_get_new_seeds():
    pytest.importorskip("numpy")
    with stepbox.Pool(preload=["numpy.random"]) as pool:
        code = "import numpy, random\nrandom.random(), numpy.random.rand()"
        draws = [draw for result in pool.map([code] * 3) for draw in result.value]
    assert len(set(draws)) == 6


def test_a_rollback_restores_file_offsets_but_not_contents(session):
    (session.workspace / "data").write_text("abcdef")
    session.run("file = open('data', 'rb', buffering=0)\nfile.read(2)")
    session.run(f"file.read(); file.close(); open('new', 'w')\n{STUCK_IN_C}", limits=SHORT)
    assert session.run("file.read(2)").value == b"cd"
    assert (session.workspace / "new").exists()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("os._exit(7)", "status 7"),
        ("os._exit(0)", "status 0"),
    ],
)
def test_a_crash_is_named_and_rolled_back(session, code, words):
    session.run("import ctypes, os\nkept = [1]")
    result = session.run(f"kept.clear(); print('last words')\n{code}")
    assert (result.error.kind, result.error.line, result.state) == ("crash", 2, "rolled_back")
    assert words in result.error.message
    assert result.stdout == "last words\n"
    assert session.run("kept").value == [1]


def test_without_rollback_an_interrupt_unwinds_the_step_and_keeps_its_work(make_session):
    session = make_session(rollback=False)
    code = f"try:\n    done = 1\n    {LONG_SLEEP}\nexcept BaseException:\n    done = 0\n"
    result = session.run(code + "finally:\n    print('tidied')", limits=Limits(timeout=0.4))
    assert (result.state, result.error.line, result.stdout) == ("kept", 3, "tidied\n")
    assert "variables are kept" in str(result.error)
    assert session.run("done").value == 1


@pytest.mark.parametrize("code", [STUCK_IN_C, "import os; os._exit(1)"])
def test_without_rollback_a_kill_resets_to_the_hosts_variables_and_tools(make_session, code):
    session = make_session(rollback=False, variables={"given": [1]}, tools={"size": len})
    session.run("own = 1\ngiven.clear()")
    result = session.run(code, limits=SHORT)
    assert result.state == "reset"
    assert "are gone" in str(result.error)
    assert session.run("size(given), 'own' in globals()").value == (1, False)


def test_threads_survive_ordinary_steps_and_a_rollback(session):
    session.run(START_THREAD + "kept = [1]")
    session.run("1 / 0")
    result = session.run(f"kept.clear()\n{STUCK_IN_C}", limits=SHORT)
    assert (result.state, result.warnings) == ("rolled_back", [])
    assert session.run("kept, thread.is_alive()").value == ([1], True)


def test_a_rollback_works_while_a_thread_competes_for_the_gil(session):
    spin = "lambda: [None for _ in range(10**13) if not _]"
    session.run(f"import threading\nthreading.Thread(target={spin}).start()\nkept = 1")
    for _ in range(2):
        assert session.run(STUCK_IN_C, limits=SHORT).state == "rolled_back"
    assert session.run("kept").value == 1


def test_a_thread_that_could_not_start_does_not_count_as_alive(session):
    assert session.run(START_THREAD, limits=Limits(threads=1)).error.type == "RuntimeError"
    result = session.run(LONG_SLEEP, limits=SHORT)
    assert (result.state, result.warnings) == ("rolled_back", [])


def test_an_idle_session_is_frozen_and_its_threads_go_on_in_the_next_step(session):
    session.run(START_THREAD)
    worker = worker_of(session)
    assert eventually(lambda: state_of(worker) == "T")
    assert session.run("release.set()\nthread.join()\nos.getpid()").value == worker


def test_an_idle_worker_that_runs_is_killed_and_reported(session):
    spin = "def spin():\n    block_all_signals()\n    while threading: pass\n"
    session.run(f"{BLOCK_PARKING}{spin}threading.Thread(target=spin).start()\nblocked.wait()")
    session.run("kept = 1")
    worker = worker_of(session)
    assert eventually(lambda: state_of(worker) == "T")
    os.kill(worker, signal.SIGCONT)
    assert eventually(lambda: not is_alive(worker))
    result = session.run("kept")
    assert result.value == 1
    assert "ran between steps" in str(result)


def test_a_worker_killed_between_steps_is_restored_with_a_warning(session):
    worker = worker_of(session)
    session.get_variable("__name__")  # Waits for the checkpoint.
    os.kill(worker, signal.SIGKILL)
    assert eventually(lambda: not is_alive(worker))
    result = session.run("os.name")
    assert result.value == "posix"
    assert "no variable was lost" in str(result)


def test_variables_lost_between_steps_fail_the_next_step_once(make_session):
    session = make_session(rollback=False)
    worker = worker_of(session)
    os.kill(worker, signal.SIGKILL)
    assert eventually(lambda: not is_alive(worker))
    result = session.run("print('ran')")
    assert (result.error.kind, result.state, result.stdout) == ("crash", "reset", "")
    assert session.run("print('ran')").stdout == "ran\n"


def test_a_lost_standby_is_replaced_before_the_next_step(session):
    worker = worker_of(session)
    session.get_variable("__name__")
    (standby,) = children_of(worker)
    os.kill(standby, signal.SIGKILL)
    assert eventually(lambda: not is_alive(standby))
    assert session.run(STUCK_IN_C, limits=SHORT).state == "rolled_back"
    assert session.run("os.name").value == "posix"
