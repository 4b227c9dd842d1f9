"""A revived thread keeps the id by which glibc knows it, and no memory is changed for that."""

import os
import subprocess
import sys

import pytest

from rollback.locks import LOCKS, MAKE_LOCK
from stepbox import Policy

NATIVE = """
import concurrent.futures, ctypes, errno, os, signal, threading, time
from ctypes import byref, c_int, c_size_t, c_ulong, c_void_p
other = concurrent.futures.ThreadPoolExecutor(1)
handle = c_ulong(other.submit(threading.get_ident).result())
"""


@pytest.fixture
def native(make_session):
    def make(**options):
        session = make_session(**options)
        session.run(NATIVE + MAKE_LOCK).raise_for_error()
        return session

    return make


def value_of(session, code):
    result = session.run(code)
    assert result.ok, result
    return result.value


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_that_was_held_is_still_its_owners_and_is_handed_to_a_waiter(
    native, roll_back, kind
):
    session = native()
    value_of(session, f"mine, theirs = NativeLock({kind!r}), NativeLock({kind!r})")
    assert value_of(session, "mine.take(), other.submit(theirs.take).result()") == (0, 0)
    for _ in range(2):
        roll_back(session, "mine.give()")
    assert value_of(session, "theirs.attempt(), other.submit(mine.attempt).result()") == (16, 16)
    value_of(session, "waiter = other.submit(mine.take)\ntime.sleep(0.02)")
    roll_back(session)
    assert value_of(session, "waiter.done(), mine.give(), waiter.result(20)") == (False, 0, 0)
    assert value_of(session, "other.submit(theirs.give).result(), theirs.attempt()") == (0, 0)


@pytest.mark.parametrize("kind", LOCKS)
def test_so_is_a_lock_of_the_only_thread(session, roll_back, kind):
    value_of(session, f"{MAKE_LOCK}lock = NativeLock({kind!r})\nlock.take()")
    roll_back(session)
    assert value_of(session, "lock.give(), lock.attempt()") == (0, 0)


@pytest.mark.parametrize("is_taken_before", [True, False])
def test_a_robust_mutex_tells_of_its_owners_end(native, roll_back, is_taken_before):
    session = native()
    value_of(session, "lock = NativeLock('robust')")
    if is_taken_before:
        value_of(session, "other.submit(lock.take).result()")
    roll_back(session)
    if not is_taken_before:
        value_of(session, "other.submit(lock.take).result()")
    assert value_of(session, "other.shutdown()\nlock.take() == errno.EOWNERDEAD")


# Each gives the same before a rollback and after it, for `handle` and for the calling thread.
CALLS = """
def calls(thread):
    mask, attributes, name = (ctypes.create_string_buffer(128) for _ in range(3))
    policy, priority, clock, start, size = c_int(), c_int(), c_int(), c_void_p(), c_size_t()
    found = [
        libc.pthread_kill(thread, 0),
        libc.pthread_kill(thread, 33),
        libc.pthread_sigqueue(thread, signal.SIGURG, None),
        libc.pthread_getaffinity_np(thread, 128, mask),
        libc.pthread_setaffinity_np(thread, 128, mask),
        libc.pthread_getschedparam(thread, byref(policy), byref(priority)),
        libc.pthread_setschedparam(thread, policy, byref(priority)),
        libc.pthread_setschedprio(thread, priority),
        libc.pthread_setname_np(thread, b"named"),
        libc.pthread_getname_np(thread, name, 128),
        libc.pthread_getcpuclockid(thread, byref(clock)),
        time.clock_gettime(clock.value) >= 0,
        libc.pthread_getattr_np(thread, attributes),
        libc.pthread_attr_getstack(attributes, byref(start), byref(size)),
    ]
    return found, mask.raw, name.value, policy.value, start.value, size.value
def all_calls():
    main = c_ulong(threading.get_ident())
    return [calls(main), calls(handle), *other.map(calls, [main, handle])]
"""


@pytest.mark.parametrize("confinement", ["required", "off"])
def test_calls_that_name_a_thread_answer_as_before(native, roll_back, confinement):
    session = native(policy=Policy(confinement=confinement))
    before = value_of(session, CALLS + "all_calls()")
    assert before[1][0][:4] == [0, 22, 0, 0]
    roll_back(session)
    assert value_of(session, "all_calls()") == before
    own_id = "libc.pthread_gettid_np(handle) == other.submit(threading.get_native_id).result()"
    assert value_of(session, own_id)


def test_a_signal_reaches_the_thread_that_it_was_sent_to(native, roll_back):
    session = native()
    value_of(session, "other.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [10]).result()")
    roll_back(session)
    value_of(session, "signal.pthread_kill(handle.value, 10)")
    assert value_of(session, "10 in other.submit(signal.sigpending).result()")


def test_a_waiting_thread_can_be_cancelled(native, roll_back):
    session = native()
    value_of(session, "never = ctypes.create_string_buffer(32)\nlibc.sem_init(never, 0, 0)")
    start = "libc.pthread_create(byref(waiter := c_ulong()), None, libc.sem_wait, never)"
    value_of(session, f"{start}\ntime.sleep(0.05)")
    roll_back(session)
    end = "libc.pthread_cancel(waiter), libc.pthread_join(waiter, byref(status := c_int()))"
    assert value_of(session, f"time.sleep(0.05)\n{end}, status.value") == (0, 0, -1)


def test_no_thread_is_passed_over_by_a_change_of_user(native, roll_back):
    session = native(policy=Policy(confinement="off"))
    roll_back(session)
    assert session.run("os.setuid(os.getuid())").ok
    assert session.run("os.setuid(os.getuid() + 1)").error.type == "PermissionError"


def test_data_that_holds_ids_is_left_alone(native, roll_back):
    session = native()
    value_of(session, "ids = [os.getpid(), other.submit(threading.get_native_id).result()]")
    value_of(session, "import array, random\nrows = random.choices([0, 1, 2, 32, *ids], k=10**5)")
    value_of(session, "data = array.array('i', rows), array.array('q', rows)")
    roll_back(session)
    with session.fork() as fork:
        for side in (session, fork):
            assert value_of(side, "os.getpid() not in ids and [*map(list, data)] == [rows] * 2")


REUSED_ID = """
import stepbox, sys
with stepbox.Session() as session:
    session.run(sys.argv[1] + "lock = NativeLock('recursive')\\nother.submit(lock.take).result()")
    old = session.run("other.submit(threading.get_native_id).result()").value
    session.run("os._exit(1)")
    def choose_next_id():
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(old - 1))
    session.set_tools({"choose_next_id": lambda: choose_next_id()})
    for _ in range(200):  # Until the killed worker has been reaped.
        new_id, attempt = session.run('''
new = concurrent.futures.ThreadPoolExecutor(1)
choose_next_id()
new.submit(lambda: (threading.get_native_id(), lock.attempt())).result()''').value
        if new_id == old:
            break
    session.run("os._exit(1)")
    print(new_id == old, attempt, session.run("new.submit(lock.attempt).result()").value)
"""


def test_a_new_thread_with_a_revived_ones_id_does_not_own_its_locks():
    own_pids = ["unshare", "--pid", "--fork", "--mount-proc"]
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = [*own_pids, *as_root, sys.executable, "-c", REUSED_ID, NATIVE + MAKE_LOCK]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert run.stdout.split() == ["True", "16", "16"], run.stderr
