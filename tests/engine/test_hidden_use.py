"""Ways past a limit that the worker's own pages and the supervisor's clock do not show."""

import signal
import time
from pathlib import Path

import pytest

from processes import eventually, start_host, state_of
from stepbox import Limits

SMALL = Limits(memory="64MiB")

FILL = """
import os, socket
def full(end):
    os.set_blocking(end, False)
    try:
        while True:
            os.write(end, bytes(65536))
    except BlockingIOError:
        pass
def sockets():
    ends = [end.detach() for end in socket.socketpair()]
    for end in ends:
        full(end)
    return ends
"""

BUFFERS = {
    "sockets": "for _ in range(400): sockets()",
    "pipes": "for _ in range(1900): full(os.pipe()[1])",
    # The step makes the carrier: an older one would keep its load through the rollback.
    "sockets in transit": """
carrier, receiver = socket.socketpair()
for _ in range(40):
    ends = [end for _ in range(10) for end in sockets()]
    socket.send_fds(carrier, [b'x'], ends)
    for end in ends:
        os.close(end)
""",
}

MAPPING = """
import mmap
pages = mmap.mmap(-1, 2**37, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
pages.madvise(mmap.MADV_NOHUGEPAGE)
at = 0
"""


@pytest.mark.parametrize("code", BUFFERS.values(), ids=BUFFERS)
def test_buffers_count_as_memory(make_session, code):
    session = make_session(limits=SMALL)
    session.run(FILL).raise_for_error()
    result = session.run(code)
    assert (result.error.kind, result.state) == ("memory", "rolled_back")
    assert "pipes and sockets" in result.error.message
    assert session.run("len(sockets())").value == 2


def test_closed_buffers_count_no_more(make_session):
    session = make_session(limits=SMALL)
    session.run(FILL).raise_for_error()
    for _ in range(5):
        assert session.run("ends = [end for _ in range(80) for end in sockets()]").ok
        assert session.run("for end in ends: os.close(end)").ok
    assert session.run("len(b'x' * 35_000_000)").ok


def test_page_tables_count_as_memory(make_session):
    assert make_session(limits=SMALL).run(MAPPING + "sum(pages[::2**21])").error.kind == "memory"


def test_page_tables_count_when_each_step_is_too_short_to_be_sampled(make_session):
    session = make_session(limits=SMALL, rollback=False)
    session.run(MAPPING).raise_for_error()
    results = (session.run("pages[at : at + 2**29 : 2**21]; at += 2**29") for _ in range(128))
    assert next(result for result in results if not result.ok).error.kind == "memory"


def test_duckdb_sizes_itself_by_the_limit(make_session):
    pytest.importorskip("duckdb")
    code = "import duckdb\nduckdb.sql(\"select current_setting('memory_limit')\").fetchall()[0][0]"
    amount, unit = make_session(limits=Limits(memory="500MiB")).run(code).value.split()
    assert unit == "MiB" and 250 <= float(amount) <= 500


def test_the_worker_stops_with_its_host_and_that_time_is_not_the_steps():
    program = """
        session = stepbox.Session(limits=stepbox.Limits(timeout=2, total_timeout=2))
        print(session.run("import os, time; os.getpid()").value, session.workspace)
        code = "open('began', 'w')\\nwhile not os.path.exists('go'): time.sleep(0.001)"
        result = session.run(code)
        print(result.error, result.usage.wall_time < 2)
    """
    with start_host(program) as host:
        try:
            worker, workspace = host.stdout.readline().split()
            assert eventually(Path(workspace, "began").exists)
            host.send_signal(signal.SIGSTOP)
            assert eventually(lambda: state_of(worker) == "T")
            time.sleep(2.1)
            Path(workspace, "go").touch()
            host.send_signal(signal.SIGCONT)
            assert host.stdout.readline() == "None True\n"
        finally:
            host.kill()
