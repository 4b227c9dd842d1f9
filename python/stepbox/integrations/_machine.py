"""A session as frameworks think of a sandbox: a machine that runs commands and holds files."""

from __future__ import annotations

import errno
import os
import posixpath
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, TypeVar

import anyio

from stepbox import Limits, Policy, Pool, Session, StepError
from stepbox._host.extension import (
    Cancellation,
    call_in_worker,
    cancellable,
    check_option_names,
    effective_policy,
    given_limits,
    limits_of,
    remarks_of,
    warnings_of_command,
)

T = TypeVar("T")

# As a shell reports a signal, and SIGKILL.
_SIGNALLED, _KILLED = 128, 137
# What a reply needs beside a file's bytes.
_ENVELOPE = 64
_ANY_SIZE = 1 << 62
_CHANGES = ("write", "make_folder", "remove")


def shell_options(pool: Pool | None, options: dict[str, Any]) -> dict[str, Any]:
    """The options of `Session`, with a shell. A pool must have been given one."""
    check_option_names(options)
    policy: Policy = effective_policy(options.get("policy"), pool, shell=True)
    if pool is not None and not effective_policy(None, pool).shell:
        raise ValueError("the pool needs Policy(shell=True), or its server --shell")
    return {**options, "policy": policy}


async def in_thread(action: Callable[[Cancellation], T]) -> T:
    """Its thread is under no shared limit, which commands that hang could use up."""
    cancellation = Cancellation()
    try:
        return await anyio.to_thread.run_sync(
            action, cancellation, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    except anyio.get_cancelled_exc_class():
        cancellation.cancel()
        raise


def with_lines(text: str, lines: Sequence[str]) -> str:
    added = "".join(f"stepbox: {line}\n" for line in lines if line)
    return f"{text}\n{added}" if added and text and not text.endswith("\n") else text + added


@dataclass(frozen=True)
class Ending:
    status: int
    """As a shell gives it. A command that was stopped has that of SIGKILL."""
    stdout: str
    stderr: str
    explanation: str
    """What the status and the streams do not say of a failure."""
    warnings: list[str]
    kind: str | None
    """Of the error, as is `type`."""
    type: str | None
    cut_at: int | None
    """The limit, if a stream has passed it and lost its middle."""

    @property
    def explained_stderr(self) -> str:
        return with_lines(self.stderr, [self.explanation, *self.warnings])

    @property
    def message(self) -> str:
        """For an exception that takes a result's place."""
        return "\n".join([self.explanation, *self.warnings])


class Machine:
    """Any thread may use it, and calls take turns. A path may start from the workspace.

    A file call that fails raises the OSError that a command would have met.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._workspace = session.workspace.as_posix()
        self._turn = threading.Lock()

    async def later(self, action: Callable[[], T]) -> T:
        """Awaits calls of this machine's methods. Cancelling stops them."""
        return await in_thread(lambda cancellation: cancellable(self.session, cancellation, action))

    def run(
        self, command: str | Sequence[str], usual: Limits, timeout: float | None, **options: Any
    ) -> Ending:
        """`usual` are the framework's limits, which give way to any that the session was given."""
        own = limits_of(self.session)
        fields = given_limits(usual) | given_limits(own)
        limits = Limits(**(fields if timeout is None else fields | {"timeout": timeout}))
        with self._turn:
            result = self.session.exec(command, limits=limits, **options)
        error, code = result.error, result.exit_code
        warnings, is_cut = warnings_of_command(result)
        if error is None:
            explanation = ""
        elif code is None or error.cause == "not_started":
            explanation = str(error)
        else:
            explanation = remarks_of(error)
        return Ending(
            _KILLED if code is None else _SIGNALLED - code if code < 0 else code,
            result.stdout,
            result.stderr,
            explanation,
            warnings,
            error.kind if error else None,
            error.type if error else None,
            limits.output if is_cut else None,
        )

    def read(self, path: str, most: int = _ANY_SIZE) -> bytes:
        """A file of more than `most` bytes, or than `Limits.value_size`, fails with EFBIG."""
        data: bytes = self._call("read", bytes, path, min(most, self._largest_file()))
        return data

    def write(self, path: str, data: bytes) -> None:
        """Makes the folders above it, and writes through a link."""
        if len(data) > self._largest_file():
            raise _error("EFBIG", path)
        self._call("write", NoneType, path, bytes(data))

    def make_folder(self, path: str) -> None:
        self._call("make_folder", NoneType, path)

    def remove(self, path: str) -> None:
        if not self._call("remove", bool, path, self._absolute(".")):
            raise ValueError(f"{path!r} cannot be removed, since it holds the working folder")

    def size(self, path: str) -> int | None:
        """-1 for a folder, and None for a file that is not regular."""
        size: int | None = self._call("size", int | None, path)
        return size

    def list(self, path: str) -> dict[str, int | None]:
        """Each name with its `size`."""
        sizes = self._call("list", dict, path)
        if not all(type(n) is bytes and isinstance(size, int | None) for n, size in sizes.items()):
            raise _error("EPROTO", path)
        return {_text(name): size for name, size in sizes.items()}

    def resolve(self, path: str) -> str:
        return _text(self._call("resolve", bytes, path))

    def exists(self, path: str) -> bool:
        """It waits for no command, if the session's own file calls can tell."""
        if not self._turn.acquire(blocking=False):
            try:
                self.session.read_file(path.removeprefix(f"{self._workspace}/"))
                return True
            except IsADirectoryError:
                return True
            except FileNotFoundError:
                return False
            except (OSError, ValueError):
                self._turn.acquire()
        try:
            return bool(self._call_in_turn("exists", bool, path))
        finally:
            self._turn.release()

    def _largest_file(self) -> int:
        return (limits_of(self.session).value_size or _ANY_SIZE) - _ENVELOPE

    def _absolute(self, path: str) -> bytes:
        if "\0" in path:
            raise ValueError("a path cannot hold a null character")
        return posixpath.join(self._workspace, path).encode("utf-8", "surrogateescape")

    def _call(self, name: str, kind: Any, path: str, *arguments: object) -> Any:
        with self._turn:
            return self._call_in_turn(name, kind, path, *arguments)

    def _call_in_turn(self, name: str, kind: Any, path: str, *arguments: object) -> Any:
        try:
            answer = call_in_worker(
                self.session,
                "stepbox.integrations._files_worker.call",
                name,
                self._absolute(path),
                *arguments,
                effect="change" if name in _CHANGES else "query",
            )
        except StepError as stop:
            number = errno.ENOSPC if stop.error.limit == "disk" else errno.EIO
            raise OSError(number, stop.error.message, path) from None
        match answer:
            case ("", value) if isinstance(value, kind):
                return value
            case (str(code), None) if code in errno.errorcode.values():
                raise _error(code, path)
        raise _error("EPROTO", path)


def _error(code: str, path: str) -> OSError:
    number = getattr(errno, code)
    return OSError(number, os.strerror(number), path)


def _text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")
