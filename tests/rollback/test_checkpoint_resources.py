"""What checkpoints hold on the machine, and what they cannot keep."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import stepbox
from processes import descendants_of, eventually, is_alive, parent_of, state_of, worker_of
from soak.census import descriptors, proportional_memory
from stepbox import Policy

MIB = 1 << 20


@pytest.fixture
def own_pool():
    with stepbox.Pool(spare=0) as pool:
        yield pool


def processes_beside(worker):
    """Of a pool that has this session alone. The keeper adopts those whose parent has gone."""
    keeper = worker
    while parent_of(keeper) != os.getpid():
        keeper = parent_of(keeper)
    return lambda: descendants_of(keeper)


def size_of_copies(session):
    pool_folder = session.workspace.parent
    files = (path for path in pool_folder.glob("*/*") if path.parent != session.workspace)
    return sum(path.stat().st_size for path in files)


def test_a_closed_session_that_is_still_referred_to_holds_no_descriptor(own_pool):
    kept = []

    def use_a_session():
        with own_pool.session(rollback="all") as session:
            session.run("log = open('log', 'w')")
            kept.extend([session, session.checkpoint()])
            assert session.run("import os; os._exit(1)").state == "rolled_back"
            with session.fork() as fork:
                kept.append(fork)

    use_a_session()
    before = descriptors()
    for _ in range(20):
        use_a_session()
    assert eventually(lambda: descriptors() <= before)


def test_what_no_step_changes_is_held_once_and_all_is_freed(own_pool):
    with own_pool.session() as session:
        processes = processes_beside(worker_of(session))
        session.run(
            f"import os\ndata = os.urandom({64 * MIB})\nopen('same', 'wb').write(data[:{MIB}])"
        )
        before, kept = len(processes()), []
        for number in range(8):
            session.run(f"open('edited', 'wb').write(bytes([{number}]) * {MIB})")
            kept.append(session.checkpoint())
        for checkpoint in kept[::3]:
            session.restore(checkpoint)
        session.run("pass")
        kept.append(session.checkpoint())
        assert sum(map(proportional_memory, processes())) < 128 * MIB
        assert size_of_copies(session) == 9 * MIB
        del checkpoint
        kept.clear()
        assert size_of_copies(session) == 2 * MIB
        assert eventually(lambda: len(processes()) <= 3 <= before)
        kept.append(session.checkpoint())
    assert eventually(lambda: len(processes()) == 1)  # The template.


def test_a_checkpoint_is_frozen_and_its_loss_costs_the_session_nothing(session):
    session.run("n = 1")
    worker = worker_of(session)
    checkpoint = session.checkpoint()
    session.run("n = 2")
    session.get_variable("n")
    kept = min(descendants_of(worker), key=lambda pid: (pid - worker) % (1 << 22))
    assert eventually(lambda: state_of(kept) == "T")
    os.kill(kept, signal.SIGKILL)
    assert eventually(lambda: not is_alive(kept))
    with pytest.raises(stepbox.StepError, match="its process has been killed") as failure:
        session.restore(checkpoint)
    assert failure.value.error.cause == "checkpoint_failed"
    assert session.run("n").value == 2


def test_a_connection_is_not_held_open_and_is_named(make_session):
    session = make_session(policy=Policy(network=True))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        session.run(f"import socket\nline = socket.create_connection(('127.0.0.1', {port}))")
        with server.accept()[0] as peer:
            peer.settimeout(20)
            checkpoint = session.checkpoint()
            session.run("line.send(b'x'); line.close()")
            assert (peer.recv(9), peer.recv(9)) == (b"x", b"")
    (warning,) = session.restore(checkpoint)
    assert f"127.0.0.1 port {port}" in warning
    assert session.run("line.recv(1)").value == b""


def test_children_are_ended_and_named_and_new_ones_can_start(make_session):
    session = make_session(policy=Policy(processes=True))
    child = session.run("import subprocess\n(old := subprocess.Popen(['sleep', '99'])).pid").value
    checkpoint = session.checkpoint()
    assert session.run("old.poll()").value is None
    for _ in range(2):
        assert f"sleep (pid {child})" in session.restore(checkpoint)[-1]
        assert not is_alive(child)
        assert session.run("old.poll(), subprocess.call(['true'])").value == (-9, 0)


def test_an_open_file_outside_the_workspace_is_named_and_not_written_over(make_session, tmp_path):
    session = make_session(policy=Policy(write=[tmp_path]))
    session.run(f"log = open({str(tmp_path / 'log')!r}, 'wb', 0)")
    checkpoint = session.checkpoint()
    session.run("log.write(b'since')")
    assert "Not restored (outside the workspace)" in session.restore(checkpoint)[0]
    assert session.run("log.write(b'stale')").error.type == "OSError"
    assert (tmp_path / "log").read_bytes() == b"since"


def test_the_tree_search_finds_the_edits_that_pass():
    example = Path(__file__).parents[2] / "examples" / "tree_search.py"
    printed = subprocess.check_output([sys.executable, example], text=True, timeout=100)
    assert "4 of 4 tests pass" in printed
    assert "ordered = sorted(values)" in printed.rpartition("tests pass")[2]


MAPPING_CHILD = (
    """
