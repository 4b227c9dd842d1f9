"""Ties an approval to the question that it answers.

All questions of a step are about one call of `run_code`, and an approval names only that call. But
it comes with the messages of the run that asked, so those are marked with the question's id.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelRequest, ModelResponse

_KEY = "stepbox_questions"


def _last_response(ctx: RunContext[Any]) -> int | None:
    positions = reversed(range(len(ctx.messages)))
    return next((n for n in positions if isinstance(ctx.messages[n], ModelResponse)), None)


def asked_questions(ctx: RunContext[Any]) -> list[str]:
    """Of this call. Empty if the program has dropped the messages' metadata."""
    messages = ctx.messages[_last_response(ctx) :]
    marks = [(message.metadata or {}).get(_KEY, {}).get(ctx.tool_call_id) for message in messages]
    return [mark for mark in marks if mark]


def mark_question(ctx: RunContext[Any], question_id: str) -> None:
    if (position := _last_response(ctx)) is None:
        return
    response, own = ctx.messages[position], {ctx.tool_call_id: question_id}
    metadata = response.metadata or {}
    metadata = {**metadata, _KEY: {**metadata.get(_KEY, {}), **own}}
    if response.run_id == ctx.run_id:
        response.metadata = metadata
        return
    # The program holds the earlier run's response, and may store only this run's new messages.
    ctx.messages[position] = replace(response, metadata=metadata)
    ids = {"run_id": ctx.run_id, "conversation_id": ctx.conversation_id}
    ctx.messages.append(ModelRequest([], metadata={_KEY: own}, **ids))  # type: ignore[arg-type]


def original_arguments(ctx: RunContext[Any]) -> dict[str, Any] | None:
    """What the model gave to this call, whatever an approver has put in its place."""
    position = _last_response(ctx)
    calls = [] if position is None else getattr(ctx.messages[position], "tool_calls", [])
    own = (call.args_as_dict() for call in calls if call.tool_call_id == ctx.tool_call_id)
    return next(own, None)
