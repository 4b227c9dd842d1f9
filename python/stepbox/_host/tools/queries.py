"""Lets a tool call a function in the worker, whose step is waiting for that tool.

The engine knows nothing of it. The host answers the tool's call with a Query, and the worker
sends the function's result as a further call, which the tool's own result then answers. So the
worker's time counts against the step's limits, and each query against Limits.tool_calls.
Clients of protocol 1 send a Query too, so its form is fixed.
"""

from __future__ import annotations

import threading
from collections import deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from stepbox._engine.messages import Outcome, ToolRequest
from stepbox._host.tools.exceptions import describe
from stepbox._model.result import Error, StepError, ToolCall

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded, Event, Request
    from stepbox._engine.protocol import Codec, Engine
    from stepbox._host.values.converter import HostConverter
    from stepbox._model.limits import Limits

_QUERY_CLASS = ("stepbox._guest.tools.queries", "Query")
# In the name of the call that brings an answer. The engine lets any dotted name pass.
_ANSWER_MARK = ".<query "
# The error in a call's record, unless the answer to its query comes.
_UNANSWERED = "still running when the step ended"
_UNBOUNDED = 2**64 - 1


class _Call:
    """A tool's call. `ticket` is that of its latest answer, if it has asked anything."""

    def __init__(self, request: ToolRequest) -> None:
        self.first_ticket = self.ticket = request.ticket
        self.is_detached = request.detached
        self.answer_name = f"{request.name}{_ANSWER_MARK}{request.ticket}>"
        self.lock = threading.Lock()
        # Set while it asks. None is put there if the step ends first.
        self.answers: deque[ToolRequest | None] | None = None
        self.can_ask = True


# The calls that the current context is inside of. Tools inherit it, on helper threads too.
_enclosing: ContextVar[tuple[_Call, ...]] = ContextVar("stepbox_enclosing_calls", default=())


