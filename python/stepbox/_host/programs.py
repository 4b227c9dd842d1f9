"""Many programs, each in a session of its own."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stepbox._host.fan_out import fan_out
from stepbox._host.jobs import jobs_at_once
from stepbox._host.options import require_count
from stepbox._host.runner import ProgramRunner
from stepbox._host.session import Session
from stepbox._model.result import Result, refused


class SessionGroup:
    """Opens sessions on any thread, as one of `jobs` at work, and can close all at once."""

    def __init__(self, open_session: Callable[..., Session], jobs: int) -> None:
        self._open_session, self._jobs = open_session, jobs
        self._lock = threading.Lock()
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self.is_closed = False

    def session(self, **options: Any) -> Session:
        jobs_at_once.set(self._jobs)
        session = self._open_session(**options)
        with self._lock:
            self._sessions.add(session)
        if self.is_closed:
            session.close()
        return session

    def run(self, program: str, options: dict[str, Any]) -> Result:
        """Run it in a new session. A program that cannot be run at all gets a result too."""
        with ProgramRunner(self.session(**options)) as runner:
            try:
                return runner.run(program)
            except (TypeError, ValueError) as fault:
                return refused(fault)

    def close(self) -> None:
        with self._lock:
            self.is_closed, sessions = True, list(self._sessions)
        for session in sessions:
            session.close()


def map_programs(
    run: Callable[[str], Result], programs: Iterable[str], jobs: int, stop: Callable[[], None]
) -> Iterator[Result]:
    """`stop` is called at the end, to end the programs that are still running."""
    require_count("jobs", jobs)
    if isinstance(programs, str | bytes):
        raise TypeError("programs must be an iterable of strings, not one string")
    return fan_out(run, iter(programs), jobs, stop)
