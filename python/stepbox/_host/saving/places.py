"""Where a saved session lies, and how a new file takes its place whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import BinaryIO
from zlib import crc32

_MOST_LINKS = 40
_HAS_FOLDER_HANDLES = os.open in os.supports_dir_fd and hasattr(os, "O_PATH")
_NO_LINK = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def file_path(path: object) -> str:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise TypeError(f"a saved session's path must be a str or a Path, not {path!r}")
    return name


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _resolve(path: str, writable: Iterable[str]) -> str:
    """As realpath, but a link in one of the `writable` folders may not lead out of that folder."""
    if not _HAS_FOLDER_HANDLES:  # No code runs on this system.
        return os.path.realpath(path)
    roots, entered = [os.path.realpath(root) for root in writable], []
    found, links = "/" if os.path.isabs(path) else os.getcwd(), 0
    waiting = path.split("/")[::-1]
    while waiting:
        step = os.path.normpath(os.path.join(found, waiting.pop()))
        if not os.path.islink(step):
            found = step
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        entered += [(step, root) for root in roots if _is_within(found, root)]
        target = os.readlink(step)
        found = "/" if os.path.isabs(target) else found
        waiting += target.split("/")[::-1]
    for link, root in entered:
        if not _is_within(found, root):
            raise ValueError(
                f"{path!r} is refused: the code may have made the link {link!r}, and it leads out "
                f"of {root!r}"
            )
    return found


class Place:
    """A file's name in a folder that is held open, so that no link can be slipped in later.

    `writable` are the folders in which the code can make links.
    """

    def __init__(self, path: str, writable: Iterable[str]) -> None:
        self.given, self.path = path, _resolve(path, writable)
        self.folder: int | None = None
        if _HAS_FOLDER_HANDLES:
            self.folder = os.open("/", os.O_PATH)
            try:
                for name in filter(None, os.path.dirname(self.path).split("/")):
                    inner = os.open(name, os.O_PATH | os.O_DIRECTORY | _NO_LINK, dir_fd=self.folder)
                    os.close(self.folder)
                    self.folder = inner
            except OSError as fault:
                self.close()
                raise self.blame(fault) from None
        self.name = self.beside(os.path.basename(self.path) or ".")

    def beside(self, name: str) -> str:
        """How to name a file of the same folder, along with `dir_fd=folder`."""
        return name if _HAS_FOLDER_HANDLES else os.path.join(os.path.dirname(self.path), name)

    def blame(self, fault: OSError) -> OSError:
        return OSError(fault.errno, fault.strerror, self.given)

    def status(self, name: str) -> os.stat_result:
        try:
            return os.stat(name, dir_fd=self.folder, follow_symlinks=False)
        except OSError as fault:
            raise self.blame(fault) from None

    def open(self, name: str, mode: str) -> BinaryIO:
        """Only its owner may read a new file: a session holds whatever its tools returned."""

        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | _NO_LINK, 0o600, dir_fd=self.folder)

        try:
            return open(name, mode, opener=opener)  # type: ignore[return-value]
        except OSError as fault:
            raise self.blame(fault) from None

    def close(self) -> None:
        if (folder := self.folder) is not None:
            self.folder = None
            os.close(folder)


def _is_held_by_another(file: BinaryIO) -> bool:
    """Locks it otherwise. Windows needs no lock, since it refuses to remove an open file."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as fault:  # A file system without locks has another error.
            return isinstance(fault, BlockingIOError)
    return False


class Replacement:
    """A temporary file that can take a place.

    Its name follows from the place's, and its lock ends with its process. So the next save finds
    what a killed one has left, and tells it from the file of a save that is under way.
    """

    def __init__(self, place: Place) -> None:
        self._place = place
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(place.status(place.name).st_mode):
                raise ValueError(f"{place.given!r} is a folder or a device, and cannot be replaced")
        for number in count():
            self._name = self._name_of(number)
            self._remove_if_abandoned(self._name)
            with suppress(FileExistsError):
                self.file = place.open(self._name, "x+b")
                if not _is_held_by_another(self.file) and self._has_name(self.file, self._name):
                    break
                self.file.close()
        while self._remove_if_abandoned(self._name_of(number := number + 1)):
            pass

    def _name_of(self, number: int) -> str:
        digest = crc32(os.fsencode(os.path.basename(self._place.path)))
        return self._place.beside(f".stepbox-{digest:08x}-{number}.tmp")

    def _has_name(self, file: BinaryIO, name: str) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self._place.status(name))
        except FileNotFoundError:
            return False

    def _remove_if_abandoned(self, name: str) -> bool:
        """Whether there was such a file, abandoned or not."""
        try:
            if stat.S_ISREG(self._place.status(name).st_mode):
                with self._place.open(name, "rb") as file:
                    if not _is_held_by_another(file) and self._has_name(file, name):
                        self._close_if_windows(file)
                        os.unlink(name, dir_fd=self._place.folder)
        except OSError as fault:
            return isinstance(fault, PermissionError) and os.path.lexists(self._full_path(name))
        return True

    def _full_path(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._place.path), name)

    @staticmethod
    def _close_if_windows(file: BinaryIO) -> None:
        if sys.platform == "win32":
            file.close()

    def commit(self) -> None:
        """Synced first, or a power cut could cost both the old file and the new one."""
        place = self._place
        self.file.flush()
        os.fsync(self.file.fileno())
        if not self._has_name(self.file, self._name):
            raise OSError(errno.ESTALE, "The file was removed while it was written", place.given)
        self._close_if_windows(self.file)
        os.replace(self._name, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)
        self.file.close()

    def close(self) -> None:
        with suppress(OSError):
            if not self.file.closed and self._has_name(self.file, self._name):
                self._close_if_windows(self.file)
                os.unlink(self._name, dir_fd=self._place.folder)
        with suppress(OSError):
            self.file.close()
