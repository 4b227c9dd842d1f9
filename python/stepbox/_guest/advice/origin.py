"""Where an exception was raised. Advice reads this, and never the exception's message."""

from __future__ import annotations

from itertools import takewhile
from traceback import walk_tb
from types import TracebackType
from typing import Any

from stepbox._guest.step import sources


def innermost(error: BaseException) -> TracebackType | None:
    found, entry = None, error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_consts or code.co_names or code.co_varnames:  # Cython adds empty frames.
            found = entry
        entry = entry.tb_next
    return found


def package(error: BaseException) -> str:
    entry = innermost(error)
    return str(entry.tb_frame.f_globals.get("__package__")) if entry else ""


def is_tool(error: BaseException) -> bool:
    return package(error) == "stepbox._guest.tools"


def library_locals(error: BaseException) -> list[dict[str, Any]]:
    """The variables of each frame below the last step's, innermost first."""
    frames = reversed([frame for frame, _ in walk_tb(error.__traceback__)])
    below = takewhile(lambda frame: not sources.is_step(frame.f_code.co_filename), frames)
    return [dict(frame.f_locals) for frame in below]
