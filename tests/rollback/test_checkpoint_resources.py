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
from soak.census import proportional_memory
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
