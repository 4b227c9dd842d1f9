"""The conversation between the two processes.

They take turns. Each message is a request or the answer to the latest open one, and carries all
that has changed since the last. While a side waits for an answer, it serves the other's requests.
"""

from __future__ import annotations

from _thread import allocate_lock, get_ident
from collections.abc import Callable
from time import monotonic, sleep
from types import FrameType
from typing import Any, NoReturn

from stepbox._guest.judging.crossing.classes import Origin
from stepbox._guest.judging.crossing.meter import Meter
from stepbox._guest.judging.crossing.receiving import Receiver
from stepbox._guest.judging.crossing.sending import Sender
from stepbox._guest.judging.crossing.side import Note, Topic, Unsupported
from stepbox._guest.judging.crossing.table import Table
from stepbox._worker import call_tool

# Sends a message and gives the next one, or None if the other side has ended.
Exchange = Callable[[object], Any]

CARRIED_ERRORS = (Exception, SystemExit, KeyboardInterrupt)


class Ended(BaseException):
    """The other side is gone. The host knows why, and that decides the case."""


def through_host(message: object) -> Any:
    """The host passes the call's arguments on unread. The engine lets any dotted name pass."""
    reply = call_tool("judge.message", (message,), {})
    return None if reply is None else reply[0][0]


