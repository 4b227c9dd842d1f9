"""A checkpoint keeps every thread."""

import os
import signal
import threading
import time

import pytest

import stepbox
from cases import LONG_SLEEP
from processes import children_of, count_threads, eventually, worker_of
from rollback.unparkable import BLOCK_PARKING, NATIVE_THREAD
from stepbox import Limits, Policy

ECHO = """
import queue, threading
questions, answers = queue.Queue(), queue.Queue()
def count():
    total = 0
    while True:
        total += questions.get()
        answers.put(total)
def ask(amount):
    questions.put(amount)
    return answers.get(timeout=20)
thread = threading.Thread(target=count)
thread.start()
"""


def value_of(session, code):
    result = session.run(code)
    assert result.ok, result
    return result.value


@pytest.mark.parametrize("confinement", ["required", "off"])
def test_a_thread_goes_on_from_where_it_was(make_session, roll_back, confinement):
    session = make_session(policy=Policy(confinement=confinement))
    value_of(session, ECHO)
    for total in range(1, 4):
        assert roll_back(session, "ask(100)").warnings == []
        assert value_of(session, "ask(1)") == total


def test_a_step_that_waits_is_rolled_back_although_there_are_threads(session):
    value_of(session, ECHO)
    result = session.run(f"ask(100)\n{LONG_SLEEP}", limits=Limits(timeout=0.2))
    assert (result.state, result.warnings) == ("rolled_back", [])
    assert "Threads from earlier steps go on" in str(result)
    assert value_of(session, "ask(1)") == 1


def test_a_thread_that_the_step_ended_is_back_and_one_that_it_started_is_gone(session, roll_back):
    value_of(session, "import threading\ngo = threading.Event()")
    value_of(session, "old = threading.Thread(target=go.wait, name='old')\nold.start()")
    roll_back(session, "go.set(); old.join(); threading.Timer(99, print).start()")
    assert value_of(session, "[t.name for t in threading.enumerate()]") == ["MainThread", "old"]
    assert value_of(session, "go.set(); old.join(20); old.is_alive()") is False


def test_a_thread_knows_its_new_id(session, roll_back):
    value_of(session, "from concurrent.futures import *\nimport signal, threading")
    value_of(
        session, "pool = ThreadPoolExecutor(1)\nthread = pool.submit(threading.current_thread)"
    )
    roll_back(session)
    listed, real = value_of(
        session, "thread.result().native_id, pool.submit(threading.get_native_id).result()"
    )
    assert listed == real
    value_of(session, "signal.pthread_kill(thread.result().ident, 0)")


def test_an_event_loop_on_a_thread_keeps_running(session, roll_back):
    value_of(
        session,
        "import asyncio, threading\nloop = asyncio.new_event_loop()\n"
        "threading.Thread(target=loop.run_forever).start()\n"
        "ask = lambda: asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, 42), loop).result(20)\n"
        "ask()",
    )
    for _ in range(2):
        assert roll_back(session, "ask()").warnings == []
        assert value_of(session, "ask()") == 42


def test_a_file_that_a_thread_was_writing_can_be_used(session, roll_back):
    value_of(
        session,
        "import threading\nfile, going = open('log', 'w'), True\n"
        "def write():\n    while going: file.write('x' * 9000); file.seek(0)\n"
        "thread = threading.Thread(target=write)\nthread.start()",
    )
    for _ in range(3):
        roll_back(session)
    value_of(session, "going = False\nthread.join()\nfile.write('y')\nfile.close()")


def test_a_thread_that_waits_for_a_tool_is_told_that_the_call_was_lost(make_session, roll_back):
    entered, release = threading.Event(), threading.Event()

    def slow():
        entered.set()
        release.wait(30)

    session = make_session(tools={"slow": slow, "entered": entered.is_set, "size": len})
    try:
        value_of(session, "import concurrent.futures as c\npool = c.ThreadPoolExecutor(1)")
        value_of(session, "call = pool.submit(slow)\nwhile not entered(): pass")
        roll_back(session)
        assert "call was lost" in value_of(session, "str(call.exception(20))")
        assert value_of(session, "pool.submit(size, 'ab').result(20), size('abc')") == (2, 3)
    finally:
        release.set()


