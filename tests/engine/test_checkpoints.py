"""Session.checkpoint and restore. tests/rollback/model tries them at random."""

import asyncio
import gc
import pickle
import threading
import time
import weakref

import pytest

import stepbox
from stepbox import Limits, Pause


def value_of(session, code):
    result = session.run(code)
    assert result.ok, result
    return result.value


def files_of(session):
    return {path: session.read_file(path) for path in session.list_files()}


@pytest.mark.parametrize("rollback", [True, False, "all"])
def test_any_checkpoint_comes_back_in_any_order_any_number_of_times(make_session, rollback):
    session = make_session(rollback=rollback)
    workspace, kept = session.workspace, [(session.checkpoint(), None, {})]
    for number in range(3):
        session.write_file(f"given/{number}", "host's")
        value_of(session, f"n = {number}\nopen('n', 'w').write(str(n))")
        kept.append((session.checkpoint(), number, files_of(session)))
    for index in (1, 3, 3, 0, 2, 1, 1):
        checkpoint, number, files = kept[index]
        assert session.restore(checkpoint) == []
        assert (files_of(session), session.workspace) == (files, workspace)
        assert value_of(session, "globals().get('n')") == number
        value_of(session, "n = 'spoiled'\nopen('n', 'w').write(n), open('new', 'w').close()")


def test_restores_in_a_row_need_no_step_between(session):
    value_of(session, "n = 1")
    first = session.checkpoint()
    value_of(session, "n = 2")
    second = session.checkpoint()
    for checkpoint in (first, second, first):
        session.restore(checkpoint)
    again = session.checkpoint()
    session.restore(second)
    session.restore(again)
    again.discard()
    assert session.get_variable("n") == 1


def test_a_stop_after_a_restore_goes_back_to_the_restored_state(session):
    value_of(session, "n = 1")
    checkpoint = session.checkpoint()
    value_of(session, "n = 2")
    session.restore(checkpoint)
    assert session.run("n = 3\nimport os; os._exit(1)").state == "rolled_back"
    assert value_of(session, "n") == 1


def test_a_session_without_rollback_gains_none(make_session):
    session = make_session(rollback=False)
    value_of(session, "n = 1")
    checkpoint = session.checkpoint()
    assert session.run("import os; os._exit(1)").state == "reset"
    session.restore(checkpoint)
    assert value_of(session, "n") == 1


def test_it_outlasts_a_reset_and_brings_back_the_hosts_tools_and_variables(make_session):
    session = make_session(tools={"old": lambda: 1}, variables={"given": 1})
    value_of(session, "def fail():\n    return 1 / 0")
    checkpoint = session.checkpoint()
    session.set_tools({"new": lambda: 2})
    session.set_variables({"given": 2})
    session.reset()
    session.restore(checkpoint)
    assert value_of(session, "old(), given, 'new' in dir()") == (1, 1, False)
    assert [frame.file for frame in session.run("fail()").error.frames] == ["<step 3>", "<step 1>"]
    session.reset()
    assert value_of(session, "old(), given") == (1, 1)


def test_a_host_object_is_kept_for_as_long_as_a_checkpoint_holds_it(make_session):
    class Counter:
        def one(self):
            return 1

    made = []

    def make():
        made.append(weakref.ref(counter := Counter()))
        return stepbox.expose(counter, ["one"])

    session = make_session(tools={"make": make})
    value_of(session, "counter = make()")
    checkpoint = session.checkpoint()
    value_of(session, "counter = None")
    session.restore(checkpoint)
    assert value_of(session, "n = counter.one()\ncounter = None\nn") == 1
    checkpoint.discard()
    assert made[0]() is None


def test_an_approved_call_is_not_made_again_after_a_restore(make_session):
    paid = []

    def pay(amount):
        if not stepbox.current_call().is_resumed:
            raise Pause
        paid.append(amount)
        return "paid"

    session = make_session(tools={"pay": pay})
    session.run("pay(300)")
    checkpoint, pending = session.checkpoint(), session.pending
    for _ in range(2):
        assert (session.resume().value, session.pending) == ("paid", None)
        session.restore(checkpoint)
        assert session.pending == pending
    assert paid == [300]


