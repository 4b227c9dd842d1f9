"""Runs in the worker, so that a framework's file calls reach just what its commands do."""

import errno
import os
import stat
from collections.abc import Callable
from typing import Any


def _open_regular(path: bytes, flags: int) -> int:
    """A FIFO must not make the call wait."""
    if os.path.isdir(path):  # Even one that may not be opened.
        raise OSError(errno.EISDIR, "")
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ESPIPE, "")
    return descriptor


def _read(path: bytes, most: int) -> bytes:
    with open(_open_regular(path, os.O_RDONLY), "rb") as file:
        # A device has no size, and may have no end.
        size = os.fstat(file.fileno()).st_size
        pieces: list[bytes] = []
        while size <= most and sum(map(len, pieces)) <= most:
            if not (piece := file.read(max(size, 1 << 20))):
                return b"".join(pieces)
            pieces.append(piece)
    raise OSError(errno.EFBIG, "")


def _write(path: bytes, data: bytes) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        descriptor = _open_regular(path, flags)
    except FileNotFoundError:
        _make_folder(os.path.dirname(path))
        descriptor = _open_regular(path, flags)
    with open(descriptor, "wb") as file:
        file.write(data)


def _make_folder(path: bytes) -> None:
    os.makedirs(path, exist_ok=True)


def _size(path: bytes) -> int | None:
    """-1 for a folder, and None for a file that is not regular."""
    facts = os.stat(path)
    if stat.S_ISDIR(facts.st_mode):
        return -1
    return facts.st_size if stat.S_ISREG(facts.st_mode) else None


def _list(path: bytes) -> dict[bytes, int | None]:
    names = sorted(os.listdir(path))
    paths = (os.path.join(path, name) for name in names)
    return {n: _size(p) if os.path.exists(p) else None for n, p in zip(names, paths, strict=True)}


def _remove(path: bytes, workspace: bytes) -> bool:
    """False for the workspace and the folders above it, which stay."""
    import shutil

    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif os.path.commonpath([real := os.path.realpath(path), os.path.realpath(workspace)]) == real:
        return False
    else:
        shutil.rmtree(real)
    return True


_CALLS: dict[str, Callable[..., Any]] = {
    "read": _read,
    "write": _write,
    "make_folder": _make_folder,
    "size": _size,
    "list": _list,
    "remove": _remove,
    "exists": os.path.exists,
    "resolve": os.path.realpath,
}


def call(name: str, *arguments: object) -> tuple[str, object]:
    """The name of the error, which is the same on every platform, or else the value."""
    try:
        return "", _CALLS[name](*arguments)
    except OSError as fault:
        return errno.errorcode.get(fault.errno or 0, "EIO"), None
