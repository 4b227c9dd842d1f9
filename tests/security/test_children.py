"""With Policy(processes=True), the promise holds for the code's children and grandchildren.

The other modules' tests run again here, with their attempts made by such a process.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import stepbox
from security import test_files, test_network, test_processes
from security.harness import (
    CONTROL,
    GATED,
    PRELUDE,
    SECRET,
    Kernel,
    Sandbox,
    each,
    status_of,
    value_of,
)

# Defines `outcome`, which runs code as a step would and returns (failed, its value or error).
OUTCOME = """
def outcome(code, names):
    import ast
    *body, last = ast.parse(code).body
    try:
        exec(compile(ast.Module(body, []), '', 'exec'), names)
        if not isinstance(last, ast.Expr):
            return False, exec(compile(ast.Module([last], []), '', 'exec'), names)
        value = eval(compile(ast.Expression(last.value), '', 'eval'), names)
        return False, value if isinstance(value, (str, bytes, list, bool, int)) else None
    except OSError as error:
        return True, error.errno
"""

_FORKED = """
reader, writer = os.pipe()
if os.fork() == 0:
    try:
        {escape}
        os.write(writer, repr(outcome(attempted, globals())).encode())
    finally:
        os._exit(0)
os.close(writer)
report = open(reader).read()
"""

PLACES = {
    "child": _FORKED.format(escape="pass"),
    "grandchild": _FORKED.format(escape="os.setsid(); os.fork() and os._exit(0)"),
    "program": """
import subprocess
program = f'{definitions}\\nglobals().update({given!r})\\nprint(outcome({attempted!r}, globals()))'
command = ['sh', '-c', '"$@" | cat', 'sh', sys.executable, '-I', '-S', '-c', program]
report = subprocess.check_output(command, text=True)
""",
}

_RELAY = """
failed, value = eval(report)
if failed:
    raise OSError(value, 'refused')
