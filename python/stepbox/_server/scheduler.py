"""Which of the stateless requests run, when more have come than there are jobs.

Nothing tells a loop from a slow program beforehand. So the program whose runs have been the
shortest so far goes first, and a run of a much slower one is stopped for it, to start again later.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable

# Seconds. Up to this long, all programs count as equally quick.
_QUICK = 0.5
_REMEMBERED = 10_000
_LOOK_PERIOD = 0.1


class Ticket:
    """One request's place. Requests with one `program` share what is known of its length."""

    _order = itertools.count()

    def __init__(self, program: int, stop: Callable[[], None]) -> None:
        self.program, self.stop, self.order = program, stop, next(self._order)
        self.started, self.is_displaced = 0.0, False
        self.turn = asyncio.Event()


class Scheduler:
    """For the event loop. With `may_restart` false, no run is ever stopped."""

    def __init__(self, jobs: int, may_restart: bool) -> None:
        self._jobs, self._may_restart = jobs, may_restart
        # The oldest runs are never stopped, so that slow work gets done too.
        self._protected = min(max(jobs // 4, 1), jobs - 1)
        self.waiting: set[Ticket] = set()
        self._running: list[Ticket] = []
        self._lengths: OrderedDict[int, float] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def join(self, ticket: Ticket) -> None:
        """Its `turn` is set when it may run. Call `leave` afterwards, whether or not it has."""
        ticket.turn.clear()
        ticket.is_displaced = False
        self.waiting.add(ticket)
        self._schedule()

    def leave(self, ticket: Ticket) -> None:
        self.waiting.discard(ticket)
        if ticket in self._running:
            self._note_length(ticket, time.monotonic())
            self._running.remove(ticket)
            self._schedule()

    def stop_restarting(self) -> None:
        self._may_restart = False

    def _note_length(self, ticket: Ticket, now: float) -> None:
        if (length := now - ticket.started) > self._length(ticket):
            self._lengths[ticket.program] = length
            self._lengths.move_to_end(ticket.program)
            if len(self._lengths) > _REMEMBERED:
                self._lengths.popitem(last=False)

    def _length(self, ticket: Ticket) -> float:
        return self._lengths.get(ticket.program, _QUICK)

    def _schedule(self) -> None:
        if not self.waiting:
            return
        now = time.monotonic()
        for ticket in self._running:
            self._note_length(ticket, now)
        line = sorted(self.waiting, key=lambda each: (self._length(each), each.order))
        free = self._jobs - len(self._running)
        for ticket in line[:free]:
            self.waiting.remove(ticket)
            self._running.append(ticket)
            ticket.started = now
            ticket.turn.set()
        if self.waiting and self._may_restart:
            self._make_way(line[free:])
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(_LOOK_PERIOD, self._look_again)

    def _make_way(self, line: list[Ticket]) -> None:
        others = [each for each in self._running[self._protected :] if not each.is_displaced]
        others.sort(key=lambda each: (self._length(each), each.started), reverse=True)
        leaving = sum(each.is_displaced for each in self._running)
        for waiting, running in zip(line[leaving:], others, strict=False):
            if self._length(running) <= 2 * self._length(waiting):
                break
            running.is_displaced = True
            running.stop()

    def _look_again(self) -> None:
        self._timer = None
        self._schedule()