def test_threads_from_a_step_with_a_higher_limit_all_come_back(make_session, roll_back):
    session = make_session(limits=Limits(threads=2))
    code = "import threading\nfor _ in range(80): threading.Timer(999, print).start()"
    assert session.run(code, limits=Limits(threads=100)).ok
    for _ in range(2):
        roll_back(session)
        assert count_threads(worker_of(session)) == 81
    assert session.run("threading.Timer(999, print).start()").error.type == "RuntimeError"


def test_a_fork_has_its_own_copy_of_each_thread(session):
    value_of(session, ECHO + "import asyncio\nawait asyncio.sleep(0)\nask(1)")
    value_of(session, "threading.Timer(999, print).start()")
    with session.fork() as child:
        assert [value_of(side, "ask(1)") for side in (child, session, child)] == [2, 2, 3]


def test_a_fork_has_its_own_event_loop_and_pipes(session):
    value_of(
        session,
        "import asyncio, os, threading\n"
        "loop, (reader, writer) = asyncio.new_event_loop(), os.pipe()\n"
        "heard, arrived = [], threading.Semaphore(0)\n"
        "loop.add_reader(reader, lambda: (heard.append(os.read(reader, 1)), arrived.release()))\n"
        "threading.Thread(target=loop.run_forever).start()",
    )
    with session.fork() as child:
        for side, byte in ((child, b"c"), (session, b"p"), (child, b"d")):
            assert value_of(side, f"os.write(writer, {byte})\narrived.acquire(timeout=20)")
        assert [value_of(side, "heard") for side in (child, session)] == [[b"c", b"d"], [b"p"]]


def test_a_fork_is_refused_where_threads_would_take_each_others_wake_ups(session):
    wait = "os.mkfifo('pipe')\nwait = lambda: os.read(os.open('pipe', os.O_RDWR), 1)"
    start = "threading.Thread(target=wait).start()\ntime.sleep(0.1)"
    value_of(session, f"import os, threading, time\n{wait}\n{start}")
    with pytest.raises(stepbox.StepError, match="wake-ups"):
        session.fork()
    assert value_of(session, "threading.active_count()") == 2


def test_a_python_thread_that_cannot_be_parked_is_reported_lost(session, time_out):
    start = "threading.Thread(target=lambda: (block_all_signals(), time.sleep(999)))"
    value_of(session, f"{BLOCK_PARKING}thread = {start}\nthread.start()\nblocked.wait()")
    with pytest.raises(stepbox.StepError, match="threads could not be saved"):
        session.fork()
    assert session.run(LONG_SLEEP, limits=Limits(timeout=0.2)).state == "kept"
    result = time_out(session)
    assert result.state == "rolled_back"
    assert "threads did not survive" in str(result)
    assert value_of(session, "thread.join()\nthread.is_alive()") is False


def test_a_native_thread_that_cannot_be_parked_means_no_checkpoint(session, time_out):
    value_of(session, NATIVE_THREAD)
    assert "could not be saved), so it could not be rolled back" in str(session.run("1"))
    with pytest.raises(stepbox.StepError, match="no copy"):
        session.fork()
    assert time_out(session).state == "reset"


def test_threads_stand_still_from_the_checkpoint_to_the_next_step(session):
    code = "import os, threading\nfile = os.open('log', os.O_WRONLY | os.O_CREAT)\n"
    code += "def write():\n    while os.write(file, b'x'): pass\n"
    worker = worker_of(session)
    session.get_variable("__name__")
    (before,) = children_of(worker)
    value_of(session, code + "threading.Thread(target=write).start()")
    assert eventually(lambda: before not in children_of(worker))
    size = (session.workspace / "log").stat().st_size
    os.kill(worker, signal.SIGCONT)  # As it gets when its host is continued.
    time.sleep(0.05)
    assert (session.workspace / "log").stat().st_size == size
