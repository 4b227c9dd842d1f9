"""The record of one step's tool calls. Every step has one, in case a tool pauses it."""

from __future__ import annotations

import time
from _contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any, Protocol

    from stepbox._engine.messages import Encoded, ToolRequest
    from stepbox._engine.protocol import Engine
    from stepbox._model.limits import Limits

    # A tool's name, args and kwargs, and the payload of its Pause.
    Paused = tuple[str, tuple[Any, ...], dict[str, Any], Any]

    class Replay(Protocol):
        """See stepbox._host.pausing.replay."""

        def route(self, request: ToolRequest) -> list[tuple[ToolRequest, Call | None]]: ...
        def unseen(self, stream: str, start: int, text: str) -> str: ...
        def end(self) -> None: ...


# The worker chooses how many arguments there are. Past this, calls are known by name and size.
_ARGUMENT_ROOM = 16 << 20
# The least time, in seconds, that the calls under way get to end once their step has paused.
_LEAST_WAIT = 30.0

# An integration's context manager surrounds each tool call of the steps that this context runs.
# It is told whether the call is the pending one, being made again.
around_calls: ContextVar[Callable[[bool], AbstractContextManager[object]] | None] = ContextVar(
    "stepbox_around_calls", default=None
)


class Call:
    """`state` is "running", "answered", "paused", or "pending" for the first to pause."""

    __slots__ = ("arguments", "body", "digest", "error", "name", "size", "state")

    def __init__(self, name: str, size: int, arguments: Encoded | None) -> None:
        self.name, self.size, self.arguments = name, size, arguments
        self.state = "running"
        self.digest: bytes | None = None
        # The answer as the worker got it. None if there was no room to keep it.
        self.body: bytes | None = None
        self.error: str | None = None


class _Nothing:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


_NOTHING = _Nothing()


class Journal:
    """The calls of the request `number`. Tools' threads may call `answered` and `pause`."""

    paused: Paused | None = None
    replay: Replay | None = None
    is_stopping = False
    has_ended = False
    resumed_ticket: int | None = None

    def __init__(self, engine: Engine, number: int, limits: Limits | None) -> None:
        self._engine, self._number = engine, number
        self._answer_room = (limits and limits.value_size) or 2**63
        self._argument_room = _ARGUMENT_ROOM
        self.calls: dict[int, Call] = {}
        # The tickets that get no answer while the step lasts.
        self.withheld: list[int] = []
        # How many characters of each stream the step has printed live.
        self.streamed: dict[str, int] = {}

    def begin(self, request: ToolRequest) -> None:
        size = len(request.arguments)
        is_kept = size <= self._argument_room
        self._argument_room -= size * is_kept
        self.calls[request.ticket] = Call(
            request.name, size, request.arguments if is_kept else None
        )

    def surround(self, ticket: int) -> AbstractContextManager[object]:
        around = around_calls.get()
        return _NOTHING if around is None else around(ticket == self.resumed_ticket)

    def answered(self, ticket: int, body: Encoded, error: str | None) -> bool:
        """Whether the answer may go to the worker."""
        call = self.calls.get(ticket)
        if call is None or self.has_ended:
            return True
        if len(body) <= self._answer_room:
            self._answer_room -= len(body)
            call.body = bytes(body)
        is_withheld = self.is_stopping
        if is_withheld:
            self.withheld.append(ticket)
        call.error, call.state = error, "answered"
        return not is_withheld

    def pause(self, ticket: int, paused: Paused) -> bool:
        """False if the call's step is over."""
        call = self.calls.get(ticket)
        if call is None or self.has_ended:
            return False
        # setdefault is atomic, and two threads may pause at once.
        is_first = vars(self).setdefault("paused", paused) is paused
        self.withheld.append(ticket)
        self.stop()
        call.state = "pending" if is_first else "paused"
        return True

    def stop(self) -> None:
        """The engine undoes a cancelled step, and its code waits in its call until then."""
        self.is_stopping = True
        self._engine.cancel(self._number)

    def await_calls(self, limits: Limits) -> None:
        """A concurrent call that was cut off could be neither replayed nor safely made again."""
        deadline = time.monotonic() + (limits.tool_timeout or max(limits.timeout or 0, _LEAST_WAIT))
        for call in list(self.calls.values()):
            while call.state == "running" and time.monotonic() < deadline:
                time.sleep(0.002)

    def unseen(self, stream: str, text: str) -> str:
        """The part of some live output that no earlier run of this step has passed on."""
        if self.has_ended:
            return text
        start = self.streamed.get(stream, 0)
        self.streamed[stream] = start + len(text)
        return text if self.replay is None else self.replay.unseen(stream, start, text)

    def end(self) -> None:
        self.has_ended, self.is_stopping = True, False
        if self.replay is not None:
            self.replay.end()
        self.calls, self.paused, self.replay = {}, None, None
