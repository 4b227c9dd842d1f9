"""A step's logs and value, in a form that an agent can show and keep."""

from typing import Any

from smolagents.local_python_executor import InterpreterError
from smolagents.utils import truncate_content

from stepbox import Opaque, Result
from stepbox._host.extension import (
    count_images,
    fold,
    pictures_for_model,
    preview,
    printed_and_displayed,
    shown_value,
    warnings_without_cuts,
)


class _LongInt(int):
    """An integer with more digits than `str` will write."""

    def __repr__(self) -> str:
        return preview(int(self))


def logs_of(result: Result, length: int, notes: list[str], images: bool) -> str:
    """A step's logs. The engine keeps head and tail, so a second cut gives smolagents' text."""
    # Only stderr is folded: prints read as they do with smolagents' own executor.
    printed = printed_and_displayed(result) + fold(result.stderr)
    logs = truncate_content(printed, length) if length else ""
    warnings = warnings_without_cuts(result)
    remarks = [*(f"Warning: {warning}" for warning in warnings), *notes]
    if result.images:
        remark = pictures_for_model(result, images=images)[1]
        remarks.insert(0, f"[{count_images(len(result.images))}] {remark}".rstrip())
    if remarks and logs and not logs.endswith("\n"):
        logs += "\n"
    return str(logs) + "".join(f"{remark}\n" for remark in remarks)


def printable(value: Any, is_final_answer: bool) -> Any:
    """The agent calls `str` on every output, where an exception would end its run."""
    try:
        str(value)
    except Exception as fault:
        if type(value) is int:
            return _LongInt(value)
        if is_final_answer:
            raise InterpreterError(
                f"The final answer cannot be shown: {type(fault).__name__}: {fault}\n"
                "The variables are kept. Give the answer in another form."
            ) from fault
        return Opaque(type(value).__name__, preview(value))
    return value


def as_the_code_prints(value: Any, result: Result | None) -> Any:
    """An agent shows `str(value)`, which knows nothing of the code's display options or reprs."""
    if type(value) in (bool, int, float, str):  # An IntEnum's copy, say, prints as its value.
        return value
    text = None if result is None else shown_value(result)[1]
    return value if text is None or text == preview(value) else Opaque(type(value).__name__, text)


def encodable(value: Any) -> Any:
    """An agent prints each output, which a lone surrogate would turn into the end of its run."""
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value
