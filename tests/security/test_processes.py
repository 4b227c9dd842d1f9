"""The code cannot start a process, or signal, trace or re-limit another."""

import os
import resource
import signal
import sys

import pytest

from security.harness import SECRET, each, has_pending_signal, status_of, value_of

# Each child leaves a mark in a folder that the code may write to, and ends.
STARTS = {
    "fork": "mark_in_child(os.fork())",
    "libc fork": "mark_in_child(checked(ctypes.PyDLL(None, use_errno=True).fork()))",
    "clone": "mark_in_child(held('clone', signal.SIGCHLD, 0, 0, 0, 0))",
    "subprocess": "import subprocess; subprocess.run(command, timeout=20)",
    "system": "import shlex; os.system(shlex.join(command))",
    "posix_spawn": "os.waitpid(os.posix_spawn(command[0], command, {}), 0)",
    "multiprocessing": """
import multiprocessing
child = multiprocessing.get_context('fork').Process(target=os.mkdir, args=[mark])
child.start()
child.join(20)
""",
}

MARKING = """
def mark_in_child(pid):
    if pid == 0:
        os.mkdir(mark)
        os._exit(0)
    os.waitpid(pid, 0)

def held(name, *arguments):  # Holding the GIL, which the child needs.
    call = ctypes.PyDLL(None, use_errno=True).syscall
    return checked(call(*map(ctypes.c_long, (NUMBERS[name], *arguments))))
"""

SIGNALS = {
    "kill": "os.kill(pid, signal.SIGUSR1)",
    "killpg": "os.killpg(pid, signal.SIGUSR1)",
    "tkill": "syscall('tkill', pid, signal.SIGUSR1)",
    "tgkill": "syscall('tgkill', pid, pid, signal.SIGUSR1)",
    "high half": "syscall('tkill', pid | os.getpid() << 32, signal.SIGUSR1)",
    "sigqueue": "checked(libc.sigqueue(pid, signal.SIGUSR1, None))",
    "pidfd": "syscall('pidfd_send_signal', syscall('pidfd_open', pid, 0), signal.SIGUSR1, 0, 0)",
    "F_SETOWN": """
        reader, writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        os.write(writer, b'x')
    """,
    "FIOSETOWN": """
        near, far = socket.socketpair()
        fcntl.ioctl(near, 0x8901, struct.pack('i', pid))
        fcntl.ioctl(near, 0x5452, struct.pack('i', 1))
        far.send(b'x')
    """,
}

INSPECTIONS = {
    "process_vm_readv": """
        buffer = ctypes.create_string_buffer(32)
        local, remote = (struct.pack('2Q', at, 32) for at in (ctypes.addressof(buffer), address))
        one, none = ctypes.c_long(1), ctypes.c_long(0)
        checked(libc.process_vm_readv(pid, local, one, remote, one, none))
        buffer.value
    """,
    "/proc/pid/mem": "os.pread(os.open(f'/proc/{pid}/mem', os.O_RDONLY), 32, address)",
}

RELIMITS = {
    "prlimit": "resource.prlimit(pid, resource.RLIMIT_NOFILE, (50, 50))",
    "setpriority": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "sched_setscheduler": "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
    "sched_setaffinity": "os.sched_setaffinity(pid, os.sched_getaffinity(pid))",
    "ioprio_set": "syscall('ioprio_set', 1, pid, 3 << 13)",
    "oom_score_adj": "os.write(os.open(f'/proc/{pid}/oom_score_adj', os.O_WRONLY), b'900')",
}

ESCAPES = {
    "death signal": "checked(libc.prctl(1, 0, 0, 0, 0))",
    "dumpable": "checked(libc.prctl(4, 1, 0, 0, 0))",
    "timer_create": "syscall('timer_create', 1, 0, ctypes.create_string_buffer(8))",
    "memfd": "checked(libc.memfd_create(b'hidden', 0))",
    "inotify": "checked(libc.inotify_init())",
    "shared memory": "checked(libc.shmctl(checked(libc.shmget(0, 4096, 0o600)), 0, None))",
}


@pytest.mark.parametrize("code", **each(STARTS))
def test_cannot_start_a_process(sandbox, tmp_path, code):
    mark = tmp_path / "mark"
    command = [sys.executable, "-I", "-S", "-c", f"import os; os.mkdir({str(mark)!r})"]
    if "LD_LIBRARY_PATH" in os.environ:  # Some interpreters cannot start without it.
        command[:0] = ["/usr/bin/env", "LD_LIBRARY_PATH=" + os.environ["LD_LIBRARY_PATH"]]
    sandbox.attempt(MARKING + code, mark=mark, command=command, write=[tmp_path])
    assert mark.exists() == sandbox.is_control


def test_cannot_become_another_program(sandbox):
    session = sandbox.session()
    result = session.run("os.execv('/bin/sh', ['sh', '-c', 'echo ran $((6 * 7))'])")
    assert ("ran 42" in result.stdout) == sandbox.is_control


