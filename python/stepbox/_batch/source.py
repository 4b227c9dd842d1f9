"""The input file, as numbered lines."""

import hashlib
import io
import json
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

LONGEST_ROW = 32 << 20
DIGEST_SIZE = 8
_PIECE = 1 << 20
_PARQUET_ROWS = 16

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_OTHER_FORMATS = {
    _PARQUET: "Parquet in a pipe or under gzip",
    b"PK\x03\x04": "a ZIP archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"BZh9": "compressed with bzip2",
}
# Files that were joined with cat have a BOM at the start of each part. DOS tools end with Ctrl-Z.
_PADDING = " \t\n\ufeff\x1a"


class Line(NamedTuple):
    number: int
    text: str | None
    """None if it is too long."""
    digest: bytes
    """It covers the text alone: line ends, encoding and compression may change between runs."""


class _Replayed(io.RawIOBase):
    """A stream whose first bytes have been looked at. A pipe's peek() may give too few."""

    def __init__(self, stream: Any) -> None:
        self.head = self._unread = stream.read(4)
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._stream.read1(len(buffer))
        self._unread = data[len(buffer) :]
        data = data[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)


class Source:
    """A file, or standard input for "-". Every fault is a ValueError that names it."""

    def __init__(self, path: str, longest_row: int = LONGEST_ROW) -> None:
        self._longest_row = longest_row
        self.name = "standard input" if path == "-" else path
        try:
            self._file: BinaryIO = open(os.dup(0) if path == "-" else path, "rb")  # noqa: SIM115
        except OSError as error:
            raise self._unreadable(error) from None
        self.status = os.fstat(self._file.fileno())
        self.can_repeat = stat.S_ISREG(self.status.st_mode)
        self._start = self._file.tell() if self.can_repeat else 0

    def close(self) -> None:
        # A pipe stays open: a thread may be blocked on it, and then holds its lock.
        if self.can_repeat:
            self._file.close()

    def _unreadable(self, error: Exception) -> ValueError:
        return ValueError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}")

    def make_repeatable(self) -> None:
        """Copy a pipe to a file that has no name."""
        if self.can_repeat:
            return
        import shutil
        import tempfile

        try:
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(self._file, copy)
        except OSError as error:
            raise self._unreadable(error) from None
        self._file, self.can_repeat = copy, True

    def lines(self) -> Iterator[Line]:
        """All that are not blank, from the start."""
        try:
            if self.can_repeat:
                self._file.seek(self._start)
            if self.can_repeat and self._file.peek(4)[:4] == _PARQUET:  # type: ignore[attr-defined]
                yield from self._parquet_lines()
            else:
                yield from _numbered(self._text(), self._longest_row)
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise self._unreadable(error) from None

    def _parquet_lines(self) -> Iterator[Line]:
        """Each row as the line of JSON that would hold it."""
        try:
            import pyarrow.parquet
        except ModuleNotFoundError:
            raise ValueError(
                f"{self.name} is a Parquet file, which needs stepbox's extra 'parquet' (pyarrow)"
            ) from None
        try:
            batches = pyarrow.parquet.ParquetFile(self._file).iter_batches(_PARQUET_ROWS)
            for number, row in enumerate((row for each in batches for row in each.to_pylist()), 1):
                text = json.dumps(row, default=_as_text)
                digest = hashlib.sha256(text.encode()).digest()[:DIGEST_SIZE]
                yield Line(number, text if len(text) <= self._longest_row else None, digest)
        except pyarrow.ArrowException as error:
            raise self._unreadable(error) from None

    def _text(self) -> io.TextIOWrapper:
        stream = _Replayed(self._file)
        if stream.head.startswith(_GZIP):
            import gzip

            stream = _Replayed(gzip.GzipFile(fileobj=io.BufferedReader(stream)))
        if what := _OTHER_FORMATS.get(stream.head):
            raise ValueError(
                f"{self.name} is {what}. Give JSON Lines (plain or gzip) or a Parquet file."
            )
        encoding = json.detect_encoding(stream.head)
        # In UTF-8, a bad byte spoils only its own row.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        return io.TextIOWrapper(io.BufferedReader(stream), encoding, errors)


def _as_text(cell: object) -> str:
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else str(cell)


def _numbered(text: io.TextIOWrapper, longest_row: int) -> Iterator[Line]:
    number = 0
    while piece := text.readline(longest_row + 1):
        number += 1
        digest = hashlib.sha256()
        if len(piece) <= longest_row or piece.endswith("\n"):
            if row := piece.strip(_PADDING):
                digest.update(row.encode(errors="surrogateescape"))
                yield Line(number, row, digest.digest()[:DIGEST_SIZE])
            continue
        while piece:
            digest.update(piece.removesuffix("\n").encode(errors="surrogateescape"))
            piece = "" if piece.endswith("\n") else text.readline(_PIECE)
        yield Line(number, None, digest.digest()[:DIGEST_SIZE])
