"""The names and attributes of spans, by the gen_ai conventions, for any tracer."""

import json
import math
from typing import NamedTuple, TypeAlias

from stepbox import events
from stepbox._host.extension import faults, preview

Attributes: TypeAlias = dict[str, str | int | float | bool]
Start: TypeAlias = events.StepStarted | events.ToolStarted
End: TypeAlias = events.StepEnded | events.ToolCalled

# The conventions have no operation for running code, so a step is a call of this tool.
STEP_TOOL = "stepbox"
_LONGEST_SOURCE = 20_000
_LONGEST_VALUE = 2_000
_MOST_ARGUMENTS = 20


class Consent(NamedTuple):
    """What the operator has agreed to send."""

    source: bool
    values: bool


def require_consent(include_source: object, include_values: object) -> Consent:
    """Only a bool is consent: a string such as "false" from the environment is true."""
    if not isinstance(include_source, bool) or not isinstance(include_values, bool):
        raise TypeError(
            "include_source and include_values must be True or False, "
            f"not {include_source!r} and {include_values!r}"
        )
    return Consent(include_source, include_values)


def sendable(text: str, longest: int = _LONGEST_SOURCE) -> str:
    """`text` cut short, with its line breaks but no other controls or lone surrogates."""
    text = text if len(text) <= longest else text[:longest] + "..."
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(faults.one_line(line, len(line)) for line in lines)


def _shown(value: object) -> object:
    if value is None or type(value) is bool:
        return value
    if (type(value) is int and value.bit_length() < 64) or (
        type(value) is float and math.isfinite(value)
    ):
        return value
    return preview(value, _LONGEST_VALUE)


def key(event: Start | End) -> object:
    """What the two ends of a span have in common."""
    if isinstance(event, events.ToolStarted | events.ToolCalled):
        return event.call_id
    return event.step


def tool_name(event: Start | End) -> str:
    return event.name if isinstance(event, events.ToolStarted | events.ToolCalled) else STEP_TOOL


def span_name(event: Start) -> str:
    return f"execute_tool {tool_name(event)}"


def operation(event: Start | End) -> Attributes:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool_name(event)}


def at_start(event: Start, consent: Consent) -> Attributes:
    attributes = operation(event)
    attributes["stepbox.session.id"] = event.step.session_id
    attributes["stepbox.step.number"] = event.step.number
    arguments: dict[str, object] = {}
    if isinstance(event, events.ToolStarted):
        attributes["gen_ai.tool.call.id"] = event.call_id
        if consent.values:
            given = [*enumerate(event.args), *event.kwargs.items()][:_MOST_ARGUMENTS]
            arguments = {str(name)[:100]: _shown(value) for name, value in given}
    elif consent.source:
        arguments = {"code": event.step.code[:_LONGEST_SOURCE]}
    if arguments:
        attributes["gen_ai.tool.call.arguments"] = json.dumps(arguments)
    return attributes


def at_end(event: End, consent: Consent) -> Attributes:
    """The attributes known when a span ends. They include `error.type` if it failed."""
    attributes: Attributes = {}
    if isinstance(event, events.ToolCalled):
        value = event.value
    elif event.result is None:
        value = None
    else:
        value, error, usage = event.result.value, event.result.error, event.result.usage
        attributes["stepbox.state"] = event.result.state
        attributes["stepbox.cpu_time"] = usage.cpu_time
        attributes["stepbox.peak_memory"] = usage.peak_memory
        attributes["stepbox.is_final_answer"] = event.result.is_final_answer
        if error is not None:
            attributes["error.type"] = faults.error_type(error)
            attributes["stepbox.error.kind"] = error.kind
            attributes["stepbox.error.repeats"] = error.repeats
            if error.line:
                attributes["stepbox.error.line"] = error.line
    if event.exception is not None:
        attributes["error.type"] = type(event.exception).__name__
    if consent.values and "error.type" not in attributes:
        attributes["gen_ai.tool.call.result"] = json.dumps(_shown(value))
    return attributes


def failure_text(event: End, consent: Consent, *, with_kind: bool = True) -> str:
    if isinstance(event, events.StepEnded) and event.result and (error := event.result.error):
        text = (faults.describe if with_kind else faults.summary)(error, event.step.limits)
        message = error.message if consent.values and error.type else ""
    else:
        text = type(event.exception).__name__
        message = preview(event.exception, _LONGEST_VALUE) if consent.values else ""
    return f"{text}: {sendable(message, _LONGEST_VALUE)}" if message else text
