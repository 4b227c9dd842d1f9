"""The output file: never shared with another run, and never shortened without being asked."""

import fcntl
import os
import stat
from collections.abc import Iterator
from typing import Literal, TypeAlias

from stepbox._batch import records

Mode: TypeAlias = Literal["new", "resume", "overwrite"]


class Sink:
    """A file, or standard output for "-". Nothing in it changes before `begin`."""

    def __init__(self, path: str, mode: Mode, inputs: list[os.stat_result]) -> None:
        self.name = "standard output" if path == "-" else path
        self._path, self._mode = path, mode
        # How much of the file stays, and whether that lacks its last line break.
        self._keep, self._is_open_ended = 0, False
        if path.endswith(".gz"):
            raise ValueError(
                f"{path}: results are written as plain text. Compress them afterwards."
            )
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._descriptor = os.dup(1) if path == "-" else os.open(path, flags, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            self._claim(inputs)
        except BaseException:
            self.close()
            raise

    def _claim(self, inputs: list[os.stat_result]) -> None:
        status = os.fstat(self._descriptor)
        is_regular = stat.S_ISREG(status.st_mode)
        if is_regular and any(os.path.samestat(status, each) for each in inputs):
            raise ValueError(f"{self.name} is the input. Write the results to another file.")
        self.is_file = is_regular and self._path not in ("-", "/dev/stdout")
        self.is_terminal = os.isatty(self._descriptor)
        if not self.is_file:
            if self._mode == "resume":
                raise ValueError(f"--resume needs a file to read back, and {self.name} is none")
            return
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is writing to {self.name}") from None
        except OSError:
            pass  # Some clusters' file systems have no locks.
        if self._mode == "new" and os.fstat(self._descriptor).st_size:
            raise ValueError(
                f"{self.name} exists. Add --resume to go on with it, or --overwrite to replace it."
            )

    def _unwritable(self, error: OSError) -> ValueError:
        return ValueError(f"cannot write to {self.name}: {error.strerror}")

    def earlier(self) -> Iterator[records.Record]:
        """The results that the file holds. A last line that a kill has torn is left out."""
        try:
            with open(self._path, "rb") as file:
                for number, data in enumerate(file, 1):
                    try:
                        if data.strip():
                            yield records.decode(data)
                    except ValueError as fault:
                        if _is_torn(data):
                            return
                        raise ValueError(
                            f"cannot resume: line {number} of {self.name} {fault}"
                        ) from None
                    self._keep += len(data)
                    self._is_open_ended = not data.endswith(b"\n")
        except OSError as error:
            raise ValueError(f"cannot read {self.name}: {error.strerror}") from None

    def begin(self) -> None:
        try:
            if self.is_file:
                os.ftruncate(self._descriptor, self._keep)
        except OSError as error:
            raise self._unwritable(error) from None
        if self._is_open_ended:
            self.write(b"\n")

    def write(self, data: bytes) -> None:
        """Nothing is buffered, so that a kill loses no finished row."""
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise self._unwritable(error) from None

    def close(self) -> None:
        try:
            os.close(self._descriptor)
        except OSError as error:  # NFS reports a full disk here.
            raise self._unwritable(error) from None


def _is_torn(data: bytes) -> bool:
    # After a power cut, the end of a file may be zeros.
    start = data.rstrip(b"\0")[: len(records.OPENING)]
    is_whole = data.endswith(b"\n") or (data.endswith(b"}") and records.is_json(data))
    return not is_whole and records.OPENING.startswith(start)
