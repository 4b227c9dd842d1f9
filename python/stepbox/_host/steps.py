"""One step, from its code to its result: its turn, its observers, and any pause in a tool."""

from __future__ import annotations

from stepbox._engine.messages import Script, StepRequest, ToolRequest
from stepbox._host.driver import Driver
from stepbox._host.observe.watch import StepWatch, report_connections
from stepbox._host.options import source_bytes
from stepbox._host.tools.journal import Journal
from stepbox._host.turns import Turn
from stepbox._model.errors import UnavailableError
from stepbox._model.limits import Limits, overlay, require_limits
from stepbox._model.result import Result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

    from stepbox._host.pausing.paused_step import PausedStep
    from stepbox._host.pausing.replay import Replay


def run_step(
    session: object,
    driver: Driver,
    code: str | bytes,
    override: Limits | None,
    stdin: bytes | BinaryIO | None,
    script: Script | None = None,
    **flags: Any,
) -> Result:
    """`session` is the one that observers are told of, and `flags` are those of `StepRequest`."""
    source = code if script and isinstance(code, bytes) else source_bytes(code)
    text = code if isinstance(code, str) else code.decode(errors="replace")
    limits = limits_for_step(driver, override)
    request = StepRequest(
        source, limits, dialect=driver.dialect, stdin=stdin, script=script, **flags
    )
    return take_step(session, driver, request, text)


def limits_for_step(driver: Driver, override: Limits | None) -> Limits:
    return driver.limits if override is None else overlay(driver.limits, require_limits(override))


def take_step(session: object, driver: Driver, request: StepRequest, text: str) -> Result:
    """`text` is the step's code as observers get it. A command leaves a paused step as it is."""
    turns, limits = driver.turns, request.limits
    with (
        turns.lock(),
        Turn(turns),
        StepWatch((session, driver.id, driver.steps + 1, text, limits), driver.engine) as watch,
    ):
        paused = driver.paused
        drops_paused = paused is not None and request.command is None
        warnings = _drop_paused(driver) if drops_paused else []
        result = _perform(driver, request, _journal(driver, request), paused)
        result.warnings[:0] = warnings
        return watch.ended(result)


def resume_step(session: object, driver: Driver, override: Limits | None) -> Result:
    from stepbox._host.pausing.replay import Replay

    with driver.turns.lock(), Turn(driver.turns):
        if (paused := driver.paused) is None:
            raise ValueError("the session has no paused step to resume")
        request = paused.request(driver.limits, override, driver.dialect)
        facts = (session, driver.id, driver.steps + 1, paused.pending.code, request.limits)
        with StepWatch(facts, driver.engine) as watch:
            journal = _journal(driver, request)
            journal.replay = replay = Replay(paused, journal, driver)
            driver.paused = None
            return watch.ended(_perform(driver, request, journal, paused, replay))


def _journal(driver: Driver, step: StepRequest) -> Journal:
    if step.is_last or step.script is not None or step.command is not None:
        return Journal(driver.engine, driver.next_request)

    def digest_of(request: ToolRequest) -> bytes:
        from stepbox._host.pausing.digests import quick_digest

        return quick_digest(request, driver)

    return Journal(driver.engine, driver.next_request, step.limits, digest_of)


def _perform(
    driver: Driver,
    request: StepRequest,
    journal: Journal,
    displaced: PausedStep | None,
    replay: Replay | None = None,
) -> Result:
    toolbox, listeners, outcome = driver.toolbox, driver.listeners, None
    request.live_output = listeners.on_output is not None
    request.live_displays = listeners.on_display is not None
    toolbox.begin_step(journal)
    try:
        outcome = driver.perform(request, request.limits)
        if outcome.connections:
            report_connections(outcome.connections)
        result = driver.result_of(outcome, request.limits)
        if journal.is_stopping or replay is not None:
            return _conclude_pause(driver, journal, replay, request, result)
        return result
    except UnavailableError:  # The step has not begun.
        driver.paused = displaced
        raise
    except BaseException:
        if outcome is not None:
            driver.engine.mark_unseen(outcome.step, outcome.result.state)
        raise
    finally:
        toolbox.end_journal()
        if outcome is not None:
            toolbox.end_step(outcome, is_paused=driver.paused is not None)


def _conclude_pause(
    driver: Driver, journal: Journal, replay: Replay | None, request: StepRequest, result: Result
) -> Result:
    """A step that pauses keeps its handles, which its recorded answers name."""
    from stepbox._host.pausing.results import conclude

    result, driver.paused = conclude(journal, replay, request, result)
    if driver.paused is not None and result.state == "rolled_back":
        driver.paused.handles += driver.converter.handles.made_in_step()
    return result


def _drop_paused(driver: Driver) -> list[str]:
    """Returns the warnings for the step that takes the paused one's place."""
    dropped, driver.paused = driver.paused, None
    assert dropped is not None
    driver.converter.handles.free(dropped.handles)
    return dropped.warnings_if_dropped()
