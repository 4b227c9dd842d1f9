"""Memory that the host shares with a local worker, so that a large state needs no messages."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress

from stepbox._host.driver import Driver
from stepbox._host.saving.worker_calls import request_for
from stepbox._model.limits import Limits

# The worker has one half while the host has the other.
HALF = 4 << 20


def open_window(driver: Driver, limits: Limits, module: str) -> memoryview | None:
    """None where there can be none, as with a worker on a server."""
    if not driver.pool.is_local or not hasattr(os, "memfd_create"):
        return None
    import fcntl

    with suppress(AttributeError, OSError):
        with open(os.memfd_create("state", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC), "r+b") as file:
            file.truncate(2 * HALF)
            # Or the worker could cut it short under the host, or store without bound in it.
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            window = memoryview(mmap.mmap(file.fileno(), 0))
            request = request_for(driver, limits, f"{module}.open_window", ())
            request.file = file
            driver.ask(request, limits)
        return window
    return None


def turns(total: int) -> Iterator[tuple[int, int]]:
    """The start in the window and the size of each piece of a state."""
    for number, done in enumerate(range(0, total, HALF)):
        yield number % 2 * HALF, min(HALF, total - done)
