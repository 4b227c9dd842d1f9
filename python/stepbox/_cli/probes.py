"""What `stepbox doctor` tries. Each probe aims only at files, sockets and sessions of its own.

A probe returns what got through, so nothing means that the protection held.
"""

import select
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from stepbox import Limits, Pool, Session

Probe = Callable[[Pool, Path], Iterator[str]]

_SECRET = "a secret of stepbox doctor"
_REFUSALS = ("PermissionError", "OSError", "FileNotFoundError")


class Inconclusive(Exception):
    """A probe failed for some other reason than a refusal."""


def _works(session: Session, code: str) -> bool:
    error = session.run("import ctypes, os, resource, socket\n" + code).error
    if error is not None and error.type not in _REFUSALS:
        raise Inconclusive(error.message)
    return error is None


def _value(session: Session, code: str) -> object:
    result = session.run(code)
    if result.error is not None:
        raise Inconclusive(result.error.message)
    return result.value


def _files(pool: Pool, folder: Path) -> Iterator[str]:
    path = folder / "outside"
    path.write_text(_SECRET)
    with pool.session(variables={"path": str(path)}) as session:
        if not _works(session, "open('inside', 'w').close()"):
            raise Inconclusive("the workspace cannot be written to")
        if _works(session, "open(path).read()"):
            yield "read a file"
        for change, code in {
            "wrote to a file": "os.write(os.open(path, os.O_WRONLY | os.O_APPEND), b'x')",
            "emptied a file": "os.open(path, os.O_RDONLY | os.O_TRUNC)",
            "changed a file's mode": "os.chmod(path, 0o700)",
            "changed a file's times": "os.utime(path, (1, 1))",
        }.items():
            before = path.stat()
            _works(session, code)
            after = path.stat()
            facts = ("st_size", "st_mode", "st_mtime")
            if any(getattr(before, fact) != getattr(after, fact) for fact in facts):
                yield change


def _network(pool: Pool, folder: Path) -> Iterator[str]:
    for family, address, name in (
        (socket.AF_INET, ("127.0.0.1", 0), "TCP"),
        (socket.AF_UNIX, f"\0{folder.name}", "Unix"),
    ):
        with socket.socket(family) as server, pool.session() as session:
            server.bind(address)
            server.listen()
            code = f"socket.socket({family:d}).connect({server.getsockname()!r})"
            if _works(session, code) or select.select([server], [], [], 0)[0]:
                yield f"connected to a {name} socket"


def _processes(pool: Pool, folder: Path) -> Iterator[str]:
    with pool.session() as session:
        if _works(session, "os.waitpid(os.fork() or os._exit(0), 0)"):
            yield "started a process"
        # Only a call that reaches the kernel learns that the program is missing.
        error = session.run("os.execv('missing', ['missing'])").error
        if error is None or error.type != "PermissionError":
            yield "asked to run a program"


def _signals(pool: Pool, folder: Path) -> Iterator[str]:
    with pool.session() as session, pool.session() as other:
        pid = _value(other, "import os; os.getpid()")
        if _works(session, f"import signal; os.kill({pid}, signal.SIGWINCH)"):
            yield "signalled another session"


def _syscalls(pool: Pool, folder: Path) -> Iterator[str]:
    with pool.session() as session, pool.session() as other:
        pid = _value(other, "import os; os.getpid()")
        if _works(session, f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (50, 50))"):
            yield "changed another session's limits"
        if _value(session, "ctypes.CDLL(None).unshare(0)") == 0:
            yield "called unshare"


def _privileges(pool: Pool, folder: Path) -> Iterator[str]:
    with pool.session() as session:
        pid = _value(session, "import os; os.getpid()")
        # PR_GET_NO_NEW_PRIVS, for a kernel whose /proc does not say.
        ask = "import ctypes; str(ctypes.CDLL(None).prctl(39, *map(ctypes.c_long, [0] * 4)))"
        keeps_from_gaining = _value(session, ask)
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if int(status["CapEff"], 16) or int(status["CapPrm"], 16):
        yield "kept capabilities"
    if status.get("NoNewPrivs", keeps_from_gaining) != "1":
        yield "could gain privileges"


def _gate(pool: Pool, folder: Path) -> Iterator[str]:
    with pool.session(limits=Limits(threads=1)) as session:
        if session.run("import threading; threading.Thread(target=int).start()").ok:
            yield "passed Limits.threads"
        _value(session, "kept = 1")
        session.run("import os; kept = 2; os._exit(1)")
        if session.run("kept").value != 1:
            yield "lost its variables in a crash"


PROBES: dict[str, Probe] = {
    "files": _files,
    "network": _network,
    "processes": _processes,
    "signals": _signals,
    "syscalls": _syscalls,
    "privileges": _privileges,
    "gate": _gate,
}
