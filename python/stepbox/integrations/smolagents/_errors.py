"""A failed step as smolagents' exceptions, in the words that its agents and users match."""

from collections.abc import Callable
from typing import Any

from smolagents.local_python_executor import ExecutionTimeoutError, InterpreterError
from smolagents.utils import truncate_content

from stepbox import Error, Limits

# The agent shows the model an error whole, and the traceback repeats what the first line quotes.
_QUOTE_LENGTH = 2000

# From a top-level line and the failing line, to that statement and the condition of an assert.
Locate = Callable[[int, int], tuple[str, str]]


def translate(error: Error, limits: Limits, locate: Locate) -> Any:
    """smolagents' own first line, and then all that stepbox has to say."""
    if error.kind == "timeout":
        seconds = getattr(limits, error.limit or "timeout")
        return ExecutionTimeoutError(
            f"Code execution exceeded the maximum execution time of {seconds} seconds\n{error}"
        )
    if error.kind == "syntax":
        headline = f"Code parsing failed on line {error.line or 1} due to: {_cause(error, '')}"
    elif error.line is None:
        headline = f"Code execution failed due to: {_cause(error, '')}"
    else:
        tops = [each.line for each in error.frames[:1] if each.function == "<module>"]
        statement, condition = locate(tops[0] if tops else error.line, error.line)
        cause = _cause(error, condition)
        if (error.kind, error.type) == ("policy", "ImportError") and statement.startswith("from "):
            cause = f"ImportError: Import from {statement.split()[1]} is not allowed."
        quote = truncate_content(statement, _QUOTE_LENGTH)
        headline = f"Code execution failed at line '{quote}' due to: {cause}"
    return InterpreterError(f"{headline}\n{error}")


def _cause(error: Error, condition: str) -> str:
    message = error.message or (condition if error.type == "AssertionError" else "")
    message = truncate_content(message, _QUOTE_LENGTH)
    return f"{error.type}: {message}" if error.type else message
