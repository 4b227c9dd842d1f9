"""A step that meets its timeout while it waits for a CPU is told so."""

import contextlib
import os
import subprocess
import sys

import pytest

from processes import worker_of
from stepbox import Limits

RIVAL = "import time; print(flush=True)\nwhile time.process_time() < 20: pass"


@pytest.mark.parametrize(
    ("code", "is_blamed"), [("sum(range(10**13))", True), ("import time; time.sleep(9)", False)]
)
def test_only_a_step_that_wanted_a_cpu_blames_the_machine(session, code, is_blamed):
    core = {min(os.sched_getaffinity(0))}
    os.sched_setaffinity(worker_of(session), core)
    with contextlib.ExitStack() as stack:
        for _ in range(7):  # In sessions of their own, since the kernel may share a CPU by session.
            command = [sys.executable, "-S", "-c", RIVAL]
            rival = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
            )
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, core)
            rival.stdout.readline()
        error = session.run(code, limits=Limits(timeout=1)).error
    assert (error.kind, "the machine was busy" in error.message) == ("timeout", is_blamed)
