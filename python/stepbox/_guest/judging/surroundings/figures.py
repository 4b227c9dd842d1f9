"""pyplot's open figures. The test asks the solution's pyplot about those that are there."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from stepbox._guest.hooks import when_imported
from stepbox._guest.judging.crossing.classes import is_stand_in
from stepbox._guest.judging.crossing.side import Note, Side

# None of these draws, so none carries what the test expects.
_FUNCTIONS = "gcf gca gci sca get_fignums get_figlabels fignum_exists close clf cla savefig"
_GETTERS = "xlim ylim xticks yticks"
_TWO_SETS = "both the test and the solution have figures open, and each has a pyplot of its own"


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [] if helpers is None else [each.canvas.figure for each in helpers.Gcf.figs.values()]


def _has_drawn() -> bool:
    return any(figure.axes for figure in _open_figures())


class InTest:
    def __init__(self, side: Side, source: str) -> None:
        self._side, self._solution_has_figures, self._has_asked = side, False, False
        when_imported("matplotlib.pyplot", self._follow)

    def _follow(self, pyplot: Any) -> None:
        for name in (*_FUNCTIONS.split(), *_GETTERS.split(), "figure"):
            vars(pyplot)[name] = self._shared(name, vars(pyplot)[name])

    def _shared(self, name: str, local: Callable[..., object]) -> Callable[..., object]:
        @wraps(local)
        def function(*args: Any, **kwargs: Any) -> object:
            is_asked_by_test = self._side.is_test_frame(sys._getframe(1))
            if name == "figure":
                is_question = len(args) == 1 and type(args[0]) is int and not kwargs
            else:
                is_question = name not in _GETTERS.split() or not (args or kwargs)
            closes_all = name == "close" and [*map(type, args)] == [str] and args[0] == "all"
            if args and is_stand_in(args[0]) and is_asked_by_test:
                return self._side.request("pyplot", name, args, tuple(kwargs.items()))
            if self._solution_has_figures and is_question:
                if is_asked_by_test and (closes_all or not _has_drawn()):
                    answer = self._side.request("pyplot", name, args, tuple(kwargs.items()))
                    return local(*args) if closes_all else answer
                if name in ("gcf", "gca"):
                    self._side.doubt(_TWO_SETS)
            return local(*args, **kwargs)

        return function

    def changes(self) -> Iterator[Note]:
        if not self._has_asked:
            self._has_asked = True
            yield ()

    def apply(self, has_figures: object) -> None:
        self._solution_has_figures = has_figures is True
        if self._solution_has_figures and _has_drawn():
            self._side.doubt(_TWO_SETS)


class InSolution:
    def __init__(self, side: Side) -> None:
        self._has_figures = False

    def changes(self) -> Iterator[Note]:
        if bool(_open_figures()) != self._has_figures:
            self._has_figures = not self._has_figures
            yield (self._has_figures,)

    def apply(self) -> None:
        return None
