"""Matches the calls of a step that runs again with those of its paused run."""

import threading
from collections import Counter, deque
from hashlib import sha256

from stepbox._engine.messages import ToolRequest
from stepbox._host.pausing.digests import digest_of, digest_of_bytes, is_of_bytes
from stepbox._host.pausing.paused_step import PausedStep
from stepbox._host.pausing.recorded_values import SessionValues
from stepbox._host.tools.calls import Call
from stepbox._host.tools.journal import Journal

# Beyond the paused run's own time, how long a concurrent call waits to learn if it is a new one.
_GRACE = 2.0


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
        self._pending = step.pending_call
        self.was_resumed = self._pending.state != "paused"
        """Whether an earlier run of this very step has made the pending call."""
        self._is_pending_due = not self.was_resumed
        self._counts = Counter(call.name for call in step.calls)
        self._held: list[tuple[ToolRequest, Call]] = []
        self._new: set[Call] = set()
        self._timer: threading.Timer | None = None
        self._differing_streams: set[str] = set()
        step.settle(session)
        journal.answer_room -= sum(len(call.body) for call in step.calls if call.body is not None)
        self._has_digests_of_bytes = any(is_of_bytes(call.digest) for call in step.calls)
        self._repeats = Counter((call.name, call.digest) for call in step.calls)
        self._waiting: dict[tuple[str, bytes | None], deque[Call]] = {}
        # Among equal calls, the finished ones come first, and then the pending one.
        for call in sorted(step.calls, key=lambda c: (c.state == "paused", c is not self._pending)):
            self._waiting.setdefault((call.name, call.digest), deque()).append(call)

    def leftovers(self) -> list[Call]:
        """The recorded calls that this run has not asked for."""
        return [call for calls in self._waiting.values() for call in calls]

    def route(self, request: ToolRequest) -> list[tuple[ToolRequest, Call, bool]]:
        """The calls to go on with now, each with its record and whether it is to be made."""
        call = self._record_of(request)
        is_new = call in self._new
        if call is self._pending:
            self._is_pending_due = False
        if is_new and not request.detached:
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
            elif record.state == "paused" or record in self._new:
                self._begin(each, record)
                ready.append((each, record, True))
            else:
                ready.append((each, record, False))
        if not is_new or not self._held or self._timer is None:
            self._restart_timer()
        return ready

    def _record_of(self, request: ToolRequest) -> Call:
        """A new record if none matches."""
        name, arguments = request.name, request.arguments
        digest = digest_of(name, arguments, self._session, self.step.numbering)
        keys = [(name, digest)]
        if self._has_digests_of_bytes:
            keys.append((name, digest_of_bytes(bytes(arguments))))
        for key in keys:
            if calls := self._waiting.get(key):
                self._counts[name] -= 1
                if len(calls) == 1:
                    del self._waiting[key]
                return calls.popleft()
        call = Call(name)
        call.digest = digest
        self._new.add(call)
        return call

    def _begin(self, request: ToolRequest, call: Call) -> None:
        if call in self._new:
            self._new.remove(call)
            self._repeats[call.name, call.digest] += 1
            # Each load of one file derives the same id, so that a tool can tell a repeated call.
            facts = (
                self._pending.id,
                call.name,
                call.digest,
                self._repeats[call.name, call.digest],
            )
            call.id = sha256(ascii(facts).encode()).hexdigest()[:32]
            self.step.calls.append(call)
        call.state, call.is_resumed = "running", call is self._pending
        self._journal.calls[request.ticket] = call

    def _must_wait(self, request: ToolRequest, record: Call) -> bool:
        if record in self._new:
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