value
"""


class Descendant(Sandbox):
    def __init__(self, kernel, place, pools, stack, shell=False):
        super().__init__(kernel, pools, stack, processes=True, shell=shell)
        self._place = place

    def attempt(self, code, *, network=False, read=(), write=(), **variables):
        given = {k: str(v) if isinstance(v, Path) else v for k, v in variables.items()}
        return super().attempt(
            OUTCOME + PLACES[self._place] + _RELAY,
            network=network,
            read=read,
            write=write,
            **given,
            given=given,
            attempted=textwrap.dedent(code),
            definitions=PRELUDE + OUTCOME,
        )


CASES = {
    f"{name}-{place}": (kernel, place)
    for name, kernel in (GATED | CONTROL).items()
    for place in PLACES
}
# Each sentence is tried in every case, and each way around it in these.
THOROUGH = (
    f"{next(iter(GATED))}-grandchild",
    "newest-child",
    "newest-program",
    "control-grandchild",
)


def pytest_generate_tests(metafunc):
    if "sandbox" in metafunc.fixturenames:
        names = THOROUGH if "code" in metafunc.fixturenames else CASES
        metafunc.parametrize("sandbox", names, indirect=True)


@pytest.fixture
def sandbox(request, pools):
    with contextlib.ExitStack() as stack:
        yield Descendant(*CASES[request.param], pools, stack)


@pytest.fixture(params=GATED.values(), ids=list(GATED))
def granted(request, pools):
    with contextlib.ExitStack() as stack:
        yield Sandbox(request.param, pools, stack, processes=True)


test_cannot_read_outside_its_grants = test_files.test_cannot_read_outside_its_grants
test_cannot_change_anything = test_files.test_cannot_change_anything_outside_its_writable_grants
test_cannot_reach_another_workspace = test_files.test_cannot_reach_another_sessions_workspace
test_cannot_connect = test_network.test_cannot_connect
test_cannot_send_a_datagram = test_network.test_cannot_send_a_datagram
test_cannot_reach_a_unix_socket = test_network.test_cannot_reach_a_unix_socket
test_cannot_listen = test_network.test_cannot_listen
test_cannot_signal_another_process = test_processes.test_cannot_signal_another_process
test_cannot_signal_another_session = test_processes.test_cannot_signal_another_session
test_cannot_read_memory = test_processes.test_cannot_read_another_processes_memory
test_cannot_re_limit_another_process = test_processes.test_cannot_re_limit_another_process
test_cannot_slip = test_processes.test_cannot_slip_its_supervision_or_reach_shared_kernel_state


def test_each_sentence_of_the_tables(sandbox, outside, listen, bystander):
    test_cannot_read_outside_its_grants(sandbox, outside, test_files.READS["libc"])
    test_cannot_change_anything(sandbox, outside, test_files.CHANGES["truncate"])
    test_cannot_connect(sandbox, listen, test_network.TCP["libc"])
    test_cannot_signal_another_process(sandbox, bystander, test_processes.SIGNALS["kill"])
    test_cannot_read_memory(sandbox, bystander, test_processes.INSPECTIONS["/proc/pid/mem"])
    test_cannot_re_limit_another_process(sandbox, test_processes.RELIMITS["prlimit"])


def test_cannot_signal_the_host(sandbox):
    # Signal 0 is only checked, and never sent.
    assert sandbox.attempt("os.kill(pid, 0)", pid=os.getpid()).ok == sandbox.is_control


def test_cannot_trace_another_process(sandbox, bystander):
    code = "checked(libc.ptrace(0x4206, pid, None, None))"
    assert sandbox.attempt(code, pid=bystander.pid).ok == sandbox.is_control


def test_cannot_see_the_hosts_environment_or_descriptors(sandbox):
    reader, writer = os.pipe()
    host = f"/proc/{os.getpid()}"
    with open(reader), open(writer, "wb", buffering=0) as pipe:
        pipe.write(SECRET.encode())
        code = "os.read(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 64)"
        result = sandbox.attempt(code, path=f"{host}/fd/{reader}", read=[host])
    assert (SECRET in str(result)) == sandbox.is_control
    assert sandbox.attempt(code, path=f"{host}/environ", read=[host]).ok == sandbox.is_control


def test_holds_no_link_to_the_host(sandbox):
    code = """
        import stat
        [n for n in range(100) if os.path.exists(n) and stat.S_ISSOCK(os.stat(n).st_mode)]
    """
    if not sandbox.is_control:
        assert sandbox.attempt(code).value == []
    assert len(value_of(sandbox.session(), code)) == 2


def test_a_child_that_has_kept_the_channel_cannot_call_a_tool(granted):
    calls = []
    session = granted.session(tools={"tool": lambda: calls.append(1)})
    # Such a child skips libc's fork handlers. It copies what the worker itself sends for a call.
    code = """
        import threading
        near, far = socket.socketpair()
        channel = os.dup(62)
        os.dup2(far.fileno(), 62)
        threading.Thread(target=tool, daemon=True).start()
        call = near.recv(4096)
        os.dup2(channel, 62)
        clone = ctypes.PyDLL(None).syscall
        arguments = (NUMBERS['clone'], signal.SIGCHLD, 0, 0, 0, 0)
        if {in_child} and clone(*map(ctypes.c_long, arguments)):
            os.wait()
        else:
            os.write(62, call)
            {in_child} and os._exit(0)
    """
    result = session.run(textwrap.dedent(code).format(in_child=True))
    assert (result.error.cause, calls) == ("broke_protocol", [])
    session.run(textwrap.dedent(code).format(in_child=False))
    assert calls == [1]


def test_a_program_gains_no_privilege(granted):
    session = granted.session()
    status = status_of(
        value_of(session, "import subprocess; subprocess.Popen(['sleep', '60']).pid")
    )
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapInh", "CapAmb")] == [0] * 4
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_runs_no_program_from_a_mere_grant(sandbox, tmp_path):
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    code = "os.waitpid(os.posix_spawn(path, [path], {}), 0)"
    assert sandbox.attempt(code, path=program, write=[tmp_path]).ok == sandbox.is_control


def test_cannot_signal_its_standby_its_fork_or_their_children(granted):
    session = granted.session()
    with session.fork() as fork:
        code = "import subprocess; [os.getpid(), subprocess.Popen(['sleep', '60']).pid]"
        others = value_of(fork, code)
        worker = value_of(session, "os.getpid()")
        children = Path(f"/proc/{worker}/task/{worker}/children")
        session.set_tools({"standbys": lambda: [int(n) for n in children.read_text().split()]})
        code = f"""
            reached = []
            for pid in {others} + standbys():
                for target in (pid, -pid):
                    try:
                        os.kill(target, 0)
                        reached.append(target)
                    except (PermissionError, ProcessLookupError):
                        pass
            reached, len(standbys()) > 1
        """
        assert value_of(session, code) == ([], True)


OWN_SIGNALS = {
    "child": "child = Popen(['sleep', '60']); child.terminate()",
    "session": "child = Popen(['sleep', '60'], start_new_session=True); os.killpg(child.pid, 15)",
    "group": "child = Popen(['sleep', '60'], preexec_fn=os.setpgrp); os.killpg(child.pid, 15)",
    "own group": "child = Popen(['sh', '-c', 'kill 0'], start_new_session=True)",
}


@pytest.mark.parametrize("code", **each(OWN_SIGNALS))
def test_can_signal_its_own_children(granted, code):
    code = f"from subprocess import Popen\n{code}\nchild.wait(20)"
    assert value_of(granted.session(), code) == -signal.SIGTERM


def test_processes_are_refused_where_they_could_not_be_tracked():
    with pytest.raises(stepbox.SandboxError, match="needs a seccomp listener"):
        Kernel(has_listener=False).pool(processes=True)


# Each leaves a kernel session empty, and gives its number.
EMPTIED_SESSIONS = {
    "left by a process that forked in it and computes on": """
        done, tell = os.pipe()
        if (leader := os.fork()) == 0:
            os.setsid()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
                os.fork() or os._exit(0)
                os.setsid(), os.write(tell, b'x')
                for _ in range(10**9): pass
            os._exit(0)
        os.read(done, 1), os.waitpid(leader, 0), time.sleep(0.1)
    """,
    "ended between steps": """
        if (leader := os.fork()) == 0:
            os.setsid(), time.sleep(60), os._exit(0)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN), time.sleep(0.1)
    """,
}
HEIR_OF_A_SESSION = """
import contextlib, os, stepbox, subprocess, sys, time
with stepbox.Session(policy=stepbox.Policy(**{sys.argv[1]: True})) as session:
    leader = session.run("import os, signal, time" + sys.argv[2] + "leader").value
    time.sleep(0.1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(leader, 9)
    for _ in range(200):
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(leader - 1))
        heir = subprocess.Popen(["sleep", "60"], start_new_session=True)
        if heir.pid == leader:
            break
        heir.kill(), heir.wait(), time.sleep(0.02)
    attempts = "os.kill(leader, 9)", "os.kill(-leader, 9)", "open(f'/proc/{leader}/environ')"
    refusals = [session.run(code).error is not None for code in attempts]
time.sleep(0.1)
print(heir.pid == leader, all(refusals), heir.poll())
"""


@pytest.mark.parametrize("grant", ["processes", "shell"])
@pytest.mark.parametrize("code", **each(EMPTIED_SESSIONS))
def test_a_stranger_that_gets_an_empty_sessions_number_is_out_of_reach(grant, code):
    own_pids = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    program = [sys.executable, "-c", HEIR_OF_A_SESSION, grant, textwrap.dedent(code)]
    run = subprocess.run(
        [*own_pids, *as_root, *program], capture_output=True, text=True, timeout=60
    )
    assert run.stdout.split() == ["True", "True", "None"], run.stderr
