"""Explains the exceptions that confinement causes, to the model and to the operator.

An exception is put down to the sandbox only if a libc call failed in the very instruction that
raised it (src/shim/calls.c), and a protection that is in force refuses that call.
"""

from __future__ import annotations

import os
from errno import EACCES, EADDRNOTAVAIL, EAGAIN, ENOBUFS, ENOENT, ENOSYS, EPERM, EROFS, EXDEV

from stepbox._guest import startup
from stepbox._guest.advice import origin, paths
from stepbox._worker import failed_calls

_PROCESSES = (
    "The sandbox does not allow starting processes. Do the work in this process, with threads if "
    "need be. The operator can offer the program as a tool"
)
_NETWORK = (
    "The sandbox does not allow network access. Use a tool for it, if there is one. "
    "The operator can allow outgoing connections with Policy(network=True)"
)
_ONLY_TCP = (
    "The sandbox allows only outgoing TCP to the listed hosts, and no UDP. "
    "The operator can allow it with Policy(network=True)."
)
_TOO_MANY = {
    "start": "The sandbox limits how many child processes may be alive at once. Wait for some to "
    "end, or use a smaller pool. The operator can raise Limits(processes=...).",
    "thread": "The sandbox limits how many threads may be alive at once. Use fewer, for example "
    "through a ThreadPoolExecutor. The operator can raise Limits(threads=...).",
}
_LISTENING = (
    "The sandbox does not allow listening on a port. Call the server's code directly, as a test "
    "client does. The operator can allow listening on loopback with Policy(shell=True)."
)
_ONLY_LOOPBACK = "The sandbox allows listening only by TCP, on localhost or 0.0.0.0."
_OWN_UNIX = (
    "The sandbox allows Unix sockets only among the session's own processes, with a path in its "
    "own folders."
)
_NO_TERMINAL = (
    "The sandbox has no terminals. Use pipes, and the program's flags for running without one."
)
_NEVER_ALLOWED = {
    "socket": "this kind of socket",
    "watch": "watching files with inotify, but a program may have a setting for polling",
    "signal": "signalling or controlling other processes",
    "owner": "changing a file's owner",
    "metadata": "changing the mode or times of a file outside the current directory",
    "call": "this system call",
    "privilege": "this system call",
}
# Native libraries look here for settings, and carry on without them.
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/")
_MAX_LINKS = 32


def explain(error: BaseException) -> str:
    """What was refused and which setting grants it, if confinement caused ``error``."""
    calls = [
        (action, number, (code, offset), [os.fsdecode(path) for path in files if path])
        for action, number, code, offset, files in failed_calls()
    ]
    pending = [error]
    for _ in range(_MAX_LINKS):  # The code can make a chain of any length, or a cycle.
        if not pending or not calls:
            break
        link = pending.pop(0)
        causes = [call for call in calls if _is_cause(link, *call)]
        if causes:
            # SQLite tries to read what it could not write to.
            if all(call[1] == ENOENT for call in causes):
                causes.sort(key=lambda call: call[0] == "read")
            # Threads may have failed in one instruction on several files.
            name = str(getattr(link, "filename", ""))
            action, number, _, files = max(causes, key=lambda call: name in "\0".join(call[3]))
            if advice := explain_call(action, number, files):
                return advice
        linked = [link.__cause__ or link.__context__, *link.args[:_MAX_LINKS]]
        if type(link).__name__.endswith("ExceptionGroup"):
            linked += getattr(link, "exceptions", ())
        pending += (other for other in linked if isinstance(other, BaseException))
    return ""


def _is_cause(
    error: BaseException, action: str, number: int, place: tuple[int, int], files: list[str]
) -> bool:
    """`place` is the id of a code object and an offset in it, or zeros for a library's thread."""
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == number and _was_raised_at(error, *place)
    if action == "thread":
        return type(error) is RuntimeError and _was_raised_at(error, *place)
    # Native libraries, such as sqlite3, duckdb and polars, give no number.
    if number not in (EACCES, EROFS, ENOENT) or not files or are_settings(files):
        return False
    if place == (0, 0):
        return type(error) is PermissionError and not origin.is_tool(error)
    is_native = isinstance(error, OSError | RuntimeError) or type(error).__module__ != "builtins"
    return is_native and _was_raised_at(error, *place)


def are_settings(files: list[str]) -> bool:
    return bool(files) and files[0].startswith(_SYSTEM_FOLDERS)


def _was_raised_at(error: BaseException, code_id: int, offset: int) -> bool:
    entry = origin.innermost(error)
    if entry is None or id(entry.tb_frame.f_code) != code_id:
        return False
    # subprocess raises the error of its child's exec some lines after the call.
    return entry.tb_lasti == offset or entry.tb_frame.f_code.co_name == "_execute_child"


def _for_socket(action: str, number: int) -> str:
    policy = startup.confinement
    if number == ENOBUFS and policy.processes:
        return "The sandbox limits how many sockets may listen at once. Close some."
    if action == "unix":
        return _OWN_UNIX if policy.processes and number in (EPERM, EACCES) else ""
    if policy.shell:
        return _ONLY_LOOPBACK if number in (EPERM, EADDRNOTAVAIL) else ""
    return _LISTENING if number == EPERM else ""


def explain_call(action: str, number: int, files: list[str]) -> str:
    """For a call that has failed with the errno `number`. Empty unless the sandbox refused it."""
    policy = startup.confinement
    if action in ("listen", "unix"):
        return _for_socket(action, number) if "syscalls" in policy.protections else ""
    if action == "terminal" or files == ["/dev/ptmx"]:
        is_refused = number == ENOENT if policy.hides_files else number == EACCES
        return _NO_TERMINAL if is_refused and paths.guards_files() else ""
    if files and (number == EACCES or (number == EROFS and policy.hides_files)):
        return paths.for_denied(action, files)
    if number == ENOENT and action in ("read", "write", "entry"):
        return paths.for_hidden(action, files)
    if number == ENOENT and action in ("metadata", "owner") and any(map(paths.is_hidden, files)):
        return _never_allowed(action)
    if number == EXDEV and action == "entry":
        return paths.for_moving(files)
    if number == EAGAIN:
        return _TOO_MANY.get(action, "") if "gate" in policy.protections else ""
    if "syscalls" not in policy.protections or (number not in (EPERM, ENOSYS) and action != "dns"):
        return ""
    # Processes and lists of hosts need the gate.
    has_gate = "gate" in policy.protections
    match action:
        case "start" if not policy.processes:
            return _PROCESSES + (
                ", or allow them with Policy(processes=True)." if has_gate else "."
            )
        case "udp" if policy.has_host_list:
            return _ONLY_TCP
        case "dns" if policy.shell:  # The host has given its own reason.
            return ""
        case "tcp" | "udp" | "dns" if not policy.network and not policy.has_host_list:
            offers_list = has_gate and action != "udp"
            return (
                _NETWORK
                + (", or to some hosts with Policy(network=[...])." if offers_list else ".")
                + " Listening on loopback needs Policy(shell=True)."
                * (policy.processes and action == "tcp")
            )
        case "metadata" if not files or paths.is_within(files[0], startup.own_folders):
            return ""
        case "metadata" | "owner" if files and not paths.could_own(files[0]):
            return ""
    return _never_allowed(action) if action in _NEVER_ALLOWED else ""


def _never_allowed(action: str) -> str:
    return (
        f"The sandbox does not allow {_NEVER_ALLOWED[action]}. Do without it, or use a tool. Only "
        f'Policy(confinement="off") lifts that'
        + (", and the call needs root as well." if action == "privilege" and os.geteuid() else ".")
    )
