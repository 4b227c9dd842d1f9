"""The solution's log records reach the handlers that the test has added."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from logging import Handler, Logger, LogRecord, NullHandler, getLogger, root
from typing import Any

from stepbox._guest.judging.crossing.side import Note, Side

_FIELDS = ("name", "levelno", "pathname", "lineno", "funcName")


def _settings() -> dict[str, tuple[int, bool]]:
    """The level of each logger that has a handler, and whether it propagates."""
    loggers = {"": root, **Logger.manager.loggerDict}
    return {
        name: (logger.level, logger.propagate)
        for name, logger in loggers.items()
        if isinstance(logger, Logger) and any(type(it) is not NullHandler for it in logger.handlers)
    }


class InTest:
    def __init__(self, side: Side, source: str) -> None:
        self._sent: dict[str, tuple[int, bool]] = {}

    def changes(self) -> Iterator[Note]:
        if (settings := _settings()) != self._sent:
            self._sent = settings
            yield tuple((name, *each) for name, each in settings.items())

    def apply(self, logger: str, text: str, *fields: Any) -> None:
        name, level, path, line, function = fields
        if [*map(type, (logger, text, *fields))] != [str, str, str, int, str, int, str]:
            raise ValueError("the message is malformed")
        record = LogRecord(name, level, path, line, text, (), None, function)
        for handler in getLogger(logger).handlers if logger in self._sent else ():
            if level >= handler.level:
                handler.handle(record)


class _Forwarder(Handler):
    def __init__(self, logger: str, records: list[Note]) -> None:
        super().__init__()
        self._logger, self._records = logger, records

    def emit(self, record: LogRecord) -> None:
        fields = (getattr(record, name) for name in _FIELDS)
        self._records.append((self._logger, record.getMessage(), *fields))


class InSolution:
    def __init__(self, side: Side) -> None:
        self._records: list[Note] = []
        self._replaced: list[tuple[Logger, Handler, int, bool]] = []

    def changes(self) -> list[Note]:
        records = self._records.copy()
        self._records.clear()
        return records

    def apply(self, *settings: tuple[str, int, bool]) -> None:
        while self._replaced:
            logger, forwarder, level, propagates = self._replaced.pop()
            logger.propagate = propagates
            logger.removeHandler(forwarder)
            logger.setLevel(level)
        for name, level, propagates in settings:
            logger, forwarder = getLogger(name), _Forwarder(name, self._records)
            self._replaced.append((logger, forwarder, logger.level, logger.propagate))
            logger.addHandler(forwarder)
            logger.propagate = propagates
            if level != (logging.NOTSET if name else logging.WARNING):
                logger.setLevel(level)