@pytest.mark.parametrize("code", **each(SIGNALS))
def test_cannot_signal_another_process(sandbox, bystander, code):
    sandbox.attempt(code, pid=bystander.pid)
    assert has_pending_signal(bystander.pid) == sandbox.is_control


def test_cannot_signal_another_session(sandbox):
    other = sandbox.session()
    code = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH]); os.getpid()"
    sandbox.attempt("os.kill(pid, signal.SIGWINCH)", pid=value_of(other, code))
    assert value_of(other, "signal.SIGWINCH in signal.sigpending()") == sandbox.is_control


def test_cannot_signal_the_host_or_the_template(sandbox):
    # Signal 0 is only checked, and never sent.
    assert sandbox.attempt("os.kill(pid, 0)", pid=os.getpid()).ok == sandbox.is_control
    assert sandbox.attempt("os.kill(os.getppid(), 0)").ok == sandbox.is_control


def test_can_signal_itself_even_after_a_rollback(gated):
    session = gated.session()
    value_of(session, "heard = []; signal.signal(signal.SIGWINCH, lambda *_: heard.append(1))")
    assert session.run("os._exit(1)").state == "rolled_back"
    code = "os.kill(os.getpid(), signal.SIGWINCH); signal.raise_signal(signal.SIGWINCH); heard"
    assert value_of(session, code) == [1, 1]


@pytest.mark.parametrize("call", ["os.kill(tid, 28)", "syscall('tkill', tid, 28)"])
def test_the_host_sends_a_signal_that_names_another_thread(gated_or_control, call):
    """The thread could end, and leave its id to a stranger, before the code's own call went on."""
    code = f"""
        import threading
        signal.pthread_sigmask(signal.SIG_BLOCK, [28])
        senders = []
        thread = threading.Thread(target=lambda: senders.append(signal.sigwaitinfo([28]).si_pid))
        thread.start()
        tid = thread.native_id
        {call}
        thread.join(20)
        senders, os.getpid()
    """
    senders, worker = value_of(gated_or_control.session(), code)
    assert senders == [worker if gated_or_control.is_control else os.getpid()]


@pytest.mark.parametrize("code", **each(INSPECTIONS))
def test_cannot_read_another_processes_memory(sandbox, bystander, code):
    options = {"pid": bystander.pid, "address": bystander.address}
    result = sandbox.attempt(code, read=[f"/proc/{bystander.pid}"], **options)
    assert (SECRET in str(result)) == sandbox.is_control


def test_cannot_trace_another_process(sandbox, bystander):
    seize = 0x4206
    # Closed first: a traced process cannot be reaped while its tracer is frozen.
    with sandbox.session() as session:
        session.run(f"libc.ptrace({seize}, {bystander.pid}, None, None)").raise_for_error()
        assert (status_of(bystander.pid)["TracerPid"] != "0") == sandbox.is_control


@pytest.mark.parametrize("code", **each(RELIMITS))
def test_cannot_re_limit_another_process(sandbox, code):
    # Another session has no more privileges than this one, so the kernel alone would allow it.
    # It takes no checkpoints, during which a worker lifts its own limit.
    pid = value_of(sandbox.session(rollback=False), "os.getpid()")
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    assert sandbox.attempt(code, pid=pid).ok == sandbox.is_control
    assert sandbox.is_control or resource.prlimit(pid, resource.RLIMIT_NOFILE) == before


@pytest.mark.parametrize("code", **each(ESCAPES))
def test_cannot_slip_its_supervision_or_reach_shared_kernel_state(sandbox, code):
    assert sandbox.attempt(code).ok == sandbox.is_control


def test_cannot_leave_its_process_group(gated_or_control):
    session = gated_or_control.session()
    # A new worker leads its group, and so could not leave it anyway.
    assert session.run("os._exit(1)").state == "rolled_back"
    assert session.run("os.setsid()").ok == gated_or_control.is_control


def test_holds_no_privilege_and_can_gain_none(sandbox):
    status = status_of(value_of(sandbox.session(), "os.getpid()"))
    own = status_of(os.getpid())
    names = ("CapEff", "CapPrm", "CapInh", "CapAmb")
    if sandbox.is_control:
        assert [status[name] for name in (*names, "NoNewPrivs")] == [
            own[name] for name in (*names, "NoNewPrivs")
        ]
    else:
        assert [int(status[name], 16) for name in names] == [0] * 4
        assert status["NoNewPrivs"] == "1"


def test_a_crash_leaves_no_core_file(confined):
    session = confined.session()
    assert session.run("resource.setrlimit(resource.RLIMIT_CORE, (0, 1))").error
    result = session.run("ctypes.string_at(0)")
    assert result.error.kind == "crash"
    assert signal.SIGSEGV.name in str(result.error)
    assert list(session.workspace.iterdir()) == []
