"""One conversation's steps: when one is resumed, and what its model has to be told."""

from __future__ import annotations

import time
from concurrent.futures import Future
from dataclasses import dataclass

from stepbox import Pending, Result, Session
from stepbox._host.extension import (
    is_pending_in_doubt,
    loss_of,
    refuse_reentry,
    steps_of,
    without_warning,
)
from stepbox.integrations._conversations.nested_calls import NestedCalls
from stepbox.integrations._observation import Observation, observation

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
    """What a named session does not hold. `name` is that session's key."""

    def __init__(self, name: str, is_stored: bool) -> None:
        self.name, self.is_stored = name, is_stored
        self.note = ""
        self.session: Session | None = None
        """While a call has it attached."""
        self.callers = 0
        self.paused_at = float("-inf")
        self.last_turn: Future[None] = Future()
        self.last_turn.set_result(None)
        # A weak reference to the owner of a `Run`, which ends the session when that is gone.
        self.owner_watch: object = None

    def refuse_reentry(self) -> None:
        """Refuse a call from one of the session's own tools, which would queue behind itself."""
        try:
            if (session := self.session) is not None:
                refuse_reentry(session)
        except ValueError:
            raise Unavailable(
                "A function that the code called cannot run code in its session."
            ) from None


class Step:
    """One call of `run_code`. It begins again if a server that is stopping has refused it."""

    def __init__(self, calls: NestedCalls | None) -> None:
        self._calls, self._asked_at = calls, time.monotonic()
        self._answered: str | None = None
        self._has_run = False

    def begin(self, conversation: Conversation, session: Session, code: str) -> bool:
        """Returns whether to resume: the framework is making again the call that paused."""
        calls, pending, is_doubtful = self._calls, session.pending, is_pending_in_doubt(session)
        self._has_run = steps_of(session) > 0
        if self._answered is not None and (pending is None or pending.id != self._answered):
            raise Unavailable("The code did not go on, since its paused step has been lost.")
        if calls is None or pending is None:
            return False
        if self._answered is not None or (pending.code == code and calls.repeats(pending)):
            if is_doubtful:
                raise Unavailable(_MAY_HAVE_RESUMED.format(tool=pending.tool))
            if self._answered is None:
                calls.take_answer(pending)
            self._answered = pending.id
            return True
        is_waiting = self._asked_at < conversation.paused_at or calls.is_sibling_of(pending)
        if is_waiting and not is_doubtful:
            raise Unavailable(
                "The code did not run, since the call before it was waiting for an approval. "
                "Send it again if it is still needed."
            )
        return False

    def end(self, conversation: Conversation, session: Session, result: Result) -> Reply:
        """The framework may raise here, to ask about a paused step."""
        calls, pending = self._calls, session.pending
        notes = [] if calls is None else calls.notes
        note, conversation.note = conversation.note, ""
        notes += [note] if note else []
        if (loss := loss_of(session)) in result.warnings and pending is None:
            notes.append(loss)
            result = without_warning(result, loss)
        try:
            if calls is not None and pending is not None:
                conversation.paused_at = time.monotonic()
                calls.record_in(pending)
                if calls.asks_about(pending):
                    return Reply(result, "", pending)
        finally:
            has_lost_step = calls is not None and calls.has_answer and self._answered is None
            if has_lost_step and (pending or not self._has_run):
                notes.append(_RAN_AGAIN)
        if not notes and not self._has_run and result.error and result.error.type == "NameError":
            # The conversation may be older than this process, or have paused for an approval.
            notes.append("This is a new session. Variables from earlier calls, if any, are gone.")
        return Reply(result, " ".join(dict.fromkeys(notes)))
