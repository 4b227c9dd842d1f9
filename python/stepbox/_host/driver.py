"""Takes a session's requests through its engine, and their values in and out."""

from __future__ import annotations

import os
from _contextvars import ContextVar

from stepbox._engine.messages import (
    CallRequest,
    GetVariableRequest,
    Outcome,
    SetToolsRequest,
    SetVariablesRequest,
    StepRequest,
    ToolRequest,
)
from stepbox._host.observe.watch import report_connections
from stepbox._host.output import Listeners
from stepbox._host.tools.toolbox import Toolbox
from stepbox._host.turns import Turns
from stepbox._host.values.converter import HostConverter
from stepbox._model.errors import SandboxError, SessionLostError
from stepbox._model.limits import Limits
from stepbox._model.result import Error, Result, StepError, with_failure
from stepbox._values.opaque import Opaque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from stepbox._engine.messages import Dialect, Effect, Encoded, Request
    from stepbox._engine.protocol import Engine, EnginePool
    from stepbox._host.pausing.paused_step import PausedStep
    from stepbox._model.policy import Policy

    T = TypeVar("T")

_UNBOUNDED = 2**64 - 1
# Room for an Opaque's text, however small Limits.value_size is.
_LEAST_ROOM = 1 << 20


def _reentry() -> Exception:
    return ValueError(
        "a tool cannot use the session that called it, which is waiting for the tool. "
        "Use another session."
    )


class Cancellation:
    """Stops the requests that one action makes of one session, and no others.

    `cancel` is for any thread and any moment, even before the action has begun.
    """

    def __init__(self) -> None:
        self._is_requested = False
        self._driver: Driver | None = None
        self._request: tuple[Engine, int] | None = None
        self.ended_step: tuple[int, str] | None = None

    def apply(self, driver: Driver, action: Callable[[], T]) -> T:
        self._driver, token = driver, _cancellation.set(self)
        try:
            return action()
        finally:
            self._driver = None  # A tool's copy of the context may outlive the session.
            _cancellation.reset(token)

    def follow(self, driver: Driver, number: int) -> bool:
        """A request is about to start. False if it is another session's, made by a tool."""
        if driver is not self._driver:
            return False
        self._request = (driver.engine, number)
        if self._is_requested:
            self.cancel()
        return True

    def cancel(self) -> None:
        self._is_requested = True
        if request := self._request:
            request[0].cancel(request[1])

    def mark_unseen(self) -> None:
        """The action has ended, and nobody will get the result of its step."""
        if self._request and self.ended_step:
            self._request[0].mark_unseen(*self.ended_step)


_cancellation: ContextVar[Cancellation | None] = ContextVar("stepbox_cancellation", default=None)


