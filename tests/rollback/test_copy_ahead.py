"""Copy-on-write is paid in the pause. bench/ has the times; these count pages."""

import time
from pathlib import Path

import pytest

from processes import eventually, state_of, worker_of

SIZE = 48 << 20


def private_bytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Private_Dirty"))


@pytest.fixture
def private_after(session):
    """The bytes that the worker does not share with its standby, in the pause after a step."""
    worker = worker_of(session)

    def run(code):
        assert session.run(code).ok
        assert eventually(lambda: state_of(worker) == "T")
        return private_bytes(worker)

    return run


def test_what_steps_write_is_copied_ahead_until_they_leave_it_alone(session, private_after):
    # The time for it is bounded, so on a crowded machine one pause may not be enough.
    session.run(f"import mmap\ndata = mmap.mmap(-1, {SIZE}, mmap.MAP_PRIVATE)")
    write = "for at in range(0, len(data), 2**20): data[at : at + 2**20] = bytes([{}]) * 2**20"
    assert any(private_after(write.format(byte)) > SIZE // 2 for byte in range(1, 30))
    assert any(private_after("pass") < SIZE // 4 for _ in range(30))


def test_objects_that_a_step_has_come_back_to_are_copied_ahead(session, private_after):
    session.run(f"data = [n + 0.5 for n in range({2 * SIZE // 40})]")
    assert any(private_after("pass") < SIZE // 4 for _ in range(30))
    assert any(private_after("sum(data)") > SIZE for _ in range(10))


def test_pages_that_were_only_read_are_not_made_the_sessions(session, private_after):
    code = f"import mmap\nused = b'x' * {SIZE}\nblank = mmap.mmap(-1, {4 * SIZE}, mmap.MAP_PRIVATE)"
    private_after(code + "\nblank[::4096]\nNone")
    assert session.run("pass").usage.peak_memory < 2 * SIZE


def test_a_rollback_undoes_writes_to_what_was_copied_ahead(session, roll_back):
    session.run(f"data = bytearray(b'x') * {SIZE}")
    for pause in (0.01, 0.2):
        time.sleep(pause)
        roll_back(session, "data[::512] = bytes(len(data) // 512)")
        assert session.run("data.count(b'x')").value == SIZE
