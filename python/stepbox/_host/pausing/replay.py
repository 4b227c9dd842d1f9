"""Matches the calls of a step that runs again with those of its paused run."""

import threading
from collections import Counter, deque

from stepbox._engine.messages import ToolRequest
from stepbox._host.pausing.paused_step import PausedStep
from stepbox._host.pausing.recorded_values import SessionValues, digest_of
from stepbox._host.tools.journal import Call, Journal

# Beyond the paused run's own time, how long a concurrent call waits to learn if it is a new one.
_GRACE = 2.0


def settle_digest(call: Call, session: SessionValues) -> None:
    if call.arguments is not None:
        call.digest, call.arguments = digest_of(call.name, call.arguments, session), None


class Replay:
    """Calls match by tool and arguments, in any order, and each recorded one only once.

    A call that matches none, while one of the same tool is still to come, may be that one with
    other arguments. It is never made on a guess: it would act twice, or under another's approval.
    """

    def __init__(self, step: PausedStep, journal: Journal, session: SessionValues) -> None:
        self.step, self._journal, self._session = step, journal, session
        self.changed_tool: str | None = None
        """The tool for which the step was stopped."""
        self.new_tools: dict[str, None] = {}
        """The tools that were called where the paused run called something else."""
        self._waiting: dict[tuple[str, bytes | int], deque[Call]] = {}
        self._counts = Counter(call.name for call in step.calls)
        self._is_pending_due = True
        self._held: list[tuple[ToolRequest, Call | None]] = []
        self._timer: threading.Timer | None = None
        self._differing_streams: set[str] = set()
        for call in sorted(step.calls, key=lambda call: call.state == "paused"):
            settle_digest(call, session)
            self._waiting.setdefault((call.name, call.digest or call.size), deque()).append(call)

    def leftovers(self) -> list[Call]:
        """The recorded calls that this run has not asked for."""
        return [call for calls in self._waiting.values() for call in calls]

    def route(self, request: ToolRequest) -> list[tuple[ToolRequest, Call | None]]:
        """The calls to go on with now, each with its record if it is not to be made again."""
        call = self._match(request)
        if call is not None and call.state == "pending":
            self._is_pending_due, self._journal.resumed_ticket = False, request.ticket
        if call is None and not request.detached:
            if self._counts[request.name]:
                self._diverge(request.name)
                self._journal.withheld.append(request.ticket)
                return []
            if self._waiting:
                self.new_tools[request.name] = None
        waiting, self._held, ready = [*self._held, (request, call)], [], []
        for each, record in waiting:
            if self._must_wait(each, record):
                self._held.append((each, record))
            else:
                is_done = record is not None and record.state in ("answered", "running")
                ready.append((each, record if is_done else None))
        if call is not None or not self._held or self._timer is None:
            self._restart_timer()
        return ready

    def _match(self, request: ToolRequest) -> Call | None:
        name = request.name
        if not self._counts[name]:
            return None
        for mark in (digest_of(name, request.arguments, self._session), len(request.arguments)):
            if calls := self._waiting.get((name, mark)):
                self._counts[name] -= 1
                if len(calls) == 1:
                    del self._waiting[name, mark]
                return calls.popleft()
        return None

    def _must_wait(self, request: ToolRequest, record: Call | None) -> bool:
        if record is None:
            return self._counts[request.name] > 0
        # If it paused again at once, the call that was approved would never get its turn.
        return record.state == "paused" and self._is_pending_due and request.detached

    def _restart_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        if self._held:
            name = self._held[0][0].name
            self._timer = threading.Timer(_GRACE + self.step.wall_time, self._diverge, [name])
            self._timer.daemon = True
            self._timer.start()

    def _diverge(self, name: str) -> None:
        if not self._journal.is_stopping:
            self.changed_tool = name
            self._journal.stop()

    def end(self) -> None:
        self._journal.withheld += [request.ticket for request, _ in self._held]
        self._held = []
        self._restart_timer()

    def unseen(self, stream: str, start: int, text: str) -> str:
        """`text` begins at `start` in its stream. From a line that differs, all is passed on."""
        count, before = self.step.streamed.get(stream, (0, ""))
        if stream in self._differing_streams or start >= count:
            return text
        overlap = before[start : start + len(text)]
        if text.startswith(overlap):
            return text[count - start :]
        self._differing_streams.add(stream)
        first = next(index for index, each in enumerate(overlap) if text[index] != each)
        return text[text.rfind("\n", 0, first) + 1 :]
