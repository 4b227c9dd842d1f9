"""Limits, crashes and repeated failures as Sentry events; steps and tool calls as spans."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import stepbox
from stepbox import StackFrame, events
from stepbox._host.extension import faults
from stepbox.integrations._tracing import spans
from stepbox.integrations._tracing.frames import (
    fingerprint,
    frame_at,
    frames_of,
    source_lines,
    step_file,
)

try:
    import sentry_sdk
except ModuleNotFoundError as _missing:
    raise ModuleNotFoundError(
        "stepbox.integrations.sentry needs the extra 'sentry' (sentry-sdk)", name=_missing.name
    ) from _missing

from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.traces import start_span
from sentry_sdk.types import Event, Hint

__all__ = ["StepboxIntegration"]

_OP = "gen_ai.execute_tool"
_ORIGIN = "auto.ai.stepbox"
_CONTEXT_LINES = 5
_LONGEST_LINE = 300


class StepboxIntegration(Integration):
    """Give it to `sentry_sdk.init(integrations=[...])`. It covers every session in the process.

    `include_source` sends the code. `include_values` sends exceptions' messages, tools' arguments
    and results, and each step's value. `send_default_pii` turns on neither.
    """

    identifier = "stepbox"

    def __init__(self, *, include_source: bool = False, include_values: bool = False) -> None:
        self._consent = spans.require_consent(include_source, include_values)

    @staticmethod
    def setup_once() -> None:
        stepbox.subscribe(_record)
        add_global_event_processor(_screen_log_event)


def _consent() -> spans.Consent | None:
    """None if the current client does not have the integration."""
    integration = sentry_sdk.get_client().get_integration(StepboxIntegration)
    return None if integration is None else integration._consent


def _screen_log_event(event: Event, hint: Hint) -> Event | None:
    """Drop the logging integration's second report of each failure. Its breadcrumbs stay."""
    record = hint.get("log_record")
    if record is None or not hasattr(record, "stepbox_event") or _consent() is None:
        return event
    if record.name != "stepbox.subscribers":
        return None
    # Without this entry, the SDK attaches the host's stack, whose variables hold the code.
    event["threads"] = {"values": []}
    return event


class _Span:
    """A span in a scope of its own: tools that run at once would otherwise share their step's."""

    def __init__(self, event: spans.Start, consent: spans.Consent) -> None:
        self.consent = consent
        self.is_reported = False
        name, attributes = spans.span_name(event), spans.at_start(event, consent)
        attributes |= {"sentry.op": _OP, "sentry.origin": _ORIGIN}
        with ExitStack() as stack:
            stack.enter_context(sentry_sdk.new_scope())
            self._span = stack.enter_context(start_span(name, dict(attributes)))
            self._stack = stack.pop_all()

    def finish(self, event: spans.End) -> None:
        with self._stack:
            attributes = spans.at_end(event, self.consent)
            self._span.set_attributes(dict(attributes))
            self._span.status = "error" if "error.type" in attributes else "ok"


_open: dict[object, _Span] = {}


def _record(event: events.Event) -> None:
    if isinstance(event, spans.Start):
        if (consent := _consent()) is not None:
            _open[spans.key(event)] = _Span(event, consent)
    elif isinstance(event, spans.End):
        if span := _open.pop(spans.key(event), None):
            try:
                if isinstance(event, events.StepEnded) and not span.is_reported:
                    _report_failure(event, span.consent)
            finally:
                span.finish(event)
    elif isinstance(event, events.StepRunning) and event.overdue:
        # The step may never end, so the report cannot wait until it does.
        span = _open.get(event.step)
        if span is not None and not span.is_reported:
            span.is_reported = True
            _report_hang(event, span.consent)


def _report_failure(event: events.StepEnded, consent: spans.Consent) -> None:
    result, step = event.result, event.step
    if result is None or (error := result.error) is None:
        return
    is_grave = error.kind in faults.LIMIT_KINDS or error.kind == "crash" or result.state == "reset"
    if not is_grave and (error.repeats < 2 or error.kind == "cancelled"):
        return
    frames = frames_of(step, error)
    text = spans.failure_text(event, consent, with_kind=False)
    if error.repeats > 1:
        text += f" (failed in the same way {error.repeats} times)"
    facts = {"line": error.line, "state": result.state, "repeats": error.repeats}
    report = _report(
        step, faults.error_type(error), text, frames, consent, facts | vars(result.usage)
    )
    report["level"] = "error" if is_grave else "warning"
    report["fingerprint"] = fingerprint(step, error, frames)
    report["tags"] = {"stepbox.kind": error.kind, "stepbox.state": result.state}
    sentry_sdk.capture_event(report)


def _report_hang(event: events.StepRunning, consent: spans.Consent) -> None:
    tools = sorted(set(event.tools))
    text = f"The tool {', '.join(tools)} has not returned, and the step is past its total_timeout."
    facts = {"line": event.line, "wall_time": event.wall_time}
    report = _report(event.step, "timeout", text, frame_at(event.step, event.line), consent, facts)
    report["level"] = "error"
    report["fingerprint"] = ["stepbox", "hanging tool", *tools]
    report["tags"] = {"stepbox.kind": "timeout"}
    sentry_sdk.capture_event(report)


def _report(
    step: events.Step,
    title: str,
    text: str,
    frames: list[StackFrame],
    consent: spans.Consent,
    facts: dict[str, Any],
) -> Event:
    exception: dict[str, Any] = {
        "type": title,
        "value": text,
        "module": "stepbox",
        "mechanism": {"type": "stepbox", "handled": True},
    }
    if frames:
        lines = source_lines(step.code) if consent.source else None
        exception["stacktrace"] = {"frames": [_frame(each, step, lines) for each in frames]}
    context = {"session": step.session_id, "step": step.number, **facts}
    if consent.source:
        context["code"] = spans.sendable(step.code)
    return {"exception": {"values": [exception]}, "contexts": {"stepbox": context}}


def _frame(frame: StackFrame, step: events.Step, lines: list[str] | None) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "filename": frame.file,
        "function": frame.function,
        "lineno": frame.line,
        "in_app": True,
    }
    if lines is None:
        return shown
    index = frame.line - 1
    if frame.file != step_file(step) or not 0 <= index < len(lines):
        return {**shown, "context_line": spans.sendable(frame.source, _LONGEST_LINE)}
    first = max(index - _CONTEXT_LINES, 0)
    near = [
        spans.sendable(line, _LONGEST_LINE) for line in lines[first : index + _CONTEXT_LINES + 1]
    ]
    index -= first
    return {
        **shown,
        "pre_context": near[:index],
        "context_line": near[index],
        "post_context": near[index + 1 :],
    }
