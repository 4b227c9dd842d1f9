"""Hosts in which gevent or eventlet has turned threads into greenlets.

A greenlet that waited in the native engine would stop all the others, those that run its own tools
among them. So each such wait happens on a real thread, while the greenlet yields.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from stepbox._engine.messages import Outcome, StepRequest

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from stepbox._engine.messages import Request

# These return at once, or may be called where no greenlet can yield, as from a finalizer.
_DIRECT = ("cancel", "close", "discard", "mark_unseen", "reply", "require_own", "workspace")
_MOST_THREADS = 100_000  # One for each running step. They start on demand and end when idle.
_pools_by_hub: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


def _has_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def is_patched() -> bool:
    patcher = sys.modules.get("eventlet.patcher")
    return _has_gevent() or (patcher is not None and bool(patcher.is_monkey_patched("thread")))


def start_event_loop(make: Callable[[], AbstractEventLoop]) -> AbstractEventLoop:
    """On a real thread: in a greenlet, it would be the running loop of every other greenlet.

    It is made there too, since a patched selector belongs to the thread that made it.
    """
    if not _has_gevent():
        raise RuntimeError(
            "an async tool cannot run under eventlet, whose locks do not work between threads. "
            "The host must offer a plain function instead."
        )
    original = partial(sys.modules["gevent.monkey"].get_original, "_thread")
    made: list[tuple[Any, Exception | None]] = []
    waiting = original("allocate_lock")()

    def run() -> None:
        made.append(_attempt(make))
        waiting.release()
        if loop := made[0][0]:
            loop.run_forever()

    with waiting:
        original("start_new_thread")(run, ())
        waiting.acquire()
    if fault := made[0][1]:
        raise fault
    return cast("AbstractEventLoop", made[0][0])


def _on_real_thread(call: Callable[[], Any]) -> Callable[[], Any]:
    """Starts `call`. What this returns yields until it has ended, and gives its `_attempt`."""
    if _has_gevent():
        return cast("Callable[[], Any]", _thread_pool().spawn(_attempt, call).get)
    eventlet = __import__("eventlet.tpool")
    return cast("Callable[[], Any]", eventlet.spawn(eventlet.tpool.execute, _attempt, call).wait)


def _thread_pool() -> Any:
    """Not the hub's own, whose ten threads also resolve names."""
    gevent = __import__("gevent.threadpool")
    hub = gevent.get_hub()
    if hub not in _pools_by_hub:
        _pools_by_hub[hub] = gevent.threadpool.ThreadPool(_MOST_THREADS, hub)
    return _pools_by_hub[hub]


def _attempt(call: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """The pool would print an exception, besides passing it on."""
    try:
        return call(), None
    except Exception as fault:
        return None, fault


class GreenEngine:
    """An Engine that passes each call on to a native one."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._is_step = False
        self._missed: Outcome | None = None

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._native, name)
        return method if name in _DIRECT else partial(self._wait_for, method)

    def start(self, number: int, request: Request, /) -> Any:
        self._is_step, self._missed = isinstance(request, StepRequest), None
        return self._wait_for(self._native.start, number, request)

    def abandon(self) -> Any:
        missed, self._missed = self._missed, None
        if missed is None:
            return self._wait_for(self._native.abandon)
        if self._is_step:
            self._native.mark_unseen(missed.step, missed.result.state)
        return missed

    def _wait_for(self, method: Callable[..., Any], *arguments: object) -> Any:
        wait = _on_real_thread(partial(method, *arguments))
        ending, interruption = None, None
        # A kill or a Timeout has to wait for the call: the engine serves one at a time.
        while ending is None:
            try:
                ending = wait()
            except BaseException as error:
                if error is interruption:  # The pool's own failure, which would repeat for ever.
                    raise
                interruption = error
        value, fault = ending
        if interruption is not None:
            if isinstance(value, Outcome):
                self._missed = value
            raise interruption
        if fault is not None:
            raise fault
        return GreenEngine(value) if type(value) is type(self._native) else value
