"""What one side does to its own objects when the other asks."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from stepbox._guest.judging.crossing.classes import special_method


def _special(target: object, name: str, arguments: tuple[object, ...]) -> object:
    if name == "__array__":
        import numpy

        return numpy.asarray(target)
    return special_method(target, name)(*arguments)


@cache
def _event_loop() -> Any:
    """One for all calls, since an object may keep tasks and futures from call to call."""
    import asyncio

    return asyncio.new_event_loop()


def wait_for(awaitable: Any) -> object:
    import asyncio

    async def result() -> object:
        return await awaitable

    if asyncio._get_running_loop() is None and not _event_loop().is_running():
        return _event_loop().run_until_complete(result())
    # This thread's loop is held up by the very call that led here.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, result()).result()


def has_other_tasks() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and bool(
        asyncio._get_running_loop() and len(asyncio.all_tasks()) > 1
    )


OPERATIONS: dict[str, Callable[..., object]] = {
    "call": lambda function, args, keywords: function(*args, **dict(keywords)),
    "special": _special,
    "await": wait_for,
    **{each.__name__: each for each in (getattr, setattr, delattr, dir, isinstance)},
    **{each.__name__: each for each in (copy.copy, copy.deepcopy)},
}