class HeldCheckpoints:
    """A named session's go from driver to driver, so `Checkpoint` knows its session by this."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # By each checkpoint's number: what makes a driver as it was then.
        self.ways_back: dict[int, Callable[[Driver], None]] = {}


class Driver:
    """A session's state in the host. Hold a turn around every method but `cancel` and `close`."""

    def __init__(
        self,
        pool: EnginePool,
        engine: Engine,
        limits: Limits,
        listeners: Listeners | None = None,
        converter: HostConverter | None = None,
    ) -> None:
        self.pool, self.engine, self.codec = pool, engine, pool.codec
        self.limits, self.listeners = limits, listeners or Listeners()
        # What the session was opened with. None for a copy that only saves it.
        self.policy: Policy | None = None
        self.id = os.urandom(6).hex()
        # A framework's conventions, which go into each step's request.
        self.dialect: Dialect | None = None
        self.converter = converter or HostConverter()
        self.toolbox = Toolbox(engine, self.codec, self.converter)
        self.turns = Turns(_reentry, engine.require_own)
        self.steps = 0
        self.paused: PausedStep | None = None
        # In place of `paused`, where a named session's keeper only stores it.
        self.paused_bytes = b""
        # The step at which the session was loaded, and what the next result is to say of that.
        self.load_notes: tuple[int, list[str]] = (0, [])
        self.next_request = 1
        self.checkpoints = HeldCheckpoints(engine)

    def allow_queries(self) -> None:
        """Between requests. From now on, a tool may call into the worker that waits for it."""
        from stepbox._host.tools.queries import QueryingEngine

        engine: Any = QueryingEngine(self.engine, self.codec, self.converter, self.limits)
        self.engine = self.toolbox.engine = engine

    def ask(self, request: Request, limits: Limits | None = None) -> Outcome:
        """Perform a request that is no step. Its failure is a StepError."""
        outcome = self.perform(request, limits or self.limits)
        result, error = outcome.result, outcome.result.error
        if error is not None and error.kind == "exception" and result.state == "kept":
            # The error's own text tells what became of the variables, which is beside the point.
            text = error.traceback.rstrip() or f"{error.type}: {error.message}"
            result = result._replace(error=error._replace(_text=text))
        result.raise_for_error()
        return outcome

    def set_variables(self, values: dict[str, object]) -> None:
        """All or nothing. The handles in them last for as long as a reset would send them again."""
        converter, encoded, handles = self.converter, {}, {}
        try:
            for name, value in values.items():
                handles[name] = converter.sent = []
                try:
                    encoded[name] = self.codec.encode(value, converter)
                except TypeError as fault:
                    raise TypeError(f"the variable {name!r} cannot be copied: {fault}") from None
            self.ask(SetVariablesRequest(encoded))
        except Exception:
            converter.handles.free(number for numbers in handles.values() for number in numbers)
            raise
        finally:
            converter.sent = []
        converter.handles.pin(handles)

    def get_variable(self, name: str) -> Any:
        outcome = self.ask(GetVariableRequest(name)) if name.isidentifier() else None
        if outcome is None or outcome.value is None:
            raise KeyError(name)
        return self.answer_of(outcome, self.limits)

    def set_tools(self, tools: dict[str, Callable[..., Any]]) -> None:
        if paths := self.toolbox.new_private_paths(tools):
            self._require_closed(paths)
        self.ask(SetToolsRequest(self.toolbox.describe(tools)))
        self.toolbox.replace(tools)

    def _require_closed(self, paths: list[str]) -> None:
        if self.policy is None or self.policy.confinement == "off":
            return
        function = "stepbox._guest.tools.namespaces.first_readable"
        if (path := self.call(function, (paths,), self.limits, "query", function)) in paths:
            raise ValueError(
                f"the code could read {path}, which is for the host alone. Keep it outside the "
                "workspace and the folders that the policy opens."
            )

    def call(
        self, function: str, arguments: tuple[object, ...], limits: Limits, effect: Effect, key: str
    ) -> Any:
        try:
            encoded = self.codec.encode(arguments, self.converter)
            handles = self.converter.sent
        finally:
            self.converter.sent = []
        outcome = self.ask(CallRequest(function, encoded, limits, effect, key), limits)
        if effect == "setup":
            self.converter.handles.pin({f"<{key}>": handles})
        return self.answer_of(outcome, limits)

    def fork(self, disposable: bool) -> Driver:
        engine = self.engine.fork(disposable)
        if isinstance(engine, Error):
            raise StepError(engine)
        child = Driver(self.pool, engine, self.limits, self.listeners, self.converter.fork())
        child.toolbox.replace(self.toolbox.tools)
        child.steps, child.dialect, child.policy = self.steps, self.dialect, self.policy
        return child

    def is_lost(self) -> bool:
        """Whether its connection is, which takes a round trip to learn. Any thread may ask."""
        try:
            if not self.pool.is_local:
                self.engine.progress()
        except (SandboxError, ValueError) as fault:
            return isinstance(fault, SessionLostError)
        return False

    def cancel(self) -> None:
        self.engine.cancel(self.next_request - 1)

    def reset(self) -> None:
        self.engine.reset()
        self.toolbox.cancel_calls()
        self.converter.handles.reset()
        self.steps, self.paused, self.load_notes = 0, None, (0, [])

    def close(self) -> None:
        self.engine.close()
        self.toolbox.close()
        self.checkpoints.ways_back.clear()
        self.converter.handles.clear()

    def perform(self, request: Request, limits: Limits) -> Outcome:
        """Start a request, and serve its tool calls and output until it ends."""
        engine = self.engine
        faults: dict[str, str] = {}
        number, self.next_request = self.next_request, self.next_request + 1
        cancellation = _cancellation.get()
        if cancellation is not None and not cancellation.follow(self, number):
            cancellation = None
        try:
            event = engine.start(number, request)
            while not isinstance(event, Outcome):
                if isinstance(event, ToolRequest):
                    event = self.toolbox.serve(event, limits)
                    continue
                if event is not None:
                    self.listeners.hear(event, self.toolbox.journal, faults)
                event = engine.next()
            if self.toolbox.journal.is_stopping:
                self.toolbox.journal.await_calls(limits)
        except BaseException:
            abandoned = engine.abandon()
            self.toolbox.cancel_calls()
            if abandoned is not None:
                self._note_ending(abandoned)
                if isinstance(request, StepRequest):
                    self.toolbox.end_step(abandoned)
                    report_connections(abandoned.connections)
            raise
        self._note_ending(event)
        if cancellation is not None and isinstance(request, StepRequest):
            cancellation.ended_step = (event.step, event.result.state)
        if faults:
            event.result.warnings.extend(faults.values())
        return event

    def _note_ending(self, outcome: Outcome) -> None:
        self.steps, result = outcome.step, outcome.result
        if result.error and (result.state != "kept" or result.error.kind == "cancelled"):
            self.toolbox.cancel_calls()
            if result.state == "reset":
                self.converter.handles.reset()

    def result_of(self, outcome: Outcome, limits: Limits) -> Result:
        """The outcome's result, with its value."""
        result, encoded, converter = outcome.result, outcome.value, self.converter
        if result.files and self.dialect and self.dialect.notebook:
            result = result._replace(_names_files=True)
        if result.stderr or result.outputs:
            result = result._replace(_output_limit=limits.output)
        answers = self.toolbox.take_answers()
        if result.is_final_answer and answers:
            return result._replace(value=answers[0])
        if encoded is None:
            return result
        lookups, converter.text = converter.handles.lookups, None
        try:
            changes = {"value": self._decode(encoded, limits)}
            if converter.text is not None and not result.is_final_answer:
                changes["_own_text"] = converter.text
            if converter.handles.lookups != lookups:
                changes["_masked"] = self.codec.decode(encoded, converter.for_showing(), _UNBOUNDED)
            result.__dict__.update(changes)  # Nobody else has it yet.
            return result
        except ValueError as fault:
            if result.is_final_answer:
                return with_failure(result, "exception", fault)
            return result._replace(value=Opaque("object", f"<a value that was refused: {fault}>"))

    def answer_of(self, outcome: Outcome, limits: Limits) -> Any:
        try:
            return None if outcome.value is None else self._decode(outcome.value, limits)
        except ValueError as fault:
            failed = with_failure(outcome.result, "exception", fault)
        failed.raise_for_error()

    def _decode(self, encoded: Encoded, limits: Limits) -> Any:
        room = max(limits.value_size or _UNBOUNDED, _LEAST_ROOM)
        return self.codec.decode(encoded, self.converter, room)
