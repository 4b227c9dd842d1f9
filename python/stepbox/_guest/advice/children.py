"""Explains what the sandbox refused to child processes that then failed (src/shim/refusals.c)."""

from __future__ import annotations

import os
import struct
import sys
from errno import EAGAIN, errorcode

from stepbox._guest import startup
from stepbox._guest.advice import refusals

_RECORD = struct.Struct("=ii16s16s492s492s")
_MOST_READ = 64
_MOST_EXPLAINED = 16
_MOST_TOLD = 3


def for_command(error: int, program: str) -> list[tuple[str, ...]]:
    """For a failed command, each as wire::Advice. `error` is why `program` did not start."""
    if error:
        advice = refusals.explain_call("start", error, [program] if program else [])
        return [(advice,)] if advice and (program or error == EAGAIN) else []
    found: list[tuple[str, ...]] = []
    for text, number, files in _explain(_take()):
        signs = [os.path.basename(path.rstrip("/")) or "/" for path in files]
        # Its words for the error could be about any of the files, so they count only for the last.
        if number > 0 and not (files and found):
            signs += (os.strerror(number), errorcode[number])
        found.append((text, *signs))
    return found


def warn_if_failed(status: int) -> None:
    """For a child that a step has waited for."""
    records = _take()
    if status:
        from stepbox._guest.display.publisher import publisher

        told = [text for text, _, files in _explain(records) if not refusals.are_settings(files)]
        for text in told[:_MOST_TOLD]:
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


def _explain(records: bytes) -> list[tuple[str, int, list[str]]]:
    """The latest first, each with its error's number and its files."""
    found: dict[str, tuple[str, int, list[str]]] = {}
    for _, number, *fields in reversed(list(_RECORD.iter_unpack(records))):
        program, action, *names = (os.fsdecode(field.partition(b"\0")[0]) for field in fields)
        files = list(filter(None, names))
        # Python tries to list each entry of its path, and a project's folder is not granted.
        if len(found) == _MOST_EXPLAINED or (action == "read" and names[0] in sys.path):
            continue
        if advice := refusals.explain_call(action, number, files):
            text = f"This was refused to {program!r} before it failed, and may be why. {advice}"
            found.setdefault(advice, (text, number, files))
    return list(found.values())
