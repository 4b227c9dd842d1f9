"""What the calls that one step makes to an agent's own tools have in common."""

import asyncio
import contextlib
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from stepbox import Pause, Pending, current_call
from stepbox._host.extension import around_calls

_T = TypeVar("_T")
Function = Callable[..., Any]

# A session's tools outlive each step, and run in the context of whoever asked for the step.
current_calls: ContextVar[Any] = ContextVar("stepbox_nested_calls")
# Release 0.1.0 did not save how many calls a paused step had numbered.
_PAST_UNKNOWN_COUNT = 1_000_000


class StillWaiting(Exception):
    """The framework's answer was to another question, so it has to ask about `pending` again."""

    def __init__(self, pending: Pending) -> None:
        self.pending = pending


class NestedCalls:
    """Makes one step's calls to the agent's tools. Each framework has a subclass.

    `call_id` identifies the call of `run_code`, and `message` the model's message that holds it.
    A paused step's payload is a dict of plain data, so that it outlasts a restart.
    """

    can_ask = True
    """Whether the agent's run is able to stop and ask."""
    has_answer = False
    """Whether the framework makes this call again, after it had stopped to ask."""

    def __init__(self, call_id: str | None, message: str | None = None) -> None:
        self._marks = {"call": call_id, "message": message}
        self.content: list[Any] = []
        """What the tools meant for the model rather than the code, such as pictures."""
        self.notes: list[str] = []
        """What the model is to be told when the step ends."""
        self._count = 0
        self._counting = threading.Lock()
        # By id, what is known of each call that is under way or has paused.
        self._open: dict[str, dict[str, Any]] = {}
        self._fatal: Exception | None = None
        self._step: asyncio.Future[Any] | None = None

    @property
    def facts(self) -> dict[str, Any]:
        """Within a tool: plain data about this call, which outlasts its pauses."""
        return self._open.setdefault(current_call().id, {})

    def call_id(self) -> str:
        """Within a tool: this call's id for the framework, which it keeps when it is made again."""
        facts = self.facts
        with self._counting:
            if "number" not in facts:
                self._count += 1
                facts["number"] = self._count
        return f"{self._marks['call']}-{facts['number']}"

    def note_edit(self, tool: str, arguments: object) -> None:
        self.notes.append(
            f"The approver changed a call of {tool}, which then had the arguments {arguments!r}."
        )

    def show_later(self, media: object) -> str:
        """Keep a tool's picture or file for the model. Returns what the code gets in its place."""
        self.content.append(media)
        return "[a file, which you are shown after this step]"

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token, hook_token = current_calls.set(self), around_calls.set(self._around_call)
        try:
            yield
        finally:
            around_calls.reset(hook_token)
            current_calls.reset(token)

    @contextlib.contextmanager
    def _around_call(self, name: str, tool: Function) -> Iterator[Function]:
        # The hook is unset, so that it does not apply to a session that the tool itself runs.
        hook_token, has_paused = around_calls.set(None), False
        try:
            with self.within_call(name, tool) as function:
                yield function
        except Pause as pause:
            has_paused = True
            raise Pause({**self._marks, "question": pause.payload}) from None
        finally:
            around_calls.reset(hook_token)
            if not has_paused:
                self._open.pop(current_call().id, None)

    def within_call(self, name: str, tool: Function) -> contextlib.AbstractContextManager[Function]:
        """Surrounds each tool, and gives the function to call in its place."""
        return contextlib.nullcontext(tool)

    def record_in(self, pending: Pending) -> None:
        """Gives a step that has just paused all that its next run needs, and a question's id."""
        if self.content:
            self.notes.append("The files that tools returned before the approval are not shown.")
        calls = {call: dict(facts) for call, facts in list(self._open.items())}
        pending.payload.update(count=self._count, calls=calls, notes=self.notes)
        pending.payload["question_id"] = uuid.uuid4().hex

    def code_to_run(self, code: str, pending: Pending | None) -> str:
        """In place of the model's `code`, where an approver can change that."""
        return code

    def repeats(self, pending: Pending) -> bool:
        """Whether the framework is making again the call of `run_code` that has paused."""
        return self.has_answer and self._shares("call", pending)

    def take_answer(self, pending: Pending) -> None:
        """Prepares to resume. A subclass raises first, unless it has this question's answer."""
        payload = pending.payload
        self._count = payload.get("count", _PAST_UNKNOWN_COUNT)
        self._open = {call: dict(facts) for call, facts in payload.get("calls", {}).items()}
        self.notes = list(payload.get("notes", ()))

    def is_sibling_of(self, pending: Pending) -> bool:
        return self._shares("message", pending) and not self._shares("call", pending)

    def _shares(self, mark: str, pending: Pending) -> bool:
        ours, payload = self._marks[mark], pending.payload
        return ours is not None and type(payload) is dict and payload.get(mark) == ours

    def asks_about(self, pending: Pending) -> bool:
        """Whether the framework will ask about a step that has just paused. It may raise to ask."""
        return self.can_ask

    async def supervise(self, step: Coroutine[Any, Any, _T]) -> _T:
        """Await the step, with these as `current_calls`. Raises what was given to `end_run`."""
        with self.as_current():
            self._step = asyncio.ensure_future(step)
        try:
            reply: _T = await self._step
        except asyncio.CancelledError:
            if self._fatal is None:
                raise
        if self._fatal is not None:
            raise self._fatal
        return reply

    def end_run(self, error: Exception) -> NoReturn:
        """Stop the step for an error that ends the agent's run, which the code must not catch."""
        self._fatal = self._fatal or error
        if self._step is not None:
            self._step.cancel()
        raise error

    def require_running(self) -> None:
        """Raise the error of `end_run` again: the code may catch it before its step is stopped."""
        if self._fatal is not None:
            raise self._fatal

    def refuse_to_wait(self, tool: str) -> NoReturn:
        """Fail a call that needs an answer from outside, when the run cannot stop for one."""
        raise PermissionError(
            f"this call must wait for someone else, which code cannot do. Call {tool} as a tool "
            "of its own, outside the code, if you have it."
        ) from None
