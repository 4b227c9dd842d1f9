"""What the kernel holds behind descriptors goes back, as plain CPython shows it."""

import subprocess
import sys

import pytest

PRELUDE = """
import ctypes, fcntl, os, select, signal, socket, struct, time
libc = ctypes.CDLL(None)
def drain(fd):
    found = []
    while select.select([fd], [], [], 0)[0] and (not found or found[-1]):
        found.append(os.read(fd, 1 << 20))
    return found
def set_timer(fd, first, period=0):
    setting = struct.pack("4q", 0, period, *divmod(first, 10**9))
    assert libc.timerfd_settime(fd, 0, setting, None) == 0
"""

# name: (what sets it up, what a step that is undone does to it, an expression that looks at it)
CASES = {
    "a full pipe": (
        "r, w = os.pipe()\nos.write(w, bytes(range(256)) * 256)",
        "os.read(r, 9999); os.write(w, b'late')",
        "b''.join(drain(r)) == bytes(range(256)) * 256",
    ),
    "a pipe whose writer has closed": (
        "r, w = os.pipe()\nos.write(w, b'left'); os.close(w)",
        "os.read(r, 2)",
        "drain(r)",
    ),
    "a pipe that is closed later": (
        "r, w = os.pipe()",
        "os.write(w, b'late')",
        "os.close(w), drain(r)",
    ),
    "a dup of a pipe": (
        "r, w = os.pipe()\nalso = os.dup(r)\nos.set_blocking(r, False); os.write(w, b'ab')",
        "os.set_blocking(r, True); os.close(also)",
        "os.read(also, 1), drain(r), os.get_blocking(also), os.get_inheritable(also)",
    ),
    "a socket pair": (
        "a, b = socket.socketpair()\na.send(b'to b'); b.send(b'to a')",
        "a.recv(2); a.send(b'late'); b.shutdown(socket.SHUT_RDWR)",
        "drain(a.fileno()), drain(b.fileno()), a.send(b'x'), b.recv(9)",
    ),
    "a socket that is half shut": (
        "a, b = socket.socketpair()\na.send(b'last'); a.shutdown(socket.SHUT_WR)",
        "b.recv(9)",
        "drain(b.fileno()), b.send(b'back'), a.recv(9)",
    ),
    "a socket whose peer has closed": (
        "a, b = socket.socketpair()\na.send(b'last'); a.close()",
        "b.recv(9)",
        "drain(b.fileno())",
    ),
    "an eventfd": ("e = os.eventfd(7)", "os.eventfd_read(e)", "drain(e)"),
    "a semaphore": ("e = os.eventfd(3, os.EFD_SEMAPHORE)", "os.eventfd_write(e, 5)", "drain(e)"),
    "a timer that has expired": (
        "t = libc.timerfd_create(1, 0)\nset_timer(t, 1); time.sleep(0.01)",
        "os.read(t, 8)",
        "drain(t)",
    ),
    "a timer that has not": (
        "t = libc.timerfd_create(1, 0)\nset_timer(t, 999 * 10**9, 5)",
        "set_timer(t, 1); time.sleep(0.01)",
        "drain(t), libc.timerfd_gettime(t, s := (ctypes.c_long * 4)()), s[1], 900 < s[2] < 999",
    ),
    "a signalfd": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, [10])\n"
        "s = libc.signalfd(-1, struct.pack('16Q', 1 << 9, *[0] * 15), 0)",
        "libc.signalfd(s, bytes(128), 0)",
        "signal.raise_signal(10), drain(s)[0][:4]",
    ),
    "an epoll": (
        "p, one, two = select.epoll(), os.eventfd(1), os.eventfd(1)\np.register(one)",
        "p.unregister(one); p.register(two)",
        "p.poll(0) == [(one, select.EPOLLIN | select.EPOLLOUT)]",
    ),
    "an epoll whose one shot is spent": (
        "p, e = select.epoll(), os.eventfd(1)\np.register(e, 1 | select.EPOLLONESHOT); p.poll(0)",
        "p.modify(e, 1)",
        "p.poll(0), p.modify(e, 1), len(p.poll(0))",
    ),
    "a dup of an epoll, within another": (
        "outer, p, e = select.epoll(), select.epoll(), os.eventfd(1)\n"
        "also = select.epoll.fromfd(os.dup(p.fileno()))\nouter.register(p, select.EPOLLIN)",
        "p.register(e)",
        "len(outer.poll(0)), also.register(e), len(p.poll(0)), len(outer.poll(0))",
    ),
    "a descriptor after a gap": (
        "f = fcntl.fcntl(os.open('f', os.O_RDWR | os.O_CREAT), fcntl.F_DUPFD, 900)\n"
        "os.write(f, b'a')",
        "os.write(f, b'late'); fcntl.fcntl(f, fcntl.F_SETFL, os.O_APPEND)",
        "os.lseek(f, 0, 1), os.pread(f, 9, 0), fcntl.fcntl(f, fcntl.F_GETFL) & os.O_APPEND",
    ),
    "a lock that closing frees": (
        "f = open('f', 'w')\nfcntl.flock(f, fcntl.LOCK_EX)",
        "f.close()",
        "f.close(), fcntl.flock(open('f'), fcntl.LOCK_EX | fcntl.LOCK_NB)",
    ),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    program = "".join(f"{setup}\nprint(repr(({look})))\n" for setup, _, look in CASES.values())
    program = PRELUDE + program
    folder = tmp_path_factory.mktemp("plain")
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    return dict(zip(CASES, printed.splitlines(), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_it_is_as_if_the_step_had_not_run(session, roll_back, expected, name):
    setup, change, look = CASES[name]
    session.run(PRELUDE + setup).raise_for_error()
    checkpoint = session.checkpoint()
    assert roll_back(session, change).warnings == []
    for _ in range(2):
        result = session.run(f"repr(({look}))")
        assert (result.value, result.warnings) == (expected[name], []), result
        assert session.restore(checkpoint) == []


def test_descriptors_on_their_way_through_a_socket_pair_are_warned_of(session, roll_back):
    session.run("import socket\na, b = socket.socketpair()\nsocket.send_fds(a, [b'x'], [0])")
    (warning,) = roll_back(session).warnings
    assert "the socket with descriptor" in warning


def test_a_registration_that_no_number_names_is_warned_of(session, roll_back):
    session.run(
        "import os, select\np, (r, w) = select.epoll(), os.pipe()\n"
        "p.register(r)\nmoved = os.dup(r)\nos.close(r)"
    )
    (warning,) = roll_back(session).warnings
    assert "event loop's state" in warning
