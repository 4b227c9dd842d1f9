"""Looking at processes from outside, and running hosts of our own."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

PATIENCE = 30


def eventually(condition):
    """Whether `condition()` comes true within a time that a crowded machine can meet."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _status(pid):
    """The fields of /proc/PID/stat that follow the name."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["X", "0"]


def state_of(pid):
    return _status(pid)[0]


def is_alive(pid):
    return state_of(pid) not in "XZ"


def parent_of(pid):
    """Never 0, since a signal for that would reach the tests' own process group."""
    if parent := int(_status(pid)[1]):
        return parent
    raise ProcessLookupError(f"process {pid} has gone, or has no parent")


def children_of(parent):
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if int(_status(pid)[1]) == parent and is_alive(pid)]


def descendants_of(parent):
    return [pid for child in children_of(parent) for pid in (child, *descendants_of(child))]


def count_threads(pid):
    return int(_status(pid)[17])


def worker_of(session):
    return session.run("import os\nos.getpid()").value


def start_host(program):
    """A Python process that has imported stepbox and runs `program`."""
    source = "import os, signal, sys, time, stepbox\n" + textwrap.dedent(program)
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-uc", source], stdout=pipe, stderr=pipe, text=True)


def run_host(program):
    """The lines that such a host prints. It must end well, with only the log on stderr."""
    with start_host(program) as host:
        try:
            stdout, stderr = host.communicate(timeout=2 * PATIENCE)
        finally:
            host.kill()
    assert host.returncode == 0, stderr
    assert all(line.startswith("stepbox: ") for line in stderr.splitlines()), stderr
    return stdout.splitlines()
