"""Keeps the CPU time of crossing apart from that of the code itself."""

from __future__ import annotations

from _signal import (  # type: ignore[import-not-found]
    ITIMER_PROF,
    ITIMER_VIRTUAL,
    SIGPROF,
    SIGVTALRM,
    raise_signal,
    setitimer,
    signal,
)
from _thread import get_ident
from time import process_time, thread_time

# So that the host, which measures by itself, also finds the limit passed.
_MARGIN = 0.02


class Meter:
    """Ends the process once the code itself has used `seconds`.

    The engine's limit has to leave room for the crossing, so these timers are what stops an endless
    loop on time. They are no part of the boundary: the host decides by its own measure.

    The kernel's timers count ticks, and on a busy machine run fast. So the first only prompts a
    look at the exact clock. The second is fatal, for a loop in C, and is set far later.
    """

    def __init__(self, seconds: float | None) -> None:
        self._deadline = None if seconds is None else process_time() + seconds + _MARGIN
        self._earlier = 0.0
        # For each thread that is crossing, its clock when it began.
        self._began: dict[int, float] = {}
        if seconds is not None:
            signal(SIGPROF, self._look_at_clock)
            self._look_at_clock()
            self.end_crossing()

    def crossing_time(self) -> float:
        began = self._began.get(get_ident())
        return self._earlier + (0 if began is None else thread_time() - began)

    def begin_crossing(self) -> None:
        now = thread_time()
        self._began.setdefault(get_ident(), now)
        if self._deadline is not None:
            setitimer(ITIMER_VIRTUAL, 0)

    def end_crossing(self) -> None:
        if self._deadline is not None:
            setitimer(ITIMER_VIRTUAL, 3 * self._remaining() + 0.5)
        if (began := self._began.get(get_ident())) is not None:
            # In this order, a look at the clock in between cannot charge the code for it.
            self._earlier += thread_time() - began
            del self._began[get_ident()]

    def _remaining(self) -> float:
        assert self._deadline is not None
        if (remaining := self._deadline + self.crossing_time() - process_time()) <= 0:
            raise_signal(SIGVTALRM)
        return remaining if remaining > _MARGIN else _MARGIN

    def _look_at_clock(self, *signal_arguments: object) -> None:
        setitimer(ITIMER_PROF, self._remaining())
