"""One call of a tool: its record, and what the tool can learn of it."""

from __future__ import annotations

import os
from _contextvars import ContextVar

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any

    from stepbox._engine.messages import Encoded

    Tool = Callable[..., Any]

# An integration's context manager surrounds each tool call of the steps that this context runs.
# It is given the tool's name and the tool, and gives what to call in the tool's place.
around_calls: ContextVar[Callable[[str, Tool], AbstractContextManager[Tool]] | None] = ContextVar(
    "stepbox_around_calls", default=None
)
_current: ContextVar[Call | None] = ContextVar("stepbox_current_call", default=None)


class Call:
    """All runs of a step share a call's record. `state` is "running", "answered" or "paused"."""

    state = "running"
    is_resumed = False
    id: str | None = None
    # The arguments are kept until their digest is needed, which for most calls is never.
    arguments: Encoded | None = None
    digest: bytes | None = None
    # The answer as the worker got it. None if there was no room to keep it.
    body: Encoded | None = None
    error: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name


class Making:
    """Surrounds a tool while it makes `call`, and gives the function to call."""

    __slots__ = ("_around", "_call", "_token", "_tool")

    def __init__(self, call: Call, tool: Tool) -> None:
        self._call, self._tool, around = call, tool, around_calls.get()
        self._around = None if around is None else around(call.name, tool)

    def __enter__(self) -> Tool:
        self._token = _current.set(self._call)
        try:
            return self._tool if self._around is None else self._around.__enter__()
        except BaseException:
            _current.reset(self._token)
            raise

    def __exit__(self, *exception: Any) -> None:
        try:
            if self._around is not None:
                self._around.__exit__(*exception)
        finally:
            _current.reset(self._token)


def id_of(call: Call) -> str:
    """Drawn on first use, since few calls are asked for theirs."""
    # setdefault is atomic, and two of a tool's threads may ask at once.
    return call.id or vars(call).setdefault("id", os.urandom(16).hex())


class CurrentCall(Frozen):
    id: str
    """Unique to this call, and the same when it is made again, after a load too."""
    is_resumed: bool
    """Whether this is the call that was `Session.pending`, made again by `resume`."""

    def __init__(self, *, id: str, is_resumed: bool) -> None:
        self.__dict__.update(id=id, is_resumed=is_resumed)


def current_call() -> CurrentCall:
    """The `id` and `is_resumed` of the call that this tool is making. RuntimeError elsewhere."""
    if (call := _current.get()) is None:
        raise RuntimeError(
            "current_call() works only within a tool that the code has called. Start a tool's own "
            "threads with contextvars.copy_context().run."
        )
    return CurrentCall(id=id_of(call), is_resumed=call.is_resumed)
