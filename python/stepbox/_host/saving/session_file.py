"""The stored format "session 1": a first line, a header, two opaque parts and a checksum."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO
from zlib import crc32

from stepbox._model.saving import DamagedFileError

VERSION = 1
CHUNK_SIZE = 1 << 20
_SIGNATURE = b"stepbox session "
_MAX_HEADER = 4 << 20
_MAX_INDEX = 64 << 20
_CHECKSUM_SIZE = 4
# From this size on, the checksum and the disk are worth a thread of their own, and the
# state a window.
LARGE = 8 * CHUNK_SIZE

FIELDS: dict[str, tuple[type, type | None]] = {
    "stepbox": (str, None),
    "python": (str, None),
    "bytecode": (str, None),
    "libraries": (dict, str),
    "modules": (list, str),
    "lost": (dict, str),
    "lost_files": (dict, str),
    "notes": (list, str),
    "step": (int, None),
    "pending": (int, None),
    "state": (int, None),
}


def has_shape(value: Any, kind: type, item: type | None = None) -> bool:
    is_of_kind = type(value) is kind
    if not is_of_kind:
        return False
    if kind is dict:
        return all(type(key) is str and type(each) is item for key, each in value.items())
    if kind is list:
        return all(type(each) is item for each in value)
    return kind is not int or value >= 0


def is_header(header: object) -> bool:
    return (
        type(header) is dict
        and all(has_shape(header.get(name), *shape) for name, shape in FIELDS.items())
        and header["step"] < 2**31
    )


def _overlapped(action: Callable[[Any], Any], items: Iterable[Any]) -> Generator[Any, None, None]:
    """As `map`, but each action runs on a second thread while the caller goes on."""
    if not threading.main_thread().is_alive():  # Python is exiting, and starts no more threads.
        yield from map(action, items)
        return
    from concurrent.futures import ThreadPoolExecutor  # This import raises during the exit.

    with ThreadPoolExecutor(1, "stepbox-file") as thread:
        earlier = None
        for item in items:
            latest = thread.submit(action, item)
            if earlier is not None:
                yield earlier.result()
            earlier = latest
        if earlier is not None:
            yield earlier.result()


def write(
    file: BinaryIO, header: dict[str, Any], pending: bytes, state: Iterable[bytes | memoryview]
) -> int:
    """In place of whatever the file holds. Returns its size."""
    line = json.dumps(header).encode()
    if len(line) >= _MAX_HEADER:
        raise ValueError("the session has too many modules or lost names to be saved")
    checksum = written_back = 0

    def add(data: bytes | memoryview) -> None:
        nonlocal checksum, written_back
        checksum = crc32(data, checksum)
        file.write(data)
        if (waiting := file.tell() - written_back) >= LARGE and hasattr(os, "posix_fadvise"):
            # This starts the disk on what it has so far, which leaves little for the last sync.
            os.posix_fadvise(file.fileno(), written_back, waiting, os.POSIX_FADV_DONTNEED)
            written_back += waiting

    if file.seek(0, os.SEEK_END):
        file.truncate(file.seek(0))
    add(b"%s%d\n%s\n" % (_SIGNATURE, VERSION, line))
    add(pending)
    for _ in _overlapped(add, state) if header["state"] > LARGE else map(add, state):
        pass
    file.write(checksum.to_bytes(_CHECKSUM_SIZE, "big"))
    file.flush()
    return file.tell()


class Reader:
    """Raises DamagedFileError for a file that is cut short or changed. `path` is for messages."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self.path = file, path
        self._is_verified = False
        file.seek(0)
        self.header = self._read_header()

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"{self.path!r} cannot be loaded: {reason}")

    def damage(self, reason: str) -> DamagedFileError:
        return DamagedFileError(*self.refusal(reason).args)

    def _read_header(self) -> dict[str, Any]:
        first = self._file.readline(len(_SIGNATURE) + 10)
        version = first.removeprefix(_SIGNATURE).removesuffix(b"\n")
        if (b"%s%d" % (_SIGNATURE, VERSION)).startswith(first):
            raise self.damage("it is cut short" if first else "it is empty, or cut short")
        if first.startswith(_SIGNATURE) and version.isdigit() and int(version) > VERSION:
            raise self.refusal(
                f'a newer stepbox wrote it, in the format "session {int(version)}", and this one '
                f"reads version {VERSION}. Upgrade stepbox"
            )
        if first != b"%s%d\n" % (_SIGNATURE, VERSION):
            raise self.damage("it is not a saved session")
        line, size = self._file.readline(_MAX_HEADER), os.fstat(self._file.fileno()).st_size
        self._start = len(first) + len(line)
        if not line.endswith(b"\n") and self._start == size:
            raise self.damage("it is cut short")
        header: Any = None
        with suppress(ValueError, RecursionError):
            header = json.loads(line)
        if not is_header(header):
            raise self.damage("it has been changed or damaged, for its header is malformed")
        expected = self._start + header["pending"] + header["state"] + _CHECKSUM_SIZE
        if size != expected:
            fault = "is cut short" if size < expected else "has been changed"
            raise self.damage(f"it {fault}: it has {size:,} bytes, and should have {expected:,}")
        self._header_checksum = crc32(line, crc32(first))
        return header  # type: ignore[no-any-return]

    def pending(self) -> bytes:
        self._file.seek(self._start)
        return self._file.read(self.header["pending"])

    def index(self) -> bytes:
        """The first part of the state. Empty if its size is out of bounds."""
        self._file.seek(self._start + self.header["pending"])
        size = int.from_bytes(self._file.read(8), "little")
        return self._file.read(size) if size <= min(self.header["state"], _MAX_INDEX) else b""

    def state(self, places: Iterable[memoryview] | None = None) -> Generator[Any, None, None]:
        """In chunks, or read into each of `places`. The checksum is compared after the last."""
        checksum = self._header_checksum

        def read(place: int | memoryview) -> bytes | memoryview:
            nonlocal checksum
            if isinstance(place, int):
                data: bytes | memoryview = self._file.read(place)
            else:
                data = place[: self._file.readinto(place)]  # type: ignore[attr-defined]
            checksum = crc32(data, checksum)
            return data

        def sizes(total: int) -> Iterator[int]:
            return (min(CHUNK_SIZE, total - start) for start in range(0, total, CHUNK_SIZE))

        self._file.seek(self._start)
        for size in sizes(self.header["pending"]):
            read(size)
        total = self.header["state"]
        yield from (_overlapped if total > LARGE else map)(read, places or sizes(total))
        if self._file.read() != checksum.to_bytes(_CHECKSUM_SIZE, "big"):
            raise self.damage("it has been changed or damaged, for its checksum does not match")
        self._is_verified = True

    def verify(self) -> None:
        for _ in () if self._is_verified else self.state():
            pass
