"""What a fork does not copy by itself: some mappings, timers, file locks and sockets."""

import fcntl
import socket

import pytest

from stepbox import Limits, Policy


def test_shared_anonymous_memory_is_rolled_back_and_a_fork_has_its_own(session, roll_back):
    session.run("import mmap\nused, unused = mmap.mmap(-1, 3), mmap.mmap(-1, 3)\nused[:] = b'old'")
    for _ in range(2):
        assert roll_back(session, "used[:] = unused[:] = b'NEW'").warnings == []
        assert session.run("used[:], unused[:]").value == (b"old", bytes(3))
    with session.fork() as child:
        assert child.run("used[:] = b'kid'").ok
        assert session.run("used[:]").value == b"old"


def test_shared_memory_over_the_budget_is_named(session, roll_back):
    session.run("import mmap\nlarge = mmap.mmap(-1, 260 << 20)\nlarge[::4096] = b'x' * (65 << 10)")
    (warning,) = roll_back(session).warnings
    assert "keeps what the stopped step wrote" in warning


MARK = "import mmap\npage = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)\npage.madvise({})\n"
MADV_DONTFORK, MADV_WIPEONFORK = 10, 18


@pytest.mark.parametrize("advice", [MADV_DONTFORK, MADV_WIPEONFORK])
@pytest.mark.parametrize("data", [b"old", b"\1\0\0"])
def test_memory_that_is_kept_from_forks_is_in_the_checkpoint(session, roll_back, advice, data):
    assert session.run(MARK.format(advice) + f"page[:3] = {data}").ok
    roll_back(session, "page[:3] = b'NEW'")
    assert session.run("page[:3]").value == data


@pytest.mark.parametrize("state", [b"\1", b"a key stream"])
def test_a_native_generator_that_watches_for_forks_sees_the_rollback(session, roll_back, state):
    session.run(
        f"{MARK.format(0)}import ctypes\npage.write({state})\n"
        "address = ctypes.byref(ctypes.c_char.from_buffer(page))\n"
        f"assert ctypes.CDLL(None).madvise(address, mmap.PAGESIZE, {MADV_WIPEONFORK}) == 0"
    ).raise_for_error()
    roll_back(session)
    assert session.run("any(page[:])").value is False


def test_timers_are_put_back(session, roll_back):
    session.run("from signal import *\nalarm(1000)\nsetitimer(ITIMER_REAL, 1000, 5)")
    roll_back(session, "alarm(0); setitimer(ITIMER_VIRTUAL, 1000)")
    (left, interval), unset = session.run("getitimer(ITIMER_REAL), getitimer(ITIMER_VIRTUAL)").value
    assert (900 < left < 1000, interval, unset) == (True, 5, (0, 0))


def test_an_alarm_that_ended_a_step_does_not_end_the_next(session):
    session.run("import signal, time\nsignal.setitimer(signal.ITIMER_REAL, 0.5, 0.01)")
    assert "SIGALRM" in session.run("time.sleep(20)").error.message
    assert session.run("signal.getitimer(signal.ITIMER_REAL)").value == (0, 0)


def is_locked(path, lock, *extent):
    with path.open("r+b") as file:
        try:
            lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB, *extent)
        except OSError:
            return True
    return False


OPEN_TWO = "from fcntl import *\nheld, free = open('held', 'w+'), open('free', 'w+')\n"


@pytest.mark.parametrize("mode", ["LOCK_EX", "LOCK_SH"])
@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_file_locks_are_as_before_the_step(session, roll_back, lock, mode):
    name = lock.__name__
    session.run(f"{OPEN_TWO}{name}(held, {mode})")
    for code in ("pass", f"{name}(held, LOCK_UN); {name}(free, LOCK_EX)"):
        roll_back(session, code)
        assert session.run("pass").ok
        found = [is_locked(session.workspace / file, lock) for file in ("held", "free")]
        assert found == [True, False]


def test_each_locked_range_comes_back(session, roll_back):
    session.run(OPEN_TWO + "for start in (20, 0, 40): lockf(held, LOCK_EX, 10, start)")
    roll_back(session)
    assert session.run("pass").ok
    path = session.workspace / "held"
    found = [is_locked(path, fcntl.lockf, 10, start) for start in range(0, 60, 10)]
    assert found == [True, False] * 3


def test_a_socket_is_named_and_shut_only_if_the_step_used_it(make_session, roll_back):
    session = make_session(policy=Policy(network=True), limits=Limits(timeout=20))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        session.run(f"import socket\nline = socket.create_connection(('127.0.0.1', {port}))")
        with server.accept()[0] as peer:
            peer.sendall(b"abcd")
            (warning,) = roll_back(session).warnings
            assert f"the socket to 127.0.0.1 port {port}" in warning
            assert session.run("line.recv(1)").value == b"a"
            roll_back(session, "line.recv(1)")
            assert session.run("line.recv(1)").value == b""


def test_a_named_pipe_is_named(session, roll_back):
    reader = session.run("import os\nos.mkfifo('pipe')\nos.open('pipe', os.O_RDWR)").value
    (warning,) = roll_back(session).warnings
    assert f"the pipe with descriptor {reader}" in warning


def test_a_lock_that_another_process_has_taken_meanwhile_is_named(make_session, roll_back):
    def take_lock():
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)

    session = make_session(tools={"take_lock": take_lock})
    session.run(f"{OPEN_TWO}flock(held, LOCK_EX)")
    with (session.workspace / "held").open() as other:
        roll_back(session, "flock(held, LOCK_UN); take_lock()")
        assert "could not be taken again" in str(session.run("pass"))


def test_another_processs_shared_lock_is_not_taken_for_the_sessions(session, roll_back):
    session.run(OPEN_TWO)
    with (session.workspace / "free").open() as other:
        fcntl.flock(other, fcntl.LOCK_SH)
        session.run("pass")
        roll_back(session)
        session.run("pass")
    assert not is_locked(session.workspace / "free", fcntl.flock)


def test_a_standby_that_dies_as_it_is_made_is_reported_as_dead_and_not_as_late(session):
    session.run("import resource\nsoft, hard = resource.getrlimit(resource.RLIMIT_AS)")
    session.run("resource.setrlimit(resource.RLIMIT_AS, (1, hard))")  # The standby needs a mapping.
    result = session.run("resource.setrlimit(resource.RLIMIT_AS, (soft, hard))")
    assert result.ok
    assert "the copy died as it was made" in str(result)
    assert session.run("import os; os._exit(1)").state == "rolled_back"