class Link:
    """A subclass is a Side."""

    is_test: bool

    def __init__(
        self, exchange: Exchange, setup_classes: dict[str, type], seconds: float | None
    ) -> None:
        self.table, self.setup_classes = Table(int(self.is_test)), setup_classes
        self.meter = Meter(seconds)
        self.topics: dict[str, Topic] = {}
        self.refusal = ""
        self.has_ended = False
        # The CPU time that the other side says it has spent on crossing.
        self.reported_time = 0.0
        self._exchange, self._sender = exchange, Sender(self)
        self._receiver = Receiver(self, self._sender)
        # The turn is held from the start of a message until the next one has been read.
        self._turn = allocate_lock()
        self._holder: int | None = None
        self._is_decoding = False
        self._open_requests: list[object] = []
        self._patience = 5.0 if seconds is None else seconds + 0.5

    def request(self, operation: str, *operands: object) -> Any:
        self.meter.begin_crossing()
        try:
            kind, content, notes, token = self._cross("request", (operation, *operands))
            while kind == "request":
                kind, content, notes, token = self._cross(*self._serve(content, notes, token))
            self.take_notes(notes)
        finally:
            self.meter.end_crossing()
        if kind == "return":
            return content
        if kind == "argument":
            return self._argument(content, operation, operands)
        try:
            raise self.error_to_raise(content, operation, operands)
        finally:
            del content  # The traceback holds this frame.

    def _argument(self, index: object, operation: str, operands: tuple[Any, ...]) -> object:
        if operation != "call" or type(index) is not int or not 0 <= index < len(operands[1]):
            self.refuse("an answer is malformed")
        if (entry := self.table.by_id.get(id(operands[1][index]))) is not None:
            entry.receipts += 1
        return operands[1][index]

    def serve(self) -> None:
        """Answer requests until the other side ends."""
        answer: tuple[Any, ...] = ("return", None)
        self.meter.begin_crossing()
        try:
            while True:
                answer = self._serve(*self._cross(*answer)[1:])
        except (Ended, Unsupported):
            return

    def answer(self, message: object) -> Any:
        """For a host that passes on only requests and their answers."""
        answer = self._serve(*self._read(message)[1:])
        self._open_requests.clear()
        return self._write(*answer[:2])

    def _serve(self, request: Any, notes: Any, token: object) -> tuple[str, object, object]:
        try:
            if type(request) is not tuple or not request:  # Indexing another type could run code.
                self.refuse("a request is malformed")
            self.take_notes(notes)
            self.meter.end_crossing()
            try:
                result = self.perform(*request)
            finally:
                self.meter.begin_crossing()
            # A string or a tuple has no number, and would come back as a mere copy.
            for index, argument in enumerate(request[2] if request[0] == "call" else ()):
                if argument is result:
                    return "argument", index, token
            return "return", result, token
        except MemoryError:
            raise
        except CARRIED_ERRORS as error:
            return "raise", error, token
        except BaseException:
            self._open_requests.remove(token)
            raise

    def _cross(self, kind: str, content: object, answered: object = None) -> tuple[Any, ...]:
        self._take_turn(answered)
        try:
            if self.has_ended:
                raise Ended
            if self.refusal:
                raise Unsupported
            reply = self._exchange(self._write(kind, content))
            if reply is None:
                self.has_ended = True
                raise Ended
            return self._read(reply)
        except MemoryError:
            raise
        except Exception as fault:
            self.refuse(f"a value cannot be carried across: {type(fault).__name__}: {fault}")
        finally:
            self._holder = None
            self._turn.release()

    def _take_turn(self, answered: object) -> None:
        """With several threads, an answer waits for those to the requests that came after it."""
        if self._holder == get_ident():
            self.refuse(
                "an argument or a result cannot be copied, since it is tied to other objects of "
                "its process, as an Axes is, or since a mock has replaced what copies it"
            )
        deadline = None
        while True:
            if not self._turn.acquire(False):
                self.on_contention()
                if not self._turn.acquire(timeout=self._patience):
                    break
            if answered is None or self._open_requests[-1] is answered:
                if answered is not None:
                    self._open_requests.pop()
                self._holder = get_ident()
                return
            self._turn.release()
            deadline = deadline or monotonic() + self._patience
            if monotonic() > deadline:
                break
            sleep(0.001)
        self.refusal = self.refusal or "threads wait for each other across the two processes"
        raise Unsupported

    def _write(self, kind: str, content: object) -> tuple[object, ...]:
        message = self._sender.message((content, tuple(self.notes())))
        return kind, self.meter.crossing_time(), message

    def _read(self, reply: Any) -> tuple[str, Any, Any, object]:
        """The kind, the content, the notes, and what a request is known by until its answer."""
        kind, seconds, message = reply
        if kind == "refusal":
            self.refuse(str(message)[:1000])
        if kind not in ("request", "return", "argument", "raise") or not 0 <= seconds < 1e9:
            raise ValueError("the message is malformed")
        self.reported_time = float(seconds)
        self._is_decoding = True
        try:
            content, notes = self._receiver.payload(message)
        finally:
            self._is_decoding = False
        token = object()
        if kind == "request":
            self._open_requests.append(token)
        return kind, content, notes, token

    def apply_special(self, target: object, name: str, arguments: tuple[object, ...]) -> Any:
        if self._is_decoding and self._holder == get_ident():
            # A container is being built, whose keys the other side has found to differ.
            if name == "__eq__":
                return target is arguments[0]
            if name == "__hash__":
                number = self.table.by_id[id(target)].number
                if number in self._receiver.hashes:
                    return self._receiver.hashes[number]
        return self.request_special(target, name, arguments)

    def request_special(self, target: object, name: str, arguments: tuple[object, ...]) -> Any:
        if name in ("__exit__", "__aexit__"):
            arguments = (*arguments[:2], None)  # A traceback leads to frames.
        return self.request("special", target, name, arguments)

    def refuse(self, cause: str) -> NoReturn:
        self.refusal = self.refusal or cause
        raise Unsupported

    def on_contention(self) -> None:
        self.doubt("several threads used the other process, which serves one at a time")

    def error_to_raise(self, error: Any, operation: str, operands: tuple[object, ...]) -> Any:
        return error

    def perform(self, operation: str, *operands: Any) -> object:
        raise NotImplementedError

    def notes(self) -> list[Note]:
        topics = self.topics.items()
        return [(name, *change) for name, topic in topics for change in topic.changes()]

    def take_notes(self, notes: Any) -> None:
        raise NotImplementedError

    def doubt(self, cause: str, error: type[BaseException] = BaseException) -> None:
        raise NotImplementedError

    def real(self, origin: Origin) -> Any:
        raise NotImplementedError

    def way_to_send(self, value: object) -> str:
        return "reference"

    def is_test_frame(self, frame: FrameType) -> bool:
        return False

    def is_hidden(self, value: object) -> bool:
        return False

    def withheld(self, error: AssertionError) -> AssertionError:
        return error

    def check_attribute(self, instance: object, name: str, value: object) -> None:
        return None
