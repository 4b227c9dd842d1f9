"""Progress notifications for a running step, which also keep a client from giving up on it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from mcp.types.version import is_version_at_least

from stepbox._host.extension import adapt
from stepbox.integrations.mcp._versions import WITH_ANNOTATIONS

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0
_LONGEST_MESSAGE = 200


class _Progress:
    def __init__(self) -> None:
        self._tail = ""

    def add_output(self, text: str) -> None:
        self._tail = (self._tail + text)[-10 * _LONGEST_MESSAGE :]

    async def report(self, context: Any) -> None:
        """The progress is in seconds. The SDK sends nothing unless the client asked for it."""
        start, pause = time.monotonic(), _FIRST_PAUSE
        # Reporting fails if the client has gone, or if the tool was called with no request.
        with contextlib.suppress(Exception):
            has_line = is_version_at_least(context.protocol_version, WITH_ANNOTATIONS)
            while True:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                elapsed = round(time.monotonic() - start, 2)
                await context.report_progress(elapsed, None, self._line() if has_line else None)

    def _line(self) -> str:
        """The last line printed. A client may show it on a terminal, so it has no controls."""
        line = (self._tail.strip().splitlines() or ["Running"])[-1][:_LONGEST_MESSAGE]
        return "".join(each if each.isprintable() else " " for each in line)


_current: ContextVar[_Progress | None] = ContextVar("stepbox_mcp_progress", default=None)


def watch_output(on_output: Any) -> Callable[[str, str], None]:
    """The `on_output` for the server's sessions, which also calls the one that was given."""
    given = adapt(on_output)

    def watch(stream: str, text: str) -> None:
        if (progress := _current.get()) is not None:
            progress.add_output(text)
        if given is not None:
            given(stream, text)

    return watch


@contextlib.contextmanager
def reporting_progress(context: Any) -> Iterator[None]:
    """Report to the client of the SDK's `context` on the step that is awaited within."""
    progress = _Progress()
    token = _current.set(progress)
    reporter = asyncio.ensure_future(progress.report(context))
    try:
        yield
    finally:
        reporter.cancel()
        _current.reset(token)
