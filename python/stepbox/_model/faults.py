"""What can be said of a failure without quoting the code or its data."""

from __future__ import annotations

from stepbox._model.limits import Limits
from stepbox._model.result import Error

LIMIT_KINDS = frozenset({"int_size", "timeout", "memory", "operations", "disk", "tool_calls"})
_LONGEST_NAME = 80


def one_line(text: str, longest: int = 1000) -> str:
    """`text` with line breaks, terminal escapes and all else that is not printable spelled out."""
    if len(text) > longest:
        text = text[:longest] + "..."
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def name_of(text: str) -> str:
    """The name of one of the code's classes or functions, which the code can set to anything."""
    is_name = text.removeprefix("<").removesuffix(">").isidentifier()
    return one_line(text, _LONGEST_NAME) if is_name else "<unnamed>"


def error_type(error: Error) -> str:
    """One of few values: the class of an exception, or else the kind."""
    return name_of(error.type) if error.type and error.kind == "exception" else error.kind


def describe(error: Error, limits: Limits) -> str:
    return f"{error.kind}: {summary(error, limits)}"


def summary(error: Error, limits: Limits) -> str:
    """An exception's message comes from the worker and may hold data. A stop's is the host's."""
    if error.type is None:
        return one_line(error.message)
    where = f" at line {error.line}" if error.line else ""
    if error.kind == "int_size" and limits.int_bits:
        return (
            f"An integer{where} would have had more than {limits.int_bits:,} bits "
            "(Limits.int_bits)."
        )
    return f"{name_of(error.type)}{where}"
