"""The progress bar."""

import os
import threading
import time
from typing import TextIO

from stepbox._batch.tally import Tally

_REDRAW_GAP = 0.1
_WIDEST_BAR = 40
_NARROWEST_BAR = 5


class ProgressBar:
    """One line of a terminal, drawn again and again while the `with` block lasts."""

    def __init__(self, terminal: TextIO, tally: Tally) -> None:
        self._terminal, self._tally = terminal, tally
        self._began = time.monotonic()
        self._marks = "█░" if terminal.encoding.lower() == "utf-8" else "#-"
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._redraw, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join()
        self._show("")

    def _redraw(self) -> None:
        while not self._over.wait(_REDRAW_GAP):
            self._draw()

    def _draw(self) -> None:
        # A line that wrapped could not be drawn over. The terminal adds "^C" at an interrupt.
        width = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 3
        text, total = self._figures(), self._tally.total
        room = min(width - len(text) - 1, _WIDEST_BAR)
        if total and room >= _NARROWEST_BAR:
            full = min(room * self._tally.done // total, room)
            text = f"{self._marks[0] * full}{self._marks[1] * (room - full)} {text}"
        self._show(text[:width])

    def _show(self, text: str) -> None:
        self._terminal.write(f"\r{text}\x1b[K")
        self._terminal.flush()

    def _figures(self) -> str:
        tally = self._tally
        rate = (tally.done - tally.earlier) / max(time.monotonic() - self._began, 1e-3)
        count = f"{tally.done:,} rows" if tally.total is None else f"{tally.done:,}/{tally.total:,}"
        parts = [count, f"{tally.failed:,} failed", f"{rate:,.{0 if rate >= 10 else 1}f} rows/s"]
        if tally.total and rate:
            minutes, seconds = divmod(round(max(tally.total - tally.done, 0) / rate), 60)
            hours, minutes = divmod(minutes, 60)
            clock = f"{hours}:{minutes:02}" if hours else f"{minutes}"
            parts.append(f"{clock}:{seconds:02} left")
        return "  ".join(parts)
