"""The copy of a checkpoint that was given up must not pass for a later one."""

import pytest

from processes import run_host

# Copying the shared memory keeps each new copy from reporting at once.
HOST = """
import resource
from pathlib import Path

def stop_new_copy():
    while not (new := {*map(int, children.read_text().split())} - known):
        pass
    os.kill(copy := new.pop(), signal.SIGSTOP)
    return copy

def run(code):
    known.update(map(int, children.read_text().split()))
    return session.run(code)

session, known = stepbox.Session(), set()
worker = session.run("import mmap, os; os.getpid()").value
children = Path(f"/proc/{worker}/task/{worker}/children")
session.checkpoint().discard()
run("x = 1; shared = mmap.mmap(-1, 200 << 20); shared.write(b'x' * len(shared))")
early = stop_new_copy()
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (5, limits[1]))
time.sleep(0.5)  # The host can neither see the copy nor find it to kill it.
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
session.checkpoint().discard()
run("x = 2")
late = stop_new_copy()
os.kill(early, signal.SIGCONT)
time.sleep(1)
os.kill(late, signal.SIGCONT)
print(session.run("os._exit(1)").state, session.run("x").value)
"""


@pytest.mark.slow
def test_a_rollback_never_goes_to_an_earlier_copy():
    assert run_host(HOST) == ["rolled_back 2"]
