"""Where calls run that cannot run on the thread that waits for the step."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from stepbox._host.threads import DaemonThreads

if TYPE_CHECKING:
    from stepbox._host.tools.tasks import Tasks

_IDLE_SECONDS = 600.0


class Background:
    """One session's helper threads and tasks."""

    def __init__(self) -> None:
        self.threads = DaemonThreads("stepbox-tool", idle_seconds=_IDLE_SECONDS)
        self._tasks: Tasks | None = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self.threads.close()

    def cancel_tasks(self) -> None:
        if self._tasks is not None:
            self._tasks.cancel()

    def tasks(self) -> Tasks:
        if self._tasks is None:
            from stepbox._host.tools.tasks import Tasks  # asyncio is slow to import.

            with self._lock:
                self._tasks = self._tasks or Tasks()
        return self._tasks
