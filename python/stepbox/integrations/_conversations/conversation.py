"""One conversation: its session, which opens on first use, and what its model has to be told."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from stepbox import AsyncSession, Pending, Result, Session
from stepbox._host.extension import awaitable, doubt_pending_call, is_busy, refuse_reentry
from stepbox.integrations._conversations.nested_calls import NestedCalls
from stepbox.integrations._conversations.store import Slot
from stepbox.integrations._observation import Observation, observation
from stepbox.integrations._session_factory import NamedTools, SessionFactory

# How long, in seconds, closing waits for a cancelled step, so that its session can be saved.
_CANCEL_WAIT = 2.0
_OUTDATED = (
    "The session has been restored from an earlier save. What later calls did to its variables "
    "and files is gone, but their tool calls are not undone."
)
_UNLOADABLE = "The saved session could not be loaded, so its variables and files are gone."
_RAN_AGAIN = (
    "If this code had paused for an approval, its paused step was lost and it has run again from "
    "the start: the calls before the pause have then been made twice."
)
_MAY_HAVE_RESUMED = (
    "This code had paused for an approval, and may have gone on since, but its result is lost. It "
    "was not run again. Its call of {tool} may have been made, and so may the calls after it: "
    "check that before you repeat them."
)


class Unavailable(RuntimeError):
    """No code can run for now. The message is for the model."""


@dataclass(frozen=True)
class Reply:
    result: Result
    note: str
    """What the model must know about its session, if anything."""
    pending: Pending | None = None
    """The call in which the step has paused, if it has. The model is then shown nothing yet."""

    def observation(self, *, images: bool) -> Observation:
        text, pngs = observation(self.result, images=images)
        return Observation(f"Note: {self.note}\n{text}" if self.note else text, pngs)


class Conversation:
    """`predecessor` is an earlier conversation with the same key, which may still be saving."""

    def __init__(
        self, factory: SessionFactory, slot: Slot | None, predecessor: Conversation | None
    ) -> None:
        self._factory, self.slot, self._predecessor = factory, slot, predecessor
        self.note = ""
        self.has_run = False
        self.callers = 0
        self.last_used, self._paused_at = time.monotonic(), float("-inf")
        self.last_turn: Future[None] = Future()
        self.last_turn.set_result(None)
        # A weak reference to the owner of a `Run`, which wakes the sweeper when that is gone.
        self.owner_watch: object = None
        self.is_closed = False
        self._session: Session | None = None
        self._awaitable: AsyncSession | None = None
        self._lock = threading.Lock()
        self._has_changed = False

    def open(self, tools: NamedTools | None = None) -> Session:
        with self._lock:
            if self.is_closed:
                raise Unavailable("The session was closed, so the code did not run.")
            self._close_predecessor()
            if self._session is not None and self._is_superseded():
                superseded, self._session, self._awaitable = self._session, None, None
                self.note, self.has_run, self._has_changed = "", False, False
                superseded.close()
            if self._session is None:
                self._session = self._load(tools or {}) or self._factory.open()
            return self._session

    def _is_superseded(self) -> bool:
        """Whether another process has served the conversation since this one did."""
        if self.slot is None:
            return False
        return self.slot.has_newer_save() if self._has_changed else not self.slot.is_as_left()

    def _close_predecessor(self) -> None:
        if self._predecessor is not None:
            self._predecessor.close()
            self._predecessor = None

    def _load(self, tools: NamedTools) -> Session | None:
        if self.slot is None or not self.slot.look():
            return None
        session = self.slot.load(lambda path: self._factory.load(path, tools))
        if session is None:
            self.note = _UNLOADABLE
            return None
        self.note, self.has_run = "", True
        if self.slot.is_outdated:
            self._note_outdated(session)
        return session

    async def open_async(self, tools: NamedTools | None = None) -> AsyncSession:
        """The session that `open` gives: a conversation may have blocking and async callers."""
        if self._awaitable is None or self._is_superseded():
            self._awaitable = awaitable(await asyncio.to_thread(self.open, tools))
        return self._awaitable

    @property
    def pending(self) -> Pending | None:
        return self._session.pending if self._session else None

    def refuse_reentry(self) -> None:
        """Refuse a call from one of the session's own tools, which would queue behind itself."""
        try:
            if self._session is not None:
                refuse_reentry(self._session)
        except ValueError:
            raise Unavailable(
                "A function that the code called cannot run code in its session."
            ) from None

    def will_change(self) -> None:
        """The store knows of it first. If the save is another's by now, it counts as outdated."""
        if not self._has_changed and self.slot is not None and not self.slot.claim():
            self._note_outdated(self._session)
        self._has_changed = True

    def _note_outdated(self, session: Session | None) -> None:
        self.note = _OUTDATED
        if session is not None:
            doubt_pending_call(session)

    def save(self) -> None:
        if self.slot is not None and self._session is not None and self._has_changed:
            # Until a step has told the model of the loss, the next process has to.
            is_untold = self.note == _OUTDATED
            self._has_changed = not self.slot.save(self._session, stays_outdated=is_untold)

    def close(self, *, is_over: bool = False) -> None:
        """Saves the session, unless the conversation `is_over`. A second caller waits for that."""
        with self._lock:
            self._close_predecessor()
            was_closed, self.is_closed = self.is_closed, True
            if self._session is not None and not was_closed:
                try:
                    is_wanted = self.slot is not None and not is_over and not self._is_superseded()
                    if is_wanted and self._stop_step(self._session):
                        self.save()
                finally:
                    self._session.close()
            if is_over and self.slot is not None:
                self.slot.remove()

    def _stop_step(self, session: Session) -> bool:
        """Cancel any running step. Returns whether the session is now idle."""
        deadline = time.monotonic() + _CANCEL_WAIT
        while is_busy(session) and time.monotonic() < deadline:
            session.cancel()
            time.sleep(0.01)
        return not is_busy(session)

    def begin_step(self, code: str, calls: NestedCalls | None, asked_at: float) -> bool:
        """Returns whether to resume: the framework is making again the call that paused."""
        pending = self.pending
        if calls is not None and pending is not None:
            if pending.code == code and calls.repeats(pending):
                self._claim(pending, calls)
                return True
            is_waiting = asked_at < self._paused_at or calls.is_sibling_of(pending)
            if is_waiting and self.note != _OUTDATED:
                raise Unavailable(
                    "The code did not run, since the call before it was waiting for an approval. "
                    "Send it again if it is still needed."
                )
        self.will_change()
        return False

    def _claim(self, pending: Pending, calls: NestedCalls) -> None:
        """Takes the answer, and the right to act on it. The store knows before any call is made."""
        if self.note != _OUTDATED:
            calls.take_answer(pending)
            self.will_change()
        if self.note == _OUTDATED:
            raise Unavailable(_MAY_HAVE_RESUMED.format(tool=pending.tool))

    def end_step(self, result: Result, calls: NestedCalls | None, has_resumed: bool) -> Reply:
        """A paused step is saved, which blocks. Its framework may raise here, to ask about it."""
        pending = self.pending
        notes = [] if calls is None else calls.notes
        note, self.note = self.note, ""
        notes += [note] if note else []
        try:
            if calls is not None and pending is not None:
                self._paused_at = time.monotonic()
                calls.record_in(pending)
                if calls.asks_about(pending):
                    return Reply(result, "", pending)
        finally:
            has_lost_step = calls is not None and calls.has_answer and not has_resumed
            if has_lost_step and (pending or not self.has_run):
                notes.append(_RAN_AGAIN)
            if pending is not None:
                self.save()
        if not notes and not self.has_run and result.error and result.error.type == "NameError":
            # The conversation may be older than this process, or have paused for an approval.
            notes.append("This is a new session. Variables from earlier calls, if any, are gone.")
        self.has_run = True
        return Reply(result, " ".join(dict.fromkeys(notes)))
