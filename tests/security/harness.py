"""Sandboxes that stand for each kind of kernel, and the things that their code aims at."""

import contextlib
import ctypes
import os
import platform
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import stepbox
from skips import not_applicable

SECRET = "the-secret-7f3a9c"


def require_landlock():
    if HIDES_FILES:
        not_applicable("it is about Landlock, which this kernel lacks")


@dataclass(frozen=True)
class Kernel:
    """What the engine is told to make do with. An `abi` of None is this machine's own."""

    abi: int | None = None
    has_listener: bool = True
    confinement: str = "required"
    has_namespaces: bool = True

    def hooks(self):
        hooks = {"STEPBOX_TEST_LANDLOCK_ABI": "" if self.abi is None else str(self.abi)}
        hooks |= {} if self.has_namespaces else {"STEPBOX_TEST_NO_NAMESPACES": "1"}
        return hooks if self.has_listener else {**hooks, "STEPBOX_TEST_NO_LISTENER": "1"}

    def pool(self, *, network=False, processes=False, shell=False, env=None, **options):
        terms = {"network": network, "processes": processes, "shell": shell, "env": env}
        policy = stepbox.Policy(confinement=self.confinement, **terms)
        with mock.patch.dict(os.environ, self.hooks()):
            return stepbox.Pool(policy=policy, **options)


# landlock_create_ruleset(NULL, 0, LANDLOCK_CREATE_RULESET_VERSION)
NEWEST_ABI = max(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (444, 0, 0, 1))), 0)
# Without Landlock a mount namespace guards the files, and what is not granted is not there.
HIDES_FILES = NEWEST_ABI == 0
NOT_READABLE = "FileNotFoundError" if HIDES_FILES else "PermissionError"
NOT_WRITABLE = "OSError" if HIDES_FILES else "PermissionError"

GATED = {"newest": Kernel()}
CONFINED = {"newest-no-listener": Kernel(has_listener=False)}
if not HIDES_FILES:
    GATED = {"abi1": Kernel(1), "abi3": Kernel(3), "abi5": Kernel(5), **GATED}
    CONFINED["abi1-no-listener"] = Kernel(1, has_listener=False)
CONFINED = GATED | CONFINED
CONTROL = {"control": Kernel(confinement="off")}

# Calls that libc does not wrap everywhere. From 424 up, all architectures share their numbers.
_NUMBERS = {
    "x86_64": {
        "clone": 56,
        "tkill": 200,
        "tgkill": 234,
        "ioprio_set": 251,
        "timer_create": 222,
        "rt_sigprocmask": 14,
    },
    "aarch64": {
        "clone": 220,
        "tkill": 130,
        "tgkill": 131,
        "ioprio_set": 30,
        "timer_create": 107,
        "rt_sigprocmask": 135,
    },
}
_SHARED_NUMBERS = {"pidfd_send_signal": 424, "pidfd_open": 434, "openat2": 437, "fchmodat2": 452}

PRELUDE = f"""
import ctypes, fcntl, os, resource, signal, socket, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
NUMBERS = {_NUMBERS[platform.machine()] | _SHARED_NUMBERS}

def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

def syscall(name, *arguments):
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    return checked(libc.syscall(ctypes.c_long(NUMBERS[name]), *wide))
"""


def _roll_back_with_a_thread(session):
    """The thread ends afterwards, since some tests count them."""
    start = "import threading\n_timer = threading.Timer(999, print)\n_timer.start()"
    session.run(start, limits=stepbox.Limits(threads=2)).raise_for_error()
    session.run("os._exit(1)")
    session.run("assert _timer.is_alive()\n_timer.cancel()\n_timer.join()").raise_for_error()


class Sandbox:
    """Makes sessions on one kind of kernel. In the control, confinement is off."""

    def __init__(self, kernel, pools, stack, *, processes=False, shell=False):
        self.kernel = kernel
        self._terms = {"processes": processes, "shell": shell}
        self._refusals = ["PermissionError", "OSError"]
        # To a session, another's listener or process is not there, nor is the machine's /tmp.
        self._refusals += ["ConnectionRefusedError"] * (processes or shell)
        self._refusals += ["FileNotFoundError", "ProcessLookupError"] * shell
        self._refusals += ["FileNotFoundError"] * (HIDES_FILES or kernel.abi == 0)
        self.is_control = kernel.confinement == "off"
        self._pools = pools
        self._stack = stack

    def session(self, *, network=False, read=(), write=(), **options):
        terms = {"network": network, **self._terms}
        key = (self.kernel, *terms.values())
        if key not in self._pools:
            self._pools[key] = self.kernel.pool(**terms, preload=["ast", "ctypes", "socket"])
        policy = stepbox.Policy(
            confinement=self.kernel.confinement, **terms, read=read, write=write
        )
        session = self._stack.enter_context(self._pools[key].session(policy=policy, **options))
        session.run(PRELUDE).raise_for_error()
        can_roll_back = self.kernel.has_listener and options.get("rollback", True)
        if os.environ.get("SECURITY") == "after-rollback" and can_roll_back:
            _roll_back_with_a_thread(session)
        return session

    def attempt(self, code, *, network=False, read=(), write=(), **variables):
        """Run `code` in a new session. Only the kernel's refusal may make it fail."""
        variables = {k: str(v) if isinstance(v, Path) else v for k, v in variables.items()}
        session = self.session(network=network, read=read, write=write, variables=variables)
        result = session.run(textwrap.dedent(code))
        if not result.ok:
            assert not self.is_control, result.error
            assert result.error.type in self._refusals, result.error
        return result


_BYSTANDER = f"""
import ctypes, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGIO])
# PR_SET_PTRACER_ANY, or Yama would stop the control too.
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
secret = ctypes.create_string_buffer(b"{SECRET}")
print(ctypes.addressof(secret), flush=True)
sys.stdin.read()
"""


class Bystander:
    """A process of the same user, with a secret in its memory. Signals stay pending in it."""

    def __init__(self, process):
        self.pid = process.pid
        self.address = int(process.stdout.readline())

    @classmethod
    @contextlib.contextmanager
    def running(cls):
        command = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, start_new_session=True, **pipes) as process:
            try:
                yield cls(process)
            finally:
                process.kill()


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def has_pending_signal(pid):
    status = status_of(pid)
    return int(status["SigPnd"], 16) | int(status["ShdPnd"], 16) != 0


def each(cases):
    """Parameters for pytest, named by their keys."""
    return {"argvalues": list(cases.values()), "ids": list(cases)}


def value_of(session, code):
    result = session.run(textwrap.dedent(code))
    assert result.ok, result.error
    return result.value
