"""Working on many items at once, for `Pool.map`, `RayPool.map` and `stepbox batch`."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from stepbox._host.jobs import jobs_at_once
from stepbox._host.threads import DaemonThreads, Job

Item = TypeVar("Item")
Product = TypeVar("Product")
# Gets a product and None, or None and what the work raised.
_Outbox: TypeAlias = "SimpleQueue[tuple[Any, BaseException | None]]"

# Products that may wait, for each job, behind a slow item.
_LOOKAHEAD = 16
# Seconds after which a thread that cannot be woken is left behind.
_JOIN_WAIT = 1.0
_END: Any = object()


def fan_out(
    work: Callable[[Item], Product],
    items: Iterator[Item],
    jobs: int,
    stop: Callable[[], None],
    *,
    ordered: bool = True,
) -> Generator[Product, None, None]:
    """`work(item)` for each item, `jobs` at a time, with a bounded number of items in hand.

    In order, items are read on the caller's thread. Otherwise each job reads its next item itself,
    so that an input which blocks holds up no product. If reading fails, that is raised after the
    products of all earlier items. `stop` is called at the end, to end the work under way.
    """
    run = _FanOut(work, jobs)
    faults: list[Exception] = []
    try:
        yield from (run.in_order if ordered else run.as_finished)(_until_fault(items, faults))
    finally:
        run.threads.close()
        stop()
        run.threads.join(_JOIN_WAIT)
    if faults:
        raise faults[0]


def _until_fault(items: Iterator[Item], faults: list[Exception]) -> Iterator[Item]:
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's generator)
            yield item
    except Exception as fault:
        faults.append(fault)


def _receive(outbox: _Outbox) -> Any:
    product, fault = outbox.get()
    if fault is not None:
        raise fault
    return product


class _FanOut:
    def __init__(self, work: Callable[[Any], object], jobs: int) -> None:
        self._work, self._jobs = work, jobs
        self.threads = DaemonThreads("stepbox-job", jobs)

    def in_order(self, items: Iterator[object]) -> Iterator[Any]:
        waiting: deque[_Outbox] = deque()
        for item in items:
            waiting.append(SimpleQueue())
            self._submit(partial(self._produce, item, waiting[-1]))
            while waiting and (waiting[0].qsize() or len(waiting) >= self._jobs * _LOOKAHEAD):
                yield _receive(waiting.popleft())
        while waiting:
            yield _receive(waiting.popleft())

    def as_finished(self, items: Iterator[object]) -> Iterator[Any]:
        outbox: _Outbox = SimpleQueue()
        reading = threading.Lock()
        room = threading.Semaphore(2 * self._jobs)  # A slow consumer holds back the input.

        def job() -> None:
            while room.acquire() and not self.threads.is_closed:
                with reading:
                    item = next(items, _END)
                if item is _END:
                    break
                self._produce(item, outbox)
            room.release()  # The next job that waits for room learns of the end too.
            outbox.put((_END, None))

        try:
            for _ in range(self._jobs):
                self._submit(job)
            for _ in range(self._jobs):
                while (product := _receive(outbox)) is not _END:
                    yield product
                    room.release()
        finally:
            self.threads.close()
            room.release()

    def _submit(self, job: Job) -> None:
        try:
            self.threads.submit(job)
        except RuntimeError:
            raise ValueError(f"this machine cannot run {self._jobs} jobs at once") from None

    def _produce(self, item: object, outbox: _Outbox) -> None:
        jobs_at_once.set(self._jobs)
        try:
            if not self.threads.is_closed:
                outbox.put((self._work(item), None))
        except BaseException as fault:
            outbox.put((None, fault))
