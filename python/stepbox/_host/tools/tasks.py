"""Async tools, as tasks: on an AsyncSession's own loop, and otherwise on one in the background."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from stepbox._engine import green

_Work = Callable[[Callable[[], bool]], Awaitable[Any]]
_OnEnd = Callable[[], object] | None

# The loop that awaits the current step, and so is free to run its tools.
awaiting_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar(
    "stepbox_awaiting_loop", default=None
)
# A task that runs a Session blocks its loop, so that session's tools need the next loop down.
_depth: ContextVar[int] = ContextVar("stepbox_loop_depth", default=0)

# They last, and sessions share them, since a tool's client is bound to the loop that first used it.
_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}


def _background_loop(depth: int) -> asyncio.AbstractEventLoop:
    key = (os.getpid(), depth)
    if key not in _loops and green.is_patched():
        _loops[key] = green.start_event_loop(asyncio.new_event_loop)
    elif key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="stepbox-tasks", daemon=True).start()
        else:
            loop.close()
    return _loops[key]


class _Call:
    """One task. Only `start` and `abandon` are for other threads than its loop's."""

    def __init__(
        self,
        timeout: float | None,
        calls: set[_Call],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._loop = loop or awaiting_loop.get() or _background_loop(_depth.get())
        self._timeout = timeout
        self._calls = calls
        self._task: asyncio.Task[Any] | None = None
        self._abandoned = False

    def start(self, work: _Work, deliver: Callable[[Any], None], on_end: _OnEnd = None) -> None:
        """`deliver` gets the value, if there is one, and `on_end` comes last however it ends."""
        self._calls.add(self)
        self._loop.call_soon_threadsafe(self._begin, work, deliver, on_end)

    def abandon(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        self._abandoned = True
        if self._task is not None:
            self._task.cancel()

    def _begin(self, work: _Work, deliver: Callable[[Any], None], on_end: _OnEnd) -> None:
        async def run() -> None:
            awaiting_loop.set(None)
            _depth.set(_depth.get() + 1)
            deliver(await work(lambda: self._abandoned))

        def finish(_: object) -> None:
            self._calls.discard(self)
            if on_end is not None:
                on_end()
            if timer is not None:
                timer.cancel()

        timer = self._loop.call_later(self._timeout, self._cancel) if self._timeout else None
        self._task = self._loop.create_task(run())
        self._task.add_done_callback(finish)
        if self._abandoned:
            self._task.cancel()


class Tasks:
    """One session's async calls. One that passes its timeout is cancelled."""

    def __init__(self) -> None:
        self._calls: set[_Call] = set()

    def start(
        self,
        work: _Work,
        deliver: Callable[[Any], None],
        timeout: float | None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """`work` turns each of its exceptions into a value."""
        _Call(timeout, self._calls, loop).start(work, deliver)

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None) -> Any:
        outcome: Future[Any] = Future()

        async def work(_: object) -> None:
            try:
                outcome.set_result(await awaitable)
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                outcome.set_exception(error)

        _Call(timeout, self._calls).start(work, lambda _: None, outcome.cancel)
        try:
            return outcome.result()
        except CancelledError:
            raise RuntimeError("the call was cancelled") from None

    def cancel(self) -> None:
        for call in list(self._calls):
            call.abandon()
