"""matplotlib's figures: which are open, and which the host has seen as they are."""

from __future__ import annotations

import io
import sys
from typing import Any
from weakref import WeakSet

from stepbox import _worker
from stepbox._guest.display.publisher import publisher

# Figures that have not changed since they were last drawn for the host.
_unchanged: WeakSet[Any] = WeakSet()
_drawn_in_step: WeakSet[Any] = WeakSet()


def is_a(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(value), kind)


def is_figure(value: object) -> bool:
    return is_a(value, "matplotlib.figure", "Figure")


def figure_of(value: Any) -> Any:
    """The figure that `value` is, or that it is the axes of. Otherwise None."""
    if is_a(value, "matplotlib.axes", "Axes"):
        value = value.figure.figure
    return value if is_figure(value) else None


def png_of(figure: Any) -> bytes:
    output = io.BytesIO()
    try:
        figure.savefig(output, format="png", bbox_inches="tight")
    finally:
        mark_unchanged(figure)
        _drawn_in_step.add(figure)
    return output.getvalue()


def mark_unchanged(figure: Any) -> None:
    _unchanged.add(figure)
    figure.stale_callback = lambda changed, _: _unchanged.discard(changed)


def is_unchanged(figure: Any) -> bool:
    return figure in _unchanged


def show(figure: Any) -> None:
    if publisher.admits(is_picture=True):
        publisher.publish({"text/plain": repr(figure), "image/png": png_of(figure)})


def was_shown(figure: Any) -> bool:
    """Whether this step has shown it as it is now."""
    return figure in _unchanged and figure in _drawn_in_step


def show_once(figure: Any) -> None:
    if not was_shown(figure):
        show(figure)


def show_all() -> None:
    """As when windows are closed, the next plot starts on a new figure.

    A script's figures stay, as they do where there is no screen: it may save them next.
    """
    try:
        for figure in _open():
            show_once(figure)
    finally:
        if not _worker.is_script():
            close_all()


def left_unshown() -> list[Any]:
    """The open figures that have something in them which the host has not seen."""
    changed = [figure for figure in _open() if figure not in _unchanged]
    return [figure for figure in changed if figure.axes or figure.get_children()[1:]]


def close_all() -> None:
    if _open():
        sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_all()


def end_step() -> None:
    _drawn_in_step.clear()


def _open() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in sorted(managers, key=lambda each: each.num)]
