"""Sends outputs to the host, within a step's bounds."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from stepbox import _worker
from stepbox._guest.display import pictures, state
from stepbox._guest.display.contents import encode_bundle
from stepbox._guest.display.summary import summarize
from stepbox._values.model_pictures import MAX_COUNT

# The host keeps no more, so no more are drawn.
_MAX_PICTURES = 100
_MAX_OUTPUTS = 1000
_MAX_WARNINGS = 10
_MAX_ID_LENGTH = 200
# As wire::DisplayAction.
_ADD, _UPDATE, _CLEAR = range(3)


class Publisher:
    """One worker's outputs, until the end of each step."""

    def __init__(self) -> None:
        self.is_showing_value = False
        # Under %%capture, where outputs go instead.
        self.captured: list[dict[str, Any]] | None = None
        self.at_step_end: list[Callable[[], object]] = []
        # What other threads have published: only the main one knows that the step goes on.
        self._waiting: deque[tuple[Any, ...]] = deque()
        self._warnings: list[str] = []
        self._clears_next = False
        self._start_counting()

    def _start_counting(self) -> None:
        self._outputs = self._pictures = 0
        self._outputs_left_out = self._pictures_left_out = 0
        self._ids: set[bytes] = set()

    def warn(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.append(text)

    def admits(self, *, is_picture: bool) -> bool:
        """Whether there is room for one more output. If not, it counts as left out."""
        if self._clears_next:
            self.clear()
        if is_picture and self._pictures >= _MAX_PICTURES:
            self._pictures_left_out += 1
        elif self._outputs >= _MAX_OUTPUTS:
            self._outputs_left_out += 1
        else:
            return True
        return False

    def publish(
        self,
        bundle: Mapping[str, Any],
        display_id: object = None,
        *,
        update: bool = False,
        is_printed: bool = False,
    ) -> None:
        """If its object `is_printed` anyway, as the last value is, its text/plain is not read."""
        if self.captured is not None:
            self.captured.append(dict(bundle))
            return
        name = b"" if display_id is None else ascii(display_id).encode()[:_MAX_ID_LENGTH]
        parts = encode_bundle(bundle, self.warn)
        has_picture = pictures.has_picture(parts)
        replaces = update and name in self._ids
        if not (parts or name) or not (replaces or self.admits(is_picture=has_picture)):
            return
        if not replaces:
            self._outputs += 1
            self._pictures += has_picture
        if name:
            self._ids.add(name)
        small = b""
        if has_picture and (self._pictures <= MAX_COUNT or "image/png" not in parts):
            small = pictures.for_model(parts)
        text = summarize(parts, is_printed=is_printed).encode(errors="backslashreplace")
        action = _UPDATE if replaces else _ADD
        self._send(action, name, self.is_showing_value, text, small, tuple(parts.items()))

    def clear(self, *, wait: bool = False) -> None:
        """Take back this step's outputs: now, or when the next one comes."""
        if self.captured is not None:
            return self.captured.clear()
        self._clears_next = wait
        if not wait:
            self._waiting.clear()
            self._start_counting()
            self._send(_CLEAR, b"", False, b"", b"", ())

    def _send(self, *message: Any) -> None:
        """At once if it can be, so that it outlasts a step that is killed."""
        if message[0] == _UPDATE:
            for earlier in [each for each in [*self._waiting] if each[:2] == message[:2]]:
                self._waiting.remove(earlier)
        self._waiting.append(message)
        self.flush()

    def flush(self) -> None:
        if not (self._waiting and _worker.can_display()):
            return
        try:
            sys.stdout.flush()  # The host notes how much was printed before each output.
        except (AttributeError, OSError, ValueError):
            pass
        while self._waiting:
            message = self._waiting.popleft()
            if not _worker.send_display(*message):
                kind = "A picture" if pictures.has_picture(dict(message[-1])) else "An output"
                self.warn(f"{kind} was left out: it is larger than Limits.value_size.")

    def end_step(self) -> tuple[str, ...]:
        """The step's warnings."""
        for count, kind, most in (
            (self._pictures_left_out, "pictures", _MAX_PICTURES),
            (self._outputs_left_out, "outputs", _MAX_OUTPUTS),
        ):
            if count:
                self.warn(f"{count:,} {kind} were left out: a step keeps at most {most:,}.")
        warnings, self._warnings = self._warnings, []
        self._clears_next = False
        self._start_counting()
        return tuple(warnings)


publisher = Publisher()
state.is_active = True
