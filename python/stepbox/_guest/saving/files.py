"""The workspace's files, into a saved session and out of one."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from stepbox._guest import startup

T = TypeVar("T")
# It yields how many bytes it wants at most, and is sent at least one.
Receiver = Generator[int, memoryview, T]

_BLOCK = 1 << 20
_NO_LINK = os.O_NOFOLLOW | os.O_NONBLOCK


def _is_cache(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    is_hidden_cache = name.startswith(".") and "cache" in name and entry.is_dir()
    return name == "__pycache__" or name.startswith(".shm.") or is_hidden_cache


def _is_inside(path: str) -> bool:
    root = os.path.realpath(startup.workspace)
    return os.path.commonpath([root, os.path.realpath(os.path.join(root, path))]) == root


def survey(room: int | None, skipped: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The index of folders, files and links, and the reason for each thing that is left out."""
    folders, files, links, lost = [""], [], [], {}
    for folder in folders:
        try:
            entries = list(os.scandir(os.path.join(startup.workspace, folder)))
        except OSError as fault:
            entries, lost[folder or "."] = [], str(fault.strerror)
        for entry in entries:
            path = os.path.join(folder, entry.name)
            if _is_cache(entry) or path in skipped:
                continue
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            elif stat.S_ISLNK(status.st_mode) and _is_inside(path):
                target = os.path.realpath(entry.path)
                links.append(
                    (path, os.path.relpath(target, os.path.realpath(os.path.dirname(entry.path))))
                )
            elif not stat.S_ISREG(status.st_mode):
                lost[path] = "it is a special file, or a link that leaves the workspace"
            elif not os.access(entry.path, os.R_OK):
                lost[path] = "it cannot be read"
            else:
                files.append((path, status.st_size, status.st_mode & 0o777, status.st_mtime_ns))
    files.sort(key=lambda file: (file[1], file[0]))
    total = sum(file[1] for file in files)
    while room is not None and total > room:
        path, size, _, _ = files.pop()
        total, lost[path] = total - size, "with it, the files would be larger than Limits.disk"
    return {"folders": folders[1:], "files": files, "links": links}, lost


def contents(index: dict[str, Any]) -> Iterator[bytes]:
    for path, size, _, _ in index["files"]:
        descriptor = os.open(os.path.join(startup.workspace, path), os.O_RDONLY | _NO_LINK)
        try:
            while size:
                if not (block := os.read(descriptor, min(size, _BLOCK))):
                    raise OSError(f"the file {path!r} changed while it was being saved")
                size -= len(block)
                yield block
        finally:
            os.close(descriptor)


def check(index: dict[str, Any], room: int | None) -> None:
    """Before anything is written."""
    paths = [*index["folders"], *(entry[0] for entry in (*index["files"], *index["links"]))]
    for path in paths:
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise ValueError(f"it has a path that leaves the workspace: {path[:200]!r}")
    sizes = [entry[1] for entry in index["files"]]
    if min(sizes, default=0) < 0 or (room is not None and sum(sizes) > room):
        raise ValueError(f"its files take {sum(sizes):,} bytes, which Limits.disk does not allow")


def _place(path: str) -> str:
    if not _is_inside(os.path.dirname(path)):
        raise ValueError(f"a link would take {path[:200]!r} out of the workspace")
    return os.path.join(startup.workspace, path)


def restore(index: dict[str, Any]) -> Receiver[list[str]]:
    """Never replaces a file, which may be newer. Returns those that differ from the saved ones."""
    for path in index["folders"]:
        with suppress(FileExistsError):
            os.mkdir(_place(path))
    different = []
    for path, size, mode, modified in index["files"]:
        place = _place(path)
        if not os.path.lexists(place):
            yield from _create(place, size, mode, modified)
        elif not (yield from _compare(place, size)):
            different.append(path)
    # Last, so that nothing is written through one.
    for path, target in index["links"]:
        if not _is_inside(os.path.join(os.path.dirname(path), target)):
            raise ValueError(f"it has a link that leaves the workspace: {path[:200]!r}")
        with suppress(FileExistsError):
            os.symlink(target, _place(path))
    return different


def receive(size: int, take: Callable[[memoryview], object]) -> Receiver[None]:
    while size > 0:
        block = yield size
        take(block)
        size -= len(block)


def _create(place: str, size: int, mode: int, modified: int) -> Receiver[None]:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags, mode & 0o777)

    with open(place, "xb", opener=opener) as file:
        yield from receive(size, file.write)
    with suppress(OSError):
        os.utime(place, ns=(modified, modified))


def _compare(place: str, size: int) -> Receiver[bool]:
    status = os.lstat(place)
    if not stat.S_ISREG(status.st_mode) or status.st_size != size or not os.access(place, os.R_OK):
        yield from receive(size, len)
        return False
    matches: set[bool] = set()
    with open(place, "rb") as file:
        yield from receive(size, lambda block: matches.add(file.read(len(block)) == bytes(block)))
    return False not in matches
