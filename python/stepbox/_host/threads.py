"""The pool of threads behind tools, `AsyncSession` and `map`.

concurrent.futures will not do: it joins its threads at exit, so a tool that never returns, or an
input that blocks, would keep the program from ending.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeAlias

# It must not raise. A function that it returns is called once its thread counts as free.
Job: TypeAlias = Callable[[], Callable[[], None] | None]


class DaemonThreads:
    """Up to `most` threads, started on demand. One ends after `idle_seconds` without a job.

    The thread that finished last goes first, so jobs that come in turn share one thread.
    """

    def __init__(
        self, name: str, most: float = math.inf, idle_seconds: float | None = None
    ) -> None:
        self._name, self._most, self._idle_seconds = name, most, idle_seconds
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._idle: list[SimpleQueue[Job | None]] = []
        self._waiting: deque[Job] = deque()
        self.is_closed = False

    def submit(self, job: Job) -> None:
        """It runs in a copy of the caller's context. RuntimeError if no thread can be started."""
        job = partial(copy_context().run, job)
        with self._lock:
            if self._idle and not self.is_closed:
                self._idle.pop().put(job)
            elif len(self._threads) < self._most:
                inbox: SimpleQueue[Job | None] = SimpleQueue()
                inbox.put(job)
                thread = threading.Thread(None, self._serve, self._name, [inbox], daemon=True)
                thread.start()
                self._threads.add(thread)
            else:
                self._waiting.append(job)

    def close(self) -> None:
        """Each thread ends once no job is left. No lock is taken, so a finalizer may call this."""
        self.is_closed = True
        for inbox in list(self._idle):
            inbox.put(None)

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        # The collector may get here on one of these threads.
        for thread in self._threads - {threading.current_thread()}:
            thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, inbox: SimpleQueue[Job | None]) -> None:
        while job := self._next(inbox):
            reply = job()
            # The thread is free before the reply, which the next job may follow at once.
            with self._lock:
                if self._waiting:
                    inbox.put(self._waiting.popleft())
                else:
                    self._idle.append(inbox)
                    if self.is_closed:
                        inbox.put(None)
            if reply is not None:
                reply()
            del job, reply

    def _next(self, inbox: SimpleQueue[Job | None]) -> Job | None:
        try:
            return inbox.get(timeout=self._idle_seconds)
        except Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    self._threads.remove(threading.current_thread())
                    return None
            return inbox.get()