class QueryingEngine:
    """Stands between a driver and its engine, and hides the queries from both.

    A tool may hold up the driver's thread. So the driver and each asking tool have an inbox, and
    whichever waits while the engine is free pulls the events for all.
    """

    def __init__(
        self, engine: Engine, codec: Codec, converter: HostConverter, limits: Limits
    ) -> None:
        self._engine, self._codec, self._converter = engine, codec, converter
        self._room = limits.value_size or _UNBOUNDED
        self._calls: dict[int, _Call] = {}
        self._outer: tuple[_Call, ...] = ()
        self._events: deque[Event] = deque()  # The driver's inbox.
        # For each of this request's records, the ticket of the code's call that it is part of.
        self._owners: list[int] = []
        self._lock = threading.RLock()
        self._pulled = threading.Condition(self._lock)
        self._puller: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def start(self, number: int, request: Request, /) -> Event:
        self._outer, self._owners = _enclosing.get(), []
        self._route(self._engine.start(number, request))
        return self.next()

    def next(self) -> Event:
        event: Event = self._receive(self._events)
        # The driver makes a call in its own context or a copy, which so learns what call it is.
        call = (self._calls[event.ticket],) if isinstance(event, ToolRequest) else ()
        _enclosing.set(self._outer + call)
        return event

    def reply_then_next(self, ticket: int, body: Encoded, error: str | None, /) -> Event:
        ticket = self._close_call(ticket)
        if not self._calls and not self._events:  # No tool is left that could be pulling.
            self._route(self._engine.reply_then_next(ticket, body, error))
        elif self._outcome() is None:
            self._engine.reply(ticket, body, error)
        return self.next()

    def reply(self, ticket: int, body: Encoded, error: str | None, /) -> None:
        self._engine.reply(self._close_call(ticket), body, error)

    def abandon(self) -> Outcome | None:
        with self._lock:
            self._end_queries()
            self._pulled.notify_all()
            self._pulled.wait_for(self._is_free)
        outcome = self._outcome()
        self._events.clear()
        _enclosing.set(self._outer)
        if outcome is None:
            return self._engine.abandon()
        self._engine.mark_unseen(outcome.step, outcome.result.state)
        return outcome

    def current_call(self) -> _Call | None:
        """The call of this session's that the current context is making, if any."""
        calls = list(self._calls.values())
        return next((call for call in _enclosing.get() if call in calls), None)

    def ask(self, call: _Call, function: str, arguments: tuple[object, ...]) -> Any:
        """The result of `function`, which the code can forge. A failure is a StepError."""
        query = describe(Exception())[0] | {"name": "Query", "lineage": [_QUERY_CLASS]}
        query["args"] = (call.answer_name, function, arguments)
        body = self._codec.encode(query, self._converter)
        with call.lock:
            call.answers = deque()
            try:
                if call.can_ask:
                    self._engine.reply(call.ticket, body, _UNANSWERED)
                    if answer := self._receive(call.answers):
                        return self._value_of(answer)
            finally:
                call.answers = None
        raise StepError(Error(kind="cancelled", message="The tool's step has ended."))

    def _value_of(self, answer: ToolRequest) -> Any:
        """An answer holds the value or else its failure, and then any released handles."""
        kind, message = "ValueError", "the answer is malformed"
        try:
            parts = self._codec.decode(answer.arguments, self._converter, self._room)
        except ValueError as fault:
            parts, message = None, str(fault)
        if type(parts) is tuple and [*map(type, parts)] in ([tuple, dict], [tuple, dict, list]):
            values, failure, *released = parts
            self._converter.handles.release(released[0] if released else ())
            if values:
                return values[0]
            kind, message = str(failure.get("type")), str(failure.get("message"))
        raise StepError(Error(kind="exception", type=kind, message=message))

    def _receive(self, inbox: deque[Any]) -> Any:
        while not inbox:
            with self._lock:
                self._pulled.wait_for(lambda: inbox or self._is_free())
                if inbox:
                    break
                self._puller = threading.get_ident()
            try:
                self._route(self._engine.next())
            finally:
                with self._lock:
                    self._puller = None
                    self._pulled.notify_all()
        return inbox.popleft()

    def _is_free(self) -> bool:
        """A thread finds its own mark only where a KeyboardInterrupt has left it."""
        return self._puller in (None, threading.get_ident())

    def _route(self, event: Event) -> None:
        if isinstance(event, ToolRequest):
            return self._route_call(event)
        if isinstance(event, Outcome):
            self._end_queries()
            if len(set(self._owners)) < len(self._owners):
                records = _merged(event.result.tool_calls, self._owners)
                event.result = event.result._replace(tool_calls=records)
        if event is not None:
            self._events.append(event)

    def _route_call(self, request: ToolRequest) -> None:
        asking = [(call, call.answers) for call in list(self._calls.values())]
        for call, answers in asking:
            if request.name == call.answer_name and answers is not None and not answers:
                self._owners.append(call.first_ticket)
                call.ticket = request.ticket
                return answers.append(request)
        self._owners.append(request.ticket)
        if _ANSWER_MARK in request.name:
            self._refuse(request, "the call was cancelled")
        elif not request.detached and any(
            answers is not None and not call.is_detached for call, answers in asking
        ):
            # It comes from the thread that is to answer, so it would wait for that answer.
            self._refuse(request, "a tool cannot be called while a tool reads a variable")
        else:
            self._calls[request.ticket] = _Call(request)
            self._events.append(request)

    def _refuse(self, request: ToolRequest, reason: str) -> None:
        description, summary = describe(RuntimeError(reason))
        body = self._codec.encode(description, self._converter)
        self._engine.reply(request.ticket, body, summary)

    def _outcome(self) -> Outcome | None:
        """The request's, if an asking tool has pulled it."""
        last = self._events[-1] if self._events else None
        return last if isinstance(last, Outcome) else None

    def _close_call(self, ticket: int) -> int:
        if (call := self._calls.get(ticket)) is None:
            return ticket
        with call.lock:  # Another thread of the tool may still be asking.
            call.can_ask = False
            del self._calls[ticket]
            return call.ticket

    def _end_queries(self) -> None:
        for call in list(self._calls.values()):
            call.can_ask = False
            if (answers := call.answers) is not None:
                answers.append(None)


def _merged(records: list[ToolCall], owners: list[int]) -> list[ToolCall]:
    """One record for each of the code's calls, with the error of its last part."""
    merged: dict[int, ToolCall] = {}
    for owner, record in zip(owners, records, strict=True):
        if first := merged.get(owner):
            record = record._replace(name=first.name, duration=first.duration + record.duration)
        merged[owner] = record
    return list(merged.values())
