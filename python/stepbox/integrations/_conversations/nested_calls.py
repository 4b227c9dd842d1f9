"""What the calls that one step makes to an agent's own tools have in common."""

import asyncio
import contextlib
import itertools
from collections.abc import Coroutine, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from stepbox import Pause, Pending
from stepbox._host.extension import around_calls

_T = TypeVar("_T")

# A session's tools outlive each step, and run in the context of whoever asked for the step.
current_calls: ContextVar[Any] = ContextVar("stepbox_nested_calls")
_is_answered_call: ContextVar[bool] = ContextVar("stepbox_is_answered_call", default=False)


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
        self._ids = (f"{call_id}-{number}" for number in itertools.count(1))
        self._fatal: Exception | None = None
        self._step: asyncio.Future[Any] | None = None

    @property
    def is_answered_call(self) -> bool:
        """Within a tool: whether this call had paused, and is made again with its answer."""
        return _is_answered_call.get()

    def next_id(self) -> str:
        return next(self._ids)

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
    def _around_call(self, is_answered: bool) -> Iterator[None]:
        # The hook is unset, so that it does not apply to a session that the tool itself runs.
        token, hook_token = _is_answered_call.set(is_answered), around_calls.set(None)
        try:
            with self.within_call(is_answered) as state:
                yield
        except Pause as pause:
            raise Pause({**self._marks, **state, "question": pause.payload}) from None
        finally:
            around_calls.reset(hook_token)
            _is_answered_call.reset(token)

    def within_call(self, is_answered: bool) -> contextlib.AbstractContextManager[dict[str, Any]]:
        """Surrounds each tool. What it gives is added to the payload, if the tool pauses."""
        return contextlib.nullcontext({})

    def resumes(self, pending: Pending) -> bool:
        return self.has_answer and self._shares("call", pending)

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
