"""Events as records of the logger "stepbox"."""

from __future__ import annotations

import sys

from stepbox._model.faults import one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logging import Logger

    from stepbox.events import Event, Subscription

_LONGEST_SOURCE = 20_000

_DEBUG, _INFO, _WARNING, _ERROR = 10, 20, 30, 40
_LEVELS = {
    "StepRunning": _WARNING,
    "LimitHit": _WARNING,
    "Refused": _WARNING,
    "FailureRepeated": _WARNING,
    "RolledBack": _INFO,
    "Crashed": _ERROR,
    "VariablesLost": _ERROR,
}

_loggers: dict[str, Logger] = {}

# Set by commands that show each failure themselves, so that it is not on the screen twice.
# Handlers that were configured still get every record.
silent_without_handlers = False


def _logger(name: str) -> Logger | None:
    """None in a program that has not imported logging, and so cannot have configured it.

    It is not imported here: this may be the ticker's thread, which `threading` would then take for
    the main one, and wait for at exit.
    """
    if name not in _loggers and "logging" in sys.modules:
        import logging

        _loggers[name] = logging.getLogger(name)
    return _loggers.get(name)


def _wants(level: int) -> bool:
    logger = _logger("stepbox")
    return level >= _WARNING if logger is None else logger.isEnabledFor(level)


def _wants_source() -> bool:
    """The level must be set on this very logger: DEBUG on the root is no consent."""
    logger = _logger("stepbox.source")
    return logger is not None and 0 < logger.level <= _DEBUG


def wants_everything() -> bool:
    """Whether even a step that goes well is logged."""
    return _wants(_DEBUG) or _wants_source()


def _say(level: int, text: str, event: Event, name: str = "stepbox") -> None:
    logger = _logger(name)
    if silent_without_handlers and not (logger and logger.hasHandlers()):
        return
    # A record gets only plain facts: formatters and error trackers copy whatever it holds.
    facts = {
        "stepbox_event": type(event).__name__,
        "stepbox_session": event.step.session_id,
        "stepbox_step": event.step.number,
    }
    try:
        # The last resort shows no logger's name, so the message says where it comes from.
        if logger is not None:
            logger.log(level, "stepbox: %s", text, extra=facts)
        else:
            sys.stderr.write(f"stepbox: {text}\n")  # As logging.lastResort does.
            sys.stderr.flush()
    except Exception:
        pass  # A broken handler or filter must not break the step, and there is nowhere to say so.


def _quote(event: Event, label: str, text: str) -> None:
    line = f"{event.step} {label}: {one_line(text, _LONGEST_SOURCE)}"
    _say(_DEBUG, line, event, "stepbox.source")


def write(event: Event) -> None:
    from stepbox import events

    level = _LEVELS.get(type(event).__name__, _DEBUG)
    result = event.result if isinstance(event, events.StepEnded) else None
    if isinstance(event, events.StepRunning) and event.overdue:
        level = _ERROR
    elif isinstance(event, events.StepEnded) and not (result and result.ok):
        level = _INFO
    for warning in result.warnings if result else ():
        _say(_WARNING, one_line(f"{event.step}: {warning}"), event)
    if _wants(level):
        _say(level, str(event), event)
    if not _wants_source():
        return
    if isinstance(event, events.StepStarted):
        _quote(event, "code", event.step.code)
    elif result and result.error:
        _quote(event, "error", str(result.error))


def subscriber_failed(subscription: Subscription, event: Event, fault: BaseException) -> None:
    """Logs the 1st, 10th, 100th... failure. Its message may quote the code, so it is left out."""
    subscription._failures += 1
    callback, count = subscription._callback, subscription._failures
    if str(count).rstrip("0") != "1":
        return
    import traceback

    frame, line = list(traceback.walk_tb(fault.__traceback__))[-1]
    name = getattr(callback, "__qualname__", type(callback).__qualname__)
    text = (
        f"the subscriber {name} raised {type(fault).__name__} at {frame.f_code.co_filename}:{line} "
        f"on {type(event).__name__} of {event.step} (failure {count})"
    )
    _say(_ERROR, one_line(text), event, "stepbox.subscribers")
    if _wants_source():
        _quote(event, "subscriber", "".join(traceback.format_exception(fault)))
