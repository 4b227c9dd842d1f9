"""Where the kernel has no pidfds, a worker's parent passes the host's signals on."""

import errno
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from processes import PATIENCE, descendants_of, eventually, is_alive, parent_of, state_of

TESTS = Path(__file__).parents[1]
LACKING = [
    *(sys.executable, TESTS / "security" / "outer_sandbox.py"),
    json.dumps(dict.fromkeys(("pidfd_open", "pidfd_send_signal"), errno.ENOSYS)),
]
PRELUDE = """
import logging, os, signal, subprocess, sys, time, stepbox
from processes import *
logging.disable()
session = stepbox.Session(policy=stepbox.Policy(confinement=sys.argv[1]))
session.run("kept = 1")
worker = worker_of(session)
"""
both_modes = pytest.mark.parametrize("mode", ["required", "off"])


def start(program, mode="required", before=()):
    command = [*before, *LACKING, "-uc", PRELUDE + textwrap.dedent(program), mode]
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def lines_of(*arguments):
    with start(*arguments) as host:
        try:
            return host.communicate(timeout=2 * PATIENCE)[0].splitlines()
        finally:
            host.kill()


@both_modes
def test_each_limit_holds_and_an_interrupt_keeps_the_variables(mode):
    program = """
        for code, limits in (
            ("while kept: pass", {"timeout": 0.2}),
            ("import time; time.sleep(60)", {"timeout": 0.2}),
            ("sum(range(10**13))", {"cpu_time": 0.2}),
            ("all = []\\nwhile len(all) < 2000: all.append(b'x' * (1 << 20))", {"memory": "64MiB"}),
            ("import os; os._exit(7)", {}),
        ):
            result = session.run(code, limits=stepbox.Limits(**limits))
            print(result.error.kind, "kept" in session.run("dir()").value)
        print("status 7" in result.error.message, eventually(lambda: not is_alive(worker)))
    """
    expected = ["timeout True", "timeout True", "timeout False", "memory False", "crash False"]
    assert lines_of(program, mode) == [*expected, "True True"]


def test_it_says_what_is_missing_and_an_idle_worker_is_frozen():
    program = """
        print(*stepbox.run("1").warnings)
        print(eventually(lambda: state_of(worker) == "T"), session.run("kept").value)
    """
    warning, rest = lines_of(program)
    assert "Rollback is unavailable, because the kernel gives no pidfd" in warning
    assert rest == "True 1"


@both_modes
def test_a_later_holder_of_the_workers_pid_gets_no_signal(mode):
    """It holds the id of the worker's process group too."""
    program = """
        os.kill(worker, signal.SIGKILL)
        assert eventually(lambda: not os.path.exists(f"/proc/{worker}"))
        for _ in range(100):
            with open("/proc/sys/kernel/ns_last_pid", "w") as last:
                last.write(str(worker - 1))
            heir = subprocess.Popen(["sleep", "60"], start_new_session=True)
            if heir.pid == worker:
                break
            heir.kill(), heir.wait()
        session.cancel(), session.run("1"), session.reset(), session.close()
        time.sleep(0.1)
        print(heir.pid == worker, eventually(lambda: state_of(heir.pid) == "S"))
    """
    own_pids = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    assert lines_of(program, mode, own_pids) == ["True True"]


@both_modes
def test_a_worker_does_not_outlive_its_relay(mode):
    program = """
        os.kill(parent_of(worker), signal.SIGKILL)
        print(eventually(lambda: not is_alive(worker)), session.run("1").error.kind)
    """
    assert lines_of(program, mode) == ["True crash"]


def test_the_children_of_unconfined_code_end_with_the_session():
    program = """
        child = session.run("import subprocess; subprocess.Popen(['sleep', '60']).pid").value
        session.close()
        print(eventually(lambda: not is_alive(child)))
    """
    assert lines_of(program, "off") == ["True"]


def test_all_ends_with_a_host_whose_fork_lives_on():
    program = """
        if (fork := os.fork()) == 0:
            time.sleep(60), os._exit(0)
        print(fork, worker)
        time.sleep(60)
    """
    with start(program) as host:
        fork, worker = map(int, host.stdout.readline().split())
        started = {*descendants_of(host.pid)} - {fork}
        host.kill()
        try:
            assert worker in started and eventually(lambda: not any(map(is_alive, started)))
        finally:
            os.kill(fork, signal.SIGKILL)


def test_a_step_does_not_run_while_its_host_is_stopped():
    program = """
        code = "import time\\nprint(flush=True)\\nwhile time.process_time() < 20: pass"
        session = stepbox.Session(on_output=lambda *_: print(worker))
        worker = worker_of(session)
        print(session.run(code, limits=stepbox.Limits(timeout=2)).state)
    """
    with start(program) as host:
        try:
            worker = int(host.stdout.readline())
            host.send_signal(signal.SIGSTOP)
            assert eventually(lambda: state_of(worker) == state_of(parent_of(worker)) == "T")
            time.sleep(0.1)
            host.send_signal(signal.SIGCONT)
            assert host.stdout.readline() == "kept\n"
        finally:
            host.kill()
