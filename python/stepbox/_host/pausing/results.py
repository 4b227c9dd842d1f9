"""The result of a step that has paused or been resumed, and the step that then waits."""

from stepbox._engine.messages import StepRequest
from stepbox._host.pausing.paused_step import PausedStep, already_made, listed
from stepbox._host.pausing.recorded_values import Numbering
from stepbox._host.pausing.replay import Replay
from stepbox._host.tools.calls import Call, id_of
from stepbox._host.tools.journal import Journal
from stepbox._model.result import Result
from stepbox._model.saving import Pending


def conclude(
    journal: Journal, replay: Replay | None, request: StepRequest, result: Result
) -> tuple[Result, PausedStep | None]:
    error = result.error
    was_stopped = journal.is_stopping and error is not None and error.kind == "cancelled"
    # The journal has the results of the calls that outlast a stopped step, so none is lost.
    warnings = result._warnings_without("late_call") if was_stopped else list(result.warnings)
    if replay is not None:
        warnings = list(dict.fromkeys([*replay.step.warnings, *warnings]))
        if replay.was_resumed:
            warnings.append(
                "This step had been resumed before. The calls that it made then were not made "
                "again, and gave their recorded results."
            )
    calls = list(journal.calls.values()) if replay is None else replay.step.calls
    result = result._replace(warnings=warnings)
    if was_stopped and replay is not None and replay.changed_tool is not None:
        return _diverged(result, replay.changed_tool, calls), None
    if replay is not None:
        warnings += _differences(replay, has_ended=not was_stopped)
    if was_stopped:
        return _paused(journal, replay.step if replay else None, request, result, calls)
    if journal.paused is not None:
        warnings.append(
            f"A call of {journal.paused[0].name} had to wait for an answer from outside, but the "
            "step had ended by then. The call was not made."
        )
    return result, None


def _differences(replay: Replay, *, has_ended: bool) -> list[str]:
    differences = []
    if replay.new_tools:
        differences.append(f"it called {listed(replay.new_tools.keys())} where it had not before")
    leftovers = replay.leftovers() if has_ended else []
    if leftovers:
        differences.append(f"it did not ask again for {listed(call.name for call in leftovers)}")
    if not differences:
        return []
    opening = "This step ran again after a pause, and went another way: "
    return [f"{opening}{', and '.join(differences)}.{already_made(leftovers)}"]


def _with_error(result: Result, kind: str, message: str, advice: str) -> Result:
    """In place of the cancellation by which the step was ended."""
    assert result.error is not None
    return result._replace(error=result.error._reworded(kind, message, advice))


def _at_line(result: Result) -> str:
    return f" at line {result.error.line}" if result.error and result.error.line else ""


def _diverged(result: Result, tool: str, calls: list[Call]) -> Result:
    message = (
        f"The step was stopped{_at_line(result)}: it ran again after a pause, and called {tool} "
        "with different arguments than before. That call was not made."
    )
    advice = (
        "Compute what varies, such as times and ids, in a step before the one that makes the "
        f"calls.{already_made(calls)}"
    )
    return _with_error(result, "diverged", message, advice)


def _repeated_effects(result: Result) -> list[str]:
    opening = "This step paused, and ran again from its start."
    warnings = []
    if result.state == "kept":
        warnings.append(
            f"{opening} It could not be rolled back, so what it did to variables before the pause "
            "has been done twice."
        )
    elif result.state == "reset":
        warnings.append(
            f"{opening} The session was reset at the pause: earlier variables are gone."
        )
    if paths := listed(change.path for change in result.files):
        warnings.append(
            f"{opening} It had changed these files already, so anything that it appends to them "
            f"is there twice: {paths}."
        )
    return warnings


def _paused(
    journal: Journal,
    earlier: PausedStep | None,
    request: StepRequest,
    result: Result,
    calls: list[Call],
) -> tuple[Result, PausedStep | None]:
    assert journal.paused is not None
    call, args, kwargs, payload = journal.paused
    tool = call.name
    message = (
        f"The step was paused{_at_line(result)}: its call of {tool} waits for an answer from "
        "outside."
    )
    result = _with_error(result, "paused", message, "It goes on when the host resumes it.")
    records = [
        each._replace(error="paused") if each._ending == "unfinished" else each
        for each in result.tool_calls
    ]
    result = result._replace(tool_calls=records)
    if request.is_last or request.script is not None:
        return result, None
    printed = {"stdout": result.stdout, "stderr": result.stderr, "display": journal.displayed}
    streamed = dict(earlier.streamed) if earlier else {}
    for stream, count in journal.streamed.items():
        if count >= streamed.get(stream, (0, ""))[0]:
            streamed[stream] = count, printed[stream] if len(printed[stream]) == count else ""
    code = request.source.decode("utf-8", "surrogatepass")
    step = PausedStep(
        Pending(
            tool=tool,
            args=args,
            kwargs=kwargs,
            payload=payload,
            code=code,
            stdout=result.stdout,
            id=id_of(call),
        ),
        request.stdin if isinstance(request.stdin, bytes) else None,
        calls,
        streamed,
        list(dict.fromkeys([*result.warnings, *_repeated_effects(result)])),
        result.usage.wall_time,
        request.limits,
        earlier.handles if earlier else [],
        earlier.numbering if earlier else Numbering(),
    )
    # The run that ends the step has all of its output.
    return result._replace(stdout="", stderr="", images=[], outputs=[], _output_notes=()), step
