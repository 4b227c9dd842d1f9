"""An uncaught exception as CPython would print it, with only the code's own frames."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from typing import Any

import stepbox
from stepbox._guest.advice import hints
from stepbox._guest.compat.versions import missing_suggestion
from stepbox._guest.step import sources

_HUGE_MESSAGE = 1 << 20
_SHOWN_END = 2000
# CPython prints no more of a traceback than its innermost frames.
_SHOWN_FRAMES = 1000
# The standard library, and this package.
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.__file__, stepbox.__file__))


def describe(error: BaseException, filename: str | None) -> tuple[int, str, str, bool]:
    """The line in the step named `filename` (or 0), traceback, advice, and if it was refused."""
    frames = list(traceback.walk_tb(error.__traceback__))
    lines = [line for frame, line in frames if frame.f_code.co_filename == filename and line]
    if isinstance(error, SyntaxError) and filename and error.filename == filename:
        lines.append(error.lineno or 0)
        # The compiler, unlike the parser, quotes only from real files.
        error.text = error.text or sources.line(filename, lines[-1]) or None
    for name in {frame.f_code.co_filename for frame, _ in frames}:
        sources.restore(name)
    number = max(lines[-1], 0) if lines else 0
    line = sources.line(filename, number) if filename else ""
    # Advice comes first, since formatting may make calls that fail.
    advice, was_refused = hints.for_error(error, line)
    return number, _format(error), advice, was_refused


def own_frames(error: BaseException) -> list[tuple[str, int, str, str]]:
    """The file, line, function and source of each, within the bounds of src/wire/messages.h."""
    frames = [
        (frame.f_code.co_filename, max(line or 0, 0), frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_own(frame.f_code.co_filename)
    ]
    del frames[1:-99]
    return [
        (file[:300], line, function[:300], linecache.getline(file, line).strip()[:300])
        for file, line, function in frames
    ]


def _is_own(filename: str) -> bool:
    """A step, text that the code gave to exec, or a module that is not an installed library."""
    if sources.is_step(filename) or filename == "<string>":
        return True
    is_installed = "-packages" + os.sep in filename or filename.startswith(_LIBRARIES)
    return os.path.isabs(filename) and not is_installed


def _format(error: BaseException) -> str:
    limit = None if hasattr(sys, "tracebacklimit") else -_SHOWN_FRAMES
    report = traceback.TracebackException.from_exception(
        error, limit=limit, lookup_lines=False, compact=True
    )
    pending: list[tuple[Any, Any]] = [(report, error)]
    while pending:
        part, exception = pending.pop()
        part.stack[:] = [frame for frame in part.stack if _is_own(frame.filename)]
        part._str = _shortened(part._str) + missing_suggestion(exception)
        linked = [(part.__cause__, exception.__cause__), (part.__context__, exception.__context__)]
        if members := getattr(part, "exceptions", None):
            linked += zip(members, exception.exceptions, strict=False)
        pending += [pair for pair in linked if pair[0] is not None]
    return "".join(report.format())


def _shortened(message: str) -> str:
    """Formatting copies a message several times, and the copies count against the memory limit."""
    if len(message) < _HUGE_MESSAGE:
        return message
    omitted = len(message) - 2 * _SHOWN_END
    return (
        f"{message[:_SHOWN_END]}\n... [{omitted} characters omitted] ...\n{message[-_SHOWN_END:]}"
    )
