"""Steps and tool calls as OpenTelemetry spans and metrics, by the gen_ai conventions."""

from __future__ import annotations

from contextvars import Token
from functools import partial

import stepbox
from stepbox import events
from stepbox._host.extension import faults
from stepbox.integrations._tracing import spans

try:
    from opentelemetry import context, metrics, trace
except ModuleNotFoundError as _missing:
    raise ModuleNotFoundError(
        "stepbox.integrations.opentelemetry needs the extra 'opentelemetry' (opentelemetry-api)",
        name=_missing.name,
    ) from _missing

__all__ = ["instrument"]

# The buckets that the conventions advise: 10 ms, doubled up to 81.92 s.
_SECONDS = [0.01 * 2**power for power in range(14)]
_BYTES = [float(2**power) for power in range(22, 36)]
_INCIDENTS = {
    events.LimitHit: "limit_hit",
    events.Crashed: "crashed",
    events.Refused: "refused",
    events.RolledBack: "rolled_back",
    events.VariablesLost: "variables_lost",
    events.FailureRepeated: "failure_repeated",
}

_installed: events.Subscription | None = None


def instrument(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    include_source: bool = False,
    include_values: bool = False,
) -> events.Subscription:
    """Record every step in this process, with the global providers unless others are given.

    A second call replaces the first. `unsubscribe()` on the result turns it off.
    """
    global _installed
    consent = spans.require_consent(include_source, include_values)
    recorder = _Recorder(
        trace.get_tracer("stepbox", stepbox.__version__, tracer_provider),
        metrics.get_meter("stepbox", stepbox.__version__, meter_provider),
        consent,
    )
    if _installed is not None:
        _installed.unsubscribe()
    _installed = stepbox.subscribe(recorder.record)
    _installed._finishes_steps = True
    return _installed


class _Recorder:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter, consent: spans.Consent) -> None:
        self._tracer = tracer
        self._consent = consent
        self._open: dict[object, tuple[trace.Span, Token[context.Context]]] = {}
        histogram = meter.create_histogram
        seconds = partial(histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS)
        self._duration = seconds(
            "gen_ai.execute_tool.duration", description="The duration of a step or a tool call."
        )
        self._cpu_time = seconds("stepbox.step.cpu_time", description="The CPU time of a step.")
        self._memory = histogram(
            "stepbox.step.peak_memory",
            "By",
            "The worker's peak memory in a step.",
            explicit_bucket_boundaries_advisory=_BYTES,
        )
        self._active = meter.create_up_down_counter(
            "stepbox.step.active", "{step}", "Steps that have started and not ended."
        )
        self._incidents = meter.create_counter(
            "stepbox.incidents", "{incident}", "Limits, crashes, refusals, lost state and repeats."
        )

    def record(self, event: events.Event) -> None:
        if isinstance(event, spans.Start):
            self._start(event)
        elif isinstance(event, spans.End):
            self._end(event)
        elif opened := self._open.get(event.step):
            self._note(opened[0], event)

    def _start(self, event: spans.Start) -> None:
        attributes = {**spans.at_start(event, self._consent), "gen_ai.tool.type": "function"}
        span = self._tracer.start_span(spans.span_name(event), attributes=attributes)
        self._open[spans.key(event)] = span, context.attach(trace.set_span_in_context(span))
        if isinstance(event, events.StepStarted):
            self._active.add(1)

    def _end(self, event: spans.End) -> None:
        if spans.key(event) not in self._open:
            return
        span, token = self._open.pop(spans.key(event))
        try:
            if isinstance(event, events.StepEnded):
                self._active.add(-1)
            attributes = spans.at_end(event, self._consent)
            span.set_attributes(attributes)
            if "error.type" in attributes:
                span.set_status(trace.StatusCode.ERROR, spans.failure_text(event, self._consent))
            self._measure(event)
        finally:
            context.detach(token)
            span.end()

    def _measure(self, event: spans.End) -> None:
        labels = {**spans.operation(event), "gen_ai.tool.type": "function"}
        if event.exception is not None:
            labels["error.type"] = type(event.exception).__name__
        if isinstance(event, events.StepEnded) and event.result is not None:
            # The label is the error's kind, since the code can invent any number of classes.
            if event.result.error is not None:
                labels["error.type"] = event.result.error.kind
            self._cpu_time.record(event.result.usage.cpu_time)
            self._memory.record(event.result.usage.peak_memory)
        self._duration.record(event.duration, labels)

    def _note(self, span: trace.Span, event: events.Event) -> None:
        if isinstance(event, events.StepRunning):
            facts: spans.Attributes = {
                "stepbox.cpu_time": event.cpu_time,
                "stepbox.memory": event.memory,
            }
            if event.line:
                facts["stepbox.line"] = event.line
            span.add_event("stepbox.running", {**facts, "stepbox.tools": event.tools})
        elif isinstance(event, events.ConnectionAttempted):
            facts = {"server.address": event.host, "stepbox.allowed": event.allowed}
            if event.port:
                facts["server.port"] = event.port
            span.add_event("stepbox.connection", facts)
        elif isinstance(event, events._FailureEvent):
            incident = _INCIDENTS[type(event)]
            span.add_event(f"stepbox.{incident}", {"error.type": faults.error_type(event.error)})
            self._incidents.add(1, {"stepbox.incident": incident, "error.type": event.error.kind})