def test_a_threads_file_is_of_the_moment_of_the_checkpoint_until_the_next_step(session):
    write = "def write():\n    while log.write(b'.'): time.sleep(0.0001)\n"
    start = "log = open('log', 'wb', 0)\nthreading.Thread(target=write).start()"
    value_of(session, f"import threading, time\n{write}{start}")
    checkpoint = session.checkpoint()
    then = session.read_file("log")
    for _ in range(2):
        value_of(session, f"while log.tell() <= {len(then)}: time.sleep(0.001)")
        session.restore(checkpoint)
        time.sleep(0.02)
        assert session.read_file("log") == then


def test_a_database_that_was_closed_and_deleted_goes_on_with_its_transaction(session):
    value_of(
        session, "import os, sqlite3\ndb = sqlite3.connect('d')\ndb.execute('create table t(n)')"
    )
    value_of(session, "db.execute('insert into t values(1)')")
    checkpoint = session.checkpoint()
    for _ in range(2):
        value_of(session, "db.commit(); db.close(); os.remove('d')")
        assert session.restore(checkpoint) == []
    assert value_of(session, "db.commit()\n[*sqlite3.connect('d').execute('select * from t')]") == [
        (1,)
    ]


def test_what_cannot_come_back_is_returned_and_is_in_the_next_result_once(session):
    value_of(session, "import os\nos.mkfifo('pipe')\nfd = os.open('pipe', os.O_RDWR)")
    checkpoint = session.checkpoint()
    assert value_of(session, "os.write(fd, b'x'), os.read(fd, 1)") == (1, b"x")
    session.restore(checkpoint)
    (warning,) = session.restore(checkpoint)
    assert "the pipe with descriptor" in warning
    assert [session.run("pass").warnings for _ in range(2)] == [[warning], []]


def test_one_too_many_is_refused_until_one_is_discarded_or_collected(make_session):
    session = make_session(limits=Limits(checkpoints=2))
    first, second = session.checkpoint(), session.checkpoint()
    with pytest.raises(ValueError, match=r"Limits\.checkpoints"):
        session.checkpoint()
    first.discard()
    first.discard()
    first = session.checkpoint()
    del second
    gc.collect()
    assert session.restore(session.checkpoint()) == session.restore(first) == []


def test_a_checkpoint_that_is_not_the_sessions_is_refused_and_nothing_is_lost(session):
    value_of(session, "n = 1")
    discarded = session.checkpoint()
    discarded.discard()
    with pytest.raises(ValueError, match="has been discarded"):
        session.restore(discarded)
    with session.fork() as fork, pytest.raises(ValueError, match="another session"):
        session.restore(fork.checkpoint())
    with pytest.raises(TypeError, match=r"stepbox\.Checkpoint"):
        session.restore(1)
    with pytest.raises(TypeError, match=r"Session\.save"):
        pickle.dumps(discarded)
    assert value_of(session, "n") == 1
    checkpoint = session.checkpoint()
    session.close()
    with pytest.raises(ValueError, match="closed"):
        session.restore(checkpoint)
    checkpoint.discard()


def test_a_tool_may_discard_one_but_not_take_one(session):
    checkpoint = session.checkpoint()
    session.set_tools(
        {"discard": lambda: checkpoint.discard(), "take": lambda: session.checkpoint()}
    )
    assert session.run("discard()").ok
    assert "cannot use the session" in session.run("take()").error.message
    assert repr(checkpoint) == "<Checkpoint discarded>"


def test_closing_during_restores_ends_them(session):
    checkpoint = session.checkpoint()
    threading.Timer(0.05, session.close).start()
    with pytest.raises((ValueError, stepbox.StepError, stepbox.SandboxError)):
        while True:
            session.restore(checkpoint)
            session.run("pass")


def test_an_async_session_has_them():
    async def main():
        async with stepbox.AsyncSession(variables={"n": 1}) as session:
            checkpoint = await session.checkpoint()
            await session.run("n = 2")
            return await session.restore(checkpoint), await session.get_variable("n")

    assert asyncio.run(main()) == ([], 1)
