"""The outputs that the code did not ask for: its last value, and the figures that it left open."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepbox._guest.display import figures, forms, functions, protocol, state
from stepbox._guest.display.publisher import publisher


def finish(value: object, was_stopped: bool) -> tuple[str, ...]:
    """Returns the step's warnings."""
    try:
        if not was_stopped:
            _show_the_rest(value)
            publisher.flush()
    finally:
        actions, publisher.at_step_end = publisher.at_step_end, []
        for action in reversed(actions):
            action()
        figures.end_step()
        if state.in_notebook:
            figures.close_all()
        warnings = publisher.end_step()
    return warnings


def _show_the_rest(value: object) -> None:
    is_rich = protocol.has_rich_form(value) and not figures.is_figure(value)
    # Jupyter shows the value first. Elsewhere the last of Result.images is the last value's.
    if is_rich and state.in_notebook:
        _attempt(_show_value, value, "The last value could not be shown")
    for figure in figures.left_unshown():
        _attempt(figures.show, figure, "A picture could not be drawn")
    if (figure := figures.figure_of(value)) is not None:
        _attempt(figures.show_once, figure, "A picture could not be drawn")
    elif is_rich and not state.in_notebook:
        _attempt(_show_value, value, "The last value could not be shown")


def _attempt(show: Callable[[Any], None], subject: object, failure: str) -> None:
    """A fault in what the code did not ask for must not fail the step."""
    try:
        show(subject)
    except Exception as fault:
        publisher.warn(f"{failure}: {type(fault).__name__}: {fault}")


def _show_value(value: object) -> None:
    publisher.is_showing_value = True
    try:
        if forms.method(value, "_ipython_display_"):
            functions.show(value)
        elif (bundle := forms.rich_forms(value)).keys() - {"text/plain"}:
            publisher.publish(forms.with_text(value, bundle), is_printed=True)
    finally:
        publisher.is_showing_value = False