import subprocess, sys
open('m', 'w').write('0')
child = subprocess.Popen([sys.executable, '-uc', """
    + repr("""
import mmap, sys
with open('m', 'r+b') as file:
    mapped = mmap.mmap(file.fileno(), 0)
while byte := sys.stdin.buffer.read(1):
    mapped[:] = byte
    print(end='.')
""")
    + """], stdin=-1, stdout=-1, bufsize=0)
write = lambda byte: (child.stdin.write(byte), child.stdout.read(1))
"""
)


def test_what_a_child_writes_through_a_mapping_is_followed(make_session, roll_back):
    session = make_session(policy=Policy(processes=True), rollback="all")
    session.run(MAPPING_CHILD).raise_for_error()
    kept = {}
    for byte in (b"A", b"B"):
        session.run(f"write({byte})").raise_for_error()
        kept[byte] = session.checkpoint()
    session.run("write(b'C')")
    roll_back(session, "write(b'D')")
    assert session.read_file("m") == b"C"
    for byte in (b"B", b"A"):
        session.restore(kept[byte])
        assert session.read_file("m") == byte


def test_a_restore_is_refused_while_a_fork_writes_to_a_file_that_it_would_change(session):
    session.run("import sqlite3\nsqlite3.connect('d').executescript('create table t(n)').close()")
    checkpoint = session.checkpoint()
    with session.fork() as fork:
        fork.run("db = sqlite3.connect('d')")
        assert session.restore(checkpoint) == []
        fork.run("db.execute('insert into t values(1)')")
        with pytest.raises(stepbox.StepError, match="has 'd' open for writing"):
            session.restore(checkpoint)
        assert fork.run("db.commit()").ok
    assert session.restore(checkpoint) == []
    assert session.run("[*sqlite3.connect('d').execute('select * from t')]").value == []


def test_a_file_that_was_moved_out_is_not_written_over(session, tmp_path):
    session.run("report = open('report', 'wb', 0)\nreport.write(b'draft')")
    checkpoint = session.checkpoint()
    session.run("report.write(b' final'); report.close()")
    (session.workspace / "report").rename(tmp_path / "report")
    session.restore(checkpoint)
    session.run("report.write(b' again')")
    assert session.read_file("report") == b"draft again"
    assert (tmp_path / "report").read_bytes() == b"draft final"


def test_a_write_through_a_link_from_outside_is_followed(session, tmp_path):
    (outside := tmp_path / "outside").write_text("one")
    os.link(outside, session.workspace / "inside")
    first = session.checkpoint()
    outside.write_text("second")
    second = session.checkpoint()
    outside.write_text("the third")
    for checkpoint, text in ((second, b"second"), (first, b"one")):
        session.restore(checkpoint)
        assert session.read_file("inside") == text


def test_the_code_cannot_wait_with_a_pipe_locked(session):
    """The host looks at the pipes that the code holds, and would wait too."""
    session.run("import os, socket\nnear, far = socket.socketpair()\nnear.send(b'x')")
    for offset in (None, 0):
        assert session.run(f"os.sendfile(1, far.fileno(), {offset}, 1)").error.type == "OSError"
    copy = "import shutil\nopen('a', 'w').write('x')\nopen(shutil.copy('a', 'b')).read()"
    assert session.run(copy).value == "x"
