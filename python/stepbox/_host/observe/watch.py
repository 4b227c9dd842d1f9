"""Where a session meets its observers.

A step that goes well, and that nobody follows, makes no event and imports nothing more.
"""

from __future__ import annotations

from _contextvars import ContextVar, copy_context
from sys import modules
from time import monotonic

from stepbox._host.observe.ticker import Ticker
from stepbox._model.subscriptions import Subscription, subscriptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from contextvars import Context
    from typing import Any, TypeVar

    from stepbox._engine.messages import ConnectionAttempt
    from stepbox._engine.protocol import Engine
    from stepbox._host.observe.steps import Reporter
    from stepbox._model.limits import Limits
    from stepbox._model.result import Result
    from stepbox.events import ToolStarted

    T = TypeVar("T")

# Seconds until a running step is first logged.
FIRST_REPORT = 5.0


def _shortest_interval() -> float:
    intervals = [each._interval for each in tuple(subscriptions) if each._interval is not None]
    return min([FIRST_REPORT, *intervals])


ticker = Ticker(_shortest_interval)


def _log_wants_everything() -> bool:
    # An import statement on every step would cost more than all the rest of the watch.
    wants_everything = getattr(modules.get("stepbox._host.observe.log"), "wants_everything", None)
    if wants_everything is None:
        from stepbox._host.observe import log

        wants_everything = log.wants_everything
    return bool(wants_everything())


class StepWatch:
    """Surrounds one step."""

    follower: Reporter | None = None
    """The step's reporter, if someone wants every event."""
    context: Context | None = None
    """The caller's context, for as long as the step runs."""
    _reporter: Reporter | None = None
    _result: Result | None = None

    def __init__(self, facts: tuple[object, str, int, str, Limits], engine: Engine) -> None:
        self._facts, self._engine = facts, engine
        self.calls: dict[CallWatch, None] = {}

    def _report(self, subscribers: tuple[Subscription, ...] = ()) -> Reporter:
        if self._reporter is None:
            from stepbox._host.observe.steps import Reporter

            self._reporter = Reporter(
                self._facts, self._engine, self._began, subscribers, FIRST_REPORT
            )
        return self._reporter

    def __enter__(self) -> StepWatch:
        self._token = _current_step.set(self)
        self._began = monotonic()
        try:
            # A program that has not imported logging cannot have configured it.
            if subscriptions or ("logging" in modules and _log_wants_everything()):
                self.follower = self._report(tuple(subscriptions))
                self.follower.step_started()
            self.context = copy_context()
            ticker.running[self] = None
            if not ticker.started:
                ticker.start()
        except BaseException as fault:
            self.__exit__(None, fault, None)
            raise
        return self

    def tick(self) -> float:
        if self._reporter is None and monotonic() < self._began + FIRST_REPORT:
            return self._began + FIRST_REPORT
        return self._report().tick(lambda: self.context, [call.name for call in tuple(self.calls)])

    def ended(self, result: Result) -> Result:
        self._result = result
        return result

    def __exit__(self, kind: object, fault: BaseException | None, traceback: object) -> None:
        ticker.running.pop(self, None)
        _current_step.reset(self._token)
        # The copy holds this object, and a cycle would keep the session's processes alive.
        self.context = None
        result = self._result
        if self._reporter or result is None or result.error or result.warnings:
            self._report().step_ended(result, fault)


class CallWatch:
    """Surrounds one tool call, on the tool's thread."""

    __slots__ = ("_args", "_began", "_kwargs", "_started", "_step", "_value", "name")

    def __init__(
        self, step: StepWatch | None, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.name = name
        self._step, self._args, self._kwargs = step, args, kwargs
        self._started: ToolStarted | None = None
        self._value: object = None

    def __enter__(self) -> CallWatch:
        step = self._step
        if step is not None:
            step.calls[self] = None
            if step.follower is not None:
                self._began = monotonic()
                self._started = step.follower.describe_call(self.name, self._args, self._kwargs)
                try:
                    step.follower.emit(self._started)
                except BaseException as fault:
                    self.__exit__(None, fault, None)
                    raise
        return self

    def returned(self, value: T) -> T:
        self._value = value
        return value

    def __exit__(self, kind: object, fault: BaseException | None, traceback: object) -> None:
        step = self._step
        if step is not None:
            del step.calls[self]
            if step.follower is not None and self._started is not None:
                duration = monotonic() - self._began
                step.follower.call_ended(self._started, duration, self._value, fault)


# Tools inherit it, on helper threads too.
_current_step: ContextVar[StepWatch | None] = ContextVar("stepbox_step", default=None)


def watch_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallWatch:
    return CallWatch(_current_step.get(), name, args, kwargs)


def report_connections(attempts: Sequence[ConnectionAttempt]) -> None:
    step = _current_step.get()
    if step is not None and step.follower is not None:
        for attempt in attempts:
            step.follower.connection_attempted(*attempt)
