"""Subscribing to events."""

from __future__ import annotations

# Before 3.13, the thread that first imports threading is taken for the main one. That must not be
# the ticker's, in a callback.
import threading  # noqa: F401
from collections.abc import Callable
from inspect import iscoroutinefunction

from stepbox._host.observe.watch import ticker
from stepbox._model.subscriptions import Subscription, subscriptions
from stepbox.events import Event

# Each report interrupts the worker to read its line.
_SHORTEST_INTERVAL = 0.01


def subscribe(callback: Callable[[Event], object], *, interval: float | None = 5.0) -> Subscription:
    """Call `callback` with each event (see stepbox.events) of the steps that start from now on.

    A step that goes on is reported every `interval` seconds, or never if that is None. An exception
    in the callback is logged, and changes nothing for the step.
    """
    if not callable(callback):
        raise TypeError(f"callback must be callable, not {type(callback).__name__}")
    if iscoroutinefunction(callback) or iscoroutinefunction(type(callback).__call__):
        raise TypeError(
            "callback cannot be async: nothing would await it. "
            "Hand events to your loop with loop.call_soon_threadsafe."
        )
    if interval is not None:
        if isinstance(interval, bool) or not isinstance(interval, int | float):
            raise TypeError(f"interval must be a number of seconds or None, not {interval!r}")
        if not interval >= _SHORTEST_INTERVAL:
            raise ValueError(
                f"interval must be at least {_SHORTEST_INTERVAL} seconds, not {interval!r}. "
                "None turns the reports off."
            )
    subscription = Subscription(callback, interval)
    subscriptions[subscription] = None
    ticker.wake()
    return subscription
