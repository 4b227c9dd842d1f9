"""A killed worker frees its memory before its files, so its locks can outlast the kill."""

import pytest

# Small pages, so that the exit is slow.
LARGE = (
    "import fcntl, mmap\nmemory = mmap.mmap(-1, 300 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)\n"
)
LOCK = "file = open('lock', 'a')\nfcntl.{}(file, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"

pytestmark = pytest.mark.parametrize("kind", ["flock", "lockf"])


def test_a_lock_from_after_a_checkpoint_is_free_once_it_is_restored(session, kind):
    session.run("import fcntl; open('lock', 'w').close()").raise_for_error()
    checkpoint = session.checkpoint()
    for _ in range(3):
        session.run(LARGE + LOCK.format(kind)).raise_for_error()
        session.restore(checkpoint)
        session.run(LOCK.format(kind) + "file.close()").raise_for_error()


def test_a_stopped_steps_lock_is_free_in_the_next(session, kind):
    session.set_tools({"cancel": session.cancel})
    session.run("import fcntl").raise_for_error()
    for _ in range(3):
        stopped = session.run(f"{LARGE}{LOCK.format(kind)}cancel()\nsum(range(10**13))")
        assert (stopped.state, stopped.error.kind) == ("rolled_back", "cancelled")
        session.run(LOCK.format(kind) + "file.close()").raise_for_error()
