"""Top-level await. One event loop serves all steps, so that tasks and locks outlive theirs."""

from __future__ import annotations

import asyncio
import contextvars
import os
import selectors
from collections.abc import Coroutine
from typing import Any

_loop: asyncio.AbstractEventLoop | None = None


def run(step: Coroutine[Any, Any, object]) -> object:
    global _loop
    if _loop is None or _loop.is_closed():
        # Unlike epoll, poll keeps no state in the kernel, which each checkpoint would have to note.
        _loop = asyncio.SelectorEventLoop(selectors.PollSelector())
    asyncio.set_event_loop(_loop)
    context = contextvars.Context()

    async def noting_context() -> object:
        nonlocal context
        try:
            return await step
        finally:
            context = contextvars.copy_context()

    task = _loop.create_task(noting_context())
    try:
        return _loop.run_until_complete(task)
    except BaseException:
        # Something other than the step's own task stopped the loop, so unwind that too.
        while task.cancel():
            try:
                _loop.run_until_complete(task)
            except BaseException:
                pass
        raise
    finally:
        if task.done() and not task.cancelled():
            task.exception()  # Or asyncio would log it as never retrieved.
        # A task has only a copy of the context, where decimal and numpy keep their settings.
        for variable, value in context.items():
            variable.set(value)


def _forget_lost_threads() -> None:
    """After a fork without threads, the loop's pool would hand work to threads that are gone."""
    loop: Any = _loop
    if loop is not None:
        loop._default_executor = None


os.register_at_fork(after_in_child=_forget_lost_threads)
