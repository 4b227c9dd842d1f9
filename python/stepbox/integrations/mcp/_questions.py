"""A paused step's call, put to the client's user by elicitation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from mcp import MCPError, types
from mcp.server.mcpserver import Context
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS, is_version_at_least
from pydantic import BaseModel, ValidationError

from stepbox import Pause, Pending, current_call
from stepbox._host.extension import preview
from stepbox.integrations._conversations.conversation import Unavailable
from stepbox.integrations._conversations.nested_calls import Function, NestedCalls
from stepbox.integrations.mcp._upstream.consent import client_approval
from stepbox.integrations.mcp._versions import WITH_ELICITATION

_LONGEST_ARGUMENT = 2000
_MOST_ARGUMENTS = 50
_FOR_THE_STEP = "rest_of_step"
_REFUSALS = {
    "decline": "the user declined it",
    "cancel": "the user dismissed the question, and is asked no more in this step",
    "failed": "the client failed to ask its user",
    "unable": "it waits for an approval, and this client cannot ask its user",
}
_Outcome = Literal["accept", "decline", "cancel", "failed", "unable"]


class Question(BaseModel):
    """What is open while the user decides. The SDK seals it where it goes through the client."""

    session: str
    id: str
    tool: str
    approved_tools: list[str]
    """Those that the user has approved for the rest of the step."""


def _is_by_retry(context: Context[Any, Any]) -> bool:
    """In newer versions a server asks by its result, and the client makes its call again."""
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _can_ask(context: Context[Any, Any]) -> bool:
    if not is_version_at_least(context.protocol_version or "", WITH_ELICITATION):
        return False
    offer = getattr(context.client_capabilities, "elicitation", None)
    has_forms = offer is not None and (offer.form is not None or offer.url is None)
    return has_forms and (_is_by_retry(context) or context.session.can_send_request)


class AskingCalls(NestedCalls):
    """One run of a step: its first, or the one after `question` got `answer`."""

    def __init__(
        self, context: Context[Any, Any], question: Question | None = None, answer: object = None
    ) -> None:
        super().__init__(None)
        self._context, self.question = context, question
        self.has_answer = question is not None
        self._approved_tools = list(question.approved_tools) if question else []
        self._approved_call: str | None = None
        self._outcome: _Outcome | None = None
        if not _can_ask(context):
            self._outcome = "unable"
        elif question is not None:
            self._outcome = answer.action if isinstance(answer, types.ElicitResult) else "failed"
            content = getattr(answer, "content", None) or {}
            if self._outcome == "accept" and content.get(_FOR_THE_STEP) is True:
                self._approved_tools.append(question.tool)
        self.can_ask = self._outcome in (None, "accept", "decline")

    @classmethod
    def of_request(cls, context: Context[Any, Any]) -> AskingCalls:
        if context.request_state is None:
            return cls(context)
        question = Question.model_validate_json(context.request_state)
        return cls(context, question, (context.input_responses or {}).get(question.id))

    def repeats(self, pending: Pending) -> bool:
        payload = pending.payload
        is_ours = self.question is not None and type(payload) is dict
        return is_ours and payload.get("question_id") == getattr(self.question, "id", None)

    def code_to_run(self, code: str, pending: Pending | None) -> str:
        if self.question is not None and (pending is None or not self.repeats(pending)):
            raise Unavailable(
                f"The answer about {self.question.tool} approved nothing, and the code did not run "
                "again: its step was no longer waiting. The calls that it had made are not undone."
            )
        return code

    @contextlib.contextmanager
    def within_call(self, name: str, tool: Function) -> Iterator[Function]:
        if (call := current_call()).is_resumed:
            if self._outcome != "accept":
                raise self._refusal(name)
            self._approved_call = call.id
        token = client_approval.set(None if self._outcome == "unable" else self._approve)
        try:
            yield tool
        except Pause:
            if not self.can_ask:
                raise self._refusal(name) from None
            raise
        finally:
            client_approval.reset(token)

    def _refusal(self, name: str) -> PermissionError:
        return PermissionError(f"the call of {name} was refused: {_REFUSALS[str(self._outcome)]}.")

    def _approve(self, name: str, arguments: dict[str, Any]) -> bool:
        if current_call().id != self._approved_call and name not in self._approved_tools:
            self.facts["shown"] = _shown((), arguments)
            raise Pause(None)
        return True

    async def ask(self, session: str, pending: Pending) -> AskingCalls | types.InputRequiredResult:
        """The calls of the step's next run, or the result by which the client is asked."""
        question = Question(
            session=session,
            id=pending.payload["question_id"],
            tool=pending.tool,
            approved_tools=self._approved_tools,
        )
        context, form = self._context, _form(pending)
        if _is_by_retry(context):
            return types.InputRequiredResult(
                input_requests={question.id: types.ElicitRequest(params=form)},
                request_state=question.model_dump_json(),
            )
        # Without a mode it is a form in every version, and the first has no such field.
        request = types.ElicitRequest(params=form.model_copy(update={"mode": None}))
        related = ServerMessageMetadata(related_request_id=context.request_context.request_id)
        try:
            answer = await context.session.send_request(
                request, types.ElicitResult, metadata=related
            )
        except (MCPError, ValidationError):
            answer = None
        return AskingCalls(context, question, answer)


def _form(pending: Pending) -> types.ElicitRequestFormParams:
    fields, note = {}, pending.payload["question"]
    if (arguments := pending.payload["calls"].get(pending.id, {}).get("shown")) is None:
        arguments = _shown(pending.args, pending.kwargs)
    else:
        title = f"Also allow all other calls of {pending.tool} by this piece of code"
        fields[_FOR_THE_STEP] = {"type": "boolean", "title": title, "default": False}
    lines = [f"Allow this call of {pending.tool}?", *arguments]
    if note is not None:
        lines[:0] = preview(note, _LONGEST_ARGUMENT).splitlines()
    return types.ElicitRequestFormParams(
        message="\n".join(map(_printable, lines)),
        requested_schema={"type": "object", "properties": fields},
    )


def _shown(args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> list[str]:
    """A line for each argument. Each is cut alone, so that a long one cannot hide the next."""
    named = [
        *(("", each) for each in args),
        *((f"{key!s:.100} = ", each) for key, each in kwargs.items()),
    ]
    lines = [f"  {label}{_text(value)}" for label, value in named[:_MOST_ARGUMENTS]]
    rest = len(named) - len(lines)
    return [*lines, f"  and {rest:,} more arguments"] if rest else lines


def _text(value: object) -> str:
    return preview(repr(value) if type(value) is str else value, _LONGEST_ARGUMENT)


def _printable(line: str) -> str:
    """The code has chosen the text, so it gets no line breaks, controls or changes of direction."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
