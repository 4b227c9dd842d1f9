"""Explains what the sandbox refused to child processes that then failed (src/shim/refusals.c)."""

from __future__ import annotations

import os
import struct
import sys
from errno import EAGAIN

from stepbox._guest import startup
from stepbox._guest.advice import refusals

_RECORD = struct.Struct("=ii16s16s492s492s")
_MOST_READ = 64
_MOST_TOLD = 3
# Every login shell tries the first, and every runtime that sizes its heap the second.
_ALWAYS_TRIED = ("/etc/profile.d", "/sys/fs/cgroup/")


def for_command(error: int, program: str) -> list[str]:
    """For a failed command. `error` is why `program` did not start."""
    if error:
        advice = refusals.explain_call("start", error, [program] if program else [])
        return [advice] if advice and (program or error == EAGAIN) else []
    told, settings = _explain(_take())
    if not settings:
        return told
    names = ", ".join(repr(path[:200]) for path in settings[:_MOST_TOLD])
    remark = f"The sandbox refused reading {names}. Programs often try such files and do without."
    if not all(path.startswith("/proc/") for path in settings[:_MOST_TOLD]):
        remark += " The operator can grant one with Policy(read=[...])."
    return [*told[: _MOST_TOLD - 1], remark]


def warn_if_failed(status: int) -> None:
    """For a child that a step has waited for."""
    records = _take()
    if status:
        from stepbox._guest.display.publisher import publisher

        told, _ = _explain(records)
        for text in told:
            publisher.warn(text)


def _take() -> bytes:
    """The latest records."""
    path = os.fsdecode(startup.first_environment[b"STEPBOX_REFUSALS"])
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            os.unlink(path)
            count = os.fstat(file.fileno()).st_size // _RECORD.size
            file.seek(max(count - _MOST_READ, 0) * _RECORD.size)
            return file.read(min(count, _MOST_READ) * _RECORD.size)
    except OSError:
        return b""


def _explain(records: bytes) -> tuple[list[str], list[str]]:
    """Advice, and apart from it the system's files that could not be read. The latest first."""
    found: dict[str, str] = {}
    settings: list[str] = []
    for _, number, *fields in reversed(list(_RECORD.iter_unpack(records))):
        program, action, *names = (os.fsdecode(field.partition(b"\0")[0]) for field in fields)
        is_read = action == "read"
        # Python tries to list each entry of its path, and a project's folder is not granted.
        if is_read and (names[0] in sys.path or names[0].startswith(_ALWAYS_TRIED)):
            continue
        if not (advice := refusals.explain_call(action, number, list(filter(None, names)))):
            continue
        if not (is_read and refusals.are_settings([names[0] + "/"])):
            text = f"This was refused to {program!r} before it failed, and may be why. {advice}"
            found.setdefault(advice, text)
        elif names[0] not in settings:
            settings.append(names[0])
        if len(found) == _MOST_TOLD:
            break
    return list(found.values()), settings
