"""Calls of stepbox._guest.saving, and the limits that they run under."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepbox._host.driver import Driver
from stepbox._model.limits import Limits, overlay

if TYPE_CHECKING:
    from stepbox._engine.messages import Effect

# The least time, in seconds, for a call that runs the code's own methods, and for one that is known
# not to hang. A session's limits may suit only small steps.
BRIEF, AMPLE = 2.0, 60.0
_VALUE_SIZE = 64 << 20


def relaxed(limits: Limits, seconds: float) -> Limits:
    times: dict[str, Any] = {
        name: max(given, seconds)
        for name in ("timeout", "total_timeout", "cpu_time")
        if (given := getattr(limits, name)) is not None
    }
    changes = Limits(**times, operations=None, while_iterations=None, value_size=_VALUE_SIZE)
    return overlay(limits, changes)


def call(
    driver: Driver, limits: Limits, function: str, *arguments: object, effect: Effect = "query"
) -> Any:
    """The code can forge the result."""
    return driver.call(f"stepbox._guest.saving.{function}", arguments, limits, effect, function)
