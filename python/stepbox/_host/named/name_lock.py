"""The lock by which processes that share a store take turns at a name."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

POLL_PERIOD = 0.02
_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_held: set[NameLock] = set()


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 2, os.SEEK_SET)  # Past the byte that a waiter adds.
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


class NameLock:
    """It ends with its process. A waiter asks for it by giving the file a size."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, may_wait: Callable[[], bool] | None) -> bool:
        """With None, it neither waits nor asks."""
        while self._descriptor is None:
            descriptor = os.open(self._path, _FLAGS, 0o600)
            try:
                if _try_lock(descriptor):
                    self._keep_if_current(descriptor)
                    continue
                if may_wait is None:
                    return False
                is_waiting = may_wait()
                os.ftruncate(descriptor, is_waiting)
                if not is_waiting:
                    return False
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
            time.sleep(POLL_PERIOD)
        return True

    def _keep_if_current(self, descriptor: int) -> None:
        """The last holder may have removed the file since it was opened."""
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                os.ftruncate(descriptor, 0)
                self._descriptor = descriptor
                _held.add(self)

    def is_wanted(self) -> bool:
        try:
            return self._descriptor is not None and self._path.stat().st_size > 0
        except OSError:
            return False

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            self.forget()

    def forget(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        _held.discard(self)
        if descriptor is not None:
            os.close(descriptor)


def _forget_all() -> None:
    """A forked process would otherwise keep its parent's names after the parent's death."""
    for lock in list(_held):
        lock.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
