"""The worker's engine (src/worker). Only a template's interpreter loads it."""

from collections.abc import Callable
from io import TextIOWrapper
from types import CodeType
from typing import Any, NoReturn

def serve() -> NoReturn: ...
def memory_limit() -> int:
    """Of the current step, in bytes. 0 if there is none."""

def failed_calls() -> list[tuple[str, int, int, int, tuple[bytes, bytes]]]:
    """Newest first: the action, errno, a code object's id, an offset in it, and absolute paths."""

def holds_items(container: object, items: list[Any], /) -> bool:
    """Whether a list holds those very objects, or a dict has them as keys and then values."""

def is_script() -> bool: ...
def adopt_stream(stream: TextIOWrapper, /) -> None:
    """Gives a new stdout or stderr the write methods of src/worker/step/printing.h."""

def call_tool(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
    """The tool's value, or its exception. Off the main thread, the call is concurrent."""

def start_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> int:
    """Starts a concurrent call, and returns its id."""

def answered_calls() -> list[int]:
    """Never waits. There may be more once `channel_descriptor()` is readable."""

def finish_call(call_id: int, /) -> Any: ...
def forget_call(call_id: int, /) -> None: ...
def channel_descriptor() -> int: ...
def can_display() -> bool:
    """Whether this thread may send outputs now."""

def send_display(
    action: int,
    display_id: bytes,
    is_last_value: bool,
    text: bytes,
    small_png: bytes,
    forms: tuple[tuple[str, bytes], ...],
    /,
) -> bool:
    """As wire::Display. False if it is larger than Limits.value_size."""

def end_with_answer(value: object, /) -> NoReturn: ...
def origin_of(code: CodeType, /) -> tuple[tuple[Any, str, int, int, int], int] | None:
    """The arguments for `compile_own`, and a place in its result. None for a library's code."""

def compile_own(text: Any, filename: str, start: int, flags: int, level: int, /) -> list[CodeType]:
    """With the session's guards: the source's code object, and then all those within it."""

def add_future_flags(flags: int, /) -> int:
    """Returns all that are in force."""

def take_file() -> int:
    """The descriptor that came with this call, for the caller to close. -1 if there is none."""

def address_of(exporter: Any, /) -> int:
    """Of the first item in its buffer."""

def release_free_memory() -> None: ...
def watch_for_deadlock(is_on: bool, /) -> None:
    """For a throwaway copy that lacks threads. A wait for one fails the call as ThreadsNeeded."""

def trim_memo(pickles: Any, /) -> int:
    """Drops in place the memo's entries that nothing reads, and returns the new size."""

def make_persistent_id(
    known: list[tuple[float, tuple[object]]], set_tables: list[tuple[object, bytes]], /
) -> Callable[[object], tuple[object] | None]:
    """For a pickler. It gives one tuple for all references to a shared number, and appends to
    `set_tables` the arguments of `arrange_set` for each set that would load in another order."""

def arrange_set(items: object, table: bytes, /) -> None: ...
