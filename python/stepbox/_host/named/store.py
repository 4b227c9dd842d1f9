"""The folder of named sessions. docs/guides/named-sessions.md describes its files."""

from __future__ import annotations

import hashlib
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stepbox._host.named.name_lock import NameLock
from stepbox._model.errors import UnavailableError
from stepbox._model.policy import absolute_path

LONGEST_NAME = 1024
# What each name counts for at least, so that a bound on the size bounds their number too.
_LEAST_SIZE = 64 << 10
# Seconds for which the folder's size is not measured again.
_SIZE_LASTS = 5.0
_MARKER_LASTS = 90 * 86400.0
_KEY = re.compile("[0-9a-f]{64}")


def key_of(name: object) -> str:
    """A digest, since a name may be a secret or look like a path."""
    return hashlib.sha256(ascii(name).encode()).hexdigest()


def key_of_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a session's name must be a str, not {type(name).__name__}")
    if not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(
            f"a session's name has 1 to {LONGEST_NAME:,} characters, not {len(name):,}"
        )
    return key_of(str.__str__(name))


def require_key(key: object) -> str:
    if type(key) is not str or not _KEY.fullmatch(key):
        raise ValueError("a session's key must be 64 hexadecimal digits")
    return key


class Slot:
    """One name's files. All but `exists` need the lock.

    A marker says that the session has had more than its file holds, if there is a file at all.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self.path, self._marker = folder / f"{key}.session", folder / f"{key}.changed"
        self.lock = NameLock(folder / f"{key}.lock")

    def exists(self) -> bool:
        return self.path.exists() or self.is_marked()

    def is_marked(self) -> bool:
        return self._marker.exists()

    def mark(self) -> None:
        """It is on the disk when this returns."""
        with suppress(FileExistsError):
            self._marker.touch(0o600, exist_ok=False)
            self._sync_folder()

    def unmark(self) -> None:
        self._sync_folder()  # A power cut must not leave the old file without its marker.
        self._marker.unlink(missing_ok=True)

    def set_aside(self) -> None:
        """For the operator to examine."""
        self.mark()
        self.path.replace(self.path.with_suffix(".unloadable"))

    def take_over(self, other: Slot | None) -> None:
        """None is for a session that has had no slot, and so is yet to be saved."""
        if other is None or other.is_marked():
            self.mark()
        if other is not None:
            with suppress(FileNotFoundError):
                other.path.replace(self.path)
            other.remove()

    def note_use(self) -> None:
        for path in self.path, self._marker:
            with suppress(OSError):
                os.utime(path)

    def expire(self, expiry: float) -> None:
        """A session leaves a marker, so that its model can be told."""
        age = time.time() - max(map(_modified, (self.path, self._marker)))
        if age > expiry and self.path.exists():
            self._marker.touch(0o600)
            self.path.unlink()
        elif age > max(expiry, _MARKER_LASTS):
            self.remove()

    def remove(self) -> None:
        for path in self.path, self._marker, self.path.with_suffix(".unloadable"):
            path.unlink(missing_ok=True)

    def _sync_folder(self) -> None:
        with suppress(OSError):  # Some file systems cannot.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return -math.inf


class Store:
    """`size` is in bytes, and `expiry` in seconds without use."""

    def __init__(
        self, folder: str | os.PathLike[str], size: int | None = None, expiry: float | None = None
    ) -> None:
        self._folder = Path(absolute_path("store", folder))
        self._most, self.expiry = size, expiry
        self._size, self._measured_at = 0, -math.inf
        self._measuring = threading.Lock()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as fault:
            raise ValueError(f"{str(folder)!r} cannot be the store: {fault.strerror}") from None
        if not os.access(self._folder, os.W_OK | os.X_OK):
            raise ValueError(f"{str(folder)!r} cannot be the store: it is not writable")

    def slot(self, key: str) -> Slot:
        return Slot(self._folder, key)

    def admit_name(self) -> None:
        """A full store takes no new name. It still saves those that it has, and drops none."""
        if self._most is None:
            return
        with self._measuring:
            if time.monotonic() > self._measured_at + _SIZE_LASTS:
                sizes: dict[str, int] = {}
                for key, _, status in self._files():
                    sizes[key] = sizes.get(key, 0) + status.st_size
                self._size = sum(max(size, _LEAST_SIZE) for size in sizes.values())
                self._size -= _LEAST_SIZE  # This name's own lock is among the files.
                self._measured_at = time.monotonic()
            if self._size + _LEAST_SIZE > self._most:
                raise UnavailableError(
                    f"the store has reached its size of {self._most:,} bytes, so it takes no new "
                    "name. Delete sessions, let them expire, or allow it more."
                )
            self._size += _LEAST_SIZE

    def note_change_of_size(self) -> None:
        self._measured_at = -math.inf

    def expire(self) -> None:
        expiry, now = self.expiry or math.inf, time.time()
        lives = {"session": expiry, "lock": expiry}
        for key in {
            key
            for key, kind, status in self._files()
            if now - status.st_mtime > lives.get(kind, max(expiry, _MARKER_LASTS))
        }:
            slot = self.slot(key)
            if slot.lock.acquire(None):
                try:
                    slot.expire(expiry)
                finally:
                    slot.lock.release()
                self.note_change_of_size()

    def _files(self) -> Iterator[tuple[str, str, os.stat_result]]:
        with os.scandir(self._folder) as entries:
            for entry in entries:
                key, _, kind = entry.name.partition(".")
                if kind in ("session", "changed", "lock", "unloadable") and _KEY.fullmatch(key):
                    with suppress(FileNotFoundError):
                        yield key, kind, entry.stat(follow_symlinks=False)
