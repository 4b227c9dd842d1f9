"""The record of one step's tool calls. Every step has one, in case a tool pauses it."""

from __future__ import annotations

import time

from stepbox._host.tools.calls import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from stepbox._engine.messages import Encoded, ToolRequest
    from stepbox._engine.protocol import Engine
    from stepbox._model.limits import Limits

    # A call, its args and kwargs, and the payload of its Pause.
    Paused = tuple[Call, tuple[Any, ...], dict[str, Any], Any]

    class Replay(Protocol):
        """See stepbox._host.pausing.replay."""

        def route(self, request: ToolRequest) -> list[tuple[ToolRequest, Call, bool]]: ...
        def unseen(self, stream: str, start: int, text: str) -> str: ...
        def end(self) -> None: ...


# The worker chooses how many arguments there are. Past this, their digests are taken at once.
_ARGUMENT_ROOM = 16 << 20
_DISPLAY_ROOM = 64 << 10
# The least time, in seconds, that the calls under way get to end once their step has paused.
_LEAST_WAIT = 30.0


class Journal:
    """The calls of the request `number`. Tools' threads may call `answered` and `pause`.

    Without `digest_of` the step can never be resumed, and no arguments or answers are kept. Those
    that are kept are the bytes on the wire, and no copies.
    """

    paused: Paused | None = None
    replay: Replay | None = None
    is_stopping = False
    has_ended = False

    def __init__(
        self,
        engine: Engine,
        number: int,
        limits: Limits | None = None,
        digest_of: Callable[[ToolRequest], bytes] | None = None,
    ) -> None:
        self._engine, self._number, self._digest_of = engine, number, digest_of
        self.answer_room = ((limits and limits.value_size) or 2**63) if digest_of else 0
        self._argument_room = _ARGUMENT_ROOM
        # The calls that this run has made, and so not those that it has replayed.
        self.calls: dict[int, Call] = {}
        # The tickets that get no answer while the step lasts.
        self.withheld: list[int] = []
        # How many characters of each stream the step has printed live.
        self.streamed: dict[str, int] = {}
        # The stream "display", which has a line for each output that was shown live.
        self.displayed = ""

    def begin(self, request: ToolRequest) -> Call:
        call = self.calls[request.ticket] = Call(request.name)
        if self._digest_of is not None:
            if (size := len(request.arguments)) <= self._argument_room:
                self._argument_room -= size
                call.arguments = request.arguments
            else:
                call.digest = self._digest_of(request)
        return call

    def answered(self, ticket: int, body: Encoded, error: str | None) -> bool:
        """Whether the answer may go to the worker."""
        call = self.calls.get(ticket)
        if call is None or self.has_ended:
            return True
        if len(body) <= self.answer_room:
            self.answer_room -= len(body)
            call.body = body
        is_withheld = self.is_stopping
        if is_withheld:
            self.withheld.append(ticket)
        call.error, call.state = error, "answered"
        return not is_withheld

    def pause(self, ticket: int, args: Any, kwargs: Any, payload: Any) -> bool:
        """False if the call's step is over."""
        call = self.calls.get(ticket)
        if call is None or self.has_ended:
            return False
        # setdefault is atomic, and two threads may pause at once.
        vars(self).setdefault("paused", (call, args, kwargs, payload))
        self.withheld.append(ticket)
        self.stop()
        call.state = "paused"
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

    def is_unseen_display(self, forms: dict[str, Any]) -> bool:
        from hashlib import blake2b

        digest = blake2b(digest_size=12)
        for content in (*forms, *forms.values()):
            digest.update(content if type(content) is bytes else content.encode())
        line = f"{digest.hexdigest()}\n"
        if len(self.displayed) < _DISPLAY_ROOM:
            self.displayed += line
        return bool(self.unseen("display", line))

    def end(self) -> None:
        self.has_ended, self.is_stopping = True, False
        if self.replay is not None:
            self.replay.end()
        self.calls, self.paused, self.replay, self._digest_of = {}, None, None, None
