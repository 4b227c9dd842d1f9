"""Runs a test in one session against the solution in another. Their messages pass unread."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from stepbox._engine.messages import Outcome, StepRequest, ToolRequest
from stepbox._host.judging.solution import GUEST, Trial, failure_of
from stepbox._host.session import Session, driver_of
from stepbox._model.limits import Limits, overlay
from stepbox._model.result import Result

if TYPE_CHECKING:
    from stepbox._engine.messages import Encoded

# Seconds of CPU time that each side may spend on carrying calls and values to the other.
CROSSING_ALLOWANCE = 20.0

# The solution may have planted a module that a library imports if it is there.
_RUN_TEST = f"""\
import sys
sys.path.remove(sys.modules["stepbox._guest.startup"].workspace)
from {GUEST} import isolated
isolated.run_case()"""
_SERVE = "__serve_test__()"
_CALL_LIMITS = ("tool_calls", "value_size")


class _Step:
    """A step that the host holds at each of its calls."""

    def __init__(self, session: Session, source: str, limits: Limits) -> None:
        self._driver, self._limits = driver_of(session), limits
        self._request = StepRequest(
            source.encode(),
            limits,
            is_last=True,
            stops_at_output_limit=True,
            excludes_cpu_wait=True,
        )
        self._call: ToolRequest | None = None
        self.result: Result | None = None

    def start(self) -> Encoded | None:
        """Gives the arguments of its next call, or None once it has a result."""
        driver = self._driver
        number, driver.next_request = driver.next_request, driver.next_request + 1
        return self._wait(driver.engine.start(number, self._request))

    def reply(self, body: Encoded | None) -> Encoded | None:
        call, engine = self._call, self._driver.engine
        if call is None:
            return None
        body = self.encode(None) if body is None else body
        if not call.detached:
            return self._wait(engine.reply_then_next(call.ticket, body, None))
        engine.reply(call.ticket, body, None)
        return self._wait(engine.next())

    def encode(self, value: object) -> Encoded:
        return self._driver.codec.encode(value, self._driver.converter)

    def stop(self) -> None:
        if self.result is None and (outcome := self._driver.engine.abandon()) is not None:
            self.result = outcome.result._replace(error=None)

    def _wait(self, event: object) -> Encoded | None:
        while not isinstance(event, ToolRequest | Outcome):
            event = self._driver.engine.next()
        if isinstance(event, ToolRequest):
            self._call = event
            return event.arguments
        self._call, self.result = None, self._driver.result_of(event, self._limits)
        return None


def with_room_to_cross(limits: Limits) -> Limits:
    """Each process stops its own code on time. These limits hold one that does not."""
    clocks = {name: getattr(limits, name) for name in ("cpu_time", "timeout", "total_timeout")}
    longer = {name: each and each + CROSSING_ALLOWANCE + 1 for name, each in clocks.items()}
    return overlay(limits, Limits(**longer, tool_calls=None, tool_timeout=None))


def run_isolated(trial: Trial, session: Session, limits: Limits, case: dict[str, object]) -> object:
    """The test's report. `session` is the test's, and `limits` are for its own work."""
    driver_of(session).pool.preload_judge()
    trial.call("solution.prepare_to_serve", trial.remaining().cpu_time)
    if trial.failure:
        return None
    # The solution's step lasts as long as the test's.
    serving = overlay(trial.remaining(), Limits(total_timeout=limits.total_timeout))
    solution = _Step(trial.session, _SERVE, with_room_to_cross(serving))
    test = _Step(session, _RUN_TEST, with_room_to_cross(limits))
    # A callback that writes where it is told to could write a report. It cannot know this.
    seal = os.urandom(16)
    try:
        solution.start()
        test.start()
        times = {"seconds": limits.cpu_time, "allowance": CROSSING_ALLOWANCE}
        message = test.reply(test.encode(case | times | {"seal": seal}))
        while message is not None:
            message = test.reply(solution.reply(message))
        has_outlived_test = solution.result is None
        solution.reply(None)
    finally:
        solution.stop()
        test.stop()
    assert test.result is not None and solution.result is not None
    report: object = _failure_report(test.result, limits)
    credit = 0.0
    match test.result.value:
        case (*parts, float(seconds), bytes(given)) if given == seal and report is None:
            report, credit = tuple(parts), min(seconds, CROSSING_ALLOWANCE)
    trial.count(solution.result, credit)
    if (cause := _limit_on_calls(solution.result)) is not None:
        report = ("unsupported", cause, [])
    is_unsupported = type(report) is tuple and report[0] == "unsupported"
    is_late = trial.failure is not None and trial.failure[0] == "time_limit"
    if (is_unsupported and (has_outlived_test or is_late or cause)) or (
        has_outlived_test and not test.result.ok
    ):
        trial.failure = None
    return report


def _limit_on_calls(result: Result) -> str | None:
    if result.error is not None and result.error.limit in _CALL_LIMITS:
        return (
            f"The test and the solution passed Limits.{result.error.limit} between them. "
            "On a server, its ceiling applies."
        )
    return None


def _failure_report(result: Result, limits: Limits) -> object:
    if (failure := failure_of(result)) is None:
        return None
    if (cause := _limit_on_calls(result)) is not None:
        return "unsupported", cause, []
    if limits.cpu_time and result.usage.cpu_time >= limits.cpu_time:
        failure = ("time_limit", f"It used more than {limits.cpu_time:g} s of CPU time.")
    return failure[0], f"The test itself was stopped: {failure[1]}", []
