"""Turning one step, and its tool calls, into events."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context, ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepbox import events
from stepbox._host.observe import log
from stepbox._model.errors import SandboxError
from stepbox._model.faults import LIMIT_KINDS
from stepbox._model.limits import Limits
from stepbox._model.result import Result
from stepbox._model.subscriptions import Subscription, subscriptions

if TYPE_CHECKING:
    from stepbox._engine.protocol import Engine

_NEVER = float("inf")
# How long the end of a step waits for a subscriber that is still busy with a StepRunning.
_REPORT_WAIT = 1.0
# The gaps between the log's reports of a running step double, up to this many seconds.
_LONGEST_GAP = 300.0

_inside_subscriber: ContextVar[bool] = ContextVar("stepbox_inside_subscriber", default=False)


def _deliver(subscription: Subscription, event: events.Event) -> None:
    if subscription not in subscriptions and not subscription._finishes_steps:
        return
    token = _inside_subscriber.set(True)
    try:
        subscription._callback(event)
    except (KeyboardInterrupt, SystemExit):
        raise  # The host is being told to stop, perhaps by a signal handler.
    except BaseException as fault:
        log.subscriber_failed(subscription, event, fault)
    finally:
        _inside_subscriber.reset(token)


class Reporter:
    """Tells the log and the subscribers of one step."""

    def __init__(
        self,
        facts: tuple[object, str, int, str, Limits],
        engine: Engine,
        began: float,
        subscribers: tuple[Subscription, ...],
        first_report: float,
    ) -> None:
        names = ("session", "session_id", "number", "code", "limits")
        self._step = events.Step(**dict(zip(names, facts, strict=True)))
        self._engine, self._began = engine, began
        # A subscriber that heard of its own steps would never stop running them.
        self._subscribers = () if _inside_subscriber.get() else subscribers
        self._schedule = _Schedule(self._subscribers, first_report)
        self._busy = _thread.allocate_lock()
        # CPU time, memory and line as last known, for when the worker is gone and a tool runs on.
        self._progress: tuple[float, int, int | None] = (0.0, 0, None)

    def emit(self, event: events.Event, *, closing: bool = False) -> None:
        """Closing events go round in reverse, so that tracers' contexts nest."""
        log.write(event)
        for subscription in reversed(self._subscribers) if closing else self._subscribers:
            _deliver(subscription, event)

    def step_started(self) -> None:
        self.emit(events.StepStarted(step=self._step))

    def describe_call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> events.ToolStarted:
        call_id = os.urandom(8).hex()
        return events.ToolStarted(
            step=self._step, call_id=call_id, name=name, args=tuple(args), kwargs=dict(kwargs)
        )

    def call_ended(
        self, call: events.ToolStarted, duration: float, value: object, fault: BaseException | None
    ) -> None:
        called = events.ToolCalled(
            **call._fields(), duration=duration, value=value, exception=fault
        )
        self.emit(called, closing=True)

    def connection_attempted(
        self, host: str, address: str | None, port: int, allowed: bool
    ) -> None:
        event = events.ConnectionAttempted(
            step=self._step, host=host, address=address, port=port or None, allowed=allowed
        )
        self.emit(event)

    def step_ended(self, result: Result | None, fault: BaseException | None) -> None:
        duration = monotonic() - self._began
        try:
            if self._busy.acquire(timeout=_REPORT_WAIT):
                self._busy.release()
            for event in () if result is None else _failure_events(self._step, result):
                self.emit(event)
        finally:
            ended = events.StepEnded(
                step=self._step, result=result, exception=fault, duration=duration
            )
            self.emit(ended, closing=True)

    def tick(self, caller: Callable[[], Context | None], tools: list[str]) -> float:
        """On the ticker's thread: make the reports that are due, and say when the next one is.

        `caller` gives the context of the step's caller, or None once the step has ended.
        """
        elapsed = monotonic() - self._began
        if elapsed >= self._schedule.next_due():
            to_log, subscribers = self._schedule.take_due(elapsed)
            event = self._sample(tuple(tools))
            with self._busy:
                if to_log and (context := caller()) is not None:
                    context.run(log.write, event)
                for subscription in subscribers:
                    try:
                        if (context := caller()) is not None:
                            context.run(_deliver, subscription, event)
                    except (KeyboardInterrupt, SystemExit) as fault:
                        log.subscriber_failed(subscription, event, fault)
        return self._began + self._schedule.next_due()

    def _sample(self, tools: tuple[str, ...]) -> events.StepRunning:
        step = self._step
        try:
            progress = self._engine.progress()
        except (SandboxError, ValueError):
            progress = None  # The session was closed under a tool that still runs.
        if progress is not None:
            self._progress = (progress.cpu_time, progress.memory, progress.line)
        cpu_time, memory, line = self._progress
        elapsed = monotonic() - self._began
        overdue = progress is None and elapsed > (step.limits.total_timeout or _NEVER)
        return events.StepRunning(
            step=step,
            wall_time=elapsed,
            cpu_time=cpu_time,
            memory=memory,
            line=line,
            tools=tools,
            overdue=overdue and bool(tools),
        )


class _Schedule:
    """When each listener next hears of a running step, in seconds from its start."""

    def __init__(self, subscribers: tuple[Subscription, ...], first_report: float) -> None:
        self._log_due = first_report
        self._due = {each: each._interval or _NEVER for each in subscribers}

    def next_due(self) -> float:
        return min([self._log_due, *self._due.values()])

    def take_due(self, elapsed: float) -> tuple[bool, list[Subscription]]:
        to_log = elapsed >= self._log_due
        if to_log:
            self._log_due = elapsed + min(elapsed, _LONGEST_GAP)
        subscribers = [each for each, due in self._due.items() if elapsed >= due]
        for each in subscribers:
            interval = each._interval or _NEVER
            self._due[each] = (elapsed // interval + 1) * interval
        return to_log, subscribers


def _failure_events(step: events.Step, result: Result) -> Iterator[events.Event]:
    error = result.error
    if error is None:
        return
    if error.kind in LIMIT_KINDS:
        yield events.LimitHit(step=step, error=error)
    elif error.kind == "crash":
        yield events.Crashed(step=step, error=error)
    elif error.kind == "policy" or error.cause == "refused":
        yield events.Refused(step=step, error=error)
    if result.state == "rolled_back":
        yield events.RolledBack(step=step, error=error)
    elif result.state == "reset":
        yield events.VariablesLost(step=step, error=error)
    if error.repeats > 1 and error.kind != "cancelled":
        yield events.FailureRepeated(step=step, error=error)
