"""The solution's warnings obey the test's filters, and are shown in the test."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from stepbox._guest.judging.crossing import classes
from stepbox._guest.judging.crossing.side import Note, Side


def _pattern(matcher: Any) -> str:
    return getattr(matcher, "pattern", matcher) or ""


class InTest:
    def __init__(self, side: Side, source: str) -> None:
        self._first = list(warnings.filters)
        self._sent: list[Any] | None = None

    def changes(self) -> Iterator[Note]:
        if (filters := list(warnings.filters)) != self._sent:
            self._sent = filters
            yield tuple(
                (action, _pattern(message), category, _pattern(module), line)
                for action, message, category, module, line in filters
                if (action, message, category, module, line) not in self._first
            )

    def apply(self, warning: Warning, filename: str, line: int) -> None:
        if not issubclass(type(warning), Warning) or (type(filename), type(line)) != (str, int):
            raise ValueError("the message is malformed")
        # With no text of its own, the warning would quote that line of any file, the test's too.
        warnings.showwarning(warning, type(warning), filename, line, None, "")


class InSolution:
    def __init__(self, side: Side) -> None:
        self._first = list(warnings.filters)
        self._shown: list[Note] = []
        vars(warnings)["showwarning"] = self._show

    def _show(self, warning: object, category: object, *place: Any, **options: Any) -> None:
        self._shown.append((warning, *place[:2]))

    def changes(self) -> list[Note]:
        shown, self._shown = self._shown, []
        return shown

    def apply(self, *filters: Any) -> None:
        warnings.resetwarnings()
        warnings.filters[:] = self._first  # type: ignore[index]
        for each in reversed(filters):
            if not classes.is_stand_in(each[2]):
                warnings.filterwarnings(*each)
