"""A folder of saved conversations."""

import contextlib
import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path

from stepbox import DamagedFileError, Session

_logger = logging.getLogger("stepbox")


def _is_lasting(key: object) -> bool:
    """Whether another process would write the same key in the same way."""
    if type(key) is tuple:
        return all(map(_is_lasting, key))
    return type(key) in (str, bytes, int, uuid.UUID)


class Slot:
    """One conversation's file. A marker beside it says that the session has changed since."""

    def __init__(self, path: Path) -> None:
        self._path, self._marker = path, path.with_suffix(".changed")
        # The file and the marker, as this slot last loaded or left them.
        self._version: tuple[int, int, int] | None = None
        self.is_outdated = False

    def exists(self) -> bool:
        return self._path.exists()

    def _version_now(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def look(self) -> bool:
        """Takes note of the file that is about to be loaded. Returns whether there is one."""
        self._version, self.is_outdated = self._version_now(), self._marker.exists()
        return self._version is not None

    def is_as_left(self) -> bool:
        """False if another process has gone on with the conversation."""
        return (self._version_now(), self._marker.exists()) == (self._version, self.is_outdated)

    def has_newer_save(self) -> bool:
        return self._version_now() not in (None, self._version)

    def claim(self) -> bool:
        """Marks the file as outdated. Of all who loaded one save, this is true for one at most."""
        if self._version is None:
            return True
        try:
            self._marker.touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        if self._version_now() != self._version:
            self._marker.unlink(missing_ok=True)
            return False
        self._sync_folder()
        self.is_outdated = True
        return True

    def save(self, session: Session, *, stays_outdated: bool) -> bool:
        try:
            session.save(self._path)
            self._version = self._version_now()
            if not stays_outdated:
                self._sync_folder()  # A power cut must not leave the old file without its marker.
                self._marker.unlink(missing_ok=True)
                self.is_outdated = False
        except Exception as fault:
            _logger.warning("stepbox: a conversation could not be saved: %r", str(fault))
            return False
        return True

    def load(self, load: Callable[[Path], Session]) -> Session | None:
        """None if the file is damaged. It is then renamed, for the operator to examine."""
        try:
            return load(self._path)
        except DamagedFileError as fault:
            _logger.warning("stepbox: a conversation starts again: %r", str(fault))
            self._path.replace(self._path.with_suffix(".unloadable"))
            self.remove()
            return None
        except Exception as fault:
            _logger.warning("stepbox: a conversation cannot be loaded for now: %r", str(fault))
            raise

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._marker.unlink(missing_ok=True)
        self._version, self.is_outdated = None, False

    def _sync_folder(self) -> None:
        with contextlib.suppress(OSError):  # Some file systems cannot.
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as fault:
            raise ValueError(f"{str(folder)!r} cannot be the store: {fault.strerror}") from None

    def slot(self, key: Hashable) -> Slot | None:
        """The file for a key. Its name is a digest, since a key may be a secret or hold a path."""
        if not _is_lasting(key):
            return None
        return Slot(self._folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()}.session")
