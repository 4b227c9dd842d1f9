"""What `stepbox.subscribe` reports. Later releases may add classes and fields.

The fields hold everything, source and values included. `str(event)` and `repr(event)` are one
printable line that holds neither.
"""

from __future__ import annotations

from typing import Any

from stepbox._model.faults import describe, one_line, summary
from stepbox._model.frozen import Frozen
from stepbox._model.limits import Limits
from stepbox._model.result import Error, Result
from stepbox._model.subscriptions import Subscription

__all__ = [
    "ConnectionAttempted",
    "Crashed",
    "Event",
    "FailureRepeated",
    "LimitHit",
    "Refused",
    "RolledBack",
    "Step",
    "StepEnded",
    "StepRunning",
    "StepStarted",
    "Subscription",
    "ToolCalled",
    "ToolStarted",
    "VariablesLost",
]


class _Record(Frozen):
    """Equal only to itself, so that it can be a key whatever its fields hold."""

    def __init__(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self}>"


class Step(_Record):
    """One call of `run`. All of its events hold the same object."""

    session: Any
    """The `stepbox.Session`."""
    session_id: str
    """Random, and the same for all steps of the session."""
    number: int
    """The N of `<step N>` in tracebacks."""
    code: str
    limits: Limits

    def __str__(self) -> str:
        return f"step {self.number} of session {self.session_id}"


class Event(_Record):
    """The base of all events."""

    step: Step

    def _what(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return one_line(f"{self.step} {self._what()}")


class StepStarted(Event):
    """The first event of every step."""

    def _what(self) -> str:
        return "started"


class StepRunning(Event):
    """The step has not ended yet. Delivered on a background thread. Seconds and bytes."""

    wall_time: float
    cpu_time: float
    memory: int
    line: int | None
    tools: tuple[str, ...]
    """The tools that it is waiting for."""
    overdue: bool
    """The code was stopped at `total_timeout`, but a tool keeps `run` from returning."""

    def _what(self) -> str:
        where = f" at line {self.line}" if self.line else ""
        text = (
            f"is still running{where} after {self.wall_time:.1f} s "
            f"(CPU {self.cpu_time:.1f} s, memory {self.memory / 2**20:.0f} MiB)"
        )
        if self.tools:
            text += f", waiting for the tool {', '.join(dict.fromkeys(self.tools))}"
        if self.overdue:
            text += ". It is past Limits.total_timeout; set Limits.tool_timeout to end such waits"
        return text


class _ToolEvent(Event):
    call_id: str
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class ToolStarted(_ToolEvent):
    """A tool is about to run. Delivered on its thread, in its context."""

    def _what(self) -> str:
        return f"is calling the tool {self.name}"


class ToolCalled(_ToolEvent):
    """A tool has returned or raised. One that outlives its step is reported after `StepEnded`."""

    duration: float
    value: Any
    exception: BaseException | None

    def _what(self) -> str:
        fault = self.exception
        outcome = "returned" if fault is None else f"raised {type(fault).__name__}"
        return f"called the tool {self.name}, which {outcome} after {self.duration:.3f} s"


class ConnectionAttempted(Event):
    """The code asked for a connection, under a list of hosts. Delivered as the step ends."""

    host: str
    """The name that was looked up, or else the address."""
    address: str | None
    """None if the name was refused before any lookup."""
    port: int | None
    """None if a lookup was refused that named no port."""
    allowed: bool
    """The policy let it through. The server may still have turned it down."""

    def _what(self) -> str:
        verdict = "allowed" if self.allowed else "refused"
        port = "" if self.port is None else f" port {self.port}"
        return f"was {verdict} a connection to {self.host}{port}"


class _FailureEvent(Event):
    error: Error

    def _cause(self) -> str:
        return describe(self.error, self.step.limits)


class LimitHit(_FailureEvent):
    """A limit ended the step. `error.kind` says which."""

    def _what(self) -> str:
        return f"hit a limit: {self._cause()}"


class Crashed(_FailureEvent):
    """The worker died, or broke the protocol."""

    def _what(self) -> str:
        return f"crashed: {summary(self.error, self.step.limits)}"


class Refused(_FailureEvent):
    """The step ended because the policy or the kernel refused something."""

    def _what(self) -> str:
        return f"was refused an operation: {self._cause()}"


class RolledBack(_FailureEvent):
    """The variables are as they were before the step."""

    def _what(self) -> str:
        return f"was rolled back ({self.error.kind})"


class VariablesLost(_FailureEvent):
    """There was nothing to roll back to, so the session was reset."""

    def _what(self) -> str:
        return f"lost the session's variables ({self.error.kind}): the session was reset"


class FailureRepeated(_FailureEvent):
    """The same failure as in a recent step of the session. `error.repeats` counts them."""

    def _what(self) -> str:
        return f"has failed in the same way {self.error.repeats} times: {self._cause()}"


class StepEnded(Event):
    """The last event of every step. Either `run` returns `result`, or it raises `exception`."""

    result: Result | None
    exception: BaseException | None
    duration: float

    def _what(self) -> str:
        after = f"after {self.duration:.3f} s"
        if self.result is None:
            return f"was abandoned {after}: the host raised {type(self.exception).__name__}"
        if self.result.error is None:
            return f"ended {after}"
        return f"failed {after}: {describe(self.result.error, self.step.limits)}"
