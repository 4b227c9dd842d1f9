"""Calls of stepbox._guest.saving, and the limits that they run under."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepbox._engine.messages import CallRequest
from stepbox._host.driver import Driver
from stepbox._model.limits import Limits, overlay
from stepbox._model.result import StepError

if TYPE_CHECKING:
    from stepbox._engine.messages import Effect
    from stepbox._model.result import Usage

# The least time, in seconds, for a call that runs the code's own methods, and for one that is known
# not to hang. A session's limits may suit only small steps.
BRIEF, AMPLE = 2.0, 60.0
SAVING = "stepbox._guest.saving."
_VALUE_SIZE = 64 << 20
_MOST_UNDER_WAY = 6


def relaxed(limits: Limits, seconds: float) -> Limits:
    times: dict[str, Any] = {
        name: max(given, seconds)
        for name in ("timeout", "total_timeout", "cpu_time")
        if (given := getattr(limits, name)) is not None
    }
    changes = Limits(**times, operations=None, while_iterations=None, value_size=_VALUE_SIZE)
    return overlay(limits, changes)


def with_room_for_pickle(limits: Limits) -> Limits:
    """For a worker that holds both the variables and their pickle."""
    return overlay(limits, Limits(memory=limits.memory and 2 * limits.memory))


def request_for(
    driver: Driver, limits: Limits, function: str, arguments: object, effect: Effect = "query"
) -> CallRequest:
    encoded = driver.codec.encode(arguments, driver.converter)
    return CallRequest(SAVING + function, encoded, limits, effect, function)


def _perform(driver: Driver, request: CallRequest) -> tuple[Any, Usage]:
    outcome = driver.ask(request, request.limits)
    return driver.answer_of(outcome, request.limits), outcome.result.usage


def call(
    driver: Driver, limits: Limits, function: str, *arguments: object, effect: Effect = "query"
) -> tuple[Any, Usage]:
    """The code can forge the result, but not its usage."""
    return _perform(driver, request_for(driver, limits, function, arguments, effect))


def call_each(
    driver: Driver, limits: Limits, function: str, calls: Iterable[tuple[object, ...]]
) -> Generator[Any, None, None]:
    """The result for each tuple of arguments. A server gets several at once, so that no call waits
    for a round trip. Only for a session that can be given up: an interruption closes it."""
    engine: Any = driver.engine
    waiting: deque[CallRequest] = deque()

    def next_result() -> Any:
        try:
            return _perform(driver, waiting.popleft())[0]
        except BaseException as fault:
            if waiting and not isinstance(fault, StepError):  # Their answers are now in disorder.
                waiting.clear()
                driver.close()
            raise

    try:
        for arguments in calls:
            request = request_for(driver, limits, function, arguments)
            if not driver.pool.is_local:
                engine.send_ahead(driver.next_request + len(waiting), request)
            waiting.append(request)
            if driver.pool.is_local or len(waiting) == _MOST_UNDER_WAY:
                yield next_result()
        while waiting:
            yield next_result()
    finally:
        while waiting:
            with suppress(StepError):
                next_result()
