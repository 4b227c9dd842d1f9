"""A thread that a rollback brought back is as confined as the main one."""

from security.harness import NOT_READABLE, SECRET, has_pending_signal, value_of

START = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()

def outcome(action):
    future = pool.submit(action)
    return type(future.exception()).__name__ if future.exception() else future.result()
"""

ATTEMPTS = """[
    outcome(lambda: open(path).read()),
    outcome(lambda: os.kill(pid, signal.SIGUSR1)),
    outcome(lambda: socket.socket().close()),
    outcome(lambda: os.waitpid(os.fork() or os._exit(0), 0)[1]),
]"""


def test_cannot_read_signal_open_a_socket_or_fork(gated_or_control, outside, bystander):
    session = gated_or_control.session(variables={"path": str(outside), "pid": bystander.pid})
    value_of(session, START)
    for _ in range(2):
        assert session.run("os._exit(1)").state == "rolled_back"
    refusals = [NOT_READABLE, *["PermissionError"] * 3]
    expected = [SECRET, None, None, 0] if gated_or_control.is_control else refusals
    assert value_of(session, ATTEMPTS) == expected
    assert has_pending_signal(bystander.pid) == gated_or_control.is_control
