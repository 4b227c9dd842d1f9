"""Keeps the CPU time of crossing apart from that of the code itself."""

from __future__ import annotations

from _signal import ITIMER_PROF, SIGPROF, raise_signal, setitimer  # type: ignore[import-not-found]
from _thread import get_ident
from time import process_time, thread_time

# So that the host, which measures by itself, also finds the limit passed.
_MARGIN = 0.02


class Meter:
    """Ends the process once the code itself has used `seconds`.

    The engine's limit has to leave room for the crossing, so this timer is what stops an endless
    loop on time. It is no part of the boundary: the host decides by its own measure.
    """

    def __init__(self, seconds: float | None) -> None:
        self._deadline = None if seconds is None else process_time() + seconds + _MARGIN
        self._earlier = 0.0
        # For each thread that is crossing, its clock when it began.
        self._began: dict[int, float] = {}

    def crossing_time(self) -> float:
        began = self._began.get(get_ident())
        return self._earlier + (0 if began is None else thread_time() - began)

    def begin_crossing(self) -> None:
        now = thread_time()
        self._began.setdefault(get_ident(), now)
        if self._deadline is not None:
            setitimer(ITIMER_PROF, 0)

    def end_crossing(self) -> None:
        if self._deadline is not None:
            if (remaining := self._deadline + self.crossing_time() - process_time()) <= 0:
                raise_signal(SIGPROF)
            setitimer(ITIMER_PROF, remaining if remaining > 0.001 else 0.001)
        if (began := self._began.pop(get_ident(), None)) is not None:
            self._earlier += thread_time() - began
