"""What a standby puts right when it is promoted."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The threads that this copy of a worker did not get: the id of each object, and its name.
lost_threads: dict[int, str] = {}


def prepare_for_lost_threads() -> Callable[[], None]:
    """Before a fork with threads. Returns a function for the copy, if it is promoted."""
    # `random` reseeds itself after such a fork, and a rollback must not.
    random = sys.modules.get("random")
    state = random and random.getstate()
    executors = _executors_with_threads()
    # Not by threading.enumerate, whose lock a stuck thread may hold.
    threads = list(getattr(sys.modules.get("threading"), "_active", {}).values())
    names = {id(each): each.name for each in threads if type(each).__name__ != "_MainThread"}

    def restore() -> None:
        lost_threads.clear()
        lost_threads.update(names)
        if random is not None:
            random.setstate(state)
        for reference in executors:
            if (executor := reference()) is not None:
                _forget_threads(executor)

    return restore


def _executors_with_threads() -> list[Callable[[], Any]]:
    """Weak references. Each thread of a ThreadPoolExecutor has one as its first argument."""
    queues = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", None)
    threads = [reference() for reference in queues.keyrefs()] if queues else []
    return [arguments[0] for thread in threads if (arguments := getattr(thread, "_args", None))]


def _forget_threads(executor: Any) -> None:
    """Or it would queue new work for threads that are gone, and never start others."""
    executor._threads = set()
    executor._work_queue = type(executor._work_queue)()
    executor._idle_semaphore = type(executor._idle_semaphore)(0)
