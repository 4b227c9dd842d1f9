"""Passing live output to the caller's functions."""

from __future__ import annotations

import sys

from stepbox._engine.messages import Display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from inspect import Signature
    from typing import Any

    from stepbox._engine.messages import Output
    from stepbox._host.tools.journal import Journal

    DisplayCallback = Callable[[dict[str, Any]], object]
    OutputCallback = Callable[[str, str], object] | Callable[[str], object]


def _accepts(signature: Signature, count: int) -> bool:
    try:
        signature.bind(*[""] * count)
    except TypeError:
        return False
    return True


def _takes_stream(callback: Callable[..., object]) -> bool:
    import inspect

    try:
        signature = inspect.signature(callback)
    except ValueError:  # A built-in method with no signature, such as a file's write.
        return False
    if not _accepts(signature, 1) and not _accepts(signature, 2):
        raise TypeError(f"on_output must take (stream, text) or (text), not {signature}")
    # Logger.info and click.echo need one argument, and would misread a second.
    return _accepts(signature, 2) and (_accepts(signature, 0) or not _accepts(signature, 1))


def _echo(stream: str, text: str) -> None:
    print(text, end="", file=getattr(sys, stream), flush=True)


def adapt(callback: OutputCallback | None) -> Callable[[str, str], object] | None:
    """A function of (stream, text), from one that may take only the text."""
    if callback is None:
        return None
    if not callable(callback):
        raise TypeError(f"on_output must be callable, not {callback!r}")
    function: Callable[..., object] = callback
    if function is print:
        return _echo
    return function if _takes_stream(function) else lambda stream, text: function(text)


def require_display_callback(callback: DisplayCallback | None) -> DisplayCallback | None:
    if callback is not None and not callable(callback):
        raise TypeError(f"on_display must be callable, not {callback!r}")
    return callback


class Listeners:
    """A session's `on_output` and `on_display`."""

    def __init__(
        self, on_output: OutputCallback | None = None, on_display: DisplayCallback | None = None
    ) -> None:
        self.on_output, self.on_display = adapt(on_output), require_display_callback(on_display)

    def hear(self, event: Output | Display, journal: Journal, faults: dict[str, str]) -> None:
        """A function that raises gets a warning in `faults`, and is not called while it has one."""
        name = "on_display" if isinstance(event, Display) else "on_output"
        if name in faults:
            return
        try:
            if isinstance(event, Display):
                self._show(event.forms, journal)
            elif self.on_output and (text := journal.unseen(event.stream, event.text)):
                self.on_output(event.stream, text)
        except Exception as fault:
            faults[name] = f"{name} raised {fault!r}. It was not called again in this step."

    def _show(self, forms: dict[str, Any], journal: Journal) -> None:
        from stepbox._model.outputs import parse_json_forms

        if self.on_display and journal.is_unseen_display(forms):
            parse_json_forms(forms)
            if forms:
                self.on_display(forms)
