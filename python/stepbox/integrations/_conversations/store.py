"""A folder of saved conversations."""

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path

from stepbox import SandboxError, Session, StepError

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

    def exists(self) -> bool:
        return self._path.exists()

    def is_outdated(self) -> bool:
        return self._marker.exists()

    def mark_outdated(self) -> None:
        if self.exists():
            self._marker.touch()

    def save(self, session: Session) -> bool:
        try:
            session.save(self._path)
            self._marker.unlink(missing_ok=True)
        except (OSError, ValueError, StepError, SandboxError) as fault:
            _logger.warning("stepbox: a conversation could not be saved: %r", str(fault))
            return False
        return True

    def load(self, load: Callable[[Path], Session]) -> Session | None:
        """None if the file does not load. It is then renamed, for the operator to examine."""
        try:
            return load(self._path)
        except ValueError as fault:
            _logger.warning("stepbox: a conversation starts again: %r", str(fault))
            self._path.replace(self._path.with_suffix(".unloadable"))
            self._marker.unlink(missing_ok=True)
            return None

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        self._marker.unlink(missing_ok=True)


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
